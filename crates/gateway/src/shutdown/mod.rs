//! Stopping: leave the slices, let kube-proxy catch up, drain, and reset what is left.

mod cause;
mod schedule;

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

pub(crate) use self::cause::Fleet;
use self::schedule::{Schedule, Step};
use crate::Gateway;
use crate::metrics::Direction;
use crate::watches::Progress;

const POLL: Duration = Duration::from_millis(100);
/// kube-proxy counts as caught up once it has sent us no client for this long.
const QUIET: Duration = Duration::from_secs(5);
/// With no route ports, only the gateway's own Service has to change.
const QUIET_WITHOUT_ROUTES: Duration = Duration::from_secs(2);
/// For the resets to go out: the end of the process would close sockets as if all were well.
const RESET_TIME: Duration = Duration::from_secs(2);

pub(crate) async fn run(
    gateway: &Gateway,
    progress: &Progress,
    drain: Duration,
    eviction_drain: Duration,
) {
    progress.signalled.store(true, Relaxed);
    let schedule = &mut Schedule::new(drain, eviction_drain, Instant::now());
    tracing::info!("stopping; serving until no slice sends this pod new clients");
    take_step(Step::Unlisting, schedule, progress, unlisted(gateway, progress)).await;
    let quiet = if has_routes(gateway).await { QUIET } else { QUIET_WITHOUT_ROUTES };
    take_step(Step::CatchingUp, schedule, progress, no_new_clients(gateway, quiet)).await;

    // Route ports stay open: a straggler is better served for a while than refused.
    tracing::info!("draining");
    progress.draining.store(true, Relaxed);
    let drained = async {
        tokio::join!(no_clients(gateway), gateway.server.drain(drain));
        gateway.outbound.links.finish().await;
    };
    take_step(Step::Draining, schedule, progress, drained).await;

    let (_, reset) = gateway.meters.totals(Direction::Outbound);
    gateway.outbound.links.close();
    let resets = async { tokio::join!(no_clients(gateway), gateway.server.drain(Duration::ZERO)) };
    let _ = timeout(RESET_TIME, resets).await;
    tracing::info!(reset, "stopped");
}

/// Does `work` until it is done, or until the schedule has no more time for it.
async fn take_step(
    step: Step,
    schedule: &mut Schedule,
    progress: &Progress,
    work: impl Future<Output = ()>,
) {
    let began = Instant::now();
    let mut is_over = || {
        let (fleet, now) = (progress.fleet.lock(), Instant::now());
        schedule.observe(fleet.cause(), fleet.grace(), now);
        schedule.is_over(step, began, now)
    };
    let mut work = std::pin::pin!(work);
    while !is_over() {
        if timeout(POLL, &mut work).await.is_ok() {
            return;
        }
    }
    tracing::info!(?step, "out of time");
}

async fn unlisted(gateway: &Gateway, progress: &Progress) {
    while has_routes(gateway).await && !progress.fleet.lock().is_unlisted() {
        sleep(POLL).await;
    }
}

async fn has_routes(gateway: &Gateway) -> bool {
    !gateway.outbound.links.is_empty() && gateway.routes.counts().await != (0, 0)
}

async fn no_new_clients(gateway: &Gateway, quiet: Duration) {
    let admitted = || gateway.meters.totals(Direction::Outbound).0;
    let (mut seen, mut since) = (admitted(), Instant::now());
    while since.elapsed() < quiet {
        sleep(POLL).await;
        if admitted() != seen {
            (seen, since) = (admitted(), Instant::now());
        }
    }
}

async fn no_clients(gateway: &Gateway) {
    while gateway.meters.totals(Direction::Outbound).1 > 0 {
        sleep(POLL).await;
    }
}
