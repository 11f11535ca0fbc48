// The images in a machine config, and configs that hold some of them back.

// Where a config names each component's image.
const SECTIONS = #{
    apiServer: "cluster", controllerManager: "cluster", scheduler: "cluster", proxy: "cluster", kubelet: "machine", install: "machine",
};

fn images(text) {
    let main = from_yaml_all(text).find(|document| "kind" !in document);
    let sections = global::SECTIONS;
    let found = #{};
    for component in sections.keys() {
        let image = main.get(sections[component])?.get(component)?.get("image");
        if image != () { found[component] = image; }
    }
    found
}

// An image's `repository` and `tag`.
fn parts(image) {
    let found = matches(image ?? "", `^(.*?)(?::([^:/@]+))?(?:@.*)?$`);
    #{ repository: found[1], tag: found[2] }
}

// The node's config, with these images in place of the declared ones.
fn holding(cluster, node, images) {
    let sections = global::SECTIONS;
    let patch = #{ machine: #{}, cluster: #{} };
    for component in images.keys() {
        if node.role == "controlplane" || sections[component] == "machine" { patch[sections[component]][component] = #{ image: images[component] }; }
    }
    let config = cluster.config;
    config.call(node, if images.is_empty() { [] } else { [patch] })
}

// The node's config, with the images that it has for these components.
fn keeping(cluster, node, components) {
    let live = if node.config == () || components.is_empty() { #{} } else { images(node.config) };
    holding(cluster, node, live.filter(|component, image| component in components))
}

// The Kubernetes version of each control plane that has a config, oldest first.
fn api_versions(machines) {
    let versions = machines.filter(|node| node.role == "controlplane" && node.config != ()).map(|node| parts(images(node.config).get("apiServer")).tag);
    versions.retain(|version| version != "");
    versions.sort(|a, b| version_compare(a, b));
    versions
}

// Whether an API server has yet to reach the declared version, which no kubelet may get before them.
fn is_upgrading(cluster) {
    api_versions(cluster.nodes + cluster.surplus).some(|version| version_compare(version, cluster.kubernetes_version) < 0)
}

// What a new node starts with: the Kubernetes of the oldest control plane, if an upgrade is still to come.
fn first_images(cluster) {
    if !is_upgrading(cluster) { return #{}; }
    let machines = cluster.nodes + cluster.surplus;
    let oldest = api_versions(machines)[0];
    let model = machines.find(|node| node.role == "controlplane" && node.config != () && api_versions([node]) == [oldest]);
    images(model.config).filter(|component, image| component != "install")
}
