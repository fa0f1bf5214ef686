//! A load balancer in front of gateways, on a path that can be cut.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::rig::listen;

pub struct Balancer {
    pub address: SocketAddr,
    pub backends: Arc<Mutex<Vec<SocketAddr>>>,
    is_up: watch::Sender<bool>,
    flows: Arc<Mutex<JoinSet<io::Result<()>>>>,
}

impl Balancer {
    pub fn start(backends: &[SocketAddr]) -> Self {
        let listener = listen();
        let balancer = Self {
            address: listener.local_addr().unwrap(),
            backends: Arc::new(Mutex::new(backends.to_vec())),
            is_up: watch::Sender::new(true),
            flows: Arc::default(),
        };
        let (backends, is_up) = (balancer.backends.clone(), balancer.is_up.subscribe());
        let flows = balancer.flows.clone();
        tokio::spawn(async move {
            loop {
                let (client, _) = listener.accept().await.unwrap();
                let mut backends = backends.lock();
                backends.rotate_left(1);
                flows.lock().spawn(relay(client, backends[0], is_up.clone()));
            }
        });
        balancer
    }

    /// Holds back every byte, as a partition does.
    pub fn cut(&self) {
        self.is_up.send_replace(false);
    }

    pub fn heal(&self) {
        self.is_up.send_replace(true);
    }

    /// Ends every connection through it, as a firewall that is restarted does.
    pub fn break_flows(&self) {
        self.flows.lock().abort_all();
    }
}

/// Lets time pass at once. Only for a cut path: the clock does not wait for sockets.
pub async fn skip(time: Duration) {
    tokio::time::pause();
    tokio::time::sleep(time).await;
    tokio::time::resume();
}

async fn relay(
    mut client: TcpStream,
    to: SocketAddr,
    is_up: watch::Receiver<bool>,
) -> io::Result<()> {
    let mut server = TcpStream::connect(to).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    tokio::try_join!(
        copy(from_client, to_server, is_up.clone()),
        copy(from_server, to_client, is_up)
    )?;
    Ok(())
}

async fn copy(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    mut is_up: watch::Receiver<bool>,
) -> io::Result<()> {
    // An odd size, so that records arrive in pieces.
    let mut buffer = vec![0; 7001];
    loop {
        let read = from.read(&mut buffer).await;
        is_up.wait_for(|is_up| *is_up).await.map_err(io::Error::other)?;
        match read? {
            0 => return to.shutdown().await,
            len => to.write_all(&buffer[..len]).await?,
        }
    }
}
