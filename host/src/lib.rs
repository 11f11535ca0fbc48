//! tokio-util.
