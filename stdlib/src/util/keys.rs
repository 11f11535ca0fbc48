//! Public SSH keys, from files or given as text.

use std::collections::HashSet;

use khost_host::{Env, Error, Primitive, Registry, Result, files};
use russh::keys::PublicKey;
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Deserialize, JsonSchema)]
struct Sources {
    /// Each a key in OpenSSH's one-line form, or the path of a file of such lines.
    sources: Vec<String>,
}

pub(super) fn register(registry: &mut Registry) {
    registry.add(
        Primitive::read(
            "read_public_keys",
            "Reads and checks public SSH keys, and lists each once. A private key is refused.",
        )
        .positional(&["sources"])
        .example(r#"read_public_keys([ssh_public_key()])"#)
        .computes(|call, Sources { sources }| read_public_keys(call.env(), &sources)),
    );
}

/// One line for each distinct key. Errors never quote a source's text, in case it is a private key.
pub fn read_public_keys(env: &Env, sources: &[String]) -> Result<Vec<String>> {
    let (mut lines, mut seen, mut problems) = (Vec::new(), HashSet::new(), Vec::new());
    for (index, source) in sources.iter().enumerate() {
        let keys = match files::is_key_text(source) {
            true => parse(source).map_err(|error| error.context(format!("entry {}", index + 1))),
            false => files::read_text(&env.path(source))
                .and_then(|text| parse(&text).map_err(|error| error.context(source))),
        };
        match keys {
            Ok(keys) => lines.extend(
                keys.into_iter().filter(|line| seen.insert(line.split(' ').nth(1).map(str::to_owned))),
            ),
            Err(error) => problems.push(error.message),
        }
    }
    Error::unless_empty("public keys", &problems).map(|()| lines)
}

fn parse(text: &str) -> Result<Vec<String>> {
    if text.contains("PRIVATE KEY") || text.starts_with("PuTTY-User-Key-File") {
        return Err(Error::invalid(
            "this is a private key; give the public one, whose file usually ends in .pub",
        ));
    }
    if text.contains("BEGIN SSH2 PUBLIC KEY") {
        return Err(Error::invalid(
            "this key is in the SSH2 format; convert it with `ssh-keygen -i -f FILE`",
        ));
    }
    let mut keys = Vec::new();
    for (index, line) in text.lines().enumerate() {
        let line = line.split_whitespace().collect::<Vec<_>>().join(" ");
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        if PublicKey::from_openssh(&line).is_err() {
            return Err(Error::invalid(format!(
                "line {} is not a whole public key of the form `ssh-ed25519 AAAA... comment`",
                index + 1
            )));
        }
        keys.push(line);
    }
    if keys.is_empty() { Err(Error::invalid("it holds no key")) } else { Ok(keys) }
}
