//! Programs that run other programs, or wait.

use std::time::Duration;

use futures::future::{Either, select};

use super::super::Sudo;
use super::super::fs::{EXECUTE, Errno, ROOT, split};
use super::super::shell::{Jump, Shell, Stream};
use super::{Options, Ran, Stop, fail, k3s};
use crate::web::rke2_releases;

const SUDO_ATTEMPTS: usize = 3;

/// Runs a command in a process of its own.
async fn spawn(mut child: Shell<'_>, argv: &[String]) -> Ran {
    match child.execute(argv).await {
        Err(Jump::Exit(status)) => Ok(status),
        outcome => Ok(outcome?),
    }
}

async fn run_script(shell: &Shell<'_>, script: &str, flags: &str, arguments: Vec<String>) -> Ran {
    // The real installer is beyond the shell, so it is recognised by its variables.
    if script == rke2_releases::INSTALLER || script.contains("INSTALL_RKE2_TAR_PREFIX") {
        return super::rke2::install(shell).await;
    }
    if k3s::is_installer(shell, script).await? {
        return k3s::install(shell, &arguments[1..]).await;
    }
    Ok(Box::pin(shell.child().run(script, flags, arguments)).await?)
}

/// Runs a file on the node's disk.
pub async fn run_file(shell: &Shell<'_>, path: &str, args: &[String]) -> Ran {
    let opened = shell.system(|system| {
        if !system.fs().stat(&shell.actor, path, true)?.permits(&shell.actor.user, EXECUTE) {
            return Err(Errno::Denied);
        }
        let canonical = system.fs().resolve(&shell.actor, path, true)?;
        Ok((system.fs().read(&shell.actor, path)?, system.machine().k3s_release(&canonical)))
    });
    let (content, release) = opened.await?.or_else(|error| fail(126, format!("sh: {path}: {error}")))?;
    if let Some(release) = release {
        return k3s::k3s(shell, split(path).1, &release, args).await;
    }
    let script = content.text().unwrap_or_else(|_| "#!".into());
    let first_line = script.lines().next().unwrap_or_default();
    let mut interpreter = first_line
        .split([' ', '/'])
        .skip_while(|word| !["sh", "bash", "k3s-install", "rke2-install"].contains(word));
    let flags = match interpreter.next() {
        Some(_) => interpreter.next().unwrap_or_default(),
        None if split(path).1 == "k3s" => return fail(126, format!("sh: {path}: Exec format error")),
        None if first_line.starts_with("#!") || script.contains('\0') => return Err(Stop::NotModelled),
        None => "",
    };
    run_script(shell, &script, flags, [&[path.to_owned()], args].concat()).await
}

pub async fn sh(shell: &Shell<'_>, args: &[String]) -> Ran {
    let options = Options::parse("+c s e u x l o=", args)?;
    let letters = ["e", "u"].into_iter().filter(|letter| options.has(letter));
    let flags: String = letters.chain((options.value("o") == Some("pipefail")).then_some("P")).collect();
    let skip_dash = usize::from(options.operands.first() == Some(&"-"));
    let (script, mut arguments) = match options.operands.as_slice() {
        [script, ..] if options.has("c") => {
            let arguments = Some(options.command(1)).filter(|given| !given.is_empty());
            return Ok(
                Box::pin(shell.child().run(script, &flags, arguments.unwrap_or(vec!["sh".into()]))).await?
            );
        }
        [path, ..] if !options.has("s") && skip_dash == 0 => {
            let read = shell.system(|system| system.fs().read(&shell.actor, path)?.text()).await?;
            (read.or_else(|error| fail(2, format!("sh: cannot open {path}: {error}")))?, Vec::new())
        }
        _ => (shell.read_input(u64::MAX).await?.text()?, vec!["sh".into()]),
    };
    arguments.extend(options.command(skip_dash));
    run_script(shell, &script, &flags, arguments).await
}

/// Exports the leading `NAME=value` words, and gives the rest.
fn export_leading(child: &mut Shell, mut words: Vec<String>) -> Vec<String> {
    let assignments = words.iter().map_while(|word| word.split_once('='));
    let count = assignments.inspect(|(name, value)| child.export(name, value)).count();
    words.split_off(count)
}

pub async fn env(shell: &Shell<'_>, args: &[String]) -> Ran {
    let options = Options::parse("+i", args)?;
    let mut child = shell.child();
    if options.has("i") {
        child.clear_environment();
    }
    let command = export_leading(&mut child, options.command(0));
    if command.is_empty() {
        let lines = child.environment().into_iter().map(|(name, value)| format!("{name}={value}\n"));
        return Ok(shell.print(lines.collect::<String>()).await?);
    }
    spawn(child, &command).await
}

/// Nothing is remembered between runs, as when each has `-k`.
pub async fn sudo(shell: &Shell<'_>, args: &[String]) -> Ran {
    let options = Options::parse("+n S k v H E p= u=", args)?;
    let (caller, target) = (shell.actor.user.as_str(), options.value("u").unwrap_or(ROOT));
    let policy = shell.system(|system| {
        let machine = system.machine();
        let rule = match machine.users.get(caller) {
            _ if caller == ROOT => Sudo::Passwordless,
            Some(user) if user.may_sudo => machine.sudo.clone(),
            _ => Sudo::Forbidden,
        };
        (rule, machine.users.get(target).map(|user| user.home.clone()))
    });
    let (rule, Some(home)) = policy.await? else { return fail(1, format!("sudo: unknown user {target}")) };
    match rule {
        Sudo::Passwordless => {}
        _ if options.has("n") => return fail(1, "sudo: a password is required"),
        Sudo::Forbidden => return fail(1, format!("{caller} is not in the sudoers file.")),
        Sudo::Password(password) => ask_password(shell, &options, &password).await?,
    }
    let mut child = shell.child();
    child.become_user(target, &home);
    child.actor.umask |= 0o022;
    child.export("SUDO_USER", caller);
    for (name, value) in shell.environment().iter().filter(|_| options.has("E")) {
        child.export(name, value);
    }
    let command = export_leading(&mut child, options.command(0));
    spawn(child, &command).await
}

async fn ask_password(shell: &Shell<'_>, options: &Options<'_>, password: &str) -> Ran<()> {
    if !options.has("S") {
        return fail(1, "sudo: a terminal is required to read the password\nsudo: a password is required");
    }
    let usual_prompt = format!("[sudo] password for {}: ", shell.actor.user);
    for attempt in 0..SUDO_ATTEMPTS {
        let retry = if attempt == 0 { "" } else { "Sorry, try again.\n" };
        shell.write(2, &format!("{retry}{}", options.value("p").unwrap_or(&usual_prompt)).into()).await?;
        match (shell.read_line().await.as_str(), attempt) {
            ("", 0) => return fail(1, "sudo: no password was provided\nsudo: a password is required"),
            ("", _) => {
                return fail(
                    1,
                    format!("sudo: no password was provided\nsudo: {attempt} incorrect password attempt"),
                );
            }
            (line, _) if line.trim_end_matches('\n') == password => return Ok(()),
            _ => {}
        }
    }
    fail(1, format!("sudo: {SUDO_ATTEMPTS} incorrect password attempts"))
}

fn duration(text: &str) -> Ran<Duration> {
    let units = [('m', 60.0), ('h', 3600.0), ('s', 1.0)];
    let suffixed = units.into_iter().find_map(|(suffix, unit)| Some((text.strip_suffix(suffix)?, unit)));
    let (number, unit) = suffixed.unwrap_or((text, 1.0));
    let length = number.parse().ok().and_then(|number: f64| Duration::try_from_secs_f64(number * unit).ok());
    length.ok_or(Stop::NotModelled)
}

pub async fn sleep(shell: &Shell<'_>, args: &[String]) -> Ran {
    let [length] = args else { return Err(Stop::NotModelled) };
    shell.context.sleep(duration(length)?).await;
    Ok(0)
}

/// The outcome of `work`, unless `limit` passes first.
async fn within<T>(shell: &Shell<'_>, limit: Option<Duration>, work: impl Future<Output = T>) -> Option<T> {
    let Some(limit) = limit else { return Some(work.await) };
    match select(Box::pin(work), shell.context.sleep(limit)).await {
        Either::Left((outcome, _)) => Some(outcome),
        Either::Right(_) => None,
    }
}

pub async fn timeout(shell: &Shell<'_>, args: &[String]) -> Ran {
    let options = Options::parse("+k|kill-after= s|signal= foreground", args)?;
    let limit = duration(options.operands.first().ok_or(Stop::NotModelled)?)?;
    let limit = Some(limit).filter(|limit| !limit.is_zero());
    within(shell, limit, spawn(shell.child(), &options.command(1))).await.unwrap_or(Ok(124))
}

pub async fn flock(shell: &Shell<'_>, args: &[String]) -> Ran {
    let options = Options::parse("+x|e o|close n|nonblock w|wait|timeout= E=", args)?;
    let (stream, command) = match options.operands.as_slice() {
        [fd] => (fd.parse().ok().and_then(|fd| shell.streams.get(&fd)).cloned(), Vec::new()),
        [path, rest @ ..] => {
            let opened = shell.open_for_lock(path).await?;
            let stream =
                opened.or_else(|error| fail(66, format!("flock: cannot open lock file {path}: {error}")))?;
            let through_shell = (rest.first() == Some(&"-c")).then(|| "sh".to_owned());
            (Some(stream), through_shell.into_iter().chain(options.command(1)).collect())
        }
        [] => return Err(Stop::NotModelled),
    };
    let Some(Stream::File(file)) = stream else { return fail(65, "flock: Bad file descriptor") };
    if file.lock.lock().is_none() {
        let lock =
            shell.system(|it| it.machine().file_locks.entry(file.path.clone()).or_default().clone()).await?;
        let patience = if options.has("n") { Some("0") } else { options.value("w") };
        let Some(guard) = within(shell, patience.map(duration).transpose()?, lock.lock_owned()).await else {
            return Ok(options.number("E")?.unwrap_or(1));
        };
        *file.lock.lock() = Some(guard);
    }
    spawn(shell.child(), &command).await
}
