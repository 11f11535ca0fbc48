//! The primitives, called through a dispatcher as scripts call them.

mod cidr;
mod cloudinit;
mod formats;
mod google;
mod hetzner;
mod http;
mod kube;
mod local_files;
mod net;
mod quote;
mod ssh;
pub mod support;
mod talos_config;
mod text;
