//! Runs parsed commands.

use std::sync::atomic::Ordering;

use futures::FutureExt;
use futures::future::BoxFuture;

use super::super::programs;
use super::pattern::Pattern;
use super::syntax::{AndOr, Body, Command, List, Pipeline, Redirect, When, Word};
use super::{Flow, Jump, Shell, Stream};

const MAX_DEPTH: usize = 64;
const MAX_STEPS: u32 = 100_000;

impl Shell<'_> {
    /// Counts a step that may recurse, and stops a script that does not end.
    fn descend(&mut self) -> Flow<()> {
        self.depth += 1;
        let endless = self.depth > MAX_DEPTH || self.steps.fetch_add(1, Ordering::Relaxed) > MAX_STEPS;
        if endless { Err(Jump::Runaway) } else { Ok(()) }
    }

    pub(super) fn list<'s>(&'s mut self, list: &'s List) -> BoxFuture<'s, Flow> {
        Box::pin(async move {
            let mut status = 0;
            for and_or in list {
                status = self.and_or(and_or).await?;
            }
            Ok(status)
        })
    }

    async fn and_or(&mut self, AndOr(steps): &AndOr) -> Flow {
        for (index, (when, pipeline)) in steps.iter().enumerate() {
            if matches!((when, self.status), (When::Succeeded, 1..) | (When::Failed, 0)) {
                continue;
            }
            let outer = self.tested;
            self.tested |= pipeline.negated || index + 1 < steps.len();
            let outcome = self.pipeline(pipeline).await;
            self.tested = outer;
            self.status = if pipeline.negated { u8::from(outcome? == 0) } else { outcome? };
        }
        Ok(self.status)
    }

    /// The commands of a pipeline run one after the other, each to its end.
    async fn pipeline(&mut self, Pipeline { commands, .. }: &Pipeline) -> Flow {
        if let [command] = commands.as_slice() {
            return self.command(command).await;
        }
        let (mut status, mut input) = (0, None);
        for (index, command) in commands.iter().enumerate() {
            let mut stage = Box::new(self.subshell());
            stage.streams.extend(input.take().map(|pipe| (0, pipe)));
            if index + 1 < commands.len() {
                stage.streams.insert(1, input.insert(Stream::pipe("".into())).clone());
            }
            let outcome = stage.command(command).await;
            let latest = stage.exit(outcome).await?;
            if latest != 0 || !self.flags.contains(&'P') {
                status = latest;
            }
        }
        self.checked(status)
    }

    /// Applies `set -e`.
    fn checked(&self, status: u8) -> Flow {
        if status != 0 && !self.tested && self.flags.contains(&'e') {
            Err(Jump::Exit(status))
        } else {
            Ok(status)
        }
    }

    async fn holds(&mut self, condition: &List) -> Flow<bool> {
        let outer = std::mem::replace(&mut self.tested, true);
        let outcome = self.list(condition).await;
        self.tested = outer;
        Ok(outcome? == 0)
    }

    fn command<'s>(&'s mut self, command: &'s Command) -> BoxFuture<'s, Flow> {
        Box::pin(async move {
            self.descend()?;
            let outcome = self.redirected(command).await;
            self.depth -= 1;
            outcome
        })
    }

    async fn redirected(&mut self, Command { body, redirects }: &Command) -> Flow {
        self.substitution_status = 0;
        let argv = match body {
            Body::Simple { words, .. } => self.fields(words).await?,
            _ => Vec::new(),
        };
        let saved: Vec<_> = redirects.iter().map(|it| (it.fd, self.streams.get(&it.fd).cloned())).collect();
        let outcome = match self.open_all(redirects).boxed().await? {
            true => self.body(body, &argv).boxed().await,
            false if argv.first().is_some_and(|name| name == "exec" || name == ":") => Err(Jump::Exit(2)),
            false => self.checked(2),
        };
        if argv != ["exec"] {
            for (fd, stream) in saved {
                self.streams.remove(&fd);
                self.streams.extend(stream.map(|stream| (fd, stream)));
            }
        }
        outcome
    }

    async fn open_all(&mut self, redirects: &[Redirect]) -> Flow<bool> {
        for redirect in redirects {
            if !self.open(redirect).await? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    async fn body(&mut self, body: &Body, argv: &[String]) -> Flow {
        match body {
            Body::Simple { assignments, .. } => {
                let status = self.simple(assignments, argv).await?;
                self.checked(status)
            }
            Body::Group(list) => self.list(list).await,
            Body::Subshell(list) => self.checked(self.subshell().run_list(list).await?),
            Body::If { branches, otherwise } => {
                for (condition, branch) in branches {
                    if self.holds(condition).await? {
                        return self.list(branch).await;
                    }
                }
                self.list(otherwise).await
            }
            Body::For { name, words, body } => {
                let items = match words {
                    Some(words) => self.fields(words).await?,
                    None => self.arguments[1..].to_vec(),
                };
                let mut status = 0;
                for item in items {
                    self.assign(name, &item);
                    if !self.iterate(body, &mut status).await? {
                        break;
                    }
                }
                Ok(status)
            }
            Body::While { until, condition, body } => {
                let mut status = 0;
                while self.holds(condition).await? != *until && self.iterate(body, &mut status).await? {}
                Ok(status)
            }
            Body::Case { word, arms } => {
                let subject = self.expand(word).await?.text;
                for (patterns, arm) in arms {
                    for pattern in patterns {
                        if Pattern::new(&self.expand(pattern).await?.pattern).matches(&subject) {
                            return self.list(arm).await;
                        }
                    }
                }
                Ok(0)
            }
            Body::Function { name, body } => {
                self.functions.insert(name.clone(), body.clone());
                Ok(0)
            }
        }
    }

    /// Runs a list as the whole life of this process.
    pub(super) async fn run_list(&mut self, list: &List) -> Flow {
        let outcome = self.list(list).await;
        self.exit(outcome).await
    }

    /// Runs a loop's body once, and says whether to go on.
    async fn iterate(&mut self, body: &List, status: &mut u8) -> Flow<bool> {
        self.descend()?;
        self.depth -= 1;
        let outcome = self.list(body).await;
        *status = *outcome.as_ref().unwrap_or(&0);
        match outcome {
            Ok(_) | Err(Jump::Continue) => Ok(true),
            Err(Jump::Break) => Ok(false),
            Err(jump) => Err(jump),
        }
    }

    async fn simple(&mut self, assignments: &[(String, Word)], argv: &[String]) -> Flow {
        let mark = self.hidden.len();
        for (name, word) in assignments {
            let value = self.expand(word).await?.text;
            if argv.is_empty() {
                self.assign(name, &value);
            } else {
                self.hide(name);
                self.export(name, &value);
            }
        }
        let Some(name) = argv.first() else { return Ok(self.substitution_status) };
        let outcome = match self.functions.get(name).cloned() {
            Some(function) => self.call(&function, argv).await,
            None => self.execute(argv).await,
        };
        if !assignments.is_empty() {
            self.unhide(mark);
        }
        outcome
    }

    async fn call(&mut self, function: &Command, argv: &[String]) -> Flow {
        let mark = self.hidden.len();
        let outer: Vec<String> = self.arguments.splice(1.., argv[1..].iter().cloned()).collect();
        let outcome = self.command(function).await;
        self.arguments.splice(1.., outer);
        self.unhide(mark);
        match outcome {
            Err(Jump::Return(status)) => Ok(status),
            other => other,
        }
    }

    pub(super) fn hide(&mut self, name: &str) {
        self.hidden.push((name.into(), self.variables.get(name).cloned()));
    }

    fn unhide(&mut self, mark: usize) {
        for (name, variable) in self.hidden.drain(mark..).rev() {
            self.variables.remove(&name);
            self.variables.extend(variable.map(|variable| (name, variable)));
        }
    }

    /// Runs a builtin or a program.
    pub fn execute<'s>(&'s mut self, argv: &'s [String]) -> BoxFuture<'s, Flow> {
        Box::pin(async move {
            let Some((name, args)) = argv.split_first() else { return Ok(0) };
            self.descend()?;
            let outcome = match self.builtin(name, args).boxed().await {
                Ok(Some(status)) => Ok(status),
                Ok(None) => programs::run(self, argv).boxed().await,
                Err(jump) => Err(jump),
            };
            self.depth -= 1;
            outcome
        })
    }
}
