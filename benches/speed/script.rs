//! One job written in both languages, and the ways to run it.

use std::fmt;
use std::fs::File;

use tokio::process::Command;

use crate::support::Operator;

#[derive(Clone, Copy)]
pub enum Interface {
    Rhai,
    Lua,
    /// Rhai, piped to the prompt.
    Repl,
}

impl Interface {
    pub const ALL: [Self; 3] = [Self::Rhai, Self::Lua, Self::Repl];
}

impl fmt::Display for Interface {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Rhai => "Rhai",
            Self::Lua => "Lua",
            Self::Repl => "REPL",
        })
    }
}

#[derive(Clone, Copy)]
pub struct Script<'a> {
    pub rhai: &'a str,
    pub lua: &'a str,
}

impl Script<'_> {
    /// The script finds the size of its job in the variable `size`.
    pub fn command(&self, me: &Operator, interface: Interface, size: usize) -> Command {
        me.write("job.rhai", format!("let size = {size};\n{}\n", self.rhai));
        me.write("job.lua", format!("local size = {size}\n{}\n", self.lua));
        match interface {
            Interface::Rhai => me.command("run job.rhai --yes"),
            Interface::Lua => me.command("run job.lua --yes"),
            Interface::Repl => {
                let mut command = me.command("repl");
                command.stdin(File::open(me.path("job.rhai")).unwrap());
                command
            }
        }
    }
}

/// Lets an operator find the peers.
pub fn with_programs(mut me: Operator) -> Operator {
    me.env.insert("PATH".into(), std::env::var("PATH").unwrap());
    me.env.insert("LANG".into(), "C.UTF-8".into());
    me
}

/// An operator who reaches servers on loopback with no proxy, as the peers do.
pub fn direct_operator() -> Operator {
    let mut me = with_programs(Operator::new());
    me.env.remove("KHOST_PROXY");
    me
}

pub fn shell(me: &Operator, script: &str) -> Command {
    let mut command = me.program("sh");
    command.args(["-ec", script]);
    command
}
