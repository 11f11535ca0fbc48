use std::process::Command;

use khost_host::{Value, yaml};
use khost_stdlib::quote::shell_quote;
use serde_json::json;

use crate::support::Bench;

async fn render(config: Value) -> String {
    Bench::bare().apply().ok("render_cloudinit", json!([config])).await.as_str().unwrap().to_owned()
}

#[tokio::test]
async fn empty_lists_are_left_out_and_modes_are_quoted() {
    let text = render(json!({
        "packages": [], "runcmd": [], "users": [{ "name": "no", "groups": [], "sudo": false }],
        "write_files": [{ "path": "/etc/a", "content": "a: 1\n", "permissions": "640" }],
        "extra": { "locale": "C.UTF-8", "mounts": [] },
    }))
    .await;
    let expected = "#cloud-config
users:
- name: \"no\"
write_files:
- path: /etc/a
  content: |
    a: 1
  permissions: \"0640\"
locale: C.UTF-8
";
    assert_eq!(text, expected);
}

#[tokio::test]
async fn mistakes_are_refused() {
    let run = Bench::bare().apply();
    for (config, expected) in [
        (json!({ "packages": ["a"], "extra": { "packages": ["b"] } }), "extra.packages: it would replace"),
        (json!({ "write_files": [{ "path": "/a", "permissions": 420 }] }), "octal digits in quotes"),
        (json!({ "pakages": ["a"] }), "did you mean `packages`?"),
    ] {
        let error = run.error("render_cloudinit", json!([config])).await;
        assert!(error.message.contains(expected), "{error}");
    }
}

/// Joins the entries into one script, as cloud-init does, and gives its success and output.
async fn run_commands(runcmd: Value) -> (bool, String) {
    let config = yaml::from_str(&render(json!({ "runcmd": runcmd })).await).unwrap();
    let line = |entry: &Value| match entry.as_array() {
        Some(words) => shell_quote(words.iter().map(|word| word.as_str().unwrap())),
        None => entry.as_str().unwrap().to_owned(),
    };
    let script: Vec<String> = config["runcmd"].as_array().unwrap().iter().map(line).collect();
    let output = Command::new("sh").args(["-c", &script.join("\n")]).output().unwrap();
    (output.status.success(), String::from_utf8(output.stdout).unwrap())
}

#[tokio::test]
async fn a_failing_command_fails_the_boot_even_when_it_is_not_the_last() {
    for failing in [
        json!("false"),
        json!(["false"]),
        json!("false && echo no"),
        json!("! true"),
        json!("false\necho no"),
    ] {
        assert_eq!(run_commands(json!([failing, "echo after"])).await, (false, String::new()), "{failing}");
    }
    let passing = json!(["true && A=1 # note", "false || true", "echo $A", ["echo", "$A", 2]]);
    assert_eq!(run_commands(passing).await, (true, "1\n$A 2\n".to_owned()));
}

#[tokio::test]
#[ignore = "needs cloud-init"]
async fn rendered_configs_pass_the_real_schema() {
    let bench = Bench::bare();
    let check = |text: &str| {
        Command::new("cloud-init")
            .args(["schema", "--config-file"])
            .arg(bench.file("user-data", text))
            .output()
            .unwrap()
    };
    assert!(!check("#cloud-config\nruncmd: []\n").status.success(), "the check must be able to fail");

    let encoded = ["text/plain", "b64", "base64", "gz+b64", "gzip+base64"]
        .map(|encoding| json!({ "path": "/a", "encoding": encoding }));
    for config in [
        json!({}),
        json!({ "packages": [], "users": [], "ssh_authorized_keys": [], "write_files": [], "bootcmd": [], "runcmd": [], "extra": { "ssh_genkeytypes": [] } }),
        json!({ "hostname": "0123", "timezone": "Europe/Berlin", "package_update": true, "package_upgrade": false, "packages": ["on", "g++", 7] }),
        json!({ "bootcmd": ["echo a: b", ["sleep", 1]], "runcmd": ["true && yes", true, ["chmod", "0644", "/a"], "cat <<EOF\n  #x\nEOF"] }),
        json!({ "write_files": encoded }),
        json!({ "write_files": [{ "path": "/a", "content": " é\r\n\u{1b}", "permissions": "0o600", "owner": "a:b", "append": true, "defer": true }] }),
        json!({ "ssh_authorized_keys": ["ssh-ed25519 AAAA a: b"], "users": ["default", { "name": "a", "groups": [] }, {
            "name": "no", "gecos": "Ada", "uid": 1200, "homedir": "/srv/a", "shell": "/bin/sh", "primary_group": "a", "groups": ["adm"],
            "sudo": true, "system": false, "lock_passwd": false, "hashed_passwd": "*", "ssh_authorized_keys": ["ssh-ed25519 AAAA"],
        }] }),
        json!({ "extra": { "users": [], "growpart": { "mode": "off" }, "ssh_pwauth": false, "ntp": { "servers": ["10.0.0.1"] } } }),
    ] {
        let text = render(config).await;
        let output = check(&text);
        let said =
            format!("{}{}", String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
        assert!(
            output.status.success() && said.contains("Valid schema") && !said.contains("deprecat"),
            "{text}\n{said}"
        );
    }
}
