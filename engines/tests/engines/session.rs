use std::sync::Arc;

use khost_engines::{Language, Session, render};
use khost_host::testing::Recorder;
use khost_host::{Mode, Value};
use serde_json::json;
use tokio::runtime::Runtime;

use crate::support::{Project, bundle, trace};

pub struct Prompt {
    session: Session,
    pub recorder: Arc<Recorder>,
    entries: usize,
    _kept: (Project, Runtime),
}

impl Prompt {
    pub fn new(language: Language, mode: Mode) -> Self {
        let (project, runtime) = (Project::rhai(""), Runtime::new().unwrap());
        let (dispatcher, recorder) = project.dispatcher(mode);
        let session =
            Session::new(&dispatcher, &bundle(), language, project.folder.path(), runtime.handle().clone());
        Self { session: session.unwrap(), recorder, entries: 0, _kept: (project, runtime) }
    }

    fn enter(&mut self, text: &str) -> khost_host::Result<Value> {
        self.entries += 1;
        self.session.evaluate(&format!("<{}>", self.entries), text)
    }

    #[track_caller]
    pub fn value(&mut self, text: &str) -> Value {
        self.enter(text).unwrap_or_else(|error| panic!("{}", render(&error, false)))
    }
}

#[test]
fn definitions_outlive_their_entry_and_an_error() {
    let rhai = [
        "import \"lib/sizes\" as s; const K = 1;",
        "fn f(n) {\n g(n) + s::usual() + global::K }",
        "let a = 2; f(a)",
        "fn g(n) { n * 10 }",
        "parallel([1], |n| f(a) + n + given)",
    ];
    let lua = [
        "local s, K = require('lib/sizes'), 1",
        "local function f(n)\n return g(n) + s.usual() + K end",
        "local a = 2; f(a)",
        "function g(n) return n * 10 end",
        "parallel({1}, function(n) return f(a) + n + given end)",
    ];
    for (language, [imports, f, fails, g, last]) in [(Language::Rhai, rhai), (Language::Lua, lua)] {
        let mut prompt = Prompt::new(language, Mode::Apply);
        prompt.session.set("given", json!(100)).unwrap();
        assert_eq!([prompt.value(imports), prompt.value(f)], [Value::Null, Value::Null]);
        assert_eq!(trace(&prompt.enter(fails).unwrap_err()), ["<2>:2", "<3>:1"]);
        prompt.value(g);
        assert_eq!(prompt.value(last), json!([129]));
        let names = prompt.session.names();
        assert!(
            names.contains(&("a".to_owned(), Some(json!(2)))) && names.contains(&("g".to_owned(), None)),
            "{names:?}"
        );
    }
}

#[test]
fn unfinished_text_is_told_from_wrong_text() {
    let unfinished = |language, texts: &[&str]| {
        texts.iter().map(|text| Session::is_unfinished(language, text)).collect::<Vec<_>>()
    };
    assert_eq!(unfinished(Language::Rhai, &["f(#{ a: 1,", "1 +", "let a =", "`a", "fn f() {"]), [true; 5]);
    assert_eq!(unfinished(Language::Rhai, &["f()", "f())", "f(\"a", "\"(\"", "1 2"]), [false; 5]);
    assert_eq!(
        unfinished(Language::Lua, &["f{ a = 1,", "1 +", "local a =", "[[a", "function f()"]),
        [true; 5]
    );
    assert_eq!(unfinished(Language::Lua, &["f()", "f())", "a", "'('", "1 2"]), [false; 5]);
}
