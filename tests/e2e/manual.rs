//! `check` and `doc`, and the examples that the reference and the manual show.

use std::path::Path;

use khost_host::reference::{Entry, lua_example};
use khost_host::{Env, Value};
use serde_json::json;

use crate::support::{Operator, Site};

fn in_repository(path: &str) -> String {
    std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).unwrap()
}

#[tokio::test]
async fn every_bundled_flow_passes_the_check() {
    let me = Operator::new();
    let listing = me.khost("scripts").await.ok().stdout;
    let flows: Vec<&str> =
        listing.lines().skip(1).filter_map(|line| line.split_whitespace().next()).collect();
    assert!(flows.contains(&"hetzner_k3s.rhai"), "{listing}");
    for flow in flows {
        me.khost(&format!("check {flow}")).await.ok().says(&["No problems found in bundled script"]);
    }
}

#[tokio::test]
async fn a_typo_on_the_last_line_costs_nothing() {
    let site = Site::start().await;
    site.write(
        "a.lua",
        "create_network{ name = 'a', ip_range = '10.0.0.0/16' }\nssh_exec('h', 'ls', { timout = 1 })",
    );
    for verb in ["check", "run"] {
        site.untouched(site.khost(&format!("{verb} a.lua")))
            .await
            .fails(&["a.lua:2:23", "did you mean `timeout`?"]);
    }
}

#[tokio::test]
async fn doc_explains_primitives_modules_and_flows() {
    let me = Operator::new();
    for (arguments, phrase) in [
        ("", "create_server"),
        ("ssh_exec", "ssh_exec(host, command, options?)"),
        ("hetzner", "create_network"),
        ("hetzner_k3s", "control_plane:"),
        ("hetzner_k3s", "backup Saves etcd and its token"),
        ("--definitions rhai", "fn create_server(spec: Map) -> Map;"),
        ("--definitions lua", "function ssh_exec(host, command, options) end"),
    ] {
        me.khost(&format!("doc {arguments}")).await.ok().says(&[phrase]);
    }
    me.khost("doc ssh_exce").await.fails(&["did you mean `ssh_exec`?"]);
}

#[tokio::test]
async fn the_reference_is_up_to_date() {
    let generated = Operator::new().khost("doc --markdown").await.ok().stdout;
    assert!(
        generated == in_repository("docs/reference.md"),
        "docs/reference.md is stale. Regenerate it with: cargo run -- doc --markdown > docs/reference.md"
    );
}

/// A fenced block. After its language may come a script's file name, or the flow whose parameters it holds.
struct Sample {
    language: String,
    name: Option<String>,
    text: String,
}

impl Sample {
    fn all_in(page: &str) -> Vec<Self> {
        let sample = |block: &str| {
            let (heading, text) = block.split_once('\n')?;
            let mut words = heading.split_whitespace().map(String::from);
            Some(Self { language: words.next()?, name: words.next(), text: text.to_owned() })
        };
        in_repository(page).split("```").skip(1).step_by(2).filter_map(sample).collect()
    }

    /// The name to save it under, if it is a script.
    fn file(&self) -> Option<String> {
        let is_script = ["rhai", "lua"].contains(&&*self.language);
        is_script.then(|| self.name.clone().unwrap_or(format!("sample.{}", self.language)))
    }
}

/// The pages that people write.
fn written_pages() -> Vec<String> {
    let pages_in = |folder: &'static str| {
        let entries = Path::new(env!("CARGO_MANIFEST_DIR")).join(folder).read_dir().unwrap();
        entries.map(move |entry| format!("{folder}/{}", entry.unwrap().file_name().display()))
    };
    let pages = pages_in(".").chain(pages_in("docs"));
    pages.filter(|page| page.ends_with(".md") && page != "docs/reference.md").collect()
}

#[tokio::test]
async fn every_script_in_the_manual_passes_the_check() {
    let me = Operator::new();
    for page in written_pages() {
        for sample in Sample::all_in(&page) {
            let Some(file) = sample.file() else { continue };
            me.write(&format!("{page}/{file}"), &sample.text);
            me.khost(&format!("check {page}/{file}")).await.ok();
        }
    }
    // Hundreds of one-liners, so they share a file for each language.
    let reference = Sample::all_in("docs/reference.md");
    for (language, open, close) in [("rhai", "{", "}"), ("lua", "do", "end")] {
        let samples = reference.iter().filter(|sample| sample.language == language);
        let blocks: String = samples.map(|sample| format!("{open}\n{}{close}\n", sample.text)).collect();
        assert!(blocks.contains("create_server"));
        me.write(&format!("reference_test.{language}"), blocks);
        me.khost(&format!("check reference_test.{language}")).await.ok();
    }
}

#[tokio::test]
async fn every_parameter_file_in_the_manual_suits_its_flow() {
    let me = Operator::new();
    let mut checked = 0;
    for sample in written_pages().iter().flat_map(|page| Sample::all_in(page)) {
        let (Some(flow), "yaml") = (&sample.name, &*sample.language) else { continue };
        // Parameters are checked before the action is looked up, so this stops between the two.
        me.write("sample.yaml", &sample.text);
        me.khost(&format!("plan {flow} nothing -f sample.yaml --sim"))
            .await
            .fails(&["has no action `nothing`"]);
        checked += 1;
    }
    assert_ne!(checked, 0);
}

#[tokio::test]
async fn the_samples_in_the_manual_of_scripts_run() {
    let samples = Sample::all_in("docs/scripts.md");
    let scripts: Vec<_> = samples.iter().filter_map(|sample| Some((sample.file()?, &sample.text))).collect();
    assert!(scripts.len() >= 4);
    for (file, text) in &scripts {
        let site = Site::start().await;
        scripts.iter().for_each(|(file, text)| site.write(file, text));
        site.write(file, text);
        let verb = if file.contains("_test.") { "test" } else { "run" };
        site.khost(&format!("{verb} {file}")).await.ok();
    }
}

/// Primitives whose examples give something random, the time, a temporary path or port, or the order of a race.
const UNREPEATABLE: &[&str] = &[
    "harvester_restart_vm",
    "harvester_vm",
    "harvester_vms",
    "kubeconfig_for",
    "kubectl_list",
    "kubectl_wait",
    "now",
    "read_public_keys",
    "ssh_public_key",
    "state_file",
    "talos_fingerprint",
    "talos_kubeconfig",
    "talos_machine_config",
    "talos_secrets",
    "talos_talosconfig",
];
/// Keys whose values are so, in any result.
const UNREPEATABLE_KEYS: &[&str] = &[
    "creationTimestamp",
    "fingerprint",
    "khost/host-key",
    "khost/id",
    "public_key",
    "resourceVersion",
    "uid",
];

/// Keeps only the type of what does not repeat, and drops nulls, since Lua cannot tell nil from a missing key.
fn comparable(value: &Value, repeats: bool) -> Value {
    match value {
        Value::String(_) if !repeats => "text".into(),
        Value::Number(number) if !repeats => if number.is_f64() { "fraction" } else { "integer" }.into(),
        Value::Array(items) => items.iter().map(|item| comparable(item, repeats)).collect(),
        Value::Object(map) => map
            .iter()
            .filter(|(_, item)| !item.is_null())
            .map(|(key, item)| {
                (key.clone(), comparable(item, repeats && !UNREPEATABLE_KEYS.contains(&&**key)))
            })
            .collect(),
        other => other.clone(),
    }
}

/// Runs the examples as one script, and gives each one's result with what it printed, or the kind of its error.
async fn outcomes(language: &str, entries: &[Entry]) -> Vec<Value> {
    let wrap = |entry: &Entry| {
        if language == "rhai" {
            let example = entry.example;
            return format!(
                "try {{ print(\"= \" + to_json([{{ {example} }}])) }} catch (e) {{ print(\"! \" + e.kind) }}\n"
            );
        }
        let example = lua_example(entry.example);
        let is_bare_call =
            example.ends_with(')') && !example.contains(';') && !example.starts_with("return ");
        let body = format!("{}{example}", if is_bare_call { "return " } else { "" });
        format!(
            "ok, got = pcall(function() {body} end); print(ok and '= ' .. to_json(list(got)) or '! ' .. got.kind)\n"
        )
    };
    let mut site = Site::start().await;
    if entries.iter().any(|entry| ["kubectl_apply", "helm_release"].contains(&entry.name)) {
        let built = site.khost("run hetzner_k3s --json").await.ok().json();
        site.operator
            .env
            .insert("KUBECONFIG".into(), built["outputs"]["kubeconfig"].as_str().unwrap().into());
    }
    site.write(&format!("examples.{language}"), entries.iter().map(wrap).collect::<String>());
    let printed = site.khost(&format!("run examples.{language} --yes")).await.ok().stdout;
    let (mut results, mut own_lines) = (Vec::new(), Vec::new());
    for line in printed.lines() {
        let result = match (line.strip_prefix("= "), line.strip_prefix("! ")) {
            (Some(list), _) => json!([serde_json::from_str::<Value>(list).unwrap(), own_lines]),
            (_, Some(kind)) => json!(kind),
            _ => {
                own_lines.push(line);
                continue;
            }
        };
        results.push(result);
        own_lines.clear();
    }
    results
}

#[tokio::test]
async fn every_example_runs_and_ends_alike_in_both_languages() {
    let entries = Entry::all(&khost_stdlib::registry(&Env::default()).unwrap());
    let mut problems = Vec::new();
    for module in entries.chunk_by(|one, other| one.module == other.module) {
        let (rhai, lua) = tokio::join!(outcomes("rhai", module), outcomes("lua", module));
        assert_eq!((rhai.len(), lua.len()), (module.len(), module.len()));
        for ((Entry { name, example, .. }, rhai), lua) in module.iter().zip(rhai).zip(lua) {
            assert!(example.contains(name), "{name} has no example");
            let [rhai, lua] =
                [rhai, lua].map(|it| comparable(&it, it.is_string() || !UNREPEATABLE.contains(name)));
            if rhai != lua {
                problems.push(format!(
                    "{name} differs, or belongs in UNREPEATABLE:\n  Rhai {rhai}\n  Lua  {lua}"
                ));
            }
            // Its node is made up.
            if rhai.is_string() && *name != "kubectl_drain" {
                problems.push(format!("{name} raised {rhai}"));
            }
        }
    }
    assert!(problems.is_empty(), "{}", problems.join("\n"));
}
