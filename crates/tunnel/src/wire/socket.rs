//! The options of a tunnel's socket.

use std::io;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpStream;

use crate::linux;

/// Later than the tunnel's own limit on silence, which is the one that should decide.
const KERNEL_PATIENCE: Duration = Duration::from_secs(90);

pub fn configure(socket: &TcpStream) -> io::Result<()> {
    socket.set_nodelay(true)?;
    SockRef::from(socket)
        .set_tcp_keepalive(&TcpKeepalive::new().with_time(Duration::from_secs(15)))?;
    linux::limit_unsent(socket, super::BATCH);
    linux::retransmit_often(socket, KERNEL_PATIENCE);
    Ok(())
}
