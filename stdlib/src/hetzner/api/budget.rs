//! The project's request budget, as far as the reply headers reveal it.

use std::time::Duration;

use http::HeaderMap;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

const SECONDS_PER_HOUR: f64 = 3600.0;
const USUAL_LIMIT: f64 = 3600.0;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Priority {
    Normal,
    /// Goes only when nothing else is waiting for the budget.
    Poll,
}

/// What a reply says about the budget.
#[derive(Clone, Copy)]
pub struct Reading {
    limit: f64,
    remaining: f64,
    /// Seconds until the bucket is full again, which is not when the next request may go.
    full_in: Option<f64>,
}

impl Reading {
    pub fn of(headers: &HeaderMap) -> Option<Self> {
        let number = |name| headers.get(name)?.to_str().ok()?.trim().parse::<u32>().ok().map(f64::from);
        let now = jiff::Timestamp::now().as_second() as f64;
        Some(Self {
            limit: number("ratelimit-limit").filter(|limit| *limit > 0.0)?,
            remaining: number("ratelimit-remaining")?,
            full_in: number("ratelimit-reset").map(|reset| reset - now).filter(|seconds| *seconds > 0.0),
        })
    }
}

/// An estimate of Hetzner's bucket, which other clients of the project draw on too.
struct Bucket {
    tokens: f64,
    limit: f64,
    per_second: f64,
    refilled: Instant,
    sent: u64,
    in_flight: u32,
}

impl Bucket {
    fn refill(&mut self) {
        let now = Instant::now();
        self.tokens = self.limit.min(self.tokens + (now - self.refilled).as_secs_f64() * self.per_second);
        self.refilled = now;
    }

    /// The request's number, or else how long until there is a token.
    fn take(&mut self) -> Result<u64, Duration> {
        self.refill();
        if self.tokens < 1.0 {
            return Err(Duration::from_secs_f64((1.0 - self.tokens) / self.per_second));
        }
        self.tokens -= 1.0;
        self.sent += 1;
        self.in_flight += 1;
        Ok(self.sent)
    }
}

pub struct Budget {
    bucket: Mutex<Bucket>,
    /// Held by whoever is next, so that requests go in order of arrival.
    line: tokio::sync::Mutex<()>,
}

/// Leave to send one request.
pub struct Ticket<'a> {
    budget: &'a Budget,
    number: u64,
}

impl Default for Budget {
    fn default() -> Self {
        let bucket = Bucket {
            tokens: USUAL_LIMIT,
            limit: USUAL_LIMIT,
            per_second: USUAL_LIMIT / SECONDS_PER_HOUR,
            refilled: Instant::now(),
            sent: 0,
            in_flight: 0,
        };
        Self { bucket: Mutex::new(bucket), line: tokio::sync::Mutex::default() }
    }
}

impl Budget {
    pub async fn ticket(&self, priority: Priority) -> Ticket<'_> {
        let mut place = match priority {
            Priority::Normal => Some(self.line.lock().await),
            Priority::Poll => None,
        };
        loop {
            if place.is_none() {
                place = self.line.try_lock().ok();
            }
            let taken = match place {
                Some(_) => self.bucket.lock().take(),
                None => Err(Duration::from_millis(50)),
            };
            match taken {
                Ok(number) => return Ticket { budget: self, number },
                Err(wait) => {
                    place.take_if(|_| priority == Priority::Poll);
                    // A reply may bring better news meanwhile.
                    sleep(wait.min(Duration::from_secs(1))).await;
                }
            }
        }
    }

    /// The least pause between polls: none while half the budget is left, rising to two refills.
    pub fn poll_pause(&self) -> Duration {
        let mut bucket = self.bucket.lock();
        bucket.refill();
        let scarcity = (1.0 - 2.0 * bucket.tokens / bucket.limit).clamp(0.0, 1.0);
        Duration::from_secs_f64(2.0 * scarcity / bucket.per_second)
    }
}

impl Ticket<'_> {
    pub fn settle(self, Reading { limit, remaining, full_in }: Reading) {
        let mut bucket = self.budget.bucket.lock();
        bucket.refill();
        bucket.limit = limit;
        let seen_rate = full_in.map_or(0.0, |seconds| (limit - remaining - 1.0) / (seconds + 1.0));
        bucket.per_second = seen_rate.max(limit / SECONDS_PER_HOUR);
        // Replies overtake each other, so only the one to the latest request may raise the estimate.
        bucket.tokens = match self.number == bucket.sent {
            true => (remaining - f64::from(bucket.in_flight - 1)).max(0.0),
            false => bucket.tokens.min(remaining),
        };
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        self.budget.bucket.lock().in_flight -= 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn budget_with(remaining: f64, full_in: f64) -> Budget {
        let budget = Budget::default();
        let reading = Reading { limit: 3600.0, remaining, full_in: Some(full_in) };
        budget.ticket(Priority::Normal).await.settle(reading);
        budget
    }

    #[tokio::test]
    async fn an_empty_bucket_waits_for_one_refill_and_not_for_the_reset() {
        let budget = budget_with(0.0, 3600.0).await;
        let wait = budget.bucket.lock().take().err().unwrap_or_default();
        assert!(wait <= Duration::from_secs(1), "{wait:?}");
    }

    #[tokio::test]
    async fn polls_slow_down_as_the_budget_shrinks() {
        assert_eq!(budget_with(3000.0, 600.0).await.poll_pause(), Duration::ZERO);
        let low = budget_with(900.0, 2700.0).await.poll_pause();
        assert!(Duration::ZERO < low && low < budget_with(0.0, 3600.0).await.poll_pause());
    }

    #[tokio::test]
    async fn writes_go_before_a_poll_that_came_first() {
        let budget = budget_with(0.0, 36.0).await;
        budget.bucket.lock().tokens = -20.0;
        let number = async |priority| budget.ticket(priority).await.number;
        let (poll, first, second) =
            tokio::join!(number(Priority::Poll), number(Priority::Normal), number(Priority::Normal));
        assert!(first < second && second < poll);
    }
}
