use khost_engines::Language;
use khost_host::reference::{self, lua_example};
use khost_host::{Mode, Registry};

use crate::session::Prompt;
use crate::support::{assert_says, registry};

#[test]
fn examples_give_the_same_result_in_both_languages() {
    let subset = [
        r#"echo(#{ a: [1, 2.5, #{ "b-c": (), end: [] }], d: #{} }).a[2]["end"]"#.to_owned(),
        r#"let a = echo(["x", "y"]); for item in a { if item != "x" && !false { print(item); } else { print("<" + item); } } a[1]"#.to_owned(),
        "let text = `a\n]] b`;\necho(text)".to_owned(),
        r#"parallel([1, 2], |n| step("s", || echo(n) == 1 || false), #{ limit: 1 })"#.to_owned(),
    ];
    let own = Registry::default();
    let builtins = own.primitives().map(|primitive| primitive.example.to_owned());
    // These two give what is random or differs by folder.
    let is_repeatable =
        |example: &String| !example.contains("generate_secret") && !example.contains("state_file");
    for example in builtins.filter(is_repeatable).chain(subset) {
        let outcome = |language, text: &str| {
            let mut prompt = Prompt::new(language, Mode::Apply);
            (prompt.value(text), prompt.recorder.printed())
        };
        assert_eq!(
            outcome(Language::Rhai, &example),
            outcome(Language::Lua, &lua_example(&example)),
            "{example}"
        );
    }
}

#[test]
fn help_lists_keys_results_and_both_examples() {
    let expected = r#"fail(message, options?)

Raises an error.

Arguments
  message  (text) What is wrong. Required.

Keys of options
  remedy   (text) What the user can do about it.
  refusal  (true or false) Marks it as a guard's refusal, which `retry` and `wait_until` pass on at once. Default: `false`.

Rhai
  if 1 > 2 { fail("no room", #{ remedy: "use a larger range" }); }

Lua
  if 1 > 2 then fail("no room", { remedy = "use a larger range" }); end
"#;
    let help = |name| reference::help(&registry(), name);
    assert_eq!(help("fail").unwrap(), expected);
    assert!(
        help("create_box")
            .unwrap()
            .contains("  ports[].number  (integer) The number. Required.\n\nReturns map\n  name ")
    );
    assert!(help("parallel").unwrap().contains("function(n) return n * 2 end"));
    assert_eq!(
        help("cloud").unwrap().split_whitespace().collect::<Vec<_>>().join(" "),
        "cloud create_box Makes a box."
    );
    assert_says(&help("paralel").unwrap_err(), "did you mean `parallel`?");
}

#[test]
fn the_index_and_the_markdown_cover_every_function() {
    let registry = registry();
    let (index, markdown) = (reference::index(&registry), reference::markdown(&registry));
    for name in reference::names(&registry) {
        assert!(index.contains(&format!("\n  {name} ")), "{name}");
        assert!(
            markdown.contains(&format!("[{name}](#{name})")) && markdown.contains(&format!("\n### {name}\n")),
            "{name}"
        );
    }
}
