//! Clients of the traffic server. Their sockets are made in a pod's network, and used from here.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use farside_e2e::*;
use parking_lot::Mutex;
use socket2::{Domain, Socket, Type};

use super::rig;

/// A call that takes longer has hung.
const CALL_TIME: Duration = Duration::from_secs(30);
const PACE: Duration = Duration::from_millis(100);

/// A pod, or a node, to call from.
#[derive(Clone)]
pub struct Caller {
    sockets: mpsc::Sender<mpsc::Sender<io::Result<Socket>>>,
    receive_buffer: Option<usize>,
}

/// A server's address, and the pod that has to answer there.
#[derive(Clone, Debug)]
pub struct Server {
    pub address: SocketAddr,
    pub pod: String,
}

/// A long-lived connection that sends numbered, checksummed blocks and checks their echoes.
pub struct Flow {
    socket: Arc<TcpStream>,
    state: Arc<FlowState>,
}

#[derive(Default)]
struct FlowState {
    sent: AtomicU64,
    verified: AtomicU64,
    finishing: AtomicBool,
    /// A write takes a socket's error, and the read then sees only an end.
    write_error: Mutex<Option<ErrorKind>>,
    end: OnceLock<(Instant, ErrorKind)>,
}

/// Flows, and new connections all the while.
pub struct Load {
    pub flows: Vec<Flow>,
    calls: Arc<Mutex<Calls>>,
}

#[derive(Default)]
struct Calls {
    succeeded: u64,
    failures: Vec<String>,
}

impl Caller {
    /// Starts a pod called `client`.
    pub fn start(space: &Space) -> Result<Self> {
        space.client("client")?;
        Self::in_pod(space, "client")
    }

    pub fn in_pod(space: &Space, pod: &str) -> Result<Self> {
        space.in_pod_network(pod, || Ok(Self::here()))
    }

    pub fn on_node(cluster: Cluster) -> Result<Self> {
        cluster.in_network(|| Ok(Self::here()))
    }

    /// A thread stays in the network of the one that started it.
    fn here() -> Self {
        let (sockets, requests) = mpsc::channel::<mpsc::Sender<_>>();
        thread::spawn(move || {
            for reply in requests {
                reply.send(Socket::new(Domain::IPV4, Type::STREAM, None)).ok();
            }
        });
        Self { sockets, receive_buffer: None }
    }

    /// Its sockets hold little, so what it has yet to read waits in the gateways.
    pub fn with_small_buffers(&self) -> Self {
        Self { receive_buffer: Some(16 << 10), ..self.clone() }
    }

    /// Waits until `pod` answers at its mirrored name, such as `srv-0.srv-west`.
    pub fn find(&self, space: &Space, host: &str) -> Result<Server> {
        let pod = host.split('.').next().unwrap_or_default().to_owned();
        let server = Server { address: rig::address(space, host)?, pod };
        self.wait_for(&server)?;
        Ok(server)
    }

    /// Several calls in a row, because each gateway replica learns of a change by itself.
    pub fn wait_for(&self, server: &Server) -> Result<()> {
        eventually(&format!("{server:?} answers"), || (0..12).try_for_each(|_| self.call(server)))
    }

    /// Gives the name that the server greets with.
    pub fn greet(&self, address: SocketAddr) -> io::Result<(TcpStream, String)> {
        let (reply, socket) = mpsc::channel();
        self.sockets.send(reply).map_err(io::Error::other)?;
        let socket = socket.recv().map_err(io::Error::other)??;
        if let Some(size) = self.receive_buffer {
            socket.set_recv_buffer_size(size)?;
        }
        socket.connect_timeout(&address.into(), CALL_TIME)?;
        let mut socket = TcpStream::from(socket);
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(CALL_TIME))?;
        let (mut name, mut byte) = (String::new(), [0]);
        while socket.read_exact(&mut byte).map(|()| byte != *b"\n")? {
            name.push(byte[0].into());
        }
        Ok((socket, name))
    }

    pub fn open(&self, server: &Server, command: &str) -> Result<TcpStream> {
        let (mut socket, name) = self.greet(server.address)?;
        ensure!(name == server.pod, "the wrong pod: {name} answered for {}", server.pod);
        socket.write_all(format!("{command}\n").as_bytes())?;
        Ok(socket)
    }

    /// For a command whose answer comes behind megabytes, which a busy machine takes long to move.
    pub fn open_patiently(&self, server: &Server, command: &str) -> Result<TcpStream> {
        let socket = self.open(server, command)?;
        socket.set_read_timeout(Some(Duration::from_secs(120)))?;
        Ok(socket)
    }

    /// One short connection, from greeting to clean close.
    pub fn call(&self, server: &Server) -> Result<()> {
        exchange(&self.open(server, "echo")?)
    }

    /// Waits until the server has read the upload `id` to its end, and says how that ended.
    pub fn outcome(&self, server: &Server, id: &str) -> Result<String> {
        eventually(&format!("the server has read {id} to its end"), || {
            let told = io::read_to_string(self.open(server, &format!("outcome {id}"))?)?;
            ensure!(!told.is_empty(), "not yet");
            Ok(told)
        })
    }

    pub fn is_reset_at(&self, address: SocketAddr) -> Result<()> {
        match self.greet(address) {
            Err(error) if error.kind() == ErrorKind::ConnectionReset => Ok(()),
            other => bail!("{address} gave no reset, but {other:?}"),
        }
    }

    pub fn flow(&self, server: &Server) -> Result<Flow> {
        Flow::on(self.open(server, "echo")?)
    }

    /// `flows` long-lived connections to `server`, and some ten new ones a second.
    pub fn load(&self, server: &Server, flows: usize) -> Result<Load> {
        let flows = (0..flows).map(|_| self.flow(server)).collect::<Result<_>>()?;
        let calls = Arc::new(Mutex::new(Calls::default()));
        let (caller, server, tally) = (self.clone(), server.clone(), Arc::downgrade(&calls));
        thread::spawn(move || {
            loop {
                let outcome = caller.call(&server);
                let Some(calls) = tally.upgrade() else { return };
                match outcome {
                    Ok(()) => calls.lock().succeeded += 1,
                    Err(error) => calls.lock().failures.push(format!("{error:#} at {}", clock())),
                }
                thread::sleep(PACE);
            }
        });
        Ok(Load { flows, calls })
    }
}

/// Sends a block on a connection in echo mode, closes, and expects just that block back.
pub fn exchange(mut socket: &TcpStream) -> Result<()> {
    let (sent, mut echo) = (block(fastrand::u64(..)), Vec::new());
    socket.write_all(&sent)?;
    socket.shutdown(Shutdown::Write)?;
    socket.read_to_end(&mut echo)?;
    ensure!(echo == sent, "{} bytes came back for {}, or other ones", echo.len(), sent.len());
    Ok(())
}

impl Flow {
    fn on(socket: TcpStream) -> Result<Self> {
        socket.set_read_timeout(None)?;
        let flow = Self { socket: Arc::new(socket), state: Arc::default() };
        let (socket, state) = (Arc::clone(&flow.socket), Arc::clone(&flow.state));
        thread::spawn(move || state.send(&socket));
        let (socket, state) = (Arc::clone(&flow.socket), Arc::clone(&flow.state));
        thread::spawn(move || {
            let Err(error) = state.verify(&socket);
            let error = state.write_error.lock().unwrap_or(error.kind());
            state.end.set((Instant::now(), error))
        });
        Ok(flow)
    }

    /// Waits until a block that is sent from now on has come back, and all before it.
    pub fn is_alive(&self) -> Result<()> {
        let goal = self.state.sent.load(SeqCst) + 1;
        let ended = eventually("a flow's blocks come back", || {
            ensure!(self.has_ended() || self.state.verified.load(SeqCst) > goal, "not yet");
            Ok(self.state.end.get())
        })?;
        ended.map_or(Ok(()), |(at, how)| bail!("a flow broke {:.1?} ago: {how}", at.elapsed()))
    }

    pub fn has_ended(&self) -> bool {
        self.state.end.get().is_some()
    }

    /// Waits for a reset, and says when it came.
    pub fn is_reset(&self) -> Result<Instant> {
        let (at, how) = self.wait_for_end()?;
        ensure!(how == ErrorKind::ConnectionReset, "a flow ended with {how}, not with a reset");
        Ok(at)
    }

    /// Closes it, and expects every block back and then a clean end.
    pub fn finish(&self) -> Result<()> {
        self.is_alive()?;
        self.state.finishing.store(true, SeqCst);
        let (_, how) = self.wait_for_end()?;
        let (sent, verified) = (self.state.sent.load(SeqCst), self.state.verified.load(SeqCst));
        let whole = how == ErrorKind::UnexpectedEof && sent == verified;
        ensure!(whole, "a flow ended with {how} after {verified} of {sent} blocks");
        Ok(())
    }

    fn wait_for_end(&self) -> Result<(Instant, ErrorKind)> {
        eventually("a flow ends", || self.state.end.get().copied().context("it goes on"))
    }
}

impl Drop for Flow {
    fn drop(&mut self) {
        self.socket.shutdown(Shutdown::Both).ok();
    }
}

impl FlowState {
    fn send(&self, mut socket: &TcpStream) {
        while !self.finishing.load(SeqCst) {
            let block = block(self.sent.fetch_add(1, SeqCst));
            let mut error = self.write_error.lock();
            if let Err(failure) = socket.write_all(&block) {
                *error = Some(failure.kind()).filter(|kind| *kind != ErrorKind::BrokenPipe);
                return;
            }
            drop(error);
            thread::sleep(PACE);
        }
        socket.shutdown(Shutdown::Write).ok();
    }

    fn verify(&self, mut socket: &TcpStream) -> io::Result<std::convert::Infallible> {
        loop {
            let expected = block(self.verified.load(SeqCst));
            let mut echo = vec![0; expected.len()];
            socket.read_exact(&mut echo)?;
            if echo != expected {
                return Err(ErrorKind::InvalidData.into());
            }
            self.verified.fetch_add(1, SeqCst);
        }
    }
}

impl Load {
    /// No flow has broken and no new connection has failed, and both go on.
    pub fn is_unharmed(&self, by: &str) -> Result<()> {
        let flows = each(&self.flows, Flow::is_alive).map(drop);
        flows
            .and_then(|()| self.lost_no_call())
            .with_context(|| format!("traffic suffered from {by}"))
    }

    pub fn lost_no_call(&self) -> Result<()> {
        let goal = self.calls.lock().succeeded + 10;
        let failures = eventually("new connections are made", || {
            let calls = self.calls.lock();
            ensure!(calls.succeeded >= goal || !calls.failures.is_empty(), "they hang");
            Ok(calls.failures.clone())
        })?;
        ensure!(failures.is_empty(), "{} calls failed: {failures:.200?}", failures.len());
        Ok(())
    }

    /// Like [`Self::recovers`], with a bound on the calls that failed.
    pub fn recovers_after(&self, most_failures: usize) -> Result<()> {
        let failed = self.recovers()?;
        eprintln!("{} calls failed, and {most_failures} may", failed.len());
        ensure!(failed.len() <= most_failures, "too many calls failed: {failed:.200?}");
        Ok(())
    }

    /// Waits until calls succeed again, and gives the failures. None may have reached another pod.
    pub fn recovers(&self) -> Result<Vec<String>> {
        let mut failed = Vec::new();
        eventually("new connections succeed again", || {
            failed.append(&mut self.calls.lock().failures);
            self.lost_no_call()
        })?;
        ensure!(!failed.iter().any(|failure| failure.contains("the wrong pod")), "{failed:?}");
        Ok(failed)
    }

    pub fn calls(&self) -> u64 {
        self.calls.lock().succeeded
    }
}

/// Its number, up to 4 KiB that follow from the number, and their CRC-32.
fn block(number: u64) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(number);
    let mut block = vec![0; 8 + random.usize(..4096)];
    random.fill(&mut block);
    block[..8].copy_from_slice(&number.to_be_bytes());
    block.extend(crc32fast::hash(&block).to_be_bytes());
    block
}

/// The time of day as the pods' logs have it.
fn clock() -> String {
    let ms = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis();
    format!(
        "{:02}:{:02}:{:02}.{:03}",
        ms / 3_600_000 % 24,
        ms / 60_000 % 60,
        ms / 1000 % 60,
        ms % 1000
    )
}
