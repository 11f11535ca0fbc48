//! Arranging the simulated world, and looking at it.

use khost_host::{Error, Primitive, Registry, Result};
use khost_sim::{Fault, Simulator, Stub, machine};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Access;

#[derive(Deserialize, JsonSchema)]
struct Nothing {}

#[derive(Deserialize, JsonSchema)]
struct StubCommand {
    /// The program and its arguments, joined by spaces. `*` matches anything.
    command: String,
    /// The node's name, which may hold `*` too. Unset, any node.
    host: Option<String>,
    /// Its standard output.
    #[serde(default)]
    stdout: String,
    /// Its standard error.
    #[serde(default)]
    stderr: String,
    /// Its exit status.
    #[serde(default)]
    status: u8,
}

#[derive(Deserialize, JsonSchema)]
struct InjectFault {
    /// The effect and its conditions, as `khost sim serve --fault` takes them.
    fault: String,
}

#[derive(Deserialize, JsonSchema)]
struct NodeFile {
    /// A server's name, or the address of a host of your own.
    node: String,
    /// The file's absolute path.
    path: String,
}

pub(super) fn register(registry: &mut Registry, access: &Access) {
    let stub = Primitive::read(
        "stub_command",
        "Sets what nodes answer to a command that they do not model. The newest stub that matches wins.",
    );
    let stub =
        stub.positional(&["command"]).example(r#"stub_command("nginx -v", #{ stderr: "nginx/1.24.0" })"#);
    registry.add(access.bind(stub, |simulator, StubCommand { command, host, stdout, stderr, status }| {
        simulator.configure(|options| options.stubs.push(Stub { command, host, stdout, stderr, status }));
        Ok(())
    }));

    let inject = Primitive::read(
        "inject_fault",
        "Adds a fault to the simulator, which counts operations from now on.",
    )
    .positional(&["fault"])
    .example(r#"inject_fault("fail=503,service=hetzner,count=2")"#);
    registry.add(access.bind(inject, |simulator, InjectFault { fault }| {
        simulator.inject(fault.parse::<Fault>().map_err(|cause| Error::invalid(cause.to_string()))?);
        Ok(())
    }));

    let clear =
        Primitive::read("clear_faults", "Removes all faults from the simulator.").example("clear_faults()");
    registry.add(access.bind(clear, |simulator, Nothing {}| {
        simulator.clear_faults();
        Ok(())
    }));

    let world = Primitive::read("sim_world", "The simulated world, as `khost sim show --json` prints it.")
        .example("assert_eq(sim_world().servers, [])");
    registry.add(access.bind(world, |simulator, Nothing {}| Ok(simulator.show())));

    let file = Primitive::read(
        "sim_file",
        "The text of a file on a simulated node, or nothing. It needs no login.",
    )
    .positional(&["node", "path"])
    .example(r#"ssh_write_file("root@192.0.2.10", "/etc/motd", "hi"); sim_file("192.0.2.10", "/etc/motd")"#);
    registry.add(access.bind(file, node_file));
}

impl Access {
    fn bind<I, O>(
        &self,
        declaration: khost_host::Declaration,
        act: fn(&Simulator, I) -> Result<O>,
    ) -> Primitive
    where
        I: DeserializeOwned + JsonSchema + 'static,
        O: Serialize + JsonSchema + Send + 'static,
    {
        let access = self.clone();
        declaration.computes(move |_, input| act(&access.bench()?.simulator, input))
    }
}

fn node_file(simulator: &Simulator, NodeFile { node, path }: NodeFile) -> Result<Option<String>> {
    simulator.handle().read(|world| {
        let found = machine::named(world, &node).and_then(|id| machine::get(world, id));
        let found = found.ok_or_else(|| Error::invalid(format!("there is no simulated node `{node}`")))?;
        Ok(found.read_text(&path))
    })
}
