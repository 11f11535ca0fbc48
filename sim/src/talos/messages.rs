//! The fields of Talos's messages that the simulated node reads or writes.

use prost::Message;

macro_rules! messages {
    ($($name:ident { $($field:ident: $type:ty = ($($rule:tt)*),)* })*) => {
        $(#[derive(Message)]
        pub struct $name { $(#[prost($($rule)*)] pub $field: $type,)* })*
    };
}

messages! {
    Empty {}
    // An encoded message is the same on the wire as bytes that hold it.
    Envelope { messages: Vec<Vec<u8>> = (bytes = "vec", repeated, tag = "1"), }
    Data { bytes: Vec<u8> = (bytes = "vec", tag = "2"), }
    Text { text: String = (string, tag = "1"), }

    Version {
        version: Option<VersionInfo> = (message, optional, tag = "2"),
        platform: Option<Platform> = (message, optional, tag = "3"),
    }
    VersionInfo { tag: String = (string, tag = "1"), os: String = (string, tag = "5"), arch: String = (string, tag = "6"), }
    Platform { name: String = (string, tag = "1"), mode: String = (string, tag = "2"), }

    ApplyRequest {
        data: Vec<u8> = (bytes = "vec", tag = "1"),
        mode: i32 = (int32, tag = "4"),
        dry_run: bool = (bool, tag = "5"),
    }
    Applied { mode: i32 = (int32, tag = "3"), mode_details: String = (string, tag = "4"), }
    BootstrapRequest { recover_etcd: bool = (bool, tag = "1"), }

    Services { services: Vec<Service> = (message, repeated, tag = "2"), }
    Service {
        id: String = (string, tag = "1"),
        state: String = (string, tag = "2"),
        events: Option<Empty> = (message, optional, tag = "3"),
        health: Option<Health> = (message, optional, tag = "4"),
    }
    Health {
        unknown: bool = (bool, tag = "1"),
        healthy: bool = (bool, tag = "2"),
        last_change: Option<Empty> = (message, optional, tag = "4"),
    }

    Members { members: Vec<Member> = (message, repeated, tag = "3"), }
    Member {
        id: u64 = (uint64, tag = "2"),
        hostname: String = (string, tag = "3"),
        peer_urls: Vec<String> = (string, repeated, tag = "4"),
        is_learner: bool = (bool, tag = "6"),
    }
    RemoveMemberRequest { member_id: u64 = (uint64, tag = "1"), }

    ResetRequest {
        graceful: bool = (bool, tag = "1"),
        reboot: bool = (bool, tag = "2"),
        partitions: Vec<Partition> = (message, repeated, tag = "3"),
    }
    Partition { label: String = (string, tag = "1"), wipe: bool = (bool, tag = "2"), }
    UpgradeRequest {
        image: String = (string, tag = "1"),
        preserve: bool = (bool, tag = "2"),
        force: bool = (bool, tag = "4"),
    }

    ResourceRequest {
        namespace: String = (string, tag = "1"),
        kind: String = (string, tag = "2"),
        id: String = (string, tag = "3"),
    }
    ListRequest { kind: String = (string, tag = "2"), }
    Found { resource: Option<Resource> = (message, optional, tag = "1"), }
    Resource {
        metadata: Option<Metadata> = (message, optional, tag = "1"),
        spec: Option<Spec> = (message, optional, tag = "2"),
    }
    Metadata {
        namespace: String = (string, tag = "1"),
        kind: String = (string, tag = "2"),
        id: String = (string, tag = "3"),
        version: String = (string, tag = "4"),
        phase: String = (string, tag = "6"),
    }
    Spec { proto_spec: Vec<u8> = (bytes = "vec", tag = "1"), yaml_spec: String = (string, tag = "2"), }
    Definition {
        resource_type: String = (string, tag = "1"),
        display_type: String = (string, tag = "2"),
        default_namespace: String = (string, tag = "3"),
        all_aliases: Vec<String> = (string, repeated, tag = "5"),
    }
}
