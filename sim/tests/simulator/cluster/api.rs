//! The API's protocol.

use super::*;

const MAPS: &str = "/api/v1/namespaces/default/configmaps";

fn config_map(data: Value) -> Value {
    named("a", json!({ "apiVersion": "v1", "kind": "ConfigMap", "data": data }))
}

/// Sends requests whose outcome is the same on any Kubernetes API server, and checks each.
pub async fn check_usual_answers(kube: &Kube) {
    let a = &format!("{MAPS}/a");
    let apply = |query: &str| format!("{MAPS}/a?fieldManager={query}");
    let (deployments, secrets) =
        ("/apis/apps/v1/namespaces/default/deployments", "/api/v1/namespaces/default/secrets");
    let web = &format!("{deployments}/web");
    let stale = json!({ "metadata": { "resourceVersion": "1" } });
    let (none, at) = (Value::Null, |pointer: &'static str, value: Value| Some((pointer, value)));
    let steps = [
        ("GET", a.clone(), none.clone(), 404, at("/reason", "NotFound".into())),
        ("GET", "/apis/example.org/v1/things".into(), none.clone(), 404, None),
        (
            "POST",
            "/api/v1/namespaces/absent/configmaps".into(),
            config_map(json!({})),
            404,
            at("/details/kind", "namespaces".into()),
        ),
        ("POST", MAPS.into(), named("Bad_Name", json!({})), 422, None),
        ("POST", MAPS.into(), config_map(json!({ "x": 1 })), 400, None),
        ("POST", MAPS.into(), named("b", json!({ "metadata": { "labels": { "x": "a b" } } })), 422, None),
        (APPLY, a.clone(), config_map(json!({})), 422, None),
        (APPLY, apply("one&dryRun=All"), config_map(json!({ "x": "0" })), 201, at("/data/x", "0".into())),
        ("GET", a.clone(), none.clone(), 404, None),
        (APPLY, apply("one"), config_map(json!({ "x": "1", "y": "1" })), 201, None),
        ("POST", MAPS.into(), config_map(json!({})), 409, at("/reason", "AlreadyExists".into())),
        (MERGE, a.clone(), json!({ "data": { "z": "1" } }), 200, None),
        (
            APPLY,
            apply("one"),
            config_map(json!({ "x": "1" })),
            200,
            at("/data", json!({ "x": "1", "z": "1" })),
        ),
        (APPLY, apply("two"), config_map(json!({ "x": "2" })), 409, at("/reason", "Conflict".into())),
        (APPLY, apply("two&force=true"), config_map(json!({ "x": "2" })), 200, None),
        (
            APPLY,
            apply("one"),
            config_map(json!({ "w": "1" })),
            200,
            at("/data", json!({ "w": "1", "x": "2", "z": "1" })),
        ),
        (MERGE, a.clone(), stale.clone(), 409, None),
        ("PUT", a.clone(), merged(config_map(json!({})), stale), 409, None),
        ("PUT", a.clone(), named("other", json!({})), 400, None),
        (
            "application/json-patch+json",
            a.clone(),
            json!([{ "op": "test", "path": "/data/x", "value": "9" }]),
            422,
            None,
        ),
        ("text/plain", a.clone(), json!({}), 415, None),
        ("GET", format!("{MAPS}?fieldSelector=data.x=1"), none.clone(), 400, None),
        ("GET", format!("{MAPS}?labelSelector=a=b=c"), none.clone(), 400, None),
        ("DELETE", a.clone(), json!({ "preconditions": { "uid": "other" } }), 409, None),
        (MERGE, a.clone(), json!({ "metadata": { "finalizers": ["example.org/hold"] } }), 200, None),
        ("DELETE", a.clone(), none.clone(), 200, at("/kind", "ConfigMap".into())),
        (MERGE, a.clone(), json!({ "metadata": { "finalizers": null } }), 200, None),
        ("DELETE", a.clone(), none.clone(), 404, None),
        (
            "POST",
            secrets.into(),
            named("s", json!({ "stringData": { "k": "v" } })),
            201,
            at("/data/k", "dg==".into()),
        ),
        ("POST", secrets.into(), named("t", json!({ "data": { "k": "!" } })), 400, None),
        ("DELETE", format!("{secrets}/s"), none.clone(), 200, at("/status", "Success".into())),
        (
            "POST",
            deployments.into(),
            deployment("web", 1, json!({})),
            201,
            at("/metadata/generation", 1.into()),
        ),
        (MERGE, web.clone(), json!({ "spec": { "replicas": 2 } }), 200, at("/metadata/generation", 2.into())),
        (
            MERGE,
            format!("{web}/status"),
            json!({ "spec": { "replicas": 5 } }),
            200,
            at("/spec/replicas", 2.into()),
        ),
        (MERGE, web.clone(), json!({ "spec": deployment("db", 1, json!({}))["spec"] }), 422, None),
        (
            "POST",
            "/api/v1/namespaces/default/pods/absent/eviction".into(),
            named("absent", json!({})),
            404,
            None,
        ),
        ("DELETE", "/api/v1/namespaces/kube-system".into(), none.clone(), 403, None),
    ];
    for (how, path, body, expected, part) in steps {
        let (status, reply) = kube.send(how, &path, body.clone()).await;
        assert_eq!(status, expected, "{how} {path} {body}: {reply}");
        if let Some((pointer, value)) = part {
            assert_eq!(reply.pointer(pointer), Some(&value), "{how} {path} {body}: {reply}");
        }
    }
    let first = kube.ok(APPLY, &apply("one"), config_map(json!({ "x": "1" }))).await;
    assert_eq!(first, kube.ok(APPLY, &apply("one"), config_map(json!({ "x": "1" }))).await);
}

async fn lone_server() -> (Site, Node, Kube) {
    let site = Site::new().await;
    let node = site.found(json!({})).await;
    let kube = site.kube(&node);
    (site, node, kube)
}

#[tokio::test]
async fn requests_get_the_usual_answers_and_dry_runs_are_not_writes() {
    let (site, _, kube) = lone_server().await;
    check_usual_answers(&kube).await;
    let log = site.cloud.sim.show()["log"].as_array().unwrap().clone();
    let writes = |query: &str| log.iter().find(|it| it["query"] == query).unwrap()["write"].clone();
    assert_eq!([writes("fieldManager=one&dryRun=All"), writes("fieldManager=one")], [false, true]);
}

#[tokio::test]
async fn only_ping_is_open_to_strangers_and_both_http_versions_work() {
    let (site, node, kube) = lone_server().await;
    let stranger =
        Kube { http: site.client(&node, false).http1_only().build().unwrap(), url: kube.url.clone() };
    assert_eq!([stranger.status("/ping").await, stranger.status("/readyz").await], [200, 401]);
    let reply = kube.http.get(format!("{}/version", kube.url)).send().await.unwrap();
    assert_eq!(reply.version(), reqwest::Version::HTTP_2);
    assert_eq!(reply.json::<Value>().await.unwrap()["gitVersion"], VERSION);
}

#[tokio::test]
async fn an_address_outside_the_certificate_fails_verification() {
    let site = Site::new().await;
    let kube = site.kube(&site.found(json!({ "tls-san": [] })).await);
    let error = kube.http.get(format!("{}/ping", kube.url)).send().await.unwrap_err();
    assert!(format!("{error:?}").contains("NotValidForName"), "{error:?}");
}

#[tokio::test]
async fn pages_cover_a_selection_once() {
    let (_site, _, kube) = lone_server().await;
    for number in 0..7 {
        let labels = json!({ "metadata": { "labels": { "odd": (number % 2).to_string() } } });
        kube.ok("POST", MAPS, named(&format!("m{number}"), labels)).await;
    }
    let (mut pages, mut token) = (Vec::new(), Some(String::new()));
    while let Some(next) = token {
        let page = kube.get(&format!("{MAPS}?labelSelector=odd=0&limit=2&continue={next}")).await;
        pages.push(
            page["items"]
                .as_array()
                .unwrap()
                .iter()
                .map(|it| it["metadata"]["name"].clone())
                .collect::<Value>(),
        );
        token = page["metadata"]["continue"].as_str().map(String::from);
    }
    assert_eq!(pages, [json!(["m0", "m2"]), json!(["m4", "m6"])]);
}

#[tokio::test]
async fn a_watch_replays_from_a_revision_follows_its_selector_and_ends_with_its_server() {
    let (site, node, kube) = lone_server().await;
    let revision = kube.get(MAPS).await["metadata"]["resourceVersion"].as_str().unwrap().to_string();
    kube.ok("POST", MAPS, config_map(json!({}))).await;
    let url = format!("{}{MAPS}?watch=true&labelSelector=!hidden&resourceVersion={revision}", kube.url);
    let mut watch = kube.http.get(url).send().await.unwrap();
    for patch in [json!({ "data": { "x": "1" } }), json!({ "metadata": { "labels": { "hidden": "" } } })] {
        kube.ok(MERGE, &format!("{MAPS}/a"), patch).await;
    }
    let mut text = String::new();
    while text.matches('\n').count() < 3 {
        text += std::str::from_utf8(&watch.chunk().await.unwrap().unwrap()).unwrap();
    }
    let kinds: Vec<Value> =
        text.lines().map(|it| serde_json::from_str::<Value>(it).unwrap()["type"].take()).collect();
    assert_eq!(kinds, ["ADDED", "MODIFIED", "DELETED"]);
    site.systemctl(&node, "stop").await;
    assert!(!matches!(watch.chunk().await, Ok(Some(_))));
}

#[tokio::test]
async fn a_saved_world_keeps_its_objects_and_expires_old_watches() {
    let (site, node, kube) = lone_server().await;
    kube.ok("POST", MAPS, config_map(json!({ "x": "1" }))).await;
    site.cloud.sim.handle().update(|world| {
        world.clusters = serde_json::from_str(&serde_json::to_string(&world.clusters).unwrap()).unwrap();
    });
    let kube = site.kube(&node);
    assert_eq!(kube.get(&format!("{MAPS}/a")).await["data"]["x"], "1");
    let event = kube.get(&format!("{MAPS}?watch=true&resourceVersion=1")).await;
    assert_eq!((&event["type"], &event["object"]["code"]), (&json!("ERROR"), &json!(410)));
}

#[tokio::test]
async fn custom_objects_come_and_go_with_their_definition_and_namespace() {
    let (site, _, kube) = lone_server().await;
    let (definitions, things) =
        ("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", "/apis/example.org/v1");
    let spec = json!({
        "group": "example.org", "scope": "Namespaced", "names": { "kind": "Thing", "plural": "things" },
        "versions": [{ "name": "v1", "served": true }],
    });
    kube.ok("POST", definitions, named("things.example.org", json!({ "spec": spec }))).await;
    assert_eq!(kube.get(things).await["resources"][0]["kind"], "Thing");
    kube.ok("POST", "/api/v1/namespaces", named("team", json!({}))).await;
    for namespace in ["team", "default"] {
        kube.ok("POST", &format!("{things}/namespaces/{namespace}/things"), named(namespace, json!({})))
            .await;
    }
    kube.delete("/api/v1/namespaces/team").await;
    assert_eq!(
        ["Namespace/team", "Thing/team", "Thing/default"].map(|it| site.has(it)),
        [false, false, true]
    );
    kube.delete(&format!("{definitions}/things.example.org")).await;
    assert!(!site.has("Thing/default"));
    assert_eq!(kube.status(things).await, 404);
}

#[tokio::test]
async fn a_lost_reply_leaves_the_write_made() {
    let (site, _, kube) = lone_server().await;
    site.cloud.inject("lose-reply,service=kube,write");
    assert!(kube.http.post(format!("{}{MAPS}", kube.url)).json(&config_map(json!({}))).send().await.is_err());
    assert!(site.has("ConfigMap/a"));
}
