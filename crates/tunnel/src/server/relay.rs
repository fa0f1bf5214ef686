//! Passes a tunnel on to the sibling that holds its session.
//!
//! A load balancer hands a new connection to any replica, and to none that drains. The bytes are
//! passed on from the first, so TLS is between the dialler and that sibling, which alone decides.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::io::{AsyncWriteExt, BufReader, copy_buf};
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::time::timeout;

use crate::replica::Whereabouts;
use crate::tls::Hint;
use crate::{Replica, driver};

const CONNECT_TIME: Duration = Duration::from_secs(2);
const BUFFER: usize = 128 << 10;

pub enum Route {
    /// Also for a pod that is gone: finding no such session here tells the dialler so.
    Here,
    To(TcpStream),
    /// The dialler tries again, and may get another replica.
    HangUp,
}

/// Only gateway pods of this cluster are ever dialled, whatever a hint says.
pub async fn route(replica: &Replica, hint: &Hint, arrived_at: SocketAddr) -> Route {
    let arrived_at = SocketAddr::new(arrived_at.ip().to_canonical(), arrived_at.port());
    match replica.whereabouts(&hint.pod) {
        Whereabouts::Here | Whereabouts::Gone => Route::Here,
        // That pod's address has become ours.
        Whereabouts::At(address) if address == arrived_at => Route::Here,
        Whereabouts::At(address) if hint.may_relay => {
            match timeout(CONNECT_TIME, TcpStream::connect(address)).await {
                Ok(Ok(sibling)) => Route::To(sibling),
                // A gateway listens until its process ends.
                Ok(Err(error)) if error.kind() == io::ErrorKind::ConnectionRefused => Route::Here,
                Ok(Err(_)) | Err(_) => Route::HangUp,
            }
        }
        Whereabouts::At(_) | Whereabouts::Unknown => Route::HangUp,
    }
}

pub async fn run(mut dialler: TcpStream, mut sibling: TcpStream, read: &[u8]) -> io::Result<()> {
    driver::configure(&sibling)?;
    sibling.write_all(read).await?;
    let ((mut from_dialler, mut to_dialler), (mut from_sibling, mut to_sibling)) =
        (dialler.split(), sibling.split());
    // No tunnel is half-closed, and a stranger must not outstay the sibling's patience.
    tokio::select! {
        copied = copy(&mut from_dialler, &mut to_sibling) => copied,
        copied = copy(&mut from_sibling, &mut to_dialler) => copied,
    }
}

async fn copy(from: &mut ReadHalf<'_>, to: &mut WriteHalf<'_>) -> io::Result<()> {
    copy_buf(&mut BufReader::with_capacity(BUFFER, from), to).await.map(drop)
}
