//! One patch, of either kind.

use json_patch::{AddOperation, PatchOperation};
use khost_host::Value;
use khost_host::yaml::Node;
use serde::Deserialize;

use super::{keys, strategic};

/// Gives the patch's problems. None quotes a value, which may be secret.
pub fn apply(documents: &mut Vec<Value>, patch: Value) -> Vec<String> {
    let nodes = match patch {
        Value::String(text) => match Node::read_all(&text) {
            Ok(nodes) => nodes,
            Err(error) => return vec![error.message],
        },
        data => vec![Node::from(data)],
    };
    let (mut problems, mut merges) = (Vec::new(), Vec::new());
    for node in nodes {
        match node {
            Node::Null => {}
            Node::List(operations) if merges.is_empty() => operate(documents, operations, &mut problems),
            node => merges.push(keys::read_document(node, &mut problems)),
        }
    }
    if problems.is_empty() {
        strategic::apply(documents, merges, &mut problems);
    }
    problems
}

/// JSON6902, on the main document. talosctl refuses it when there are others, as there always are from 1.12.
fn operate(documents: &mut [Value], operations: Vec<Node>, problems: &mut Vec<String>) {
    let Some(main) = documents.iter_mut().find(|document| document["kind"].is_null()) else {
        return problems.push("the config has no main document for JSON6902 to work on".to_owned());
    };
    let mut edited = main.clone();
    for (index, operation) in operations.into_iter().enumerate() {
        let operation = match PatchOperation::deserialize(keys::untyped(operation)) {
            // As in talosctl, a key that is missing can be replaced.
            Ok(PatchOperation::Replace(it)) if edited.pointer(it.path.as_str()).is_none() => {
                PatchOperation::Add(AddOperation { path: it.path, value: it.value })
            }
            Ok(operation) => operation,
            Err(_) => {
                problems.push(format!(
                    "[{index}]: expected an `op`, a `path` such as /machine/env, and its `value` or `from`"
                ));
                continue;
            }
        };
        if let Err(error) = json_patch::patch_unsafe(&mut edited, &[operation]) {
            problems.push(format!("[{index}]: {}: {}", error.path, error.kind));
        }
    }
    let edited = keys::read_document(edited.into(), problems);
    if problems.is_empty() {
        *main = edited;
    }
}
