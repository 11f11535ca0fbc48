//! The k3s installer and release assets. Each is a line of text that simulated nodes know how to run.

use std::sync::LazyLock;

use aws_lc_rs::digest::{SHA256, digest};
use data_encoding::HEXLOWER;
use regex::Regex;

const INSTALLER: &str = "#!khost-sim k3s-install\n";
/// Each architecture, and the name of its binary.
const BINARIES: [(&str, &str); 3] = [("amd64", "k3s"), ("arm64", "k3s-arm64"), ("arm", "k3s-armhf")];

/// `None` for a URL outside the k3s project, and `Some(None)` for one of its own that does not exist.
pub fn get(host: &str, path: &str) -> Option<Option<String>> {
    let path = path.replace("%2B", "+").replace("%2b", "+");
    match (host, path.split('/').skip(1).collect::<Vec<_>>().as_slice()) {
        ("get.k3s.io", _) => Some(Some(INSTALLER.into())),
        ("raw.githubusercontent.com", ["k3s-io", "k3s", revision, "install.sh"]) => {
            Some((is_tag(revision) || ["main", "master"].contains(revision)).then(|| INSTALLER.into()))
        }
        ("github.com", ["k3s-io", "k3s", "releases", "download", tag, file]) => {
            Some(asset(tag, file).filter(|_| is_tag(tag)))
        }
        _ => None,
    }
}

fn is_tag(text: &str) -> bool {
    static TAG: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^v1\.[0-9]+\.[0-9]+(-rc[0-9]+)?\+k3s[0-9]+$").expect("valid"));
    TAG.is_match(text)
}

fn asset(tag: &str, wanted: &str) -> Option<String> {
    BINARIES.into_iter().find_map(|(arch, binary)| {
        let archives = ["tar", "tar.gz", "tar.zst"].map(|suffix| {
            (
                format!("k3s-airgap-images-{arch}.{suffix}"),
                format!("#!khost-sim k3s-images {tag} {arch} {suffix}\n"),
            )
        });
        let binary = (binary.to_owned(), format!("#!khost-sim k3s {tag} {arch}\n"));
        among(archives.into_iter().chain([binary]), arch, wanted)
    })
}

/// One of an architecture's files, which come as name and content, or the list of their checksums.
pub fn among(mut files: impl Iterator<Item = (String, String)>, arch: &str, wanted: &str) -> Option<String> {
    if wanted == format!("sha256sum-{arch}.txt") {
        Some(files.map(|(name, content)| format!("{}  {name}\n", checksum(content))).collect())
    } else {
        files.find(|(name, _)| name == wanted).map(|(_, content)| content)
    }
}

pub fn checksum(content: impl AsRef<[u8]>) -> String {
    HEXLOWER.encode(digest(&SHA256, content.as_ref()).as_ref())
}
