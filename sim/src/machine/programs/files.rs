//! Programs that change files.

use russh::keys::{HashAlg, PublicKey, decode_secret_key};

use super::super::content::Content;
use super::super::fs::{Disk, Errno, Kind, Node, join, split};
use super::super::keys;
use super::{Call, Options, Ran, Stop, fail};

/// Acts on each path, reporting those that fail.
fn each(
    call: &mut Call,
    verb: &str,
    paths: &[&str],
    act: impl Fn(&mut Disk, &str) -> Result<(), Errno>,
) -> Ran<()> {
    for path in paths {
        let result = act(&mut call.system.disk(), path);
        call.check(verb, path, result);
    }
    Ok(())
}

/// Acts on each source and its destination, which is inside the last operand if that is a directory.
fn each_pair(
    call: &mut Call,
    options: &Options,
    verb: &str,
    act: impl Fn(&mut Disk, &str, &str) -> Result<(), Errno>,
) -> Ran<()> {
    let [sources @ .., target] = options.operands.as_slice() else { return Err(Stop::NotModelled) };
    each(call, verb, sources, |disk, source| {
        let is_directory = disk.fs.stat(disk.actor, target, !options.has("n")).is_ok_and(Node::is_directory);
        match is_directory && !options.has("T") {
            true => act(disk, source, &join(target, split(source.trim_end_matches('/')).1)),
            false if sources.len() > 1 || target.ends_with('/') => Err(Errno::NotDirectory),
            false => act(disk, source, target),
        }
    })
}

/// The mode that an octal or symbolic `spec` makes of `old`.
fn new_mode(spec: &str, old: u32) -> Option<u32> {
    if let Ok(mode @ ..=0o7777) = u32::from_str_radix(spec, 8) {
        return Some(mode);
    }
    let bits = |letters: &str, table: &[(char, u32)]| {
        letters.chars().try_fold(0, |bits, letter| Some(bits | table.iter().find(|(it, _)| *it == letter)?.1))
    };
    spec.split(',').try_fold(old, |mode, clause| {
        let (who, change) = clause.split_at(clause.find(['+', '-', '='])?);
        let who = bits(
            if who.is_empty() { "a" } else { who },
            &[('u', 0o700), ('g', 0o70), ('o', 0o7), ('a', 0o777)],
        )?;
        let given = who & bits(&change[1..], &[('r', 0o444), ('w', 0o222), ('x', 0o111)])?;
        Some(match &change[..1] {
            "+" => mode | given,
            "-" => mode & !given,
            _ => mode & !who | given,
        })
    })
}

fn mode_option(options: &Options, otherwise: u32) -> Ran<u32> {
    options.value("m").map_or(Some(otherwise), |spec| new_mode(spec, 0o777)).ok_or(Stop::NotModelled)
}

/// A user's or a group's name, given that or its number. An empty one stays empty.
fn account(call: &mut Call, given: &str) -> Ran<String> {
    let users = &call.system.machine().users;
    match users.iter().find(|(name, user)| *name == given || given.parse() == Ok(user.uid)) {
        Some((name, _)) => Ok(name.clone()),
        None if given.is_empty() || given.parse::<u32>().is_ok() => Ok(given.into()),
        None => fail(1, format!("{}: invalid user: '{given}'", call.name)),
    }
}

fn set_owners(node: &mut Node, owner: &str, group: &str) {
    for (field, name) in [(&mut node.owner, owner), (&mut node.group, group)] {
        if !name.is_empty() {
            *field = name.into();
        }
    }
}

fn update_each(call: &mut Call, options: &Options, change: impl Fn(&mut Node)) -> Ran<()> {
    each(call, "access", &options.operands[1..], |disk, path| {
        let top = disk.fs.resolve(disk.actor, path, true)?;
        let below =
            disk.fs.below(&top).filter(|(_, node)| options.has("R") && !matches!(node.kind, Kind::Link(_)));
        let paths: Vec<String> = below.map(|(path, _)| path.clone()).chain([top.clone()]).collect();
        paths.iter().try_for_each(|path| disk.update(path, &change))
    })
}

pub fn chmod(call: &mut Call, options: &Options) -> Ran<()> {
    let spec =
        options.operands.first().filter(|spec| new_mode(spec, 0).is_some()).ok_or(Stop::NotModelled)?;
    update_each(call, options, |node| node.mode = new_mode(spec, node.mode).unwrap_or(node.mode))
}

pub fn chown(call: &mut Call, options: &Options) -> Ran<()> {
    let spec = options.operands.first().ok_or(Stop::NotModelled)?;
    let (owner, group) = match spec.split_once(':') {
        Some((owner, "")) => (owner, owner),
        parts => parts.unwrap_or((spec, "")),
    };
    let (owner, group) = (account(call, owner)?, account(call, group)?);
    update_each(call, options, |node| set_owners(node, &owner, &group))
}

pub fn mkdir(call: &mut Call, options: &Options) -> Ran<()> {
    let mode = mode_option(options, 0o777 & !call.system.actor.umask)?;
    each(call, "create directory", &options.operands, |disk, path| match options.has("p") {
        true => disk.make_directories(path, mode),
        false => disk.create(path, Kind::Directory, mode),
    })
}

pub fn mktemp(call: &mut Call, options: &Options) -> Ran<()> {
    let template = match (options.value("p"), options.operands.first()) {
        (None, Some(template)) => template.to_string(),
        (directory, name) => join(directory.unwrap_or("/tmp"), name.unwrap_or(&"tmp.XXXXXXXXXX")),
    };
    let Some((head, tail)) = template.rsplit_once("XXX") else {
        return fail(1, format!("mktemp: too few X's in template '{template}'"));
    };
    let stem = head.trim_end_matches('X');
    let random: String = (stem.len()..head.len() + 3).map(|_| fastrand::alphanumeric()).collect();
    let path = format!("{stem}{random}{tail}");
    let (kind, mode) =
        if options.has("d") { (Kind::Directory, 0o700) } else { (Kind::File(Content::default()), 0o600) };
    match call.system.disk().create(&path, kind, mode) {
        Ok(()) => call.line(path),
        Err(error) => fail(1, format!("mktemp: failed to create file via template '{template}': {error}")),
    }
}

pub fn touch(call: &mut Call, options: &Options) -> Ran<()> {
    each(call, "touch", &options.operands, |disk, path| match disk.fs.stat(disk.actor, path, true) {
        Ok(_) => {
            disk.latch.pass()?;
            disk.update(path, |node| node.modified = jiff::Timestamp::now().as_second())
        }
        Err(_) => disk.write(path, &Content::default(), true).map(drop),
    })
}

pub fn rm(call: &mut Call, options: &Options) -> Ran<()> {
    each(call, "remove", &options.operands, |disk, path| match disk.fs.stat(disk.actor, path, false) {
        Err(Errno::NotFound | Errno::NotDirectory) if options.has("f") => Ok(()),
        Ok(node) if node.is_directory() && !options.has("r") => Err(Errno::IsDirectory),
        _ => disk.remove(path),
    })
}

pub fn rmdir(call: &mut Call, options: &Options) -> Ran<()> {
    each(call, "remove", &options.operands, |disk, path| match disk.fs.list(disk.actor, path)?.is_empty() {
        true => disk.remove(path),
        false => Err(Errno::NotEmpty),
    })
}

pub fn mv(call: &mut Call, options: &Options) -> Ran<()> {
    each_pair(call, options, "move", |disk, from, to| disk.rename(from, to))
}

pub fn ln(call: &mut Call, options: &Options) -> Ran<()> {
    if !options.has("s") {
        return Err(Stop::NotModelled);
    }
    each_pair(call, options, "link to", |disk, target, link| {
        let kind = Kind::Link(target.into());
        match disk.fs.stat(disk.actor, link, false) {
            Ok(node) if options.has("f") && node.kind == kind => return Ok(()),
            Ok(node) if options.has("f") && !node.is_directory() => disk.remove(link)?,
            _ => {}
        }
        disk.create(link, kind, 0o777)
    })
}

pub fn cp(call: &mut Call, options: &Options) -> Ran<()> {
    each_pair(call, options, "copy", |disk, from, to| copy(disk, options, from, to))
}

fn copy(disk: &mut Disk, options: &Options, from: &str, to: &str) -> Result<(), Errno> {
    let recursive = options.has("r") || options.has("a");
    let source = disk.fs.stat(disk.actor, from, !recursive)?.clone();
    let [from_path, to_path] = [from, to].map(|path| disk.fs.resolve(disk.actor, path, false));
    if join(&to_path?, "").starts_with(&join(&from_path?, "")) {
        return Err(Errno::Invalid);
    }
    let mode = source.mode & !disk.actor.umask;
    match &source.kind {
        Kind::Link(_) => return disk.create(to, source.kind, 0o777),
        Kind::Directory if recursive => {
            disk.make_directories(to, mode)?;
            for name in disk.fs.list(disk.actor, from)? {
                copy(disk, options, &join(from, &name), &join(to, &name))?;
            }
        }
        _ => {
            let content = disk.fs.read(disk.actor, from)?;
            match disk.create(to, Kind::File(content.clone()), mode) {
                Err(Errno::Exists) => drop(disk.write(to, &content, false)?),
                created => created?,
            }
        }
    }
    if options.has("p") || options.has("a") {
        disk.update(to, |node| (node.mode, node.modified) = (source.mode, source.modified))?;
        // Only root can give a file away, and cp does not mind when it cannot.
        disk.update(to, |node| set_owners(node, &source.owner, &source.group)).ok();
    }
    Ok(())
}

pub fn install(call: &mut Call, options: &Options) -> Ran<()> {
    let mode = mode_option(options, 0o755)?;
    let [owner, group] = ["o", "g"].map(|name| account(call, options.value(name).unwrap_or_default()));
    let (owner, group) = (owner?, group?);
    let settle = |node: &mut Node| {
        node.mode = mode;
        set_owners(node, &owner, &group);
    };
    if options.has("d") {
        return each(call, "create directory", &options.operands, |disk, path| {
            disk.make_directories(path, mode).and_then(|()| disk.update(path, settle))
        });
    }
    let [source, _] = options.operands[..] else { return Err(Stop::NotModelled) };
    let Some(content) = call.read(source)? else { return Ok(()) };
    each_pair(call, options, "install", |disk, _, to| {
        if options.has("D") {
            disk.make_directories(split(to).0, 0o755)?;
        }
        disk.write(to, &content, false).and_then(|path| disk.update(&path, settle))
    })
}

pub fn ssh_keygen(call: &mut Call, options: &Options) -> Ran<()> {
    let path = options.value("f").ok_or(Stop::NotModelled)?;
    if options.has("y") || options.has("l") {
        let text = call.read(path)?.unwrap_or_default().text()?;
        let private = decode_secret_key(&text, None).ok().map(|key| key.public_key().clone());
        let public = || PublicKey::from_openssh(text.trim()).ok().filter(|_| options.has("l"));
        let Some(key) = private.or_else(public) else {
            return fail(255, format!("{path} is not a key file."));
        };
        return match (options.has("l"), key.algorithm().as_str().split('-').collect::<Vec<_>>().as_slice()) {
            (false, _) => call.line(key.to_string()),
            (true, ["ssh", kind @ "ed25519"] | [kind @ "ecdsa", _, "nistp256"]) => call.line(format!(
                "256 {} {} ({})",
                key.fingerprint(HashAlg::Sha256),
                key.comment(),
                kind.to_uppercase()
            )),
            _ => Err(Stop::NotModelled),
        };
    }
    let actor = call.system.actor;
    let usual_comment = format!("{}@{}", actor.user, call.system.machine().hostname());
    let generated =
        keys::generate(options.value("t").unwrap_or("ed25519"), options.value("C").unwrap_or(&usual_comment));
    let (private, public) = generated.filter(|_| options.value("N") == Some("")).ok_or(Stop::NotModelled)?;
    let mut disk = call.system.disk();
    match disk.create(path, Kind::File(private.into()), 0o600) {
        Ok(()) => Ok(disk.write(&format!("{path}.pub"), &public.into(), false).map(drop)?),
        Err(Errno::Exists) => fail(1, format!("{path} already exists.")),
        Err(error) => fail(1, format!("Saving key \"{path}\" failed: {error}")),
    }
}
