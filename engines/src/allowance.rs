//! The limits on a value that leaves a script.

use khost_host::yaml::MAX_NODES;
use khost_host::{Error, Result};

use crate::run::{DEEPEST_VALUE, too_deep_value};

const MOST_TEXT_BYTES: usize = 256 << 20;

/// What a conversion has made so far. A script shares the parts of a value and plain data does not, so a small
/// value may stand for more data than any memory holds.
#[derive(Default)]
pub struct Allowance {
    values: usize,
    text_bytes: usize,
}

impl Allowance {
    pub fn value(&mut self, depth: usize) -> Result<()> {
        self.values += 1;
        if depth > DEEPEST_VALUE {
            Err(too_deep_value())
        } else if self.values > MAX_NODES {
            Err(Error::invalid(format!("the data is over the limit of {MAX_NODES} values")))
        } else {
            Ok(())
        }
    }

    pub fn text(&mut self, text: &str) -> Result<String> {
        self.text_bytes += text.len();
        if self.text_bytes > MOST_TEXT_BYTES {
            return Err(Error::invalid(format!(
                "the data is over the limit of {} MiB",
                MOST_TEXT_BYTES >> 20
            )));
        }
        Ok(text.to_owned())
    }
}
