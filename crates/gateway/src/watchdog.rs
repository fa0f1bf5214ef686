//! Has the kernel kill a gateway that has frozen, so that its connections end instead of hanging.
//!
//! The kubelet does not probe a terminating pod for liveness, and a drain can last an hour. The
//! first process of a PID namespace ignores the signal, so the pod shares its namespace.

use std::convert::Infallible;
use std::time::Duration;

use nix::sys::signal::{SigEvent, SigevNotify, Signal};
use nix::sys::timer::{Expiration, Timer, TimerSetTimeFlags};
use nix::time::ClockId;
use tokio::runtime::Handle;

/// Far longer than a busy node keeps a process from running.
const FROZEN_AFTER: Duration = Duration::from_secs(30);
const BEAT: Duration = Duration::from_secs(1);

/// Puts the kill off for as long as both this thread and `carrier` run their tasks.
pub(crate) async fn run(carrier: &Handle) -> Infallible {
    if std::process::id() == 1 {
        tracing::warn!("a frozen gateway cannot end itself: the pod lacks shareProcessNamespace");
    }
    let Err(error) = keep_putting_off(carrier).await;
    tracing::warn!(%error, "a frozen gateway cannot end itself: the kernel gives no timer");
    std::future::pending().await
}

async fn keep_putting_off(carrier: &Handle) -> nix::Result<Infallible> {
    let kill = SigEvent::new(SigevNotify::SigevSignal { signal: Signal::SIGKILL, si_value: 0 });
    let mut timer = Timer::new(ClockId::CLOCK_MONOTONIC, kill)?;
    loop {
        timer.set(Expiration::OneShot(FROZEN_AFTER.into()), TimerSetTimeFlags::empty())?;
        tokio::time::sleep(BEAT).await;
        let _ = carrier.spawn(async {}).await;
    }
}
