//! Making, restarting and deleting VMs.

use std::collections::HashMap;
use std::sync::Arc;

use khost_host::{Call, Change, Error, Result, Seconds, Value};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Harvester;
use super::kinds::{CLAIM, INSTANCE, SECRET, VM};
use super::objects::{self, REMOVED_CLAIMS, RUNNING, secret_name};
use super::session::{Session, default_namespace, default_timeout, namespace_of};
use super::spec::VmSpec;
use super::status::{Vm, ssh_id};
use crate::common::{Nothing, OnChange};
use crate::kube::{key_of, name_of};
use crate::ssh::{OneTimeKey, deployment_public_key};

#[derive(Deserialize, JsonSchema)]
pub struct Named {
    /// The VM's name.
    name: String,
    /// Its namespace.
    #[serde(default = "default_namespace")]
    namespace: String,
    /// How long to wait.
    #[serde(default = "default_timeout")]
    timeout: Seconds,
}

#[derive(Serialize, JsonSchema)]
pub struct Deleted {
    /// Whether it existed.
    changed: bool,
}

pub async fn ensure(harvester: Arc<Harvester>, call: Call, spec: VmSpec) -> Result<Vm> {
    Error::unless_empty("harvester_vm", &spec.problems())?;
    call.declare(VM.name, &spec.name);
    call.declare(CLAIM.name, &spec.disk_name());
    call.declare(SECRET.name, &secret_name(&spec.name));
    let session = Session::open(harvester, call).await?.within(spec.timeout);
    if let Some(mut live) = session.get_lasting(VM, Some(&spec.namespace), &spec.name).await? {
        match (spec.outdated(&live)?, spec.on_change) {
            (None, _) | (_, OnChange::Keep) => {
                let (patch, detail) = objects::update(&spec, &live);
                let changed = session.update(VM, &mut live, &patch, &detail).await?;
                return session.describe_with_disk(&live, changed).await;
            }
            (Some(reason), OnChange::Refuse) => {
                return Err(Error::refused(format!(
                    "VM {} would have to be replaced, for {reason}",
                    spec.name
                ))
                .remedy("set `on_change` to \"replace\", which loses its disk, or to \"keep\""));
            }
            (Some(reason), OnChange::Replace) => {
                session.image_for(&spec).await?;
                session.discard(&live, &format!("replaced: {reason}")).await?;
            }
        }
    }
    let made = session.create_vm(&spec).await?;
    session.describe_with_disk(&made, true).await
}

pub async fn list(harvester: Arc<Harvester>, call: Call, _: Nothing) -> Result<Vec<Vm>> {
    let session = Session::open(harvester, call).await?;
    let (vms, instances) = tokio::try_join!(session.list_own(VM), session.list_own(INSTANCE))?;
    let instances: HashMap<String, Value> = instances.into_iter().map(|it| (key_of(&it), it)).collect();
    let lasting = vms.iter().filter(|vm| !session.cluster.is_leaving(vm));
    Ok(lasting
        .map(|vm| session.describe(vm, instances.get(&key_of(vm)).unwrap_or(&Value::Null), false))
        .collect())
}

/// A run that is killed half-way leaves the VM halted, and `harvester_vm` starts it.
pub async fn restart(harvester: Arc<Harvester>, call: Call, input: Named) -> Result<Vm> {
    let session = Session::open(harvester, call).await?.within(input.timeout);
    let (namespace, name) = (&*input.namespace, &*input.name);
    let Some(mut live) = session.get_lasting(VM, Some(namespace), name).await? else {
        return Err(match session.call.follows_planned_changes() {
            true => Error::deferred(format!("restart VM {name}")),
            false => Error::failed(format!("there is no VM {namespace}/{name}")),
        });
    };
    let strategy = |name: &str| json!({ "spec": { "runStrategy": name } });
    session.update(VM, &mut live, &strategy("Halted"), "restarted").await?;
    if !session.call.planning() {
        let is_gone =
            |instance: &Value| instance.is_null().then_some(()).ok_or_else(|| "it still runs".to_owned());
        session.wait(&format!("VM {name} to shut down"), (INSTANCE, namespace, name), is_gone).await?;
    }
    session.update(VM, &mut live, &strategy(RUNNING), "restarted").await?;
    session.harvester.ssh.expect_boot(&ssh_id(&live));
    session.describe_running(&live, true).await
}

pub async fn delete(harvester: Arc<Harvester>, call: Call, input: Named) -> Result<Deleted> {
    let session = Session::open(harvester, call).await?.within(input.timeout);
    let live = session.get_own(VM, Some(&input.namespace), &input.name).await?;
    if let Some(live) = &live {
        session.discard(live, "with its disk").await?;
    }
    Ok(Deleted { changed: live.is_some() })
}

impl Session {
    /// Harvester drops the labels of a disk that it makes from a CDI image, and `destroy` finds disks by them.
    async fn describe_with_disk(&self, vm: &Value, changed: bool) -> Result<Vm> {
        let described = self.describe_running(vm, changed).await?;
        if let Some(permit) = self.call.upkeep()
            && let Some(disk) = self.get(CLAIM, namespace_of(vm), &objects::disk_name(vm)).await?
        {
            let owner = self.call.identity().labels();
            if owner.keys().all(|key| disk["metadata"]["labels"][key].is_null()) {
                let patch = json!({ "metadata": { "labels": owner } });
                self.cluster.send_merge(permit, &CLAIM.resource(), &disk, &patch).await?;
            }
        }
        Ok(described)
    }

    async fn create_vm(&self, spec: &VmSpec) -> Result<Value> {
        let namespace = Some(&*spec.namespace);
        let (disk_name, secret_name) = (spec.disk_name(), secret_name(&spec.name));
        let (image, disk, secret) = tokio::try_join!(
            self.image_for(spec),
            self.get_lasting(CLAIM, namespace, &disk_name),
            self.get_lasting(SECRET, namespace, &secret_name),
        )?;
        // Harvester would boot the new VM from it, with all that the old one held.
        if let Some(disk) = disk {
            if !spec.replace_left_disk {
                return Err(left_disk(spec));
            }
            let detail = format!("the disk of an earlier {}", spec.name);
            self.call.approve(&[Change::delete(CLAIM.name, &disk_name).detail(detail)]).await?;
            self.remove(CLAIM, &disk).await?;
        }
        // Its host key may have been read on an earlier VM.
        if let Some(secret) = secret {
            self.remove(SECRET, &secret).await?;
        }
        let host_key = OneTimeKey::generate()?;
        self.create(SECRET, objects::secret(spec, &deployment_public_key(&self.call).await?, &host_key)?)
            .await?;
        let owner = self.call.identity().labels();
        self.create(VM, objects::vm(spec, &image, &owner, &host_key)?).await
    }

    /// Asks, then deletes a VM with its disk and Secret.
    async fn discard(&self, vm: &Value, detail: &str) -> Result<()> {
        let (namespace, name) = (namespace_of(vm), name_of(vm));
        if objects::is_protected(vm) {
            return Err(Error::refused(format!("VM {name} is protected from deletion"))
                .remedy("run with `protect` set to false first"));
        }
        self.call.approve(&[Change::delete(VM.name, name).detail(detail)]).await?;
        self.remove_vm(vm).await?;
        for (kind, name) in [(CLAIM, objects::disk_name(vm)), (SECRET, secret_name(name))] {
            if let Some(part) = self.get_own(kind, namespace, &name).await? {
                self.remove(kind, &part).await?;
            }
        }
        Ok(())
    }

    /// Harvester then deletes the disk itself, so that a killed run leaves none.
    pub async fn remove_vm(&self, vm: &Value) -> Result<()> {
        if let Some(permit) = self.call.upkeep().filter(|_| !self.cluster.is_leaving(vm)) {
            let patch = json!({ "metadata": { "annotations": { REMOVED_CLAIMS: objects::disk_name(vm) } } });
            self.cluster.send_merge(permit, &VM.resource(), vm, &patch).await?;
            self.harvester.ssh.forget_server(&ssh_id(vm));
        }
        self.remove(VM, vm).await?;
        // An instance outlives its VM while it shuts down, and would pass for that of a successor.
        match self.get(INSTANCE, namespace_of(vm), name_of(vm)).await? {
            Some(instance) => self.await_gone(INSTANCE, &instance).await,
            None => Ok(()),
        }
    }
}

pub fn left_disk(spec: &VmSpec) -> Error {
    Error::refused(format!(
        "VM {} is gone, and its disk {} is still there, perhaps with data",
        spec.name,
        spec.disk_name()
    ))
    .remedy("delete that volume in Harvester, or destroy the deployment")
}
