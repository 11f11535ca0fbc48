//! Questions about the world that `khost sim show --json` prints.

use serde_json::Value;

const CLOUD_KINDS: [&str; 10] = [
    "servers",
    "networks",
    "firewalls",
    "ssh_keys",
    "placement_groups",
    "load_balancers",
    "volumes",
    "primary_ips",
    "floating_ips",
    "images",
];

pub struct World(pub Value);

fn sorted_names(items: &Value) -> Vec<String> {
    let name = |item: &Value| {
        item.as_str().or(item["name"].as_str()).or(item["description"].as_str()).unwrap().to_owned()
    };
    let mut names: Vec<String> = items.as_array().unwrap().iter().map(name).collect();
    names.sort();
    names
}

#[track_caller]
fn named<'a>(items: &'a Value, name: &str) -> &'a Value {
    items
        .as_array()
        .unwrap()
        .iter()
        .find(|item| item["name"] == name)
        .unwrap_or_else(|| panic!("there is no {name}"))
}

impl World {
    pub fn list(&self, kind: &str) -> &[Value] {
        self.0[kind].as_array().unwrap()
    }

    pub fn names(&self, kind: &str) -> Vec<String> {
        sorted_names(&self.0[kind])
    }

    #[track_caller]
    pub fn server(&self, name: &str) -> &Value {
        named(&self.0["servers"], name)
    }

    /// Everything in the cloud project and on Harvester, each as `servers/web-1`.
    pub fn resources(&self) -> Vec<String> {
        let label = |it: &Value| {
            format!("{}/{}", it["kind"].as_str().unwrap(), it["metadata"]["name"].as_str().unwrap())
        };
        CLOUD_KINDS
            .iter()
            .flat_map(|kind| self.names(kind).into_iter().map(move |name| format!("{kind}/{name}")))
            .chain(self.list("harvester").iter().map(label))
            .collect()
    }

    /// The cluster, of which there must be exactly one.
    #[track_caller]
    pub fn cluster(&self) -> &Value {
        assert_eq!(self.list("clusters").len(), 1, "{:#}", self.0["clusters"]);
        &self.list("clusters")[0]
    }

    #[track_caller]
    pub fn node(&self, name: &str) -> &Value {
        named(&self.cluster()["nodes"], name)
    }

    pub fn has_object(&self, object: &str) -> bool {
        self.cluster()["objects"].as_array().unwrap().iter().any(|listed| listed == object)
    }

    /// Asserts that exactly these nodes are registered, all in service, and that etcd has this many members.
    #[track_caller]
    pub fn assert_healthy(&self, nodes: &[&str], members: usize) {
        let cluster = self.cluster();
        assert_eq!(sorted_names(&cluster["nodes"]), nodes);
        for name in nodes {
            let node = self.node(name);
            assert!(node["ready"] == true && node["unschedulable"] != true, "{node}");
        }
        assert_eq!(cluster["etcd_members"].as_array().unwrap().len(), members, "{}", cluster["etcd_members"]);
        assert_eq!(self.list("not_simulated"), [Value::Null; 0]);
    }

    pub fn writes(&self) -> Vec<String> {
        let line = |entry: &Value| {
            ["service", "host", "method", "target"].map(|key| entry[key].as_str().unwrap_or("-")).join(" ")
        };
        self.list("log").iter().filter(|entry| entry["write"] == true).map(line).collect()
    }
}
