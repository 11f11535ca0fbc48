use khost_host::{Event, SpanKind};

use crate::support::{Project, assert_says, both, both_fail, both_print};

#[test]
fn control_functions_return_what_their_functions_do() {
    both_print(&[
        (
            "print(json(parallel([1, 2, 3], |n| n * 2, #{ limit: 2 })))",
            "print(json(parallel({1, 2, 3}, function(n) return n * 2 end, { limit = 2 })))",
            "[2,4,6]",
        ),
        ("print(json(parallel([], |n| n)))", "print(json(parallel({}, print)))", "[]"),
        (
            "print(json(parallel(1..3, |n| ())))",
            "print(json(parallel({1, 2}, function() end)))",
            "[null,null]",
        ),
        (
            "let k = 10; print(json(parallel([1, 2], |a| parallel([1, 2], |b| a * k + b))))",
            "local k = 10; print(json(parallel({1, 2}, function(a) return parallel({1, 2}, function(b) return a * k + b end) end)))",
            "[[11,12],[21,22]]",
        ),
        (
            "let m = #{ a: 1 }; let f = || m.a; print(json(parallel([|| m.a + 1, || f.call(), f], |task| task.call())))",
            "local m = { a = 1 }; local function f() return m.a end; print(json(parallel({ function() return m.a + 1 end, f, f }, function(task) return task() end)))",
            "[2,1,1]",
        ),
        (
            "let n = 1; print(step(\"s\", || { n += 1; 5 })); print(n)",
            "local n = 1; print(step('s', function() n = n + 1; return 5 end)); print(n)",
            "5|2",
        ),
        (
            "let n = 0; print(retry(|| { n += 1; if n < 3 { throw \"no\" } n }, #{ delay: 0 }))",
            "local n = 0; print(retry(function() n = n + 1; if n < 3 then error('no') end return n end, { delay = 0 }))",
            "3",
        ),
        (
            "let n = 0; print(wait_until(\"n\", || { n += 1; if n > 1 { n } }))",
            "local n = 0; print(wait_until('n', function() n = n + 1; return n > 1 and n end))",
            "2",
        ),
    ]);
}

#[test]
fn five_hundred_tasks_are_all_under_way_at_once() {
    both_print(&[(
        "const ONE = 1; fn one() { global::ONE } print(parallel(0..500, |n| { meet(500); one() }).len())",
        "local t = {}; for n = 1, 500 do t[n] = n end; print(#parallel(t, function() meet(500); return 1 end))",
        "500",
    )]);
}

#[test]
fn every_task_runs_and_all_failures_are_reported() {
    for project in both(
        "parallel([1, 2, 3], |n| if n == 2 { print(n) } else { fail(`no ${n}`) })",
        "parallel({1, 2, 3}, function(n) if n == 2 then print(n) else fail('no ' .. n) end end)",
    ) {
        let ran = project.run();
        assert_eq!(ran.outcome.unwrap_err().to_string(), "2 of 3 tasks failed\n  - no 1\n  - no 3");
        assert_eq!(ran.printed, ["2"]);
    }
}

#[test]
fn calls_in_tasks_belong_to_the_step_around_them() {
    for project in both(
        "step(\"s\", || parallel([\"a\"], |name| create_box(#{ name: name })))",
        "step('s', function() parallel({'a'}, function(name) create_box{ name = name } end) end)",
    ) {
        let events = project.run().recorder.events.lock().clone();
        let Event::Started { span, kind: SpanKind::Step, .. } = events[0] else { panic!("{events:?}") };
        assert!(matches!(events[1], Event::Started { parent, .. } if parent == Some(span)), "{events:?}");
    }
}

#[test]
fn a_crowd_of_tasks_overlaps_and_keeps_its_steps_and_failures() {
    let source = r#"parallel(0..200, |n| step(`s${n}`, || {
        meet(200);
        create_box(#{ name: `s${n}` });
        if n == 150 { create_box(#{ nmae: "x" } + #{}); }
    }))"#;
    let [project, _] = both(source, "");
    let ran = project.run();
    assert_says(&ran.outcome.unwrap_err(), "nmae");
    let events = ran.recorder.events.lock().clone();
    let started = |wanted: String| {
        events.iter().find_map(|event| match event {
            Event::Started { span, parent, title, .. } if *title == wanted => Some((*span, *parent)),
            _ => None,
        })
    };
    for n in 0..200 {
        let step = started(format!("s{n}")).unwrap().0;
        assert_eq!(started(format!("create_box s{n}")).unwrap().1, Some(step));
    }
}

#[test]
fn text_is_found_in_a_list_of_anything() {
    let source = r#"const L = [1, (), "ab", 'c']; print(json(["ab" in L, "c" in L, "1" in L, "a" in L, "ab" !in L, 1 in L]))"#;
    let [project, _] = both(source, "");
    assert_eq!(project.run().printed, ["[true,true,false,false,false,true]"]);
}

#[test]
fn misuse_of_a_control_function_shows_its_signature() {
    both_fail(&[
        ("parallel(3, |n| n)", "parallel(3, print)", "argument 1 must be a list / call it as parallel(items"),
        ("step(\"s\", 1)", "step('s', 1)", "argument 2 must be a function"),
        ("retry(|| 1, #{ atempts: 2 })", "retry(print, { atempts = 2 })", "did you mean `attempts`?"),
        (
            "wait_until(\"x\", || fail(\"down\"), #{ timeout: 0 })",
            "wait_until('x', function() fail('down') end, { timeout = 0 })",
            "waiting for x; last seen: down",
        ),
    ]);
    assert_says(&Project::rhai("parallel([1], || 1)").error(), "wrong number of arguments");
}

#[test]
fn a_mistake_in_the_script_is_not_retried() {
    for project in both("retry(|| { print(1); nope() })", "retry(function() print(1); nope() end)") {
        assert_eq!(project.run().printed, ["1"]);
    }
}
