//! Reads user data as cloud-init does.

use std::collections::BTreeMap;
use std::io::Read;

use data_encoding::BASE64;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

const MAX_EXPANDED_BYTES: u64 = 8 << 20;
const MAX_NESTING: usize = 8;

/// Top-level keys that cloud-init knows and that have no simulated effect.
const INERT_KEYS: &str = "allow_public_ssh_keys ansible apk_repos apt apt_pipelining apt_reboot_if_required \
    apt_update apt_upgrade authkey_hash autoinstall byobu_by_default ca-certs ca_certs chef chpasswd \
    cloud_config_modules cloud_final_modules cloud_init_modules create_hostname_file device_aliases disable_ec2_metadata \
    disable_root disable_root_opts disk_setup drivers fan final_message fqdn fs_setup groups growpart grub-dpkg \
    grub_dpkg keyboard landscape launch-index locale locale_configfile lxd manage_etc_hosts manage_resolv_conf \
    mcollective merge_how merge_type migrate mount_default_fields mounts no_ssh_fingerprints ntp output \
    package_reboot_if_required package_update package_upgrade password phone_home power_state \
    prefer_fqdn_over_hostname preserve_hostname puppet random_seed reporting resize_rootfs resolv_conf \
    rh_subscription rpi rsyslog salt_minion snap spacewalk ssh ssh_deletekeys ssh_fp_console_blacklist ssh_import_id \
    ssh_key_console_blacklist ssh_publish_hostkeys ssh_pwauth ssh_quiet_keygen swap system_info timezone \
    ubuntu_advantage ubuntu_pro updates user vendor_data version wireguard yum_repo_dir yum_repos zypper";

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Config {
    pub hostname: Option<String>,
    pub ssh_keys: Option<BTreeMap<String, String>>,
    pub ssh_genkeytypes: Option<Vec<String>>,
    pub ssh_authorized_keys: Vec<String>,
    pub users: Vec<UserEntry>,
    pub write_files: Vec<FileEntry>,
    pub packages: Vec<Words>,
    pub bootcmd: Vec<Words>,
    pub runcmd: Vec<Words>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Words {
    Text(String),
    List(Vec<String>),
}

impl Words {
    pub fn script(&self) -> String {
        match self {
            Words::Text(text) => text.clone(),
            Words::List(argv) => argv.iter().map(|word| super::programs::quote(word) + " ").collect(),
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(untagged)]
pub enum UserEntry {
    Name(String),
    Described {
        name: String,
        #[serde(default)]
        sudo: Value,
        #[serde(default, alias = "ssh-authorized-keys")]
        ssh_authorized_keys: Vec<String>,
    },
}

#[derive(Clone, Serialize, Deserialize)]
pub struct FileEntry {
    pub path: String,
    #[serde(default)]
    content: String,
    encoding: Option<String>,
    pub permissions: Option<String>,
    pub owner: Option<String>,
    #[serde(default)]
    pub append: bool,
    #[serde(default)]
    pub defer: bool,
}

impl FileEntry {
    pub fn bytes(&self) -> Option<Vec<u8>> {
        match self.encoding.as_deref().unwrap_or("text/plain") {
            "text/plain" => Some(self.content.clone().into()),
            "b64" | "base64" => from_base64(self.content.as_bytes()),
            "gz+b64" | "gz+base64" | "gzip+b64" | "gzip+base64" => {
                gunzip(&from_base64(self.content.as_bytes())?)
            }
            _ => None,
        }
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct UserData {
    pub config: Config,
    pub scripts: Vec<String>,
    /// What cloud-init would carry on from, in a degraded state.
    pub warnings: Vec<String>,
}

fn from_base64(text: &[u8]) -> Option<Vec<u8>> {
    BASE64.decode(&text.iter().copied().filter(|byte| !byte.is_ascii_whitespace()).collect::<Vec<_>>()).ok()
}

fn gunzip(bytes: &[u8]) -> Option<Vec<u8>> {
    let mut expanded = Vec::new();
    flate2::read::GzDecoder::new(bytes).take(MAX_EXPANDED_BYTES).read_to_end(&mut expanded).ok()?;
    Some(expanded)
}

/// The header, if it has the name given in lower case.
fn header<'a>(headers: &'a str, name: &str) -> Option<&'a str> {
    let mut fields = headers.lines().filter_map(|line| line.split_once(':'));
    fields.find(|(field, _)| field.eq_ignore_ascii_case(name)).map(|(_, value)| value.trim())
}

impl UserData {
    pub fn parse(text: &str) -> Self {
        let (mut data, mut keys) = (UserData::default(), Map::new());
        data.add_part(&from_base64(text.as_bytes()).unwrap_or_else(|| text.into()), &mut keys, 0);
        let modelled = serde_json::to_value(Config::default()).unwrap_or_default();
        keys.retain(|key, value| {
            let known =
                modelled.get(key).is_some() || INERT_KEYS.split_whitespace().any(|inert| inert == key);
            let readable = serde_json::from_value::<Config>(serde_json::json!({ key: value })).is_ok();
            let empty = modelled.get(key).is_some() && value.as_array().is_some_and(Vec::is_empty);
            if !known || !readable || empty {
                data.warnings.push(format!("cloud-config failed schema validation at '{key}'"));
            }
            readable
        });
        data.config = serde_json::from_value(keys.into()).unwrap_or_default();
        data
    }

    /// A later part's keys replace an earlier one's.
    fn add_part(&mut self, bytes: &[u8], keys: &mut Map<String, Value>, depth: usize) {
        let text = String::from_utf8_lossy(gunzip(bytes).as_deref().unwrap_or(bytes)).into_owned();
        let start = text.trim_start();
        if start.starts_with("#cloud-config") {
            self.add_config(&text, keys);
        } else if start.starts_with("#!") {
            self.scripts.push(text);
        } else if header(&text, "content-type").is_some() && depth < MAX_NESTING {
            self.add_message(&text.replace("\r\n", "\n"), keys, depth + 1);
        } else if !start.is_empty() {
            self.warnings.push("Unhandled non-multipart (text/x-not-multipart) userdata".into());
        }
    }

    fn add_config(&mut self, text: &str, keys: &mut Map<String, Value>) {
        match serde_saphyr::from_str::<Option<Map<String, Value>>>(text) {
            Ok(more) => keys.extend(more.unwrap_or_default()),
            Err(_) => self.warnings.push("Failed loading yaml blob".into()),
        }
    }

    fn add_message(&mut self, message: &str, keys: &mut Map<String, Value>, depth: usize) {
        let (headers, body) = message.split_once("\n\n").unwrap_or((message, ""));
        let headers = headers.replace("\n ", " ").replace("\n\t", " ");
        let content_type = header(&headers, "content-type").unwrap_or_default();
        if let Some((_, rest)) = content_type.split_once("boundary=") {
            let boundary = rest.split(';').next().unwrap_or_default().trim_matches('"');
            for part in format!("\n{body}").split(&format!("\n--{boundary}")).skip(1) {
                if let Some(part) = part.strip_prefix('\n') {
                    self.add_part(part.as_bytes(), keys, depth);
                }
            }
            return;
        }
        let encoded = header(&headers, "content-transfer-encoding") == Some("base64");
        let body = if encoded { from_base64(body.as_bytes()).unwrap_or_default() } else { body.into() };
        if content_type.starts_with("text/cloud-config") {
            self.add_config(&String::from_utf8_lossy(&body), keys);
        } else {
            self.add_part(&body, keys, depth);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_compressed_multipart_message_gives_its_config_and_its_script() {
        let script = BASE64.encode(b"#!/bin/sh\ntrue\n");
        let message = format!(
            "Content-Type: multipart/mixed;\r\n boundary=\"==b\"\r\nMIME-Version: 1.0\r\n\r\n--==b\r\n\
             Content-Type: text/cloud-config\r\n\r\nhostname: one\r\n--==b\r\nContent-Type: text/x-shellscript\r\n\
             Content-Transfer-Encoding: base64\r\n\r\n{script}\r\n--==b--\r\n"
        );
        let mut zipped = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        zipped.write_all(message.as_bytes()).unwrap();
        let data = UserData::parse(&BASE64.encode(&zipped.finish().unwrap()));
        assert_eq!(data.config.hostname.as_deref(), Some("one"));
        assert_eq!(data.scripts, ["#!/bin/sh\ntrue\n"]);
        assert_eq!(data.warnings, [""; 0]);
    }

    #[test]
    fn a_bad_key_is_warned_of_and_the_rest_still_applies() {
        for bad in [
            "pakages: [a]",
            "runcmd: []",
            "runcmd: [[sleep, 1]]",
            "write_files: [{path: /a, permissions: 420}]",
        ] {
            let data = UserData::parse(&format!("#cloud-config\nhostname: one\ntimezone: UTC\n{bad}\n"));
            assert_eq!((data.warnings.len(), data.config.hostname.as_deref()), (1, Some("one")), "{bad}");
        }
    }
}
