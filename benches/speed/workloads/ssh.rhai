let right = parallel(0..size, |n| {
    let host = `root@${cidr_host("10.1.0.0/16", n + 1)}`;
    ssh_facts(host);
    ssh_write_file(host, "/etc/motd", `host ${n}`);
    ssh_exec(host, ["cat", "/etc/motd"]).stdout == `host ${n}`
});
write_file("done", `${right.filter(|ok| ok).len()}`);
