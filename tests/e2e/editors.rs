//! Schemas, completions, and output for pipes and for terminals without colour.

use std::io::Read;

use serde_json::Value;

use crate::support::{Operator, Outcome};

#[tokio::test]
async fn a_starter_file_names_a_local_copy_of_its_schema() {
    let mut me = Operator::new();
    me.env.insert("KHOST_HOME".into(), me.path("my state").display().to_string());
    let schema = me.khost("init hetzner_k3s --schema").await.ok().json();
    assert_eq!(schema["properties"]["control_plane"]["properties"]["count"]["type"], "integer");
    let starter = me.khost("init hetzner_k3s").await.ok().stdout;
    let address = starter.split_whitespace().nth(2).unwrap().strip_prefix("$schema=").unwrap();
    let saved = std::fs::read(url::Url::parse(address).unwrap().to_file_path().unwrap()).unwrap();
    assert_eq!(serde_json::from_slice::<Value>(&saved).unwrap(), schema);
}

#[tokio::test]
#[ignore = "needs python3 with jsonschema and pyyaml"]
async fn a_validator_takes_the_starter_file_and_finds_a_mistyped_key() {
    let me = Operator::new();
    me.write("schema.json", me.khost("init hetzner_k3s --schema").await.ok().stdout);
    let starter = me.khost("init hetzner_k3s").await.ok().stdout;
    let validate = async |params: String| {
        me.write("p.yaml", params);
        let program = "import json, jsonschema, yaml; \
                       jsonschema.validate(yaml.safe_load(open('p.yaml')), json.load(open('schema.json')))";
        let mut python = me.program("python3");
        Outcome::from(
            python.env("PATH", std::env::var("PATH").unwrap()).args(["-c", program]).output().await.unwrap(),
        )
    };
    validate(starter.clone()).await.ok();
    validate(starter + "locatons: []\n").await.fails(&["'locatons' was unexpected"]);
}

#[tokio::test]
async fn bash_completes_commands_and_options() {
    let me = Operator::new();
    me.write("khost.bash", me.khost("completions bash").await.ok().stdout);
    let complete = "source khost.bash; COMP_WORDS=(khost plan --det); COMP_CWORD=2; _khost khost --det plan; echo $COMPREPLY";
    let completed = Outcome::from(me.program("bash").args(["-c", complete]).output().await.unwrap());
    assert_eq!(completed.ok().stdout, "--detailed-exitcode\n");
    me.khost("completions zsh").await.ok().says(&["#compdef khost"]);
}

async fn on_a_terminal(me: &Operator, arguments: &str) -> String {
    let terminal = nix::pty::openpty(None, None).unwrap();
    let mut command = me.command(arguments);
    command.env("TERM", "xterm").stdout(terminal.slave.try_clone().unwrap()).stderr(terminal.slave);
    let mut khost = command.spawn().unwrap();
    drop(command);
    let mut shown = Vec::new();
    // Linux ends a terminal's output with an error.
    std::fs::File::from(terminal.master).read_to_end(&mut shown).ok();
    khost.wait().await.unwrap();
    String::from_utf8(shown).unwrap()
}

fn has_colour(text: &str) -> bool {
    let mut sequences = text.split("\u{1b}[").skip(1);
    sequences.any(|rest| {
        rest.trim_start_matches(|next: char| next.is_ascii_digit() || next == ';').starts_with('m')
    })
}

#[tokio::test]
async fn a_pipe_gets_plain_lines_and_no_color_takes_the_colour_off_a_terminal() {
    let mut me = Operator::new();
    me.write("a.rhai", r#"step("Write", || local_exec("true")); warn("careful"); fail("no room");"#);
    me.write("a_test.rhai", "assert_eq(1, 2);");
    for arguments in ["run a.rhai", "test"] {
        me.env.remove("NO_COLOR");
        let piped = me.khost(arguments).await.exits(1).text();
        assert!(!piped.contains(['\u{1b}', '\r']), "{piped:?}");
        assert!(has_colour(&on_a_terminal(&me, arguments).await));
        me.env.insert("NO_COLOR".into(), "1".into());
        let shown = on_a_terminal(&me, arguments).await;
        assert!(shown.contains('×') && !has_colour(&shown), "{shown:?}");
    }
}
