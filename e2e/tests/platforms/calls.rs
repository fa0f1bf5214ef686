//! New connections from a cluster's first node, one after another, and which of them fail.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use farside_e2e::*;
use parking_lot::Mutex;

const PACE: Duration = Duration::from_millis(25);
/// With one of two gateways dead, so many calls in a row succeed once in a trillion times.
const STREAK: usize = 40;

/// They end when this is dropped.
pub struct Calls(Arc<Mutex<Log>>);

#[derive(Default)]
struct Log {
    /// When each call that failed began.
    failures: Vec<Instant>,
    streak: usize,
}

impl Calls {
    /// Calls the addresses in turn. A call that takes longer than `patience` has failed.
    pub fn start(cluster: Cluster, addresses: &[String], patience: Duration) -> Result<Self> {
        let addresses = each(addresses, |ip| Ok(SocketAddr::new(ip.parse()?, 80)))?;
        let log = Arc::<Mutex<Log>>::default();
        let tally = Arc::downgrade(&log);
        let work = move || {
            for address in addresses.iter().cycle() {
                let (began, outcome) = (Instant::now(), call(address, patience));
                let Some(log) = tally.upgrade() else { return };
                let mut log = log.lock();
                log.streak = if outcome.is_ok() { log.streak + 1 } else { 0 };
                log.failures.extend(outcome.err().map(|_| began));
                drop(log);
                thread::sleep(PACE);
            }
        };
        // A thread stays in the network of the one that started it.
        cluster.in_network(|| Ok(thread::spawn(work)))?;
        let calls = Self(log);
        calls.last_failure()?;
        calls.0.lock().failures.clear();
        Ok(calls)
    }

    /// Waits until calls succeed without fail from now on, and gives when the last failed one began.
    pub fn last_failure(&self) -> Result<Option<Instant>> {
        self.0.lock().streak = 0;
        eventually("new connections work", || {
            let log = self.0.lock();
            ensure!(log.streak >= STREAK, "{} have failed", log.failures.len());
            Ok(log.failures.last().copied())
        })
    }
}

fn call(address: &SocketAddr, patience: Duration) -> Result<()> {
    let (mut socket, mut answer) = (TcpStream::connect_timeout(address, patience)?, String::new());
    socket.set_read_timeout(Some(patience))?;
    socket.write_all(b"GET / HTTP/1.0\r\n\r\n")?;
    socket.read_to_string(&mut answer)?;
    ensure!(answer.ends_with("web-0\n"), "{answer}");
    Ok(())
}
