//! `state export` and `import`.

use std::os::unix::fs::PermissionsExt;

use khost_host::age::{self, Identity, Lock, Recipient, Sealed};
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;

use crate::support::{Operator, Outcome, Site};

/// A pair that age-keygen made for these tests.
const PUBLIC: &str = "age19eghpr50dwjten5sk08pnwnuvsn7vy2v38024af3r06g7tarc57sce6pzx";
const PRIVATE: &str = "AGE-SECRET-KEY-1DEPEKRT5EG03ZYM7Q6X55JY8RKAZ48GG3QGLNM74EMVAD90ZFPVSQV6R66";
/// Its file is longer than one of age's chunks.
const SCRIPT: &str = r#"create_network(#{ name: "a", ip_range: "10.0.0.0/16" });
    let notes = ""; notes.pad(70000, "n"); state_file("notes", notes);
    write_file("secret", generate_secret("token"));"#;
const IMPORT: &str = "state import state.age -i key.txt";

/// Runs the script, and gives the secret that it has.
async fn secret_of(operator: &Operator) -> String {
    operator.write("app.rhai", SCRIPT);
    operator.khost("run app.rhai").await.ok();
    operator.read("secret")
}

async fn export(operator: &Operator) -> String {
    operator.khost(&format!("state export app -r {PUBLIC}")).await.ok().stdout
}

fn receive(operator: &Operator, export: impl AsRef<[u8]>) {
    operator.write("state.age", export);
    operator.write("key.txt", format!("\u{feff}# mine\r\n{PRIVATE}\r\n"));
}

fn opened(export: &str) -> Value {
    let plain =
        Sealed::parse(export.as_bytes()).unwrap().open_with_identities(&[Identity::parse(PRIVATE).unwrap()]);
    serde_json::from_slice(&plain.unwrap()).unwrap()
}

#[tokio::test]
async fn a_colleague_who_imports_has_the_same_secrets_and_files() {
    let site = Site::start().await;
    let (secret, colleague) = (secret_of(&site).await, site.colleague());
    let export = export(&site).await;
    receive(&colleague, export.replace('\n', "\r\n"));
    for _ in 0..2 {
        colleague.khost(IMPORT).await.ok().says(&["Imported deployment app/app"]);
    }
    let folder = format!("state/deployments/app/app/{}", opened(&export)["state"]["id"].as_str().unwrap());
    assert_eq!(colleague.read(&format!("{folder}/notes")).len(), 70_000);
    for file in ["notes", "state.json"] {
        assert_eq!(
            colleague.path(&folder).join(file).metadata().unwrap().permissions().mode() & 0o777,
            0o600
        );
    }
    assert_eq!(secret_of(&colleague).await, secret);
}

#[tokio::test]
async fn different_secrets_give_way_only_when_told_to_and_are_kept() {
    // In one project the two have one id. With no cloud, each has made up its own.
    for (script, conflict) in
        [(SCRIPT, "the secret `token` differs"), (SCRIPT.lines().last().unwrap(), "another deployment")]
    {
        let site = Site::start().await;
        let colleague = site.colleague();
        let run = async |operator: &Operator| {
            operator.write("app.rhai", script);
            operator.khost("run app.rhai").await.ok();
            operator.read("secret")
        };
        let (secret, own) = (run(&site).await, run(&colleague).await);
        receive(&colleague, export(&site).await);
        let refused = colleague.khost(IMPORT).await.fails(&[conflict, "--replace"]).text();
        assert!(!refused.contains(&secret) && !refused.contains(&own));
        assert_eq!(run(&colleague).await, own);

        colleague.khost(&format!("{IMPORT} --replace")).await.ok().says(&["The earlier state is in"]);
        assert_eq!(run(&colleague).await, secret);
        let only_entry =
            |folder: std::path::PathBuf| folder.read_dir().unwrap().next().unwrap().unwrap().path();
        let kept = only_entry(only_entry(colleague.path("state/replaced"))).join("state.json");
        assert!(std::fs::read_to_string(kept).unwrap().contains(&own));
    }
}

#[tokio::test]
async fn a_file_that_is_damaged_foreign_or_for_another_world_imports_nothing() {
    let site = Site::start().await;
    secret_of(&site).await;
    let (export, colleague) = (export(&site).await, site.colleague());
    let edited = |key: &str, value: Value| {
        let mut parcel = opened(&export);
        *parcel.pointer_mut(key).unwrap() = value;
        let lock = Lock::Recipients(vec![Recipient::parse(PUBLIC).unwrap()]);
        age::encrypt(&lock, parcel.to_string().as_bytes()).unwrap()
    };
    let mut lines: Vec<&str> = export.lines().collect();
    lines.remove(20);
    for (file, phrase) in [
        (lines.join("\n"), "it is damaged"),
        ("name: app".to_owned(), "not an age file"),
        (edited("/state/id", json!("../../elsewhere")), "does not hold what"),
        (edited("/files", json!({ "../notes": "" })), "does not hold what"),
        (edited("/state/version", json!(99)), "upgrade khost"),
        (edited("/simulated", json!(true)), "add --sim"),
    ] {
        receive(&colleague, file);
        colleague.khost(IMPORT).await.fails(&[phrase]);
    }
    assert!(!colleague.path("state").exists());
    let mixed_up =
        site.khost(&format!("state export app -r {PRIVATE}")).await.fails(&["not an age public key"]);
    assert!(!mixed_up.text().contains(PRIVATE));
    site.khost("state export app").await.fails(&["set KHOST_PASSPHRASE"]);
}

#[tokio::test]
async fn a_passphrase_comes_from_the_environment() {
    let site = Site::start().await;
    let (secret, mut colleague) = (secret_of(&site).await, site.colleague());
    let cheap = Lock::Passphrase { passphrase: "open sesame".into(), work_factor: 4 };
    receive(&colleague, age::encrypt(&cheap, opened(&export(&site).await).to_string().as_bytes()).unwrap());
    colleague.env.insert("KHOST_PASSPHRASE".into(), "open barley".into());
    colleague.khost("state import state.age").await.fails(&["the passphrase is wrong"]);
    colleague.env.insert("KHOST_PASSPHRASE".into(), "open sesame".into());
    colleague.khost("state import state.age").await.ok();
    assert_eq!(secret_of(&colleague).await, secret);
}

/// Runs a command line on a terminal, which is the only place that age takes a passphrase from.
async fn typing(operator: &Operator, line: &str, typed: &str) {
    let mut command = operator.program("script");
    command.env("PATH", std::env::var("PATH").unwrap()).args(["-qec", line, "/dev/null"]);
    let mut child = command.stdin(std::process::Stdio::piped()).spawn().unwrap();
    let mut keyboard = child.stdin.take().unwrap();
    keyboard.write_all(typed.as_bytes()).await.unwrap();
    Outcome::from(child.wait_with_output().await.unwrap()).ok();
}

#[tokio::test]
#[ignore = "needs age"]
async fn the_age_program_and_khost_open_each_others_files_for_keys() {
    let site = Site::start().await;
    let (secret, colleague) = (secret_of(&site).await, site.colleague());
    typing(&site, "age-keygen -o other.txt && age-keygen -y other.txt > team.txt", "").await;
    site.khost(&format!("state export app -r {PUBLIC} -R team.txt -o state.age")).await.ok();
    typing(
        &site,
        &format!("age -d -i other.txt -o plain state.age && age -R team.txt -r {PUBLIC} -o again plain"),
        "",
    )
    .await;
    assert!(site.read("plain").contains(&secret));
    receive(&colleague, std::fs::read(site.path("again")).unwrap());
    colleague.khost(IMPORT).await.ok();
    assert_eq!(secret_of(&colleague).await, secret);

    receive(&colleague, export(&site).await);
    colleague.write("key.txt", site.read("other.txt"));
    colleague.khost(IMPORT).await.fails(&["not encrypted for any of these keys"]);
}

#[tokio::test]
#[ignore = "needs age"]
async fn the_age_program_and_khost_open_each_others_files_with_a_passphrase() {
    let mut site = Site::start().await;
    site.operator.env.insert("KHOST_PASSPHRASE".into(), "sesame".into());
    let secret = secret_of(&site).await;
    site.khost("state export app -o state.age").await.ok();
    typing(&site, "age -d -o plain state.age", "sesame\n").await;
    typing(&site, "age -p -a -o again plain", "sesame\nsesame\n").await;
    std::fs::remove_dir_all(site.path("state")).unwrap();
    site.khost("state import again").await.ok();
    assert_eq!(secret_of(&site).await, secret);
}
