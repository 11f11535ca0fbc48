//! Creating an object exactly once, through errors and lost replies.

use std::time::Duration;

use http::Method;
use khost_host::{Error, Permit, Result, Value, random_hex};

use super::cluster::{Cluster, Leave, Request};
use super::discovery::Resource;
use super::objects::{JSON, WRITE_QUERY};
use super::{key_of, name_of};

/// Tells the object of this very creation from one that another run made under the same name.
const STAMP: &str = "khost/creation";
const ATTEMPTS: u32 = 8;

impl Cluster {
    /// Fails if the name is taken, where an apply would take over whatever has it.
    pub(crate) async fn send_creation(
        &self,
        permit: Permit,
        resource: &Resource,
        mut object: Value,
    ) -> Result<Value> {
        let stamp = random_hex(8);
        object["metadata"]["annotations"][STAMP] = stamp.as_str().into();
        let namespace = object["metadata"]["namespace"].as_str();
        let path = resource.collection(namespace)?;
        let mut request =
            Request::change(Leave::Write(permit), Method::POST, path, &WRITE_QUERY, (JSON, &object));
        request.repeatable = false;
        let mut attempt = 0;
        loop {
            let failure = match self.json(&request).await {
                Ok(stored) => return Ok(stored),
                Err(failure) => failure,
            };
            let is_uncertain = failure.may_pass(true) && !failure.may_pass(false);
            // An earlier attempt may have arrived late, and be why this one was refused.
            if is_uncertain || attempt > 0 {
                tokio::time::sleep(Duration::from_millis(25 << attempt)).await;
                let live = self.get(resource, namespace, name_of(&object)).await?;
                if let Some(live) = live.filter(|live| live["metadata"]["annotations"][STAMP] == stamp) {
                    return Ok(live);
                }
            }
            attempt += 1;
            if !is_uncertain || attempt == ATTEMPTS {
                let doing = format!("cannot create {} {}", resource.kind, key_of(&object));
                return Err(Error::from(failure).context(doing));
            }
        }
    }
}
