//! More than one person on a cluster, and the commands that know it only by name.

use khost_sim::Options;
use russh::keys::ssh_key::private::Ed25519Keypair;
use russh::keys::ssh_key::{LineEnding, PrivateKey};

use crate::hetzner_k3s::{plan, run};
use crate::support::{Operator, Site};

/// A colleague, and parameters that authorise their key.
fn colleague(site: &Site) -> (Operator, String) {
    let key = PrivateKey::from(Ed25519Keypair::from_seed(&[7; 32]));
    let colleague = site.colleague();
    colleague.write(".ssh/id_ed25519", key.to_openssh(LineEnding::LF).unwrap());
    (colleague, format!("name: c\nssh_keys: ['{}']\n", key.public_key().to_openssh().unwrap()))
}

#[tokio::test]
async fn a_colleague_with_no_local_state_gets_an_empty_plan_and_can_take_over() {
    let site = Site::start().await;
    let (colleague, params) = colleague(&site);
    run(&site, &params).await.ok();
    site.untouched(colleague.flow("plan", "hetzner_k3s.rhai", &params, "--detailed-exitcode")).await.ok();
    site.untouched(colleague.flow("run", "hetzner_k3s.rhai", &params, "")).await.ok();

    let grown = params + "control_plane: {count: 3}";
    colleague.flow("run", "hetzner_k3s.rhai", &grown, "").await.ok();
    site.world().assert_healthy(&["c-server-1", "c-server-2", "c-server-3", "c-workers-1", "c-workers-2"], 3);
    plan(&site, &grown).await.ok();
}

#[tokio::test]
async fn a_second_operator_is_told_who_holds_the_lease_and_the_first_takes_it_over() {
    for (before, during) in [(None, "control_plane: {count: 3}"), (Some(""), "pools: {workers: {count: 1}}")]
    {
        let mut site = Site::start().await;
        site.operator.env.insert("USER".into(), "first-operator".into());
        let (colleague, params) = colleague(&site);
        if let Some(before) = before {
            run(&site, &(params.clone() + before)).await.ok();
        }
        let params = params + during;
        site.inject("hold-before,write,target=*50-khost-join*,host=c-server-1");
        site.inject("hold-before,write,service=kube,method=DELETE");
        let mut first = Box::pin(run(&site, &params));
        tokio::select! {
            outcome = &mut first => panic!("{}", outcome.text()),
            _ = site.sim.held() => {}
        }
        site.sim.clear_faults();
        colleague.flow("run", "hetzner_k3s.rhai", &params, "--yes").await.fails(&["first-operator"]);
        drop(first);
        site.run_once_unlocked(|| run(&site, &params)).await.ok();
        assert_eq!(site.world().list("clusters").len(), 1);
    }
}

#[tokio::test]
async fn recent_callers_stay_admitted_and_a_firewall_that_shuts_you_out_says_so() {
    let site = Site::with(Options { caller_ip: "203.0.113.1".parse().ok(), ..Options::default() }).await;
    let params = "{name: c, pools: {}}";
    run(&site, params).await.ok();
    site.sim.configure(|options| options.caller_ip = "203.0.113.2".parse().ok());
    assert_eq!(plan(&site, params).await.exits(2).changes(), ["update firewall c"]);
    run(&site, params).await.ok();
    site.sim.configure(|options| options.caller_ip = "203.0.113.1".parse().ok());
    plan(&site, params).await.ok();
    run(&site, "{name: c, pools: {}, allowed_ips: [192.0.2.9]}").await.fails(&["firewall", "192.0.2.9/32"]);
}

#[tokio::test]
async fn status_ssh_and_kubeconfig_need_only_the_name() {
    let site = Site::start().await;
    run(&site, "name: prod").await.ok();
    let looks = async {
        site.khost("status").await.ok().says(&["prod hetzner_k3s"]);
        site.khost("status prod").await.ok().says(&["prod-workers-2 agent Ready v1.36"]);
        assert_eq!(site.khost("status prod --json").await.ok().json()["nodes"][0]["status"], "Ready");
        assert_eq!(site.khost("ssh prod workers-2 -- hostname").await.ok().stdout, "prod-workers-2\n");
        site.khost("ssh prod -- exit 7").await.exits(7);
        site.khost("status prdo").await.fails(&["did you mean `prod`"]);
    };
    site.untouched(looks).await;

    let mine = "{apiVersion: v1, kind: Config, current-context: mine, contexts: [{name: mine, context: {cluster: mine}}]}";
    site.write(".kube/config", mine);
    site.khost("kubeconfig prod").await.ok().says(&["client-key-data"]);
    site.khost("kubeconfig prod --merge").await.ok();
    let merged = khost_host::yaml::from_str(&site.read(".kube/config")).unwrap();
    let contexts: Vec<_> =
        merged["contexts"].as_array().unwrap().iter().map(|context| &context["name"]).collect();
    assert_eq!(
        (contexts, &merged["current-context"]),
        (vec![&"mine".into(), &"prod-server-1".into()], &"mine".into())
    );
}
