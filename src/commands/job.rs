//! A script with its parameters, bound to a dispatcher: what every command that runs one starts from.

use std::sync::Arc;

use khost_engines::{Origin, Script};
use khost_host::params::{Given, Resolved, Spec};
use khost_host::state::{Invocation, stored_of_flow};
use khost_host::{Dispatcher, Env, Error, Frontend, Identity, Mode, Registry, Result, RunOptions, Value};
use tokio::signal::unix::{SignalKind, signal};

use crate::cli::RunArgs;
use crate::world::World;
use crate::{bundle, terminal};

pub struct Job {
    pub script: Script,
    pub invocation: Invocation,
    params: Resolved,
    env: Env,
    registry: Arc<Registry>,
}

/// The parameters that a flow declares, if it does.
pub async fn declared_params(script: &Script, registry: &Arc<Registry>, env: &Env) -> Result<Option<Spec>> {
    script.params(registry.clone(), env.clone()).await?.map(Spec::parse).transpose()
}

impl Job {
    pub async fn from_arguments(world: &World, script: Script, arguments: &RunArgs) -> Result<Self> {
        let registry = world.registry()?;
        script.check(&registry)?;
        let spec = declared_params(&script, &registry, &world.env).await?;
        let mut given = Given::load(&arguments.files, &arguments.sets, spec.as_ref(), &world.env)?;
        given
            .empty_files
            .iter()
            .for_each(|name| terminal::note(format!("warning: {name} is empty, and sets no parameter")));
        khost_host::merge(&mut given.value, arguments.values.clone().into());
        let files = arguments.files.iter().filter_map(|file| std::path::absolute(file).ok()).collect();
        let source = match script.origin() {
            Origin::Bundled(name) => name.to_string(),
            Origin::File(path) => path.display().to_string(),
        };
        let invocation = Invocation { script: source, files, params: given.value.clone() };
        Self::new(world, script, invocation, resolve(spec, given)?)
    }

    /// The job as it was when it last changed its deployment.
    pub async fn from_invocation(world: &World, invocation: Invocation) -> Result<Self> {
        let registry = world.registry()?;
        let script = bundle::load_recorded(&invocation.script)?;
        let spec = declared_params(&script, &registry, &world.env).await?;
        let params = resolve(spec, Given::from_value(invocation.params.clone()))?;
        Self::new(world, script, invocation, params)
    }

    /// A parameter's variable wins over the process's, except in a simulated world, which ignores real credentials.
    fn new(world: &World, script: Script, invocation: Invocation, params: Resolved) -> Result<Self> {
        let variables = params.variables.iter().filter(|_| !world.simulated);
        let env = world.env.iter().chain(variables.map(|(name, value)| (&**name, &**value))).collect();
        Ok(Self { registry: Arc::new(khost_stdlib::registry(&env)?), script, invocation, params, env })
    }

    /// A forgotten `-f` takes the deployment's name with it, and would build a second one under the default name.
    pub fn refuse_forgotten_file(&self, world: &World, identity: &Identity) -> Result<()> {
        let mut given = self.invocation.params.as_object().into_iter().flat_map(|params| params.values());
        if !self.invocation.files.is_empty() || given.any(|value| value == identity.name()) {
            return Ok(());
        }
        let siblings = stored_of_flow(&world.state, identity.flow());
        if siblings.iter().any(|record| record.name == identity.name()) {
            return Ok(());
        }
        let made = siblings
            .iter()
            .find_map(|record| Some((&record.name, record.invocation.as_ref()?.files.first()?)));
        made.map_or(Ok(()), |(name, file)| {
            Err(Error::refused(format!(
                "deployment {name} was made from a parameter file, and none is given"
            ))
            .remedy(format!("add -f {}, or name another deployment with --set", file.display())))
        })
    }

    /// Options for a run that neither records its invocation nor deletes data.
    pub fn options(&self, world: &World, mode: Mode) -> Result<RunOptions> {
        Ok(RunOptions {
            mode,
            identity: Identity::new(self.script.stem(), self.params.deployment_name.as_deref())?,
            home: world.state.clone(),
            env: self.env.clone(),
            modules: Some(self.script.modules(&self.registry)),
            invocation: None,
            delete_data: false,
        })
    }

    pub fn dispatcher(&self, frontend: Arc<dyn Frontend>, options: RunOptions) -> Arc<Dispatcher> {
        let dispatcher = Dispatcher::new(self.registry.clone(), frontend, options);
        dispatcher.locate(&self.params.value);
        self.params.secrets.iter().for_each(|secret| dispatcher.redactor().add_all(secret));
        dispatcher
    }

    /// With their defaults filled in.
    pub fn params(&self) -> &Value {
        &self.params.value
    }

    pub fn has_action(&self, action: &str) -> bool {
        self.script.is_flow() && self.script.actions().contains(&action)
    }

    pub async fn call(&self, dispatcher: &Arc<Dispatcher>, action: Option<&str>) -> Result<Value> {
        self.script.run(dispatcher, action, self.params.value.clone()).await
    }
}

fn resolve(spec: Option<Spec>, given: Given) -> Result<Resolved> {
    match spec {
        Some(spec) => spec.resolve(&given),
        None => Ok(Resolved { value: given.value, ..Resolved::default() }),
    }
}

/// Does the work, then the dispatcher's clean-ups. A first Ctrl-C cancels the work, and a second exits at once.
pub async fn supervise<T>(dispatcher: &Arc<Dispatcher>, work: impl Future<Output = Result<T>>) -> Result<T> {
    let listen =
        |kind| signal(kind).map_err(|cause| Error::failed(format!("cannot listen for signals: {cause}")));
    let (mut interrupt, mut terminate) = (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
    let cancelling = dispatcher.clone();
    let watcher = tokio::spawn(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
        cancelling.cancel(Error::cancelled());
        interrupt.recv().await;
        std::process::exit(crate::INTERRUPTED.into());
    });
    let outcome = work.await;
    dispatcher.finish().await;
    watcher.abort();
    outcome.map_err(|error| dispatcher.redactor().error(error))
}
