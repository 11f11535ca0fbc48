// Two web servers behind a load balancer: khost run examples/web.rhai --sim

let net = create_network(#{ name: "web", ip_range: "10.0.0.0/16" });
// The load balancer reaches the servers over the private network, so only SSH is opened.
let firewall = create_firewall(#{ name: "web", rules: [#{ protocol: "tcp", port: "22", source_ips: [`${public_ip()}/32`] }] });
let init = render_cloudinit(#{ packages: ["nginx"] });

parallel(["web-1", "web-2"], |name| {
    let server = create_server(#{
        name: name, server_type: "cx23", image: "ubuntu-24.04", location: "fsn1",
        network: net, firewalls: [firewall], user_data: init, labels: #{ role: "web" },
    });
    ssh_write_file(server, "/var/www/html/index.html", `Hello from ${name}`, #{ mode: "0644" });
    ssh_service(server, "nginx", #{ state: "started", enabled: true });
});

let balancer = create_load_balancer(#{
    name: "web", load_balancer_type: "lb11", location: "fsn1", network: net,
    services: [#{ listen_port: 80, destination_port: 80 }], target_labels: #{ role: "web" },
});
output("url", `http://${balancer.ipv4}/`);
