use khost_engines::{Script, render};
use khost_host::{ErrorKind, Mode, Value};

use crate::support::{Project, assert_says, block_on, both, both_fail, both_print, bundle, trace};

#[test]
fn a_caught_error_has_fields_and_prints_as_its_message() {
    both_print(&[
        (
            "try { fail(\"m\", #{ remedy: \"r\", refusal: true }) } catch (e) { print(e.kind); print(e.message); print(e.remedy); print(e); print(`<${e}>`); print(\"a \" + e) }",
            "local _, e = pcall(fail, 'm', { remedy = 'r', refusal = true }); print(e.kind); print(e.message); print(e.remedy); print(e); print('<' .. e .. '>'); print('a ' .. e)",
            "refused|m|r|m|<m>|a m",
        ),
        (
            "try { throw \"no way\" } catch (e) { print(e.kind); print(e.message); print(e.contains(\"way\")) }",
            "local _, e = pcall(function() error('no way') end); print(e.kind); print(e.message); print(e:find('way') ~= nil)",
            "failed|no way|true",
        ),
        (
            "try { let a = (); a.b } catch (e) { print(e.kind) }",
            "xpcall(function() local a; return a.b end, function(e) print(e.kind) end)",
            "invalid",
        ),
        (
            "try { throw #{ code: 4 } } catch (e) { print(e.code) }",
            "print(select(2, pcall(error, { code = 4 })).code)",
            "4",
        ),
        (
            "fn f() { for n in 1..9 { try { if n == 1 { continue } return n } catch { } } } print(f())",
            "print(select(3, pcall(function() sleep(0.001); return 1, 2 end)))",
            "2",
        ),
    ]);
}

#[test]
fn throwing_an_error_again_keeps_all_it_had() {
    for project in both(
        "try {\n parallel([1, 2], |n| fail(\"m\", #{ remedy: \"r\", refusal: true }))\n} catch (e) { throw e }",
        "local _, e = pcall(function()\n parallel({1, 2}, function() fail('m', { remedy = 'r', refusal = true }) end)\nend); error(e)",
    ) {
        let error = project.error();
        assert_eq!((error.kind, trace(&error)[0].as_str()), (ErrorKind::Refused, "main:2"));
        assert_eq!(error.related[1].remedy.as_deref(), Some("r"));
    }
}

#[test]
fn the_trace_names_the_right_file_inside_modules_and_closures() {
    let rhai = [
        ("main.rhai", "import \"each\" as each;\n\neach::over([1], |n|\n  fail(\"m\")\n);"),
        ("each.rhai", "fn over(items, f) {\n  parallel(items, |n|\n\n\n    f.call(n))\n}"),
    ];
    let lua = [
        ("main.lua", "local each = require('each')\n\neach.over({1}, function()\n  return fail('m')\nend)"),
        (
            "each.lua",
            "return { over = function(items, f)\n  return parallel(items, function(n)\n\n\n    return f(n) end)\nend }",
        ),
    ];
    for files in [rhai, lua] {
        assert_eq!(trace(&Project::new(&files).error()), ["main:4", "each:5", "each:2", "main:3"]);
    }
}

#[test]
fn unknown_names_get_suggestions() {
    both_fail(&[
        ("creat_box(#{})", "creat_box{}", "there is no function `creat_box` / did you mean `create_box`?"),
        (
            "create_box(#{ name: \"a\" }).adress + \"\"",
            "print(create_box{ name = 'a' }.adress .. '')",
            "did you mean `address`?",
        ),
        ("let server = #{}; sever.name", "local server = {}; print(sever.name)", "did you mean `server`?"),
        ("create_box(#{ nmae: \"a\" })", "create_box{ nmae = 'a' }", "did you mean `name`?"),
        ("echo(1, 2, 3)", "echo(1, 2, 3)", "call it as echo(value?)"),
    ]);
    assert_says(&Project::rhai("#{ a: 1 }.colour").error(), "write `.get(\"colour\")`");
    assert_says(&Project::rhai("let c = #{ l: [1] }; c.l.map(|n| c.l)").error(), "copy that part first");
}

#[test]
fn a_syntax_error_has_its_line() {
    for project in both("print(1);\nlet = 2;", "print(1)\nlocal = 2") {
        let ran = project.run();
        let error = ran.outcome.unwrap_err();
        assert_says(&error, "syntax error");
        assert_eq!((trace(&error), ran.printed.len()), (vec!["main:2".to_owned()], 0));
    }
}

#[test]
fn an_error_shows_cause_place_excerpt_and_remedy() {
    let [rhai, lua] = both(
        "// é\n  fail(\"no room\", #{ remedy: \"make room\" });",
        "-- é\n  fail('no room', { remedy = 'make room' })",
    );
    let expected = r#"  × no room
   ╭─[main.rhai:2:3]
 1 │ // é
 2 │   fail("no room", #{ remedy: "make room" });
   ·   ────
   ╰────
  help: make room"#;
    assert_eq!(rhai.rendered(&rhai.error()), expected);
    let text = lua.rendered(&lua.error());
    assert!(
        ["× no room", "main.lua:2", "2 │   fail('no room'", "help: make room"]
            .iter()
            .all(|part| text.contains(part)),
        "{text}"
    );
    assert!(render(&lua.error(), true).contains('\u{1b}'));
}

#[test]
fn identical_failures_are_folded() {
    let project = Project::rhai("parallel(0..40, |n| fail(if n == 7 { \"odd\" } else { \"down\" }))");
    let text = project.rendered(&project.error());
    assert!(text.starts_with("  × 40 of 40 tasks failed\n  at main.rhai:1"), "{text}");
    assert_eq!((text.matches("× down (39 times)").count(), text.matches('×').count()), (1, 3), "{text}");
}

#[test]
fn a_failure_in_a_bundled_script_shows_none_of_its_text() {
    let (dispatcher, _) = Project::rhai("").dispatcher(Mode::Apply);
    let script = Script::load("starter", &bundle()).unwrap();
    let error = block_on(script.run(&dispatcher, None, Value::Null)).unwrap_err();
    assert_eq!(render(&error, false), "  × no room\n  help: make room\n  at bundled:lib/shapes.rhai:8");

    let project = Project::lua("local shapes = require('lib/shapes')\nshapes.refuse()");
    let text = project.rendered(&project.error());
    assert!(text.contains("2 │ shapes.refuse()") && text.ends_with("at bundled:lib/shapes.rhai:8"), "{text}");
}

#[test]
fn secrets_are_masked_in_prints_errors_and_excerpts() {
    for project in both(
        "let s = mark_secret(\"hunter22\"); print(s); throw s",
        "local s = mark_secret('hunter22'); print(s); error(s)",
    ) {
        let ran = project.run();
        assert_eq!(ran.printed, ["[secret]"]);
        let text = project.rendered(&ran.outcome.unwrap_err());
        assert!(text.contains("mark_secret") && !text.contains("hunter"), "{text}");
    }
}
