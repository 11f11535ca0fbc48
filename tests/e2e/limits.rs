//! Input past a limit is refused by name, and large ordinary input is not, both under caps on memory and time.

use khost_sim::{Options, Stub};
use tokio::io::AsyncReadExt;
use tokio::net::TcpListener;

use crate::support::{Operator, Outcome, Site};

const MIB: usize = 1 << 20;
const MOST_VALUES: usize = 2_000_000;
const TOO_LARGE: &str = "limit of 64 MiB";
const TOO_DEEP: &str = "limit of 100 levels";
const TOO_MANY: &str = "limit of 2000000 values";

/// Runs khost with 1 GiB of memory and a minute of processor time. The shell reads `arguments`.
async fn capped(me: &Operator, arguments: &str) -> Outcome {
    let line = format!(r#"ulimit -d 1048576 && ulimit -t 60 && exec "$0" {arguments}"#);
    me.program("sh").args(["-c", &line, env!("CARGO_BIN_EXE_khost")]).output().await.unwrap().into()
}

async fn run(me: &Operator, name: &str, script: &str) -> Outcome {
    me.write(name, script);
    capped(me, &format!("run {name}")).await
}

async fn with_params(me: &Operator, name: &str, content: &str) -> Outcome {
    me.write("count.rhai", "print(params.len());");
    me.write(name, content);
    capped(me, &format!("run count.rhai -f {name}")).await
}

fn nested(open: &str, close: &str, depth: usize) -> String {
    format!("{}1{}", open.repeat(depth), close.repeat(depth))
}

/// Ten lines that stand for a billion values.
fn alias_bomb() -> String {
    let level = |n: usize| format!("a{}: &a{0} [{}]\n", n + 1, format!("*a{n}, ").repeat(10));
    format!("a0: &a0 x\n{}", (0..9).map(level).collect::<String>())
}

#[tokio::test]
async fn endless_input_is_refused_wherever_a_file_is_read() {
    let me = Operator::new();
    me.write("a.rhai", "");
    for arguments in ["run a.rhai -f /dev/zero", "run a.rhai -f - < /dev/zero", "state import /dev/zero"] {
        capped(&me, arguments).await.fails(&[TOO_LARGE]);
    }
    capped(&me, "repl < /dev/zero").await.fails(&["limit of 8 MiB"]);
    for (call, phrase) in [
        (r#"read_file("/dev/zero")"#, TOO_LARGE),
        (r#"read_manifests(["/dev/zero"])"#, TOO_LARGE),
        (r#"kubectl_get("/dev/zero", "Node", "a")"#, TOO_LARGE),
        (r#"file_sha256("/dev/zero")"#, "not a regular file"),
        (r#"read_archive("/dev/zero")"#, "not a regular file"),
        (r#"write_archive("a.tar", #{ files: #{ a: "/dev/zero" } })"#, "not a regular file"),
    ] {
        run(&me, "a.rhai", call).await.fails(&[phrase]);
    }
}

#[tokio::test]
async fn a_file_may_have_the_limit_and_not_a_byte_more() {
    let me = Operator::new();
    let file = std::fs::File::create(me.path("big")).unwrap();
    let script = r#"print(#read_file("big"))"#;
    file.set_len(64 * MIB as u64).unwrap();
    run(&me, "a.lua", script).await.ok().says(&["67108864"]);
    file.set_len(64 * MIB as u64 + 1).unwrap();
    run(&me, "a.lua", script).await.fails(&[TOO_LARGE]);
}

#[tokio::test]
async fn scripts_and_their_imports_have_limits() {
    let me = Operator::new();
    for (ending, import) in [("rhai", r#"import "NAME" as m;"#), ("lua", r#"require("NAME")"#)] {
        let (main, import) = (format!("main.{ending}"), |name: &str| import.replace("NAME", name));
        run(&me, &format!("big.{ending}"), &" ".repeat(8 * MIB + 1)).await.fails(&["limit of 8 MiB"]);
        run(&me, &main, &import("big")).await.fails(&["limit of 8 MiB"]);
        (1..64).for_each(|n| me.write(&format!("m{n}.{ending}"), import(&format!("m{}", n + 1))));
        me.write(&format!("m64.{ending}"), "");
        run(&me, &main, &import("m2")).await.ok();
        run(&me, &main, &import("m1")).await.fails(&["more than 64 deep"]);
    }
    run(&me, "a.rhai", &"\n".repeat(65_000)).await.fails(&["more than 65000 lines"]);
    let deep = format!("print({})", nested("(", ")", 100_000));
    run(&me, "a.rhai", &deep).await.fails(&["limit of 500 levels"]);
    run(&me, "a.lua", &deep).await.fails(&["limit of 200 levels"]);
}

#[tokio::test]
async fn parameters_may_be_nested_to_the_limit_and_no_further() {
    let me = Operator::new();
    for name in ["p.yaml", "p.json"] {
        with_params(&me, name, &nested(r#"{"a": "#, "}", 100)).await.ok();
        with_params(&me, name, &nested(r#"{"a": "#, "}", 101)).await.fails(&[TOO_DEEP]);
        with_params(&me, name, &nested("[", "]", 100_000)).await.fails(&[TOO_DEEP]);
    }
    let variable = |depth| format!("a = {}", nested("[", "]", depth));
    with_params(&me, "p.tfvars", &variable(60)).await.ok();
    with_params(&me, "p.tfvars", &variable(100_000)).await.fails(&["at most 64 nested levels"]);
    for assignment in [format!("{}=1", ["a"; 101].join(".")), format!("a={}", nested("[", "]", 101))] {
        capped(&me, &format!("run count.rhai --set '{assignment}'")).await.fails(&[TOO_DEEP]);
    }
}

#[tokio::test]
async fn too_many_values_are_refused() {
    let me = Operator::new();
    let list = format!("[{}0]", "0,".repeat(MOST_VALUES - 1));
    with_params(&me, "p.json", &list).await.fails(&[TOO_MANY]);
    run(&me, "a.rhai", r#"from_json(read_file("p.json"))"#).await.fails(&[TOO_MANY]);
    with_params(&me, "p.tfvars", &format!("a = {list}")).await.fails(&["limit of 2 MiB"]);
}

#[tokio::test]
async fn too_many_values_in_yaml_are_refused() {
    with_params(&Operator::new(), "p.yaml", &"- \n".repeat(MOST_VALUES)).await.fails(&[TOO_MANY]);
}

#[tokio::test]
async fn every_reader_of_yaml_stops_aliases_and_deep_nesting() {
    let me = Operator::new();
    for (text, phrase) in [(alias_bomb(), "aliases expand past the limit"), (nested("[", "]", 101), TOO_DEEP)]
    {
        with_params(&me, "p.yaml", &text).await.fails(&[phrase]);
        for call in [
            r#"from_yaml(read_file("p.yaml"))"#,
            r#"read_manifests(["p.yaml"])"#,
            r#"kubectl_get("p.yaml", "Node", "a")"#,
        ] {
            run(&me, "a.rhai", call).await.fails(&[phrase]);
        }
    }
    let wide = format!("a: &a {}\nb: [{}]", "x".repeat(MIB / 4), "*a, ".repeat(10_000));
    with_params(&me, "p.yaml", &wide).await.fails(&["aliases expand past the limit"]);
}

#[tokio::test]
async fn values_that_leave_a_script_have_limits() {
    let me = Operator::new();
    for (name, script, phrase) in [
        ("a.lua", "local t = {}; t[1] = t; to_json(t)", "contains itself"),
        ("a.lua", "local t = 1; for _ = 1, 129 do t = { t } end; to_json(t)", "more than 128 deep"),
        ("a.rhai", "let t = 1; for n in 0..129 { t = [t]; } to_json(t)", "more than 128 deep"),
        (
            "a.lua",
            "local t = { ('x'):rep(999):byte(1, -1) }; for _ = 1, 60 do t = { t, t } end; to_json(t)",
            TOO_MANY,
        ),
        ("a.rhai", "let t = []; t.pad(2000000, 1); to_json(t)", TOO_MANY),
        (
            "a.lua",
            "local t = ('x'):rep(1 << 20); for _ = 1, 60 do t = { t, t } end; to_json(t)",
            "limit of 256 MiB",
        ),
        (
            "a.rhai",
            r#"let s = "x"; for n in 0..20 { s += s; } let t = []; t.pad(9999, s); to_json(t)"#,
            "limit of 256 MiB",
        ),
    ] {
        run(&me, name, script).await.fails(&[phrase]);
    }
}

#[tokio::test]
async fn templates_folders_and_archives_have_limits() {
    let me = Operator::new();
    for (template, phrase) in [
        (
            "{% for a in range(99999) %}{% for b in range(99999) %}x{% endfor %}{% endfor %}",
            "limit of 2000000 steps",
        ),
        (
            "{% set n = namespace(s='x') %}{% for a in range(60) %}{% set n.s = n.s ~ n.s %}{% endfor %}",
            "limit of 2000000 steps",
        ),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "recursion limit"),
        (&format!("{{{{ 1{} }}}}", "+1".repeat(200_000)), "limit of 16 KiB"),
        (&format!("{{{{ 1{} }}}}", "+1".repeat(8_000)), "expected an object"),
    ] {
        me.write("t.j2", template);
        run(&me, "a.rhai", r#"read_manifests(["t.j2"])"#).await.fails(&[phrase]);
    }
    me.write("loop/a.yaml", "");
    std::os::unix::fs::symlink(".", me.path("loop/again")).unwrap();
    run(&me, "a.rhai", r#"read_manifests(["loop"])"#).await.fails(&["limit of 16"]);
    let pack = r#"let texts = #{}; for n in 0..10001 { texts[`${n}`] = ""; }
        write_archive("a.tar", #{ texts: texts }); read_archive("a.tar");"#;
    run(&me, "a.rhai", pack).await.fails(&["limit of 10000 entries"]);
}

#[tokio::test]
async fn captured_output_has_a_limit() {
    let stdout = "x".repeat(64 * MIB + 1);
    let stub = Stub { command: "flood".into(), host: None, stdout, stderr: String::new(), status: 0 };
    let site = Site::with(Options { stubs: vec![stub], ..Options::default() }).await;
    for call in [
        r#"local_exec("cat /dev/zero")"#,
        r#"local_exec("cat /dev/zero >&2")"#,
        r#"ssh_exec("root@192.0.2.10", "flood")"#,
    ] {
        run(&site, "a.rhai", call).await.fails(&[TOO_LARGE]);
    }
}

#[tokio::test]
async fn an_endless_http_body_is_refused() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((mut stream, _)) = listener.accept().await {
            assert_ne!(stream.read(&mut [0; 4096]).await.unwrap(), 0);
            let mut endless = b"HTTP/1.1 200 OK\r\n\r\n".chain(tokio::io::repeat(b'#'));
            tokio::io::copy(&mut endless, &mut stream).await.unwrap_err();
        }
    });
    let mut me = Operator::new();
    me.env.insert("NO_PROXY".into(), "127.0.0.1".into());
    for call in [format!(r#"http_get("{url}")"#), format!(r#"read_manifests(["{url}"])"#)] {
        run(&me, "a.rhai", &call).await.fails(&[TOO_LARGE]);
    }
}

#[tokio::test]
async fn a_large_bundle_of_definitions_is_read() {
    let field = |n| format!("    f{n}:\n      type: string\n      description: {}\n", "A field. ".repeat(20));
    let fields: String = (0..1000).map(field).collect();
    let head = "apiVersion: apiextensions.k8s.io/v1\nkind: CustomResourceDefinition";
    let definition = |n| format!("---\n{head}\nmetadata: {{ name: d{n} }}\nspec:\n  properties:\n{fields}");
    let bundle: String = (0..24).map(definition).collect();
    assert!(bundle.len() > 5 * MIB);
    let me = Operator::new();
    me.write("crds.yaml", bundle);
    let script = r#"let all = read_manifests(["crds.yaml"]); print([all.len(), is_known(all)]);"#;
    assert_eq!(run(&me, "a.rhai", script).await.ok().stdout, "[24, true]\n");
}

#[tokio::test]
async fn hundreds_of_hosts_may_share_an_anchor() {
    let labels: String = (0..100).map(|n| format!("l{n}: v, ")).collect();
    let hosts: String = (0..500).map(|n| format!("  - {{ <<: *usual, name: h{n} }}\n")).collect();
    let me = Operator::new();
    me.write("p.yaml", format!("usual: &usual {{ labels: {{ {labels} }} }}\nhosts:\n{hosts}"));
    me.write("a.rhai", "print([params.hosts.len(), params.hosts[499].labels.len()]);");
    assert_eq!(capped(&me, "run a.rhai -f p.yaml").await.ok().stdout, "[500, 100]\n");
}
