//! How long to wait before trying again.

use std::time::Duration;

use crate::channel::ChannelError;

const FIRST: Duration = Duration::from_millis(500);
const LONGEST: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Backoff {
    failures: u32,
}

impl Backoff {
    /// What the service asked for, or else a pause that doubles. It varies, so that queues do not retry in step.
    pub fn after(&mut self, error: &ChannelError) -> Duration {
        let doubled = FIRST.saturating_mul(1 << self.failures.min(16)).min(LONGEST);
        self.failures = self.failures.saturating_add(1);
        match error {
            ChannelError::Throttled(pause) => *pause,
            _ => doubled.mul_f64(rand::random_range(0.75..=1.0)),
        }
    }

    pub fn failures(&self) -> u32 {
        self.failures
    }
}

/// Tries `work` up to three times, for something that a person is waiting on.
pub async fn retrying<T, F: Future<Output = Result<T, ChannelError>>>(work: impl Fn() -> F) -> Result<T, ChannelError> {
    let mut backoff = Backoff::default();
    loop {
        match work().await {
            Err(error @ (ChannelError::Failed(_) | ChannelError::Throttled(_))) if backoff.failures < 2 => {
                tokio::time::sleep(backoff.after(&error)).await;
            }
            outcome => return outcome,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_grow_to_a_ceiling_and_obey_the_service() {
        let mut backoff = Backoff::default();
        let pauses: Vec<_> = (0..100).map(|_| backoff.after(&ChannelError::Failed(String::new()))).collect();
        assert!(pauses[0] <= FIRST && pauses[3] > FIRST * 4 && pauses[99] > LONGEST / 2 && pauses[99] <= LONGEST);
        assert_eq!(backoff.after(&ChannelError::Throttled(LONGEST * 2)), LONGEST * 2);
    }
}
