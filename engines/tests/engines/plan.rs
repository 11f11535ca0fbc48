use khost_host::ErrorKind;

use crate::support::{Project, Ran, both};

/// Line 2 has `b`, a box whose fields a plan does not know.
fn plan_rhai(line: &str) -> Ran {
    Project::rhai(&format!("let b = create_box(#{{ name: \"a\" }});\n{line}")).plan()
}

fn plan_lua(line: &str) -> Ran {
    Project::lua(&format!("local b = create_box{{ name = 'a' }}\n{line}")).plan()
}

#[track_caller]
fn assert_deferred(ran: Ran, line: &str) {
    assert!(ran.outcome.is_ok(), "{line}: {:?}", ran.outcome);
    assert!(
        matches!(&ran.report.deferred[..], [only] if only.contains(":2 on, which needs ")),
        "{line}: {:?}",
        ran.report.deferred
    );
    assert_eq!(ran.printed, [""; 0], "{line}");
}

#[test]
fn a_placeholder_that_is_used_as_more_than_text_defers_the_rest() {
    for (rhai, lua) in [
        ("b.count + 1", "local _ = b.count + 1"),
        ("2 * b.count", "local _ = 2 * b.count"),
        ("b.count > 1", "local _ = b.count > 1"),
        ("for n in 0..b.count {}", "for n = 1, b.count do end"),
        ("for port in b.ports { print(port) }", "for _ in ipairs(b.ports) do end"),
        ("b.ports[0]", "local _ = b.ports[1]"),
        ("b.ports.map(|n| n)", "table.concat(b.ports)"),
        ("b.labels.role", "local _ = b.labels.role"),
        ("b.labels.keys()", "for _ in pairs(b.labels) do end"),
        ("parallel(b.ports, |n| n)", "parallel(b.ports, print)"),
        ("try { if b.ready {} } catch { print(1) }", "pcall(function() return -b.count end)"),
    ] {
        assert_deferred(plan_rhai(&format!("{rhai}; print(2)")), rhai);
        assert_deferred(plan_lua(&format!("{lua}; print(2)")), lua);
    }
    for rhai in [
        "if b.ready {}",
        "!b.ready",
        "b.ready && true",
        "b.count == 0",
        "b.ports.len()",
        "[1][b.count]",
        "[1] + b.ports",
    ] {
        assert_deferred(plan_rhai(&format!("{rhai}; print(2)")), rhai);
    }
}

#[test]
fn a_placeholder_passes_through_text() {
    let rhai = r#"let url = "https://" + b.address; url += b.address; let a = b.address; a.trim(); a += "/";
        print([url, a, `${b.address}:1`, b.address + ":1", b.address.to_lower(), b.address].some(|text| is_known(text)));
        print(type_of(b.address) == "string" && b.address != () && b.address == b.address)"#;
    let lua = "print(is_known('https://' .. b.address) or is_known(b.address:lower())); print(type(b.address) == 'string')";
    for ran in [plan_rhai(rhai), plan_lua(lua)] {
        ran.outcome.unwrap();
        assert_eq!((ran.printed.join("|").as_str(), ran.report.deferred.len()), ("false|true", 0));
    }
}

#[test]
fn genuine_errors_stay_errors_in_a_plan() {
    for (rhai, lua) in [
        ("if b.name {}", "local _ = b.name + 1"),
        ("b.name.size", "local _ = b.name.size.x"),
        ("nope(b.count)", "nope(b.count)"),
    ] {
        for ran in [plan_rhai(rhai), plan_lua(lua)] {
            assert_eq!(ran.outcome.expect_err(rhai).kind, ErrorKind::Invalid, "{rhai}");
        }
    }
}

#[test]
fn a_plan_goes_on_after_a_deferred_step() {
    for project in both(
        "let b = create_box(#{ name: \"a\" }); print(is_known(step(\"count\", || b.count + 1))); create_box(#{ name: \"b\" })",
        "local b = create_box{ name = 'a' }; print(is_known(step('count', function() return b.count + 1 end))); create_box{ name = 'b' }",
    ) {
        let ran = project.plan();
        assert_eq!((ran.printed.join("|").as_str(), ran.report.changes.len()), ("false", 2));
        let deferred = &ran.report.deferred[0];
        assert!(
            deferred.starts_with("count: the work from ")
                && deferred.ends_with(":1 on, which needs box.count"),
            "{deferred}"
        );
    }
}
