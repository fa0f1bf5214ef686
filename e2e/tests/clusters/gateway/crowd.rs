//! Forty connections for a fault to hit: most chat, and some are in the middle of a bulk transfer.

use std::net::{Shutdown, TcpStream};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use farside_e2e::*;

use super::bulk::{Download, Transfer, Upload};
use super::traffic::{Caller, Flow, Server};

const FLOWS: usize = 36;
const TRANSFERS_EACH_WAY: usize = 2;
/// Between pieces. At full speed, transfers would starve the gateways of a small machine.
const PACE: Duration = Duration::from_millis(20);

pub struct Crowd {
    flows: Vec<Flow>,
    transfers: Vec<Running>,
}

/// A transfer on a thread of its own.
struct Running {
    socket: TcpStream,
    finish: mpsc::Sender<()>,
    end: Arc<OnceLock<Result<()>>>,
}

impl Crowd {
    pub fn start(client: &Caller, server: &Server) -> Result<Self> {
        client.wait_for(server)?;
        let flows = (0..FLOWS).map(|_| client.flow(server)).collect::<Result<_>>()?;
        let mut transfers = Vec::new();
        for _ in 0..TRANSFERS_EACH_WAY {
            transfers.push(Running::start(Download::start(client, server)?)?);
            transfers.push(Running::start(Upload::start(client, server)?)?);
        }
        let crowd = Self { flows, transfers };
        crowd.is_alive().map(|()| crowd)
    }

    /// Waits until bytes have made the round trip on every flow.
    pub fn is_alive(&self) -> Result<()> {
        let alive = each(&self.flows, Flow::is_alive).map(drop);
        self.is_whole().and(alive)
    }

    /// Lets a fault last until `end`, unless it breaks a connection before.
    pub fn holds_until(&self, end: Instant) -> Result<()> {
        while Instant::now() < end {
            self.is_whole()?;
            thread::sleep(Duration::from_millis(200));
        }
        self.is_whole()
    }

    /// Closes them all, and expects every byte and then clean ends.
    pub fn finish(self) -> Result<()> {
        self.is_whole()?;
        each(&self.transfers, Running::finish)?;
        each(&self.flows, Flow::finish).map(drop)
    }

    fn is_whole(&self) -> Result<()> {
        let flows = self.flows.iter().filter(|flow| flow.has_ended()).count();
        let transfers: Vec<_> = self.transfers.iter().filter_map(|t| t.end.get()).collect();
        ensure!(
            flows + transfers.len() == 0,
            "{flows} of {FLOWS} flows broke, and these transfers: {transfers:?}"
        );
        Ok(())
    }
}

impl Running {
    fn start(mut transfer: impl Transfer) -> Result<Self> {
        transfer.advance()?;
        let socket = transfer.socket().try_clone()?;
        // A partition may last longer than any call.
        socket.set_read_timeout(None)?;
        let ((finish, told), end) = (mpsc::channel(), Arc::new(OnceLock::new()));
        let run = move || {
            while told.recv_timeout(PACE) == Err(RecvTimeoutError::Timeout) {
                transfer.advance()?;
            }
            transfer.finish()
        };
        let outcome = Arc::clone(&end);
        thread::spawn(move || outcome.set(run().map_err(|error| anyhow!("{error:#}"))));
        Ok(Self { socket, finish, end })
    }

    fn finish(&self) -> Result<()> {
        self.finish.send(()).ok();
        let end = eventually("a transfer ends", || self.end.get().context("it hangs"))?;
        end.as_ref().copied().map_err(|error| anyhow!("{error}"))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.socket.shutdown(Shutdown::Both).ok();
    }
}
