//! Trades credentials for access tokens.

use std::time::Duration;

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{RSA_PKCS1_SHA256, RsaKeyPair};
use data_encoding::BASE64URL_NOPAD;
use jiff::{SignedDuration, Timestamp};
use khost_host::{Error, ErrorKind, Result, Value, files};
use reqwest::header::CONTENT_TYPE;
use reqwest::{Client, RequestBuilder};
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use serde_json::json;

use super::credentials::{AccountKey, CredentialFile, Credentials, Federation, Grant, Login, SubjectSource};
use super::transport::{exchange, exchange_text};

const SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";
const USUAL_LIFE: u32 = 3600;

pub(super) struct Token {
    pub text: String,
    /// By the wall clock, which goes on while a laptop sleeps.
    expires: Timestamp,
}

impl Token {
    pub fn lasts(&self, time: Duration) -> bool {
        Timestamp::now().checked_add(time).is_ok_and(|then| then < self.expires)
    }
}

pub(super) async fn fetch(http: &Client, credentials: &Credentials) -> Result<Token> {
    let token = match credentials {
        Credentials::Ready(text) => Ok(Token { text: text.clone(), expires: Timestamp::MAX }),
        Credentials::File(file) => from_file(http, file).await,
        Credentials::Metadata { host } => {
            let url = format!("http://{host}/computeMetadata/v1/instance/service-accounts/default/token");
            granted(http.get(url).header("Metadata-Flavor", "Google")).await
        }
    };
    token.map_err(|error| match error.context("cannot get a Google access token") {
        refused @ Error { kind: ErrorKind::Failed, .. } => refused
            .remedy("renew the credentials, as with `gcloud auth application-default login` or a new key"),
        other => other,
    })
}

async fn from_file(http: &Client, file: &CredentialFile) -> Result<Token> {
    let own = match &file.grant {
        Grant::AuthorizedUser(login) => {
            let client = [("client_id", &*login.client_id), ("client_secret", &*login.client_secret)];
            granted(refresh(http, login, &client)).await?
        }
        Grant::ExternalAccountAuthorizedUser(login) => {
            granted(refresh(http, login, &[]).basic_auth(&login.client_id, Some(&login.client_secret)))
                .await?
        }
        Grant::ServiceAccount(key) => {
            let grant = ("grant_type", "urn:ietf:params:oauth:grant-type:jwt-bearer");
            granted(form(http, &key.token_uri, &[grant, ("assertion", &assertion(key)?)])).await?
        }
        Grant::ExternalAccount(federation) => federated(http, federation).await?,
        Grant::ImpersonatedServiceAccount { source_credentials } => {
            Box::pin(from_file(http, source_credentials)).await?
        }
    };
    let Some(url) = &file.service_account_impersonation_url else { return Ok(own) };
    let body = json!({ "scope": [SCOPE], "delegates": file.delegates });
    granted(http.post(url).bearer_auth(own.text).json(&body)).await
}

fn form(http: &Client, url: &str, pairs: &[(&str, &str)]) -> RequestBuilder {
    let body = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
    http.post(url).header(CONTENT_TYPE, "application/x-www-form-urlencoded").body(body)
}

fn refresh(http: &Client, login: &Login, client: &[(&str, &str)]) -> RequestBuilder {
    let grant = [("grant_type", "refresh_token"), ("refresh_token", &*login.refresh_token)];
    form(http, &login.token_uri, &[&grant, client].concat())
}

/// Reads an OAuth reply, or that of an impersonation, which spells its keys differently.
async fn granted(request: RequestBuilder) -> Result<Token> {
    let reply = exchange(request).await?;
    let text = reply["access_token"].as_str().or(reply["accessToken"].as_str());
    let text = text.ok_or_else(|| Error::failed("the answer holds no token"))?.to_owned();
    let life = reply["expires_in"].as_u64().and_then(|life| u32::try_from(life).ok()).unwrap_or(USUAL_LIFE);
    let stated = reply["expireTime"].as_str().and_then(|time| time.parse().ok());
    let expires = stated.unwrap_or_else(|| Timestamp::now() + SignedDuration::from_secs(life.into()));
    Ok(Token { text, expires })
}

/// A JSON Web Token, signed with the account's key.
fn assertion(key: &AccountKey) -> Result<String> {
    let unusable =
        || Error::invalid(format!("the private_key of {} is not an RSA key in PEM", key.client_email));
    let der = PrivateKeyDer::from_pem_slice(key.private_key.as_bytes()).map_err(|_| unusable())?;
    let pair = RsaKeyPair::from_pkcs8(der.secret_der()).map_err(|_| unusable())?;
    let now = Timestamp::now().as_second();
    let header = json!({ "alg": "RS256", "typ": "JWT", "kid": key.private_key_id });
    let claims = json!({
        "iss": key.client_email, "scope": SCOPE, "aud": key.token_uri, "iat": now, "exp": now + i64::from(USUAL_LIFE),
    });
    let signed = [header, claims].map(|part| BASE64URL_NOPAD.encode(part.to_string().as_bytes())).join(".");
    let mut signature = vec![0; pair.public_modulus_len()];
    pair.sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), signed.as_bytes(), &mut signature)
        .map_err(|_| unusable())?;
    Ok(format!("{signed}.{}", BASE64URL_NOPAD.encode(&signature)))
}

async fn federated(http: &Client, federation: &Federation) -> Result<Token> {
    let subject = subject_token(http, &federation.credential_source).await?;
    let payer = federation.workforce_pool_user_project.as_ref();
    let options = payer.map(|project| json!({ "userProject": project }).to_string());
    let mut pairs = vec![
        ("grant_type", "urn:ietf:params:oauth:grant-type:token-exchange"),
        ("requested_token_type", "urn:ietf:params:oauth:token-type:access_token"),
        ("scope", SCOPE),
        ("audience", &federation.audience),
        ("subject_token_type", &federation.subject_token_type),
        ("subject_token", subject.trim()),
    ];
    pairs.extend(options.as_deref().map(|options| ("options", options)));
    granted(form(http, &federation.token_url, &pairs)).await
}

/// Read anew for each exchange, since its issuer replaces it.
async fn subject_token(http: &Client, source: &SubjectSource) -> Result<String> {
    let content = match (&source.file, &source.url, &source.environment_id) {
        (Some(path), _, None) => files::read_text(path)?,
        (None, Some(url), None) => {
            let with_header = |request: RequestBuilder, (name, value)| request.header(name, value);
            exchange_text(source.headers.iter().fold(http.get(url), with_header)).await?
        }
        _ => {
            return Err(Error::invalid(
                "federation works only with a credential_source that is a file or a URL",
            )
            .remedy("set GOOGLE_OAUTH_ACCESS_TOKEN to what `gcloud auth print-access-token` prints"));
        }
    };
    let Some(field) = source.format.as_ref().and_then(|format| format.subject_token_field_name.as_ref())
    else {
        return Ok(content);
    };
    let document: Value = serde_json::from_str(&content).unwrap_or_default();
    let token = document[field].as_str().map(Into::into);
    token.ok_or_else(|| Error::invalid(format!("the credential_source is not JSON with a `{field}`")))
}
