use std::process::Command;

use khost_host::{Value, merge, yaml};
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use serde_json::json;

use crate::support::{Bench, seeded};

const AWKWARD: &[&str] = &[
    "0640",
    "1.30",
    "no",
    "Yes",
    "n",
    "off",
    "~",
    "null",
    "",
    "1e3",
    "0x1F",
    "0o17",
    "1_000",
    "12:30:45",
    "2026-01-02",
    "2026-01-02T03:04:05Z",
    ".inf",
    ".NaN",
    "<<",
    "=",
    "---",
    "...",
    "- a",
    "a: b",
    "a #b",
    "\u{85}",
    "\u{2028}",
    "\u{feff}a",
    "a\n---\nb",
    " a\n b",
    "\n",
    "a\n\n",
    "\ta\n",
    "a\r\nb",
    "123456789012345678901234567890",
];

fn awkward_text() -> impl Strategy<Value = String> {
    prop_oneof![
        prop::sample::select(AWKWARD).prop_map(String::from),
        "[-+0-9._:eExob]{1,6}",
        r#"[-?:,\[\]{}#&*!|>'"%@`\\ \t\nay]{1,6}"#,
        "[ a\n\t#]{1,8}",
        "[a ]{100,140}",
        "(?s).{0,5}",
    ]
}

fn any_value(key: BoxedStrategy<String>) -> impl Strategy<Value = Value> {
    let scalar = prop_oneof![
        6 => awkward_text().prop_map(Value::from),
        1 => any::<i64>().prop_map(Value::from),
        1 => any::<Option<bool>>().prop_map(Value::from),
        1 => prop::sample::select(&[0.5, -3.0, 1e21, 1e-7, 2.5e300][..]).prop_map(Value::from),
    ];
    scalar.prop_recursive(4, 24, 4, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::vec((key.clone(), inner), 0..4).prop_map(Value::from_iter),
        ]
    })
}

fn document() -> impl Strategy<Value = Value> {
    any_value(awkward_text().boxed())
}

/// Few keys, so that two of these collide often.
fn tree() -> impl Strategy<Value = Value> {
    any_value("[abc]".boxed())
}

fn merged(mut base: Value, overlay: &Value) -> Value {
    merge(&mut base, overlay.clone());
    base
}

fn leaves(value: &Value, pointer: String) -> Vec<(String, &Value)> {
    match value.as_object() {
        Some(map) => map.iter().flat_map(|(key, item)| leaves(item, format!("{pointer}/{key}"))).collect(),
        None => vec![(pointer, value)],
    }
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn yaml_comes_back_as_the_same_data(value in document()) {
        let text = yaml::to_string(&value).unwrap();
        prop_assert_eq!(&yaml::from_str(&text).unwrap(), &value, "{}", text);
        prop_assert_eq!(yaml::documents(&text).unwrap().pop().unwrap_or_default(), value);
    }

    #[test]
    fn merging_keeps_all_of_the_overlay_and_what_it_does_not_mention(base in tree(), overlay in tree()) {
        let result = merged(base.clone(), &overlay);
        let overlaid = leaves(&overlay, String::new());
        for (pointer, leaf) in &overlaid {
            prop_assert_eq!(result.pointer(pointer), Some(*leaf));
        }
        for (pointer, leaf) in leaves(&base, String::new()) {
            if overlay.pointer(&pointer).is_none() && !overlaid.iter().any(|(above, _)| pointer.starts_with(above)) {
                prop_assert_eq!(result.pointer(&pointer), Some(leaf));
            }
        }
        prop_assert_eq!(merged(result.clone(), &overlay), result);
    }
}

#[test]
#[ignore = "needs python3 with PyYAML"]
fn pyyaml_reads_our_yaml_as_the_same_data() {
    let (mut runner, strategy) = (TestRunner::new(seeded(1)), document());
    let random = (0..3000).map(|_| strategy.new_tree(&mut runner).unwrap().current());
    let values = AWKWARD.iter().map(|text| json!({ *text: text })).chain(random);
    let cases: Value = values.map(|value| json!([yaml::to_string(&value).unwrap(), value])).collect();
    let bench = Bench::bare();
    let script = "import json, sys, yaml
for text, value in json.load(open(sys.argv[1], encoding='utf-8')):
    assert repr(yaml.safe_load(text)) == repr(value), (text, value)";
    let output = Command::new("python3")
        .args(["-c", script])
        .arg(bench.file("cases.json", cases.to_string()))
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[tokio::test]
async fn values_cross_to_text_and_back() {
    let run = Bench::bare().apply();
    let value = json!({ "mode": "0640", "version": "1.30", "answer": "no", "ports": [80] });
    assert_eq!(
        run.ok("to_yaml", json!([value])).await,
        "mode: \"0640\"\nversion: \"1.30\"\nanswer: \"no\"\nports:\n- 80\n"
    );
    assert_eq!(run.ok("from_json", json!([run.ok("to_json", json!([value])).await])).await, value);
    assert_eq!(
        run.ok("from_yaml_all", json!(["a: 1\n---\n---\na: 2"])).await,
        json!([{ "a": 1 }, { "a": 2 }])
    );
    assert_eq!(
        run.ok("merge", json!([{ "a": { "b": 1, "c": [1] } }, { "a": { "c": [2] } }])).await,
        json!({ "a": { "b": 1, "c": [2] } })
    );
    assert_eq!(
        run.ok("merge", json!([{ "a": 1 }, []])).await,
        json!({ "a": 1 }),
        "Lua's empty table is an empty map"
    );
}

#[tokio::test]
async fn templates_quote_through_filters_and_keep_the_last_newline() {
    let run = Bench::bare().apply();
    let text = "{{ s }} {{ s | tojson }} {{ s | b64encode }} {{ [s, 1] | shell_quote }} {{ on }}\n{{ m | to_yaml }}\n";
    let values = json!({ "s": "a b", "on": true, "m": { "mode": "0640", "n": [1] } });
    assert_eq!(
        run.ok("render_template", json!([text, values])).await,
        "a b \"a b\" YSBi 'a b' 1 true\nmode: \"0640\"\n\"n\":\n- 1\n"
    );
}

#[tokio::test]
async fn a_template_fails_on_what_it_was_not_given_and_when_it_runs_away() {
    let run = Bench::bare().apply();
    for filter in ["", "| tojson", "| to_yaml", "| b64encode", "| shell_quote"] {
        let error = run
            .error("render_template", json!([format!("a\n{{{{ nmae {filter} }}}}"), { "name": "x" }]))
            .await;
        assert!(error.message.contains("line 2: undefined") && error.message.contains("nmae"), "{error}");
    }
    assert!(run.error("render_template", json!(["{{ a }}", { "a": null }])).await.message.contains("unset"));
    let endless = "{% for a in range(9999) %}{% for b in range(9999) %}x{% endfor %}{% endfor %}";
    assert!(run.error("render_template", json!([endless])).await.message.contains("limit"));
}
