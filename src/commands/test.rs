//! `test`: finds test files, and runs each test on a simulator of its own.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use console::style;
use khost_engines::Script;
use khost_host::testing::{Recorder, options};
use khost_host::{Dispatcher, Env, Error, ErrorKind, Identity, Mode, Registry, Result, RunOptions};

use super::job::supervise;
use crate::testing::{self, Bench};
use crate::{bundle, terminal};

#[derive(Default)]
struct Tally {
    passed: usize,
    failed: usize,
}

impl Tally {
    fn add(&mut self, title: &str, outcome: Result<()>, printed: &[String]) -> Result<()> {
        match outcome {
            Ok(()) => {
                self.passed += 1;
                terminal::print(format!("{}   {title}", style("ok").green()));
            }
            Err(error) if error.kind == ErrorKind::Cancelled => return Err(error),
            Err(error) => {
                self.failed += 1;
                terminal::print(format!("{} {title}", style("FAIL").red().bold()));
                printed.iter().for_each(|line| terminal::print(format!("  {line}")));
                terminal::print(khost_engines::render(&error, console::colors_enabled()));
            }
        }
        Ok(())
    }
}

pub async fn test(env: &Env, path: &Path, filter: Option<&str>) -> Result<()> {
    let registry = testing::registry(env, None)?;
    let files = test_files(path)?;
    // All are loaded first, since each test runs in the folder of its file.
    let scripts: Vec<Result<Script>> = files.iter().map(|file| load(file, &registry)).collect();
    let mut tally = Tally::default();
    for (file, script) in files.iter().zip(scripts) {
        let file = file.strip_prefix(".").unwrap_or(file).display().to_string();
        let script = match script {
            Ok(script) => script,
            Err(error) => {
                tally.add(&file, Err(error), &[])?;
                continue;
            }
        };
        let names = script.tests()?;
        let tests = if names.is_empty() { vec![None] } else { names.into_iter().map(Some).collect() };
        for test in tests {
            let title = test.map_or_else(|| file.clone(), |test| format!("{file}::{test}"));
            if filter.is_none_or(|filter| title.contains(filter)) {
                let recorder = Arc::new(Recorder::default());
                let outcome = run(env, &script, test, recorder.clone()).await;
                tally.add(&title, outcome, &recorder.printed())?;
            }
        }
    }
    match tally {
        Tally { passed: 0, failed: 0 } => {
            let matching = filter.map(|filter| format!(" that match `{filter}`")).unwrap_or_default();
            Err(Error::invalid(format!("there are no tests{matching} in {}", path.display()))
                .remedy("tests are in files named *_test.rhai or *_test.lua"))
        }
        Tally { passed, failed: 0 } => {
            terminal::print(format!("\n{passed} passed (simulated)."));
            Ok(())
        }
        Tally { passed, failed } => Err(Error::failed(format!("{failed} failed, {passed} passed"))),
    }
}

/// In order of path. Hidden folders and links to folders are not entered.
fn test_files(path: &Path) -> Result<Vec<PathBuf>> {
    if path.is_file() {
        return Ok(Vec::from_iter(testing::is_test_file(path).then(|| path.to_owned())));
    }
    let unreadable = |cause| Error::invalid(format!("cannot read {}: {cause}", path.display()));
    let mut found = Vec::new();
    for entry in std::fs::read_dir(path).map_err(unreadable)? {
        let entry = entry.map_err(unreadable)?;
        let is_hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
        if !is_hidden && (entry.file_type().map_err(unreadable)?.is_dir() || entry.path().is_file()) {
            found.extend(test_files(&entry.path())?);
        }
    }
    found.sort();
    Ok(found)
}

fn load(file: &Path, registry: &Registry) -> Result<Script> {
    let script = bundle::load(&file.to_string_lossy())?;
    script.check(registry)?;
    script.tests()?;
    Ok(script)
}

async fn run(env: &Env, script: &Script, test: Option<&str>, recorder: Arc<Recorder>) -> Result<()> {
    let folder = script.origin().path().parent().unwrap_or(Path::new("."));
    std::env::set_current_dir(folder)
        .map_err(|cause| Error::failed(format!("cannot enter {}: {cause}", folder.display())))?;
    let bench = Arc::new(Bench::start(env).await?);
    let registry = testing::registry(&bench.world.env, Some(&bench))?;
    let options = RunOptions {
        identity: Identity::new(script.stem(), None)?,
        modules: Some(script.modules(&registry)),
        ..options(Mode::Apply, &bench.world.state, bench.world.env.clone())
    };
    let dispatcher = Dispatcher::new(Arc::new(registry), recorder, options);
    supervise(&dispatcher, script.run_test(&dispatcher, test)).await
}
