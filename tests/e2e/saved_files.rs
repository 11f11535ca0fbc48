//! Files as editors, web pages and failed exports leave them.

use crate::support::{Operator, Site};

const SHOW: &str = "print(to_json(params));";

#[tokio::test]
async fn line_ends_a_byte_order_mark_and_the_case_of_the_ending_change_nothing() {
    let me = Operator::new();
    me.write("show.rhai", SHOW);
    for (name, command, text) in [
        ("A.RHAI", "run", "// One.\nprint(to_json(#{ a: `x\ny\n` }));\n"),
        ("A.LUA", "run", "-- One.\nprint(to_json({ a = [[x\ny\n]] }))\n"),
        ("P.YAML", "run show.rhai -f", "# One.\na: |\n  x\n  y\n"),
        ("P.JSON", "run show.rhai -f", "{\n\t\"a\": \"x\\ny\\n\"\n}\n"),
        ("P.TFVARS", "run show.rhai -f", "# One.\na = <<-END\n  x\n  y\nEND\n"),
    ] {
        for end in ["\n", "\r\n", "\r"] {
            me.write(name, format!("\u{feff}{}", text.replace('\n', end)));
            assert_eq!(
                me.khost(&format!("{command} {name}")).await.ok().json()["a"],
                "x\ny\n",
                "{name} {end:?}"
            );
        }
    }
}

#[tokio::test]
async fn the_ssh_config_applies_whatever_its_line_ends() {
    let site = Site::start().await;
    for end in ["\r\n", "\r"] {
        site.write(
            ".ssh/config",
            ["\u{feff}# Mine.", "Host web", "HostName 192.0.2.10", "User admin"].join(end),
        );
        assert_eq!(site.eval(r#"print(ssh_exec("web", "id -un").stdout)"#).await, "admin");
    }
}

#[tokio::test]
async fn a_number_in_json_or_tfvars_is_a_number_however_it_is_spelt() {
    let me = Operator::new();
    me.write("show.rhai", SHOW);
    for (name, text) in
        [("p.json", r#"{ "a": [1.5E+00, 1.50, "1.50"] }"#), ("p.tfvars", r#"a = [1.5e0, 1.50, "1.50"]"#)]
    {
        me.write(name, text);
        assert_eq!(
            me.khost(&format!("run show.rhai -f {name}")).await.ok().stdout,
            "{\"a\":[1.5,1.5,\"1.50\"]}\n"
        );
    }
}

#[tokio::test]
async fn a_no_break_space_is_pointed_out() {
    let me = Operator::new();
    me.write("read.rhai", r#"read_manifests(["m.yaml"]);"#);
    for (name, text, arguments) in [
        ("a.rhai", "\nlet a =\u{a0}1;", "check a.rhai"),
        ("a.lua", "\nlocal a =\u{a0}1", "check a.lua"),
        ("p.tfvars", "\na =\u{a0}1", "run read.rhai -f p.tfvars"),
        ("m.yaml", "\napiVersion:\u{a0}v1\nkind: Pod", "run read.rhai"),
    ] {
        me.write(name, text);
        me.khost(arguments).await.fails(&["line 2 has a no-break space"]);
    }
}

#[tokio::test]
async fn an_empty_file_gets_a_warning_and_one_of_comments_does_not() {
    let me = Operator::new();
    me.write("a.rhai", r#"read_manifests(["m.yaml"]);"#);
    for (text, is_empty) in [("\n", true), ("# Nothing yet.\n", false)] {
        me.write("p.yaml", text);
        me.write("m.yaml", text);
        let said = me.khost("run a.rhai -f p.yaml").await.ok().stderr;
        assert_eq!(
            ["p.yaml is empty", "m.yaml is empty"].map(|it| said.contains(it)),
            [is_empty; 2],
            "{said}"
        );
    }
}
