use khost_host::Error;

use crate::support::{Project, assert_says, both, registry, trace};

fn findings(project: &Project) -> Vec<Error> {
    match project.load().unwrap().check(&registry()) {
        Ok(()) => Vec::new(),
        Err(error) if error.related.is_empty() => vec![error],
        Err(error) => error.related,
    }
}

#[track_caller]
fn assert_finds(project: &Project, expected: &str) {
    let found = findings(project);
    assert_eq!(found.len(), 1, "{expected}: {found:#?}");
    assert_says(&found[0], expected);
}

#[test]
fn mistakes_are_found_in_branches_that_never_run() {
    for (rhai, lua, expected) in [
        ("creat_box(#{})", "creat_box{}", "no function `creat_box` / did you mean `create_box`?"),
        ("echo(1, 2)", "echo(1, 2)", "takes at most 1 arguments, and got 2"),
        (
            "create_box(#{ name: echo(1), sise: 1 })",
            "create_box{ name = echo(1), sise = 1 }",
            "sise: unknown key; did you mean `size`?",
        ),
        ("create_box(#{ size: echo(1) })", "create_box{ size = echo(1) }", "name: missing"),
        (
            "create_box(#{ name: \"a\", size: [1] })",
            "create_box({ name = 'a', ['size'] = {1} })",
            "size: expected integer",
        ),
        (
            "create_box(#{ name: \"a\", ports: [#{ number: 70000 }] })",
            "create_box{ name = 'a', ports = {{ number = 70000 }} }",
            "ports[0].number: must be at most",
        ),
        ("fail()", "fail()", "message: missing"),
        ("step(|| 1)", "step(function(a, b) local c, d = 1, 2 end)", "step: takes 2 arguments, and got 1"),
        ("parallel([], |n| n, #{ limt: 1 })", "parallel({}, print, { limt = 1 })", "did you mean `limit`?"),
        (
            "import \"lib/shaeps\" as t; t::x()",
            "local t = require('lib/shaeps'); t.x()",
            "did you mean `lib/shapes`?",
        ),
        ("s::maek(1, 2)", "s.maek(1, 2)", "make`?"),
        ("s::make(1, 2, 3)", "s.make(1, 2, 3)", "make: takes 2 arguments, and got 3"),
        ("s::hidden()", "s.hidden()", "private"),
        ("[].frist()", "os.execute('true')", "there is no function"),
    ] {
        let rhai = format!("import \"lib/shapes\" as s; if false {{ || {{ {rhai} }} }}");
        for project in both(&rhai, &format!("local s = require('lib/shapes'); if false then {lua} end")) {
            assert_finds(&project, expected);
        }
    }
    for project in both("fn run() {}", "local function run(p) end") {
        assert_finds(&project, "`run` is never called");
    }
    assert_finds(&Project::lua("io.open('x')"), "no function `io.open`");
}

#[test]
fn rhai_variables_must_be_in_reach() {
    for (rhai, expected) in [
        ("let server = 1; || sever", "did you mean `server`?"),
        ("let server = 1; fn f() { server }", "a function sees only its arguments"),
        ("const PORT = 1; fn f() { PORT }", "write `global::PORT`"),
        ("const PORT = 1; fn f() { global::PROT }", "did you mean `global::PORT`?"),
        ("import \"lib/shapes\" as s; s::KIND", "did you mean `s::KINDS`?"),
        ("import \"lib/shapes\" as shapes; shaeps::make(1, 2)", "did you mean `shapes`?"),
        ("fn f(a) { a } f(1, 2)", "f: takes 1 argument, and got 2"),
    ] {
        assert_finds(&Project::rhai(rhai), expected);
    }
}

#[test]
fn all_findings_come_at_once_with_the_place_of_each_key() {
    let rhai = [
        (
            "main.rhai",
            "import \"m\" as m;\ncreate_box(#{\n name: \"a\",\n ports: [#{ number: 1 },\n  #{ number: 2, nmbr: 1 }] });\nnope();",
        ),
        ("m.rhai", "\nfn f() { nope() }"),
    ];
    let lua = [
        (
            "main.lua",
            "require('m')\ncreate_box{\n name = 'a',\n ports = {{ number = 1 },\n  { number = 2, nmbr = 1 }} }\nnope()",
        ),
        ("m.lua", "\nfunction f() nope() end"),
    ];
    for files in [rhai, lua] {
        let found = findings(&Project::new(&files));
        assert_eq!(found.iter().flat_map(trace).collect::<Vec<_>>(), ["main:5", "main:6", "m:2"]);
        assert_eq!(found[0].trace[0].column, Some(17));
    }
}

#[test]
fn valid_scripts_raise_no_alarm() {
    let rhai = r#"
        import "lib/shapes" as s;
        fn double() { this *= 2 }
        fn echo(a, b) { a + b }
        let spec = #{ name: "a", greet: || 1 };
        let n = 1; n.double(); echo(1, 2); spec.greet(); spec.remove("greet");
        create_box(spec); spec.create_box(); create_box(#{ name: `${n}`, size: "3", ports: [#{ number: n }] });
        for (item, index) in [1] { try { throw item } catch (e) { [index].map(|i| || [e, i, n, params]) } }
        let found = loop { break s::sizes::usual() };
        print(switch found { 7 if n > 1 => type_of(n), _ => Fn("echo").call(1, 2) });"#;
    let lua = r#"
        local s <const> = require "lib/shapes"
        local M, env = {}, function(a, b, c) end
        function M.f(callback, ...) return callback(...) end
        function M:g() return self.f(env) end
        helper, other = print, print
        local function spec() return "a", { remedy = "b" } end
        env(1, 2, 3); M:g(); other("nope(1)"); --[[ nope() ]]
        for _, f in pairs({ log = math.max }) do f(("x"):len(), string.len("x")) end
        create_box{ ["na" .. "me"] = "a" }; create_box{ name = [[a]], size = 0x10, labels = {}, ports = nil }
        pcall(function() fail(spec()) end)
        goto done
        ::done:: s.make("a")"#;
    for project in both(rhai, lua) {
        assert!(!project.output().is_empty());
    }
}
