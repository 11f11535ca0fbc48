//! File descriptors and redirection.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;

use super::super::content::{Collector, Content};
use super::super::fs::Errno;
use super::syntax::{Mode, Redirect};
use super::{Context, Flow, Shell};

#[derive(Default)]
pub struct Pipe {
    content: Content,
    consumed: usize,
    /// Whether the session's standard input may have more to add.
    fed_by_client: bool,
}

impl Pipe {
    /// Takes as many of the waiting bytes as `count` says.
    fn take(&mut self, count: impl FnOnce(&[u8]) -> usize) -> Result<Vec<u8>, Errno> {
        let waiting = &self.content.bytes()?[self.consumed..];
        let taken = waiting[..count(waiting).min(waiting.len())].to_vec();
        self.consumed += taken.len();
        Ok(taken)
    }
}

pub struct OpenFile {
    pub path: String,
    /// What there is to read; absent when the file is open for writing.
    unread: Option<Mutex<Pipe>>,
    /// What `flock` took, which is released with the last descriptor.
    pub lock: Mutex<Option<OwnedMutexGuard<()>>>,
}

#[derive(Clone)]
pub enum Stream {
    Null,
    Client { stderr: bool },
    Pipe(Arc<Mutex<Pipe>>),
    File(Arc<OpenFile>),
}

impl Stream {
    pub fn standard() -> BTreeMap<u8, Stream> {
        let input = Stream::Pipe(Arc::new(Mutex::new(Pipe { fed_by_client: true, ..Pipe::default() })));
        BTreeMap::from([
            (0, input),
            (1, Stream::Client { stderr: false }),
            (2, Stream::Client { stderr: true }),
        ])
    }

    pub fn pipe(content: Content) -> Stream {
        Stream::Pipe(Arc::new(Mutex::new(Pipe { content, ..Pipe::default() })))
    }

    fn file(path: String, content: Option<Content>) -> Stream {
        let unread = content.map(|content| Mutex::new(Pipe { content, ..Pipe::default() }));
        Stream::File(Arc::new(OpenFile { path, unread, lock: Mutex::default() }))
    }

    /// The pipe behind this stream, once it has something to read.
    async fn filled(&self, context: &dyn Context) -> Option<&Mutex<Pipe>> {
        let pipe = match self {
            Stream::Pipe(pipe) => pipe,
            Stream::File(file) => file.unread.as_ref()?,
            _ => return None,
        };
        loop {
            match &*pipe.lock() {
                state if state.content.size() > state.consumed as u64 => return Some(pipe),
                state if !state.fed_by_client => return None,
                _ => {}
            }
            let chunk = context.receive().await?;
            *pipe.lock() = Pipe { content: chunk.to_vec().into(), consumed: 0, fed_by_client: true };
        }
    }

    /// Reads to the end, or `limit` bytes.
    pub async fn read(&self, context: &dyn Context, limit: u64) -> Result<Content, Errno> {
        let mut collector = Collector::default();
        while collector.size < limit
            && let Some(pipe) = self.filled(context).await
        {
            let mut pipe = pipe.lock();
            if matches!(pipe.content, Content::Summary { size, .. } if size <= limit) {
                return Ok(std::mem::take(&mut pipe.content));
            }
            collector.push(&pipe.take(|_| usize::try_from(limit - collector.size).unwrap_or(usize::MAX))?);
        }
        Ok(collector.finish())
    }
}

impl Shell<'_> {
    pub async fn read_input(&self, limit: u64) -> Result<Content, Errno> {
        self.streams.get(&0).ok_or(Errno::Invalid)?.read(self.context, limit).await
    }

    /// The next line of standard input, with its newline if it has one.
    pub async fn read_line(&self) -> String {
        let mut line = Vec::new();
        let through_newline = |waiting: &[u8]| waiting.iter().take_while(|byte| **byte != b'\n').count() + 1;
        while !line.ends_with(b"\n")
            && let Some(pipe) = self.streams.get(&0).unwrap_or(&Stream::Null).filled(self.context).await
            && let Ok(more) = pipe.lock().take(through_newline)
        {
            line.extend(more);
        }
        String::from_utf8_lossy(&line).into_owned()
    }

    async fn try_write(&self, fd: u8, content: &Content) -> Flow<Result<(), Errno>> {
        Ok(match self.streams.get(&fd) {
            _ if content.size() == 0 => Ok(()),
            Some(Stream::Null) => Ok(()),
            Some(Stream::Client { stderr }) => match content.bytes() {
                Ok(bytes) => {
                    self.context.send(*stderr, bytes).await;
                    Ok(())
                }
                Err(error) => Err(error),
            },
            Some(Stream::Pipe(pipe)) => pipe.lock().content.append(content),
            Some(Stream::File(file)) if file.unread.is_none() => {
                // Permission was settled when the file was opened, perhaps by another user.
                let mut opener = Box::new(self.subshell());
                opener.actor = super::Actor::root();
                opener.system(|system| system.disk().write(&file.path, content, true).map(drop)).await?
            }
            _ => Err(Errno::Invalid),
        })
    }

    /// Writes to a descriptor, and gives the status of doing so.
    pub async fn write(&self, fd: u8, content: &Content) -> Flow {
        let Err(error) = self.try_write(fd, content).await? else { return Ok(0) };
        self.try_write(2, &format!("write error: {error}\n").into()).await?.ok();
        Ok(1)
    }

    pub async fn print(&self, text: impl Into<Content>) -> Flow {
        self.write(1, &text.into()).await
    }

    /// Applies a redirection, and says whether it worked.
    pub(super) async fn open(&mut self, redirect: &Redirect) -> Flow<bool> {
        let target = self.expand(redirect.target.get().unwrap_or(&Vec::new())).await?.text;
        let duplicate =
            |fd: Option<u8>| fd.and_then(|fd| self.streams.get(&fd)).cloned().ok_or(Errno::Invalid);
        let opened = match (redirect.mode, target.as_str()) {
            (Mode::Document, text) => Ok(Stream::pipe(text.into())),
            (Mode::Duplicate, "-") => {
                self.streams.remove(&redirect.fd);
                return Ok(true);
            }
            (Mode::Duplicate, fd) => duplicate(fd.parse().ok()),
            (_, "/dev/null") => Ok(Stream::Null),
            (_, "/dev/stdin") => duplicate(Some(0)),
            (_, "/dev/stdout") => duplicate(Some(1)),
            (_, "/dev/stderr") => duplicate(Some(2)),
            (mode, path) => self.open_file(path, mode).await?,
        };
        match opened {
            Ok(stream) => {
                self.streams.insert(redirect.fd, stream);
                Ok(true)
            }
            Err(error) => {
                let verb = if redirect.mode == Mode::Read { "open" } else { "create" };
                self.complain(2, &format!("sh: cannot {verb} {target}: {error}")).await.map(|_| false)
            }
        }
    }

    /// Opens a file for reading, making it if it is missing.
    pub async fn open_for_lock(&self, path: &str) -> Flow<Result<Stream, Errno>> {
        match self.open_file(path, Mode::Read).await? {
            Err(Errno::NotFound) => self.open_file(path, Mode::Append).await,
            opened => Ok(opened),
        }
    }

    async fn open_file(&self, path: &str, mode: Mode) -> Flow<Result<Stream, Errno>> {
        let opened = self.system(|system| {
            let canonical = system.fs().resolve(&self.actor, path, true)?;
            let content = match (mode, system.fs().read(&self.actor, path)) {
                (Mode::Read, Err(Errno::IsDirectory)) => Some(Content::default()),
                (Mode::Read, content) => Some(content?),
                (Mode::Write, Ok(_)) if self.flags.contains(&'C') => return Err(Errno::Exists),
                _ => system.disk().write(path, &Content::default(), mode == Mode::Append).map(|_| None)?,
            };
            Ok(Stream::file(canonical, content))
        });
        Ok(opened.await?)
    }
}
