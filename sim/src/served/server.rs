//! Serving a world from its directory.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use aws_lc_rs::constant_time::verify_slices_are_equal;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::protocol::{self, Contact, Envelope, Marks, Remarks, Request, Welcome};
use super::store::{Store, write_private};
use super::{Access, PATIENCE, access};
use crate::listen::Listener;
use crate::world::random_token;
use crate::{Env, Error, Fault, Options, Sim, Simulator, simulator};

const LONGEST_REQUEST: u64 = 64 * 1024;
const SAVE_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lifetime {
    /// Until SIGINT, SIGTERM or SIGHUP.
    UntilSignal,
    /// Also ends when the last client leaves, or when none comes.
    UntilLastClient,
}

struct Server {
    store: Store,
    simulator: Mutex<Simulator>,
    secret: String,
    lifetime: Lifetime,
    leases: Mutex<Leases>,
    ending: CancellationToken,
}

#[derive(Default)]
struct Leases {
    open: usize,
    /// The last client to leave, which is waiting to hear that the world is saved.
    last: Option<TcpStream>,
}

/// Serves the world in `directory`, and saves it as it changes and at the end. `ready` is called once clients
/// can connect.
pub async fn serve(
    directory: &Path,
    options: Options,
    lifetime: Lifetime,
    ready: impl FnOnce(&Env),
) -> Result<(), Error> {
    let Access::Stored(store) = access(directory).await? else {
        // Two runs that start together each start a server, and need only one.
        return if lifetime == Lifetime::UntilLastClient {
            Ok(())
        } else {
            Err(Error::AlreadyServed(directory.into()))
        };
    };
    let [interrupt, terminate, hangup] =
        [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()]
            .map(|kind| signal(kind).map_err(|cause| Error::DidNotStart(cause.to_string())));
    let (mut interrupt, mut terminate, mut hangup) = (interrupt?, terminate?, hangup?);
    let (world, ports) = store.load()?;
    let simulator = Simulator::open(world, options, ports, &store.directory)?;
    let control = Listener::bind(0).map_err(Error::Listen)?;
    let (env, secret, contact_file) = (simulator.env(), random_token(), Contact::file(&store.directory));
    write_private(
        &contact_file,
        json!(Contact { port: control.port, secret: secret.clone(), process: std::process::id() })
            .to_string()
            .as_bytes(),
    )?;
    let server = Arc::new(Server {
        store,
        simulator: Mutex::new(simulator),
        secret,
        lifetime,
        leases: Mutex::default(),
        ending: CancellationToken::new(),
    });
    server.keep_saved();
    ready(&env);

    let mut conversations = JoinSet::new();
    let mut idle_check = tokio::time::interval_at(tokio::time::Instant::now() + PATIENCE, PATIENCE);
    loop {
        tokio::select! {
            stream = control.accept() => drop(conversations.spawn(server.clone().converse(stream))),
            Some(_) = conversations.join_next() => {}
            _ = idle_check.tick() => drop(server.end_if_unused(&server.leases.lock())),
            () = server.ending.cancelled() => break,
            _ = interrupt.recv() => break,
            _ = terminate.recv() => break,
            _ = hangup.recv() => break,
        }
    }
    drop(control);
    conversations.shutdown().await;
    server.sim().stop();
    std::fs::remove_file(contact_file).ok();
    let saved = server.store.save(&server.simulator.lock());
    let last_client = server.leases.lock().last.take();
    if let Some(mut stream) = last_client {
        protocol::send(&mut stream, &saved.as_ref().map_err(Error::to_string)).await.ok();
    }
    saved
}

impl Server {
    fn sim(&self) -> Sim {
        self.simulator.lock().handle().clone()
    }

    /// Saves after changes, less often as saving gets slower. A failure here shows when the last save fails too.
    fn keep_saved(self: &Arc<Self>) {
        let (server, sim) = (self.clone(), self.sim());
        sim.clone().spawn(async move {
            let mut took = Duration::ZERO;
            loop {
                sim.unsaved().await;
                tokio::time::sleep(SAVE_INTERVAL.max(took * 20)).await;
                let (server, started) = (server.clone(), Instant::now());
                tokio::task::spawn_blocking(move || server.store.save(&server.simulator.lock())).await.ok();
                took = started.elapsed();
            }
        });
    }

    /// Takes the locked leases, so that none is granted between the check and the decision.
    fn end_if_unused(&self, leases: &Leases) -> bool {
        let unused = self.lifetime == Lifetime::UntilLastClient && leases.open == 0;
        if unused {
            self.ending.cancel();
        }
        unused
    }

    async fn converse(self: Arc<Self>, mut stream: TcpStream) -> io::Result<()> {
        let Envelope { secret, request } = protocol::receive(&mut stream, LONGEST_REQUEST).await?;
        if verify_slices_are_equal(secret.as_bytes(), self.secret.as_bytes()).is_err() {
            return protocol::send(&mut stream, &Err::<(), _>("wrong secret")).await;
        }
        let sim = self.sim();
        let reply: Result<Value, String> = match request {
            Request::Lease => return self.lease(stream).await,
            Request::Ping => Ok(Value::Null),
            Request::Show => Ok(sim.read(simulator::show)),
            Request::Reset => self.reset().map(|()| Value::Null),
            Request::Inject(spec) => {
                let fault = spec.parse::<Fault>().map_err(|error| error.to_string());
                fault.map(|fault| self.simulator.lock().inject(fault)).map(Value::from)
            }
            Request::ClearFaults => {
                sim.clear_faults();
                Ok(Value::Null)
            }
            Request::Held => tokio::select! {
                biased;
                () = protocol::closed(&mut stream) => return Ok(()),
                operation = sim.held() => Ok(json!(operation)),
            },
            Request::Remarks(marks) => Ok(sim.read(|world| {
                json!(Remarks {
                    assumptions: world.assumptions.since(marks.assumptions),
                    not_simulated: world.not_simulated.since(marks.not_simulated),
                })
            })),
        };
        protocol::send(&mut stream, &reply).await
    }

    async fn lease(&self, mut stream: TcpStream) -> io::Result<()> {
        {
            let mut leases = self.leases.lock();
            if self.ending.is_cancelled() {
                return Ok(());
            }
            leases.open += 1;
        }
        let marks = self.sim().read(|world| Marks {
            assumptions: world.assumptions.mark(),
            not_simulated: world.not_simulated.mark(),
        });
        let welcome = Welcome { env: self.simulator.lock().env(), marks };
        protocol::send(&mut stream, &Ok::<_, ()>(welcome)).await.ok();
        protocol::closed(&mut stream).await;
        {
            let mut leases = self.leases.lock();
            leases.open -= 1;
            if self.end_if_unused(&leases) {
                leases.last = Some(stream);
                return Ok(());
            }
        }
        protocol::send(&mut stream, &Ok::<(), ()>(())).await
    }

    fn reset(self: &Arc<Self>) -> Result<(), String> {
        let leases = self.leases.lock();
        if leases.open > 0 {
            return Err("a run is using this world; let it finish first".into());
        }
        self.simulator.lock().reset();
        self.keep_saved();
        self.store.save(&self.simulator.lock()).map_err(|error| error.to_string())
    }
}
