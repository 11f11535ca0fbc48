//! The terminal as a run's frontend: progress, questions, and the closing summary.

pub mod summary;
mod timeline;

use std::collections::HashSet;
use std::fmt::Display;
use std::io::{IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use console::{StyledObject, Term, style};
use indicatif::{ProgressBar, ProgressStyle};
use khost_host::{Action, Change, Error, Event, Frontend, Result, SpanKind};
use parking_lot::Mutex;

pub use timeline::Timeline;

const REDRAW: Duration = Duration::from_millis(100);
/// How often a log that is not a terminal hears what a quiet run is waiting for.
const HEARTBEAT: Duration = Duration::from_secs(20);

/// Writes a line to stdout. A reader that has gone away must not stop a run halfway.
pub fn print(line: impl Display) {
    writeln!(std::io::stdout(), "{line}").ok();
}

/// Writes a line to stderr.
pub fn note(line: impl Display) {
    writeln!(std::io::stderr(), "{line}").ok();
}

pub fn print_table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) {
    let rows: Vec<[String; N]> = std::iter::once(header.map(String::from)).chain(rows).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].len()).max().unwrap_or(0));
    for row in &rows {
        let cells: Vec<String> =
            row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        print(cells.join("  ").trim_end());
    }
}

fn styled_change(change: &Change) -> StyledObject<String> {
    match change.action {
        Action::Create => style(format!("  + {change}")).green(),
        Action::Update => style(format!("  ~ {change}")).yellow(),
        Action::Delete => style(format!("  - {change}")).red(),
    }
}

#[derive(Clone, Copy)]
pub struct Options {
    pub yes: bool,
    /// Keeps stdout for the JSON result.
    pub json: bool,
    /// A plan lists its changes at the end instead.
    pub show_changes: bool,
}

pub struct Terminal {
    options: Options,
    /// The live part of the display. It is hidden when stderr is not a terminal.
    bar: ProgressBar,
    timeline: Mutex<Timeline>,
    shown: Mutex<HashSet<(Action, String, String)>>,
    last_line: Mutex<Instant>,
    asking: AtomicBool,
}

impl Terminal {
    pub fn start(options: Options) -> Arc<Self> {
        let plain = ProgressStyle::with_template("{msg}").expect("the template is valid");
        let terminal = Arc::new(Self {
            options,
            bar: ProgressBar::new_spinner().with_style(plain),
            timeline: Mutex::default(),
            shown: Mutex::default(),
            last_line: Mutex::new(Instant::now()),
            asking: AtomicBool::new(false),
        });
        tokio::spawn(keep_drawn(Arc::downgrade(&terminal)));
        terminal
    }

    /// Clears the live display, for good.
    pub fn finish(&self) -> Timeline {
        self.bar.finish_and_clear();
        std::mem::take(&mut self.timeline.lock())
    }

    fn line(&self, line: impl Display) {
        *self.last_line.lock() = Instant::now();
        self.bar.suspend(|| note(line));
    }

    fn draw(&self, frame: usize) {
        if self.asking.load(Ordering::Relaxed) {
            return;
        }
        let activity = self.timeline.lock().activity();
        if !self.bar.is_hidden() {
            let spinner = style(['⠋', '⠙', '⠸', '⠴', '⠦', '⠇'][frame % 6]).for_stderr().cyan();
            let width = usize::from(Term::stderr().size().1).saturating_sub(3);
            let lines: Vec<String> = activity
                .iter()
                .map(|line| format!("{spinner} {}", console::truncate_str(line, width, "…")))
                .collect();
            self.bar.set_message(lines.join("\n"));
        } else if self.last_line.lock().elapsed() > HEARTBEAT {
            activity.iter().for_each(|line| self.line(format!("  ... {line}")));
        }
    }

    /// Keeps the live display off the screen while the operator types.
    fn ask<T>(&self, question: impl FnOnce() -> T) -> T {
        self.asking.store(true, Ordering::Relaxed);
        self.bar.set_message("");
        self.bar.suspend(|| ());
        let answer = question();
        self.asking.store(false, Ordering::Relaxed);
        answer
    }
}

async fn keep_drawn(terminal: Weak<Terminal>) {
    for frame in 0.. {
        tokio::time::sleep(REDRAW).await;
        match terminal.upgrade() {
            Some(terminal) if !terminal.bar.is_finished() => terminal.draw(frame),
            _ => break,
        }
    }
}

fn is_attended() -> bool {
    std::io::stdin().is_terminal() && std::io::stderr().is_terminal()
}

/// What the operator types, unseen, or nothing when nobody is there.
pub fn read_secret(prompt: &str) -> Option<String> {
    is_attended().then(|| {
        note(prompt);
        Term::stderr().read_secure_line().ok()
    })?
}

impl Frontend for Terminal {
    fn event(&self, event: Event) {
        match event {
            Event::Started { span, parent, kind, title } => {
                if kind == SpanKind::Step && self.bar.is_hidden() {
                    self.line(format!("> {title}"));
                }
                self.timeline.lock().start(span, parent, kind, title);
            }
            Event::Status { span, text } => self.timeline.lock().set_status(span, text),
            Event::Ended { span, ok } => {
                let Some((title, took)) = self.timeline.lock().end(span) else { return };
                let mark = if ok { style("✓").green() } else { style("✗").red() };
                let took = style(timeline::brief(took)).for_stderr().dim();
                self.line(format!("{} {title} {took}", mark.for_stderr()));
            }
            Event::Changed(change) => {
                if self.options.show_changes && self.shown.lock().insert(change.key()) {
                    self.line(styled_change(&change).for_stderr());
                }
            }
            Event::Print(text) if self.options.json => self.line(text),
            Event::Print(text) => self.bar.suspend(|| print(text)),
            Event::Log(text) => self.line(format!("  {text}")),
            Event::Warning(text) => {
                self.line(format!("{} {text}", style("warning:").for_stderr().yellow().bold()))
            }
        }
    }

    fn confirm(&self, changes: &[Change]) -> Result<()> {
        if self.options.yes {
            return Ok(());
        }
        if !is_attended() {
            let listed: String = changes.iter().map(|change| format!("\n  {change}")).collect();
            return Err(Error::refused(format!(
                "this needs your consent, and there is no terminal to ask on:{listed}"
            ))
            .remedy("add --yes to agree"));
        }
        let answer = self.ask(|| {
            note("\nThis cannot be undone:");
            changes.iter().for_each(|change| note(styled_change(change).for_stderr()));
            note("Type yes to go ahead:");
            std::io::stdin().lines().next()
        });
        match answer {
            Some(Ok(answer)) if answer.trim().eq_ignore_ascii_case("yes") => Ok(()),
            _ => Err(Error::refused("not confirmed, so that was not deleted")),
        }
    }

    fn ask_secret(&self, prompt: &str) -> Option<String> {
        self.ask(|| read_secret(prompt))
    }
}
