//! TLS 1.3 record protection (RFC 8446, section 5), in place.
//!
//! rustls would copy every byte twice on its way out and twice on its way in. The cipher is
//! ring's: aws-lc uses VAES only with AVX-512, and is half as fast on processors without that.

use std::ops::Range;

use ring::aead::{AES_128_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use rustls::client::ClientConnectionData;
use rustls::crypto::cipher::{self, Iv, make_tls13_aad};
use rustls::kernel::KernelConnection;
use rustls::server::ServerConnectionData;
use rustls::{ConnectionTrafficSecrets, ExtractedSecrets};

use super::explain::explain_alert;
use crate::Refusal;

pub const MAX_PLAINTEXT: usize = 1 << 14;
pub const RECORD_HEADER: usize = 5;
/// The content type and the tag.
pub const RECORD_TRAILER: usize = 1 + TAG;
pub const MAX_RECORD: usize = RECORD_HEADER + MAX_PLAINTEXT + 256;
const TAG: usize = 16;

const ALERT: u8 = 21;
const HANDSHAKE: u8 = 22;
const APPLICATION_DATA: u8 = 23;
const CLOSE_NOTIFY: [u8; 2] = [1, 0];
const KEY_UPDATE: [u8; 5] = [24, 0, 0, 1, 0];
const KEY_UPDATE_REQUESTED: [u8; 5] = [24, 0, 0, 1, 1];

/// Well within the 2^24.5 that section 5.5 allows AES-GCM. Unit tests pass it many times.
const RECORDS_PER_KEY: u64 = if cfg!(test) { 50 } else { 1 << 23 };

pub struct Keys {
    sealing: Direction,
    opening: Direction,
    schedule: Schedule,
    update_requested: bool,
}

/// Derives each next key.
pub enum Schedule {
    Client(KernelConnection<ClientConnectionData>),
    Server(KernelConnection<ServerConnectionData>),
}

struct Direction {
    key: LessSafeKey,
    iv: Iv,
    sequence: u64,
}

type Secrets = (u64, ConnectionTrafficSecrets);

/// The length of the record that `bytes` starts with, once its header is there.
pub fn record_len(bytes: &[u8]) -> Result<Option<usize>, Refusal> {
    let Some(&[_, _, _, high, low]) = bytes.first_chunk() else { return Ok(None) };
    match RECORD_HEADER + usize::from(u16::from_be_bytes([high, low])) {
        len @ ..=MAX_RECORD => Ok(Some(len)),
        _ => Err(Refusal::protocol("an oversized TLS record")),
    }
}

impl Keys {
    pub fn new(secrets: ExtractedSecrets, schedule: Schedule) -> Result<Self, Refusal> {
        let (sealing, opening) = (Direction::new(secrets.tx)?, Direction::new(secrets.rx)?);
        Ok(Self { sealing, opening, schedule, update_requested: false })
    }

    /// Seals the plaintext in `record`, which has room for the header and trailer around it.
    pub fn seal(&mut self, record: &mut [u8]) -> Result<(), Refusal> {
        self.seal_as(APPLICATION_DATA, record)
    }

    /// Moves to the next sealing key if it is time, and says how much of `room` that took.
    pub fn update_if_due(&mut self, room: &mut [u8]) -> Result<usize, Refusal> {
        if self.sealing.sequence < RECORDS_PER_KEY && !self.update_requested {
            return Ok(0);
        }
        let len = self.seal_message(HANDSHAKE, &KEY_UPDATE, room)?;
        let next = match &mut self.schedule {
            Schedule::Client(schedule) => schedule.update_tx_secret(),
            Schedule::Server(schedule) => schedule.update_tx_secret(),
        };
        self.sealing = Direction::new(next.map_err(Refusal::protocol)?)?;
        self.update_requested = false;
        Ok(len)
    }

    pub fn close_notify(&mut self) -> Result<Vec<u8>, Refusal> {
        let mut record = vec![0; RECORD_HEADER + CLOSE_NOTIFY.len() + RECORD_TRAILER];
        self.seal_message(ALERT, &CLOSE_NOTIFY, &mut record)?;
        Ok(record)
    }

    /// Opens one whole record, and says where in it the application's data now is.
    pub fn open(&mut self, record: &mut [u8]) -> Result<Range<usize>, Refusal> {
        let forged = || Refusal::protocol("a TLS record does not decrypt");
        let (header, body) = record.split_first_chunk_mut::<RECORD_HEADER>().ok_or_else(forged)?;
        let nonce = self.opening.next_nonce()?;
        let inner = self.opening.key.open_in_place(nonce, Aad::from(*header), body);
        let inner = &*inner.map_err(|_| forged())?;
        let len = inner.iter().rposition(|byte| *byte != 0).ok_or_else(forged)?;
        match inner.split_at(len) {
            (_, [APPLICATION_DATA, ..]) if len <= MAX_PLAINTEXT => {
                Ok(RECORD_HEADER..RECORD_HEADER + len)
            }
            (message, [HANDSHAKE, ..]) if message == KEY_UPDATE => self.follow_update(),
            (message, [HANDSHAKE, ..]) if message == KEY_UPDATE_REQUESTED => {
                self.update_requested = true;
                self.follow_update()
            }
            (&[_, description], [ALERT, ..]) => Err(explain_alert(description.into())),
            _ => Err(Refusal::protocol("an unexpected TLS message")),
        }
    }

    fn follow_update(&mut self) -> Result<Range<usize>, Refusal> {
        let next = match &mut self.schedule {
            Schedule::Client(schedule) => schedule.update_rx_secret(),
            Schedule::Server(schedule) => schedule.update_rx_secret(),
        };
        self.opening = Direction::new(next.map_err(Refusal::protocol)?)?;
        Ok(0..0)
    }

    fn seal_message(&mut self, kind: u8, text: &[u8], room: &mut [u8]) -> Result<usize, Refusal> {
        let record = &mut room[..RECORD_HEADER + text.len() + RECORD_TRAILER];
        record[RECORD_HEADER..][..text.len()].copy_from_slice(text);
        self.seal_as(kind, record)?;
        Ok(record.len())
    }

    fn seal_as(&mut self, kind: u8, record: &mut [u8]) -> Result<(), Refusal> {
        let (header, body) = record.split_at_mut(RECORD_HEADER);
        let aad = make_tls13_aad(body.len());
        header.copy_from_slice(&aad);
        let (inner, tag) = body.split_at_mut(body.len() - TAG);
        inner[inner.len() - 1] = kind;
        let nonce = self.sealing.next_nonce()?;
        let sealed = self.sealing.key.seal_in_place_separate_tag(nonce, Aad::from(aad), inner);
        tag.copy_from_slice(sealed.map_err(|_| unusable())?.as_ref());
        Ok(())
    }
}

impl Direction {
    fn new(secrets: Secrets) -> Result<Self, Refusal> {
        let (sequence, ConnectionTrafficSecrets::Aes128Gcm { key: bytes, iv }) = secrets else {
            return Err(unusable());
        };
        let key = UnboundKey::new(&AES_128_GCM, bytes.as_ref()).map_err(|_| unusable())?;
        Ok(Self { key: LessSafeKey::new(key), iv, sequence })
    }

    /// The only source of nonces, so none is used twice.
    fn next_nonce(&mut self) -> Result<Nonce, Refusal> {
        let nonce = cipher::Nonce::new(&self.iv, self.sequence);
        self.sequence = self.sequence.checked_add(1).ok_or_else(unusable)?;
        Ok(Nonce::assume_unique_for_key(nonce.0))
    }
}

fn unusable() -> Refusal {
    Refusal::new(crate::Reason::ProtocolError, "the tunnel's TLS key cannot be used")
}
