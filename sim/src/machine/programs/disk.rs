//! Writing a disk image.

use super::{Call, Options, Ran, Stop, fail};
use crate::machine::XZ_MAGIC;

pub fn xz(call: &mut Call, options: &Options) -> Ran<()> {
    if !options.has("d") || !options.operands.is_empty() {
        return Err(Stop::NotModelled);
    }
    match call.read_all(&[])?.text()?.strip_prefix(XZ_MAGIC) {
        Some(content) => call.print(content.to_owned()),
        None => fail(1, "xz: (stdin): File format not recognized"),
    }
}

pub fn dd(call: &mut Call, options: &Options) -> Ran<()> {
    let is_modelled =
        |word: &&str| ["of=", "bs=", "conv=", "status="].iter().any(|key| word.starts_with(key));
    let path = options.operands.iter().find_map(|word| word.strip_prefix("of="));
    let path = path.filter(|_| options.operands.iter().all(is_modelled)).ok_or(Stop::NotModelled)?;
    let content = call.read_all(&[])?;
    call.system.disk().write(path, &content, false)?;
    Ok(())
}

pub fn blkdiscard(call: &mut Call, options: &Options) -> Ran<()> {
    let [path] = options.operands[..] else { return Err(Stop::NotModelled) };
    if call.read(path)?.is_some() {
        call.system.disk().write(path, &String::new().into(), false)?;
    }
    Ok(())
}
