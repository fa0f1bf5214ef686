//! The options of a tunnel's socket.

use std::io;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpStream;

/// What the kernel has queued, a small message cannot overtake.
const UNSENT_LIMIT: u32 = 64 << 10;
/// Later than the tunnel's own limit on silence, which is the one that should decide.
const KERNEL_PATIENCE: Duration = Duration::from_secs(90);

pub fn configure(socket: &TcpStream) -> io::Result<()> {
    let options = SockRef::from(socket);
    options.set_tcp_nodelay(true)?;
    options.set_tcp_keepalive(&TcpKeepalive::new().with_time(Duration::from_secs(15)))?;
    // Sandboxed kernels lack some of these, and the tunnel works without them.
    let _ = options.set_tcp_notsent_lowat(UNSENT_LIMIT);
    if options.set_tcp_user_timeout(Some(KERNEL_PATIENCE)).is_ok() {
        retransmit_often(socket);
    }
    Ok(())
}

/// Retransmissions back off, so after a partition a tunnel could stay dumb for as long again.
/// Linux 6.15 and later let us cap the pause; older kernels refuse the option.
#[allow(unsafe_code, reason = "no crate wraps TCP_RTO_MAX_MS yet")]
fn retransmit_often(socket: &TcpStream) {
    const TCP_RTO_MAX_MS: libc::c_int = 44;
    let milliseconds: libc::c_int = 3000;
    // SAFETY: the descriptor is open, and the pointer and length describe one live integer.
    unsafe {
        libc::setsockopt(
            std::os::fd::AsRawFd::as_raw_fd(socket),
            libc::IPPROTO_TCP,
            TCP_RTO_MAX_MS,
            (&raw const milliseconds).cast(),
            size_of_val(&milliseconds) as libc::socklen_t,
        );
    }
}
