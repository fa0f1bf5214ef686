//! Waiting for conditions, and doing slow things side by side.

use std::fmt::Debug;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

/// Far more than anything needs, since a machine may be busy.
const PATIENCE: Duration = Duration::from_secs(120);

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// Makes every wait give up, so that a program that caught Ctrl-C gets to clean up.
pub fn interrupt() {
    INTERRUPTED.store(true, Ordering::Relaxed);
}

pub fn uninterrupted() -> Result<()> {
    ensure!(!INTERRUPTED.load(Ordering::Relaxed), "interrupted");
    Ok(())
}

/// Calls `probe` until it succeeds. Giving up reports `what` and the last error.
pub fn eventually<T>(what: &str, probe: impl FnMut() -> Result<T>) -> Result<T> {
    let chosen = std::env::var("E2E_PATIENCE").ok().and_then(|seconds| seconds.parse().ok());
    eventually_within(chosen.map_or(PATIENCE, Duration::from_secs), what, probe)
}

pub fn eventually_within<T>(
    limit: Duration,
    what: &str,
    mut probe: impl FnMut() -> Result<T>,
) -> Result<T> {
    let started = Instant::now();
    loop {
        uninterrupted()?;
        match probe() {
            Err(_) if started.elapsed() < limit => {}
            last => return last.with_context(|| format!("gave up after {limit:?} on: {what}")),
        }
        // Most probes start a process, which takes CPU from what is waited for.
        let pause = started.elapsed() / 4;
        thread::sleep(pause.clamp(Duration::from_millis(100), Duration::from_secs(1)));
    }
}

/// Calls `probe` until it gives `wanted`.
pub fn eventually_eq<T: PartialEq<W> + Debug, W: Debug>(
    what: &str,
    wanted: W,
    mut probe: impl FnMut() -> Result<T>,
) -> Result<()> {
    eventually(what, || {
        let found = probe()?;
        ensure!(found == wanted, "found {found:?}, not {wanted:?}");
        Ok(())
    })
}

/// Does `work` for all `items` at once, and gives the results in their order.
pub fn each<I: Send, T: Send>(
    items: impl IntoIterator<Item = I>,
    work: impl Fn(I) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    thread::scope(|scope| {
        let work = &work;
        let threads: Vec<_> = items.into_iter().map(|i| scope.spawn(move || work(i))).collect();
        let joined = threads.into_iter().map(|thread| thread.join());
        joined
            .map(|result| result.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    })
}
