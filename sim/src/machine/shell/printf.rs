//! The formats of `printf` and the escapes of `echo`.

use super::parse::Parser;

/// Reads what follows a backslash. `echo` and `%b` allow a zero before three octal digits.
fn escape(parser: &mut Parser, allow_zero: bool) -> u8 {
    let digits = if allow_zero && parser.rest.starts_with('0') { 4 } else { 3 };
    let length = parser.rest.bytes().take(digits).take_while(|byte| (b'0'..=b'7').contains(byte)).count();
    let (octal, rest) = parser.rest.split_at(length);
    parser.rest = rest;
    let named =
        [("n", b'\n'), ("t", b'\t'), ("r", b'\r'), ("a", 7), ("b", 8), ("f", 12), ("v", 11), ("\\", b'\\')];
    match u16::from_str_radix(octal, 8) {
        Ok(value) => value as u8,
        Err(_) => named.into_iter().find(|(name, _)| parser.eat(name)).map_or(b'\\', |(_, byte)| byte),
    }
}

pub fn unescape(text: &str) -> Vec<u8> {
    let (mut parser, mut output) = (Parser::new(text, 0), Vec::new());
    loop {
        output.extend(parser.take_while(|c| c != '\\').bytes());
        if !parser.eat("\\") {
            return output;
        }
        output.push(escape(&mut parser, true));
    }
}

/// The output, or nothing for a conversion that is not modelled.
pub fn format(format: &str, mut values: &[&str]) -> Option<Vec<u8>> {
    let mut output = Vec::new();
    loop {
        let (mut parser, waiting) = (Parser::new(format, 0), values.len());
        while !parser.rest.is_empty() {
            output.extend(parser.take_while(|c| c != '\\' && c != '%').bytes());
            if parser.eat("\\") {
                output.push(escape(&mut parser, false));
            } else if parser.eat("%%") {
                output.push(b'%');
            } else if parser.eat("%") {
                output.extend(convert(&mut parser, values.split_off_first().unwrap_or(&""))?);
            }
        }
        if values.is_empty() || values.len() == waiting {
            return Some(output);
        }
    }
}

fn convert(parser: &mut Parser, value: &str) -> Option<Vec<u8>> {
    let (left, zeros) = (parser.eat("-"), parser.eat("0"));
    let width = usize::from(parser.take_while(|c| c.is_ascii_digit()).parse::<u16>().unwrap_or(0));
    let number = if value.is_empty() { Some(0) } else { value.parse::<i64>().ok() };
    let text = match ["s", "b", "d", "o", "x"].into_iter().find(|letter| parser.eat(letter))? {
        "s" => value.to_owned(),
        "b" => return Some(unescape(value)),
        "d" => number?.to_string(),
        "o" => format!("{:o}", number?),
        _ => format!("{:x}", number?),
    };
    let padding = if zeros && !left { "0" } else { " " }.repeat(width.saturating_sub(text.len()));
    Some(if left { text + &padding } else { padding + &text }.into_bytes())
}
