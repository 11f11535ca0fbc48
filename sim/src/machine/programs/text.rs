//! Programs that filter bytes and lines.

use data_encoding::BASE64;
use regex::RegexBuilder;

use super::super::shell::Shell;
use super::{Call, Options, Ran, Stop, fail, instant};

pub fn cat(call: &mut Call, options: &Options) -> Ran<()> {
    let all = call.read_all(&options.operands)?;
    call.print(all)
}

pub fn tee(call: &mut Call, options: &Options) -> Ran<()> {
    let content = call.read_all(&[])?;
    for path in options.operands.iter().filter(|path| **path != "/dev/null") {
        let written = call.system.disk().write(path, &content, options.has("a"));
        call.check("", path, written);
    }
    call.print(content)
}

pub fn cmp(call: &mut Call, options: &Options) -> Ran<()> {
    let [a, b] = options.operands[..] else { return Err(Stop::NotModelled) };
    call.status = call.read(a)?.zip(call.read(b)?).map_or(2, |(a, b)| u8::from(a != b));
    if options.has("s") {
        call.stderr.clear();
    } else if call.status == 1 {
        call.line(format!("{a} {b} differ"))?;
    }
    Ok(())
}

pub fn sha256sum(call: &mut Call, options: &Options) -> Ran<()> {
    if options.has("c") {
        return check_sums(call, options);
    }
    for path in if options.operands.is_empty() { &["-"] } else { &options.operands[..] } {
        let Some(content) = call.read(path)? else { continue };
        let escaped = path.replace('\\', r"\\").replace('\n', r"\n");
        call.line(format!("{}{}  {escaped}", if escaped == *path { "" } else { "\\" }, content.sha256()))?;
    }
    Ok(())
}

fn check_sums(call: &mut Call, options: &Options) -> Ran<()> {
    let list = call.read_all(&options.operands)?.text()?;
    let sums: Vec<_> = list.lines().filter_map(|line| line.split_once(' ')).collect();
    if sums.is_empty() {
        return fail(1, "sha256sum: no properly formatted checksum lines found");
    }
    for (sum, path) in sums {
        let path = path.trim_start_matches([' ', '*']);
        let good = call.read(path)?.is_some_and(|content| content.sha256() == sum);
        call.status |= u8::from(!good);
        if !options.has("status") {
            call.line(format!("{path}: {}", if good { "OK" } else { "FAILED" }))?;
        }
    }
    Ok(())
}

pub fn base64(call: &mut Call, options: &Options) -> Ran<()> {
    let mut bytes = call.read_all(&options.operands)?.bytes()?.to_vec();
    if options.has("d") {
        bytes.retain(|byte| *byte != b'\n');
        return call.print(BASE64.decode(&bytes).or_else(|_| fail(1, "base64: invalid input"))?);
    }
    let text = BASE64.encode(&bytes);
    match options.number("w")?.unwrap_or(76) {
        0 => call.print(text),
        width => call
            .print(text.as_bytes().chunks(width).flat_map(|line| [line, b"\n"]).collect::<Vec<_>>().concat()),
    }
}

/// Takes no more of standard input than it prints.
pub async fn head(shell: &Shell<'_>, args: &[String]) -> Ran {
    let options = Options::parse("c= n= 1", args)?;
    let bytes: Option<u64> = options.number("c")?;
    let lines = options.number("n")?.unwrap_or(if options.has("1") { 1 } else { 10 });
    if let ([], Some(limit)) = (options.operands.as_slice(), bytes) {
        return Ok(shell.print(shell.read_input(limit).await?).await?);
    }
    let program = |call: &mut Call| match (call.read_all(&options.operands)?, bytes) {
        (all, Some(limit)) if all.size() <= limit => call.print(all),
        (all, Some(limit)) => call.print(all.bytes()?[..limit as usize].to_vec()),
        (all, None) => call.print(all.text()?.split_inclusive('\n').take(lines).collect::<String>()),
    };
    match options.operands.iter().any(|path| path.starts_with("/dev/")) {
        true => Err(Stop::NotModelled),
        false => instant(shell, "head", &program).await,
    }
}

pub fn tail(call: &mut Call, options: &Options) -> Ran<()> {
    let count: usize = options.number("n")?.unwrap_or(10);
    let text = call.read_all(&options.operands)?.text()?;
    let lines: Vec<&str> = text.split_inclusive('\n').collect();
    let from_start = options.value("n").is_some_and(|count| count.starts_with('+'));
    let skipped = if from_start { count.saturating_sub(1) } else { lines.len().saturating_sub(count) };
    call.print(lines.into_iter().skip(skipped).collect::<String>())
}

pub fn wc(call: &mut Call, options: &Options) -> Ran<()> {
    let content = call.read_all(&options.operands)?;
    let count = match (options.has("c"), options.has("l")) {
        (true, false) => content.size(),
        (false, true) => content.text()?.matches('\n').count() as u64,
        _ => return Err(Stop::NotModelled),
    };
    call.line(options.operands.iter().fold(count.to_string(), |line, path| format!("{line} {path}")))
}

pub fn cut(call: &mut Call, options: &Options) -> Ran<()> {
    let list = options.value("f").or(options.value("c")).ok_or(Stop::NotModelled)?;
    let (low, high) = list.split_once('-').unwrap_or((list, list));
    let bound =
        |text: &str, open| if text.is_empty() { Ok(open) } else { text.parse().or(Err(Stop::NotModelled)) };
    let (skipped, last) = (bound(low, 1_usize)?.saturating_sub(1), bound(high, usize::MAX)?);
    let delimiter = options.value("d").unwrap_or("\t");
    call.read_all(&options.operands)?.text()?.lines().try_for_each(|line| match options.has("f") {
        true if !line.contains(delimiter) => call.line(line),
        true => call.line(line.split(delimiter).take(last).skip(skipped).collect::<Vec<_>>().join(delimiter)),
        false => call.line(line.chars().take(last).skip(skipped).collect::<String>()),
    })
}

fn character_set(spec: &str) -> Ran<Vec<char>> {
    if spec.contains("[:") {
        return Err(Stop::NotModelled);
    }
    let spec = spec.replace(r"\n", "\n").replace(r"\r", "\r").replace(r"\t", "\t");
    let (mut set, mut chars) = (Vec::new(), spec.chars());
    while let Some(low) = chars.next() {
        let is_range = chars.as_str().len() > 1 && chars.as_str().starts_with('-');
        set.extend(low..=if is_range { chars.nth(1).unwrap_or(low) } else { low });
    }
    Ok(set)
}

pub fn tr(call: &mut Call, options: &Options) -> Ran<()> {
    let (from, to) = match (options.has("d"), options.operands.as_slice()) {
        (true, [from]) => (character_set(from)?, Vec::new()),
        (false, [from, to]) => (character_set(from)?, character_set(to)?),
        _ => return Err(Stop::NotModelled),
    };
    let translate =
        |c| from.iter().position(|it| *it == c).map_or(Some(c), |at| to.get(at).or(to.last()).copied());
    let text = call.read_all(&[])?.text()?;
    call.print(text.chars().filter_map(translate).collect::<String>())
}

/// In a basic expression these characters are operators only after a backslash.
fn basic_to_extended(pattern: &str) -> String {
    let (mut extended, mut chars) = (String::new(), pattern.chars());
    while let Some(c) = chars.next() {
        let (escaped, c) = if c == '\\' { (true, chars.next().unwrap_or(c)) } else { (false, c) };
        extended.extend((escaped != "+?|(){}".contains(c)).then_some('\\').into_iter().chain([c]));
    }
    extended
}

pub fn grep(call: &mut Call, options: &Options) -> Ran<()> {
    let mut paths = options.operands.as_slice();
    let pattern = options.value("e").or_else(|| paths.split_off_first().copied());
    let pattern = match pattern.filter(|_| paths.len() <= 1).ok_or(Stop::NotModelled)? {
        pattern if options.has("F") => regex::escape(pattern),
        pattern if options.has("E") => pattern.to_owned(),
        pattern => basic_to_extended(pattern),
    };
    let pattern = if options.has("x") { format!("^(?:{pattern})$") } else { pattern };
    let regex =
        RegexBuilder::new(&pattern).case_insensitive(options.has("i")).build().or(Err(Stop::NotModelled))?;
    let text = call.read_all(paths)?.text()?;
    let found: Vec<&str> =
        text.split_terminator('\n').filter(|line| regex.is_match(line) != options.has("v")).collect();
    call.status = if call.status == 0 { u8::from(found.is_empty()) } else { 2 };
    if options.has("s") {
        call.stderr.clear();
    }
    match (options.has("q"), options.has("c")) {
        (true, _) => Ok(()),
        (_, true) => call.line(found.len()),
        _ => found.iter().try_for_each(|line| call.line(line)),
    }
}
