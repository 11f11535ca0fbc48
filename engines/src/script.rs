//! A script with its imports: loaded once, then checked and run.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use khost_host::{
    Change, Dispatcher, Env, Error, ErrorKind, Event, Frontend, Identity, Mode, Registry, Result, RunOptions,
    Value, did_you_mean, nearest,
};
use tokio::runtime::Handle;

use crate::library::{File, Library, Origin, language_of};
use crate::run::{Interpreter, Run, not_data, on_script_stack, on_script_thread};
use crate::{Bundle, Language, check, rhai_engine};

#[derive(Clone)]
pub struct Script {
    library: Arc<Library>,
    main: Arc<File>,
}

impl Script {
    /// An existing file wins over a bundled script, whose name may be given without its ending.
    pub fn load(spec: &str, bundle: &Bundle) -> Result<Self> {
        Self::open(locate(spec, bundle)?, bundle)
    }

    /// A bundled script, whatever files are in the working folder.
    pub fn bundled(name: &str, bundle: &Bundle) -> Result<Self> {
        Self::open(locate_bundled(name, bundle)?, bundle)
    }

    fn open(origin: Origin, bundle: &Bundle) -> Result<Self> {
        let library = Library::new(bundle, origin.path().parent().unwrap_or(Path::new("")));
        if language_of(origin.path()) == Some(Language::Rhai) {
            rhai_engine::warm_up();
        }
        let main = on_script_stack(|| library.load(origin))?;
        Ok(Self { library, main })
    }

    /// The file's name without its ending.
    pub fn stem(&self) -> &str {
        self.main.origin.path().file_stem().and_then(|stem| stem.to_str()).unwrap_or_default()
    }

    pub fn origin(&self) -> &Origin {
        &self.main.origin
    }

    /// Its own text, and that of all that it imports.
    pub fn sources(&self) -> Vec<(Origin, Arc<str>)> {
        self.library.files().iter().map(|file| (file.origin.clone(), file.source.text.clone())).collect()
    }

    pub fn language(&self) -> Language {
        self.main.language()
    }

    pub fn is_flow(&self) -> bool {
        self.actions().contains(&"run")
    }

    /// Its public functions of one argument, in the order of the file.
    pub fn actions(&self) -> Vec<&str> {
        let functions = self.main.outline.functions.iter();
        functions
            .filter(|function| function.public && function.parameters == 1)
            .map(|function| function.name.as_str())
            .collect()
    }

    /// Its functions whose names start with `test_`, in the order of the file.
    pub fn tests(&self) -> Result<Vec<&str>> {
        let tests = self.main.outline.functions.iter().filter(|function| function.name.starts_with("test_"));
        tests
            .map(|test| match test.public && test.parameters == 0 {
                true => Ok(test.name.as_str()),
                false => {
                    let error = Error::invalid(format!("`{}` cannot run as a test", test.name))
                        .remedy("a test takes no arguments, and is neither private nor local");
                    Err(self.main.source.blame(error, test.at))
                }
            })
            .collect()
    }

    /// Runs the top level, and then one of its [`tests`](Self::tests), if given.
    pub async fn run_test(&self, dispatcher: &Arc<Dispatcher>, test: Option<&str>) -> Result<()> {
        let test = test.map(str::to_owned);
        self.interpret(dispatcher, move |interpreter, _, main| {
            interpreter.execute(main)?;
            test.map_or(Ok(()), |test| interpreter.call(&test, Vec::new()).map(drop))
        })
        .await
    }

    /// The modules of the primitives that it or its imports name. A broken import may name any.
    pub fn modules(&self, registry: &Registry) -> BTreeSet<&'static str> {
        let files = self.library.files();
        if files.iter().any(|file| file.imports.values().any(Result::is_err)) {
            return registry.primitives().map(|primitive| primitive.module).collect();
        }
        let names = files.iter().flat_map(|file| file.outline.used_names());
        names.filter_map(|name| registry.get(name)).map(|primitive| primitive.module).collect()
    }

    /// Reports all the mistakes that show without running anything.
    pub fn check(&self, registry: &Registry) -> Result<()> {
        check::all(&self.library, &self.main, registry)
    }

    /// The result of a flow's `params()`, if it has one.
    pub async fn params(&self, registry: Arc<Registry>, env: Env) -> Result<Option<Value>> {
        if !self.is_flow() || self.main.outline.function("params", 0).is_none() {
            return Ok(None);
        }
        let options = RunOptions {
            mode: Mode::Plan,
            identity: Identity::new("params", None)?,
            home: PathBuf::from("/nonexistent"),
            env,
            modules: Some(BTreeSet::new()),
            invocation: None,
            delete_data: false,
        };
        let dispatcher = Dispatcher::new(registry, Arc::new(Unattended), options);
        self.interpret(&dispatcher, |interpreter, run, main| {
            run.allow_effects(false);
            interpreter.execute(main)?;
            interpreter
                .call("params", Vec::new())?
                .map(Some)
                .ok_or_else(|| not_data("the result of params()"))
        })
        .await
    }

    /// Runs an action of a flow (`run` unless told), or a plain script, which sees the parameters as `params`.
    /// Returns the action's result if that is data, and otherwise null.
    pub async fn run(
        &self,
        dispatcher: &Arc<Dispatcher>,
        action: Option<&str>,
        params: Value,
    ) -> Result<Value> {
        let action = self.action(action)?;
        let params = if params.is_null() { serde_json::json!({}) } else { params };
        let outcome = self.interpret(dispatcher, move |interpreter, run, main| match action {
            Some(action) => {
                run.allow_effects(false);
                interpreter.execute(main)?;
                run.allow_effects(true);
                interpreter.call(&action, vec![params])
            }
            None => {
                interpreter.set("params", params)?;
                interpreter.execute(main).map(|_| None)
            }
        });
        match outcome.await {
            Err(error) if error.kind == ErrorKind::Deferred => {
                dispatcher.defer(&error.message);
                Ok(Value::Null)
            }
            outcome => outcome.map(Option::unwrap_or_default),
        }
    }

    fn action(&self, asked: Option<&str>) -> Result<Option<String>> {
        let (name, actions) = (&self.main.source.name, self.actions());
        match asked {
            None => Ok(self.is_flow().then(|| "run".to_owned())),
            Some("run") if !self.is_flow() => Ok(None),
            Some(action) if !self.is_flow() => {
                Err(Error::invalid(format!("{name} is a plain script, so it has no action `{action}`"))
                    .remedy("a script becomes a flow by defining run(p)"))
            }
            Some(action) if actions.contains(&action) => Ok(Some(action.to_owned())),
            Some(action) => Err(Error::invalid(format!("{name} has no action `{action}`"))
                .remedy(did_you_mean(action, actions))),
        }
    }

    async fn interpret<T: Send + 'static>(
        &self,
        dispatcher: &Arc<Dispatcher>,
        work: impl FnOnce(&mut dyn Interpreter, &Run, &Arc<File>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (run, main) = (Run::new(dispatcher, &self.library, Handle::current()), self.main.clone());
        let outcome = on_script_thread(move || work(&mut *run.interpreter(main.language())?, &run, &main));
        outcome.await.map_err(|error| dispatcher.redactor().error(error))
    }
}

fn locate(spec: &str, bundle: &Bundle) -> Result<Origin> {
    if let Some(path) = std::path::absolute(spec).ok().filter(|path| path.is_file()) {
        // The folder is resolved and the name is kept, since a deployment is named after it.
        let folder = path.parent().and_then(|folder| folder.canonicalize().ok()).unwrap_or_default();
        return Ok(Origin::File(folder.join(path.file_name().unwrap_or_default())));
    }
    locate_bundled(spec, bundle)
}

fn locate_bundled(spec: &str, bundle: &Bundle) -> Result<Origin> {
    let names = [spec.to_owned(), format!("{spec}.rhai"), format!("{spec}.lua")];
    if let Some(name) = names.into_iter().find(|name| bundle.get(name).is_some()) {
        return Ok(Origin::Bundled(name));
    }
    let stems = bundle.flows().map(|flow| flow.rsplit_once('.').map_or(flow, |(stem, _)| stem));
    let remedy = match nearest(spec, bundle.flows().chain(stems)) {
        Some(near) => format!("did you mean `{near}`?"),
        None => "`khost scripts` lists the bundled ones".to_owned(),
    };
    Err(Error::invalid(format!("`{spec}` is neither a file nor a bundled script")).remedy(remedy))
}

/// Reading a flow's parameters shows nothing and asks nothing.
struct Unattended;

impl Frontend for Unattended {
    fn event(&self, _: Event) {}

    fn confirm(&self, _: &[Change]) -> Result<()> {
        Err(Error::refused("nothing can be confirmed in params()"))
    }

    fn ask_secret(&self, _: &str) -> Option<String> {
        None
    }
}
