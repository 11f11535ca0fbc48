//! The secrets bundle, machine configs and patches, by themselves and against talosctl.

use std::process::Command;

use khost_host::{Value, yaml};
use serde_json::json;

use crate::support::{Bench, Run};

fn recipe(role: &str, contract: &str) -> Value {
    json!({
        "type": role, "cluster_name": "prod", "endpoint": "https://kube.example.com:6443", "contract": contract,
        "kubernetes_version": "1.30.3", "install_image": "example.com/installer:v1",
    })
}

async fn config(run: &Run, role: &str, contract: &str) -> String {
    let mut input = recipe(role, contract);
    input["secrets"] = run.ok("talos_secrets", json!([])).await;
    run.ok("talos_machine_config", json!([input])).await.as_str().unwrap().to_owned()
}

async fn patched(config: &str, patches: Value) -> Vec<Value> {
    let text = Bench::bare().apply().ok("talos_patch_config", json!([config, patches])).await;
    yaml::documents(text.as_str().unwrap()).unwrap()
}

#[tokio::test]
async fn a_bundle_is_kept_exported_and_imported_and_never_replaces_that_of_a_live_cluster() {
    let owner = Bench::bare();
    let secrets = owner.apply().ok("talos_secrets", json!([])).await;
    let run = owner.apply();
    assert_eq!(run.ok("talos_secrets", json!([])).await, secrets);
    let expected = run.ok("talos_fingerprint", json!([secrets])).await;
    let shown = run.dispatcher.redactor().text(&config(&run, "controlplane", "1.12").await);
    for secret in ["/certs/os/key", "/certs/k8sserviceaccount/key", "/trustdinfo/token", "/cluster/secret"] {
        assert!(!shown.contains(secrets.pointer(secret).unwrap().as_str().unwrap()), "{secret}");
    }
    assert!(!config(&run, "worker", "1.12").await.contains(secrets["certs"]["k8s"]["key"].as_str().unwrap()));

    let colleague = Bench::bare();
    let saved = |name, bundle: &Value| {
        colleague.file(name, format!("\u{feff}{}", yaml::to_string(bundle).unwrap().replace('\n', "\r\n")))
    };
    let run = colleague.apply();
    assert_eq!(run.ok("talos_secrets", json!([{ "expected": expected }])).await, Value::Null);
    let mut other = secrets.clone();
    other["trustdinfo"]["token"] = "aaaaaa.bbbbbbbbbbbbbbbb".into();
    let error = run
        .error("talos_secrets", json!([{ "file": saved("other.yaml", &other), "expected": expected }]))
        .await;
    assert!(error.message.contains("another cluster"), "{error}");
    other["certs"]["etcd"]["key"] = other["certs"]["k8s"]["key"].clone();
    other["certs"]["os"]["crt"] = "cut short".into();
    let error = run.error("talos_secrets", json!([{ "file": saved("broken.yaml", &other) }])).await;
    assert!(
        error.message.contains("certs.etcd: the key is not") && error.message.contains("certs.os: expected"),
        "{error}"
    );

    run.ok("talos_secrets", json!([{ "file": saved("secrets.yaml", &secrets), "expected": expected }])).await;
    assert_eq!(run.ok("talos_secrets", json!([{ "expected": expected }])).await, secrets);
}

#[tokio::test]
async fn words_in_a_patch_mean_what_their_field_says() {
    let patch = "machine:\n  nodeLabels: {a: off, b: 1.10, c: 0644, d: }\n  files: [{permissions: 0o644}]\n  install: {wipe: yes}\n\
                 ---\n{apiVersion: v1alpha1, kind: HostnameConfig, auto: off}";
    let documents = patched("machine: {type: worker}", json!([patch])).await;
    let machine = &documents[0]["machine"];
    assert_eq!(machine["nodeLabels"], json!({ "a": "off", "b": "1.10", "c": "0644", "d": "" }));
    assert_eq!(json!([machine["files"][0]["permissions"], machine["install"]["wipe"]]), json!([420, true]));
    assert_eq!(documents[1]["auto"], "off");
}

#[tokio::test]
async fn json6902_reaches_the_main_document_among_others() {
    let config = "machine: {certSANs: [a]}\n---\n{apiVersion: v1alpha1, kind: HostnameConfig, auto: stable}";
    let documents =
        patched(config, json!([[{ "op": "add", "path": "/machine/certSANs/-", "value": "b" }]])).await;
    assert_eq!((&documents[0]["machine"]["certSANs"], documents.len()), (&json!(["a", "b"]), 2));
}

#[tokio::test]
async fn all_problems_of_all_patches_come_at_once_and_quote_no_value() {
    let cases = [
        ("machine: {nodeLables: {a: hunter2}}", "machine.nodeLables: unknown key; did you mean `nodeLabels`"),
        ("machine: {certSANs: hunter2}", "machine.certSANs: expected a list"),
        ("machine: {token: hunter2: x}", "line 1"),
        ("{apiVersion: v1alpha1, kind: KmsgLogConfg}", "did you mean `KmsgLogConfig`"),
        ("{apiVersion: v1alpha1, kind: KmsgLogConfig, name: a, $patch: delete}", "cannot be deleted"),
        ("machine: {certSANs: {$patch: replace}}", "`delete` is the only"),
        ("[{op: remove, path: /machine/env}]", "/machine/env"),
        ("./patch.yaml", "expected a map"),
    ];
    let mut input = recipe("worker", "1.12");
    input["patches"] = cases.iter().map(|(patch, _)| *patch).collect();
    let problems = Bench::bare().apply().ok("talos_patch_problems", json!([input])).await;
    assert!(!problems.to_string().contains("hunter2"));
    for (index, (_, expected)) in cases.iter().enumerate() {
        assert_eq!(problems[index]["patch"], index, "{problems:#}");
        assert!(problems[index]["problem"].as_str().unwrap().contains(expected), "{}", problems[index]);
    }
}

/// Its output, or else its complaint.
fn talosctl(bench: &Bench, arguments: &str) -> Result<String, String> {
    let mut command = Command::new("talosctl");
    let output =
        command.args(arguments.split(' ')).current_dir(bench.home()).env("HOME", bench.home()).output();
    let output = output.expect("talosctl is on PATH");
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

#[tokio::test]
#[ignore = "needs talosctl"]
async fn talosctl_takes_our_bundle_and_generates_the_same_valid_config_for_each_contract_it_knows() {
    let bench = Bench::bare();
    let run = bench.apply();
    bench.file("secrets.yaml", yaml::to_string(&run.ok("talos_secrets", json!([])).await).unwrap());
    let version = talosctl(&bench, "version --client --short").unwrap();
    let newest: u32 = version.split("v1.").nth(1).unwrap().split('.').next().unwrap().parse().unwrap();
    for minor in 7..=13 {
        for role in ["controlplane", "worker"] {
            let ours = config(&run, role, &format!("1.{minor}")).await;
            bench.file("ours.yaml", &ours);
            talosctl(&bench, "validate --mode cloud --config ours.yaml").unwrap();
            if minor > newest {
                continue;
            }
            let arguments = format!(
                "gen config prod https://kube.example.com:6443 --with-secrets secrets.yaml --talos-version v1.{minor} \
                 --kubernetes-version 1.30.3 --install-image example.com/installer:v1 --with-docs=false --with-examples=false -t {role} -o -"
            );
            let theirs = talosctl(&bench, &arguments).unwrap();
            assert_eq!(
                yaml::documents(&ours).unwrap(),
                yaml::documents(&theirs).unwrap(),
                "{role} 1.{minor}"
            );
        }
    }
}

#[tokio::test]
#[ignore = "needs talosctl"]
async fn a_bundle_from_talosctl_gives_a_talosconfig_that_it_reads() {
    let bench = Bench::bare();
    talosctl(&bench, "gen secrets").unwrap();
    let run = bench.apply();
    let secrets = run.ok("talos_secrets", json!([{ "file": "~/secrets.yaml" }])).await;
    assert_eq!(
        secrets,
        yaml::from_str(&std::fs::read_to_string(bench.home().join("secrets.yaml")).unwrap()).unwrap()
    );
    let text = run
        .ok("talos_talosconfig", json!([{ "secrets": secrets, "name": "prod", "endpoints": ["192.0.2.1"] }]))
        .await;
    bench.file("talosconfig", text.as_str().unwrap());
    let info = talosctl(&bench, "config info --talosconfig talosconfig").unwrap();
    assert!(info.contains("os:admin") && info.contains("192.0.2.1"), "{info}");
}

/// `@` stands for a word and `#` for a number, drawn from so few that patches meet each other's keys.
const FRAGMENTS: [&str; 30] = [
    "machine: {nodeLabels: {k#: @, k#x: @}}",
    "machine: {nodeLabels: {k#: {$patch: delete}}}",
    "machine: {nodeLabels: {$patch: delete}, sysctls: {s#: @}}",
    "machine: {certSANs: [@, h#], token: ''}",
    "machine: {kubelet: {image: null, extraArgs: {a#: @}, disableManifestsDirectory: false}}",
    "machine: {kubelet: {extraConfig: {list: [#], deep: {n: #, s#: @}}}}",
    "machine: {kubelet: {extraConfig: {deep: {n: {$patch: delete}}}}}",
    "machine: {features: {kubePrism: {port: #}, hostDNS: {enabled: no}}}",
    "machine: {network: {interfaces: [{interface: eth#, mtu: 140#, addresses: [10.0.0.#/8]}]}}",
    "machine: {network: {interfaces: [{interface: eth0, vlans: [{vlanId: 1#, addresses: [10.#.0.1/16]}]}]}}",
    "machine: {network: {interfaces: [{deviceSelector: {busPath: b#}, addresses: [10.1.1.#/24]}]}}",
    "machine: {network: {interfaces: [{interface: eth#, $patch: delete}, {interface: new, dhcp: true}]}}",
    "machine: {time: {servers: [t#]}}",
    "machine: {time: {servers: {$patch: delete}}}",
    "machine: {files: [{path: /var/#, op: create, permissions: 0640, content: \"a\\n b\\n\"}]}",
    "machine: {registries: {mirrors: {r#: {endpoints: ['https://m#']}}}}",
    "machine: {install: {typo: @}}",
    "cluster: {network: {podSubnets: [10.#.0.0/16], dnsDomain: d#}}",
    "cluster: {apiServer: {auditPolicy: {kind: Policy, rules: [{level: l#}]}}}",
    "cluster: {apiServer: {admissionControl: [{name: PodSecurity, configuration: {exemptions: {namespaces: [n#]}}}]}}",
    "cluster: {apiServer: {admissionControl: [{$patch: delete, name: PodSecurity}]}}",
    "cluster: {inlineManifests: [{name: m#, contents: @}], proxy: {$patch: delete}}",
    "{apiVersion: v1alpha1, kind: KmsgLogConfig, name: l#, url: 'udp://h#:514/'}",
    "{apiVersion: v1alpha1, kind: ExtensionServiceConfig, name: e, environment: [A=#], configFiles: [{mountPath: /#, content: c#}]}",
    "{apiVersion: v1alpha1, kind: NetworkRuleConfig, name: r, portSelector: {ports: [8#], protocol: tcp}, ingress: [{subnet: 10.#.0.0/16}]}\n---\nmachine: {env: {E: @}}",
    "[{op: add, path: /machine/certSANs/-, value: j#}]",
    "- {op: add, path: /machine/nodeLabels/k#, value: #}",
    "- {op: replace, path: /cluster/etcd/image, value: i#}\n- {op: copy, from: /cluster/clusterName, path: /machine/install/disk}",
    "- {op: remove, path: /machine/nodeLabels/k#}",
    "- {op: test, path: /machine/type, value: controlplane}\n- {op: move, from: /machine/install/image, path: /machine/kubelet/image}",
];

fn random_patches(random: &mut fastrand::Rng) -> Vec<String> {
    let first = random.usize(..FRAGMENTS.len());
    // Neighbours concern the same keys.
    let mut picks: Vec<usize> = (0..4).map(|_| (first + random.usize(..4)) % FRAGMENTS.len()).collect();
    // talosctl refuses JSON6902 once there is a second document.
    picks.sort_by_key(|pick| !FRAGMENTS[*pick].starts_with(['[', '-']));
    let words = ["word", "off", "true", "''", "1.10", "'a: b'"];
    let mut fill = |letter| match letter {
        '@' => words[random.usize(..words.len())].to_owned(),
        '#' => random.u8(0..2).to_string(),
        other => other.to_string(),
    };
    picks.into_iter().map(|pick| FRAGMENTS[pick].chars().map(&mut fill).collect()).collect()
}

#[tokio::test]
#[ignore = "needs talosctl"]
async fn patches_give_what_talosctl_gives_and_fail_where_it_fails() {
    let bench = Bench::bare();
    let run = bench.apply();
    let base = config(&run, "controlplane", "1.11").await;
    bench.file("base.yaml", &base);
    bench.file("nothing.yaml", "persist: true");
    // Both results pass through talosctl, which drops empty fields and orders the others.
    let normal = |text: &str| {
        bench.file("result.yaml", text);
        talosctl(&bench, "machineconfig patch result.yaml -p @nothing.yaml")
    };
    let (mut random, mut refused) = (fastrand::Rng::with_seed(4), 0);
    for _ in 0..60 {
        let patches = random_patches(&mut random);
        let mut arguments = "machineconfig patch base.yaml".to_owned();
        for (index, patch) in patches.iter().enumerate() {
            bench.file(&format!("{index}.yaml"), patch);
            arguments += &format!(" -p @{index}.yaml");
        }
        let theirs = talosctl(&bench, &format!("{arguments} -p @nothing.yaml"));
        match (run.call("talos_patch_config", json!([base, patches])).await, theirs) {
            (Ok(ours), Ok(theirs)) => {
                assert_eq!(normal(ours.as_str().unwrap()).unwrap(), theirs, "{patches:#?}")
            }
            (Err(_), Err(_)) => refused += 1,
            (ours, theirs) => panic!("{patches:#?}\nours: {:?}\ntheirs: {:?}", ours.err(), theirs.err()),
        }
    }
    assert!((5..40).contains(&refused), "{refused} cases were refused, so the corpus tests one side only");
}
