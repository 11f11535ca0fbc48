use serde_json::json;

use super::ground::assert_says;
use crate::support::Bench;

fn manifest(name: &str) -> String {
    format!("apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {name}\n")
}

#[tokio::test]
async fn manifests_come_from_files_folders_templates_and_urls_in_order() {
    let bench = Bench::start().await;
    bench.file("apps/b.yml", format!("\u{feff}{}", manifest("b").replace('\n', "\r\n")));
    bench.file("apps/a.yaml.j2", manifest("a-{{ site }}"));
    bench.file("apps/more/c.yaml", manifest("c"));
    bench.file("apps/README.md", "Not a manifest.");
    bench.file("apps/.draft.yaml", "Not one either.");
    bench.file("one.txt", manifest("{{ site }}-{{ tier }}"));
    let sources = json!(["~/apps", { "template": "~/one.txt", "values": { "tier": "db" } }, "https://example.com/app.yaml"]);
    let found = bench
        .apply()
        .ok("read_manifests", json!([sources, { "values": { "site": "x", "tier": "web" } }]))
        .await;
    let names: Vec<_> = found.as_array().unwrap().iter().map(|object| &object["metadata"]["name"]).collect();
    assert_eq!(names.len(), 5);
    assert_eq!(names[..4], ["a-x", "b", "c", "x-db"]);
}

#[tokio::test]
async fn problems_in_all_sources_are_reported_together() {
    let bench = Bench::bare();
    bench.file("nameless.yaml", "apiVersion: v1\nkind: ConfigMap\n");
    bench.file("broken.yaml", "a: [1");
    bench.file("unfilled.yaml.j2", manifest("{{ site }}"));
    let sources = json!(["~/absent.yaml", "~/nameless.yaml", "~/broken.yaml", "~/unfilled.yaml.j2"]);
    let error = bench.apply().error("read_manifests", json!([sources])).await;
    assert_says(
        &error,
        &["4 problems", "absent.yaml", "metadata.name is missing", "broken.yaml: line 1", "unfilled.yaml.j2"],
    );
}
