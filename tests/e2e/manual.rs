//! `check` and `doc`, and the examples that the reference and the manual show.

use std::path::Path;

use khost_host::reference::{Entry, lua_example};
use khost_host::{Env, Value};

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
        ("--definitions rhai", "fn create_server(spec: Map) -> Map;"),
        ("--definitions lua", "function ssh_exec(host, command, options) end"),
    ] {
        me.khost(&format!("doc {arguments}")).await.ok().says(&[phrase]);
    }
    me.khost("doc ssh_exce").await.fails(&["did you mean `ssh_exec`?"]);
}

#[tokio::test]
async fn the_samples_in_the_manual_of_scripts_run() {
    let page = in_repository("docs/scripts.md");
    let samples: Vec<_> =
        page.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n')).collect();
    assert!(samples.len() >= 4);
    for (language, sample) in samples {
        let site = Site::start().await;
        site.write(&format!("sample.{language}"), sample);
        site.khost(&format!("run sample.{language}")).await.ok();
    }
}

/// Ids, keys and times differ from run to run, and Lua cannot tell nil from a missing key.
fn outline(value: &Value) -> Value {
    match value {
        Value::String(_) => "text".into(),
        Value::Number(number) => if number.is_f64() { "fraction" } else { "integer" }.into(),
        Value::Array(items) => items.iter().map(outline).collect(),
        Value::Object(map) => map
            .iter()
            .filter(|(_, item)| !item.is_null())
            .map(|(key, item)| (key.clone(), outline(item)))
            .collect(),
        other => other.clone(),
    }
}

/// Runs the examples as one script, and gives the outline of each one's result, or the kind of its error.
async fn outcomes(language: &str, entries: &[Entry]) -> Vec<(&'static str, String)> {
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
    let results = printed.lines().filter_map(|line| match line.strip_prefix("= ") {
        Some(json) => Some(outline(&serde_json::from_str(json).unwrap()).to_string()),
        None => line.starts_with("! ").then(|| line.to_owned()),
    });
    entries.iter().map(|entry| entry.name).zip(results).collect()
}

#[tokio::test]
async fn every_example_runs_and_ends_alike_in_both_languages() {
    let entries = Entry::all(&khost_stdlib::registry(&Env::default()).unwrap());
    for module in entries.chunk_by(|one, other| one.module == other.module) {
        let (rhai, lua) = tokio::join!(outcomes("rhai", module), outcomes("lua", module));
        assert_eq!((rhai.len(), lua.len()), (module.len(), module.len()));
        for ((entry, rhai), lua) in module.iter().zip(rhai).zip(lua) {
            assert!(entry.example.contains(entry.name), "{} has no example", entry.name);
            assert_eq!(rhai, lua);
            // Its node is made up.
            assert!(!rhai.1.starts_with('!') || entry.name == "kubectl_drain", "{rhai:?}");
        }
    }
}
