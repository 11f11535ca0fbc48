let wall = create_firewall(#{ name: "web", rules: [#{ port: 443, source_ips: ["0.0.0.0/0"] }] });
parallel(0..size, |n| create_server(#{
    name: `s${n}`, server_type: "cx23", image: "ubuntu-24.04", location: "fsn1", firewalls: [wall],
}));
write_file("done", `${list_servers().len()}`);
