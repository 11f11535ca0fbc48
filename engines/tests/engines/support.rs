//! A folder of scripts, and primitives that stand in for a cloud.

use std::collections::BTreeMap;
use std::sync::Arc;

use khost_engines::{Bundle, Script, render};
use khost_host::testing::{self, Recorder};
use khost_host::{Change, Dispatcher, Env, Error, Mode, Planned, Primitive, Registry, Report, Result, Value};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;
use tokio::sync::Barrier;

#[derive(Deserialize, JsonSchema)]
struct Any {
    /// Any value.
    #[serde(default)]
    value: Value,
}

#[derive(Deserialize, JsonSchema)]
struct BoxSpec {
    /// Its name.
    name: String,
    /// How large it is.
    size: Option<u8>,
    /// Its labels.
    #[serde(default)]
    labels: BTreeMap<String, String>,
    /// Its open ports.
    #[serde(default)]
    ports: Vec<Port>,
}

#[derive(Deserialize, JsonSchema)]
struct Port {
    /// The number.
    number: u16,
}

#[derive(Serialize, JsonSchema)]
struct Made {
    name: String,
    address: Planned<String>,
    count: Planned<usize>,
    ready: Planned<bool>,
    ports: Planned<Vec<u16>>,
    labels: Planned<BTreeMap<String, String>>,
}

#[derive(Deserialize, JsonSchema)]
struct Meeting {
    /// How many calls have to be waiting before any returns.
    count: usize,
}

pub fn registry() -> Registry {
    let mut registry = Registry::default();
    registry.module("tools");
    let pure = |name, summary| Primitive::pure(name, summary).positional(&["value"]);
    registry.add(pure("echo", "Returns its argument.").computes(|_, Any { value }| Ok(value)));
    registry.add(pure("json", "As JSON.").computes(|_, Any { value }| Ok(value.to_string())));
    registry.add(pure("interrupt", "Acts as Ctrl-C.").computes(|call, Any { .. }| {
        call.cancel_run(Error::cancelled());
        Ok(())
    }));
    let barrier = Arc::new(std::sync::OnceLock::new());
    registry.add(Primitive::read("meet", "Waits for other tasks.").positional(&["count"]).runs_with(
        &barrier,
        |barrier, _, Meeting { count }| async move {
            barrier.get_or_init(|| Barrier::new(count)).wait().await;
            Ok(())
        },
    ));
    registry.module("cloud");
    registry.add(Primitive::write("create_box", "Makes a box.").runs(|call, spec: BoxSpec| async move {
        let BoxSpec { name, size, labels, ports } = spec;
        Ok(match call.permit(Change::create("box", &name)).await? {
            Some(_) => Made {
                name,
                address: "10.0.0.1".to_owned().into(),
                count: usize::from(size.unwrap_or(1)).into(),
                ready: true.into(),
                ports: ports.iter().map(|port| port.number).collect::<Vec<_>>().into(),
                labels: labels.into(),
            },
            None => Made {
                name,
                address: Planned::unknown("box.address"),
                count: Planned::unknown("box.count"),
                ready: Planned::unknown("box.ready"),
                ports: Planned::unknown("box.ports"),
                labels: Planned::unknown("box.labels"),
            },
        })
    }));
    registry
}

pub fn bundle() -> Bundle {
    let shapes = r#"
import "sizes" as sizes;
export const KINDS = ["small", "large"];
fn make(name, size) { create_box(#{ name: name, size: size ?? sizes::usual() }) }
fn make_all(names) { parallel(names, |name| make(name, ()).count) }
fn give_function() { || 1 }
fn refuse() {
    fail("no room", #{ remedy: "make room" });
}
private fn hidden() { 1 }
"#;
    let flow = r#"import "lib/shapes" as shapes; fn run(p) { shapes::refuse() }"#;
    [("lib/shapes.rhai", shapes), ("lib/sizes.rhai", "fn usual() { 7 }"), ("starter.rhai", flow)]
        .into_iter()
        .collect()
}

/// The first file is the main script.
pub struct Project {
    pub folder: TempDir,
    main: String,
}

pub struct Ran {
    pub outcome: Result<Value>,
    pub printed: Vec<String>,
    pub report: Report,
    pub recorder: Arc<Recorder>,
}

impl Project {
    pub fn new(files: &[(&str, &str)]) -> Self {
        let folder = TempDir::new().unwrap();
        for (name, text) in files {
            let path = folder.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        Self { main: folder.path().join(files[0].0).display().to_string(), folder }
    }

    pub fn rhai(text: &str) -> Self {
        Self::new(&[("main.rhai", text)])
    }

    pub fn lua(text: &str) -> Self {
        Self::new(&[("main.lua", text)])
    }

    pub fn load(&self) -> Result<Script> {
        Script::load(&self.main, &bundle())
    }

    pub fn dispatcher(&self, mode: Mode) -> (Arc<Dispatcher>, Arc<Recorder>) {
        testing::dispatcher(registry(), mode, &self.folder.path().join("home"), Env::default())
    }

    pub fn run_with(&self, mode: Mode, action: Option<&str>, params: Value) -> Ran {
        let (dispatcher, recorder) = self.dispatcher(mode);
        let outcome = block_on(async { self.load()?.run(&dispatcher, action, params).await });
        Ran { outcome, printed: recorder.printed(), report: dispatcher.report(), recorder }
    }

    pub fn run(&self) -> Ran {
        self.run_with(Mode::Apply, None, Value::Null)
    }

    pub fn plan(&self) -> Ran {
        self.run_with(Mode::Plan, None, Value::Null)
    }

    /// What a successful run prints. The checker must not object to a script that runs.
    #[track_caller]
    pub fn output(&self) -> String {
        let ran = self.run();
        if let Err(error) = ran.outcome.and_then(|_| self.load()?.check(&registry())) {
            panic!("{}", render(&error, false));
        }
        ran.printed.join("|")
    }

    #[track_caller]
    pub fn error(&self) -> Error {
        let ran = self.run();
        ran.outcome.expect_err(&format!("it printed {:?}", ran.printed))
    }

    /// With the folder's name taken out.
    pub fn rendered(&self, error: &Error) -> String {
        render(error, false)
            .replace(&format!("{}/", self.folder.path().canonicalize().unwrap().display()), "")
    }
}

pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(work)
}

pub fn both(rhai: &str, lua: &str) -> [Project; 2] {
    [Project::rhai(rhai), Project::lua(lua)]
}

/// Each row is Rhai, Lua, and what both print, with `|` between lines.
#[track_caller]
pub fn both_print(rows: &[(&str, &str, &str)]) {
    for (rhai, lua, expected) in rows {
        assert_eq!(Project::rhai(rhai).output(), *expected, "{rhai}");
        assert_eq!(Project::lua(lua).output(), *expected, "{lua}");
    }
}

/// Each row is Rhai, Lua, and a part of the error that both give.
#[track_caller]
pub fn both_fail(rows: &[(&str, &str, &str)]) {
    for (rhai, lua, expected) in rows {
        for project in both(rhai, lua) {
            assert_says(&project.error(), expected);
        }
    }
}

#[track_caller]
pub fn assert_says(error: &Error, expected: &str) {
    let said = format!("{error} / {}", error.remedy.as_deref().unwrap_or_default());
    assert!(said.contains(expected), "expected `{expected}` in:\n{}", render(error, false));
}

/// Each place as the file's stem and the line.
pub fn trace(error: &Error) -> Vec<String> {
    let stem = |file: &str| std::path::Path::new(file).file_stem().unwrap().display().to_string();
    error.trace.iter().map(|place| format!("{}:{}", stem(&place.file), place.line)).collect()
}
