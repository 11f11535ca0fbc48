//! Looking at a remote file, and replacing it in one step.

use data_encoding::BASE64;
use khost_host::{Action, Change, Error, Permit, Result, Seconds};

use super::update;
use crate::ssh::Remote;
use crate::ssh::remote::Job;
use crate::util::file_mode::FileMode;

/// For reading or sending a whole file, which may be large and the line slow. A dead peer is noticed sooner.
pub const TRANSFER_TIMEOUT: Seconds = Seconds::new(6 * 3600);
const NEW_FILE: FileMode = FileMode(0o600);

/// A checksum as users copy it, in the form that `sha256sum` prints.
pub fn checksum(given: Option<&str>) -> Result<Option<String>> {
    let Some(given) = given else { return Ok(None) };
    let digits = given.trim().trim_start_matches("sha256:").to_lowercase();
    match digits.len() == 64 && digits.chars().all(|digit| digit.is_ascii_hexdigit()) {
        true => Ok(Some(digits)),
        false => Err(Error::invalid(format!("sha256: `{given}` is not 64 hex digits"))),
    }
}

/// A path that no program takes for an option. One that is not absolute starts at the login's home.
pub fn remote_path(path: &str) -> Result<String> {
    match path {
        "" => Err(Error::invalid("the path is empty")),
        "~" => Ok(".".to_owned()),
        _ if path.starts_with('/') => Ok(path.to_owned()),
        _ => Ok(format!("./{}", path.trim_start_matches("~/"))),
    }
}

/// What a path leads to, after symbolic links.
pub struct Found {
    pub is_dir: bool,
    pub mode: FileMode,
    pub size: u64,
    /// The number and the name.
    user: [String; 2],
    group: [String; 2],
    /// Of a regular file.
    pub sha256: Option<String>,
    pub content: Option<Vec<u8>>,
}

impl Found {
    fn is_owned_by(&self, owner: &str) -> bool {
        let (user, group) = owner.split_once(':').unwrap_or((owner, ""));
        let fits =
            |wanted: &str, known: &[String; 2]| wanted.is_empty() || known.iter().any(|it| it == wanted);
        fits(user, &self.user) && fits(group, &self.group)
    }

    fn parse(record: &str) -> Option<Self> {
        let mut lines = record.lines();
        let [mode, size, uid, gid, user, group] = lines.next()?.split(':').collect::<Vec<_>>()[..] else {
            return None;
        };
        let kind = lines.next()?;
        let content = match lines.next() {
            Some(_) => Some(BASE64.decode(lines.collect::<String>().as_bytes()).ok()?),
            None => None,
        };
        Some(Self {
            is_dir: kind == "folder",
            mode: FileMode(u32::from_str_radix(mode, 8).ok()?),
            size: size.parse().ok()?,
            user: [uid, user].map(Into::into),
            group: [gid, group].map(Into::into),
            sha256: kind.get(..64).map(Into::into),
            content,
        })
    }
}

/// Looks at paths in one command, and reads those that are marked. A path that cannot be looked at is an
/// error, never an absent file.
pub async fn inspect(remote: &Remote, paths: &[(&str, bool)]) -> Result<Vec<Option<Found>>> {
    let script = r#"
        for item in "$@"; do
            path=${item#?};
            if info=$(stat -L -c %a:%s:%u:%g:%U:%G "$path" 2>&1); then
                echo "$info";
                if [ -d "$path" ]; then echo folder;
                elif [ -f "$path" ]; then
                    sha256sum <"$path";
                    case $item in +*) echo content; base64 <"$path";; esac;
                else echo other;
                fi;
            else
                case $info in *"No such file"*|*"Not a directory"*) ;; *) echo "$info" >&2; exit 1;; esac;
            fi;
            echo @@;
        done"#;
    let marked = paths
        .iter()
        .map(|(path, read)| Ok(format!("{}{}", if *read { '+' } else { '.' }, remote_path(path)?)));
    let marked = marked.collect::<Result<Vec<String>>>()?;
    let doing = if let [(only, _)] = paths { format!("read {only}") } else { "read files".to_owned() };
    let job = Job::read(doing, script, &marked.iter().map(String::as_str).collect::<Vec<_>>());
    let report = remote.run(job.timeout(TRANSFER_TIMEOUT)).await?;
    let records = report.split_terminator("@@\n").map(|record| match record {
        "" => Some(None),
        _ => Found::parse(record).map(Some),
    });
    let found = records.collect::<Option<Vec<_>>>().filter(|found| found.len() == paths.len());
    found.ok_or_else(|| Error::failed(format!("cannot understand what stat says on {}", remote.name())))
}

/// The regular file at this path, if there is anything.
pub async fn inspect_file(remote: &Remote, path: &str, read: bool) -> Result<Option<Found>> {
    match inspect(remote, &[(path, read)]).await?.pop().flatten() {
        Some(Found { sha256: None, is_dir, .. }) => {
            let kind = if is_dir { "a folder" } else { "a device, pipe or socket" };
            Err(Error::failed(format!("{path} on {} is {kind}, not a file", remote.name())))
        }
        found => Ok(found),
    }
}

pub fn text_of(remote: &Remote, path: &str, content: Vec<u8>) -> Result<String> {
    String::from_utf8(content).map_err(|_| {
        Error::failed(format!("{path} on {} is not UTF-8 text", remote.name()))
            .remedy("get it with ssh_fetch")
    })
}

/// A file as it is, and as it should be. What is not stated stays as it is.
pub struct Destination<'a> {
    pub remote: &'a Remote,
    pub path: &'a str,
    pub mode: Option<FileMode>,
    pub owner: Option<&'a str>,
    pub found: Option<Found>,
}

impl Destination<'_> {
    /// A script that fills `$draft` from standard input, and fails unless that is `$expected` bytes long.
    pub const FROM_INPUT: &'static str = r#"
        cat >"$draft";
        if [ "$(stat -c %s "$draft")" != "$expected" ]; then echo "the transfer was cut short" >&2; exit 1; fi;"#;

    pub fn holds(&self, sha256: &str) -> bool {
        self.found.as_ref().is_some_and(|found| found.sha256.as_deref() == Some(sha256))
    }

    /// Asks for leave to put new content there.
    pub async fn permit(&self) -> Result<Option<Permit>> {
        if self.path.ends_with('/') {
            return Err(Error::invalid(format!("{} names a folder", self.path)).remedy("add the file's name"));
        }
        let action = if self.found.is_some() { Action::Update } else { Action::Create };
        self.remote.call.permit(Change { action, ..update(self.remote, "file", self.path) }).await
    }

    /// The job that runs `fill` on a private draft beside the file, and renames it only if that succeeds.
    pub fn replacement(&self, permit: Permit, fill: &str, expected: &str) -> Result<Job> {
        let script = format!(
            r#"path=$1; mode=$2; owner=$3; expected=$4;
            if [ -L "$path" ]; then path=$(readlink -f "$path"); fi;
            folder=$(dirname "$path"); umask 022; mkdir -p "$folder";
            draft=$(mktemp "$folder/.khost.XXXXXX");
            trap "rm -f \"\$draft\"" EXIT; trap "exit 1" HUP PIPE TERM;
            {fill}
            if [ -n "$owner" ]; then chown -- "$owner" "$draft"; fi;
            chmod "$mode" "$draft"; mv -f "$draft" "$path""#
        );
        let mode = self.mode.or(self.found.as_ref().map(|found| found.mode)).unwrap_or(NEW_FILE).to_string();
        let owner = match (self.owner.unwrap_or_default(), &self.found) {
            (given, Some(Found { user, group, .. })) => {
                let (new_user, new_group) = given.split_once(':').unwrap_or((given, ""));
                let pick =
                    |new: &str, old: &str| if new.is_empty() { old.to_owned() } else { new.to_owned() };
                format!("{}:{}", pick(new_user, &user[0]), pick(new_group, &group[0]))
            }
            (given, None) => given.to_owned(),
        };
        let arguments: [&str; 4] = [&remote_path(self.path)?, &mode, &owner, expected];
        Ok(Job::write(permit, format!("write {}", self.path), &script, &arguments).timeout(TRANSFER_TIMEOUT))
    }

    /// Makes the file hold these bytes, and says whether that changed anything.
    pub async fn write(&self, content: Vec<u8>) -> Result<bool> {
        if self.holds(&khost_host::sha256_hex(&content)) {
            return self.correct_attributes().await;
        }
        if let Some(permit) = self.permit().await? {
            let fill = format!(r#"{} sync "$draft";"#, Self::FROM_INPUT);
            self.remote
                .run(self.replacement(permit, &fill, &content.len().to_string())?.input(content))
                .await?;
        }
        Ok(true)
    }

    /// For a file whose content is right. Says whether its mode or owner was not.
    pub async fn correct_attributes(&self) -> Result<bool> {
        let Some(found) = &self.found else { return Ok(false) };
        let mode = self.mode.unwrap_or(found.mode);
        let owner = self.owner.filter(|owner| !found.is_owned_by(owner));
        let detail = match owner {
            Some(owner) => format!("owner {owner}, mode {mode}"),
            None if mode != found.mode => format!("mode {} to {mode}", found.mode),
            None => return Ok(false),
        };
        let change = update(self.remote, "file", self.path).detail(detail);
        if let Some(permit) = self.remote.call.permit(change).await? {
            let script = r#"if [ -n "$3" ]; then chown -- "$3" "$1"; fi; chmod "$2" "$1""#;
            let arguments: [&str; 3] =
                [&remote_path(self.path)?, &mode.to_string(), owner.unwrap_or_default()];
            self.remote.run(Job::write(permit, format!("change {}", self.path), script, &arguments)).await?;
        }
        Ok(true)
    }
}
