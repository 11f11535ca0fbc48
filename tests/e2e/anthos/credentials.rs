//! Each kind of Google credential, and the metadata server that is none unless asked for.

use std::sync::Arc;

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::rsa::KeySize;
use aws_lc_rs::signature::{KeyPair, RSA_PKCS1_2048_8192_SHA256, RsaKeyPair, UnparsedPublicKey};
use data_encoding::{BASE64, BASE64URL_NOPAD};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;

use super::{Console, flow};
use crate::support::Site;

const FILE_VARIABLE: &str = "GOOGLE_APPLICATION_CREDENTIALS";
const GCLOUD_FILE: &str = ".config/gcloud/application_default_credentials.json";

/// A server on loopback that answers every request with a token of the simulator's, and keeps the requests.
struct TokenServer {
    address: String,
    requests: Arc<Mutex<Vec<String>>>,
}

impl TokenServer {
    async fn start(site: &Site) -> Self {
        let body = json!({ "access_token": Console::open(site).await.token, "expires_in": 3599 }).to_string();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let server = Self { address: listener.local_addr().unwrap().to_string(), requests: Arc::default() };
        let requests = server.requests.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let (mut stream, mut request) = (BufReader::new(stream), String::new());
                while stream.read_line(&mut request).await.unwrap() > 2 {}
                let length =
                    request.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
                (&mut stream).take(length.unwrap_or(0)).read_to_string(&mut request).await.unwrap();
                requests.lock().push(request);
                let reply = format!(
                    "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}",
                    body.len()
                );
                stream.write_all(reply.as_bytes()).await.unwrap();
            }
        });
        server
    }
}

async fn without_credentials() -> Site {
    let mut site = Site::start().await;
    site.operator.env.remove(FILE_VARIABLE);
    site
}

#[tokio::test]
async fn a_metadata_server_is_contacted_only_on_request() {
    let mut site = without_credentials().await;
    let metadata = TokenServer::start(&site).await;
    site.operator.env.insert("GCE_METADATA_HOST".into(), metadata.address.clone());
    let before = site.world().list("log").len();
    flow(&site, "run", "")
        .await
        .fails(&["there are no Google credentials", "gcloud auth application-default login"]);
    assert_eq!((metadata.requests.lock().len(), site.world().list("log").len()), (0, before));

    site.write(GCLOUD_FILE, site.sim.handle().read(|world| world.google.login()).to_string());
    flow(&site, "run", "").await.ok();
    assert!(metadata.requests.lock().is_empty());
    assert!(
        site.world()
            .list("log")
            .iter()
            .all(|entry| entry["host"].as_str().unwrap().ends_with(".googleapis.com"))
    );

    site.operator.env.insert("KHOST_GOOGLE_METADATA".into(), "1".into());
    flow(&site, "plan", "").await.ok();
    assert!(metadata.requests.lock()[0].contains("metadata-flavor: Google"));
}

#[tokio::test]
async fn scripts_that_do_not_use_google_need_no_credentials_for_it() {
    let site = without_credentials().await;
    site.eval(r#"create_network(#{ name: "n", ip_range: "10.0.0.0/16" })"#).await;
    assert_eq!(site.khost("destroy probe.rhai --yes --json").await.ok().changes(), ["delete network n"]);
}

#[tokio::test]
async fn keys_federation_impersonation_and_ready_tokens_all_log_in() {
    let mut site = without_credentials().await;
    let (server, key) = (TokenServer::start(&site).await, RsaKeyPair::generate(KeySize::Rsa2048).unwrap());
    let label = "PRIVATE KEY";
    let pem = format!(
        "-----BEGIN {label}-----\n{}\n-----END {label}-----\n",
        BASE64.encode(key.as_der().unwrap().as_ref())
    );
    let (account, own_url) = ("robot@p.iam.gserviceaccount.com", format!("http://{}/", server.address));
    let key_file = |uri: &str| json!({ "type": "service_account", "client_email": account, "private_key": pem, "token_uri": uri });
    let act_as = format!(
        "https://iamcredentials.googleapis.com/v1/projects/-/serviceAccounts/{account}:generateAccessToken"
    );
    let federation = |source: Value, impersonation: Option<&str>| {
        json!({
            "type": "external_account", "audience": "//iam.googleapis.com/projects/1/locations/global/workloadIdentityPools/ci/providers/ci",
            "subject_token_type": "urn:ietf:params:oauth:token-type:jwt", "token_url": "https://sts.googleapis.com/v1/token",
            "credential_source": source, "service_account_impersonation_url": impersonation,
        })
    };
    let login = site.sim.handle().read(|world| world.google.login());
    site.write("subject", "a.b.c\n");
    for file in [
        key_file(&own_url),
        key_file("https://oauth2.googleapis.com/token"),
        federation(json!({ "file": site.path("subject") }), None),
        federation(
            json!({ "url": own_url, "format": { "type": "json", "subject_token_field_name": "access_token" } }),
            Some(&act_as),
        ),
        json!({ "type": "impersonated_service_account", "source_credentials": login, "service_account_impersonation_url": act_as }),
    ] {
        site.write(GCLOUD_FILE, format!("\u{feff}{file:#}"));
        flow(&site, "plan", "").await.ok();
    }
    let request = server.requests.lock()[0].clone();
    let (signed, signature) = request.split_once("assertion=").unwrap().1.rsplit_once('.').unwrap();
    let public = UnparsedPublicKey::new(&RSA_PKCS1_2048_8192_SHA256, key.public_key().as_ref());
    public.verify(signed.as_bytes(), &BASE64URL_NOPAD.decode(signature.as_bytes()).unwrap()).unwrap();

    let mut revoked = login;
    revoked["refresh_token"] = "revoked-secret".into();
    site.write(GCLOUD_FILE, revoked.to_string());
    assert!(
        !flow(&site, "plan", "").await.fails(&["invalid_grant", "renew"]).text().contains("revoked-secret")
    );

    let token = Console::open(&site).await.token;
    site.operator.env.insert("GOOGLE_OAUTH_ACCESS_TOKEN".into(), token);
    flow(&site, "plan", "").await.ok();
}
