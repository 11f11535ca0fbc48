//! `state export` and `import`.

use std::path::{Path, PathBuf};

use khost_host::age::{self, Identity, Lock, Recipient, Sealed};
use khost_host::state::Parcel;
use khost_host::{Env, Error, Result, files};

use super::access::find;
use crate::cli::State;
use crate::terminal;
use crate::world::World;

const PASSPHRASE: &str = "KHOST_PASSPHRASE";

pub fn execute(env: Env, sim: bool, command: State) -> Result<()> {
    let world = World::local(env, sim)?;
    match command {
        State::Export { deployment, recipients, recipient_files, output } => {
            let parcel = Parcel::pack(find(&world, &deployment)?, world.simulated)?;
            let text = age::encrypt(&lock(&world.env, &recipients, &recipient_files)?, &parcel.to_bytes()?)?;
            match output {
                Some(path) => files::write_atomic(&path, text.as_bytes(), 0o600),
                // Unlike progress, this must not be lost unnoticed.
                None => std::io::Write::write_all(&mut std::io::stdout(), text.as_bytes())
                    .map_err(|cause| Error::failed(format!("cannot write the export: {cause}"))),
            }
        }
        State::Import { file, identities, replace } => import(&world, &file, &identities, replace)
            .map_err(|error| error.context(format!("cannot import {}", file.display()))),
    }
}

fn lock(env: &Env, recipients: &[String], recipient_files: &[PathBuf]) -> Result<Lock> {
    if recipients.is_empty() && recipient_files.is_empty() {
        let passphrase = passphrase(env, "Passphrase:")?;
        if passphrase != self::passphrase(env, "The same again:")? {
            return Err(Error::invalid("the two passphrases differ"));
        }
        return Ok(Lock::Passphrase { passphrase, work_factor: age::WORK_FACTOR });
    }
    let mut keys = keys_in(recipient_files, Recipient::parse)?;
    for (index, text) in recipients.iter().enumerate() {
        keys.push(
            Recipient::parse(text.trim())
                .map_err(|error| error.context(format!("recipient {}", index + 1)))?,
        );
    }
    Ok(Lock::Recipients(keys))
}

fn passphrase(env: &Env, prompt: &str) -> Result<String> {
    let given = env.get(PASSPHRASE).map(Into::into).or_else(|| terminal::read_secret(prompt));
    given.filter(|passphrase| !passphrase.is_empty()).ok_or_else(|| {
        Error::invalid("there is no passphrase")
            .remedy(format!("set {PASSPHRASE}, or type one at a terminal"))
    })
}

/// One key a line, among comments. An error gives the line's number and not its text, which may be secret.
fn keys_in<K>(paths: &[PathBuf], parse: fn(&str) -> Result<K>) -> Result<Vec<K>> {
    let mut keys = Vec::new();
    for path in paths {
        let (text, before) = (files::read_text(path)?, keys.len());
        for (number, line) in (1..).zip(text.lines().map(str::trim)) {
            if !line.is_empty() && !line.starts_with('#') {
                keys.push(
                    parse(line).map_err(|error| error.context(format!("{}:{number}", path.display())))?,
                );
            }
        }
        if keys.len() == before {
            return Err(Error::invalid(format!("{} holds no key", path.display())));
        }
    }
    Ok(keys)
}

fn import(world: &World, file: &Path, identities: &[PathBuf], replace: bool) -> Result<()> {
    let bytes = std::fs::File::open(file)
        .and_then(files::read_bounded)
        .map_err(|cause| Error::invalid(cause.to_string()))?;
    let sealed = Sealed::parse(&bytes)?;
    let plain = if sealed.needs_passphrase() {
        sealed.open_with_passphrase(&passphrase(&world.env, "Passphrase:")?)?
    } else if identities.is_empty() {
        return Err(Error::invalid("it is encrypted for a key").remedy("name your key file with --identity"));
    } else {
        sealed.open_with_identities(&keys_in(identities, Identity::parse)?)?
    };
    let parcel = Parcel::from_bytes(&plain)?;
    match (parcel.simulated, world.simulated) {
        (true, false) => return Err(Error::refused("it holds a simulated deployment").remedy("add --sim")),
        (false, true) => return Err(Error::refused("it holds a real deployment").remedy("leave out --sim")),
        _ => {}
    }
    if let Some(folder) = parcel.import(&world.state, replace)?.set_aside {
        terminal::note(format!("The earlier state is in {}.", folder.display()));
    }
    terminal::note(format!("Imported deployment {}/{}.", parcel.state.flow, parcel.state.name));
    Ok(())
}
