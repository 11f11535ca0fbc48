use khost_engines::definitions;

use crate::support::{Project, registry};

#[test]
fn rhai_definitions_have_an_overload_for_each_argument_count() {
    let text = definitions::rhai(&registry());
    let declared =
        |name: &str| text.lines().filter(|line| line.starts_with(&format!("fn {name}("))).collect::<Vec<_>>();
    assert_eq!(declared("create_box"), ["fn create_box(spec: Map) -> Map;"]);
    assert_eq!(
        declared("fail"),
        ["fn fail(message: String) -> ();", "fn fail(message: String, options: Map) -> ();"]
    );
    assert_eq!(declared("step"), ["fn step(title: ?, function: ?) -> ?;"]);
}

#[test]
fn lua_annotations_are_valid_lua_and_describe_nested_keys() {
    let text = definitions::lua(&registry());
    Project::lua(&text).load().unwrap();
    for part in [
        "---@class khost.create_box.spec.ports\n---@field number integer The number.\n",
        "---@field ports? (khost.create_box.spec.ports)[] Its open ports.\n",
        "---@param spec khost.create_box.spec\n---@return khost.create_box.result\nfunction create_box(spec) end\n",
        "function step(title, function_) end",
    ] {
        assert!(text.contains(part), "{part}\n{text}");
    }
}
