//! Host keys and authorised keys.

use russh::keys::key::safe_rng;
use russh::keys::ssh_key::{self, AuthorizedKeys, LineEnding};
use russh::keys::{Algorithm, EcdsaCurve, PrivateKey, PublicKey, decode_secret_key};

use super::Machine;
use super::fs::{Actor, Kind, ROOT};

/// The kinds of host key that sshd loads.
pub const HOST_KEY_KINDS: [&str; 3] = ["ed25519", "ecdsa", "rsa"];

pub fn host_key_path(kind: &str) -> String {
    format!("/etc/ssh/ssh_host_{kind}_key")
}

/// A new private key file and its public line; nothing for a kind that the simulator does not make.
pub fn generate(kind: &str, comment: &str) -> Option<(String, String)> {
    let algorithm = match kind {
        "ed25519" => Algorithm::Ed25519,
        "ecdsa" => Algorithm::Ecdsa { curve: EcdsaCurve::NistP256 },
        _ => return None,
    };
    let encode = || -> ssh_key::Result<_> {
        let mut key = PrivateKey::random(&mut safe_rng(), algorithm)?;
        key.set_comment(comment);
        Ok((key.to_openssh(LineEnding::LF)?.to_string(), key.public_key().to_openssh()? + "\n"))
    };
    encode().ok()
}

impl Machine {
    pub(super) fn generate_host_keys<'a>(&mut self, kinds: impl IntoIterator<Item = &'a str>) {
        for kind in kinds {
            if let Some((private, public)) = generate(kind, &format!("root@{}", self.hostname())) {
                self.write(&host_key_path(kind), private, 0o600);
                self.write(&(host_key_path(kind) + ".pub"), public, 0o644);
            }
        }
    }

    /// Reads the host keys as sshd does, passing over any that others can read. Says whether it found one.
    pub(super) fn load_host_keys(&mut self) -> bool {
        let private =
            |path: &String| self.fs.stat(&Actor::root(), path, true).is_ok_and(|it| it.mode & 0o77 == 0);
        let files = HOST_KEY_KINDS.map(host_key_path).into_iter().filter(private);
        let texts = files.filter_map(|path| self.read_text(&path));
        self.host_keys = texts.filter(|text| decode_secret_key(text, None).is_ok()).collect();
        !self.host_keys.is_empty()
    }

    /// The keys that sshd offers to a new connection.
    pub fn host_keys(&self) -> Vec<PrivateKey> {
        self.host_keys.iter().filter_map(|text| decode_secret_key(text, None).ok()).collect()
    }

    pub(super) fn authorized_keys_path(&self, user: &str) -> Option<String> {
        Some(format!("{}/.ssh/authorized_keys", self.users.get(user)?.home))
    }

    pub(super) fn authorize(&mut self, user: &str, keys: &[String]) {
        let Some(path) = self.authorized_keys_path(user).filter(|_| !keys.is_empty()) else { return };
        let mut text = self.read_text(&path).unwrap_or_default();
        text.extend(keys.iter().flat_map(|key| [key.trim_end(), "\n"]));
        self.fs.put(super::fs::split(&path).0, Kind::Directory, 0o700, user);
        self.fs.put(&path, Kind::File(text.into()), 0o600, user);
    }

    /// With `StrictModes`: a file that another user could have written authorises nobody.
    pub(super) fn authorizes(&self, user: &str, key: &PublicKey) -> bool {
        let Some(path) = self.authorized_keys_path(user) else { return false };
        let actor = Actor { user: user.into(), ..Actor::root() };
        let guarded = |path: &str| {
            let node = self.fs.stat(&actor, path, true);
            node.is_ok_and(|node| node.mode & 0o002 == 0 && [user, ROOT].contains(&node.owner.as_str()))
        };
        let text = self.fs.read(&actor, &path).and_then(|content| content.text()).unwrap_or_default();
        guarded(&path)
            && guarded(super::fs::split(&path).0)
            && AuthorizedKeys::new(&text)
                .flatten()
                .any(|entry| entry.public_key().key_data() == key.key_data())
    }
}
