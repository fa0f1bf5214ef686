//! The exporter's side: accepts tunnels from granted peers, and asks a [`Handler`] about each stream.

mod handshakes;
mod peers;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use handshakes::{Handshakes, Place};
use parking_lot::Mutex;
use peers::Peers;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::certs::{Credentials, TrustRoots};
use crate::mux::{Acceptor, Admitted, Role};
use crate::tls::{self, Pinned, Session};
use crate::tunnel::{GIVE_UP, Setup, Tunnel};
use crate::{Budget, Local, Observer, Reason, Refusal, Target, wire};

/// After a failed accept, which mostly means that descriptors have run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(20);

pub trait Handler: Send + Sync + 'static {
    /// Decides on a stream, and connects it. The future runs on the tunnel's task, needs its own
    /// deadline, and is dropped if the opener gives up. A probe's socket is closed at once.
    fn open(
        self: Arc<Self>,
        peer: Arc<str>,
        target: Target,
    ) -> BoxFuture<'static, Result<Accepted, Refusal>>;

    /// Reports what was refused before it reached [`Self::open`]. `peer` is given only if it names a
    /// grant, so strangers cannot invent values for it.
    fn refused(&self, peer: Option<&str>, from: SocketAddr, refusal: &Refusal);
}

pub struct Accepted {
    pub local: Local,
    pub observer: Box<dyn Observer>,
    /// For a probe: the pod that answered.
    pub detail: String,
}

#[derive(Clone, Debug)]
pub struct Limits {
    pub handshake_time: Duration,
    /// In progress at once. One more displaces one from the address that has the most.
    pub handshakes: usize,
    pub tunnels_per_peer: usize,
    pub streams_per_peer: usize,
}

#[derive(Clone)]
pub struct Server(Arc<Shared>);

struct Shared {
    handler: Arc<dyn Handler>,
    budget: Budget,
    limits: Limits,
    /// Lets a client tell apart the processes behind one address.
    replica: String,
    credentials: Mutex<Option<Credentials>>,
    peers: Mutex<Peers>,
    handshakes: Arc<Handshakes>,
    draining: CancellationToken,
    tunnels: TaskTracker,
}

/// Admits the streams of one tunnel.
struct Gate {
    server: Arc<Shared>,
    peer: Arc<str>,
    from: SocketAddr,
    /// Weak, so that only streams count.
    streams: std::sync::Weak<()>,
}

impl Default for Limits {
    fn default() -> Self {
        let files = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
        let files = usize::try_from(files.unwrap_or(u64::MAX)).unwrap_or(usize::MAX);
        Self {
            handshake_time: Duration::from_secs(5),
            handshakes: (files / 8).clamp(1, 512),
            tunnels_per_peer: 512,
            streams_per_peer: (files / 2).min(50_000),
        }
    }
}

impl Server {
    pub fn new(handler: Arc<dyn Handler>, budget: &Budget, limits: Limits) -> Self {
        Self(Arc::new(Shared {
            handler,
            budget: budget.clone(),
            handshakes: Arc::new(Handshakes::new(limits.handshakes)),
            limits,
            replica: format!("{:016x}", fastrand::u64(..)),
            credentials: Mutex::default(),
            peers: Mutex::default(),
            draining: CancellationToken::new(),
            tunnels: TaskTracker::new(),
        }))
    }

    /// For new tunnels. None is accepted before the first call.
    pub fn set_credentials(&self, credentials: Credentials) {
        *self.0.credentials.lock() = Some(credentials);
    }

    /// The peers that have a grant. One that is left out loses its connections at once. A tunnel
    /// whose certificate the new roots do not vouch for keeps its streams, and gets no more.
    pub fn set_peers(&self, peers: BTreeMap<String, TrustRoots>) {
        self.0.peers.lock().replace(peers);
    }

    /// Accepts tunnels until [`Self::drain`] is called.
    pub async fn serve(&self, listener: TcpListener) {
        while let Some(accepted) = self.0.draining.run_until_cancelled(listener.accept()).await {
            match accepted {
                Ok((socket, from)) => {
                    let place = self.0.handshakes.enter(from.ip());
                    self.0.tunnels.spawn(self.0.clone().serve_one(socket, from, place));
                    // A flood gets one accept per turn of everything else.
                    tokio::task::yield_now().await;
                }
                Err(error) => {
                    tracing::debug!("cannot accept a tunnel: {error}");
                    self.0.handshakes.displace_surplus();
                    sleep(ACCEPT_PAUSE).await;
                }
            }
        }
    }

    /// Sends peers elsewhere and waits for their streams to end; resets those left after `limit`.
    pub async fn drain(&self, limit: Duration) {
        self.0.draining.cancel();
        self.0.peers.lock().retire_all();
        self.0.tunnels.close();
        if timeout(limit, self.0.tunnels.wait()).await.is_err() {
            self.set_peers(BTreeMap::new());
            self.0.tunnels.wait().await;
        }
    }
}

impl Shared {
    async fn serve_one(self: Arc<Self>, mut socket: TcpStream, from: SocketAddr, place: Place) {
        let verifier = Arc::new(Pinned::new(self.peers.lock().roots()));
        let refuse = |why: &Refusal| self.handler.refused(verifier.claimed_peer(), from, why);
        let handshake = Box::pin(self.shake_hands(&mut socket, &verifier, &place, &refuse));
        let session = tokio::select! {
            session = handshake => session,
            () = self.draining.cancelled() => None,
        };
        drop(place);
        let (Some(session), Some(peer)) = (session, verifier.claimed()) else { return };
        match self.admit(socket, from, peer, session) {
            Ok(tunnel) => Box::pin(tunnel.run()).await,
            Err(why) if why.reason == Reason::Draining => {}
            Err(why) => refuse(&why),
        }
    }

    async fn shake_hands(
        &self,
        socket: &mut TcpStream,
        verifier: &Arc<Pinned>,
        place: &Place,
        refuse: &(impl Fn(&Refusal) + Sync),
    ) -> Option<Session> {
        let mut refused = false;
        let handshake = async {
            // A load balancer's health check connects and leaves; that is no refusal.
            socket.peek(&mut [0]).await.ok().filter(|bytes| *bytes > 0)?;
            place.has_spoken();
            wire::configure(socket).ok()?;
            let config = tls::server_config(self.credentials.lock().as_ref()?, verifier.clone());
            let failure = match tls::accept(socket, config).await {
                Ok(session) => return Some(session),
                Err(failure) => failure,
            };
            refuse(&tls::explain_client_fault(&failure, verifier.claimed()));
            refused = true;
            // Closing with bytes unread would send a reset, which can overtake the alert.
            socket.shutdown().await.ok()?;
            let mut rest = tokio::io::AsyncReadExt::take(socket, 64 << 10);
            let _ = tokio::io::copy(&mut rest, &mut tokio::io::sink()).await;
            None
        };
        let why = tokio::select! {
            session = handshake => return session,
            () = sleep(self.limits.handshake_time) => {
                Refusal::new(Reason::Silent, "the client did not finish its TLS handshake in time")
            }
            () = place.displaced() => {
                Refusal::new(Reason::Overloaded, "too many TLS handshakes are in progress")
            }
        };
        if !refused {
            refuse(&why);
        }
        None
    }

    fn admit(
        self: &Arc<Self>,
        socket: TcpStream,
        from: SocketAddr,
        peer: &str,
        session: Session,
    ) -> Result<Tunnel, Refusal> {
        let Session { keys, chain, expires } = session;
        let mut peers = self.peers.lock();
        if self.draining.is_cancelled() {
            return Err(crate::tunnel::draining());
        }
        let entry = peers.admit(peer, &chain, self.limits.tunnels_per_peer)?;
        let streams = Arc::downgrade(&entry.streams);
        let gate = Gate { server: self.clone(), peer: peer.into(), from, streams };
        let (role, account) = (Role::Server(Box::new(gate)), self.budget.account(peer));
        let mut tunnel =
            Tunnel::new(Setup { socket, keys, expires, role, account, give_up_after: GIVE_UP });
        tunnel.greet(&self.replica);
        entry.add(tunnel.handle(), chain);
        Ok(tunnel)
    }
}

impl Acceptor for Gate {
    fn accept(&self, target: Result<Target, Refusal>) -> Result<Admitted, Refusal> {
        let (handler, limit) = (&self.server.handler, self.server.limits.streams_per_peer);
        let admit = |target: Target| {
            // A peer that is at its limit can still follow the catalog.
            let spare = if target == Target::Catalog { 16 } else { 0 };
            let has_room = self.streams.strong_count() <= limit.saturating_add(spare);
            let ticket = self.streams.upgrade().filter(|_| has_room).ok_or_else(|| {
                let message = format!("{} has its {limit} connections on this gateway", self.peer);
                Refusal::new(Reason::Overloaded, message)
            })?;
            Ok(Admitted { dial: handler.clone().open(self.peer.clone(), target), ticket })
        };
        target.and_then(admit).inspect_err(|why| handler.refused(Some(&self.peer), self.from, why))
    }
}
