//! Access tokens: who gets one, and how long it lasts.

use std::collections::HashMap;

use data_encoding::BASE64URL_NOPAD;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::api::Request;
use super::error::{Refusal, Result};
use super::{items, text};
use crate::World;
use crate::world::{Millis, random_token, timestamp};

const LIFE_SECONDS: u64 = 3599;
const CLIENT_ID: &str = "simulated.apps.googleusercontent.com";
const OPERATOR: &str = "operator@example.com";
const SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";
const TOKEN_URI: &str = "https://oauth2.googleapis.com/token";

#[derive(Clone, Serialize, Deserialize)]
pub struct Accounts {
    client_secret: String,
    refresh_token: String,
    /// Each token's holder, and its end.
    issued: HashMap<String, (String, Millis)>,
}

impl Default for Accounts {
    fn default() -> Self {
        Self { client_secret: random_token(), refresh_token: random_token(), issued: HashMap::new() }
    }
}

impl Accounts {
    pub fn login(&self) -> Value {
        json!({
            "type": "authorized_user", "client_id": CLIENT_ID,
            "client_secret": self.client_secret, "refresh_token": self.refresh_token,
        })
    }
}

pub fn caller(world: &World, bearer: &str) -> Result<String> {
    let valid = world.google.accounts.issued.get(bearer).filter(|(_, end)| world.now < *end);
    let refusal = || Refusal::new(401, "UNAUTHENTICATED", "Request had invalid authentication credentials.");
    valid.map(|(holder, _)| holder.clone()).ok_or_else(refusal)
}

fn issue(world: &mut World, holder: &str) -> (String, Millis) {
    let (token, now) = (format!("ya29.{}", random_token()), world.now);
    let (issued, end) = (&mut world.google.accounts.issued, now + LIFE_SECONDS * 1000);
    issued.retain(|_, (_, end)| now < *end);
    issued.insert(token.clone(), (holder.into(), end));
    (token, end)
}

pub fn grant(world: &mut World, request: &Request) -> Result {
    let holder = match (request.host.as_str(), request.path.as_str(), request.parameter("grant_type")) {
        ("oauth2.googleapis.com", "/token", "refresh_token") => user(&world.google.accounts, request)?,
        ("oauth2.googleapis.com", "/token", "urn:ietf:params:oauth:grant-type:jwt-bearer") => {
            service_account(world, request)?
        }
        ("sts.googleapis.com", "/v1/token", "urn:ietf:params:oauth:grant-type:token-exchange") => {
            federated(world, request)?
        }
        _ => return Err(Refusal::oauth("unsupported_grant_type", "Invalid grant_type")),
    };
    Ok(json!({ "access_token": issue(world, &holder).0, "expires_in": LIFE_SECONDS, "token_type": "Bearer" }))
}

fn user(accounts: &Accounts, request: &Request) -> Result<String> {
    let given = ["client_id", "client_secret", "refresh_token"].map(|name| request.parameter(name));
    let known = given == [CLIENT_ID, &accounts.client_secret, &accounts.refresh_token];
    known
        .then(|| OPERATOR.into())
        .ok_or_else(|| Refusal::oauth("invalid_grant", "Token has been expired or revoked."))
}

/// The account's public key is not known here, so only the claims are checked.
fn service_account(world: &mut World, request: &Request) -> Result<String> {
    let mut parts =
        request.parameter("assertion").split('.').map(|part| BASE64URL_NOPAD.decode(part.as_bytes()));
    let mut next = || {
        parts.next().and_then(|part| serde_json::from_slice::<Value>(&part.ok()?).ok()).unwrap_or_default()
    };
    let (header, claims) = (next(), next());
    let life =
        claims["exp"].as_i64().zip(claims["iat"].as_i64()).map(|(end, start)| end.saturating_sub(start));
    let account = text(&claims["iss"]);
    let valid = header["alg"] == "RS256"
        && claims["aud"] == TOKEN_URI
        && text(&claims["scope"]).split(' ').any(|scope| scope == SCOPE)
        && account.ends_with(".gserviceaccount.com")
        && life.is_some_and(|life| (1..=3600).contains(&life));
    if !valid {
        return Err(Refusal::oauth("invalid_grant", "Invalid JWT."));
    }
    world.assumptions.add(format!("the key of {account} is valid"));
    Ok(account.into())
}

fn federated(world: &mut World, request: &Request) -> Result<String> {
    let audience = request.parameter("audience");
    let complete = audience.starts_with("//iam.googleapis.com/")
        && request.parameter("requested_token_type") == "urn:ietf:params:oauth:token-type:access_token"
        && ["scope", "subject_token", "subject_token_type"]
            .iter()
            .all(|name| !request.parameter(name).is_empty());
    if !complete {
        return Err(Refusal::oauth("invalid_request", "A required parameter is missing or invalid."));
    }
    world.assumptions.add(format!("{audience} trusts the token that it was given"));
    Ok(format!("principal:{audience}"))
}

pub fn impersonate(world: &mut World, request: &Request) -> Result {
    let (segments, verb) = request.route();
    let (["projects", "-", "serviceAccounts", account], "generateAccessToken") = (&segments[..], verb) else {
        return Err(Refusal::not_simulated(&request.path));
    };
    if items(&request.body["scope"]).is_empty() {
        return Err(Refusal::invalid("Scope required."));
    }
    world.assumptions.add(format!("the caller may act as {account}"));
    let (token, end) = issue(world, account);
    Ok(json!({ "accessToken": token, "expireTime": timestamp(end) }))
}
