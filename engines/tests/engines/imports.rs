use crate::support::{Project, assert_says, both_fail, both_print, trace};

#[test]
fn both_languages_call_bundled_modules() {
    both_print(&[(
        r#"import "lib/shapes" as s; print(s::make("a", ()).count); print(json(s::make_all(["a", "b"]))); print(s::KINDS[0])"#,
        r#"local s = require("lib/shapes"); print(s.make("a").count); print(json(s.make_all{ "a", "b" })); print(s.KINDS[1])"#,
        "7|[7,7]|small",
    )]);
}

#[test]
fn lua_tasks_are_inside_a_rhai_module_at_the_same_time() {
    let main = "local m = require('m'); print(#parallel({1, 2, 3}, m.wait))";
    assert_eq!(Project::new(&[("main.lua", main), ("m.rhai", "fn wait(n) { meet(3); n }")]).output(), "3");
}

#[test]
fn only_data_crosses_between_the_languages() {
    for call in ["s.give_function()", "s.make(print)"] {
        assert_says(
            &Project::lua(&format!("local s = require('lib/shapes'); {call}")).error(),
            "a function is not plain data",
        );
    }
    assert_says(
        &Project::new(&[("main.rhai", "import \"m.lua\" as m;"), ("m.lua", "")]).error(),
        "cannot import Lua",
    );
}

#[test]
fn a_module_is_looked_for_beside_its_importer_then_the_script_then_in_the_bundle() {
    let project = Project::new(&[
        (
            "main.rhai",
            r#"import "sub/a" as a; import "c" as c; import "lib/shapes" as s; print(s::make("x", ()).count)"#,
        ),
        ("sub/a.rhai", r#"import "b" as b; import "c" as c; import "lib/sizes" as sizes;"#),
        ("sub/b.rhai", r#"print("near")"#),
        ("b.rhai", r#"print("far")"#),
        ("c.rhai", r#"print("once")"#),
        ("lib/sizes.rhai", r#"print("own"); fn usual() { 1 }"#),
        ("sizes.rhai", "fn usual() { 2 }"),
    ]);
    assert_eq!(project.output(), "near|once|own|7");

    let project = Project::new(&[
        ("main.lua", "print(require('sub.a')); require('c')"),
        ("sub/a.lua", "require('c'); return require('b')"),
        ("sub/b.lua", "return 'near'"),
        ("b.lua", "return 'far'"),
        ("c.lua", "print('once')"),
    ]);
    assert_eq!(project.output(), "once|near");
}

#[test]
fn functions_and_closures_keep_their_own_module_wherever_they_are_called() {
    let module = r#"
        import "inner" as util;
        const BASE = 100;
        private fn secret(n) { global::BASE + util::value() + echo(n) }
        fn closure() { |n| secret(n) }
        fn pointers() { [secret, Fn("secret"), |n| [n].map(secret)[0], |n| parallel([n], later)[0]] }
        fn all(items) { step("s", || parallel(items, |n| parallel([n], |m| util::value() + secret(m))[0])) }
        fn apply(f) { f.call() }
        private fn later(n) { secret(n) }"#;
    let main = r#"
        import "m" as m;
        import "outer" as util;
        const BASE = 5;
        fn secret(n) { -1 }
        fn echo(n) { -1000 }
        fn mine() { global::BASE + util::value() }
        print(parallel([1], m::closure()));
        print(parallel(m::pointers(), |f| f.call(2)));
        print(m::all([3]));
        print([m::apply(mine), m::apply(|| global::BASE + util::value())]);"#;
    let project = Project::new(&[
        ("main.rhai", main),
        ("m.rhai", module),
        ("inner.rhai", "fn value() { 10 }"),
        ("outer.rhai", "fn value() { 0 }"),
    ]);
    assert_eq!(project.output(), "[111]|[112, 112, 112, 112]|[123]|[5, 5]");
}

#[test]
fn a_broken_import_says_why() {
    both_fail(&[
        (
            "import \"lib/shaeps\" as s;",
            "require('lib/shaeps')",
            "there is no module `lib/shaeps` / did you mean `lib/shapes`?",
        ),
        (
            "let name = \"lib/shapes\"; import name as s;",
            "local name = 'lib/shapes'; require(name)",
            "literal text",
        ),
    ]);
    let circle = [("a.rhai", "import \"b\" as b;"), ("b.rhai", "import \"a\" as a;")];
    assert_says(&Project::new(&circle).error(), "imports form a circle");
    for files in [
        [("main.rhai", "import \"m\" as m;"), ("m.rhai", "\n)")],
        [("main.lua", "require('m')"), ("m.lua", "\n)")],
    ] {
        assert_eq!(trace(&Project::new(&files).error()), ["m:2", "main:1"]);
    }
}

#[test]
fn a_broken_module_is_reported_at_each_of_its_imports() {
    let project = Project::new(&[
        ("main.rhai", "import \"a\" as a;\nimport \"m\" as m;"),
        ("a.rhai", "\n\nimport \"m\" as m;"),
        ("m.rhai", ")"),
    ]);
    let error = project.load().unwrap().check(&crate::support::registry()).unwrap_err();
    let traces: Vec<_> = error.related.iter().map(trace).collect();
    assert_eq!(traces, [["m:1", "main:2"], ["m:1", "a:3"]]);
}
