//! Makes one tunnel.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use rustls_pki_types::{CertificateDer, ServerName};
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout_at};

use super::ClientConfig;
use crate::flow::Account;
use crate::mux::{Opener, Role};
use crate::tls::{self, Session};
use crate::tunnel::{Setup, Tunnel};
use crate::{Reason, Refusal, certs, wire};

/// Three round trips of the longest path, with a packet lost in each.
pub const DIAL_TIME: Duration = Duration::from_secs(4);

#[derive(Clone)]
pub struct Dialer {
    pub config: ClientConfig,
    pub opener: Arc<dyn Opener>,
    pub account: Arc<Account>,
    pub give_up_after: Duration,
}

pub struct Dialed {
    pub tunnel: Box<Tunnel>,
    pub replica: String,
    pub chain: Vec<CertificateDer<'static>>,
}

pub fn server_name(peer: &str) -> Result<ServerName<'static>, Refusal> {
    ServerName::try_from(certs::dns_name(peer))
        .map_err(|_| Refusal::new(Reason::WrongName, format!("{peer:?} is not a cluster's name")))
}

impl Dialer {
    pub async fn dial(self, address: SocketAddr) -> Result<Dialed, Refusal> {
        let deadline = Instant::now() + DIAL_TIME;
        let unreachable = |fault: &dyn std::fmt::Display| {
            let message = format!(
                "cannot connect to {address}: {fault}; check the address, and firewalls on the way"
            );
            Refusal::new(Reason::Unreachable, message)
        };
        let socket = timeout_at(deadline, TcpStream::connect(address)).await;
        let socket = socket.map_err(|_| unreachable(&"no answer"))?.map_err(|e| unreachable(&e))?;
        wire::configure(&socket).map_err(|error| unreachable(&error))?;
        let mute = || Refusal::new(Reason::Unreachable, "it connects, but does not answer");
        let dialed = timeout_at(deadline, self.shake_hands(socket)).await;
        let dialed = dialed.unwrap_or_else(|_| Err(mute()));
        dialed.map_err(|why| Refusal::new(why.reason, format!("at {address}, {why}")))
    }

    async fn shake_hands(self, mut socket: TcpStream) -> Result<Dialed, Refusal> {
        let Self { config, opener, account, give_up_after } = self;
        let tls = tls::client_config(&config.credentials, &config.roots);
        let session = tls::connect(&mut socket, tls, server_name(&config.peer)?).await;
        let Session { keys, chain, expires } =
            session.map_err(|failure| tls::explain_server_fault(&failure, &config.peer))?;
        let role = Role::Client(opener);
        let mut tunnel =
            Box::new(Tunnel::new(Setup { socket, keys, expires, role, account, give_up_after }));
        let replica = tunnel.greeted().await?;
        Ok(Dialed { tunnel, replica, chain })
    }
}
