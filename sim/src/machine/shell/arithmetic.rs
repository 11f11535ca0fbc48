//! Integer expressions, as in `$((...))`.

use super::parse::Parser;
use super::syntax::{SyntaxError, is_name, is_name_character};

type Operation = fn(i64, i64) -> Option<i64>;

/// Text, precedence and meaning. An operator comes before any that is its prefix.
const OPERATORS: [(&str, u8, Operation); 15] = [
    ("||", 1, |a, b| Some((a != 0 || b != 0).into())),
    ("&&", 2, |a, b| Some((a != 0 && b != 0).into())),
    ("|", 3, |a, b| Some(a | b)),
    ("&", 4, |a, b| Some(a & b)),
    ("==", 5, |a, b| Some((a == b).into())),
    ("!=", 5, |a, b| Some((a != b).into())),
    ("<=", 6, |a, b| Some((a <= b).into())),
    (">=", 6, |a, b| Some((a >= b).into())),
    ("<", 6, |a, b| Some((a < b).into())),
    (">", 6, |a, b| Some((a > b).into())),
    ("+", 7, |a, b| Some(a.wrapping_add(b))),
    ("-", 7, |a, b| Some(a.wrapping_sub(b))),
    ("*", 8, |a, b| Some(a.wrapping_mul(b))),
    ("/", 8, i64::checked_div),
    ("%", 8, i64::checked_rem),
];

type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

/// The value, or nothing when the expression is malformed or divides by zero.
pub fn evaluate(expression: &str, variables: Variables) -> Option<i64> {
    let mut parser = Parser::new(expression, 0);
    binary(&mut parser, 0, variables).filter(|_| parser.rest.is_empty())
}

fn binary(parser: &mut Parser, above: u8, variables: Variables) -> Option<i64> {
    let mut left = parser.nested(|parser| operand(parser, variables).ok_or(SyntaxError::Unsupported)).ok()?;
    loop {
        parser.take_while(char::is_whitespace);
        match OPERATORS.iter().find(|(text, ..)| parser.rest.starts_with(text)) {
            Some(&(text, precedence, operation)) if precedence > above => {
                parser.eat(text);
                left = operation(left, binary(parser, precedence, variables)?)?;
            }
            _ => return Some(left),
        }
    }
}

fn operand(parser: &mut Parser, variables: Variables) -> Option<i64> {
    parser.take_while(char::is_whitespace);
    if parser.eat("(") {
        binary(parser, 0, variables).filter(|_| parser.eat(")"))
    } else if parser.eat("-") {
        binary(parser, u8::MAX, variables).map(i64::wrapping_neg)
    } else if parser.eat("!") {
        binary(parser, u8::MAX, variables).map(|value| (value == 0).into())
    } else {
        match parser.take_while(is_name_character) {
            name if is_name(name) => match variables(name).unwrap_or_default().trim() {
                "" => Some(0),
                value => number(value),
            },
            digits => number(digits),
        }
    }
}

fn number(text: &str) -> Option<i64> {
    match text.strip_prefix("0x") {
        Some(hex) => i64::from_str_radix(hex, 16).ok(),
        None => i64::from_str_radix(text, if text.starts_with('0') { 8 } else { 10 }).ok(),
    }
}
