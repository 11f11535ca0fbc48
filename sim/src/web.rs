//! The simulated internet.

use crate::World;
use crate::door::Origin;

/// The body at `url`, or the HTTP status of the refusal.
pub fn get(_world: &mut World, _from: Origin, _url: &str) -> Result<Vec<u8>, u16> {
    Err(404)
}
