//! Makes one session.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use rustls_pki_types::{CertificateDer, ServerName};
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout_at};

use super::ClientConfig;
use crate::driver::{self, Driver, Found, Opener, Setup, Tunnel};
use crate::flow::Account;
use crate::session::{SESSION_ID, Side, Terms};
use crate::tls::{self, Hint, Secured};
use crate::{Reason, Refusal, Replica, certs};

/// Three round trips of the longest path, with a packet lost in each.
pub const DIAL_TIME: Duration = Duration::from_secs(4);

#[derive(Clone)]
pub struct Dialer {
    pub config: ClientConfig,
    pub replica: Replica,
    pub opener: Option<Arc<dyn Opener>>,
    pub account: Arc<Account>,
    /// How long a silence may last if the session cannot be resumed.
    pub give_up: Duration,
}

pub struct Dialed {
    pub driver: Box<Driver>,
    pub replica: String,
    pub chain: Vec<CertificateDer<'static>>,
}

pub fn server_name(peer: &str) -> Result<ServerName<'static>, Refusal> {
    ServerName::try_from(certs::dns_name(peer))
        .map_err(|_| Refusal::new(Reason::WrongName, format!("{peer:?} is not a cluster's name")))
}

impl Dialer {
    pub async fn dial(self, address: SocketAddr) -> Result<Dialed, Refusal> {
        let Self { config, replica, opener, account, give_up } = self;
        let deadline = Instant::now() + DIAL_TIME;
        let Secured { socket, tls, version, chain, expires } =
            secure(&config, address, None, deadline).await?;
        let mut id = vec![0; SESSION_ID];
        aws_lc_rs::rand::fill(&mut id)
            .map_err(|_| Refusal::new(Reason::Unreachable, "the system gives no random numbers"))?;
        let (name, resume) = (replica.name().to_owned(), replica.resume());
        let terms =
            Terms { version, side: Side::Dialler, id, replica: name, resume, give_up, account };
        let mut driver = Driver::new(Setup {
            terms,
            replica,
            peer: config.peer,
            expires,
            opener,
            acceptor: None,
        });
        let first = Found { tunnel: Tunnel::new(socket, tls), address };
        let replica = answered(address, deadline, driver.greet(first)).await?;
        Ok(Dialed { driver, replica, chain })
    }
}

/// Connects, and shakes hands.
pub async fn secure(
    config: &ClientConfig,
    address: SocketAddr,
    hint: Option<&Hint>,
    deadline: Instant,
) -> Result<Secured, Refusal> {
    let unreachable = |fault: &dyn std::fmt::Display| {
        Refusal::new(Reason::Unreachable, format!("cannot connect to {address}: {fault}"))
    };
    let socket = timeout_at(deadline, TcpStream::connect(address)).await;
    let socket = socket.map_err(|_| unreachable(&"no answer"))?.map_err(|e| unreachable(&e))?;
    driver::configure(&socket).map_err(|error| unreachable(&error))?;
    let handshake = async {
        let tls = tls::client_config(&config.credentials, &config.roots);
        let secured = tls::connect(socket, tls, server_name(&config.peer)?, hint).await;
        secured.map_err(|failure| tls::explain_server_fault(&failure, &config.peer))
    };
    answered(address, deadline, Box::pin(handshake)).await
}

async fn answered<T>(
    address: SocketAddr,
    deadline: Instant,
    answer: impl Future<Output = Result<T, Refusal>>,
) -> Result<T, Refusal> {
    let mute = || Refusal::new(Reason::Unreachable, "it connects, but does not answer");
    let answer = timeout_at(deadline, answer).await.unwrap_or_else(|_| Err(mute()));
    answer.map_err(|why| Refusal::new(why.reason, format!("at {address}, {why}")))
}
