// Servers whose user data takes each form. Those that boot write /root/proof.

let proof = "it's $me";
let command = `printf %s ${shell_quote([proof])} >/root/proof`;
let filler = "";
// It fits the limit of 32 KiB, but beside the host key only when compressed.
filler.pad(32500, "x");
let forms = #{
    config: render_cloudinit(#{ runcmd: [command] }),
    script: "#!/bin/sh\n" + command,
    large: render_cloudinit(#{ write_files: [#{ path: "/root/proof", content: proof + filler }] }),
    misspelt: "#cloud-config\nruncmds: [x]\n",
    failing: render_cloudinit(#{ runcmd: ["echo last words; false", "true"] }),
};
let names = forms.keys();
parallel(names, |name| {
    let problem = ();
    try {
        ssh_facts(create_server(#{ name: name, server_type: "cx23", location: "fsn1", image: "debian-13", user_data: forms[name] }));
    } catch (error) {
        if name != "failing" { throw error; }
        problem = error.message;
    }
    if name == "failing" && "last words" !in (problem ?? "") { fail(`the failed command is not reported: ${problem}`); }
});
