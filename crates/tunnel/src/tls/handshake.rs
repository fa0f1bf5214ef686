//! Runs rustls's handshake on a socket, and reads not a byte past its end.

use std::io;
use std::sync::Arc;
use std::time::SystemTime;

use rustls::client::UnbufferedClientConnection;
use rustls::server::UnbufferedServerConnection;
use rustls::unbuffered::{ConnectionState, EncodeError, UnbufferedStatus};
use rustls::{ClientConfig, CommonState, Error, InvalidMessage, ServerConfig};
use rustls_pki_types::{CertificateDer, ServerName};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::keys::Schedule;
use super::{ALPN, Keys, RECORD_HEADER, next_expiry, record_len};

/// Several times a chain of large RSA certificates.
const MAX_HANDSHAKE: usize = 64 << 10;

/// A finished handshake.
pub struct Session {
    pub keys: Keys,
    /// The other side's, verified.
    pub chain: Vec<CertificateDer<'static>>,
    pub expires: SystemTime,
}

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Tls(#[from] Error),
}

pub async fn connect(
    socket: &mut TcpStream,
    config: Arc<ClientConfig>,
    name: ServerName<'static>,
) -> Result<Session, Failure> {
    let started = SystemTime::now();
    let mut connection = UnbufferedClientConnection::new(config, name)?;
    run(socket, |received, to_send| {
        let (used, next) = step(connection.process_tls_records(received), to_send);
        (used, next.map(|next| next.given(&connection)))
    })
    .await?;
    let chain = chain_of(&connection)?;
    let (secrets, schedule) = connection.dangerous_into_kernel_connection()?;
    Session::new(Keys::new(secrets, Schedule::Client(schedule)), chain, started)
}

pub async fn accept(socket: &mut TcpStream, config: Arc<ServerConfig>) -> Result<Session, Failure> {
    let started = SystemTime::now();
    let mut connection = UnbufferedServerConnection::new(config)?;
    run(socket, |received, to_send| {
        let (used, next) = step(connection.process_tls_records(received), to_send);
        (used, next.map(|next| next.given(&connection)))
    })
    .await?;
    let chain = chain_of(&connection)?;
    let (secrets, schedule) = connection.dangerous_into_kernel_connection()?;
    Session::new(Keys::new(secrets, Schedule::Server(schedule)), chain, started)
}

impl Session {
    fn new(
        keys: Result<Keys, crate::Refusal>,
        chain: Vec<CertificateDer<'static>>,
        started: SystemTime,
    ) -> Result<Self, Failure> {
        let keys = keys.map_err(|refusal| Error::General(refusal.message))?;
        Ok(Self { keys, expires: next_expiry(&chain, started), chain })
    }
}

enum Next {
    Step,
    Read,
    Done,
}

impl Next {
    fn given(self, state: &CommonState) -> Self {
        match self {
            Self::Read if !state.is_handshaking() => Self::Done,
            next => next,
        }
    }
}

/// `step` gets the bytes received and adds to those to send; it says how many it has used up.
async fn run(
    socket: &mut TcpStream,
    mut step: impl FnMut(&mut [u8], &mut Vec<u8>) -> (usize, Result<Next, Error>),
) -> Result<(), Failure> {
    let (mut received, mut to_send, mut total) = (Vec::new(), Vec::new(), 0);
    loop {
        let (used, next) = step(&mut received, &mut to_send);
        received.drain(..used.min(received.len()));
        match next {
            Ok(Next::Step) => {}
            Ok(Next::Read) => {
                socket.write_all(&std::mem::take(&mut to_send)).await?;
                total += read_record(socket, &mut received).await?;
                if total > MAX_HANDSHAKE {
                    return Err(Error::from(InvalidMessage::HandshakePayloadTooLarge).into());
                }
            }
            Ok(Next::Done) => return Ok(socket.write_all(&to_send).await?),
            Err(error) => {
                // One more step yields the alert that tells the other side why.
                let _ = step(&mut received, &mut to_send);
                let _ = socket.write_all(&to_send).await;
                return Err(error.into());
            }
        }
    }
}

fn step<Side>(
    status: UnbufferedStatus<'_, '_, Side>,
    to_send: &mut Vec<u8>,
) -> (usize, Result<Next, Error>) {
    let next = status.state.and_then(|state| match state {
        ConnectionState::EncodeTlsData(mut data) => {
            if let Err(EncodeError::InsufficientSize(size)) = data.encode(&mut []) {
                let start = to_send.len();
                to_send.resize(start + size.required_size, 0);
                data.encode(&mut to_send[start..]).map_err(|_| Error::EncryptError)?;
            }
            Ok(Next::Step)
        }
        ConnectionState::TransmitTlsData(data) => {
            data.done();
            Ok(Next::Step)
        }
        ConnectionState::BlockedHandshake | ConnectionState::WriteTraffic(_) => Ok(Next::Read),
        _ => Err(Error::HandshakeNotComplete),
    });
    (status.discard, next)
}

async fn read_record(socket: &mut TcpStream, received: &mut Vec<u8>) -> Result<usize, Failure> {
    let mut header = [0; RECORD_HEADER];
    socket.read_exact(&mut header).await?;
    // Something that is not TLS would otherwise keep us waiting for a length that it never meant.
    let is_tls = matches!(header, [20..=23, 3, ..]);
    let len = record_len(&header).ok().flatten().filter(|_| is_tls);
    let len = len.ok_or(Error::from(InvalidMessage::InvalidContentType))?;
    let start = received.len();
    received.extend(header);
    received.resize(start + len, 0);
    socket.read_exact(&mut received[start + RECORD_HEADER..]).await?;
    Ok(len)
}

fn chain_of(state: &CommonState) -> Result<Vec<CertificateDer<'static>>, Error> {
    if state.alpn_protocol() != Some(ALPN) {
        return Err(Error::NoApplicationProtocol);
    }
    Ok(state.peer_certificates().ok_or(Error::NoCertificatesPresented)?.to_vec())
}
