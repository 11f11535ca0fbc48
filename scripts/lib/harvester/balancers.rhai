// The VIPs, each a pool of one address and a load balancer.

private fn listeners(ports) {
    let names = ports.keys();
    names.map(|name| #{ name: name, port: ports[name] })
}

// Each has what `harvester_ip_pool` takes under `pool`, and what `harvester_load_balancer` takes under `balancer`.
fn wanted(p) {
    let ingress = #{ "ingress": 443, "ingress-http": 80 };
    let vips = [
        #{ stem: p.cluster_name, vip: p.control_plane.vip, role: "server", ports: ingress + #{ "k8s-api": 6443, "join": 9345 }, probe: 6443 },
        #{ stem: `${p.cluster_name}-worker`, vip: p.worker.vip, role: "agent", ports: ingress, probe: 443 },
    ];
    vips.filter(|entry| entry.vip != ()).map(|entry| #{
        pool: #{
            name: `${entry.stem}-pool`, start: entry.vip,
            subnet: p.control_plane.loadbalancer_subnet, gateway: p.control_plane.loadbalancer_gateway,
        },
        balancer: #{
            name: `${entry.stem}-lb`, namespace: p.cluster_namespace, ip_pool: `${entry.stem}-pool`,
            listeners: listeners(entry.ports), health_port: entry.probe, backends: #{ role: entry.role }, timeout: p.timeout,
        },
    })
}

// No backend passes its probe before a server is up, so only the end of a run has `await_api`.
fn ensure(p, await_api) {
    parallel(wanted(p), |entry| {
        harvester_ip_pool(entry.pool);
        harvester_load_balancer(entry.balancer + #{ await_backend: await_api && entry.balancer.backends.role == "server" });
    });
}
