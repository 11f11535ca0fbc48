// Where things are on a node.

fn etc(cluster) { `/etc/rancher/${cluster.distribution.name}` }
fn data(cluster) { `/var/lib/rancher/${cluster.distribution.name}` }

fn config(cluster) { `${etc(cluster)}/config.yaml` }
fn registries(cluster) { `${etc(cluster)}/registries.yaml` }
fn kubeconfig(cluster) { `${etc(cluster)}/${cluster.distribution.name}.yaml` }

// Settings that matter only for joining, so a change to them needs no restart.
fn joining(cluster) { `${etc(cluster)}/config.yaml.d/50-khost-join.yaml` }

// Says whose node this is, and what its running service was started with.
fn marker(cluster) { `${etc(cluster)}/khost.json` }

fn service_env(cluster) { `${etc(cluster)}/khost-service.env` }
fn unit_drop_in(cluster, role) { `/etc/systemd/system/${cluster.distribution.units[role]}.service.d/khost.conf` }

fn node_password() { "/etc/rancher/node/password" }

// The other distribution's data. The two share their ports and that password.
fn rival_data(cluster) { if cluster.distribution.name == "k3s" { "/var/lib/rancher/rke2/agent" } else { "/var/lib/rancher/k3s/agent" } }

fn server_data(cluster) { `${data(cluster)}/server` }
fn static_pods(cluster) { `${data(cluster)}/agent/pod-manifests` }
