//! Feeding a local program, and keeping what it prints.

use std::io;
use std::os::unix::process::ExitStatusExt;

use khost_host::files::MAX_TEXT_BYTES;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::Child;

pub struct Ended {
    pub stdout: String,
    pub stderr: String,
    /// Its exit status, or 128 plus the signal that ended it.
    pub status: i32,
}

pub async fn finish(child: &mut Child, input: &str) -> io::Result<Ended> {
    let stdin = child.stdin.take();
    let feed = async {
        if let Some(mut stdin) = stdin {
            // A program need not read its input.
            stdin.write_all(input.as_bytes()).await.ok();
        }
        Ok(())
    };
    let ((), stdout, stderr) = tokio::try_join!(feed, text(child.stdout.take()), text(child.stderr.take()))?;
    let status = child.wait().await?;
    Ok(Ended { stdout, stderr, status: status.code().unwrap_or(128 + status.signal().unwrap_or(0)) })
}

async fn text(stream: Option<impl AsyncRead + Unpin>) -> io::Result<String> {
    let mut bytes = Vec::new();
    if let Some(stream) = stream
        && stream.take(MAX_TEXT_BYTES + 1).read_to_end(&mut bytes).await? as u64 > MAX_TEXT_BYTES
    {
        return Err(io::Error::other(format!(
            "it printed more than the limit of {} MiB",
            MAX_TEXT_BYTES >> 20
        )));
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
