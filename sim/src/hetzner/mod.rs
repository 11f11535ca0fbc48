//! The Hetzner Cloud API.

use serde::{Deserialize, Serialize};

use crate::World;

#[derive(Default, Serialize, Deserialize)]
pub struct Hetzner {}

#[derive(Debug, Serialize, Deserialize)]
pub enum Event {}

pub fn advance(_world: &mut World, event: Event) {
    match event {}
}

pub fn status_of(code: &str) -> Option<u16> {
    (code == "locked").then_some(423)
}
