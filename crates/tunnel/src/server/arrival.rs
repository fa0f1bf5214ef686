//! A new connection, up to where it is a session's tunnel.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::SystemTime;

use rustls_pki_types::CertificateDer;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::sleep;

use super::handshakes::Place;
use super::relay::{self, Route};
use super::{Gate, Shared};
use crate::driver::{self, Arrival, Driver, Setup, Tunnel};
use crate::session::{GIVE_UP, SESSION_ID, Side, Terms, draining};
use crate::tls::{self, ClientHello, Failure, Pinned, Secured};
use crate::wire::{Greeting, Version};
use crate::{Reason, Refusal};

enum Outcome {
    Greeted(Box<Greeted>),
    /// To a sibling, with what has been read.
    Relay {
        dialler: TcpStream,
        sibling: TcpStream,
        read: Vec<u8>,
    },
}

/// A peer that has proved its name, and said what it wants.
struct Greeted {
    arrival: Arrival,
    version: Version,
    chain: Vec<CertificateDer<'static>>,
    expires: SystemTime,
}

impl Shared {
    pub(super) async fn serve_one(
        self: Arc<Self>,
        socket: TcpStream,
        from: SocketAddr,
        place: Place,
    ) {
        let verifier = Arc::new(Pinned::new(self.peers.lock().roots()));
        let refuse = |why: &Refusal| self.handler.refused(verifier.claimed_peer(), from, why);
        let mut refused = false;
        let fail = |failure: Failure| {
            refuse(&tls::explain_client_fault(&failure, verifier.claimed()));
            refused = true;
        };
        let outcome = tokio::select! {
            outcome = Box::pin(self.shake_hands(socket, from, &verifier, &place, fail)) => Ok(outcome),
            () = sleep(self.limits.handshake_time) => {
                Err(Refusal::new(Reason::Silent, "the client did not finish its TLS handshake in time"))
            }
            () = place.displaced() => {
                Err(Refusal::new(Reason::Overloaded, "too many TLS handshakes are in progress"))
            }
        };
        match (outcome, verifier.claimed()) {
            (Ok(Some(Outcome::Greeted(greeted))), Some(peer)) => {
                if let Err(why) = self.admit(*greeted, from, peer) {
                    refuse(&why);
                }
            }
            (Ok(Some(Outcome::Relay { dialler, sibling, read })), _) => {
                // It counts as a handshake until the sibling would have ended a stranger's.
                let displaced = async {
                    if tokio::time::timeout(self.limits.handshake_time, place.displaced())
                        .await
                        .is_err()
                    {
                        drop(place);
                        std::future::pending().await
                    }
                };
                tokio::select! {
                    _ = Box::pin(relay::run(dialler, sibling, &read)) => {}
                    () = displaced => {}
                }
            }
            (Err(why), _) if !refused => refuse(&why),
            _ => {}
        }
    }

    async fn shake_hands(
        &self,
        mut socket: TcpStream,
        from: SocketAddr,
        verifier: &Arc<Pinned>,
        place: &Place,
        fail: impl FnOnce(Failure),
    ) -> Option<Outcome> {
        // A load balancer's health check connects and leaves; that is no refusal.
        socket.peek(&mut [0]).await.ok().filter(|bytes| *bytes > 0)?;
        place.has_spoken();
        driver::configure(&socket).ok()?;
        let config = tls::server_config(self.credentials.lock().as_ref()?, verifier.clone());
        let (hint, secured) = match ClientHello::read(&mut socket).await {
            Ok(hello) => {
                let hint = hello.hint();
                let route = match &hint {
                    Some(hint) => {
                        relay::route(&self.replica, hint, socket.local_addr().ok()?).await
                    }
                    None if self.draining.is_cancelled() => Route::HangUp,
                    None => Route::Here,
                };
                match route {
                    Route::Here => (hint, hello.accept(socket, config).await),
                    Route::To(sibling) => {
                        return Some(Outcome::Relay {
                            dialler: socket,
                            sibling,
                            read: hello.bytes,
                        });
                    }
                    Route::HangUp => return None,
                }
            }
            Err(failure) => (None, Err((failure, socket))),
        };
        let Secured { socket, tls, version, chain, expires } = match secured {
            Ok(secured) => secured,
            // A dialler drops its spare dials as soon as one has got through.
            Err((Failure::Io(_), _)) if hint.is_some() => return None,
            Err((failure, mut socket)) => {
                fail(failure);
                // Closing with bytes unread would send a reset, which can overtake the alert.
                socket.shutdown().await.ok()?;
                let _ = tokio::io::copy(&mut socket.take(64 << 10), &mut tokio::io::sink()).await;
                return None;
            }
        };
        let mut tunnel = Tunnel::new(socket, tls);
        let hello = match version {
            Version::One => Greeting::default(),
            Version::Two => tunnel.read_hello().await.ok()?,
        };
        let is_relayed =
            hint.is_some_and(|hint| hint.may_relay) && self.replica.is_sibling(from.ip());
        let arrival = Arrival { tunnel, hello, is_relayed };
        Some(Outcome::Greeted(Box::new(Greeted { arrival, version, chain, expires })))
    }

    /// Gives the tunnel to its session, which may be a new one. An error is worth a report.
    fn admit(
        self: &Arc<Self>,
        greeted: Greeted,
        from: SocketAddr,
        peer: &str,
    ) -> Result<(), Refusal> {
        let Greeted { arrival, version, chain, expires } = greeted;
        let turn_away = |arrival: Arrival, why: Refusal| {
            arrival.tunnel.turn_away(&why);
            if why.reason.is_an_answer() { Err(why) } else { Ok(()) }
        };
        let mut peers = self.peers.lock();
        // No CLOSE: a session whose roots were only replaced keeps the tunnels that it has.
        let entry = peers.verify(peer, &chain)?;
        let Greeting { session: id, attempt, .. } = &arrival.hello;
        let limit = self.limits.tunnels_per_peer;
        let why = match entry.session(id) {
            _ if version > Version::One && id.len() != SESSION_ID => {
                Refusal::protocol("no session")
            }
            Some(session) if version > Version::One => {
                session.deliver(arrival);
                return Ok(());
            }
            _ if *attempt > 0 => Refusal::new(
                Reason::Unreachable,
                "the gateway that held the session has ended it, or is gone",
            ),
            _ if self.draining.is_cancelled() => draining(),
            _ if entry.len() >= limit => Refusal::new(
                Reason::Overloaded,
                format!("{peer} has its {limit} sessions with this gateway"),
            ),
            _ => {
                let streams = Arc::downgrade(&entry.streams);
                let gate = Gate { server: self.clone(), peer: peer.into(), from, streams };
                let driver = self.new_session(id.clone(), version, expires, gate);
                entry.add(driver.handle(), &arrival.hello, chain);
                driver.handle().deliver(arrival);
                self.sessions.spawn(driver.run());
                return Ok(());
            }
        };
        turn_away(arrival, why)
    }

    fn new_session(
        &self,
        id: Vec<u8>,
        version: Version,
        expires: SystemTime,
        gate: Gate,
    ) -> Box<Driver> {
        let terms = Terms {
            version,
            side: Side::Listener,
            id,
            replica: self.replica.name().to_owned(),
            resume: self.replica.resume(),
            give_up: GIVE_UP,
            account: self.budget.account(&gate.peer),
        };
        let (replica, peer) = (self.replica.clone(), gate.peer.to_string());
        Driver::new(Setup {
            terms,
            replica,
            peer,
            expires,
            opener: None,
            acceptor: Some(Box::new(gate)),
        })
    }
}
