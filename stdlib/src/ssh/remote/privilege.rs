//! Becoming root.

use bytes::Bytes;
use khost_host::{Error, Result};

use super::{Job, Remote};

const PASSWORD_TRIES: usize = 2;

/// How the login becomes root.
pub enum Privilege {
    Root,
    Sudo,
    SudoWithPassword(String),
}

impl Privilege {
    /// What goes before a command's words, and before its input.
    pub(super) fn prefix(&self) -> (&'static [&'static str], Option<Bytes>) {
        match self {
            Self::Root => (&[], None),
            Self::Sudo => (&["sudo", "-n", "-k", "--"], None),
            // With -k sudo always asks, so that the password never reaches the command.
            Self::SudoWithPassword(password) => {
                (&["sudo", "-S", "-k", "-p", "", "--"], Some(Bytes::from(format!("{password}\n"))))
            }
        }
    }
}

impl Remote {
    pub(super) async fn find_privilege(&self) -> Result<Privilege> {
        if self.target().user == "root" {
            return Ok(Privilege::Root);
        }
        let script = r#"
            if [ "$(id -u)" = 0 ]; then echo root;
            elif ! command -v sudo >/dev/null; then echo absent;
            elif sudo -n -k -- sh -c true; then echo sudo;
            fi"#;
        let job = Job::read("become root", script, &[]);
        let found = self.attempt(&job, &Privilege::Root, &mut ()).await?;
        self.check(&job, &found)?;
        match found.text().trim() {
            "root" => Ok(Privilege::Root),
            "sudo" => Ok(Privilege::Sudo),
            "absent" => Err(self.no_root("sudo is not installed").remedy("install it, or log in as root")),
            _ if String::from_utf8_lossy(&found.stderr).contains("password") => self.find_password().await,
            _ => Err(self
                .no_root(&format!("sudo refuses{}", self.last_words(&found)))
                .remedy("allow it in sudoers")),
        }
    }

    /// A few wrong passwords lock an account, so each is tried on a host only once.
    async fn find_password(&self) -> Result<Privilege> {
        let mut refusal = String::new();
        for _ in 0..PASSWORD_TRIES {
            let Some(password) = self.next_password().await? else { break };
            // A password that was read from a file ends in a line break.
            let privilege =
                Privilege::SudoWithPassword(password.lines().next().unwrap_or_default().to_owned());
            let output = self.attempt(&Job::read("become root", "true", &[]), &privilege, &mut ()).await?;
            if output.status == 0 {
                return Ok(privilege);
            }
            self.link.wrong_passwords.lock().push(password);
            refusal = self.last_words(&output);
        }
        Err(match self.link.wrong_passwords.lock().is_empty() {
            true => self
                .no_root("sudo wants a password")
                .remedy("give the host a `sudo_password`, or run in a terminal"),
            false => self
                .no_root(&format!("sudo does not accept the password{refusal}"))
                .remedy("check the password, and that sudoers lets this user run any command"),
        })
    }

    /// The given password, or else the one typed for an earlier host, or else a newly typed one.
    async fn next_password(&self) -> Result<Option<String>> {
        let (user, name) = (&self.target().user, self.name());
        let is_untried =
            |password: &String| !password.is_empty() && !self.link.wrong_passwords.lock().contains(password);
        if let Some(given) = &self.target().sudo_password {
            return Ok(Some(given.clone()).filter(is_untried));
        }
        let mut typed = self.ssh.sudo_passwords.lock().await;
        if !typed.get(user).is_some_and(is_untried) {
            let prompt = format!("Password for sudo as {user}, on {name} and any other host that asks");
            typed.extend(self.call.ask_secret(prompt).await?.map(|password| (user.clone(), password)));
        }
        Ok(typed.get(user).cloned().filter(is_untried))
    }

    fn no_root(&self, reason: &str) -> Error {
        Error::failed(format!("{} cannot become root on {}: {reason}", self.target().user, self.name()))
    }
}
