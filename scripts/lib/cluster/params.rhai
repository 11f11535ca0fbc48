// The parameters that every cluster flow takes.

fn name() {
    #{ name: "name", type: "text", "default": "khost", names_deployment: true,
       doc: "The name of the cluster and of its deployment." }
}

fn labels_and_taints() {
    [
        #{ name: "labels", type: "map", values: #{ type: "text" }, "default": #{}, doc: "Node labels." },
        #{ name: "taints", type: "list", items: #{ type: "text" }, "default": [],
           doc: "Node taints, each as key=value:Effect or key:Effect." },
    ]
}

fn sources(name, doc) {
    let template = #{ type: "record", fields: [
        #{ name: "template", type: "path", required: true, doc: "Path or URL of a Jinja template." },
        #{ name: "values", type: "map", "default": #{}, doc: "Its variables." },
    ] };
    #{ name: name, type: "list", items: #{ either: [#{ type: "path" }, template] }, "default": [], doc: doc }
}

fn release_sources() {
    [
        #{ name: "airgap", type: "path", example: "./release",
           doc: "A local folder with the release's files, its sha256sum file and install.sh. Hosts then download nothing." },
        #{ name: "mirror", type: "text", example: "https://mirror.example.com/releases",
           doc: "A URL with a folder of those same files for each version, in place of GitHub." },
    ]
}

fn workloads() {
    [
        sources("manifests", "Files, folders, URLs and templates (*.j2) to apply. What is taken out is deleted."),
        #{ name: "manifest_values", type: "map", "default": #{}, doc: "Variables for all templates, besides `name`." },
        #{ name: "prune_protected", type: "list", items: #{ type: "text" }, "default": [],
           doc: "Namespaces, claims and CRDs that may be deleted once out of the manifests, as Kind/name." },
    ]
}

fn nodes() {
    [
        #{ name: "cluster_cidr", type: "text", "default": "10.42.0.0/16", doc: "The pod range. Each node takes a /24." },
        #{ name: "service_cidr", type: "text", "default": "10.43.0.0/16", doc: "The service range." },
        #{ name: "tls_names", type: "list", items: #{ type: "text" }, "default": [],
           doc: "More names and addresses for the API's certificate." },
        #{ name: "packages", type: "list", items: #{ type: "text" }, "default": [], doc: "Extra packages for every node." },
        #{ name: "server_config", type: "map", "default": #{}, doc: "Keys of config.yaml for servers." },
        #{ name: "agent_config", type: "map", "default": #{}, doc: "Keys of config.yaml for agents." },
        #{ name: "allow_unknown_config", type: "bool", "default": false,
           doc: "Pass on config keys that khost does not know, such as those of a newer release." },
        #{ name: "registries", type: "map", "default": #{}, doc: "The content of registries.yaml: `mirrors` and `configs`." },
    ]
}

fn operations() {
    let s3 = [
        #{ name: "endpoint", type: "text", required: true, doc: "The host of the S3 service." },
        #{ name: "bucket", type: "text", required: true, doc: "The bucket." },
        #{ name: "folder", type: "text", doc: "The folder in it. Unset: the cluster's name." },
        #{ name: "region", type: "text", doc: "The region." },
        #{ name: "access_key", type: "text", required: true, secret: true, doc: "The access key." },
        #{ name: "secret_key", type: "text", required: true, secret: true, doc: "The secret key." },
    ];
    [
        #{ name: "snapshots", type: "record", doc: "Scheduled etcd snapshots.", fields: [
            #{ name: "schedule", type: "text", example: "0 */6 * * *", doc: "In cron's form. Unset: every 12 hours." },
            #{ name: "retention", type: "integer", min: 1, example: 10, doc: "How many to keep. Unset: 5." },
            #{ name: "s3", type: "record", optional: true, fields: s3, doc: "Copy them here. Otherwise they die with their server." },
        ] },
        #{ name: "backup_file", type: "path", doc: "The file that `backup` writes and `restore` reads." },
        #{ name: "protect", type: "bool", "default": false,
           doc: "Refuse to destroy the cluster or to remove its servers, until a run sets this to false." },
        #{ name: "batch_size", type: "integer", min: 1, example: 2,
           doc: "How many agents restart or leave at once. Unset: a tenth of them, and at least one." },
        #{ name: "timeout", type: "integer", min: 1, "default": 600, doc: "Seconds to wait for one node, drain or add-on." },
    ]
}

fn common() {
    workloads() + nodes() + operations()
}
