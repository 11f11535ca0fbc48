use serde_json::json;

use super::*;
use crate::{Env, yaml};

const DECLARED: &str = "
- { name: name, type: text, default: demo, names_deployment: true, doc: What it is called. }
- { name: version, type: text, example: '1.30' }
- { name: token, type: text, secret: true }
- { name: balancer, type: bool, default: false }
- { name: ratio, type: number, min: 0, max: 2 }
- { name: locations, type: list, items: { type: text }, default: [fsn1] }
- { name: keys, type: list, items: { type: path }, default: [] }
- { name: manifests, type: list, items: { either: [{ type: path }, { type: record, fields: [{ name: template, type: path }, { name: values, type: map }] }] } }
- name: servers
  type: record
  default: { count: 1 }
  fields: [{ name: count, type: integer, choices: [1, 3, 5] }, { name: type, type: text, default: cx23 }]
- name: pools
  type: map
  default: { workers: { count: 2, type: cx33 }, edge: { count: 1 } }
  values:
    type: record
    fields: [{ name: count, type: integer, min: 0, required: true }, { name: type, type: text }]
- { name: labels, type: map, values: { type: text }, default: { mode: '0640' } }
- { name: config, type: map }
- { name: s3, type: record, optional: true, fields: [{ name: bucket, type: text, required: true }, { name: retain, type: integer, default: 5 }] }
";

#[test]
fn a_parameter_sets_its_variable_only_when_it_is_given() {
    let spec = Spec::parse(json!([{ "name": "token", "type": "text", "env": "CLOUD_TOKEN" }])).unwrap();
    let variables = |given| spec.resolve(&Given::from_value(given)).unwrap().variables;
    assert_eq!(variables(json!({ "token": "abc" })), [("CLOUD_TOKEN".to_owned(), "abc".to_owned())]);
    assert_eq!((variables(json!({})), variables(json!({ "token": "" }))), (vec![], vec![]));
    assert!(Spec::parse(json!([{ "name": "count", "type": "integer", "env": "COUNT" }])).is_err());
}

fn spec() -> Spec {
    Spec::parse(yaml::from_str(DECLARED).unwrap()).unwrap()
}

/// Resolves files, given by name and content, and `--set`s. The files' folder is shown as `/dir`.
fn try_resolve(files: &[(&str, &str)], sets: &[&str]) -> Result<Value> {
    let folder = tempfile::tempdir().unwrap();
    let save = |(name, text): &(&str, &str)| {
        std::fs::write(folder.path().join(name), text).unwrap();
        folder.path().join(name)
    };
    let paths: Vec<_> = files.iter().map(save).collect();
    let sets: Vec<String> = sets.iter().map(ToString::to_string).collect();
    let given = Given::load(&paths, &sets, Some(&spec()), &Env::from_iter([("HOME", "/home/ada")]))?;
    let resolved = spec().resolve(&Given::from_value(given.value))?.value.to_string();
    Ok(resolved.replace(folder.path().to_str().unwrap(), "/dir").parse().unwrap())
}

fn file(name: &str, text: &str) -> Value {
    try_resolve(&[(name, text)], &[]).unwrap()
}

fn set(sets: &[&str]) -> Value {
    try_resolve(&[], sets).unwrap()
}

fn assert_refused(outcome: Result<impl Sized>, expected: &[&str]) {
    let message = outcome.err().expect(expected[0]).message;
    assert!(expected.iter().all(|part| message.contains(part)) && !message.contains("hunter2"), "{message}");
}

#[test]
fn what_is_left_out_is_its_default_or_null() {
    let value = set(&[]);
    assert_eq!(value["servers"], json!({ "count": 1, "type": "cx23" }));
    assert_eq!(value["pools"]["edge"], json!({ "count": 1, "type": null }));
    assert_eq!((value.get("version"), value.get("s3")), (Some(&Value::Null), Some(&Value::Null)));
    for (name, text) in
        [("p.yaml", ""), ("p.yaml", "---\n# a\n"), ("p.json", "\n"), ("p.tfvars", ""), ("p.tfvars", "# a")]
    {
        assert_eq!(file(name, text), value);
    }
}

#[test]
fn a_given_map_replaces_its_default_and_a_record_is_filled_in() {
    let value = file("p.yaml", "pools: {web: {count: 3}}\nservers: {type: cx43}\ns3: {bucket: b}");
    assert_eq!(value["pools"], json!({ "web": { "count": 3, "type": null } }));
    assert_eq!(value["servers"], json!({ "count": 1, "type": "cx43" }));
    assert_eq!(value["s3"], json!({ "bucket": "b", "retain": 5 }));
}

#[test]
fn scalars_keep_their_spelling_unless_a_number_or_bool_is_expected() {
    for text in ["0640", "1.30", "1e3", "123456789012345678901234567890", "no", "on", "0x1F", "1_000", "+49"]
    {
        let from_file = file("p.yaml", &format!("version: {text}\nconfig: {{a: {text}}}"));
        let from_set = set(&[&format!("version={text}"), &format!("config.a={text}")]);
        assert_eq!((&from_file["version"], &from_file["config"]["a"]), (&json!(text), &json!(text)));
        assert_eq!(from_file, from_set);
    }
    let value = file(
        "p.yaml",
        "version: 1.31\nname: True\nbalancer: yes\nratio: 1.30\nconfig: {a: 7, b: True, c: 0.5}",
    );
    assert_eq!(
        ["version", "name", "balancer", "ratio", "config"].map(|key| value[key].clone()),
        [json!("1.31"), json!("True"), json!(true), json!(1.3), json!({ "a": 7, "b": true, "c": 0.5 })]
    );
    for (text, count) in [("010", 10), ("08", 8), ("'12'", 12), ("1e3", 1000), ("4.0", 4)] {
        assert_eq!(file("p.yaml", &format!("pools: {{a: {{count: {text}}}}}"))["pools"]["a"]["count"], count);
    }
}

#[test]
fn the_three_formats_agree_however_the_file_was_saved() {
    let yaml = "version: 1.30\nlocations: [nbg1]\nconfig:\n  a.b: -1\n  text: |\n    ${x}\n      é\n";
    let json = "{\n\t\"version\":1.30,\n\t\"locations\": [\"nbg1\"],\n\t\"config\": {\"a.b\": -1, \"text\": \"${x}\\n  \\u00e9\\n\"}\n}";
    let tfvars = "# a\nversion = 1.30 // b\nlocations = [\n \"nbg1\", /* c */\n]\nconfig = {\n \"a.b\" = -1\n text = <<-EOT\n  $${x}\n    é\n  EOT\n}";
    let expected = file("p.yaml", yaml);
    assert_eq!(expected["config"], json!({ "a.b": -1, "text": "${x}\n  é\n" }));
    for (name, text) in [("p.yml", yaml), ("p.JSON", json), ("p.auto.tfvars", tfvars)] {
        assert_eq!(file(name, text), expected, "{name}");
        assert_eq!(file(name, &format!("\u{feff}{}", text.replace('\n', "\r\n"))), expected, "{name}");
    }
}

#[test]
fn a_file_that_cannot_be_read_is_named_with_the_place_and_no_content() {
    let deep = format!("a = {}", "[".repeat(100_000));
    for (name, text, expected) in [
        ("p.tfvars", "a = 1\ntoken = hunter2", "line 2, column 9: a bare word"),
        ("p.tfvars", "token = file(\"hunter2\")", "does not evaluate expressions"),
        ("p.tfvars", "token = \"hunter2${a}\"", "does not evaluate templates"),
        ("p.tfvars", "pools {\n}", "a block is not a value"),
        ("p.tfvars", "a = 1\na = \"hunter2\"", "line 2"),
        ("p.tfvars", "a = { b = 1, \"b\" = 2 }", "given twice"),
        ("p.tfvars", &deep, "nesting"),
        ("p.json", "{ // hunter2\n\"a\": 1 }", "not valid JSON"),
        ("p.json", r#"{ "a": 1, "a": "hunter2" }"#, "given twice"),
        ("p.yaml", "token = \"hunter2\"", "expected a map"),
        ("p.yaml", "a: 1\n---\ntoken: hunter2", "one YAML document"),
    ] {
        assert_refused(try_resolve(&[(name, text)], &[]), &[name, expected]);
    }
}

#[test]
fn all_problems_are_reported_together() {
    let text = "locatoins: [a]\nservers: {count: 2}\npools: {web: {count: hunter2}, db: {}}\nratio: 2.5";
    let expected = [
        "locatoins: unknown key; did you mean `locations`?",
        "servers.count: must be 1 or 3 or 5, and is 2",
        "pools.web.count: expected integer, and got text",
        "pools.db.count: missing",
        "ratio: must be at most 2, and is 2.5",
    ];
    assert_refused(try_resolve(&[("p.yaml", text)], &[]), &expected);
}

#[test]
fn later_files_merge_over_earlier_ones_and_an_empty_heading_erases_nothing() {
    let files = [
        ("a.yaml", "servers: {count: 3}\nlocations: [a, b]\npools: {web: {count: 1, type: x}}"),
        ("b.yaml", "servers:\n  # count: 5\nlocations: [c]\npools: {web: {count: 2}}"),
    ];
    let value = try_resolve(&files, &["pools.workers.count=5"]).unwrap();
    assert_eq!((&value["servers"]["count"], &value["locations"]), (&json!(3), &json!(["c"])));
    assert_eq!(
        value["pools"],
        json!({ "web": { "count": 2, "type": "x" }, "workers": { "count": 5, "type": null } })
    );
}

#[test]
fn paths_start_from_the_folder_of_whatever_gave_them() {
    let text = "keys: [./a.pub, ~/b.pub, /c, ssh-ed25519 AAAA/x me]\nmanifests: [https://example.com/a, m.yaml, {template: t.j2}]";
    let value = file("p.yaml", text);
    assert_eq!(value["keys"], json!(["/dir/a.pub", "/home/ada/b.pub", "/c", "ssh-ed25519 AAAA/x me"]));
    assert_eq!(
        value["manifests"],
        json!(["https://example.com/a", "/dir/m.yaml", { "template": "/dir/t.j2", "values": null }])
    );
    assert_eq!(set(&["keys=a.pub"])["keys"], json!([std::env::current_dir().unwrap().join("a.pub")]));
}

#[test]
fn set_takes_indexes_flow_values_and_text_as_it_is() {
    for (assignment, pointer, expected) in [
        ("locations=[fsn1,nbg1]", "/locations", json!(["fsn1", "nbg1"])),
        ("locations=hel1", "/locations", json!(["hel1"])),
        ("locations[1]=hel1", "/locations", json!(["fsn1", "hel1"])),
        ("locations.0=hel1", "/locations", json!(["hel1"])),
        ("token=[a: b] #c=d ", "/token", json!("[a: b] #c=d ")),
        ("config.a=3 # b", "/config/a", json!("3 # b")),
        (r"config.a\.b.c={d: [1]}", "/config", json!({ "a.b": { "c": { "d": [1] } } })),
        ("labels.example.com/tier=1", "/labels", json!({ "example.com/tier": "1" })),
        ("balancer=on", "/balancer", json!(true)),
        ("s3=null", "/s3", json!(null)),
    ] {
        assert_eq!(set(&[assignment]).pointer(pointer), Some(&expected), "{assignment}");
    }
}

#[test]
fn set_edits_a_default_map_only_for_a_key_that_is_in_it() {
    let edited = json!({ "workers": { "count": 5, "type": "cx33" }, "edge": { "count": 1, "type": null } });
    assert_eq!(set(&["pools.workers.count=5"])["pools"], edited);
    assert_eq!(set(&["pools.web.count=5"])["pools"], json!({ "web": { "count": 5, "type": null } }));
    let (web, workers) = ("pools.web.count=1", "pools.workers.count=5");
    assert_eq!(set(&[web, workers]), set(&[workers, web]));
}

#[test]
fn a_doubtful_set_is_refused_without_its_value() {
    let sets = [
        "hunter2",
        "a..b=hunter2",
        "locations[5]=hunter2",
        "locations=hunter2,b",
        "servers.count=",
        "config={hunter2",
    ];
    let expected = [
        "has no `=`",
        "a..b: this is not a path",
        "past the end",
        "ambiguous",
        "is empty",
        "--set config: line 1",
    ];
    assert_refused(try_resolve(&[], &sets), &expected);
}

#[test]
fn secrets_and_the_deployment_name_are_picked_out() {
    let resolved = spec().resolve(&Given::from_value(json!({ "name": "prod", "token": "abcd" }))).unwrap();
    assert_eq!((resolved.secrets, resolved.deployment_name), (vec![json!("abcd")], Some("prod".into())));

    let nested =
        Spec::parse(json!([{ "name": "a", "type": "map", "values": { "type": "text", "secret": true } }]));
    let value = json!({ "a": { "b": "abcd" } });
    assert_eq!(
        nested.unwrap().resolve(&Given::from_value(value.clone())).unwrap().secrets,
        [value["a"].clone()]
    );
}

#[test]
fn mistakes_in_a_declaration_are_reported_together() {
    let declared = "[{name: a, type: txet}, {name: b, type: text, defualt: x}, {name: c, type: integer, default: x},
        {name: d, type: list, min: 1}, {name: d}, {type: text}, {name: e, type: bool, names_deployment: true}]";
    let expected = [
        "did you mean `text`?",
        "did you mean `default`?",
        "c: default: expected integer",
        "d: `min` does not go",
        "d: it is declared twice",
        "d: it needs `type`",
        "[5]: expected a map with a `name`",
        "`names_deployment` goes on one text",
    ];
    assert_refused(Spec::parse(yaml::from_str(declared).unwrap()), &expected);
}

#[test]
fn the_starter_file_means_the_same_as_no_file() {
    let text = spec().starter_file("demo.rhai");
    assert_eq!(file("p.yaml", &text), set(&[]));
    for part in [
        "# What it is called.\nname: demo\n",
        "\n# version: \"1.30\"\n",
        "\n# s3:\n",
        "#   count (integer): Required.",
    ] {
        assert!(text.contains(part), "{text}");
    }
}

#[test]
fn the_json_schema_carries_types_defaults_and_docs() {
    let schema = spec().json_schema();
    assert_eq!(
        schema["properties"]["name"],
        json!({ "type": "string", "description": "What it is called.", "default": "demo" })
    );
    let pool = &schema["properties"]["pools"]["additionalProperties"];
    assert_eq!(pool["properties"]["count"], json!({ "type": "integer", "minimum": 0 }));
    assert_eq!((&pool["required"], &pool["additionalProperties"]), (&json!(["count"]), &json!(false)));
}
