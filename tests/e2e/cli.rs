//! The commands and their flags, on plain scripts.

use std::os::unix::fs::PermissionsExt;

use khost_sim::hetzner::ProjectId;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::support::{Operator, Outcome, Site, World};

const WEB_RHAI: &str = r#"
let net = create_network(#{ name: "web", ip_range: "10.0.0.0/16" });
let init = render_cloudinit(#{ packages: ["nginx"] });
let servers = parallel(["web-1", "web-2"], |name| create_server(#{
    name: name, server_type: "cx23", image: "ubuntu-24.04", location: "fsn1", network: net, user_data: init,
}));
for server in servers { print(ssh_exec(server, "hostname", #{ read_only: true }).stdout); }
"#;

const WEB_LUA: &str = r#"
local net = create_network { name = "web", ip_range = "10.0.0.0/16" }
local init = render_cloudinit { packages = { "nginx" } }
local servers = parallel({ "web-1", "web-2" }, function(name)
  return create_server { name = name, server_type = "cx23", image = "ubuntu-24.04", location = "fsn1", network = net, user_data = init }
end)
for _, server in ipairs(servers) do print(ssh_exec(server, "hostname", { read_only = true }).stdout) end
"#;

const NETWORK: &str = r#"create_network(#{ name: "net", ip_range: "10.0.0.0/16" });"#;

#[tokio::test]
async fn a_plain_script_is_planned_run_and_destroyed_in_both_languages() {
    for (file, script) in [("web.rhai", WEB_RHAI), ("web.lua", WEB_LUA)] {
        let site = Site::start().await;
        site.write(file, script);
        let plan = site.untouched(site.khost(&format!("plan {file} --detailed-exitcode"))).await;
        plan.exits(2).says(&["create server web-1", "Monthly cost", "Deferred"]);
        assert!(!site.path("state").exists(), "a plan saves nothing");

        let run = site.khost(&format!("run {file}")).await.ok();
        assert_eq!(run.stdout.split_whitespace().collect::<Vec<_>>(), ["web-1", "web-2"]);
        site.untouched(site.khost(&format!("plan {file} --detailed-exitcode")))
            .await
            .ok()
            .says(&["No changes"]);
        let again = site.untouched(site.khost(&format!("run {file} --json"))).await.ok();
        assert_eq!((again.changes().len(), &again.json()["deployment"]), (0, &json!("web")));

        site.untouched(site.khost(&format!("destroy {file}"))).await.fails(&["delete server web-1", "--yes"]);
        std::fs::remove_dir_all(site.path("state")).unwrap();
        assert_eq!(
            site.khost(&format!("destroy {file} --yes")).await.ok().stdout,
            "",
            "the script does not run"
        );
        assert_eq!(site.world().resources(), [""; 0]);
    }
}

#[tokio::test]
async fn what_is_no_longer_declared_is_listed_and_goes_only_with_prune() {
    let site = Site::start().await;
    let volume = r#"create_volume(#{ name: "data", size: 10, location: "fsn1" });"#;
    site.write("s.rhai", format!(r#"{NETWORK} create_placement_group(#{{ name: "old" }}); {volume}"#));
    site.khost("run s.rhai").await.ok();
    site.write("s.rhai", NETWORK);
    site.untouched(site.khost("run s.rhai")).await.ok().says(&["no longer declared", "old"]);
    site.untouched(site.khost("run s.rhai --prune")).await.fails(&["--yes"]);
    site.khost("run s.rhai --prune --yes").await.ok().says(&["Kept", "volume data", "a month"]);
    assert_eq!(site.world().resources(), ["networks/net", "volumes/data"]);
    site.khost("destroy s.rhai --yes --delete-volumes").await.ok();
    assert_eq!(site.world().resources(), [""; 0]);
}

#[tokio::test]
async fn one_name_in_two_projects_keeps_two_states() {
    let mut site = Site::start().await;
    site.write("s.rhai", format!(r#"print(sha256(generate_secret("password"))); {NETWORK}"#));
    let first = site.khost("run s.rhai").await.ok().stdout;
    let main = site
        .operator
        .env
        .insert("HCLOUD_TOKEN".into(), site.sim.tokens(ProjectId::Second).read_write)
        .unwrap();
    assert_ne!(site.khost("run s.rhai").await.ok().stdout, first);
    site.khost("destroy s.rhai --yes").await.ok();
    site.operator.env.insert("HCLOUD_TOKEN".into(), main);
    assert_eq!(site.khost("run s.rhai").await.ok().stdout, first);
}

#[tokio::test]
async fn local_state_is_private_and_a_damaged_or_newer_file_is_left_alone() {
    let me = Operator::new();
    me.write("s.rhai", r#"generate_secret("password"); print(state_file("note", "x"));"#);
    let note = std::path::PathBuf::from(me.khost("run s.rhai").await.ok().stdout.trim());
    let state = note.with_file_name("state.json");
    let mode = |path: &std::path::Path| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(
        [&note, &state, note.parent().unwrap(), &me.path("state")].map(mode),
        [0o600, 0o600, 0o700, 0o700]
    );
    for (content, phrase) in [("{\"version\": 1, \"secr", "damaged"), ("{\"version\": 99}", "upgrade khost")]
    {
        std::fs::write(&state, content).unwrap();
        me.khost("run s.rhai").await.fails(&[phrase]);
        assert_eq!(std::fs::read_to_string(&state).unwrap(), content);
    }
}

#[tokio::test]
async fn state_of_format_1_opens_whole() {
    let me = Operator::new();
    let stored = include_str!("../fixtures/state-format-1.json");
    me.write("state/deployments/s/s/0123456789ab/state.json", stored);
    me.write("s.rhai", r#"print(`${deployment().id} ${generate_secret("password").len()}`);"#);
    assert_eq!(me.khost("run s.rhai").await.ok().stdout, "0123456789ab 13\n");
}

#[tokio::test]
async fn a_second_run_is_locked_out_and_ctrl_c_stops_the_first() {
    let me = Operator::new();
    me.write("s.rhai", r#"print("started"); try { sleep(600); } catch { print("swallowed"); }"#);
    let mut first = me.command("run s.rhai").spawn().unwrap();
    let mut lines = BufReader::new(first.stdout.take().unwrap()).lines();
    assert_eq!(lines.next_line().await.unwrap().unwrap(), "started");
    me.khost("run s.rhai").await.fails(&["another khost is running"]);
    kill_process(Pid::from_raw(first.id().unwrap() as i32).unwrap(), Signal::INT).unwrap();
    Outcome::from(first.wait_with_output().await.unwrap()).exits(130).says(&["interrupted"]);
    assert_eq!(lines.next_line().await.unwrap(), None);
}

#[tokio::test]
async fn an_error_shows_its_place_cause_and_remedy_and_no_secret() {
    let rhai = "let token = hetzner_token();\nprint(token);\nfail(`bad ${token}`, #{ remedy: \"mend it\" });";
    let lua = "local token = hetzner_token()\nprint(token)\nfail('bad ' .. token, { remedy = 'mend it' })";
    let site = Site::start().await;
    for (file, script) in [("s.rhai", rhai), ("s.lua", lua)] {
        site.write(file, script);
        let outcome = site.khost(&format!("run {file} --trace trace.json")).await;
        let text = outcome.fails(&[&format!("{file}:3"), "fail(", "bad [secret]", "mend it"]).text();
        assert!(!(text + &site.read("trace.json")).contains(&site.env["HCLOUD_TOKEN"]));
    }
}

#[tokio::test]
async fn a_typo_on_the_last_line_costs_no_server() {
    let site = Site::start().await;
    site.write("s.rhai", format!("{WEB_RHAI}\nif false {{ create_network(#{{ nmae: \"x\" }}); }}"));
    site.untouched(site.khost("run s.rhai")).await.fails(&["nmae", "did you mean `name`"]);
}

#[tokio::test]
async fn leaving_out_the_parameter_file_is_refused() {
    let site = Site::start().await;
    site.write("s.rhai", NETWORK);
    site.write("p.yaml", "size: 3");
    site.khost("run s.rhai -f p.yaml").await.ok();
    site.khost("run s.rhai").await.fails(&["made from a parameter file", "p.yaml"]);
    let colleague = site.colleague();
    colleague.write("s.rhai", NETWORK);
    colleague.khost("plan s.rhai").await.fails(&["made from a parameter file"]);
}

#[tokio::test]
async fn forgetting_the_file_that_names_the_deployment_builds_no_second_one() {
    let me = Operator::new();
    let name =
        r#"#{ name: "name", type: "text", "default": "usual", names_deployment: true, doc: "Its name." }"#;
    me.write("s.rhai", format!("fn params() {{ [{name}] }} fn run(p) {{ }}"));
    me.write("prod.yaml", "name: prod");
    me.khost("run s.rhai -f prod.yaml").await.ok();
    for verb in ["run", "destroy"] {
        me.khost(&format!("{verb} s.rhai")).await.fails(&["deployment prod", "prod.yaml"]);
    }
    me.khost("run s.rhai --set name=usual").await.ok();
    me.khost("run s.rhai").await.ok();
}

#[tokio::test]
async fn the_embedded_simulator_keeps_its_world_and_ignores_real_credentials() {
    let real = Site::start().await;
    let run = real.untouched(real.khost("run hetzner_k3s.rhai --sim")).await;
    run.ok().says(&["bundled script hetzner_k3s.rhai", "(simulated)", "kubeconfig:", "kubectl get nodes"]);
    assert_eq!(real.world().list("log").len(), 0);
    let shown = async || World(real.khost("sim show --json").await.ok().json());
    shown().await.assert_healthy(&["khost-server-1", "khost-workers-1", "khost-workers-2"], 1);
    assert_eq!(real.khost("run hetzner_k3s --sim --json").await.ok().changes(), [""; 0]);
    real.khost("status khost").await.fails(&["--sim"]);
    real.khost("sim reset").await.ok();
    assert_eq!(shown().await.resources(), [""; 0]);
}

#[tokio::test]
async fn a_served_world_is_the_one_that_sim_runs_use() {
    let mut me = Operator::new();
    me.khost("run hetzner_k3s.rhai --sim").await.ok();
    let mut server = me.command("sim serve").spawn().unwrap();
    let first = BufReader::new(server.stdout.take().unwrap()).lines().next_line().await.unwrap().unwrap();
    let served: serde_json::Value = serde_json::from_str(&first).unwrap();
    me.env.extend(
        served["env"]
            .as_object()
            .unwrap()
            .iter()
            .map(|(name, value)| (name.clone(), value.as_str().unwrap().into())),
    );
    assert_eq!(me.khost("run hetzner_k3s.rhai --json").await.ok().changes(), [""; 0]);
}

#[tokio::test]
async fn an_ejected_flow_runs_on_its_starter_file_and_is_never_overwritten() {
    let me = Operator::new();
    me.khost("scripts").await.ok().says(&["hetzner_k3s.rhai", "ssh_k3s.rhai"]);
    me.khost("scripts eject hetzner_k3s.rhai mine").await.ok();
    me.write("p.yaml", me.khost("init mine/hetzner_k3s.rhai").await.ok().stdout);
    me.write("mine/lib/k3s.rhai", me.read("mine/lib/k3s.rhai").replace("v1.36.4", "v1.35.9"));
    me.khost("plan mine/hetzner_k3s.rhai -f p.yaml --sim").await.ok().says(&["v1.35.9+k3s1"]);
    me.khost("scripts eject hetzner_k3s.rhai mine").await.fails(&["lib/k3s.rhai"]);
    assert!(me.read("mine/lib/k3s.rhai").contains("v1.35.9"));
}

#[tokio::test]
async fn mistakes_on_the_command_line_exit_with_1_and_a_suggestion() {
    let me = Operator::new();
    me.khost("run hetzner_k3.rhai").await.fails(&["hetzner_k3s.rhai"]);
    me.khost("run hetzner_k3s.rhai bakup").await.fails(&["backup"]);
    me.khost("plan hetzner_k3s.rhai --detailed-exitcod").await.fails(&["--detailed-exitcode"]);
}
