//! The command line.

use std::net::Ipv4Addr;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};
use khost_sim::{Fault, Latency};

/// Builds and operates Kubernetes clusters from Rhai and Lua scripts.
#[derive(Parser)]
#[command(name = "khost", version, after_help = "Try it with no account: khost run hetzner_k3s.rhai --sim")]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// Use the built-in simulator in place of the real world
    #[arg(long, global = true)]
    pub sim: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Make the world match a script
    Run(Converge),
    /// Show what `run` would change and what it costs, changing nothing
    Plan {
        #[command(flatten)]
        converge: Converge,
        /// Exit with 2 when there are changes, 0 when there are none, and 1 on an error
        #[arg(long)]
        detailed_exitcode: bool,
        /// Show what `destroy` would remove
        #[arg(long, conflicts_with_all = ["action", "prune"])]
        destroy: bool,
    },
    /// Remove everything that a script's deployment owns
    Destroy {
        /// A path, or the name of a bundled script
        script: String,
        #[command(flatten)]
        options: RunArgs,
    },
    /// Print a commented parameter file for a flow
    Init {
        /// A path, or the name of a bundled script
        script: String,
        /// Print the file's JSON Schema instead
        #[arg(long)]
        schema: bool,
    },
    /// List the bundled scripts, or copy one out to edit it
    Scripts {
        #[command(subcommand)]
        command: Option<Scripts>,
    },
    /// Show the reference of a primitive, module or bundled flow, or list the primitives
    Doc(Doc),
    /// Find mistakes in a script and its imports without running it
    Check {
        /// A path, or the name of a bundled script
        script: String,
    },
    /// Run the tests in *_test.rhai and *_test.lua files, each on a fresh simulator
    Test {
        /// A test file, or a folder to search
        #[arg(default_value = ".")]
        path: PathBuf,
        /// Run only the tests whose FILE::NAME holds this text
        #[arg(long, value_name = "TEXT")]
        filter: Option<String>,
    },
    /// Call primitives at a prompt
    Repl(Repl),
    /// Show a deployment's nodes, or list the deployments
    Status {
        /// The deployment, as NAME, FLOW/NAME or its id
        deployment: Option<String>,
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Print a deployment's kubeconfig
    Kubeconfig {
        /// The deployment, as NAME, FLOW/NAME or its id
        deployment: String,
        /// Add its contexts to your own kubeconfig, leaving the others as they are
        #[arg(long)]
        merge: bool,
    },
    /// Log in to a deployment's node, or run a command there
    Ssh {
        /// The deployment, as NAME, FLOW/NAME or its id
        deployment: String,
        /// The node's name or the end of it, such as workers-2; the first server when left out
        node: Option<String>,
        /// The command, after --
        #[arg(last = true)]
        command: Vec<String>,
    },
    /// Share a deployment's secrets as a file encrypted with age
    State {
        #[command(subcommand)]
        command: State,
    },
    /// Print a script that makes a shell complete khost's commands and options
    Completions { shell: clap_complete::Shell },
    /// Serve, show or reset the simulated world
    Sim {
        #[command(subcommand)]
        command: Sim,
    },
}

#[derive(Args)]
pub struct Converge {
    /// A path, or the name of a bundled script
    pub script: String,
    /// One of the flow's functions, such as backup; `run` when left out
    pub action: Option<String>,
    /// Remove what the deployment owns but the script no longer declares
    #[arg(long)]
    pub prune: bool,
    #[command(flatten)]
    pub options: RunArgs,
}

#[derive(Args, Default)]
pub struct RunArgs {
    /// A parameter file: YAML, JSON or .tfvars; later ones override earlier ones
    #[arg(short = 'f', long = "file", value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// One parameter, which overrides the files
    #[arg(long = "set", value_name = "KEY=VALUE")]
    pub sets: Vec<String>,
    /// Agree to deletions without being asked; it lifts no protection
    #[arg(short, long)]
    pub yes: bool,
    /// Delete data volumes too, which `destroy` and --prune otherwise keep
    #[arg(long)]
    pub delete_volumes: bool,
    /// Print the result as one JSON object; a script's `print` moves to stderr
    #[arg(long)]
    pub json: bool,
    /// Write a timeline of the run, for Perfetto
    #[arg(long, value_name = "FILE")]
    pub trace: Option<PathBuf>,
    /// With --sim, how long things take: none, realistic or realistic:SCALE
    #[arg(long, value_name = "PROFILE")]
    pub latency: Option<String>,
    /// Parameters that a test gives as data. They override all others.
    #[arg(skip)]
    pub values: serde_json::Map<String, serde_json::Value>,
}

#[derive(Args)]
#[group(multiple = false)]
pub struct Doc {
    pub name: Option<String>,
    /// Print the whole reference as Markdown
    #[arg(long)]
    pub markdown: bool,
    /// Print definitions for an editor's language server
    #[arg(long, value_name = "LANGUAGE")]
    pub definitions: Option<Language>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Language {
    Rhai,
    Lua,
}

#[derive(Args)]
pub struct Repl {
    /// Attach to this deployment, as NAME, FLOW/NAME or its id
    pub deployment: Option<String>,
    /// Use Lua in place of Rhai
    #[arg(long)]
    pub lua: bool,
    /// Show changes without making them
    #[arg(long)]
    pub plan: bool,
    /// Agree to deletions without being asked; it lifts no protection
    #[arg(short, long)]
    pub yes: bool,
}

#[derive(Subcommand)]
pub enum Scripts {
    /// Copy a bundled script and the modules that it imports into a folder
    Eject {
        name: String,
        #[arg(default_value = ".")]
        folder: PathBuf,
    },
}

#[derive(Subcommand)]
pub enum State {
    /// Encrypt a deployment's local state for recipients, or else with a passphrase (KHOST_PASSPHRASE, or typed)
    Export {
        /// The deployment, as NAME, FLOW/NAME or its id
        deployment: String,
        /// An age public key (age1...) that can open the file
        #[arg(short, long = "recipient", value_name = "KEY")]
        recipients: Vec<String>,
        /// A file of such keys, one a line
        #[arg(short = 'R', long = "recipients-file", value_name = "FILE")]
        recipient_files: Vec<PathBuf>,
        /// Where to write it, in place of stdout
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Add an exported deployment to the local state
    Import {
        file: PathBuf,
        /// A file of age private keys, as age-keygen writes it
        #[arg(short, long = "identity", value_name = "FILE")]
        identities: Vec<PathBuf>,
        /// Let the file win where the local secrets differ; those are set aside, not deleted
        #[arg(long)]
        replace: bool,
    },
}

#[derive(Subcommand)]
pub enum Sim {
    /// Serve the world until stopped; the first line printed holds the variables that point a client at it
    Serve(Serve),
    /// Print the world
    Show {
        /// Print all of it, as JSON
        #[arg(long)]
        json: bool,
    },
    /// Empty the world, and forget the simulated deployments
    Reset,
    /// Stand in for helm
    #[command(hide = true)]
    Helm {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
}

#[derive(Args)]
pub struct Serve {
    /// How long things take: none, realistic or realistic:SCALE, then any ,NAME=DURATION
    #[arg(long, value_name = "PROFILE", default_value = "none")]
    pub latency: Latency,
    /// A fault to inject, such as fail=503,service=hetzner,count=2
    #[arg(long = "fault", value_name = "FAULT")]
    pub faults: Vec<Fault>,
    /// The operator's address; without it, any firewall rule for a port admits the operator
    #[arg(long, value_name = "ADDRESS")]
    pub caller_ip: Option<Ipv4Addr>,
    /// The most servers that the project may have
    #[arg(long, value_name = "COUNT")]
    pub server_limit: Option<usize>,
    /// A server type with no capacity in a location
    #[arg(long, value_name = "TYPE@LOCATION", value_parser = type_and_location)]
    pub sold_out: Vec<(String, String)>,
    /// Start with the API's request budget used up
    #[arg(long)]
    pub empty_budget: bool,
    /// Stop when the last client leaves, as the server behind --sim does
    #[arg(long, hide = true)]
    pub while_used: bool,
}

fn type_and_location(text: &str) -> Result<(String, String), &'static str> {
    let (server_type, location) = text.split_once('@').ok_or("expected TYPE@LOCATION, such as cx23@fsn1")?;
    Ok((server_type.to_owned(), location.to_owned()))
}
