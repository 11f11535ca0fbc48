//! Finds the operator's Google credentials. A metadata server is used only on request.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use khost_host::{Env, Error, Result, files};
use serde::Deserialize;

const TOKEN_VARIABLES: [&str; 2] = ["GOOGLE_OAUTH_ACCESS_TOKEN", "CLOUDSDK_AUTH_ACCESS_TOKEN"];
const FILE_VARIABLE: &str = "GOOGLE_APPLICATION_CREDENTIALS";

pub(super) enum Credentials {
    Ready(String),
    File(Box<CredentialFile>),
    Metadata { host: String },
}

#[derive(Deserialize)]
pub(super) struct CredentialFile {
    #[serde(flatten)]
    pub grant: Grant,
    quota_project_id: Option<String>,
    /// Where the grant's token is traded for that of a service account.
    pub service_account_impersonation_url: Option<String>,
    #[serde(default)]
    pub delegates: Vec<String>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(super) enum Grant {
    AuthorizedUser(Login),
    ExternalAccountAuthorizedUser(Login),
    ServiceAccount(AccountKey),
    ExternalAccount(Federation),
    ImpersonatedServiceAccount { source_credentials: Box<CredentialFile> },
}

#[derive(Deserialize)]
pub(super) struct Login {
    pub client_id: String,
    pub client_secret: String,
    pub refresh_token: String,
    #[serde(alias = "token_url", default = "usual_token_uri")]
    pub token_uri: String,
}

#[derive(Deserialize)]
pub(super) struct AccountKey {
    pub client_email: String,
    pub private_key: String,
    pub private_key_id: Option<String>,
    #[serde(default = "usual_token_uri")]
    pub token_uri: String,
}

#[derive(Deserialize)]
pub(super) struct Federation {
    pub audience: String,
    pub subject_token_type: String,
    pub token_url: String,
    pub credential_source: SubjectSource,
    pub workforce_pool_user_project: Option<String>,
}

/// Where the other identity provider's token is.
#[derive(Deserialize)]
pub(super) struct SubjectSource {
    pub file: Option<PathBuf>,
    pub url: Option<String>,
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    pub format: Option<SubjectFormat>,
    /// Set for AWS, whose `url` is a metadata server that gives no token.
    pub environment_id: Option<String>,
}

#[derive(Deserialize)]
pub(super) struct SubjectFormat {
    pub subject_token_field_name: Option<String>,
}

fn usual_token_uri() -> String {
    "https://oauth2.googleapis.com/token".to_owned()
}

pub(super) fn ready_token(env: &Env) -> Option<&str> {
    TOKEN_VARIABLES.iter().find_map(|name| env.get(name)).map(str::trim)
}

impl Credentials {
    pub fn find(env: &Env) -> Result<Self> {
        if let Some(token) = ready_token(env) {
            return Ok(Self::Ready(token.to_owned()));
        }
        if let Some(path) = env.get(FILE_VARIABLE) {
            return Self::read(&env.path(path)).map_err(|error| error.context(FILE_VARIABLE));
        }
        if matches!(env.get("KHOST_GOOGLE_METADATA"), Some("1" | "true")) {
            let host = env.get("GCE_METADATA_HOST").unwrap_or("metadata.google.internal");
            return Ok(Self::Metadata { host: host.to_owned() });
        }
        let folder = env.path(env.get("CLOUDSDK_CONFIG").unwrap_or("~/.config/gcloud"));
        let login = folder.join("application_default_credentials.json");
        if login.exists() {
            return Self::read(&login);
        }
        Err(Error::invalid("there are no Google credentials").remedy(format!(
            "run `gcloud auth application-default login`, or set {FILE_VARIABLE} or {}; \
             on a Google Cloud machine, KHOST_GOOGLE_METADATA=1 uses its service account",
            TOKEN_VARIABLES[0]
        )))
    }

    fn read(path: &Path) -> Result<Self> {
        serde_json::from_str(&files::read_text(path)?).map(Self::File).map_err(|cause| {
            // This kind of message quotes the value, which may be the secret.
            let cause = Some(cause.to_string()).filter(|cause| !cause.starts_with("invalid type"));
            let cause = cause.unwrap_or_else(|| "a value has the wrong type".to_owned());
            Error::invalid(format!("{} is not a Google credential file: {cause}", path.display()))
        })
    }

    pub fn quota_project(&self) -> Option<&str> {
        match self {
            Self::File(file) => file.quota_project_id.as_deref(),
            Self::Ready(_) | Self::Metadata { .. } => None,
        }
    }
}
