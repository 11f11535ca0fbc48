let secrets = talos_secrets();
let configs = parallel(0..size, |n| talos_machine_config(#{
    secrets: secrets, type: "worker", cluster_name: "c", endpoint: "https://10.0.1.100:6443", contract: "1.12",
    kubernetes_version: "1.34.3", patches: [#{ machine: #{ nodeLabels: #{ rack: `rack-${n}` } } }],
}));
write_file("done", `${configs.filter(|config, n| `rack-${n}` in config).len()}`);
