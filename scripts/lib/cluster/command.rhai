// Commands on a node that do no harm when run twice.

// Runs it as root, and again if the connection breaks. A command can outlive its connection, so the lock makes
// each attempt wait for the one before.
fn repeatable(node, argv, options) {
    // The folder keeps other users from holding the lock.
    let locked = `mkdir -p -m 700 /run/khost && exec flock -o -w 600 /run/khost/command.lock "$@"`;
    ssh_exec(node, ["sh", "-c", locked, "khost"] + argv, options + #{ sudo: true, repeatable: true })
}
