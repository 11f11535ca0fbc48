//! Programs that look at files and paths.

use super::super::fs::{Kind, Node, split};
use super::{Call, Options, Ran, Stop};

fn node(call: &mut Call, verb: &str, path: &str, follow: bool) -> Option<Node> {
    let actor = call.system.actor;
    let found = call.system.fs().stat(actor, path, follow).cloned();
    call.check(verb, path, found)
}

pub fn stat(call: &mut Call, options: &Options) -> Ran<()> {
    let format = options.value("c").ok_or(Stop::NotModelled)?;
    for path in &options.operands {
        let Some(node) = node(call, "statx", path, options.has("L")) else { continue };
        let users = &call.system.machine().users;
        let number = |name: &String| users.get(name).map_or(name.clone(), |user| user.uid.to_string());
        let (mut line, mut chars) = (String::new(), format.chars());
        while let Some(c) = chars.next() {
            line += &match (c, if c == '%' { chars.next() } else { None }) {
                (_, None | Some('%')) => c.to_string(),
                (_, Some('a')) => format!("{:o}", node.mode),
                (_, Some('s')) => node.size().to_string(),
                (_, Some('n')) => path.to_string(),
                (_, Some('u')) => number(&node.owner),
                (_, Some('g')) => number(&node.group),
                (_, Some('U')) => node.owner.clone(),
                (_, Some('G')) => node.group.clone(),
                (_, Some('Y')) => node.modified.to_string(),
                (_, Some('F')) => match node.kind {
                    Kind::File(_) if node.size() == 0 => "regular empty file".into(),
                    Kind::File(_) => "regular file".into(),
                    Kind::Directory => "directory".into(),
                    Kind::Link(_) => "symbolic link".into(),
                },
                _ => return Err(Stop::NotModelled),
            };
        }
        call.line(line)?;
    }
    Ok(())
}

pub fn ls(call: &mut Call, options: &Options) -> Ran<()> {
    let actor = call.system.actor;
    let mut paths = if options.operands.is_empty() { vec!["."] } else { options.operands.clone() };
    paths.sort();
    for path in &paths {
        match node(call, "access", path, true) {
            Some(node) if node.is_directory() && !options.has("d") => {
                let names = call.system.fs().list(actor, path);
                let names = call.check("open directory", path, names).unwrap_or_default();
                if paths.len() > 1 {
                    call.line(format!("{}{path}:", if call.stdout.size() > 0 { "\n" } else { "" }))?;
                }
                let mut shown = names.iter().filter(|name| options.has("A") || !name.starts_with('.'));
                shown.try_for_each(|name| call.line(name))?;
            }
            Some(_) => call.line(path)?,
            None => {}
        }
    }
    call.status *= 2;
    Ok(())
}

pub fn readlink(call: &mut Call, options: &Options) -> Ran<()> {
    let actor = call.system.actor;
    for path in &options.operands {
        let fs = call.system.fs();
        let answer = match fs.stat(actor, path, false).map(|node| &node.kind) {
            _ if options.has("f") => fs.resolve(actor, path, true).ok(),
            Ok(Kind::Link(target)) => Some(target.clone()),
            _ => None,
        };
        match answer {
            Some(answer) => call.line(answer)?,
            None => call.status = 1,
        }
    }
    Ok(())
}

/// Writes are durable at once, so all that is left is to check that the files exist.
pub fn sync(call: &mut Call, options: &Options) -> Ran<()> {
    for path in &options.operands {
        node(call, "open", path, true);
    }
    Ok(())
}

fn without_trailing_slashes(path: &str) -> &str {
    Some(path.trim_end_matches('/')).filter(|rest| !rest.is_empty()).unwrap_or(if path.is_empty() {
        ""
    } else {
        "/"
    })
}

pub fn dirname(call: &mut Call, options: &Options) -> Ran<()> {
    options.operands.iter().try_for_each(|path| call.line(split(without_trailing_slashes(path)).0))
}

pub fn basename(call: &mut Call, options: &Options) -> Ran<()> {
    let path = without_trailing_slashes(options.operands.first().ok_or(Stop::NotModelled)?);
    let name = if path == "/" { path } else { split(path).1 };
    call.line(options.operands.get(1).and_then(|suffix| name.strip_suffix(suffix)).unwrap_or(name))
}
