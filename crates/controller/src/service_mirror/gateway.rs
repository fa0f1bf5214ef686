//! The remote gateway: where it is, and whether it answers.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::net::IpAddr;
use std::time::Duration;

use farside_linkerd::metrics::Metrics;
use farside_linkerd::target::Probe;
use farside_plan::linkerd::GatewayState;
use farside_runtime::admin;
use parking_lot::Mutex;
use tokio::net::{TcpStream, lookup_host};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

const LOOKUP_DEADLINE: Duration = Duration::from_secs(10);
/// While a name has no address or the gateway is down, since it may have moved.
const HURRIED_REFRESH: Duration = Duration::from_secs(5);

/// Keeps the state's addresses current. A name that fails to resolve keeps its last answer.
pub async fn resolve(
    hosts: &[String],
    period: Duration,
    state: &watch::Sender<GatewayState>,
    metrics: &Mutex<Metrics>,
) -> Infallible {
    let mut answers = BTreeMap::<&str, Vec<IpAddr>>::new();
    loop {
        let lookups = futures::future::join_all(hosts.iter().map(|host| lookup(host))).await;
        for (host, found) in hosts.iter().zip(lookups) {
            match found {
                Ok(addresses) => _ = answers.insert(host, addresses),
                Err(error) => tracing::warn!(host, %error, "a gateway's name does not resolve"),
            }
        }
        let addresses: BTreeSet<_> = answers.values().flatten().map(IpAddr::to_string).collect();
        metrics.lock().endpoint_repairs += 1;
        state.send_modify(|state| state.addresses = addresses);
        let mut seen = state.subscribe();
        let resolved = hosts.iter().all(|host| answers.contains_key(host.as_str()));
        let trouble = async {
            let _ = seen.wait_for(|state| !resolved || state.alive == Some(false)).await.map(drop);
            sleep(HURRIED_REFRESH).await;
        };
        let _ = timeout(period, trouble).await;
    }
}

async fn lookup(host: &str) -> std::io::Result<Vec<IpAddr>> {
    let found = timeout(LOOKUP_DEADLINE, lookup_host((host, 0))).await??;
    Ok(found.map(|address| address.ip()).collect())
}

/// Asks for the probe's path in plain HTTP: the pod's own sidecar adds mutual TLS.
pub async fn probe(
    service: &str,
    probe: &Probe,
    state: &watch::Sender<GatewayState>,
    metrics: &Mutex<Metrics>,
) -> Infallible {
    let authority = format!("{service}:{}", probe.port);
    let mut failures = 0_u32;
    metrics.lock().gateway.enabled = true;
    loop {
        let started = Instant::now();
        let ask = async {
            admin::fetch(TcpStream::connect(&authority).await?, &authority, &probe.path).await
        };
        let verdict =
            match timeout(probe.timeout, ask).await.unwrap_or_else(|late| Err(late.into())) {
                Ok(_) => {
                    failures = 0;
                    metrics.lock().probe_passed(started.elapsed());
                    Some(true)
                }
                Err(error) => {
                    failures = failures.saturating_add(1);
                    if failures <= probe.failure_threshold {
                        tracing::warn!(authority, %error, failures, "the gateway failed a probe");
                    }
                    let mut metrics = metrics.lock();
                    metrics.failed_probes += 1;
                    metrics.gateway.alive &= failures < probe.failure_threshold;
                    (failures >= probe.failure_threshold).then_some(false)
                }
            };
        if verdict.is_some() && verdict != state.borrow().alive {
            tracing::info!(alive = verdict, "the gateway's state changed");
            state.send_modify(|state| state.alive = verdict);
        }
        tokio::time::sleep_until(started + probe.period.mul_f64(1.0 + fastrand::f64() / 10.0))
            .await;
    }
}
