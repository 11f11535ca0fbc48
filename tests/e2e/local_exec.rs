//! Commands on the operator's machine.

use crate::support::Operator;

#[tokio::test]
async fn a_plan_lists_a_local_command_and_only_a_run_runs_it() {
    let me = Operator::new();
    me.write("a.rhai", r#"local_exec(["touch", "a b; $c"]);"#);
    assert_eq!(me.khost("plan a.rhai --json").await.ok().changes(), ["update local command touch 'a b; $c'"]);
    assert!(!me.path("a b; $c").exists());
    me.khost("run a.rhai").await.ok();
    assert!(me.path("a b; $c").exists());
}

#[tokio::test]
async fn input_variables_folder_and_status_pass_through() {
    let me = Operator::new();
    me.write("sub/file", "in sub;");
    let printed = me.eval(
        r#"let options = #{ stdin: "fed;", env: #{ WORD: "set" }, folder: "sub", check: false };
        print(to_json(local_exec("cat file -; printf $WORD >&2; exit 3", options)));"#,
    );
    let result: serde_json::Value = serde_json::from_str(&printed.await).unwrap();
    assert_eq!(result, serde_json::json!({ "stdout": "in sub;fed;", "stderr": "set", "status": 3 }));
}

#[tokio::test]
async fn a_command_that_fails_hangs_or_would_show_a_secret_is_an_error() {
    let me = Operator::new();
    for (call, phrase) in [
        (r#""echo broken >&2; exit 4""#, "ended with status 4 broken"),
        (r#"["no-such-program"]"#, "cannot run `no-such-program`"),
        (r#""sleep 600", #{ timeout: 0.05 }"#, "stopped `sleep 600` after"),
        (r#"["echo", mark_secret("correct horse battery")]"#, "the command holds a secret"),
    ] {
        me.write("a.rhai", format!("local_exec({call});"));
        me.khost("run a.rhai").await.fails(&[phrase]);
    }
}

#[tokio::test]
async fn a_simulated_run_does_not_hand_on_the_real_token() {
    let mut me = Operator::new();
    me.env.insert("HCLOUD_TOKEN".into(), "the-real-token".into());
    me.write("a.rhai", r#"local_exec("env > seen");"#);
    me.khost("run a.rhai --sim").await.ok();
    assert!(me.read("seen").contains("HCLOUD_TOKEN=") && !me.read("seen").contains("the-real-token"));
}
