//! Local state: a deployment's secrets, and little else.
//!
//! ```text
//! $KHOST_HOME/deployments/<flow>/<name>/<id>/state.json   and files such as kubeconfig
//! $KHOST_HOME/locks/
//! $KHOST_HOME/operator
//! $KHOST_HOME/replaced/                                   what an import has displaced
//! ```

mod deployment;
mod identity;
mod parcel;
mod record;

pub use deployment::Deployment;
pub use identity::Identity;
pub use parcel::{Imported, Parcel};
pub use record::{Invocation, Record, Stored, stored_deployments, stored_of_flow};
