// The firewall of all nodes. Hetzner does not filter the private network, so they need no rules for each other.

import "lib/hetzner/layout" as hetzner;

const APIS = [
    #{ parameter: "firewall_talos_api_source", port: "50000", name: "Talos API" },
    #{ parameter: "firewall_kube_api_source", port: "6443", name: "Kubernetes API" },
];

private fn key(rule) { `${rule.direction} ${rule.protocol} ${rule.port}` }

// The APIs whose rule no extra one replaces.
private fn built_in(p) {
    let replaced = p.extra_firewall_rules.map(|rule| key(rule));
    let apis = global::APIS;
    apis.filter(|api| `in tcp ${api.port}` !in replaced)
}

fn problems(p) {
    let problems = [];
    for api in built_in(p) {
        if p[api.parameter] != () {
            problems += hetzner::source_problems(api.parameter, p[api.parameter]);
        } else if !p.firewall_use_current_ip {
            problems.push(`${api.parameter}: nobody could reach the ${api.name}; set this or firewall_use_current_ip`);
        }
    }
    let keys = [];
    for (rule, index) in p.extra_firewall_rules {
        let path = `extra_firewall_rules[${index}]`;
        let lists = if rule.direction == "in" { ["source_ips", "destination_ips"] } else { ["destination_ips", "source_ips"] };
        problems += hetzner::source_problems(`${path}.${lists[0]}`, rule[lists[0]]);
        if !rule[lists[1]].is_empty() { problems.push(`${path}.${lists[1]}: an "${rule.direction}" rule has none`); }
        if (rule.protocol in ["tcp", "udp"]) != (matches(rule.port ?? "", `^(any|\d{1,5}(-\d{1,5})?)$`) != ()) {
            problems.push(`${path}.port: tcp and udp need a port, a range or "any", and other protocols take none`);
        }
        if key(rule) in keys { problems.push(`${path}: an earlier rule has this direction, protocol and port; join their addresses`); }
        keys.push(key(rule));
    }
    problems
}

private fn caller(p) {
    let addresses = [`${public_ip()}/32`];
    if !p.enable_ipv6 { return addresses; }
    // khost dials the nodes over IPv4, so a caller with no IPv6 loses nothing.
    try {
        let address = http_get("https://ipv6.icanhazip.com", #{ timeout: 3 }).body;
        address.trim();
        addresses.push(cidr_parse(address).cidr);
    } catch {}
    addresses
}

fn rules(p) {
    let apis = built_in(p);
    let caller = if apis.some(|api| p[api.parameter] == ()) { caller(p) };
    let rules = apis.map(|api| #{ direction: "in", protocol: "tcp", port: api.port, source_ips: p[api.parameter] ?? caller, description: api.name });
    if p.enable_kube_span && !p.extra_firewall_rules.some(|rule| key(rule) == "in udp 51820") {
        rules.push(#{
            direction: "in", protocol: "udp", port: "51820", source_ips: ["0.0.0.0/0", "::/0"],
            description: "KubeSpan, which authenticates its peers",
        });
    }
    rules + p.extra_firewall_rules
}

// Who may reach the Talos API.
fn operators(rules) {
    let sources = rules.find(|rule| key(rule) == "in tcp 50000")?.source_ips ?? [];
    sources.map(|source| cidr_parse(source).cidr)
}
