//! The `khost` binary against real nodes: systemd, cloud-init, sshd, sudo, etcd, kube-apiserver and kubelet.
//!
//! Each test needs root and what `.ci/tools` installs. `docs/testing.md` says what is real here and what is not.

mod harvester;
mod hetzner_k3s;
mod primitives;
mod rig;
mod ssh_k3s;
#[path = "../e2e/support/mod.rs"]
#[allow(dead_code, unused_imports, reason = "the end-to-end tests use the rest")]
mod support;
