//! What happens to an entry: a command is obeyed, and anything else is run and its result shown.

use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;

use khost_engines::{Bundle, Language, Session, render};
use khost_host::syntax::code_tokens;
use khost_host::{Dispatcher, Env, Error, ErrorKind, Result, Value, did_you_mean, files, reference};
use tokio::runtime::Handle;

use crate::{Options, show};

pub const COMMANDS: [(&str, &str, &str); 5] = [
    ("help", "[NAME]", "This, or the reference of a primitive or module"),
    ("load", "FILE", "Run a script here, keeping what it defines"),
    ("quit", "", "Leave, as Ctrl-D does"),
    ("save", "FILE", "Write the entries that worked to a new script"),
    ("vars", "", "List the variables and functions"),
];

#[derive(PartialEq)]
pub enum Next {
    Continue,
    Leave,
}

pub struct Prompt<'a> {
    clear_progress: &'a dyn Fn(),
    dispatcher: Arc<Dispatcher>,
    language: Language,
    session: Session,
    entries: usize,
    worked: Vec<String>,
    failures: usize,
}

/// The name and the argument of an entry that starts with a colon.
pub fn command(entry: &str) -> Option<(&str, &str)> {
    let line = entry.trim_start().strip_prefix(':').filter(|line| !line.starts_with(':'))?;
    Some(line.split_once(char::is_whitespace).map_or((line, ""), |(name, argument)| (name, argument.trim())))
}

pub fn report(error: &Error) {
    eprintln!("{}", render(error, console::colors_enabled_stderr()));
}

fn say(text: &str) -> Result<()> {
    writeln!(std::io::stdout(), "{}", text.trim_end())
        .map_err(|cause| Error::failed(format!("cannot print: {cause}")))
}

impl<'a> Prompt<'a> {
    pub fn new(
        dispatcher: &Arc<Dispatcher>,
        bundle: &Bundle,
        options: &'a Options,
        runtime: &Handle,
    ) -> Result<Self> {
        let folder = std::env::current_dir().unwrap_or_default();
        let mut session = Session::new(dispatcher, bundle, options.language, &folder, runtime.clone())?;
        options.prelude.iter().try_for_each(|(name, value)| session.set(name, value.clone()))?;
        let (dispatcher, language) = (dispatcher.clone(), options.language);
        let clear_progress = &options.clear_progress;
        Ok(Self {
            clear_progress,
            dispatcher,
            language,
            session,
            entries: 0,
            worked: Vec::new(),
            failures: 0,
        })
    }

    pub fn failures(&self) -> usize {
        self.failures
    }

    /// Secrets are masked, since completion shows keys.
    pub fn names(&self) -> show::Names {
        let masked = |value: Value| self.dispatcher.redactor().value(&value);
        self.session.names().into_iter().rev().map(|(name, value)| (name, value.map(masked))).collect()
    }

    pub fn enter(&mut self, entry: &str) -> Next {
        let outcome = match command(entry) {
            Some(("quit" | "q", _)) => return Next::Leave,
            Some((name, argument)) => self.obey(name, argument),
            None if entry.trim().is_empty() => Ok(()),
            None => {
                self.entries += 1;
                self.evaluate(&format!("<entry {}>", self.entries), entry.trim())
            }
        };
        match outcome {
            Ok(()) => {}
            Err(error) if error.kind == ErrorKind::Deferred => eprintln!("A plan leaves out {error}."),
            Err(error) => {
                self.failures += 1;
                report(&self.dispatcher.redactor().error(error));
            }
        }
        Next::Continue
    }

    fn evaluate(&mut self, name: &str, text: &str) -> Result<()> {
        let outcome = self.session.evaluate(name, text);
        (self.clear_progress)();
        let result = outcome?;
        self.worked.push(Session::as_statement(self.language, text));
        if result.is_null() {
            return Ok(());
        }
        let width = console::Term::stdout().size_checked().map(|(_, columns)| usize::from(columns));
        say(&show::result(&self.dispatcher.redactor().value(&result), self.language, width))
    }

    fn obey(&mut self, name: &str, argument: &str) -> Result<()> {
        let path = Env::from_process().path(argument.trim_matches(['"', '\'']));
        match (name, argument) {
            ("help", "") => say(&self.overview()),
            ("help", topic) => say(&reference::help(self.dispatcher.registry(), topic)?),
            ("vars", _) => say(&show::names(&self.names(), self.language)),
            ("load" | "save", "") => Err(Error::invalid(format!(":{name} needs the name of a file"))),
            ("load" | "save", _)
                if path.extension().is_none_or(|ending| ending != self.language.extension()) =>
            {
                Err(Error::invalid(format!(
                    ":{name} needs a file whose name ends in .{}",
                    self.language.extension()
                )))
            }
            ("load", _) => self.evaluate(&path.display().to_string(), files::read_text(&path)?.trim_end()),
            ("save", _) => self.save(&path),
            _ => Err(Error::invalid(format!("there is no command :{name}"))
                .remedy(did_you_mean(name, COMMANDS.iter().map(|(name, ..)| *name)))),
        }
    }

    fn overview(&self) -> String {
        let line = |(name, argument, summary)| format!("  {:14}{summary}\n", format!(":{name} {argument}"));
        format!("{}\ncommands\n{}", reference::index(self.dispatcher.registry()), COMMANDS.map(line).concat())
    }

    fn save(&self, path: &Path) -> Result<()> {
        // A Rhai file cannot define a function twice, so only the last definition is kept.
        let heads: Vec<_> = self.worked.iter().map(|entry| function_head(self.language, entry)).collect();
        let is_replaced = |index: usize| heads[index].is_some() && heads[index + 1..].contains(&heads[index]);
        let kept = self.worked.iter().enumerate().filter(|(index, _)| !is_replaced(*index));
        let script: String = kept.map(|(_, entry)| format!("{entry}\n")).collect();
        let masked = self.dispatcher.redactor().text(&script);

        let file = std::fs::File::options().write(true).create_new(true).mode(0o600).open(path);
        file.and_then(|mut file| file.write_all(masked.as_bytes())).map_err(|cause| {
            Error::failed(format!("cannot save {}: {cause}", path.display()))
                .remedy("name a file that does not exist yet")
        })?;
        let note =
            if masked == script { "" } else { " Secrets in it are masked; read them with env() instead." };
        eprintln!("Saved {}.{note}", path.display());
        Ok(())
    }
}

/// The name and number of parameters, for an entry that is one Rhai function and nothing else.
fn function_head(language: Language, entry: &str) -> Option<(&str, usize)> {
    let tokens = code_tokens(language, entry);
    let [keyword, name, rest @ ..] = &tokens[..] else { return None };
    let mut depth = 0;
    let body_end = rest.iter().position(|token| {
        depth += i32::from(token.opens(language)) - i32::from(token.closes(language));
        depth == 0 && token.text == "}"
    })?;
    let parameters = rest.iter().take_while(|token| token.text != ")").count() / 2;
    (language == Language::Rhai && keyword.text == "fn" && body_end + 1 == rest.len())
        .then_some((name.text, parameters))
}
