//! A host with everything filled in from the SSH configuration.

use std::path::PathBuf;

use khost_host::{Env, Error, Result, Seconds};

use super::Config;
use super::config::Settings;
use crate::ssh::host::{Address, DEFAULT_PORT, Host, HostSpec};

const MOST_JUMPS: usize = 8;
const DEFAULT_KEYS: [&str; 3] = ["~/.ssh/id_ed25519", "~/.ssh/id_ecdsa", "~/.ssh/id_rsa"];
const USER_KNOWN_HOSTS: [&str; 2] = ["~/.ssh/known_hosts", "~/.ssh/known_hosts2"];
const SYSTEM_KNOWN_HOSTS: &str = "/etc/ssh/ssh_known_hosts";

/// Equal targets share a connection.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Target {
    pub name: String,
    pub host: String,
    pub port: u16,
    pub user: String,
    /// The key that the script named, which has to be there.
    pub key: Option<PathBuf>,
    pub passphrase: Option<String>,
    /// Offered before the agent's keys.
    pub configured_keys: Vec<PathBuf>,
    /// Offered after the agent's keys.
    pub default_keys: Vec<PathBuf>,
    pub identities_only: bool,
    pub agent: Option<PathBuf>,
    pub jump: Option<Box<Target>>,
    pub sudo_password: Option<String>,
    pub host_key: Option<String>,
    /// New keys go into the first.
    pub known_hosts: Vec<PathBuf>,
    /// What the host is called in those files.
    pub known_as: String,
    pub refuses_unknown_keys: bool,
    pub connect_timeout: Option<Seconds>,
    pub server: Option<String>,
}

impl Target {
    pub fn resolve(Host(spec): &Host, config: &Config, env: &Env) -> Result<Self> {
        Resolver { config, env }.target(spec, 0)
    }

    /// The name, and where that is when the name does not say.
    pub fn whereabouts(&self) -> String {
        let Self { name, host, port, .. } = self;
        if name == host { format!("{host} port {port}") } else { format!("{name} ({host} port {port})") }
    }
}

struct Resolver<'a> {
    config: &'a Config,
    env: &'a Env,
}

impl Resolver<'_> {
    fn target(&self, spec: &HostSpec, depth: usize) -> Result<Target> {
        let address = Address::parse(&spec.address)?;
        let alias = address.host;
        if depth > MOST_JUMPS {
            return Err(Error::invalid(format!("the jump hosts of {alias} lead in a circle"))
                .remedy("set `ProxyJump none` for the first of them in ~/.ssh/config"));
        }
        let settings = self.config.settings(alias);
        let host = settings.host_name(alias);
        let configured_port = settings.get("port").map(|port| {
            port.parse().map_err(|_| Error::invalid(format!("~/.ssh/config: `{port}` is not a port")))
        });
        let port = spec.port.or(address.port).map(Ok).or(configured_port).unwrap_or(Ok(DEFAULT_PORT))?;
        let local_user = self.env.get("USER").or(self.env.get("LOGNAME")).unwrap_or("root");
        let user = spec.user.as_deref().or(address.user).or(settings.get("user")).unwrap_or(local_user);

        let (home, port_text) = (self.env.get("HOME").unwrap_or("~"), port.to_string());
        let tokens = [
            ("%d", home),
            ("%h", &host),
            ("%n", alias),
            ("%p", &port_text),
            ("%r", user),
            ("%u", local_user),
        ];
        let path = |text: &str| {
            let filled = |part: &str| tokens.iter().fold(part.to_owned(), |part, (a, b)| part.replace(a, b));
            self.env.path(&text.split("%%").map(filled).collect::<Vec<_>>().join("%"))
        };
        let paths = |keyword, defaults: &[&str]| -> Vec<PathBuf> {
            match settings.all(keyword) {
                [] => defaults.iter().map(|text| path(text)).collect(),
                given => given.iter().filter(|text| *text != "none").map(|text| path(text)).collect(),
            }
        };
        let usual_agent = self.env.get("SSH_AUTH_SOCK").map(PathBuf::from);

        Ok(Target {
            name: spec.name.clone().unwrap_or_else(|| alias.to_owned()),
            port,
            user: user.to_owned(),
            key: spec.key.as_deref().map(|key| self.env.path(key)),
            passphrase: spec.passphrase.clone(),
            configured_keys: paths("identityfile", &[]),
            default_keys: match settings.all("identityfile") {
                [] => DEFAULT_KEYS.map(path).into(),
                _ => Vec::new(),
            },
            identities_only: settings.is_yes("identitiesonly"),
            agent: match settings.get("identityagent") {
                None | Some("SSH_AUTH_SOCK") => usual_agent,
                Some("none") => None,
                Some(text) => match text.strip_prefix('$') {
                    Some(variable) => self.env.get(variable.trim_matches(['{', '}'])).map(Into::into),
                    None => Some(path(text)),
                },
            },
            jump: self.jump(spec, alias, &settings, depth)?.map(Box::new),
            sudo_password: spec.sudo_password.clone(),
            host_key: spec.host_key.clone(),
            known_hosts: match self.env.get("KHOST_KNOWN_HOSTS") {
                Some(file) => vec![self.env.path(file)],
                None => [
                    paths("userknownhostsfile", &USER_KNOWN_HOSTS),
                    paths("globalknownhostsfile", &[SYSTEM_KNOWN_HOSTS]),
                ]
                .into_iter()
                .flat_map(|files| if files.is_empty() { vec!["/dev/null".into()] } else { files })
                .collect(),
            },
            known_as: match settings.get("hostkeyalias") {
                Some(name) => name.to_lowercase(),
                None if port == DEFAULT_PORT => host.to_lowercase(),
                None => format!("[{}]:{port}", host.to_lowercase()),
            },
            refuses_unknown_keys: settings.is_yes("stricthostkeychecking"),
            connect_timeout: spec.connect_timeout,
            server: spec.server.clone(),
            host,
        })
    }

    fn jump(
        &self,
        spec: &HostSpec,
        alias: &str,
        settings: &Settings,
        depth: usize,
    ) -> Result<Option<Target>> {
        let mut jump = match (&spec.jump, settings.get("proxyjump"), settings.get("proxycommand")) {
            (Some(jump), ..) => jump.0.clone(),
            // `Host *` with a jump host covers that host too, which cannot be meant.
            (None, Some(chain), _) if Address::parse(chain).is_ok_and(|jump| jump.host == alias) => {
                return Ok(None);
            }
            (None, Some(chain), _) => HostSpec::new(chain),
            (None, None, None | Some("none")) => return Ok(None),
            (None, None, Some(_)) => {
                return Err(Error::invalid(format!(
                    "~/.ssh/config reaches {alias} by ProxyCommand, which khost does not run"
                ))
                .remedy("use ProxyJump, give the host a `jump`, or set KHOST_PROXY to a SOCKS5 proxy"));
            }
        };
        if jump.address == "none" {
            return Ok(None);
        }
        if let Some((earlier, last)) = jump.address.clone().rsplit_once(',') {
            jump.jump = Some(Box::new(Host(HostSpec::new(earlier))));
            jump.address = last.to_owned();
        }
        // One key often opens both, and offering it costs nothing.
        if spec.jump.is_some() && jump.key.is_none() {
            (jump.key, jump.passphrase) = (spec.key.clone(), jump.passphrase.or(spec.passphrase.clone()));
        }
        self.target(&jump, depth + 1).map(Some)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolve(files: &[(&str, &str)], address: &str) -> Result<Target> {
        let home = tempfile::tempdir().unwrap();
        std::fs::create_dir_all(home.path().join(".ssh/conf.d")).unwrap();
        for (name, text) in files {
            std::fs::write(home.path().join(".ssh").join(name), text).unwrap();
        }
        let env = Env::from_iter([("HOME", home.path().to_str().unwrap()), ("USER", "me")]);
        Target::resolve(&Host(HostSpec::new(address)), &Config::load(&env)?, &env)
    }

    #[test]
    fn the_first_setting_wins_across_includes_and_identity_files_add_up() {
        let main = "\u{feff}Include conf.d/*.conf\r\nMatch host *.lan\r\n Port=2200\r\n\
                    Match exec true\r\n User wrong\r\nHost *\r\n Port 1\r\n IdentityFile /keys/%r # usual\r\n";
        let included =
            "Host web* !web9\n HostName %h.lan\n IdentityFile \"/my keys/web\"\n HostKeyAlias Web\n";
        let files = [("config", main), ("conf.d/a.conf", included)];
        let web = resolve(&files, "web1").unwrap();
        assert_eq!((&*web.host, web.port, &*web.user, &*web.known_as), ("web1.lan", 2200, "me", "web"));
        assert_eq!(web.configured_keys, ["/my keys/web", "/keys/me"].map(PathBuf::from));
        let other = resolve(&files, "ops@web9:23").unwrap();
        assert_eq!((&*other.user, &*other.known_as), ("ops", "[web9]:23"));
    }

    #[test]
    fn jump_hosts_chain_and_never_jump_through_themselves() {
        let files = [("config", "Host db\n ProxyJump gate,ops@inner:23\nHost *\n ProxyJump gate\n")];
        let inner = resolve(&files, "db").unwrap().jump.unwrap();
        let gate = inner.jump.as_ref().unwrap();
        assert_eq!((&*inner.host, inner.port, &*gate.host, gate.jump.is_none()), ("inner", 23, "gate", true));
    }

    #[test]
    fn configurations_that_cannot_work_say_why() {
        for (config, reason) in [
            ("Host a\n ProxyCommand nc %h %p\n", "ProxyCommand"),
            ("Host a\n ProxyJump b\nHost b\n ProxyJump a\n", "in a circle"),
            ("Include config\n", "includes itself"),
            ("\nUser \"me\n", "line 2"),
        ] {
            let error = resolve(&[("config", config)], "a").err().unwrap();
            assert!(error.message.contains(reason), "{error}");
        }
    }
}
