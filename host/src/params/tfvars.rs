//! Terraform's variable files: names with literal values.

use std::collections::HashSet;

use hcl_edit::Span;
use hcl_edit::expr::{Expression, Object, ObjectKey};
use hcl_edit::structure::Structure;
use hcl_edit::template::Element;

use crate::yaml::{Node, REPEATED_KEY, error_at, with_deep_stack};
use crate::{Error, Result, files, no_break_space};

/// The parser has no limit on values, and takes hundreds of bytes for each.
const MOST_BYTES: usize = 2 << 20;

pub(super) fn read(text: &str) -> Result<Node> {
    if text.len() > MOST_BYTES {
        return Err(Error::invalid(format!("it is over the limit of {} MiB for .tfvars", MOST_BYTES >> 20))
            .remedy("write it as YAML or JSON"));
    }
    let source = Source(files::with_plain_line_ends(text) + "\n");
    with_deep_stack(|| source.body())
}

struct Source(String);

impl Source {
    fn body(&self) -> Result<Node> {
        let body = hcl_edit::parser::parse_body(&self.0).map_err(|error| {
            let (line, column) = (error.location().line(), error.location().column());
            Error { remedy: no_break_space(&self.0, line), ..error_at(line, column, error.message()) }
        })?;
        let entry = |structure: &Structure| match structure {
            Structure::Attribute(attribute) => {
                Ok((attribute.key.as_str().to_owned(), self.node(&attribute.value)?))
            }
            Structure::Block(block) => {
                Err(self.error(block, "a block is not a value; write `name = { ... }`"))
            }
        };
        body.iter().map(entry).collect::<Result<_>>().map(Node::Map)
    }

    fn node(&self, expression: &Expression) -> Result<Node> {
        match expression {
            Expression::Null(_) => Ok(Node::Null),
            Expression::Bool(flag) => {
                Ok(Node::Bare { value: (*flag.value()).into(), written: flag.value().to_string() })
            }
            Expression::Number(number) => {
                let written =
                    number.as_repr().map_or_else(|| number.value().to_string(), |repr| repr.to_string());
                Ok(match written.parse::<i64>().map(Into::into).or_else(|_| written.parse()) {
                    Ok(value) => Node::Bare { value, written },
                    Err(_) => Node::Text(written),
                })
            }
            Expression::String(text) => Ok(Node::Text(text.value().clone())),
            Expression::StringTemplate(template) => self.literal(template.iter(), expression),
            Expression::HeredocTemplate(heredoc) => self.literal(heredoc.template.iter(), expression),
            Expression::Parenthesis(inner) => self.node(inner.inner()),
            Expression::Array(items) => {
                items.iter().map(|item| self.node(item)).collect::<Result<_>>().map(Node::List)
            }
            Expression::Object(object) => self.map(object),
            Expression::Variable(_) => {
                Err(self.error(expression, "a bare word is not a value; put text in double quotes"))
            }
            _ => Err(self.error(expression, "khost does not evaluate expressions; write the value itself")),
        }
    }

    fn literal<'a>(&self, elements: impl Iterator<Item = &'a Element>, whole: &Expression) -> Result<Node> {
        let text: Option<String> =
            elements.map(|element| element.as_literal().map(|text| text.as_str())).collect();
        text.map(Node::Text).ok_or_else(|| {
            self.error(whole, "khost does not evaluate templates; write $${ and %%{ for those characters")
        })
    }

    fn map(&self, object: &Object) -> Result<Node> {
        let mut seen = HashSet::new();
        let mut entries = Vec::new();
        for (key, value) in object.iter() {
            let name = match key {
                ObjectKey::Ident(name) => name.as_str().to_owned(),
                ObjectKey::Expression(expression) => match self.node(expression)? {
                    Node::Text(name) | Node::Bare { written: name, .. } => name,
                    _ => return Err(self.error(key, "a key must be text")),
                },
            };
            if !seen.insert(name.clone()) {
                return Err(self.error(key, REPEATED_KEY));
            }
            entries.push((name, self.node(value.expr())?));
        }
        Ok(Node::Map(entries))
    }

    fn error(&self, place: &impl Span, cause: &str) -> Error {
        let before = place.span().and_then(|span| self.0.get(..span.start)).unwrap_or_default();
        let column = before.chars().rev().take_while(|character| *character != '\n').count();
        error_at(before.matches('\n').count() + 1, column + 1, cause)
    }
}
