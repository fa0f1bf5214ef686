//! Stopping: leave the slices, let kube-proxy catch up, drain, and reset what is left.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use crate::Gateway;
use crate::metrics::Direction;
use crate::watches::Progress;

const POLL: Duration = Duration::from_millis(100);
/// kube-proxy counts as caught up once it has sent us no client for this long.
const QUIET: Duration = Duration::from_secs(5);
/// With no route ports, only the gateway's own Service has to change.
const QUIET_WITHOUT_ROUTES: Duration = Duration::from_secs(2);
const MAX_CATCH_UP: Duration = Duration::from_secs(30);
/// For the resets to go out: the end of the process would close sockets as if all were well.
const RESET_TIME: Duration = Duration::from_secs(2);

pub(crate) async fn run(gateway: &Gateway, progress: &Progress, drain: Duration) {
    progress.signalled.store(true, Relaxed);
    tracing::info!("stopping; serving until the controller has taken this pod out of every slice");
    while has_routes(gateway).await && !progress.unlisted.load(Relaxed) {
        sleep(POLL).await;
    }
    let quiet = if has_routes(gateway).await { QUIET } else { QUIET_WITHOUT_ROUTES };
    let _ = timeout(MAX_CATCH_UP, no_new_clients(gateway, quiet)).await;

    // Route ports stay open: a straggler is better served for a while than refused.
    tracing::info!(seconds = drain.as_secs(), "draining");
    progress.draining.store(true, Relaxed);
    let started = Instant::now();
    let (_, ()) = tokio::join!(timeout(drain, no_clients(gateway)), gateway.server.drain(drain));
    let _ = timeout(drain.saturating_sub(started.elapsed()), gateway.outbound.links.finish()).await;
    let (_, reset) = gateway.meters.totals(Direction::Outbound);
    gateway.outbound.links.close();
    let _ = timeout(RESET_TIME, no_clients(gateway)).await;
    tracing::info!(reset, "stopped");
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
