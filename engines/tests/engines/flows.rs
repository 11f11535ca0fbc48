use std::sync::Arc;

use khost_engines::{Origin, Script};
use khost_host::{Env, Mode, Value};
use serde_json::json;

use crate::support::{Project, assert_says, block_on, both, bundle, registry};

fn flows() -> [Project; 2] {
    both(
        r#"import "lib/sizes" as sizes;
        const NAME = "n";
        fn params() { [#{ name: global::NAME, "default": sizes::usual() }] }
        fn run(p) { print(helper(p)) }
        fn backup(p) { print(`backup ${p.n}`); [p.n] }
        private fn helper(p) { p.n + 1 }"#,
        r#"local sizes = require("lib/sizes")
        local function helper(p) return p.n + 1 end
        function params() return { { name = "n", default = sizes.usual() } } end
        function run(p) print(helper(p)) end
        backup = function(p) print("backup " .. p.n); return { p.n } end"#,
    )
}

fn params(project: &Project) -> khost_host::Result<Option<Value>> {
    block_on(project.load()?.params(Arc::new(registry()), Env::default()))
}

#[test]
fn a_flow_has_parameters_and_actions() {
    for project in flows() {
        let script = project.load().unwrap();
        assert_eq!(
            (script.stem(), script.is_flow(), script.actions()),
            ("main", true, vec!["run", "backup"])
        );
        script.check(&registry()).unwrap();
        assert_eq!(params(&project).unwrap(), Some(json!([{ "name": "n", "default": 7 }])));
        let run = |action| project.run_with(Mode::Apply, action, json!({ "n": 1 }));
        assert_eq!([run(None).printed, run(Some("backup")).printed], [["2"], ["backup 1"]]);
        assert_eq!(run(Some("backup")).outcome.unwrap(), json!([1]));
        assert_says(&run(Some("bakup")).outcome.unwrap_err(), "did you mean `backup`?");
    }
}

#[test]
fn a_plain_script_sees_params_and_is_not_run_to_find_them() {
    for project in both("print(params.n); fail(\"ran\")", "print(params.n); fail('ran')") {
        assert_eq!(params(&project).unwrap(), None);
        assert_eq!(project.run_with(Mode::Apply, None, json!({ "n": 1 })).printed, ["1"]);
        assert_says(
            &project.run_with(Mode::Apply, Some("destroy"), Value::Null).outcome.unwrap_err(),
            "plain script",
        );
    }
}

#[test]
fn the_top_level_of_a_flow_has_no_effects() {
    for project in both(
        "create_box(#{ name: \"a\" }); fn params() { [] } fn run(p) {}",
        "create_box{ name = 'a' }; function params() return {} end function run(p) end",
    ) {
        let ran = project.run();
        assert_says(&ran.outcome.unwrap_err(), "top level of a flow");
        assert_eq!(ran.report.changes, []);
        assert_says(&params(&project).unwrap_err(), "top level of a flow");
    }
}

#[test]
fn modules_are_those_that_code_names() {
    let modules =
        |project: &Project| project.load().unwrap().modules(&registry()).into_iter().collect::<Vec<_>>();
    for project in
        both("// create_box(1)\necho(\"create_box(1)\")", "-- create_box(1)\necho('create_box(1)')")
    {
        assert_eq!(modules(&project), ["tools"]);
    }
    for project in both("[].map(Fn(\"create_box\"))", "parallel({}, create_box)") {
        assert_eq!(modules(&project), ["cloud"]);
    }
    for project in both("import \"lib/shapes\" as s;", "require 'lib.shapes'") {
        assert_eq!(modules(&project), ["cloud", "run"]);
    }
    assert_eq!(modules(&Project::rhai("import \"gone\" as s;")), ["cloud", "run", "tools"]);
}

#[test]
fn a_bundled_script_is_found_with_or_without_its_ending() {
    for name in ["starter", "starter.rhai"] {
        assert_eq!(
            *Script::load(name, &bundle()).unwrap().origin(),
            Origin::Bundled("starter.rhai".to_owned())
        );
    }
    assert_says(&Script::load("startr", &bundle()).err().unwrap(), "did you mean `starter`?");
    assert_says(&Project::new(&[("notes.txt", "")]).error(), "ends in .rhai or .lua");
}
