// Commands on a node that do no harm when run twice.

// Runs it as root, and again if the connection breaks. A command can outlive its connection, so the lock makes
// each attempt wait for the one before.
fn repeatable(node, argv, options) {
    ssh_exec(node, ["flock", "-o", "/run/khost-command.lock"] + argv, options + #{ sudo: true, repeatable: true })
}
