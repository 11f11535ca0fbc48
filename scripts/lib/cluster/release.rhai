// Gets a release onto nodes: downloaded by each node, or uploaded from a local folder. Both are checksummed.

import "lib/cluster/command" as command;
import "lib/cluster/paths" as paths;

// The installer, and the checksums for these architectures.
fn find(cluster, arches, urls) {
    let names = ["install.sh"] + arches.map(|arch| `sha256sum-${arch}.txt`);
    let texts = parallel(names, |name| {
        if cluster.airgap != () {
            return read_file(`${cluster.airgap}/${name}`);
        }
        let url = if name == "install.sh" && cluster.mirror == () { urls.installer_url } else { `${urls.assets_url}/${name}` };
        try {
            return http_get(url).body;
        } catch (error) {
            if "answered 404" !in error.message { throw error; }
            fail(`${cluster.distribution.name} ${cluster.version} cannot be had: ${url} answers 404`,
                #{ remedy: "check the version against the project's releases" });
        }
    });
    let checksums = #{};
    for text in texts.extract(1) {
        for line in text.split("\n") {
            let found = matches(line, `^([0-9a-f]{64}) [ *](\S+)\s*$`);
            if found != () { checksums[found[2]] = found[1]; }
        }
    }
    #{ installer: texts[0], checksums: checksums, assets_url: urls.assets_url }
}

fn place(cluster, node, asset, path, mode) {
    let sha256 = cluster.release.checksums.get(asset);
    if sha256 == () {
        fail(`sha256sum-${node.seen.arch}.txt of ${cluster.version} does not list ${asset}`);
    }
    if cluster.airgap == () {
        ssh_download(node, `${cluster.release.assets_url}/${asset}`, path, #{ sha256: sha256, mode: mode });
    } else {
        ssh_upload(node, `${cluster.airgap}/${asset}`, path, #{ sha256: sha256, mode: mode });
    }
}

// The image archive is optional, since a private registry can serve the images.
fn place_images(cluster, node, stem) {
    let archive = [".tar.zst", ".tar.gz", ".tar"].map(|ending| stem + ending)
        .find(|name| file_exists(`${cluster.airgap}/${name}`));
    if archive != () {
        place(cluster, node, archive, `${paths::data(cluster)}/agent/images/${archive}`, "0644");
    }
}

fn version_of(node, program) {
    matches(ssh_exec(node, program + ["--version"], #{ read_only: true, repeatable: true, check: false }).stdout, `version (v\S+)`)?[1]
}

// A local folder holds whatever was put there, so its version is known only once a node has run it.
fn require_version(cluster, node, program) {
    if cluster.airgap == () || cluster.planning { return; }
    let version = version_of(node, program);
    if version != () && version != cluster.version {
        fail(`${cluster.airgap} holds ${version}, and the cluster is to run ${cluster.version}`,
            #{ remedy: `set ${cluster.distribution.name}_version to the version in that folder` });
    }
}

fn run_installer(cluster, node, variables) {
    let path = `${paths::data(cluster)}/khost/install.sh`;
    ssh_write_file(node, path, cluster.release.installer, #{ mode: "0700" });
    command::repeatable(node, ["sh", path], #{
        env: variables, timeout: cluster.timeout, label: `install ${cluster.distribution.name} ${cluster.version}`,
    });
}
