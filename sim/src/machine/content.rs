//! What a file or a pipe holds.

use std::sync::Arc;

use aws_lc_rs::digest::{Context, SHA256, digest};
use data_encoding::{BASE64, HEXLOWER};
use serde::{Deserialize, Serialize};

use super::fs::Errno;

/// A stream longer than this is remembered by size and checksum only, so that uploading an image
/// tarball to every node costs neither memory nor time when the world is saved.
const KEPT_BYTES: usize = 8 << 20;

/// Bytes, or a summary of too many of them. Cheap to clone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(into = "Saved", try_from = "Saved")]
pub enum Content {
    Bytes(Arc<Vec<u8>>),
    Summary { size: u64, sha256: String },
}

impl Content {
    pub fn size(&self) -> u64 {
        match self {
            Content::Bytes(bytes) => bytes.len() as u64,
            Content::Summary { size, .. } => *size,
        }
    }

    pub fn sha256(&self) -> String {
        match self {
            Content::Bytes(bytes) => HEXLOWER.encode(digest(&SHA256, bytes).as_ref()),
            Content::Summary { sha256, .. } => sha256.clone(),
        }
    }

    pub fn bytes(&self) -> Result<&[u8], Errno> {
        match self {
            Content::Bytes(bytes) => Ok(bytes),
            Content::Summary { .. } => Err(Errno::NotKept),
        }
    }

    pub fn text(&self) -> Result<String, Errno> {
        Ok(String::from_utf8_lossy(self.bytes()?).into_owned())
    }

    pub fn append(&mut self, more: &Content) -> Result<(), Errno> {
        if self.size() == 0 {
            *self = more.clone();
        } else if more.size() > 0 {
            match self {
                Content::Bytes(bytes) if bytes.len() + more.bytes()?.len() <= 2 * KEPT_BYTES => {
                    Arc::make_mut(bytes).extend_from_slice(more.bytes()?);
                }
                _ => return Err(Errno::NotKept),
            }
        }
        Ok(())
    }
}

impl Default for Content {
    fn default() -> Self {
        Content::Bytes(Arc::default())
    }
}

impl From<Vec<u8>> for Content {
    fn from(bytes: Vec<u8>) -> Self {
        Content::Bytes(Arc::new(bytes))
    }
}

impl From<String> for Content {
    fn from(text: String) -> Self {
        text.into_bytes().into()
    }
}

impl From<&str> for Content {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

/// Gathers a stream of any length in bounded memory.
#[derive(Default)]
pub struct Collector {
    kept: Vec<u8>,
    hash: Option<Context>,
    pub size: u64,
}

impl Collector {
    pub fn push(&mut self, chunk: &[u8]) {
        self.size += chunk.len() as u64;
        self.kept.extend_from_slice(chunk);
        if self.size > KEPT_BYTES as u64 {
            self.hash.get_or_insert_with(|| Context::new(&SHA256)).update(&std::mem::take(&mut self.kept));
        }
    }

    pub fn finish(self) -> Content {
        match self.hash {
            None => self.kept.into(),
            Some(hash) => {
                Content::Summary { size: self.size, sha256: HEXLOWER.encode(hash.finish().as_ref()) }
            }
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Saved {
    Text(String),
    Base64(String),
    Summary { size: u64, sha256: String },
}

impl From<Content> for Saved {
    fn from(content: Content) -> Self {
        match content {
            Content::Bytes(bytes) => match str::from_utf8(&bytes) {
                Ok(text) => Saved::Text(text.to_owned()),
                Err(_) => Saved::Base64(BASE64.encode(&bytes)),
            },
            Content::Summary { size, sha256 } => Saved::Summary { size, sha256 },
        }
    }
}

impl TryFrom<Saved> for Content {
    type Error = data_encoding::DecodeError;

    fn try_from(saved: Saved) -> Result<Self, Self::Error> {
        Ok(match saved {
            Saved::Text(text) => text.into(),
            Saved::Base64(text) => BASE64.decode(text.as_bytes())?.into(),
            Saved::Summary { size, sha256 } => Content::Summary { size, sha256 },
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_stream_keeps_its_size_and_checksum_but_saves_small() {
        let bytes = vec![7; KEPT_BYTES + 100_000];
        let mut collector = Collector::default();
        bytes.chunks(32_768).for_each(|chunk| collector.push(chunk));
        let (summary, whole) = (collector.finish(), Content::from(bytes));
        assert_eq!((summary.size(), summary.sha256()), (whole.size(), whole.sha256()));
        assert!(serde_json::to_string(&summary).unwrap().len() < 200);
    }

    #[test]
    fn text_and_binary_survive_saving() {
        for content in [Content::from("grüß\n"), Content::from(vec![0, 255, 128])] {
            let saved = serde_json::to_string(&content).unwrap();
            assert_eq!(serde_json::from_str::<Content>(&saved).unwrap(), content);
        }
    }
}
