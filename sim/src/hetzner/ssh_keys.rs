//! SSH keys.

use russh::keys::PublicKey;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Id;
use super::error::{ApiError, Result};
use super::labels::Labels;
use super::project::{Call, Project, Row};
use super::request::{Body, Query, Reply, fields};
use super::resource::Resource;
use crate::World;

#[derive(Serialize, Deserialize)]
pub struct SshKey {
    pub public_key: String,
    fingerprint: String,
}

impl Resource for SshKey {
    const HAS_PROTECTION: bool = false;

    fn render(row: &Row<Self>, _: &Project, _: &World) -> Value {
        json!(row.data)
    }

    fn create(call: &mut Call, body: Body) -> Result<Reply> {
        fields!(body => name: String, public_key: String, labels: Option<Labels>);
        let fingerprint =
            md5_fingerprint(&public_key).ok_or(ApiError::invalid("public_key", "is not a valid key"))?;
        if call.ssh_keys.iter().any(|key| key.fingerprint == fingerprint) {
            return Err(ApiError::not_unique("public_key"));
        }
        call.admit::<Self>(&name, &labels)?;
        let id = call.new_id();
        call.add(id, name, labels, Self { public_key, fingerprint });
        call.created::<Self>(id)
    }

    fn delete(call: &mut Call, id: Id) -> Result<Reply> {
        call.ssh_keys.remove(id).map(|_| Reply::NO_CONTENT)
    }

    fn admitted(&self, query: &Query) -> bool {
        query.admits("fingerprint", &self.fingerprint)
    }
}

fn md5_fingerprint(public_key: &str) -> Option<String> {
    let blob = PublicKey::from_openssh(public_key).ok()?.to_bytes().ok()?;
    Some(md5::compute(blob).0.map(|byte| format!("{byte:02x}")).join(":"))
}
