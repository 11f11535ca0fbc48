//! The interactive prompt.

mod assistant;
mod context;
mod history;
mod interrupts;
mod prompt;
mod show;

use std::io::IsTerminal;
use std::path::PathBuf;
use std::sync::Arc;

use khost_engines::{Bundle, LARGEST_SCRIPT, Language, Session};
use khost_host::{Dispatcher, Error, Result, Value};
use rustyline::error::ReadlineError;
use rustyline::{ColorMode, CompletionType, Config, Editor};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::runtime::Handle;

use assistant::Assistant;
use history::Recall;
use interrupts::Interrupts;
use prompt::{Next, Prompt};

pub struct Options {
    pub language: Language,
    /// Used only on a terminal.
    pub history_file: Option<PathBuf>,
    /// Variables that are set before the first entry.
    pub prelude: Vec<(String, Value)>,
    /// Shown in the prompt, such as `sim`.
    pub badges: Vec<String>,
    /// Takes the frontend's live display off the screen, before an outcome is printed.
    pub clear_progress: Box<dyn Fn() + Send>,
}

/// Reads entries until the input ends. It blocks, so it needs a thread outside the runtime.
///
/// Piped input gets no prompts, and an error at the end if any entry failed.
pub fn run(dispatcher: Arc<Dispatcher>, bundle: Bundle, options: Options, runtime: Handle) -> Result<()> {
    let _interrupts = Interrupts::forward(&dispatcher, &runtime)?;
    let mut prompt = Prompt::new(&dispatcher, &bundle, &options, &runtime)?;
    match std::io::stdin().is_terminal() {
        true => converse(&mut prompt, &dispatcher, &options, &runtime),
        false => follow_pipe(&mut prompt, &dispatcher, options.language, &runtime),
    }
}

fn converse(
    prompt: &mut Prompt,
    dispatcher: &Arc<Dispatcher>,
    options: &Options,
    runtime: &Handle,
) -> Result<()> {
    let broken = |cause| Error::failed(format!("cannot read from the terminal: {cause}"));
    let colour = if console::colors_enabled() { ColorMode::Enabled } else { ColorMode::Disabled };
    let config =
        Config::builder().completion_type(CompletionType::List).color_mode(colour).history_ignore_space(true);
    let config = config.max_history_size(history::MOST_ENTRIES).map_err(broken)?.build();
    let mut editor =
        Editor::with_history(config.clone(), rustyline::history::FileHistory::with_config(&config))
            .map_err(broken)?;
    let mut recall = Recall::load(editor.history_mut(), options, config);

    let badge =
        if options.badges.is_empty() { String::new() } else { format!(" ({})", options.badges.join(", ")) };
    let label = format!("{}{badge}> ", options.language.extension());
    eprintln!("Tab completes, :help explains, and Ctrl-D leaves.");
    let outcome = loop {
        editor.set_helper(Some(Assistant::new(dispatcher.registry(), options.language, prompt.names())));
        let entry = match editor.readline(&label) {
            Ok(entry) => entry,
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => break Ok(()),
            Err(cause) => break Err(broken(cause)),
        };
        let next = prompt.enter(&entry);
        recall.add(editor.history_mut(), entry, dispatcher.redactor());
        runtime.block_on(dispatcher.resume());
        if next == Next::Leave {
            break Ok(());
        }
    };
    if let Err(error) = recall.save(dispatcher.redactor()) {
        prompt::report(&error);
    }
    outcome
}

fn follow_pipe(
    prompt: &mut Prompt,
    dispatcher: &Dispatcher,
    language: Language,
    runtime: &Handle,
) -> Result<()> {
    // What is piped in is a script, and has the limit of one.
    let mut lines = BufReader::new(tokio::io::stdin().take(LARGEST_SCRIPT as u64 + 1)).lines();
    let mut entry = String::new();
    loop {
        let line = async {
            lines.next_line().await.map_err(|cause| Error::invalid(format!("cannot read the input: {cause}")))
        };
        let line = runtime.block_on(dispatcher.unless_cancelled(line))?;
        if lines.get_ref().get_ref().limit() == 0 {
            return Err(Error::invalid(format!(
                "the input is over the limit of {} MiB",
                LARGEST_SCRIPT >> 20
            )));
        }
        let Some(line) = line else {
            prompt.enter(&entry);
            break;
        };
        entry.push_str(line.trim_start_matches('\u{feff}'));
        if is_unfinished(language, &entry) {
            entry.push('\n');
        } else if prompt.enter(&std::mem::take(&mut entry)) == Next::Leave {
            break;
        }
        dispatcher.check_cancelled()?;
    }
    match prompt.failures() {
        0 => Ok(()),
        1 => Err(Error::failed("an entry failed")),
        count => Err(Error::failed(format!("{count} entries failed"))),
    }
}

fn is_unfinished(language: Language, entry: &str) -> bool {
    prompt::command(entry).is_none() && Session::is_unfinished(language, entry)
}
