//! Waiting that shows what it waits for, and names the step when it gives up.

use std::time::Duration;

use anyhow::bail;
use clap::Args;
use tokio::time::{Instant, sleep, timeout_at};

use super::flags;
use crate::output;

/// A step that ends sooner is not worth a line.
const QUIET: Duration = Duration::from_secs(1);

#[derive(Args, Clone, Copy, Debug)]
pub struct Patience {
    /// How long to wait for each step
    #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = flags::duration)]
    timeout: Duration,
}

pub enum Progress<T> {
    Done(T),
    /// Not yet, for this reason.
    Pending(String),
}

impl Patience {
    /// Calls `probe` until it is done. Only an error that may pass, such as a lost connection, is
    /// waited out.
    pub async fn wait_for<T>(
        self,
        what: &str,
        mut probe: impl AsyncFnMut() -> anyhow::Result<Progress<T>>,
    ) -> anyhow::Result<T> {
        let started = Instant::now();
        let (mut state, mut shown) = ("the API server has not answered".to_owned(), String::new());
        loop {
            // Even with no patience left, the first probe gets its answer.
            let deadline = (started + self.timeout).max(Instant::now() + 5 * QUIET);
            match timeout_at(deadline, probe()).await {
                Ok(Ok(Progress::Done(value))) => return Ok(value),
                Ok(Ok(Progress::Pending(reason))) => state = reason,
                Ok(Err(error)) if may_pass(&error) => state = output::sentence(&error),
                Ok(Err(error)) => return Err(error),
                Err(_) => {}
            }
            let waited = started.elapsed();
            if waited >= QUIET && state != shown {
                output::progress(format_args!("  waiting for {what}: {state}"));
                shown.clone_from(&state);
            }
            if waited >= self.timeout {
                bail!("gave up after {} s of waiting for {what}: {state}", self.timeout.as_secs());
            }

            sleep((waited / 8).clamp(QUIET / 10, QUIET)).await;
        }
    }
}

fn may_pass(error: &anyhow::Error) -> bool {
    match error.downcast_ref() {
        Some(kube::Error::Api(status)) => status.code == 429 || status.code >= 500,
        Some(kube::Error::Service(_) | kube::Error::HyperError(_)) => true,
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use kube::core::Status;

    use super::*;

    const MINUTE: Patience = Patience { timeout: Duration::from_secs(60) };

    #[tokio::test(start_paused = true)]
    async fn giving_up_names_the_step_and_its_last_state() {
        let stuck = async || Ok(Progress::<()>::Pending("no address".into()));
        let error = MINUTE.wait_for("the gateway", stuck).await.unwrap_err();
        assert_eq!(error.to_string(), "gave up after 60 s of waiting for the gateway: no address");
    }

    #[tokio::test(start_paused = true)]
    async fn an_outage_is_waited_out_and_a_refusal_is_not() {
        let mut codes = [503, 429, 403, 503].into_iter();
        let failing = async || -> anyhow::Result<Progress<()>> {
            let status = Status::failure("no", "").with_code(codes.next().unwrap());
            Err(kube::Error::Api(status.boxed()).into())
        };
        MINUTE.wait_for("the link", failing).await.unwrap_err();
        assert_eq!(codes.collect::<Vec<_>>(), [503]);
    }
}
