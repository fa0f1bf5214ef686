//! Network namespaces of the benchmark's own, and a path with a delay between two of them.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::Ipv4Addr;
use std::os::fd::{AsFd, AsRawFd};
use std::process::{Command, Stdio};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::process::{self, Process};
use super::tools::IP;

/// Of the client and the first hop; of the second hop and the origin. A gateway dials no loopback.
pub const NEAR: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
pub const FAR: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 2);

/// Jumbo frames keep the relay from being what is measured.
const MTU: usize = 9000;
const DEVICE: &str = "delay";

pub struct Network {
    pub near: Arc<Namespace>,
    pub far: Arc<Namespace>,
}

pub struct Namespace {
    path: String,
    _holder: Process,
}

impl Network {
    pub fn loopback() -> Result<Self> {
        let only = Namespace::new()?;
        for address in [NEAR, FAR] {
            only.ip(&format!("address add {address}/32 dev lo"))?;
        }
        Ok(Self { near: only.clone(), far: only })
    }

    pub fn delayed(round_trip: Duration) -> Result<Self> {
        let (near, far) = (Namespace::new()?, Namespace::new()?);
        let devices = (near.tun(NEAR)?, far.tun(FAR)?);
        relay(devices.0.try_clone()?, devices.1.try_clone()?, round_trip / 2);
        relay(devices.1, devices.0, round_trip / 2);
        Ok(Self { near, far })
    }
}

impl Namespace {
    fn new() -> Result<Arc<Self>> {
        let mut unshare = process::command("unshare");
        unshare.args(["--net", "sleep", "infinity"]).stdin(Stdio::null());
        let holder = Process::start(&mut unshare)?;
        let path = format!("/proc/{}/ns/net", holder.0.id());
        let ours = fs::read_link("/proc/self/ns/net")?;
        farside_e2e::eventually("a new network namespace", || {
            ensure!(fs::read_link(&path)? != ours, "unshare has not made it");
            Ok(())
        })?;
        let namespace = Self { path, _holder: holder };
        namespace.ip("link set lo up")?;
        // Ports in TIME_WAIT would run out, and no measurement should inherit another's estimates.
        namespace.enter(|| {
            fs::write("/proc/sys/net/ipv4/tcp_tw_reuse", "1")?;
            Ok(fs::write("/proc/sys/net/ipv4/tcp_no_metrics_save", "1")?)
        })?;
        Ok(Arc::new(namespace))
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = process::command("nsenter");
        command.arg(format!("--net={}", self.path)).arg(program);
        command
    }

    /// Runs `work` on a thread inside. Its sockets, threads and children stay there.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        let inside = || {
            let namespace = File::open(&self.path)?;
            move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))?;
            work()
        };
        thread::scope(|scope| scope.spawn(inside).join()).map_err(|_| anyhow!("a load panicked"))?
    }

    fn ip(&self, args: &str) -> Result<()> {
        ensure!(self.command(IP).args(args.split(' ')).status()?.success(), "`ip {args}` failed");
        Ok(())
    }

    fn tun(&self, address: Ipv4Addr) -> Result<File> {
        let device = self.enter(|| open_tun().context("cannot make a device with /dev/net/tun"))?;
        self.ip(&format!("address add {address}/24 dev {DEVICE}"))?;
        self.ip(&format!("link set {DEVICE} up mtu {MTU} txqueuelen 10000"))?;
        Ok(device)
    }
}

#[allow(unsafe_code, reason = "one ioctl is not worth a crate")]
fn open_tun() -> io::Result<File> {
    let file = File::options().read(true).write(true).open("/dev/net/tun")?;
    let mut request = [0u8; size_of::<libc::ifreq>()];
    request[..DEVICE.len()].copy_from_slice(DEVICE.as_bytes());
    let flags = (libc::IFF_TUN | libc::IFF_NO_PI) as libc::c_short;
    request[libc::IFNAMSIZ..][..2].copy_from_slice(&flags.to_ne_bytes());
    // SAFETY: the kernel reads and writes one `ifreq`, and `request` is of that size.
    if unsafe { libc::ioctl(file.as_raw_fd(), libc::TUNSETIFF, request.as_mut_ptr()) } < 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(file)
}

/// Passes each packet on after `delay`, and drops none.
fn relay(mut from: File, mut to: File, delay: Duration) {
    let (sender, in_flight) = mpsc::channel::<(Instant, Vec<u8>)>();
    thread::spawn(move || {
        let mut packet = [0; MTU];
        while let Ok(len) = from.read(&mut packet)
            && sender.send((Instant::now() + delay, packet[..len].to_vec())).is_ok()
        {}
    });
    thread::spawn(move || {
        for (due, packet) in in_flight {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            // Fails only while the device is not up yet.
            let _ = to.write(&packet);
        }
    });
}
