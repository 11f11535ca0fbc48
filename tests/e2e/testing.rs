//! `khost test`.

use khost_host::reference::lua_example;

use crate::support::{Operator, Site};

#[tokio::test]
async fn the_tests_of_the_bundled_flows_pass() {
    let me = Operator::new();
    let output = me.command("test").arg(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/tests")).output();
    crate::support::Outcome::from(output.await.unwrap())
        .ok()
        .says(&["hetzner_k3s_test.rhai::", "ssh_k3s_test.lua::"]);
    me.khost("run tests/ssh_k3s_test.lua").await.fails(&["neither a file nor a bundled script"]);
}

#[tokio::test]
async fn each_test_has_its_own_world_and_state_and_leaves_the_real_ones_alone() {
    let site = Site::start().await;
    site.write(
        "deep/net.lua",
        "create_network{ name = 'a', ip_range = params.range }; output('n', 1); print('made')",
    );
    let body = "assert_eq(sim_world().networks, {}); assert_eq(stored_secret('s'), nil); generate_secret('s')
        local run = run_script('net.lua', { params = { range = '10.0.0.0/16' } })
        assert_contains(run.changes, { action = 'create', kind = 'network', name = 'a' })
        assert_eq({ run.outputs, run.printed, run.writes }, { { n = 1 }, { 'made' }, 1 })";
    site.write(
        "deep/net_test.lua",
        format!("function test_one() {body} end\nfunction test_two() {body} end"),
    );
    site.write(".hidden/bad_test.lua", "assert_true(false)");
    site.untouched(site.khost("test")).await.ok().says(&["ok deep/net_test.lua::test_two", "2 passed"]);
    assert!(!site.path("state").exists());
    site.khost("test deep --filter one").await.ok().says(&["1 passed"]);
    site.khost("test --filter three").await.fails(&["no tests that match `three`"]);
}

#[tokio::test]
async fn failures_say_what_and_where_and_stop_no_other_test() {
    let me = Operator::new();
    me.write("boom.rhai", "fail(\"no room\");");
    me.write(
        "a_test.rhai",
        r#"fn test_equal() { print("a clue"); assert_eq(#{ a: [1] }, #{ a: [2] }); }
fn test_extra_key() { assert_eq(#{ a: 1, b: 2 }, #{ a: 1 }); }
fn test_true() { assert_true("yes", "it is on"); }
fn test_contains() { assert_contains([#{ a: 1, b: 2 }], #{ a: 2 }); }
fn test_script() { run_script("boom.rhai"); }
fn test_fine() { assert_eq(1, 1.0); }"#,
    );
    me.write("b_test.lua", "local function test_hidden() end");
    me.write("c_test.lua", "assert_equal(1, 1)");
    me.write("d_test.rhai", "assert_eq(1, 2);");
    me.khost("test").await.fails(&[
        r#"FAIL a_test.rhai::test_equal a clue × assertion failed: expected {"a":[2]}, and got {"a":[1]}"#,
        "a_test.rhai:1:",
        r#"it is on: expected true, and got "yes""#,
        r#"{"a":2} is not in"#,
        "no room",
        "boom.rhai:1:",
        "`test_hidden` cannot run as a test",
        "no function `assert_equal`",
        "8 failed, 1 passed",
    ]);
}

#[tokio::test]
async fn stubs_and_faults_reach_the_script_under_test() {
    let me = Operator::new();
    me.write("probe.rhai", r#"output("said", ssh_exec("root@192.0.2.1", "nginx -t").stdout);"#);
    me.write("net.rhai", r#"create_network(#{ name: "a", ip_range: "10.0.0.0/16" });"#);
    me.write(
        "a_test.rhai",
        r#"fn test_stub() {
            stub_command("nginx *", #{ stdout: "fine" });
            assert_eq(run_script("probe.rhai").outputs.said, "fine");
            stub_command("nginx -t", #{ status: 1, stderr: "bad config" });
            assert_contains(run_script("probe.rhai", #{ check: false }).error.message, "bad config");
        }
        fn test_fault() {
            inject_fault("fail=forbidden,service=hetzner,write,count=all");
            assert_true(run_script("net.rhai", #{ check: false }).error != ());
            clear_faults();
            assert_eq(run_script("net.rhai").error, ());
        }"#,
    );
    me.khost("test").await.ok().says(&["2 passed"]);
}

#[tokio::test]
async fn only_tests_know_the_testing_primitives_and_their_examples_run() {
    let me = Operator::new();
    let index = me.khost("doc testing").await.ok().stdout;
    let names: Vec<&str> = index.lines().skip(1).filter_map(|line| line.split_whitespace().next()).collect();
    let (mut rhai, mut lua) = (String::new(), String::new());
    for name in &names {
        let page = me.khost(&format!("doc {name}")).await.ok().stdout;
        let example = page.lines().skip_while(|line| *line != "Rhai").nth(1).unwrap();
        rhai += &format!("fn test_{name}() {{ {example} }}\n");
        lua += &format!("function test_{name}() {} end\n", lua_example(example));
    }
    me.write("examples_test.rhai", &rhai);
    me.write("examples_test.lua", lua);
    me.khost("check examples_test.rhai").await.ok();
    me.khost("test").await.ok().says(&[&format!("{} passed", 2 * names.len())]);
    me.write("plain.rhai", rhai);
    me.khost("check plain.rhai").await.fails(&["no function `run_script`"]);
    me.khost("doc --definitions lua").await.ok().says(&["function run_script("]);
}
