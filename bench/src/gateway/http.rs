//! Just enough of an HTTP client for our own origin, and for a gateway's metrics.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};

pub const SMALL_BODY: &str = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef\
                              0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcde.";
pub const LARGE_BYTES: usize = 256 << 20;
const PATIENCE: Duration = Duration::from_secs(20);
const END_OF_HEAD: &str = "\r\n\r\n";

pub struct Client {
    socket: TcpStream,
    /// Of the large file that is being fetched.
    left: usize,
}

impl Client {
    pub fn connect(address: SocketAddr) -> Result<Self> {
        Self::new(TcpStream::connect(address)?)
    }

    pub fn with_receive_buffer(address: SocketAddr, bytes: usize) -> Result<Self> {
        let socket =
            net::socket_with(AddressFamily::INET, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
        // Before the handshake, which announces the window.
        sockopt::set_socket_recv_buffer_size(&socket, bytes)?;
        net::connect(&socket, &address)?;
        Self::new(socket.into())
    }

    fn new(socket: TcpStream) -> Result<Self> {
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        Ok(Self { socket, left: 0 })
    }

    /// How long a small request takes.
    pub fn ping(&mut self) -> Result<Duration> {
        let start = Instant::now();
        self.get("small", SMALL_BODY)?;
        Ok(start.elapsed())
    }

    /// The first half of a ping.
    pub fn ask_small(&mut self) -> Result<()> {
        self.ask("small", "")
    }

    pub fn receive_small(&mut self) -> Result<()> {
        self.read_until(SMALL_BODY).map(drop)
    }

    /// Asks for the start of the large file.
    pub fn ask_for(&mut self, bytes: usize) -> Result<()> {
        self.ask("large", &format!("Range: bytes=0-{}\r\n", bytes - 1))
    }

    pub fn receive(&mut self, bytes: usize) -> Result<()> {
        self.left = bytes - self.read_until(END_OF_HEAD)?.len();
        let mut buffer = vec![0; bytes.min(1 << 20)];
        while self.left > 0 {
            self.download(&mut buffer)?;
        }
        Ok(())
    }

    /// Reads some of an endless series of large files, and says how much.
    pub fn download(&mut self, buffer: &mut [u8]) -> Result<usize> {
        if self.left == 0 {
            self.left = LARGE_BYTES - self.get("large", END_OF_HEAD)?.len();
        }
        let len = self.read(buffer)?;
        ensure!(len > 0, "a download was cut short");
        self.left = self.left.checked_sub(len).context("a download was too long")?;
        Ok(len)
    }

    /// The origin's own count of the requests that it has served.
    pub fn served(&mut self) -> Result<f64> {
        let rest = self.get("status", "handled requests\n")?;
        Ok(str::from_utf8(&rest)?.split_whitespace().nth(2).context("no count")?.parse()?)
    }

    /// The origin's own count of the other responses that it is writing.
    pub fn others_served(&mut self) -> Result<usize> {
        let rest = self.get("status", "Writing:")?;
        let count = str::from_utf8(&rest)?.split_whitespace().next().context("no count")?;
        Ok(count.parse::<usize>()?.saturating_sub(1))
    }

    fn get(&mut self, path: &str, mark: &str) -> Result<Vec<u8>> {
        self.ask(path, "")?;
        self.read_until(mark)
    }

    fn ask(&mut self, path: &str, headers: &str) -> Result<()> {
        let request = format!("GET /{path} HTTP/1.1\r\nHost: origin\r\n{headers}\r\n");
        Ok(self.socket.write_all(request.as_bytes())?)
    }

    fn read(&mut self, buffer: &mut [u8]) -> Result<usize> {
        match self.socket.read(buffer) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                bail!("no bytes for {PATIENCE:?}")
            }
            outcome => Ok(outcome?),
        }
    }

    /// Reads a response until `mark` has come, and returns what came behind it.
    fn read_until(&mut self, mark: &str) -> Result<Vec<u8>> {
        let (mut response, mut filled) = ([0; 1024], 0);
        loop {
            let len = self.read(&mut response[filled..])?;
            filled += len;
            let response = &response[..filled];
            let is_ok = b"HTTP/1.1 20".starts_with(&response[..filled.min(11)]);
            ensure!(len > 0 && is_ok, "a bad response: {}", response.escape_ascii());
            if let Some(at) = response.windows(mark.len()).position(|part| part == mark.as_bytes())
            {
                return Ok(response[at + mark.len()..].to_vec());
            }
        }
    }
}

/// The sum of a metric's series on a gateway's admin port.
pub fn metric(admin: SocketAddr, name: &str) -> Result<f64> {
    let mut client = Client::connect(admin)?;
    client.ask("metrics", "Connection: close\r\n")?;
    let page = io::read_to_string(client.socket)?;
    let series = page.lines().filter(|line| line.split([' ', '{']).next() == Some(name));
    let values: Vec<_> = series.filter_map(|line| line.rsplit(' ').next()).collect();
    ensure!(!values.is_empty(), "the gateway has no metric {name}");
    Ok(values.into_iter().map(str::parse::<f64>).sum::<Result<_, _>>()?)
}
