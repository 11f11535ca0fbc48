use serde_json::json;

use crate::support::Bench;

#[tokio::test]
async fn text_is_encoded_hashed_and_matched() {
    let run = Bench::bare().apply();
    for (name, arguments, expected) in [
        ("sha256", json!(["abc"]), json!("ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad")),
        ("to_base64", json!(["hé"]), json!("aMOp")),
        ("from_base64", json!(["aGVs\r\nbG8=\n"]), json!("hello")),
        ("url_encode", json!(["a b+c/é&"]), json!("a%20b%2Bc%2F%C3%A9%26")),
        ("shell_quote", json!([["echo", "it's", 3]]), json!(r"echo 'it'\''s' 3")),
        ("matches", json!(["web-12", "^(db-)?([a-z]+)"]), json!(["web", "", "web"])),
        ("matches", json!(["web-12", "^db"]), json!(null)),
        ("suggest", json!(["fns1", ["hel1", "fsn1"]]), json!("fsn1")),
    ] {
        assert_eq!(run.ok(name, arguments).await, expected, "{name}");
    }
    let now = run.ok("now", json!([])).await;
    assert_eq!(run.ok("matches", json!([now, r"^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ$"])).await, json!([now]));
    assert!(run.error("matches", json!(["a", "("])).await.message.contains("unclosed group"));
}

#[tokio::test]
async fn an_encoded_secret_is_still_masked() {
    let run = Bench::bare().apply();
    run.ok("mark_secret", json!(["p@ss word"])).await;
    for name in ["to_base64", "url_encode"] {
        let encoded = run.ok(name, json!(["user:p@ss word"])).await;
        assert_eq!(run.dispatcher.redactor().value(&encoded), "[secret]");
    }
}

#[tokio::test]
async fn versions_order_by_number_then_prerelease_then_build() {
    let run = Bench::bare().apply();
    let ascending = [
        "1.9",
        "v1.10.0-rc2+k3s1",
        "v1.10.0-rc10+k3s1",
        "v1.10.0",
        "v1.10.0+k3s2",
        "v1.10.0+k3s10",
        "v1.10.1+k3s1",
    ];
    for (i, a) in ascending.iter().enumerate() {
        for (j, b) in ascending.iter().enumerate() {
            assert_eq!(run.ok("version_compare", json!([a, b])).await, i.cmp(&j) as i8, "{a} {b}");
        }
    }
    let parts = json!({ "major": 1, "minor": 36, "patch": 4, "prerelease": "", "build": "k3s1" });
    assert_eq!(run.ok("version_parse", json!(["v1.36.4+k3s1"])).await, parts);
    assert!(run.error("version_parse", json!(["stable"])).await.message.contains("is not a version"));
}
