//! `test`.

use super::super::fs::{Actor, EXECUTE, FileSystem, Kind, READ, WRITE};

pub fn test(fs: &FileSystem, actor: &Actor, operands: &[&str]) -> Result<bool, String> {
    let mut any = false;
    // With three operands or fewer, `-a` and `-o` may be plain text.
    let joined = |word: &&str, by| operands.len() > 3 && *word == by;
    for alternative in operands.split(|word| joined(word, "-o")) {
        let mut terms = alternative.split(|word| joined(word, "-a"));
        any |= terms.try_fold(true, |all, words| term(fs, actor, words).map(|holds| all && holds))?;
    }
    Ok(any)
}

fn term(fs: &FileSystem, actor: &Actor, words: &[&str]) -> Result<bool, String> {
    let number = |text: &str| text.trim().parse::<i64>().map_err(|_| format!("Illegal number: {text}"));
    let file = |path| fs.stat(actor, path, true).ok();
    let permits = |path, wanted| file(path).is_some_and(|node| node.permits(&actor.user, wanted));
    Ok(match *words {
        [] => false,
        [text] => !text.is_empty(),
        [a, "=" | "==", b] => a == b,
        [a, "!=", b] => a != b,
        [a, "-eq", b] => number(a)? == number(b)?,
        [a, "-ne", b] => number(a)? != number(b)?,
        [a, "-lt", b] => number(a)? < number(b)?,
        [a, "-le", b] => number(a)? <= number(b)?,
        [a, "-gt", b] => number(a)? > number(b)?,
        [a, "-ge", b] => number(a)? >= number(b)?,
        ["!", ref rest @ ..] if rest.len() <= 3 => !term(fs, actor, rest)?,
        ["-n", text] => !text.is_empty(),
        ["-z", text] => text.is_empty(),
        ["-e", path] => file(path).is_some(),
        ["-f", path] => file(path).is_some_and(|node| matches!(node.kind, Kind::File(_))),
        ["-d", path] => file(path).is_some_and(|node| node.is_directory()),
        ["-s", path] => file(path).is_some_and(|node| node.size() > 0),
        ["-L" | "-h", path] => {
            fs.stat(actor, path, false).is_ok_and(|node| matches!(node.kind, Kind::Link(_)))
        }
        ["-r", path] => permits(path, READ),
        ["-w", path] => permits(path, WRITE),
        ["-x", path] => permits(path, EXECUTE),
        ["-t" | "-b" | "-c" | "-p" | "-S", _] => false,
        [first, ..] => return Err(format!("{first}: unexpected operator")),
    })
}
