//! Local state: a deployment's secrets, and little else.
//!
//! ```text
//! $KHOST_HOME/deployments/<flow>/<name>/<id>/state.json   and files such as kubeconfig
//! $KHOST_HOME/locks/
//! $KHOST_HOME/operator
//! ```

mod deployment;
mod identity;
mod record;

pub use deployment::Deployment;
pub use identity::Identity;
pub use record::{Invocation, Record, Stored, stored_deployments, stored_of_flow};
