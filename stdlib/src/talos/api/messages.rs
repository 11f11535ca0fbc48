//! The fields of Talos's messages that khost uses. A reply's other fields are skipped.

use prost::Message;

/// What holds the reply of each unary call to the machine service.
#[derive(Message)]
#[prost(skip_debug)]
pub struct Replies<M: Message + Default> {
    #[prost(message, repeated, tag = "1")]
    pub messages: Vec<M>,
}

#[derive(Message)]
pub struct Nothing {}

/// A piece of a stream.
#[derive(Message)]
pub struct Chunk {
    #[prost(bytes = "bytes", tag = "2")]
    pub bytes: bytes::Bytes,
}

/// Any message of which only a first field with text matters.
#[derive(Message)]
pub struct Text {
    #[prost(string, tag = "1")]
    pub text: String,
}

#[derive(Message)]
pub struct Version {
    /// Its first field is the tag.
    #[prost(message, required, tag = "2")]
    pub release: Text,
    /// Its first field is the name.
    #[prost(message, required, tag = "3")]
    pub platform: Text,
}

#[derive(Message)]
pub struct Apply {
    #[prost(string, tag = "1")]
    pub data: String,
    #[prost(int32, tag = "4")]
    pub mode: i32,
    #[prost(bool, tag = "5")]
    pub dry_run: bool,
}

impl Apply {
    pub const REBOOT: i32 = 0;
    pub const AUTO: i32 = 1;
    pub const NO_REBOOT: i32 = 2;
}

#[derive(Message)]
pub struct Applied {
    #[prost(string, repeated, tag = "2")]
    pub warnings: Vec<String>,
    #[prost(int32, tag = "3")]
    pub mode: i32,
}

#[derive(Message)]
pub struct Bootstrap {
    #[prost(bool, tag = "1")]
    pub recover_etcd: bool,
}

#[derive(Message)]
pub struct Services {
    #[prost(message, repeated, tag = "2")]
    pub services: Vec<Service>,
}

#[derive(Message)]
pub struct Service {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(string, tag = "2")]
    pub state: String,
    #[prost(message, required, tag = "4")]
    pub health: Health,
}

#[derive(Message)]
pub struct Health {
    #[prost(bool, tag = "2")]
    pub healthy: bool,
    #[prost(string, tag = "3")]
    pub last_message: String,
}

#[derive(Message)]
pub struct Members {
    #[prost(message, repeated, tag = "3")]
    pub members: Vec<Member>,
}

#[derive(Message)]
pub struct Member {
    #[prost(uint64, tag = "2")]
    pub id: u64,
    #[prost(string, tag = "3")]
    pub hostname: String,
    #[prost(string, repeated, tag = "4")]
    pub peer_urls: Vec<String>,
    #[prost(bool, tag = "6")]
    pub is_learner: bool,
}

#[derive(Message)]
pub struct RemoveMember {
    #[prost(uint64, tag = "1")]
    pub member_id: u64,
}

#[derive(Message)]
pub struct Reset {
    #[prost(bool, tag = "1")]
    pub graceful: bool,
    #[prost(bool, tag = "2")]
    pub reboot: bool,
    #[prost(message, repeated, tag = "3")]
    pub partitions: Vec<Partition>,
}

#[derive(Message)]
pub struct Partition {
    #[prost(string, tag = "1")]
    pub label: String,
    #[prost(bool, tag = "2")]
    pub wipe: bool,
}

#[derive(Message)]
pub struct Upgrade {
    #[prost(string, tag = "1")]
    pub image: String,
    #[prost(bool, tag = "2")]
    pub preserve: bool,
}

#[derive(Message)]
pub struct GetResource {
    #[prost(string, tag = "1")]
    pub namespace: String,
    #[prost(string, tag = "2")]
    pub kind: String,
    #[prost(string, tag = "3")]
    pub id: String,
}

#[derive(Message)]
pub struct FoundConfig {
    #[prost(message, required, tag = "1")]
    pub resource: ConfigResource,
}

#[derive(Message)]
pub struct ConfigResource {
    #[prost(message, required, tag = "2")]
    pub spec: ConfigSpec,
}

#[derive(Message)]
pub struct ConfigSpec {
    /// Declared as bytes, which hold a message whose first field is the YAML.
    #[prost(message, required, tag = "1")]
    pub encoded: Text,
}
