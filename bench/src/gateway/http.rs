//! Just enough of an HTTP client for our own origin.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

pub const SMALL_BODY: &str = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef\
                              0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcde.";
pub const LARGE_BYTES: usize = 256 << 20;

pub struct Client {
    socket: TcpStream,
    /// Of the large file that is being fetched.
    left: usize,
}

impl Client {
    pub fn connect(address: SocketAddr) -> Result<Self> {
        let socket = TcpStream::connect(address)?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(Duration::from_secs(20)))?;
        Ok(Self { socket, left: 0 })
    }

    /// How long a small request takes.
    pub fn ping(&mut self) -> Result<Duration> {
        let start = Instant::now();
        self.get("small", SMALL_BODY)?;
        Ok(start.elapsed())
    }

    /// Reads some of an endless series of large files, and says how much.
    pub fn download(&mut self, buffer: &mut [u8]) -> Result<usize> {
        if self.left == 0 {
            self.left = LARGE_BYTES - self.get("large", "\r\n\r\n")?.len();
        }
        let len = self.socket.read(buffer)?;
        ensure!(len > 0, "a download was cut short");
        self.left = self.left.checked_sub(len).context("a download was too long")?;
        Ok(len)
    }

    /// The origin's own count of the requests that it has served.
    pub fn served(&mut self) -> Result<f64> {
        let rest = self.get("status", "handled requests\n")?;
        Ok(str::from_utf8(&rest)?.split_whitespace().nth(2).context("no count")?.parse()?)
    }

    /// Reads until `mark` has come, and returns what came behind it.
    fn get(&mut self, path: &str, mark: &str) -> Result<Vec<u8>> {
        self.socket
            .write_all(format!("GET /{path} HTTP/1.1\r\nHost: origin\r\n\r\n").as_bytes())?;
        let (mut response, mut filled) = ([0; 1024], 0);
        loop {
            let len = self.socket.read(&mut response[filled..])?;
            filled += len;
            let response = &response[..filled];
            let is_ok = b"HTTP/1.1 200".starts_with(&response[..filled.min(12)]);
            ensure!(len > 0 && is_ok, "a bad response: {}", response.escape_ascii());
            if let Some(at) = response.windows(mark.len()).position(|part| part == mark.as_bytes())
            {
                return Ok(response[at + mark.len()..].to_vec());
            }
        }
    }
}
