//! The programs that a node models. Any other program, or option, is listed as not simulated.

mod curl;
mod disk;
mod facts;
mod files;
mod inspect;
mod k3s;
mod options;
mod packages;
mod process;
mod rke2;
mod services;
mod text;

use futures::FutureExt;
use options::Options;

use super::content::Content;
use super::fs::{EXECUTE, Errno, ROOT, join, split};
use super::shell::{Aborted, Flow, Jump, PATH, Shell, System};

/// Why a program ends early.
pub enum Stop {
    NotModelled,
    /// It is run again once all of standard input is at hand.
    NeedsInput,
    Failed(u8, String),
    Jump(Jump),
}

impl From<Jump> for Stop {
    fn from(jump: Jump) -> Self {
        Stop::Jump(jump)
    }
}

impl From<Aborted> for Stop {
    fn from(aborted: Aborted) -> Self {
        Stop::Jump(aborted.into())
    }
}

impl From<Errno> for Stop {
    fn from(error: Errno) -> Self {
        Stop::Failed(1, error.to_string())
    }
}

type Ran<T = u8> = Result<T, Stop>;

fn fail<T>(status: u8, message: impl Into<String>) -> Ran<T> {
    Err(Stop::Failed(status, message.into()))
}

/// A run of a program that takes no time.
pub struct Call<'a, 'w> {
    system: &'a mut System<'w>,
    name: &'a str,
    stdin: Option<&'a Content>,
    stdout: Content,
    stderr: String,
    status: u8,
}

impl Call<'_, '_> {
    fn print(&mut self, content: impl Into<Content>) -> Ran<()> {
        Ok(self.stdout.append(&content.into())?)
    }

    fn line(&mut self, text: impl std::fmt::Display) -> Ran<()> {
        self.print(format!("{text}\n"))
    }

    /// Reports a failure to `verb` one operand, after which the program goes on to the next.
    fn check<T>(&mut self, verb: &str, path: &str, result: Result<T, Errno>) -> Option<T> {
        let subject = if verb.is_empty() { path.to_owned() } else { format!("cannot {verb} '{path}'") };
        let report = |error: &Errno| {
            self.stderr += &format!("{}: {subject}: {error}\n", self.name);
            self.status = 1;
        };
        result.inspect_err(report).ok()
    }

    /// A file's content, or standard input for `-`; nothing once a failure is reported.
    fn read(&mut self, path: &str) -> Ran<Option<Content>> {
        match path {
            "-" | "/dev/stdin" => self.stdin.cloned().map(Some).ok_or(Stop::NeedsInput),
            "/dev/null" => Ok(Some(Content::default())),
            _ => {
                let actor = self.system.actor;
                let content = self.system.fs().read(actor, path);
                Ok(self.check("", path, content))
            }
        }
    }

    /// The files given, or else standard input, one after the other.
    fn read_all(&mut self, paths: &[&str]) -> Ran<Content> {
        let mut all = Content::default();
        for path in if paths.is_empty() { &["-"] } else { paths } {
            all.append(&self.read(path)?.unwrap_or_default())?;
        }
        Ok(all)
    }

    fn require_root(&self, status: u8, message: &str) -> Ran<()> {
        if self.system.actor.user == ROOT { Ok(()) } else { fail(status, message) }
    }
}

type Instant = fn(&mut Call, &Options) -> Ran<()>;

/// The programs that take no time, with their options.
const INSTANT: &[(&str, &str, Instant)] = &[
    ("base64", "d|decode w|wrap=", text::base64),
    ("basename", "", inspect::basename),
    ("blkdiscard", "f|force", disk::blkdiscard),
    ("cat", "", text::cat),
    ("chmod", "R|recursive", files::chmod),
    ("chown", "R|recursive", files::chown),
    ("cmp", "s", text::cmp),
    ("cp", "f p a r|R T", files::cp),
    ("cut", "d= f= c=", text::cut),
    ("date", "u", facts::date),
    ("dd", "", disk::dd),
    ("dirname", "", inspect::dirname),
    ("dpkg-query", "W|show f|showformat=", packages::dpkg_query),
    ("getent", "", facts::getent),
    ("grep", "q s v x F E i c e=", text::grep),
    ("hostname", "s f I", facts::hostname),
    ("id", "u g n", facts::id),
    ("install", "d D m|mode= o|owner= g|group=", files::install),
    ("ip", "j 4 6", facts::ip),
    ("journalctl", "u|unit= n|lines= o|output= no-pager q|quiet b x e", services::journalctl),
    ("ln", "s f n T", files::ln),
    ("ls", "1 A d", inspect::ls),
    ("mkdir", "p|parents m|mode=", files::mkdir),
    ("mktemp", "d|directory p= q", files::mktemp),
    ("mv", "f T", files::mv),
    ("readlink", "f", inspect::readlink),
    ("reboot", "f", services::reboot),
    ("rm", "f|force r|R|recursive", files::rm),
    ("rmdir", "", files::rmdir),
    ("sha256sum", "c|check status", text::sha256sum),
    ("ssh-keygen", "q y l t= b= N= C= f=", files::ssh_keygen),
    ("stat", "L c|format=", inspect::stat),
    ("sync", "f d", inspect::sync),
    ("sysctl", "q p=", rke2::sysctl),
    ("tail", "n=", text::tail),
    ("tar", "x z f= C=", rke2::tar),
    ("tee", "a", text::tee),
    ("touch", "", files::touch),
    ("tr", "d", text::tr),
    ("uname", "s m n r", facts::uname),
    ("useradd", "r|system M U c= s|shell=", rke2::useradd),
    ("wc", "c l", text::wc),
    ("whoami", "", facts::whoami),
    ("xz", "c|stdout d|decompress", disk::xz),
];

/// The programs that wait, or run others.
const WAITING: [&str; 13] = [
    "apt-get",
    "bash",
    "cloud-init",
    "curl",
    "env",
    "flock",
    "head",
    "nohup",
    "sh",
    "sleep",
    "sudo",
    "systemctl",
    "timeout",
];

/// A system program's name without its directory.
pub fn plain_name(name: &str) -> &str {
    match split(name) {
        ("/bin" | "/sbin" | "/usr/bin" | "/usr/sbin", plain) => plain,
        _ => name,
    }
}

pub fn quote(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}

/// The file on the node's disk that a command names.
async fn find_file(shell: &Shell<'_>, name: &str) -> Result<Option<String>, Aborted> {
    let directories = shell.variable("PATH").unwrap_or(PATH).split(':');
    let paths: Vec<String> = match name.contains('/') {
        true => vec![name.into()],
        false => directories.map(|directory| join(directory, name)).collect(),
    };
    let found = shell.system(|system| {
        let usable = |node: &super::fs::Node| name.contains('/') || node.permits(&shell.actor.user, EXECUTE);
        paths.iter().find(|path| system.fs().stat(&shell.actor, path, true).is_ok_and(usable)).cloned()
    });
    found.await
}

/// Where `command -v` finds a program. A package is taken to bring one of its own name.
pub async fn locate(shell: &Shell<'_>, name: &str) -> Result<Option<String>, Aborted> {
    let plain = plain_name(name);
    let modelled = WAITING.contains(&plain) || INSTANT.iter().any(|(known, ..)| *known == plain);
    let installed = modelled || shell.system(|system| system.machine().packages.contains(plain)).await?;
    Ok(find_file(shell, name).await?.or(installed.then(|| format!("/usr/bin/{plain}"))))
}

pub async fn run(shell: &Shell<'_>, argv: &[String]) -> Flow {
    match dispatch(shell, &argv[0], &argv[1..]).await {
        Ok(status) => Ok(status),
        Err(Stop::NotModelled | Stop::NeedsInput) => shell.not_simulated(&argv.join(" ")).await,
        Err(Stop::Failed(status, message)) => shell.complain(status, &message).await,
        Err(Stop::Jump(jump)) => Err(jump),
    }
}

async fn dispatch(shell: &Shell<'_>, name: &str, args: &[String]) -> Ran {
    if let Some(path) = find_file(shell, name).await? {
        return process::run_file(shell, &path, args).boxed().await;
    }
    let name = plain_name(name);
    if let Some((_, spec, program)) = INSTANT.iter().find(|(known, ..)| *known == name) {
        let options = Options::parse(spec, args)?;
        return instant(shell, name, &|call| program(call, &options)).boxed().await;
    }
    let running = match name {
        "apt-get" => packages::apt_get(shell, args).boxed(),
        "bash" | "sh" => process::sh(shell, args).boxed(),
        "cloud-init" => services::cloud_init(shell, args).boxed(),
        "curl" => curl::curl(shell, args).boxed(),
        "env" | "nohup" => process::env(shell, args).boxed(),
        "flock" => process::flock(shell, args).boxed(),
        "head" => text::head(shell, args).boxed(),
        "sleep" => process::sleep(shell, args).boxed(),
        "sudo" => process::sudo(shell, args).boxed(),
        "systemctl" => services::systemctl(shell, args).boxed(),
        "timeout" => process::timeout(shell, args).boxed(),
        // Whether k3s or RKE2 is installed is something the simulator does know.
        _ if ["k3s", "rke2"].iter().any(|it| split(name).1.starts_with(it)) => {
            return fail(127, format!("sh: {name}: not found"));
        }
        _ => return Err(Stop::NotModelled),
    };
    running.await
}

/// Runs a program within one step of the world, then writes what it printed.
async fn instant(shell: &Shell<'_>, name: &str, program: &(dyn Fn(&mut Call) -> Ran<()> + Sync)) -> Ran {
    let mut input = None;
    loop {
        let step = shell.system(|system| {
            let (stdout, stderr) = Default::default();
            let mut call = Call { system, name, stdin: input.as_ref(), stdout, stderr, status: 0 };
            (program(&mut call), call.stdout, call.stderr, call.status)
        });
        match step.await? {
            (Err(Stop::NeedsInput), ..) => input = Some(shell.read_input(u64::MAX).await?),
            (outcome, stdout, stderr, status) => {
                let written = shell.write(1, &stdout).await?;
                shell.write(2, &stderr.into()).await?;
                return outcome.map(|()| status.max(written));
            }
        }
    }
}
