//! A node's file system, and one process's view of it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::content::Content;

pub const ROOT: &str = "root";
pub const READ: u32 = 4;
pub const WRITE: u32 = 2;
pub const EXECUTE: u32 = 1;
const STICKY: u32 = 0o1000;
const MAX_LINKS: usize = 40;
const MAX_PATH: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Errno {
    #[error("No such file or directory")]
    NotFound,
    #[error("Permission denied")]
    Denied,
    #[error("Operation not permitted")]
    NotPermitted,
    #[error("File exists")]
    Exists,
    #[error("Not a directory")]
    NotDirectory,
    #[error("Is a directory")]
    IsDirectory,
    #[error("Directory not empty")]
    NotEmpty,
    #[error("Too many levels of symbolic links")]
    Loop,
    #[error("File name too long")]
    NameTooLong,
    #[error("Invalid argument")]
    Invalid,
    #[error("The simulator keeps only the size and checksum of a file this large")]
    NotKept,
    #[error("Read-only file system")]
    Latched,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    File(Content),
    Directory,
    Link(String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Node {
    pub kind: Kind,
    pub mode: u32,
    pub owner: String,
    pub group: String,
    /// Seconds since the epoch.
    pub modified: i64,
}

impl Node {
    pub fn is_directory(&self) -> bool {
        self.kind == Kind::Directory
    }

    pub fn size(&self) -> u64 {
        match &self.kind {
            Kind::File(content) => content.size(),
            Kind::Directory => 4096,
            Kind::Link(target) => target.len() as u64,
        }
    }

    /// Every user is in one group, named after them.
    pub fn permits(&self, user: &str, wanted: u32) -> bool {
        if user == ROOT {
            return wanted != EXECUTE || self.is_directory() || self.mode & 0o111 != 0;
        }
        let shift = if self.owner == user { 6 } else { u32::from(self.group == user) * 3 };
        (self.mode >> shift) & wanted == wanted
    }
}

/// Holds back a command's first change, so that faults can strike before it takes effect.
///
/// A program that trips the latch has changed nothing, and is simply run again once admitted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Latch {
    Open,
    Armed,
    Tripped,
}

impl Latch {
    pub fn pass(&mut self) -> Result<(), Errno> {
        if *self == Latch::Open {
            return Ok(());
        }
        *self = Latch::Tripped;
        Err(Errno::Latched)
    }
}

/// Who is acting, and from where.
#[derive(Clone, Debug)]
pub struct Actor {
    pub user: String,
    pub cwd: String,
    pub umask: u32,
}

impl Actor {
    pub fn root() -> Self {
        Actor { user: ROOT.into(), cwd: "/".into(), umask: 0o022 }
    }
}

/// Nodes by absolute path, in which no directory is a link.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FileSystem(BTreeMap<String, Node>);

/// The directory and the last component of an absolute path.
pub fn split(path: &str) -> (&str, &str) {
    match path.rsplit_once('/') {
        Some(("", name)) => ("/", name),
        Some(parts) => parts,
        None => (".", path),
    }
}

pub fn join(directory: &str, name: &str) -> String {
    format!("{}/{name}", directory.trim_end_matches('/'))
}

fn new_node(kind: Kind, mode: u32, user: &str) -> Node {
    Node { kind, mode, owner: user.into(), group: user.into(), modified: jiff::Timestamp::now().as_second() }
}

impl Default for FileSystem {
    fn default() -> Self {
        FileSystem(BTreeMap::from([("/".into(), new_node(Kind::Directory, 0o755, ROOT))]))
    }
}

impl FileSystem {
    /// The canonical form of `path`, whose last component need not exist.
    pub fn resolve(&self, actor: &Actor, path: &str, follow_last: bool) -> Result<String, Errno> {
        match path.len() {
            0 => return Err(Errno::NotFound),
            MAX_PATH.. => return Err(Errno::NameTooLong),
            _ => {}
        }
        let components = |path| str::rsplit(path, '/').filter(|part| !part.is_empty());
        let mut at = if path.starts_with('/') { "/".to_owned() } else { actor.cwd.clone() };
        let mut pending: Vec<&str> = components(path).collect();
        let mut links = 0;
        while let Some(name) = pending.pop() {
            let directory = self.0.get(&at).ok_or(Errno::NotFound)?;
            if !directory.is_directory() {
                return Err(Errno::NotDirectory);
            } else if !directory.permits(&actor.user, EXECUTE) {
                return Err(Errno::Denied);
            }
            let next = match name {
                "." => continue,
                ".." => split(&at).0.to_owned(),
                _ => join(&at, name),
            };
            match self.0.get(&next).map(|node| &node.kind) {
                Some(Kind::Link(target)) if follow_last || !pending.is_empty() => {
                    links += 1;
                    if links > MAX_LINKS {
                        return Err(Errno::Loop);
                    } else if target.starts_with('/') {
                        at = "/".into();
                    }
                    pending.extend(components(target));
                }
                _ => at = next,
            }
        }
        Ok(at)
    }

    pub fn stat(&self, actor: &Actor, path: &str, follow: bool) -> Result<&Node, Errno> {
        self.0.get(&self.resolve(actor, path, follow)?).ok_or(Errno::NotFound)
    }

    pub fn read(&self, actor: &Actor, path: &str) -> Result<Content, Errno> {
        let node = self.stat(actor, path, true)?;
        match &node.kind {
            _ if !node.permits(&actor.user, READ) => Err(Errno::Denied),
            Kind::File(content) => Ok(content.clone()),
            _ => Err(Errno::IsDirectory),
        }
    }

    /// The names in a directory, sorted.
    pub fn list(&self, actor: &Actor, path: &str) -> Result<Vec<String>, Errno> {
        let node = self.stat(actor, path, true)?;
        if !node.is_directory() {
            return Err(Errno::NotDirectory);
        } else if !node.permits(&actor.user, READ) {
            return Err(Errno::Denied);
        }
        let path = self.resolve(actor, path, true)?;
        let entries = self.below(&path).map(|(below, _)| split(below));
        Ok(entries.filter(|(parent, _)| *parent == path).map(|(_, name)| name.to_owned()).collect())
    }

    /// Everything below a canonical path, parents first.
    pub fn below(&self, directory: &str) -> impl Iterator<Item = (&String, &Node)> + use<'_> {
        let prefix = join(directory, "");
        let after = self.0.range(prefix.clone()..).filter(|(path, _)| *path != "/");
        after.take_while(move |(path, _)| path.starts_with(&prefix))
    }

    /// Places a node and any missing parents without asking for permission.
    pub fn put(&mut self, path: &str, kind: Kind, mode: u32, owner: &str) {
        let parent = split(path).0;
        if path.len() < MAX_PATH && !self.stat(&Actor::root(), parent, true).is_ok_and(Node::is_directory) {
            self.put(parent, Kind::Directory, 0o755, ROOT);
        }
        if let Ok(path) = self.resolve(&Actor::root(), path, false) {
            self.0.insert(path, new_node(kind, mode, owner));
        }
    }

    /// Removes a node and all below it without asking for permission.
    pub fn purge(&mut self, path: &str) {
        if let Ok(path) = self.resolve(&Actor::root(), path, false) {
            self.take_tree(&path);
        }
    }

    fn take_tree(&mut self, path: &str) -> Vec<(String, Node)> {
        let below: Vec<String> = self.below(path).map(|(path, _)| path.clone()).collect();
        let paths = below.iter().map(String::as_str).chain([path]).filter(|path| *path != "/");
        paths.filter_map(|path| self.0.remove_entry(path)).collect()
    }
}

/// A process's means of changing a file system. What would change nothing never trips the latch.
pub struct Disk<'a> {
    pub fs: &'a mut FileSystem,
    pub actor: &'a Actor,
    pub latch: &'a mut Latch,
}

impl Disk<'_> {
    /// Checks that the entry at a canonical path may be made, replaced or removed.
    fn check_entry(&self, path: &str) -> Result<(), Errno> {
        let user = self.actor.user.as_str();
        let parent = self.fs.0.get(split(path).0).ok_or(Errno::NotFound)?;
        let foreign = |node: &Node| user != ROOT && node.owner != user;
        if path == "/" || !parent.permits(user, WRITE) {
            Err(Errno::Denied)
        } else if parent.mode & STICKY != 0 && foreign(parent) && self.fs.0.get(path).is_some_and(foreign) {
            Err(Errno::NotPermitted)
        } else {
            Ok(())
        }
    }

    /// Makes a node where there is none, with exactly this mode.
    pub fn create(&mut self, path: &str, kind: Kind, mode: u32) -> Result<(), Errno> {
        let path = self.fs.resolve(self.actor, path, false)?;
        if self.fs.0.contains_key(&path) {
            return Err(Errno::Exists);
        }
        self.check_entry(&path)?;
        self.latch.pass()?;
        self.fs.0.insert(path, new_node(kind, mode, &self.actor.user));
        Ok(())
    }

    pub fn make_directories(&mut self, path: &str, mode: u32) -> Result<(), Errno> {
        let path = if path == "/" { path } else { path.trim_end_matches('/') };
        match self.fs.stat(self.actor, path, true) {
            Ok(node) if node.is_directory() => return Ok(()),
            Err(Errno::NotFound) if !matches!(path, "" | ".") => {
                self.make_directories(split(path).0, 0o777 & !self.actor.umask)?;
            }
            _ => {}
        }
        self.create(path, Kind::Directory, mode)
    }

    /// Replaces or extends a file's content, making the file if need be. Gives its canonical path.
    pub fn write(&mut self, path: &str, content: &Content, append: bool) -> Result<String, Errno> {
        let path = self.fs.resolve(self.actor, path, true)?;
        let Some(node) = self.fs.0.get_mut(&path) else {
            self.create(&path, Kind::File(content.clone()), 0o666 & !self.actor.umask)?;
            return Ok(path);
        };
        let permitted = node.permits(&self.actor.user, WRITE);
        let Kind::File(old) = &mut node.kind else { return Err(Errno::IsDirectory) };
        if !permitted {
            return Err(Errno::Denied);
        } else if if append { content.size() == 0 } else { old == content } {
            return Ok(path);
        }
        self.latch.pass()?;
        if append {
            old.append(content)?;
        } else {
            *old = content.clone();
        }
        node.modified = jiff::Timestamp::now().as_second();
        Ok(path)
    }

    /// Changes a node's mode, owner, group or time.
    pub fn update(&mut self, path: &str, change: impl FnOnce(&mut Node)) -> Result<(), Errno> {
        let path = self.fs.resolve(self.actor, path, true)?;
        let node = self.fs.0.get_mut(&path).ok_or(Errno::NotFound)?;
        let mut new = node.clone();
        change(&mut new);
        let same_owners = (&new.owner, &new.group) == (&node.owner, &node.group);
        if self.actor.user != ROOT && (node.owner != self.actor.user || !same_owners) {
            return Err(Errno::NotPermitted);
        } else if !same_owners || (new.mode, new.modified) != (node.mode, node.modified) {
            self.latch.pass()?;
            *node = new;
        }
        Ok(())
    }

    /// Removes an entry and all below it.
    pub fn remove(&mut self, path: &str) -> Result<(), Errno> {
        self.fs.stat(self.actor, path, false)?;
        let path = self.fs.resolve(self.actor, path, false)?;
        self.check_entry(&path)?;
        self.fs.below(&path).try_for_each(|(below, _)| self.check_entry(below))?;
        self.latch.pass()?;
        self.fs.take_tree(&path);
        Ok(())
    }

    pub fn rename(&mut self, from: &str, to: &str) -> Result<(), Errno> {
        let moves_directory = self.fs.stat(self.actor, from, false)?.is_directory();
        let (from, to) = (self.fs.resolve(self.actor, from, false)?, self.fs.resolve(self.actor, to, false)?);
        self.check_entry(&from)?;
        self.check_entry(&to)?;
        match self.fs.0.get(&to).map(Node::is_directory) {
            _ if join(&to, "").starts_with(&join(&from, "")) => return Err(Errno::Invalid),
            Some(true) if !moves_directory => return Err(Errno::IsDirectory),
            Some(false) if moves_directory => return Err(Errno::NotDirectory),
            Some(true) if self.fs.below(&to).next().is_some() => return Err(Errno::NotEmpty),
            _ => self.latch.pass()?,
        }
        for (path, node) in self.fs.take_tree(&from) {
            self.fs.0.insert(format!("{to}{}", &path[from.len()..]), node);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample() -> FileSystem {
        let mut fs = FileSystem::default();
        fs.put("/etc/secret", Kind::File("s".into()), 0o600, ROOT);
        fs.put("/tmp", Kind::Directory, 0o1777, ROOT);
        fs.put("/tmp/theirs", Kind::File("t".into()), 0o666, "bob");
        fs.put("/tmp/up", Kind::Link("../etc".into()), 0o777, ROOT);
        fs.put("/tmp/loop", Kind::Link("loop".into()), 0o777, ROOT);
        fs
    }

    #[test]
    fn links_are_followed_and_loops_end() {
        let fs = sample();
        assert_eq!(fs.read(&Actor::root(), "tmp/up/secret"), Ok("s".into()));
        assert_eq!(fs.read(&Actor::root(), "/tmp/loop"), Err(Errno::Loop));
    }

    #[test]
    fn an_ordinary_user_is_held_to_modes_and_the_sticky_bit() {
        let actor = Actor { user: "ann".into(), ..Actor::root() };
        let mut disk = Disk { fs: &mut sample(), actor: &actor, latch: &mut Latch::Open };
        assert_eq!(disk.fs.read(&actor, "/etc/secret"), Err(Errno::Denied));
        assert_eq!(disk.write("/etc/new", &"x".into(), false), Err(Errno::Denied));
        assert_eq!(disk.remove("/tmp/theirs"), Err(Errno::NotPermitted));
        assert_eq!(disk.write("/tmp/mine", &"x".into(), false), Ok("/tmp/mine".into()));
        assert_eq!(disk.update("/tmp/mine", |node| node.owner = ROOT.into()), Err(Errno::NotPermitted));
    }

    #[test]
    fn only_a_real_change_trips_the_latch_and_it_is_held_back() {
        let mut disk = Disk { fs: &mut sample(), actor: &Actor::root(), latch: &mut Latch::Armed };
        disk.make_directories("/etc/", 0o755).unwrap();
        disk.update("/etc/secret", |node| node.mode = 0o600).unwrap();
        assert_eq!(*disk.latch, Latch::Armed);
        assert_eq!(disk.remove("/etc"), Err(Errno::Latched));
        assert_eq!(*disk.latch, Latch::Tripped);
        assert!(disk.fs.read(disk.actor, "/etc/secret").is_ok());
    }
}
