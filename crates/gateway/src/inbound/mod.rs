//! The exporting half: decides what a peer opens, and connects it to a pod.

mod follow;
mod permit;

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use farside_catalog::{Catalog, Export};
use farside_model::catalog::PeerInfo;
use farside_tunnel::certs::Credentials;
use farside_tunnel::{
    Accepted, Destination, Handler, Local, Observer, Permit, Reason, Refusal, Target,
};
use futures::FutureExt;
use futures::future::{BoxFuture, ready};
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, watch};

use self::permit::{Decision, decide, refusal};
use crate::Options;
use crate::metrics::{Direction, Meters, Throttle};
use crate::pods::{Pods, describe};

/// Long enough for one lost SYN. The last pod, or the only one, gets longer.
const CONNECT_TIME: Duration = Duration::from_secs(2);
const LAST_CONNECT_TIME: Duration = Duration::from_secs(10);
/// A peer needs one. The rest is room for those that a partition has left behind.
const CATALOG_STREAMS_PER_PEER: usize = 32;
const CALLS_LOGGED: (u32, Duration) = (100, Duration::from_secs(1));

pub(crate) struct Inbound {
    catalog: Arc<Catalog>,
    pods: Arc<Pods>,
    meters: Arc<Meters>,
    leaf: watch::Receiver<Option<Credentials>>,
    cluster_domain: String,
    catalog_streams: Mutex<HashMap<Arc<str>, Arc<Semaphore>>>,
    call_log: Mutex<Throttle>,
    /// Catalogs are written there, away from the threads that carry connections.
    control: Handle,
}

impl Handler for Inbound {
    fn open(
        self: Arc<Self>,
        peer: Arc<str>,
        target: Target,
    ) -> BoxFuture<'static, Result<Accepted, Refusal>> {
        self.open_for(peer, target, None)
    }

    fn open_for(
        self: Arc<Self>,
        peer: Arc<str>,
        target: Target,
        client: Option<IpAddr>,
    ) -> BoxFuture<'static, Result<Accepted, Refusal>> {
        match target {
            Target::Connect(to) => {
                async move { self.connect(peer, to, client, false).await }.boxed()
            }
            Target::Probe(to) => self.probe(peer, to).boxed(),
            Target::Catalog => ready(self.stream_catalog(peer)).boxed(),
        }
    }

    fn permit(&self, peer: &Arc<str>, target: &Target) -> Box<dyn Permit> {
        let Target::Connect(to) = target else { return Box::new(()) };
        let (catalog, decided_at) = (Arc::clone(&self.catalog), self.catalog.withdrawals());
        let (destination, followed) = (to.clone(), follow::destinations(&catalog, peer, to));
        Box::new(Decision { catalog, peer: Arc::clone(peer), destination, followed, decided_at })
    }

    fn refused(&self, peer: Option<&str>, from: SocketAddr, refusal: &Refusal) {
        let meter = self.meters.of(Direction::Inbound, peer.unwrap_or(""), None);
        meter.refuse(refusal.reason.as_str(), from.ip().to_canonical(), refusal);
    }
}

impl Inbound {
    pub fn new(
        options: &Options,
        catalog: &Arc<Catalog>,
        pods: &Arc<Pods>,
        meters: &Arc<Meters>,
        leaf: watch::Receiver<Option<Credentials>>,
    ) -> Self {
        Self {
            catalog: Arc::clone(catalog),
            pods: Arc::clone(pods),
            meters: Arc::clone(meters),
            leaf,
            cluster_domain: options.cluster_domain.clone(),
            catalog_streams: Mutex::default(),
            call_log: Mutex::default(),
            control: Handle::current(),
        }
    }

    async fn probe(self: Arc<Self>, peer: Arc<str>, to: Destination) -> Result<Accepted, Refusal> {
        let answer = self.connect(Arc::clone(&peer), to.clone(), None, true).await;
        let outcome = answer.as_ref().map_or_else(|refusal| refusal.reason.as_str(), |_| "Reached");
        if let Some(unlogged) = self.meters.of(Direction::Inbound, &peer, None).probed(outcome) {
            let Destination { namespace, service, hostname, port, caller } = &to;
            let caller = describe(caller.as_ref());
            tracing::info!(
                target: "farside::access",
                %peer, %caller, namespace, service, hostname, port, outcome, unlogged, "probed"
            );
        }
        answer
    }

    async fn connect(
        &self,
        peer: Arc<str>,
        to: Destination,
        client: Option<IpAddr>,
        is_probe: bool,
    ) -> Result<Accepted, Refusal> {
        let export = self.catalog.export(&peer, &to.namespace, &to.service);
        let meter =
            self.meters.of(Direction::Inbound, &peer, export.as_ref().ok().map(|e| e.key()));
        let caller = to.caller.as_ref();
        // A trace is an operator's question, and no client was turned away.
        let refuse = |refusal: Refusal| {
            if !is_probe {
                meter.refuse(refusal.reason.as_str(), describe(caller), &refusal);
            }
            refusal
        };
        let denied = |denial| refuse(refusal(denial, &peer, &to));
        let export = export.map_err(denied)?;
        let turn = |export: &Export| {
            let turn = client.and_then(|client| export.turn_of(client));
            turn.unwrap_or_else(|| fastrand::usize(..))
        };
        let addresses = decide(&export, &peer, &to, turn(&export)).map_err(denied)?;
        let addresses =
            follow::to_pods(&self.catalog, &export, &peer, &to, addresses, turn).map_err(refuse)?;
        let overloaded = || Refusal::new(Reason::Overloaded, "the gateway is short of descriptors");
        let mut ticket = meter.admit().ok_or_else(|| refuse(overloaded()))?;
        let (socket, endpoint) = self.dial(&addresses, &to).await.map_err(refuse)?;

        let mut detail = String::new();
        if is_probe {
            let pod = to.hostname.as_deref().unwrap_or("a ready pod");
            detail = format!("{pod} accepts on port {}", endpoint.port());
        } else {
            ticket.opened();
            self.log_call(&peer, &to, endpoint, export.restricts_callers());
        }
        Ok(Accepted { local: Local::Tcp(socket), observer: Box::new(ticket), detail })
    }

    /// No message names an address: a peer is not told those.
    async fn dial(
        &self,
        addresses: &[SocketAddr],
        to: &Destination,
    ) -> Result<(TcpStream, SocketAddr), Refusal> {
        let mut failure = (Reason::NoEndpoints, String::new());
        for (tried, &address) in addresses.iter().enumerate() {
            if let Some(kind) = self.forbidden_kind(address) {
                failure = (Reason::ForbiddenEndpoint, format!("is {kind}"));
                continue;
            }
            let time = if tried + 1 < addresses.len() { CONNECT_TIME } else { LAST_CONNECT_TIME };
            let cause = match tokio::time::timeout(time, TcpStream::connect(address)).await {
                Ok(Ok(socket)) => return Ok((socket, address)),
                Ok(Err(error)) => error.to_string(),
                Err(_) => "no answer, as when a NetworkPolicy drops the gateway's packets".into(),
            };
            let cause = format!("cannot be reached on port {}: {cause}", address.port());
            failure = (Reason::PodUnreachable, cause);
        }
        let (reason, cause) = failure;
        let endpoint = to.hostname.as_deref().unwrap_or("the last endpoint tried");
        Err(Refusal::new(reason, format!("{endpoint} of {}/{} {cause}", to.namespace, to.service)))
    }

    /// A gateway pod, or a Service that leads to one, would be transit to a third cluster.
    fn forbidden_kind(&self, address: SocketAddr) -> Option<&'static str> {
        farside_catalog::forbidden_kind(address.ip())
            .or_else(|| self.pods.is_gateway(address.ip()).then_some("a gateway pod"))
            .or_else(|| self.catalog.is_service_address(address).then_some("a Service's address"))
    }

    fn log_call(&self, peer: &str, to: &Destination, endpoint: SocketAddr, restricted: bool) {
        let Destination { namespace, service, hostname, port, caller } = to;
        let caller = describe(caller.as_ref());
        let (lines, period) = CALLS_LOGGED;
        match restricted.then(|| self.call_log.lock().pass(lines, period)).flatten() {
            Some(unlogged) => tracing::info!(
                target: "farside::access",
                peer, %caller, namespace, service, hostname, port, %endpoint, unlogged, "admitted"
            ),
            None => tracing::debug!(
                target: "farside::access",
                peer, %caller, namespace, service, hostname, port, %endpoint, "admitted"
            ),
        }
    }

    /// The stream ends when our certificate changes, and the follower then learns its new expiry.
    fn stream_catalog(&self, peer: Arc<str>) -> Result<Accepted, Refusal> {
        let mut streams = self.catalog_streams.lock();
        let new = || Arc::new(Semaphore::new(CATALOG_STREAMS_PER_PEER));
        let slots = Arc::clone(streams.entry(Arc::clone(&peer)).or_insert_with(new));
        let slot = slots.try_acquire_owned().map_err(|_| {
            let refusal = Refusal::new(Reason::Overloaded, "too many catalog streams are open");
            let meter = self.meters.of(Direction::Inbound, &peer, None);
            meter.refuse(refusal.reason.as_str(), "its controller", &refusal);
            refusal
        })?;
        let mut leaf = self.leaf.clone();
        let expires = leaf.borrow_and_update().as_ref().map(Credentials::expires);
        let about_us = PeerInfo {
            cluster_domain: self.cluster_domain.clone(),
            version: farside_runtime::VERSION.to_owned(),
            clock_skew_ms: None,
            certificate_expiry: expires.and_then(|at| at.try_into().ok()),
        };
        let (ours, theirs) = tokio::io::duplex(64 << 10);
        let catalog = Arc::clone(&self.catalog);
        self.control.spawn(async move {
            let renewed = leaf.changed().map(drop);
            let sent = farside_catalog::stream::send(catalog, &peer, about_us, ours, renewed).await;
            tracing::debug!(%peer, error = ?sent.err(), "a catalog stream ended");
            drop(slot);
        });
        Ok(Accepted { local: Local::Pipe(theirs), observer: Box::new(()), detail: String::new() })
    }
}
