//! Transfers that go on until they are told to finish, with every byte checked.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};

use farside_e2e::*;

use super::traffic::{Caller, Server};

/// A prime, so that pieces do not line up with frames or buffers.
pub const PIECE: usize = 16_381;

pub trait Transfer: Send + 'static {
    fn socket(&self) -> &TcpStream;
    /// Moves one more piece.
    fn advance(&mut self) -> Result<()>;
    /// Expects all that is on its way to arrive, and then a clean end.
    fn finish(self) -> Result<()>;
}

/// The server sends as fast as it can, so the path is full whenever this is not read.
pub struct Download {
    socket: TcpStream,
    /// Each download has its own, which shows up bytes that belong to another.
    piece: Vec<u8>,
    received: u64,
}

pub struct Upload {
    socket: TcpStream,
    piece: Vec<u8>,
    sent: usize,
    sum: crc32fast::Hasher,
}

impl Download {
    pub fn start(client: &Caller, server: &Server) -> Result<Self> {
        let client = client.with_small_buffers();
        let mut socket = client.open_patiently(server, &format!("stream {PIECE}"))?;
        let piece = random_piece();
        socket.write_all(&piece)?;
        Ok(Self { socket, piece, received: 0 })
    }

    /// False at a clean end.
    fn read_piece(&mut self) -> Result<bool> {
        let (mut piece, number) = (Vec::with_capacity(PIECE), self.received);
        let read = (&self.socket).take(PIECE as u64).read_to_end(&mut piece);
        if read.with_context(|| format!("a download broke at piece {number}"))? == 0 {
            return Ok(false);
        }
        self.piece[..8].copy_from_slice(&number.to_be_bytes());
        ensure!(piece == self.piece, "piece {number} of a download is cut short or wrong");
        self.received += 1;
        Ok(true)
    }
}

impl Transfer for Download {
    fn socket(&self) -> &TcpStream {
        &self.socket
    }

    fn advance(&mut self) -> Result<()> {
        ensure!(self.read_piece()?, "a download ended early");
        Ok(())
    }

    fn finish(mut self) -> Result<()> {
        self.advance()?;
        self.socket.shutdown(Shutdown::Write).context("a download broke")?;
        while self.read_piece()? {}
        Ok(())
    }
}

impl Upload {
    pub fn start(client: &Caller, server: &Server) -> Result<Self> {
        let socket = client.open_patiently(server, "sum")?;
        Ok(Self { socket, piece: random_piece(), sent: 0, sum: crc32fast::Hasher::new() })
    }
}

impl Transfer for Upload {
    fn socket(&self) -> &TcpStream {
        &self.socket
    }

    fn advance(&mut self) -> Result<()> {
        self.piece[..8].copy_from_slice(&(self.sent as u64).to_be_bytes());
        let written = self.socket.write_all(&self.piece);
        written.with_context(|| format!("an upload broke after {} bytes", self.sent))?;
        self.sum.update(&self.piece);
        self.sent += PIECE;
        Ok(())
    }

    fn finish(self) -> Result<()> {
        self.socket.shutdown(Shutdown::Write).context("an upload broke")?;
        let told = io::read_to_string(&self.socket).context("an upload broke at its end")?;
        let whole = format!("closed {} {}", self.sent, self.sum.finalize());
        ensure!(told == whole, "the server says {told:?} of an upload, not {whole:?}");
        Ok(())
    }
}

fn random_piece() -> Vec<u8> {
    let mut piece = vec![0; PIECE];
    fastrand::Rng::new().fill(&mut piece);
    piece
}
