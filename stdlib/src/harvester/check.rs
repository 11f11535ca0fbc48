//! Looks up what VMs are made from, and finds all problems before the first write.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use futures::future::join_all;
use khost_host::{Call, Error, ErrorKind, Result, Value, did_you_mean};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Harvester;
use super::balancer::BalancerSpec;
use super::kinds::{BALANCER, CLAIM, IMAGE, Kind, NAMESPACE, NETWORK, POOL, SECRET, VM};
use super::objects::{Image, secret_name};
use super::pool::PoolSpec;
use super::session::{Session, namespace_of};
use super::spec::VmSpec;
use super::vm::left_disk;
use crate::kube::{Scope, items, name_of, text};

#[derive(Deserialize, JsonSchema)]
pub struct Wanted {
    /// What `harvester_vm` will be given.
    #[serde(default)]
    vms: Vec<VmSpec>,
    /// What `harvester_ip_pool` will be given.
    #[serde(default)]
    ip_pools: Vec<PoolSpec>,
    /// What `harvester_load_balancer` will be given.
    #[serde(default)]
    load_balancers: Vec<BalancerSpec>,
}

#[derive(Default, Serialize, JsonSchema)]
pub struct Findings {
    /// Each problem, once.
    problems: Vec<String>,
    /// Why a VM has to be replaced, by its name.
    outdated: BTreeMap<String, String>,
}

impl Findings {
    /// A refusal is a finding. Any other error is one of the lookup itself.
    fn note<T>(&mut self, outcome: Result<T>) -> Result<Option<T>> {
        match outcome {
            Err(error) if matches!(error.kind, ErrorKind::Invalid | ErrorKind::Refused) => {
                let remedy = error.remedy.map(|remedy| format!("; {remedy}")).unwrap_or_default();
                self.problems.push(error.message + &remedy);
                Ok(None)
            }
            outcome => outcome.map(Some),
        }
    }
}

pub async fn check(harvester: Arc<Harvester>, call: Call, wanted: Wanted) -> Result<Findings> {
    let session = &Session::open(harvester, call).await?;
    let mut findings = Findings::default();
    findings.problems.extend(wanted.vms.iter().flat_map(VmSpec::problems));
    findings.problems.extend(wanted.load_balancers.iter().flat_map(BalancerSpec::problems));
    let (mut sources, mut asked) = (Vec::new(), BTreeSet::new());
    let looks = join_all(wanted.vms.iter().map(|spec| session.look_at(spec))).await;
    for (spec, look) in wanted.vms.iter().zip(looks) {
        let Some(live) = findings.note(look)? else { continue };
        let reason = live.as_ref().and_then(|live| spec.outdated(live).ok().flatten());
        // An image that has since been deleted must not hold up VMs that were made from it.
        let is_new = live.is_none() || reason.is_some();
        if is_new && asked.insert((&spec.namespace, &spec.image, &spec.network, &spec.storage_class)) {
            sources.push(spec);
        }
        findings.outdated.extend(reason.map(|reason| (spec.name.clone(), reason)));
    }
    for spec in sources {
        let (image, network, namespace) = tokio::join!(
            session.find_image(spec),
            session.find_network(spec),
            session.require(NAMESPACE, None, &spec.namespace),
        );
        for outcome in [image.map(drop), network, namespace] {
            findings.note(outcome)?;
        }
    }
    if !wanted.ip_pools.is_empty() {
        let live = session.cluster.list(&Scope::new(&POOL.resource(), None)).await?;
        findings
            .problems
            .extend(wanted.ip_pools.iter().flat_map(|pool| pool.problems(session.call.identity(), &live)));
    }
    for spec in &wanted.load_balancers {
        findings.note(session.get_own(BALANCER, Some(&spec.namespace), &spec.name).await)?;
    }
    let mut seen = HashSet::new();
    findings.problems.retain(|problem| seen.insert(problem.clone()));
    Ok(findings)
}

impl Session {
    /// The live VM. Without one, the names of its parts must be free.
    async fn look_at(&self, spec: &VmSpec) -> Result<Option<Value>> {
        let namespace = Some(&*spec.namespace);
        if let Some(live) = self.get_own(VM, namespace, &spec.name).await? {
            return Ok(Some(live).filter(|live| !self.cluster.is_leaving(live)));
        }
        self.get_own(SECRET, namespace, &secret_name(&spec.name)).await?;
        match self.get_own(CLAIM, namespace, &spec.disk_name()).await? {
            Some(disk) if !spec.replace_left_disk && !self.cluster.is_leaving(&disk) => Err(left_disk(spec)),
            _ => Ok(None),
        }
    }

    /// The image of a VM whose network exists too.
    pub async fn image_for(&self, spec: &VmSpec) -> Result<Image> {
        Ok(tokio::try_join!(self.find_image(spec), self.find_network(spec))?.0)
    }

    async fn find_network(&self, spec: &VmSpec) -> Result<()> {
        let (namespace, name) = spec.locate(&spec.network);
        self.require(NETWORK, Some(namespace), name).await
    }

    async fn require(&self, kind: Kind, namespace: Option<&str>, name: &str) -> Result<()> {
        if self.get(kind, namespace, name).await?.is_some() {
            return Ok(());
        }
        let others = self.cluster.list(&Scope::new(&kind.resource(), namespace)).await?;
        let what = if kind == NETWORK { "VM network" } else { "namespace" };
        Err(missing(what, namespace, name, others.iter().map(name_of)))
    }

    /// The storage class is read from the image, since how Harvester names it depends on the release.
    async fn find_image(&self, spec: &VmSpec) -> Result<Image> {
        let (namespace, name) = spec.locate(&spec.image);
        let image = match self.get(IMAGE, Some(namespace), name).await? {
            Some(image) => image,
            None => {
                let all = self.cluster.list(&Scope::new(&IMAGE.resource(), Some(namespace))).await?;
                let names = || all.iter().flat_map(|it| [text(&it["spec"]["displayName"]), name_of(it)]);
                let shown = all.iter().find(|it| it["spec"]["displayName"] == name);
                shown.cloned().ok_or_else(|| missing("image", Some(namespace), name, names()))?
            }
        };
        let id = format!("{}/{}", namespace_of(&image).unwrap_or(namespace), name_of(&image));
        let is_imported = items(&image["status"]["conditions"])
            .iter()
            .any(|it| it["type"] == "Imported" && it["status"] == "True");
        let own_class = text(&image["status"]["storageClassName"]);
        if !is_imported || own_class.is_empty() {
            return Err(Error::invalid(format!("image {id} is not imported yet"))
                .remedy("wait until Harvester shows it as active"));
        }
        let storage_class = spec.storage_class.as_deref().unwrap_or(own_class);
        if storage_class != own_class && image["spec"]["backend"] != "cdi" {
            return Err(Error::invalid(format!(
                "disks from image {id} need its storage class {own_class}, not {storage_class}"
            ))
            .remedy("leave the storage class unset"));
        }
        Ok(Image { id, storage_class: storage_class.into() })
    }
}

fn missing<'a>(
    what: &str,
    namespace: Option<&str>,
    name: &str,
    others: impl Iterator<Item = &'a str>,
) -> Error {
    let (place, others) =
        (namespace.map(|it| format!("{it}/")).unwrap_or_default(), others.collect::<Vec<_>>());
    let error = Error::invalid(format!("Harvester has no {what} {place}{name}"));
    if others.is_empty() { error } else { error.remedy(did_you_mean(name, others)) }
}
