// Files and systemd units on a host whose sudo asks for a password. The test provides `blob`.

let host = #{ address: "198.51.100.100", user: "careful", sudo_password: "open sesame" };

fn expect(actual, wanted) {
    if actual != wanted { fail(`expected ${wanted}, and got ${actual}`); }
}

fn expect_error(work, phrase) {
    try { work.call(); } catch (error) {
        if phrase in error.message { return; }
        throw error;
    }
    fail(`no error said "${phrase}"`);
}

fn write_unit(host, name, service) {
    let text = "[Install]\nWantedBy=multi-user.target\n[Service]\n" + service + "\n";
    ssh_write_file(host, `/etc/systemd/system/${name}.service`, text, #{ mode: "0644" });
}

fn announcing(word) {
    "Type=exec\nExecStart=sleep infinity\n" + `ExecStartPre=sh -c "echo ${word} >>/srv/data/starts"`
}

for changed in [true, false] {
    expect(ssh_upload(host, "blob", "/srv/data/blob", #{ mode: "0640" }).changed, changed);
    expect(ssh_fetch(host, "/srv/data/blob", "fetched").changed, changed);
    expect(ssh_write_file(host, "/srv/data/note", "open", #{ owner: "careful" }).changed, changed);
    write_unit(host, "steady", announcing("first"));
    expect(ssh_service(host, "steady", #{ state: "started", enabled: true }).changed, changed);
}
expect(ssh_exec(host, "id -un; cat", #{ sudo: true, stdin: "input" }).stdout, "root\ninput");
expect(ssh_packages(host, ["curl"]).changed, false);
expect_error(|| ssh_download(host, "https://github.com/k3s-io/k3s/releases/download/none/k3s", "/srv/none"), "404");

write_unit(host, "steady", announcing("second"));
ssh_service(host, "steady", #{ state: "restarted" });
ssh_service(host, "steady", #{ state: "stopped", enabled: false });
expect(ssh_service_status(host, "steady"), #{ installed: true, enabled: false, state: "inactive" });
expect(ssh_service_status(host, "absent"), #{ installed: false, enabled: false, state: "inactive" });

write_unit(host, "once", "Type=oneshot\nExecStart=touch /srv/data/once");
ssh_service(host, "once", #{ state: "started" });
expect(ssh_read_file(host, "/srv/data/once"), "");

// It lingers, since the journal cannot tell the unit of a process that is gone.
write_unit(host, "broken", "Type=notify\n" + `ExecStart=sh -c "echo last words; sleep 1; exit 3"`);
expect_error(|| ssh_service(host, "broken", #{ state: "started" }), "last words");
write_unit(host, "crashing", "Type=notify\nRestart=always\nExecStart=false\n[Unit]\nStartLimitIntervalSec=0");
expect_error(|| ssh_service(host, "crashing", #{ state: "started" }), "keeps failing");
ssh_service(host, "crashing", #{ state: "stopped" });
write_unit(host, "looping", "Type=notify\nRestart=always\nRestartSec=1h\nExecStart=false");
expect_error(|| ssh_service(host, "looping", #{ state: "started", timeout: 3 }), "looping");
expect(ssh_service(host, "looping", #{ state: "stopped" }).changed, true);

// A mended unit starts at once, not when its pause between restarts is over.
expect_error(|| ssh_service(host, "looping", #{ state: "started", timeout: 3 }), "looping");
write_unit(host, "looping", "ExecStart=sleep infinity");
ssh_service(host, "looping", #{ state: "restarted" });
