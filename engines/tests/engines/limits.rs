use khost_host::ErrorKind;

use crate::support::{Project, assert_says, both, both_fail, both_print};

#[test]
fn runaway_recursion_is_an_error() {
    let heavy = format!("fn f(n) {{ {}f(n){} }} f(1)", "[".repeat(60), "]".repeat(60));
    both_fail(&[
        ("fn f(n) { 1 + f(n) } f(1)", "local function f(n) return 1 + f(n) end f(1)", "nested too deeply"),
        (&heavy, "local function f(n) return f(n) end f(1)", "nested too deeply"),
        (
            "fn f() { step(\"s\", || f()) } f()",
            "local function f() step('s', f) end f()",
            "nested too deeply",
        ),
        (
            "fn f(n) { parallel([1], f) } f(1)",
            "local function f() parallel({1}, f) end f()",
            "nested too deeply",
        ),
    ]);
}

#[test]
fn deep_but_finite_scripts_run() {
    let sum = format!("print({})", ["1"; 150].join(" + "));
    both_print(&[
        (
            "fn f(n) { if n == 0 { 0 } else { 1 + f(n - 1) } } print(f(300))",
            "local function f(n) return n == 0 and 0 or 1 + f(n - 1) end print(f(300))",
            "300",
        ),
        (&sum, &sum, "150"),
    ]);
}

#[test]
fn text_past_the_limits_is_refused() {
    let nested = format!("print({}1{})", "(".repeat(100_000), ")".repeat(100_000));
    both_fail(&[(&nested, &nested, "syntax error")]);
    assert_says(&Project::rhai(&"1;\n".repeat(70_000)).error(), "more than 65000 lines");
}

#[test]
fn cancellation_stops_endless_loops_and_cannot_be_caught() {
    for (rhai, lua) in [
        ("interrupt(); loop {}", "interrupt(); while true do end"),
        (
            "loop { try { interrupt(); echo(1) } catch { print(1) } }",
            "while true do print(pcall(function() interrupt(); echo(1) end)) end",
        ),
        (
            "try { interrupt(); loop {} } catch { print(1) }",
            "xpcall(function() interrupt(); while true do end end, print)",
        ),
        (
            "parallel([1, 2], |n| { meet(2); interrupt(); loop {} })",
            "parallel({1, 2}, function() meet(2); interrupt(); while true do end end)",
        ),
    ] {
        for project in both(rhai, lua) {
            let ran = project.run();
            assert_eq!(
                (ran.outcome.unwrap_err().kind, ran.printed.len()),
                (ErrorKind::Cancelled, 0),
                "{rhai}"
            );
        }
    }
}

#[test]
fn lua_has_no_way_out_but_the_primitives() {
    let names = "io, debug, package, coroutine, load, loadfile, dofile, string.dump, os.execute, os.getenv, os.remove, os.exit";
    assert_eq!(
        Project::lua(&format!("print(next({{ {names} }}) == nil, os.time() > 0)")).output(),
        "true\ttrue"
    );
    assert_says(&Project::lua("setmetatable({}, { __gc = print })").error(), "__gc is not available");
    assert_says(&Project::lua("\u{1b}LuaT").error(), "syntax error");
}

#[test]
fn rhai_has_no_eval() {
    assert_says(&Project::rhai("eval(\"1\")").error(), "no eval");
}
