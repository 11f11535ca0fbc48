//! The RKE2 installer and release assets. Each is a line of text that simulated nodes know how to use.

use std::sync::LazyLock;

use regex::Regex;

use super::k3s_releases::among;

pub const INSTALLER: &str = "#!khost-sim rke2-install\n";
/// What follows it is the release and the architecture.
pub const TARBALL_MARK: &str = "#!khost-sim rke2-tarball ";

/// `None` for a URL outside the RKE2 project, and `Some(None)` for one of its own that does not exist.
pub fn get(host: &str, path: &str) -> Option<Option<String>> {
    let path = path.replace("%2B", "+").replace("%2b", "+");
    match (host, path.split('/').skip(1).collect::<Vec<_>>().as_slice()) {
        ("get.rke2.io", _) => Some(Some(INSTALLER.into())),
        ("raw.githubusercontent.com", ["rancher", "rke2", revision, "install.sh"]) => {
            Some((is_tag(revision) || *revision == "master").then(|| INSTALLER.into()))
        }
        ("github.com", ["rancher", "rke2", "releases", "download", tag, file]) => {
            Some(asset(tag, file).filter(|_| is_tag(tag)))
        }
        _ => None,
    }
}

fn is_tag(text: &str) -> bool {
    static TAG: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^v1\.[0-9]+\.[0-9]+(-rc[0-9]+)?\+rke2r[0-9]+$").expect("valid"));
    TAG.is_match(text)
}

fn asset(tag: &str, wanted: &str) -> Option<String> {
    ["amd64", "arm64"].into_iter().find_map(|arch| {
        let archives = ["tar.gz", "tar.zst"].map(|suffix| {
            (
                format!("rke2-images.linux-{arch}.{suffix}"),
                format!("#!khost-sim rke2-images {tag} {arch} {suffix}\n"),
            )
        });
        let tarball = (format!("rke2.linux-{arch}.tar.gz"), format!("{TARBALL_MARK}{tag} {arch}\n"));
        among(archives.into_iter().chain([tarball]), arch, wanted)
    })
}
