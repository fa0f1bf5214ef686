//! Socket options that only Linux has. Each is an improvement that a sandboxed kernel may refuse,
//! and elsewhere, where only the command line is used, they do nothing.

#![cfg_attr(not(target_os = "linux"), allow(unused))]

use std::time::Duration;

use socket2::SockRef;
use tokio::net::TcpStream;

/// Flags for a write that a FIN follows at once, so that both leave in one packet.
#[cfg(target_os = "linux")]
pub const BEFORE_END: libc::c_int = libc::MSG_MORE | libc::MSG_NOSIGNAL;
#[cfg(not(target_os = "linux"))]
pub const BEFORE_END: libc::c_int = 0;

/// Bounds what the kernel queues beyond what is in flight.
pub fn limit_unsent(socket: &TcpStream, bytes: usize) {
    #[cfg(target_os = "linux")]
    let _ = SockRef::from(socket).set_tcp_notsent_lowat(bytes as u32);
}

/// Retransmissions back off, so after a partition a socket could stay dumb for as long again.
/// From Linux 6.15 their pause can be capped. The kernel then has to be told how long to go on.
#[allow(unsafe_code, reason = "socket2 and rustix do not wrap TCP_RTO_MAX_MS")]
pub fn retransmit_often(socket: &TcpStream, patience: Duration) {
    const TCP_RTO_MAX_MS: libc::c_int = 44;
    let milliseconds: libc::c_int = 3000;
    #[cfg(target_os = "linux")]
    if SockRef::from(socket).set_tcp_user_timeout(Some(patience)).is_ok() {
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
}

/// The bytes, and the FIN, that the other end's kernel has yet to confirm.
#[allow(unsafe_code, reason = "socket2 and rustix do not wrap SIOCOUTQ")]
pub fn unacknowledged(socket: &TcpStream) -> libc::c_int {
    let mut bytes: libc::c_int = 0;
    // SAFETY: the descriptor is open, and this request writes one integer.
    #[cfg(target_os = "linux")]
    unsafe {
        libc::ioctl(std::os::fd::AsRawFd::as_raw_fd(socket), libc::TIOCOUTQ, &raw mut bytes);
    }
    bytes
}
