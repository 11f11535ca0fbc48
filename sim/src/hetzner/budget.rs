//! A project's rate limit: a bucket that refills steadily, on a clock that follows the latency scale.

use serde::{Deserialize, Serialize};

use crate::Options;
use crate::world::Millis;

#[derive(Default, Serialize, Deserialize)]
pub struct Budget {
    /// The part of the bucket that was empty at `as_of`, from 0 to 1.
    spent: f64,
    as_of: Millis,
}

/// What the `RateLimit-*` headers say.
pub struct Reading {
    pub granted: bool,
    pub limit: u64,
    pub remaining: u64,
    /// The Unix time of full recovery.
    pub reset: u64,
}

impl Budget {
    pub fn exhaust(&mut self, now: Millis) {
        *self = Self { spent: 1.0, as_of: now };
    }

    /// Takes one request from the bucket if there is one.
    pub fn draw(&mut self, options: &Options, now: Millis) -> Reading {
        let limit = f64::from(options.rate_budget.per_hour.get());
        let hour = 3_600_000.0 * options.latency.scale();
        let refilled = now.saturating_sub(self.as_of) as f64 / hour;
        // The margin keeps rounding from costing the last request of a bucket.
        let available = (1.0 - (self.spent - refilled).max(0.0)) * limit + 1e-9;
        let granted = available >= 1.0;
        let left = if granted { available - 1.0 } else { available };
        *self = Self { spent: 1.0 - left / limit, as_of: now };
        let reset = (now + (self.spent * hour) as Millis).div_ceil(1000);
        Reading { granted, limit: limit as u64, remaining: left as u64, reset }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_bucket_grants_its_size_then_one_request_a_scaled_second() {
        for (profile, second) in [("none", 1000), ("realistic:0.1", 100)] {
            let options = Options { latency: profile.parse().unwrap(), ..Options::default() };
            let mut budget = Budget::default();
            assert_eq!((0..4000).filter(|_| budget.draw(&options, 0).granted).count(), 3600);
            assert_eq!(budget.draw(&options, 0).reset, 3600 * second / 1000);
            assert!(!budget.draw(&options, second - 1).granted);
            assert!(budget.draw(&options, second).granted);
            assert_eq!(budget.draw(&options, 11 * second).remaining, 9);
        }
    }
}
