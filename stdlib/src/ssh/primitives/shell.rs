//! A login on the user's own terminal.

use std::io::{self, IsTerminal, Write};
use std::sync::Arc;
use std::thread::JoinHandle;

use bytes::Bytes;
use futures::{StreamExt, stream};
use khost_host::{Call, Error, Primitive, Registry, Result};
use rustix::termios::{self, OptionalActions, SpecialCodeIndex, Termios};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

use crate::command::Command;
use crate::ssh::client::{Broken, Input, Piece};
use crate::ssh::{Host, Ssh};

pub(super) fn register(registry: &mut Registry, ssh: &Arc<Ssh>) {
    registry.add(
        Primitive::write("ssh_shell", "Logs in to a host on your terminal, and returns the exit status.")
            .positional(&["host", "command"])
            .example(r#"ssh_shell("root@192.0.2.10", "true")"#)
            .runs_with(ssh, |ssh, call, Shell { host, command }| async move {
                command.iter().try_for_each(|command| command.check(&call))?;
                ssh.shell(&call, &host, command.as_ref().map(Command::line).as_deref()).await
            }),
    );
}

#[derive(Deserialize, JsonSchema)]
struct Shell {
    /// `[user@]address[:port]`, an alias from ~/.ssh/config, a host map, or a server.
    host: Host,
    /// Text for the login shell, or a list of words, to run in place of a prompt.
    command: Option<Command>,
}

impl Ssh {
    /// Joins this process's standard streams to a login shell or a command, and gives its exit status.
    pub async fn shell(self: &Arc<Self>, call: &Call, host: &Host, command: Option<&str>) -> Result<u32> {
        call.upkeep().ok_or_else(|| Error::deferred(format!("log in to {host}")))?;
        let broken = |broken| match broken {
            Broken::Failed(error) => error,
            Broken::Lost | Broken::Unsent => Error::unreachable(format!("the connection to {host} was lost")),
        };
        // A server whose cloud-init failed is just the one that somebody needs to look at.
        let connection = self.remote(call, host)?.unsettled().connect().await?;
        let session = connection.session(true).await.map_err(broken)?;
        let writer = session.writer.clone();

        // Redirected output should stay as the command wrote it, which a remote terminal would not allow.
        let has_terminal = io::stdin().is_terminal() && (command.is_none() || io::stdout().is_terminal());
        let mut resizes = signal(SignalKind::window_change()).map_err(local)?;
        if has_terminal {
            let ((columns, rows), kind) = (window_size(), self.env.get("TERM").unwrap_or("xterm"));
            writer
                .request_pty(false, kind, columns, rows, 0, 0, &[])
                .await
                .map_err(|_| broken(Broken::Lost))?;
        }
        let (_keyboard, input) = Keyboard::open(has_terminal).map_err(local)?;
        let mut show = |piece| match piece {
            Piece::Stdout(data) => {
                io::stdout().write_all(&data).and_then(|()| io::stdout().flush()).map_err(local)
            }
            Piece::Stderr(data) => io::stderr().write_all(&data).map_err(local),
        };
        let mut running = std::pin::pin!(session.run(command, input, &mut show));
        loop {
            tokio::select! {
                outcome = &mut running => return outcome.map_err(broken),
                Some(()) = resizes.recv(), if has_terminal => {
                    let (columns, rows) = window_size();
                    drop(writer.window_change(columns, rows, 0, 0).await);
                }
            }
        }
    }
}

fn local(cause: io::Error) -> Error {
    Error::failed(format!("cannot use the terminal: {cause}"))
}

fn window_size() -> (u32, u32) {
    termios::tcgetwinsize(io::stdin()).map_or((80, 24), |size| (size.ws_col.into(), size.ws_row.into()))
}

/// Reads standard input, and leaves a terminal as it found it.
struct Keyboard {
    raw: Option<(Termios, JoinHandle<()>)>,
    /// The reader goes on for as long as it shares this.
    wanted: Option<Arc<()>>,
}

impl Keyboard {
    fn open(raw: bool) -> io::Result<(Self, Input)> {
        let before = raw.then(|| termios::tcgetattr(io::stdin())).transpose()?;
        if let Some(mut mode) = before.clone() {
            mode.make_raw();
            // Reads give up after a tenth of a second, so that the reader can end without taking a key
            // that was meant for whatever comes next.
            mode.special_codes[SpecialCodeIndex::VMIN] = 0;
            mode.special_codes[SpecialCodeIndex::VTIME] = 1;
            termios::tcsetattr(io::stdin(), OptionalActions::Drain, &mode)?;
        }
        let (sender, mut receiver) = mpsc::channel(4);
        let wanted = Arc::new(());
        let still_wanted = Arc::downgrade(&wanted);
        let reader = std::thread::spawn(move || {
            let mut buffer = vec![0; 32 << 10];
            while still_wanted.strong_count() > 0 {
                match rustix::io::retry_on_intr(|| rustix::io::read(io::stdin(), &mut buffer[..])) {
                    Ok(0) if raw => {}
                    Ok(count @ 1..)
                        if sender.blocking_send(Ok(Bytes::copy_from_slice(&buffer[..count]))).is_ok() => {}
                    _ => break,
                }
            }
        });
        let input = stream::poll_fn(move |context| receiver.poll_recv(context)).boxed();
        Ok((Self { raw: before.map(|before| (before, reader)), wanted: Some(wanted) }, input))
    }
}

impl Drop for Keyboard {
    fn drop(&mut self) {
        self.wanted = None;
        if let Some((before, reader)) = self.raw.take() {
            drop(reader.join());
            // Nothing can be done about a terminal that is gone.
            let _ = termios::tcsetattr(io::stdin(), OptionalActions::Drain, &before);
        }
    }
}
