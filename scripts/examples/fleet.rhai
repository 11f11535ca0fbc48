// One line about each host: khost run examples/fleet.rhai --set 'hosts=[root@192.0.2.10, root@192.0.2.11]'

fn params() {
    [#{ name: "hosts", type: "list", items: #{ type: "text" }, required: true, doc: "The hosts, as ssh takes them." }]
}

fn run(p) {
    let report = parallel(p.hosts, |host| {
        try {
            let facts = ssh_facts(host);
            return `${host}: ${facts.hostname}, ${facts.os} ${facts.os_version}, ${facts.arch}`;
        } catch (error) {
            return `${host}: ${error.message}`;
        }
    });
    for line in report { print(line); }
}
