//! Errors as people read them: cause, place, excerpt and remedy.

use std::fmt::Write;

use khost_host::{Error, ErrorKind, Location};
use miette::{GraphicalReportHandler, GraphicalTheme, LabeledSpan, MietteDiagnostic, NamedSource, Report};

use crate::library::BUNDLED;

const MOST_CALLERS: usize = 5;
const MOST_RELATED: usize = 50;
/// An excerpt of generated text, all on one line, would bury the message.
const LONGEST_EXCERPT_LINE: usize = 400;

/// The text has no final newline.
pub fn render(error: &Error, colour: bool) -> String {
    let theme = if colour { GraphicalTheme::unicode() } else { GraphicalTheme::unicode_nocolor() };
    let handler = GraphicalReportHandler::new_themed(theme).with_wrap_lines(false).with_context_lines(1);
    let mut blocks = vec![block(&handler, error, 1)];
    let mut related = Vec::new();
    fold_related(error, &mut related);
    blocks.extend(related.iter().take(MOST_RELATED).map(|(error, times)| block(&handler, error, *times)));
    if related.len() > MOST_RELATED {
        blocks.push(format!("  and {} more", related.len() - MOST_RELATED));
    }
    blocks.join("\n\n")
}

/// Collects the innermost failures, with a count of those that say the same of the same place.
fn fold_related<'a>(error: &'a Error, folded: &mut Vec<(&'a Error, usize)>) {
    let key = |error: &'a Error| (&error.message, &error.remedy, error.trace.first().map(place));
    for error in &error.related {
        if !error.related.is_empty() {
            fold_related(error, folded);
        } else if let Some((_, times)) = folded.iter_mut().find(|(earlier, _)| key(earlier) == key(error)) {
            *times += 1;
        } else {
            folded.push((error, 1));
        }
    }
}

fn place(location: &Location) -> String {
    format!("{}:{}", location.file, location.line)
}

fn block(handler: &GraphicalReportHandler, error: &Error, times: usize) -> String {
    let repeats = if times > 1 { format!(" ({times} times)") } else { String::new() };
    let mut diagnostic = MietteDiagnostic::new(format!("{}{repeats}", error.message));
    diagnostic.help.clone_from(&error.remedy);

    // The text of a bundled script tells its user nothing, so the excerpt is of the user's own.
    let is_own = |location: &&Location| !location.file.starts_with(BUNDLED);
    let wants_excerpt = error.related.is_empty() && error.kind != ErrorKind::Cancelled;
    let shown = error.trace.iter().find(is_own).filter(|_| wants_excerpt);
    let excerpt = shown.and_then(|location| Some((location, span(location)?)));
    let report = match excerpt {
        Some((location, span)) => Report::new(diagnostic.with_label(span))
            .with_source_code(NamedSource::new(&location.file, location.source.to_string())),
        None => Report::new(diagnostic),
    };
    let mut text = String::new();
    if handler.render_report(&mut text, report.as_ref()).is_err() {
        text.clone_from(&error.message);
    }
    let mut text = text.trim_matches('\n').to_owned();

    let is_new = |location: &&Location| excerpt_is_of(shown, location).is_none_or(|at| span(at).is_none());
    if let Some(first) = error.trace.first().filter(is_new) {
        let _ = write!(text, "\n  at {}", place(first));
    }
    let mut callers: Vec<String> = Vec::new();
    for caller in error.trace.iter().skip(1).filter(is_own).filter(is_new).map(place) {
        if callers.len() < MOST_CALLERS && !callers.contains(&caller) {
            let _ = write!(text, "\n  called from {caller}");
            callers.push(caller);
        }
    }
    text
}

fn excerpt_is_of<'a>(shown: Option<&'a Location>, location: &Location) -> Option<&'a Location> {
    shown.filter(|shown| (&shown.file, shown.line) == (&location.file, location.line))
}

/// The word at the column, or the whole line when there is no column.
fn span(location: &Location) -> Option<LabeledSpan> {
    let mut lines = location.source.split_inclusive('\n');
    let line_start: usize = lines.by_ref().take(location.line.checked_sub(1)?).map(str::len).sum();
    let line = lines.next()?.trim_end();
    if line.len() > LONGEST_EXCERPT_LINE {
        return None;
    }
    let (start, length) = match location.column {
        Some(column) => {
            let (start, first) =
                line.char_indices().nth(column.saturating_sub(1)).or(line.char_indices().last())?;
            let word = line[start..].find(|next: char| !next.is_ascii_alphanumeric() && next != '_');
            (start, word.unwrap_or(line.len() - start).max(first.len_utf8()))
        }
        None => (line.len() - line.trim_start().len(), line.trim_start().len()),
    };
    Some(LabeledSpan::new_primary_with_span(None, (line_start + start, length)))
}
