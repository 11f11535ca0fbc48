//! What the k3s flow puts out, judged by programs that khost's authors did not write.

use tokio::io::AsyncWriteExt;

use crate::hetzner_k3s::{FULL, destroy, run};
use crate::support::{Outcome, Site};

/// With the PATH that the test itself has.
pub async fn real(site: &Site, program: &str, arguments: &[&str], input: &str) -> Outcome {
    let mut command = site.program(program);
    command.env("PATH", std::env::var("PATH").unwrap()).args(arguments).stdin(std::process::Stdio::piped());
    command.envs(std::env::var("KHOST_SPECS").map(|specs| ("KHOST_SPECS", specs)));
    let mut child = command.spawn().unwrap_or_else(|cause| panic!("cannot run {program}: {cause}"));
    child.stdin.take().unwrap().write_all(input.as_bytes()).await.unwrap();
    child.wait_with_output().await.unwrap().into()
}

#[tokio::test]
#[ignore = "needs kubectl, cloud-init, and python3 with jsonschema"]
async fn kubeconfig_user_data_and_requests_pass_kubectl_cloud_init_and_the_openapi_document() {
    let site = Site::start().await;
    let built = run(&site, FULL).await.ok().json();
    let kubeconfig = built["outputs"]["kubeconfig"].as_str().unwrap();
    let nodes = real(&site, "kubectl", &["--kubeconfig", kubeconfig, "get", "nodes"], "").await.ok().stdout;
    assert_eq!(nodes.matches(" Ready ").count(), 6, "{nodes}");

    for server in site.world().list("servers") {
        site.write("user-data", server["user_data"].as_str().unwrap());
        real(&site, "cloud-init", &["schema", "--config-file", "user-data"], "")
            .await
            .ok()
            .says(&["Valid schema"]);
    }

    destroy(&site, FULL).await.ok();
    let checker = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/tools/check_openapi.py");
    real(&site, "python3", &[checker], &site.world().0.to_string()).await.ok();
}
