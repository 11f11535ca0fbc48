use crate::support::{Project, assert_says, both_fail, both_print};

#[test]
fn data_reaches_primitives_alike_from_both_languages() {
    both_print(&[
        (
            "print(json(#{ b: [1, 2.0, \"é\"], a: true }))",
            "print(json{ b = {1, 2.0, 'é'}, a = true })",
            r#"{"a":true,"b":[1,2.0,"é"]}"#,
        ),
        ("print(json(#{ a: #{}, b: [] }))", "print(json{ a = {}, b = list() })", r#"{"a":{},"b":[]}"#),
        ("print(json(echo(echo([]))))", "print(json(echo(echo(list()))))", "[]"),
        ("print(json(#{ a: () }))", "print(json{ a = null })", r#"{"a":null}"#),
        ("print(json([1, (), 3]))", "print(json{ 1, nil, 3 })", "[1,null,3]"),
        (
            "let l = echo([1, ()]); print(l.len()); print(json(l))",
            "local l = echo{ 1, null }; print(#l); print(json(l))",
            "2|[1,null]",
        ),
        ("print(echo(9007199254740993))", "print(echo(9007199254740993))", "9007199254740993"),
        ("print(echo(()) == ())", "print(echo(nil) == nil)", "true"),
        (
            "print(create_box(#{ name: \"a\", size: 4.0 / 2.0, ports: [], labels: #{} }).count)",
            "print(create_box{ name = 'a', size = 4 / 2, ports = {}, labels = {} }.count)",
            "2",
        ),
    ]);
}

#[test]
fn what_is_not_data_is_refused() {
    both_fail(&[
        ("echo(#{ f: || 1 })", "echo{ f = print }", "echo: a function is not plain data"),
        ("echo(0.0 / 0.0)", "echo(0 / 0)", "NaN is not plain data"),
        (
            "let a = []; for i in 0..200 { a = [a]; } echo(a)",
            "local a = {}; a[1] = a; a[2] = a; echo(a)",
            "nested more than 128 deep",
        ),
    ]);
    for (lua, expected) in [
        (r#"echo("\xff")"#, "text that is not UTF-8"),
        ("echo{ 1, a = 2 }", "neither a list nor a map"),
        ("echo{ [1000000000] = 1 }", "neither a list nor a map"),
        ("echo{ [0] = 1 }", "neither UTF-8 text nor a position"),
    ] {
        assert_says(&Project::lua(lua).error(), expected);
    }
}

#[test]
fn lua_prints_tables_as_data() {
    assert_eq!(Project::lua("print({ a = { 1 } }, nil, 2)").output(), "{\"a\":[1]}\tnil\t2");
}

#[test]
fn primitives_win_over_rhais_functions_of_the_same_name() {
    let ran = Project::rhai("log(1); sleep(100000);").plan();
    ran.outcome.unwrap();
    assert!(ran.recorder.events.lock().contains(&khost_host::Event::Log("1".to_owned())));
}

#[test]
fn a_file_saved_on_windows_means_the_same() {
    both_print(&[
        ("\u{feff}print(json(`a\r\nb`));\r\n", "\u{feff}print(json([[a\r\nb]]))\r\n", r#""a\nb""#),
        ("#!/usr/bin/env khost\nprint(1)", "#!/usr/bin/env khost\nprint(1)", "1"),
    ]);
}
