//! Kubernetes' rules for names, labels and taints.

use serde_json::Value;

use super::object::Object;

/// Alphanumeric at both ends, with only alphanumerics and `between` inside.
fn is_word(text: &str, between: &str) -> bool {
    let alphanumeric = |it: char| it.is_ascii_alphanumeric();
    text.starts_with(alphanumeric)
        && text.ends_with(alphanumeric)
        && text.chars().all(|it| alphanumeric(it) || between.contains(it))
}

pub fn is_subdomain(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(|part| is_word(part, "-")) && !text.contains(char::is_uppercase)
}

pub fn is_dns_label(text: &str) -> bool {
    text.len() <= 63 && !text.contains('.') && is_subdomain(text)
}

pub fn is_data_key(text: &str) -> bool {
    !text.is_empty() && text.len() <= 253 && is_word(&format!("a{text}a"), "-_.")
}

pub fn check_label(key: &str, value: &str) -> Result<(), String> {
    let is_short_word = |text: &str| text.len() <= 63 && is_word(text, "-_.");
    let (prefix, name) = key.split_once('/').map_or((None, key), |(prefix, name)| (Some(prefix), name));
    let invalid = if !prefix.is_none_or(is_subdomain) || !is_short_word(name) {
        key
    } else if !value.is_empty() && !is_short_word(value) {
        value
    } else {
        return Ok(());
    };
    Err(format!(
        "Invalid value: {invalid:?}: must be at most 63 alphanumeric characters, '-', '_' or '.', \
         and must start and end with an alphanumeric character"
    ))
}

pub fn check_taints(taints: &[Value]) -> Result<(), String> {
    for (index, taint) in taints.iter().enumerate() {
        check_label(taint["key"].text(), taint["value"].text())?;
        if !matches!(taint["effect"].text(), "NoSchedule" | "PreferNoSchedule" | "NoExecute") {
            return Err(format!("Unsupported value: invalid taint effect {}", taint["effect"]));
        }
        if taints[..index].iter().any(|it| it["key"] == taint["key"] && it["effect"] == taint["effect"]) {
            return Err(format!(
                "Duplicate value: {}: taints must be unique by key and effect pair",
                taint["key"]
            ));
        }
    }
    Ok(())
}
