//! Who may log in.

use std::sync::Arc;

use khost_host::{Call, Error, Primitive, Registry, Result};
use russh::keys::PublicKey;
use russh::keys::ssh_key::authorized_keys::Entry;
use schemars::JsonSchema;
use serde::Deserialize;

use super::Changed;
use super::install::{Destination, inspect_file, text_of};
use crate::common::Nothing;
use crate::ssh::client::deployment_key;
use crate::ssh::{Host, Ssh, deployment_public_key};

const PATH: &str = "~/.ssh/authorized_keys";

pub(super) fn register(registry: &mut Registry, ssh: &Arc<Ssh>) {
    registry.add(
        Primitive::write(
            "ssh_authorized_keys",
            "Keeps a marked block of the login's authorized_keys as given.",
        )
        .positional(&["host", "keys"])
        .example(r#"ssh_authorized_keys("root@192.0.2.10", [ssh_public_key()])"#)
        .runs_with(ssh, authorize),
    );
    registry.add(
        Primitive::read("ssh_public_key", "Returns the public half of the deployment's generated SSH key.")
            .example("print(ssh_public_key())")
            .runs(|call, Nothing {}| async move { deployment_public_key(&call).await }),
    );
}

#[derive(Deserialize, JsonSchema)]
struct Authorize {
    /// `[user@]address[:port]`, an alias from ~/.ssh/config, a host map, or a server.
    host: Host,
    /// Lines as authorized_keys has them. With none, the block is removed.
    keys: Vec<String>,
    /// Tells this block from others in the file.
    #[serde(default = "usual_name")]
    name: String,
    /// Also drops these keys from the rest of the file, so that leaving one out later ends its access.
    /// Lines with options and the deployment's own key stay.
    #[serde(default)]
    take_over: bool,
}

fn usual_name() -> String {
    "khost".to_owned()
}

async fn authorize(ssh: Arc<Ssh>, call: Call, input: Authorize) -> Result<Changed> {
    let remote = &ssh.remote(&call, &input.host)?;
    if input.name.contains(char::is_control) {
        return Err(Error::invalid("name: it has to be one line"));
    }
    let lines: Vec<&str> = input.keys.iter().map(|key| key.trim()).collect();
    let mut keys = Vec::new();
    for (index, line) in lines.iter().enumerate() {
        let entry = line.parse::<Entry>().ok().filter(|_| !line.contains(['\n', '\r']));
        let entry = entry.ok_or_else(|| {
            Error::invalid(format!("keys[{index}] is not one public key"))
                .remedy("load files with read_public_keys")
        })?;
        keys.extend(input.take_over.then(|| entry.public_key().clone()));
    }
    if !keys.is_empty()
        && let Some(own) = deployment_key(&call).await?
    {
        keys.retain(|key| key.key_data() != own.public_key().key_data());
    }

    let mut found = inspect_file(remote, PATH, true).await?;
    let before =
        text_of(remote, PATH, found.as_mut().and_then(|found| found.content.take()).unwrap_or_default())?;
    let after = with_block(&before, &input.name, &lines, &keys)
        .map_err(|error| error.context(format!("{PATH} on {}", remote.name())))?;
    let file = Destination { remote, path: PATH, mode: None, owner: None, found };
    Ok(Changed { changed: after != before && file.write(after.into_bytes()).await? })
}

/// The file with this block in its old place, or else at the end, and without other lines for `moved`.
fn with_block(file: &str, name: &str, block: &[&str], moved: &[PublicKey]) -> Result<String> {
    let (begin, end) = (format!("# BEGIN {name}"), format!("# END {name}"));
    let lines: Vec<&str> = file.split_inclusive('\n').collect();
    let find = |mark: &str| lines.iter().position(|line| line.trim() == mark);
    let (above, below) = match (find(&begin), find(&end)) {
        (Some(first), Some(last)) if first < last => (&lines[..first], &lines[last + 1..]),
        (None, None) => (&lines[..], &[][..]),
        _ => {
            return Err(Error::failed(format!("`{begin}` and `{end}` do not enclose a block"))
                .remedy("put the missing line back, or remove the other"));
        }
    };
    let kept = |lines: &[&str]| -> String {
        let is_moved = |key: PublicKey| moved.iter().any(|other| other.key_data() == key.key_data());
        lines
            .iter()
            .filter(|line| !PublicKey::from_openssh(line.trim()).is_ok_and(is_moved))
            .copied()
            .collect()
    };
    let mut text = kept(above);
    if !block.is_empty() {
        let gap = if text.is_empty() || text.ends_with('\n') { "" } else { "\n" };
        text += &format!("{gap}{begin}\n{}\n{end}\n", block.join("\n"));
    }
    Ok(text + &kept(below))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_block_changes() {
        let added = with_block("mine\r\nlast", "k", &["a", "b"], &[]).unwrap();
        assert_eq!(added, "mine\r\nlast\n# BEGIN k\na\nb\n# END k\n");
        let edited = with_block(&(added + "later"), "k", &["c"], &[]).unwrap();
        assert_eq!(edited, "mine\r\nlast\n# BEGIN k\nc\n# END k\nlater");
        assert_eq!(with_block(&edited, "k", &[], &[]).unwrap(), "mine\r\nlast\nlater");
    }

    #[test]
    fn a_block_without_its_end_is_left_alone() {
        assert!(with_block("# BEGIN k\na\nsomeone else's\n", "k", &["a"], &[]).is_err());
    }
}
