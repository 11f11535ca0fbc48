//! The text that must never be shown.

use khost_host::state::stored_deployments;

use super::Site;

/// Every secret that a test gives as a parameter starts with this.
const MARKER: &str = "marker-secret";
const GOOGLE_ACCESS_TOKEN: &str = "ya29.";
/// Shorter words of a key file or a secrets bundle are its frame.
const SHORTEST_KEY: usize = 20;

/// The site's credentials, and the secrets that its deployments have generated.
pub fn known_at(site: &Site) -> Vec<String> {
    let document = |variable: &str| khost_host::yaml::from_str(&site.read(&site.env[variable])).unwrap();
    let (google, harvester) = (document("GOOGLE_APPLICATION_CREDENTIALS"), document("HARVESTER_KUBECONFIG"));
    let logins =
        [&google["client_secret"], &google["refresh_token"], &harvester["users"][0]["user"]["token"]];
    let mut secrets = vec![MARKER, GOOGLE_ACCESS_TOKEN, &site.env["HCLOUD_TOKEN"]];
    secrets.extend(logins.map(|it| it.as_str().unwrap()));

    let stored = stored_deployments(&site.path("state"), None).unwrap();
    assert!(!stored.is_empty(), "no deployment has local state");
    let generated = stored.iter().flat_map(|it| it.record.secrets.values());
    let words = generated.flat_map(|text| text.split(|c: char| c.is_whitespace() || "\":".contains(c)));
    secrets.extend(words.filter(|word| word.len() >= SHORTEST_KEY));
    secrets.into_iter().map(Into::into).collect()
}
