//! The importer's side: keeps sessions with one peer, and puts each connection in one of them.

pub(crate) mod addresses;
mod catalog;
mod dial;
mod keeper;
mod pool;
mod redial;

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

pub use catalog::CatalogStream;
use pool::Pool;
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::certs::{Credentials, TrustRoots};
use crate::connection::Connection;
use crate::driver::Endpoint;
use crate::session::Open;
use crate::target::Opening;
use crate::{Budget, Destination, Ending, Local, Observer, Permit, Refusal, Replica, Target};

#[derive(Clone, PartialEq)]
pub struct ClientConfig {
    /// The peer's cluster name.
    pub peer: String,
    /// Each as `host:port`.
    pub addresses: Vec<String>,
    pub roots: TrustRoots,
    pub credentials: Credentials,
}

/// The sessions with one peer. Dropping it resets their connections.
pub struct Client {
    pool: Arc<Pool>,
    config: watch::Sender<ClientConfig>,
    _keeper: AbortOnDropHandle<()>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Connected {
    /// Those that take new connections.
    pub tunnels: usize,
    /// Of one of them.
    pub address: SocketAddr,
    pub round_trip: Duration,
}

impl Client {
    /// [`Self::start_as`] for a process that has no siblings.
    pub fn start(config: ClientConfig, budget: &Budget) -> Self {
        Self::start_as(&Replica::default(), config, budget)
    }

    /// Starts dialling, on the current runtime and with sessions enough for its threads.
    pub fn start_as(replica: &Replica, config: ClientConfig, budget: &Budget) -> Self {
        let pool = Arc::new(Pool::new(replica, &config, budget.account(&config.peer)));
        let (config, changes) = watch::channel(config);
        let keeper = tokio::spawn(keeper::keep(pool.clone(), changes));
        Self { pool, config, _keeper: AbortOnDropHandle::new(keeper) }
    }

    /// Established connections carry on.
    pub fn update(&self, config: ClientConfig) {
        self.config.send_if_modified(|current| std::mem::replace(current, config) != *current);
    }

    /// Takes over an accepted socket. A refusal resets it.
    pub fn forward(&self, socket: TcpStream, to: &Destination, observer: Box<dyn Observer>) {
        self.forward_while(socket, None, to, observer, Box::new(()));
    }

    /// Likewise, names the client's address to the peer, and resets the socket once `permit` is withdrawn.
    pub fn forward_while(
        &self,
        socket: TcpStream,
        client: Option<IpAddr>,
        to: &Destination,
        observer: Box<dyn Observer>,
        permit: Box<dyn Permit>,
    ) {
        let connection = Connection::new(Local::Tcp(socket), observer, permit);
        match (Opening { target: Target::Connect(to.clone()), client }).encode() {
            Ok(target) => {
                self.pool.dispatch(Open::new(Endpoint::new(connection), target, &self.pool.account))
            }
            Err(why) => connection.end(Ending::Refused(why)),
        }
    }

    /// Has the peer connect and hang up. Returns its name for the pod that answered.
    pub async fn probe(&self, to: &Destination) -> Result<String, Refusal> {
        let connection =
            Connection::new(Local::Pipe(tokio::io::duplex(1).0), Box::new(()), Box::new(()));
        let mut open = Open::new(
            Endpoint::new(connection),
            Target::Probe(to.clone()).encode()?,
            &self.pool.account,
        );
        let answer = open.answer();
        self.pool.dispatch(open);
        answer.await
    }

    /// Takes no more connections, and returns once the peer has passed on all that it was sent. A
    /// connection that has ended here may still have bytes on their way.
    pub async fn finish(&self) {
        self.pool.state().finishing = true;
        self.pool.changed.notify_one();
        self.config.closed().await;
    }

    pub fn status(&self) -> Result<Connected, Refusal> {
        self.pool.status()
    }

    /// Fails unless there is a session at one of the addresses that are configured now. One at a
    /// former address still carries connections, but nothing will replace it when it ends.
    pub fn confirm(&self) -> Result<(), Refusal> {
        let state = self.pool.state();
        if state.usable().any(|member| state.addresses.contains(&member.address)) {
            return Ok(());
        }
        let mut why = state.problem.clone();
        if let Some(former) = state.usable().next() {
            why.message += &format!(" (a tunnel to the former {} still serves)", former.address);
        }
        Err(why)
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.pool.close();
    }
}
