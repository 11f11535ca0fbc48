//! Adds a one-time host key to a user's own user data, without changing what that does.

use std::io::Write;

use data_encoding::{BASE64, BASE64_MIME};
use flate2::Compression;
use flate2::write::GzEncoder;
use khost_host::{Error, Result, Value, sha256_hex, yaml};
use serde_json::Map;

pub const MOST_BYTES: usize = 32 * 1024;
const CLOUD_CONFIG: &str = "text/cloud-config";
/// The first lines by which cloud-init knows a format. A longer one comes before its own beginning.
const FORMATS: [(&str, &str); 10] = [
    ("#cloud-config-archive", "text/cloud-config-archive"),
    ("#cloud-config-jsonp", "text/cloud-config-jsonp"),
    ("#cloud-config", CLOUD_CONFIG),
    ("#cloud-boothook", "text/cloud-boothook"),
    ("#include-once", "text/x-include-once-url"),
    ("#include", "text/x-include-url"),
    ("#part-handler", "text/part-handler"),
    ("## template: jinja", "text/jinja2"),
    ("#!", "text/x-shellscript"),
    ("mime-version:", ""),
];

/// The user's text without what editors add to it.
fn clean(text: &str) -> String {
    text.trim_start_matches('\u{feff}').replace("\r\n", "\n")
}

/// Short enough for a label.
pub fn hash(text: &str) -> String {
    sha256_hex(clean(text))[..32].to_owned()
}

pub enum Wrapped {
    WithKey(String),
    /// It is not for cloud-init, so nothing would install the key.
    Foreign,
    /// It does not compress enough to leave room for the key.
    Full,
}

/// `key` is the cloud-config that installs the host key.
pub fn wrap(text: &str, key: Map<String, Value>) -> Result<Wrapped> {
    let text = clean(text);
    let text = text.trim_start();
    let (lower, addition) = (text.to_lowercase(), yaml::to_string(&key)?);
    let format = FORMATS.iter().find(|(start, _)| lower.starts_with(start)).map(|(_, format)| *format);
    let whole = match format {
        None if text.is_empty() => format!("#cloud-config\n{addition}"),
        Some(CLOUD_CONFIG) => match appended(text, key, &addition)? {
            Some(joined) => joined,
            None => multipart(&part(CLOUD_CONFIG, text), &addition),
        },
        // A MIME message brings its own headers, so it is a part as it stands.
        Some("") => multipart(text, &addition),
        None if lower.starts_with("content-type:") => multipart(text, &addition),
        Some(format) => multipart(&part(format, text), &addition),
        None => return Ok(Wrapped::Foreign),
    };
    let sent = if whole.len() > MOST_BYTES { compress(&whole)? } else { whole };
    Ok(if sent.len() > MOST_BYTES { Wrapped::Full } else { Wrapped::WithKey(sent) })
}

/// The user's own text with the key's lines after it, if that reads as the two together.
fn appended(text: &str, key: Map<String, Value>, addition: &str) -> Result<Option<String>> {
    let mut config = match yaml::from_str(text).map_err(|error| error.context("user_data"))? {
        Value::Object(config) => config,
        Value::Null => Map::new(),
        _ => return Err(Error::invalid("user_data: a cloud-config must be a map of keys")),
    };
    if config.contains_key("ssh_keys") {
        return Err(Error::invalid("user_data: `ssh_keys` sets the host keys, which khost manages")
            .remedy("remove it; keys that may log in go under `ssh_authorized_keys`"));
    }
    let clashes = key.keys().any(|name| config.contains_key(name));
    config.extend(key);
    let joined = format!("{text}{}{addition}", if text.ends_with('\n') { "" } else { "\n" });
    Ok((!clashes && yaml::from_str(&joined).is_ok_and(|read| read == Value::Object(config)))
        .then_some(joined))
}

fn part(format: &str, text: &str) -> String {
    let (encoding, body) = match text.is_ascii() {
        true => ("7bit", text.to_owned()),
        false => ("base64", BASE64_MIME.encode(text.as_bytes()).replace('\r', "")),
    };
    format!("Content-Type: {format}; charset=\"utf-8\"\nContent-Transfer-Encoding: {encoding}\n\n{body}")
}

/// The key comes last, since cloud-init lets a later part's keys replace an earlier one's.
fn multipart(users_part: &str, addition: &str) -> String {
    // No text holds its own hash.
    let boundary = format!("khost-{}", hash(users_part));
    let key = part(CLOUD_CONFIG, &format!("#cloud-config\n{addition}"));
    format!(
        "Content-Type: multipart/mixed; boundary=\"{boundary}\"\nMIME-Version: 1.0\n\n\
         --{boundary}\n{users_part}\n--{boundary}\n{key}\n--{boundary}--\n"
    )
}

/// On Hetzner, cloud-init decodes base64 and then unpacks gzip.
fn compress(text: &str) -> Result<String> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::best());
    let packed = encoder.write_all(text.as_bytes()).and_then(|()| encoder.finish());
    Ok(BASE64.encode(&packed.map_err(|cause| Error::failed(format!("cannot compress user_data: {cause}")))?))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sent(text: &str) -> String {
        match wrap(text, Map::from_iter([("ssh_deletekeys".to_owned(), true.into())])).unwrap() {
            Wrapped::WithKey(sent) => sent,
            Wrapped::Foreign | Wrapped::Full => panic!("no key in {text}"),
        }
    }

    #[test]
    fn a_cloud_config_keeps_its_own_spelling() {
        let own = "#cloud-config\nwrite_files:\n  - path: /a # note\n    permissions: 0640\n";
        assert_eq!(sent(own), format!("{own}ssh_deletekeys: true\n"));
    }

    #[test]
    fn a_byte_order_mark_and_crlf_make_no_difference() {
        let (clean, saved) = ("#!/bin/sh\ntrue\n", "\u{feff}#!/bin/sh\r\ntrue\r\n");
        assert_eq!((sent(clean), hash(clean)), (sent(saved), hash(saved)));
    }

    #[test]
    fn what_appending_would_break_goes_in_a_part_of_its_own() {
        for own in ["{packages: [a]}", "a: 1\n...\n", "  a: 1\n", "ssh_deletekeys: false\n"] {
            let sent = sent(&format!("#cloud-config\n{own}"));
            assert!(sent.starts_with("Content-Type: multipart/mixed") && sent.contains(own), "{sent}");
        }
    }

    #[test]
    fn a_talos_config_is_left_alone() {
        assert!(matches!(wrap("version: v1alpha1\n", Map::new()), Ok(Wrapped::Foreign)));
    }
}
