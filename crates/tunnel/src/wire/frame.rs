//! The frame format: kind (1 byte), reserved (1), payload length (2), stream (4), payload.

use std::collections::VecDeque;

use crate::Refusal;
use crate::tls::MAX_PLAINTEXT;

pub const HEADER: usize = 8;
pub const MAX_PAYLOAD: usize = MAX_PLAINTEXT - HEADER;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Hello = 1,
    Ping,
    Pong,
    GoAway,
    Open,
    Accept,
    Refuse,
    Data,
    End,
    Reset,
    Credit,
    Return,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame<'a> {
    pub kind: Kind,
    pub stream: u32,
    pub payload: &'a [u8],
}

/// The payload of HELLO and of ACCEPT.
#[derive(prost::Message)]
pub struct Greeting {
    /// Who answers: a gateway process in HELLO, a pod in ACCEPT.
    #[prost(string, tag = "1")]
    pub name: String,
}

/// The frames of one record, without those of unknown kinds.
pub struct Frames<'a>(pub &'a [u8]);

/// Frames that wait for room in the socket.
#[derive(Default)]
pub struct Queue(VecDeque<u8>);

impl Kind {
    const ALL: [Self; 12] = {
        use Kind::*;
        [Hello, Ping, Pong, GoAway, Open, Accept, Refuse, Data, End, Reset, Credit, Return]
    };

    pub fn header(self, stream: u32, length: usize) -> [u8; HEADER] {
        debug_assert!(length <= MAX_PAYLOAD);
        let ([l0, l1], [s0, s1, s2, s3]) = ((length as u16).to_be_bytes(), stream.to_be_bytes());
        [self as u8, 0, l0, l1, s0, s1, s2, s3]
    }
}

impl Frame<'_> {
    /// The count in a CREDIT or RETURN.
    pub fn amount(&self) -> Result<usize, Refusal> {
        let bytes = self.payload.first_chunk().ok_or_else(|| Refusal::protocol("a short frame"))?;
        Ok(u32::from_be_bytes(*bytes) as usize)
    }
}

impl<'a> Iterator for Frames<'a> {
    type Item = Result<Frame<'a>, Refusal>;

    fn next(&mut self) -> Option<Self::Item> {
        while !self.0.is_empty() {
            let Some((kind, stream, payload, rest)) = split(std::mem::take(&mut self.0)) else {
                return Some(Err(Refusal::protocol("a frame runs past the end of its record")));
            };
            self.0 = rest;
            if let Some(&kind) = Kind::ALL.get(usize::from(kind).wrapping_sub(1)) {
                return Some(Ok(Frame { kind, stream, payload }));
            }
        }
        None
    }
}

fn split(bytes: &[u8]) -> Option<(u8, u32, &[u8], &[u8])> {
    let (&[kind, _, l0, l1, stream @ ..], rest) = bytes.split_first_chunk::<HEADER>()?;
    let (payload, rest) = rest.split_at_checked(u16::from_be_bytes([l0, l1]).into())?;
    Some((kind, u32::from_be_bytes(stream), payload, rest))
}

impl Queue {
    pub fn push(&mut self, kind: Kind, stream: u32, payload: &[u8]) {
        self.0.extend(&kind.header(stream, payload.len()));
        self.0.extend(payload);
    }

    pub fn push_amount(&mut self, kind: Kind, stream: u32, amount: usize) {
        self.push(kind, stream, &(amount as u32).to_be_bytes());
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The size of the first frame, header included.
    pub fn first_len(&self) -> Option<usize> {
        Some(HEADER + usize::from(u16::from_be_bytes([*self.0.get(2)?, *self.0.get(3)?])))
    }

    /// Moves the first frame into `slot`, which is of its size.
    pub fn pop_into(&mut self, slot: &mut [u8]) {
        let _ = std::io::Read::read_exact(&mut self.0, slot);
        if self.0.is_empty() {
            self.0.shrink_to(MAX_PLAINTEXT);
        }
    }
}
