//! The steps and calls of a run, with their times: the source of the live display, the slowest steps and traces.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

use khost_host::{Result, SpanId, SpanKind, files};
use serde_json::json;

const MOST_LINES: usize = 8;

struct Span {
    parent: Option<SpanId>,
    kind: SpanKind,
    title: String,
    status: Option<String>,
    started: Instant,
}

#[derive(Default)]
pub struct Timeline {
    open: BTreeMap<SpanId, Span>,
    ended: Vec<(Span, Duration)>,
}

pub fn brief(time: Duration) -> String {
    match time.as_secs() {
        0..60 => format!("{:.1}s", time.as_secs_f64()),
        seconds => format!("{}m {:02}s", seconds / 60, seconds % 60),
    }
}

impl Timeline {
    pub fn start(&mut self, id: SpanId, parent: Option<SpanId>, kind: SpanKind, title: String) {
        self.open.insert(id, Span { parent, kind, title, status: None, started: Instant::now() });
    }

    pub fn set_status(&mut self, id: SpanId, text: String) {
        if let Some(span) = self.open.get_mut(&id) {
            span.status = text.lines().next().map(Into::into);
        }
    }

    /// Gives the title and time of a step. Calls end quietly.
    pub fn end(&mut self, id: SpanId) -> Option<(String, Duration)> {
        let span = self.open.remove(&id)?;
        let took = span.started.elapsed();
        let step = (span.kind == SpanKind::Step).then(|| (span.title.clone(), took));
        self.ended.push((span, took));
        step
    }

    /// A line for each open step, then one for each of the calls that have run longest.
    pub fn activity(&self) -> Vec<String> {
        let (steps, calls): (Vec<&Span>, Vec<&Span>) =
            self.open.values().partition(|span| span.kind == SpanKind::Step);
        let line = |span: &Span| {
            let indent = if span.parent.is_some() { "  " } else { "" };
            let status = span.status.as_ref().map_or(String::new(), |status| format!(": {status}"));
            format!("{indent}{} ({}){status}", span.title, brief(span.started.elapsed()))
        };
        let mut lines: Vec<String> = steps.into_iter().chain(calls).take(MOST_LINES).map(line).collect();
        if self.open.len() > MOST_LINES {
            lines.push(format!("  and {} more", self.open.len() - MOST_LINES));
        }
        lines
    }

    /// The outermost steps and calls, slowest first.
    pub fn slowest(&self, count: usize) -> Vec<String> {
        let mut outermost: Vec<&(Span, Duration)> =
            self.ended.iter().filter(|(span, _)| span.parent.is_none()).collect();
        outermost.sort_by_key(|(_, took)| std::cmp::Reverse(*took));
        outermost.iter().take(count).map(|(span, took)| format!("{} {}", span.title, brief(*took))).collect()
    }

    /// Writes the Trace Event Format. Spans that overlap go on different tracks, as Perfetto needs.
    pub fn write_trace(&self, path: &Path) -> Result<()> {
        let mut spans: Vec<&(Span, Duration)> = self.ended.iter().collect();
        spans.sort_by_key(|(span, _)| span.started);
        let mut busy_until: Vec<Instant> = Vec::new();
        let mut events = Vec::new();
        for (span, took) in &spans {
            let track = busy_until.iter().position(|end| *end <= span.started).unwrap_or(busy_until.len());
            busy_until.resize(busy_until.len().max(track + 1), span.started);
            busy_until[track] = span.started + *took;
            events.push(json!({
                "name": span.title,
                "cat": if span.kind == SpanKind::Step { "step" } else { "call" },
                "ph": "X",
                "pid": 1,
                "tid": track,
                "ts": (span.started - spans[0].0.started).as_micros() as u64,
                "dur": took.as_micros() as u64,
            }));
        }
        files::write_atomic(path, json!({ "traceEvents": events }).to_string().as_bytes(), 0o644)
    }
}
