//! What a stream is opened to.

use std::net::IpAddr;

use prost::Message;

use crate::{Reason, Refusal};

/// As for any Kubernetes object.
const MAX_NAME: usize = 253;

const CONNECT: u32 = 1;
const PROBE: u32 = 2;
const CATALOG: u32 = 3;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    Connect(Destination),
    /// Connects, names the pod that answered, and closes.
    Probe(Destination),
    Catalog,
}

/// An exported Service, or one of its pods, as the exporter names it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Destination {
    pub namespace: String,
    pub service: String,
    pub hostname: Option<String>,
    pub port: u16,
    pub caller: Option<Caller>,
}

/// The pod that made the connection, on the importer's word.
#[derive(Clone, PartialEq, Eq, Message)]
pub struct Caller {
    #[prost(string, tag = "1")]
    pub namespace: String,
    #[prost(string, tag = "2")]
    pub service_account: String,
    #[prost(string, tag = "3")]
    pub pod: String,
}

/// The payload of an OPEN frame.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Opening {
    pub target: Target,
    /// Where the connection came from, on the importer's word.
    pub client: Option<IpAddr>,
}

#[derive(Message)]
struct Encoded {
    #[prost(uint32, tag = "1")]
    kind: u32,
    #[prost(string, tag = "2")]
    namespace: String,
    #[prost(string, tag = "3")]
    service: String,
    #[prost(string, optional, tag = "4")]
    hostname: Option<String>,
    #[prost(uint64, tag = "5")]
    port: u64,
    #[prost(message, optional, tag = "6")]
    caller: Option<Caller>,
    #[prost(bytes = "vec", tag = "7")]
    client: Vec<u8>,
}

impl Target {
    /// The payload of an OPEN frame. Refuses what [`Self::decode`] would.
    pub fn encode(&self) -> Result<Vec<u8>, Refusal> {
        Opening { target: self.clone(), client: None }.encode()
    }

    /// Every name in the result is short and safe to log.
    pub fn decode(bytes: &[u8]) -> Result<Self, Refusal> {
        Opening::decode(bytes).map(|opening| opening.target)
    }
}

impl Opening {
    pub fn encode(self) -> Result<Vec<u8>, Refusal> {
        let (kind, destination) = match self.target {
            Target::Connect(destination) => (CONNECT, destination.checked()?),
            Target::Probe(destination) => (PROBE, destination.checked()?),
            Target::Catalog => (CATALOG, Destination::default()),
        };
        let Destination { namespace, service, hostname, port, caller } = destination;
        let client = match self.client {
            Some(IpAddr::V4(address)) => address.octets().to_vec(),
            Some(IpAddr::V6(address)) => address.octets().to_vec(),
            None => Vec::new(),
        };
        let port = port.into();
        Ok(Encoded { kind, namespace, service, hostname, port, caller, client }.encode_to_vec())
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Refusal> {
        let Encoded { kind, namespace, service, hostname, port, caller, client } =
            Encoded::decode(bytes).map_err(|_| bad("cannot be read"))?;
        let port = u16::try_from(port).unwrap_or(0);
        let destination = Destination { namespace, service, hostname, port, caller };
        let target = match kind {
            CONNECT => Target::Connect(destination.checked()?),
            PROBE => Target::Probe(destination.checked()?),
            CATALOG => Target::Catalog,
            _ => return Err(bad("is of a kind that this gateway does not know; upgrade it")),
        };
        let v4 = <[u8; 4]>::try_from(&*client).map(IpAddr::from);
        let client = v4.or_else(|_| <[u8; 16]>::try_from(&*client).map(IpAddr::from)).ok();
        Ok(Self { target, client })
    }
}

impl Destination {
    fn checked(self) -> Result<Self, Refusal> {
        let of_caller = self.caller.iter().flat_map(|c| [&c.namespace, &c.service_account, &c.pod]);
        let names = [&self.namespace, &self.service].into_iter().chain(&self.hostname);
        if !names.chain(of_caller).all(|name| is_name(name)) {
            return Err(bad("holds a name that Kubernetes would not accept"));
        }
        if self.port == 0 {
            return Err(bad("has no port from 1 to 65535"));
        }
        Ok(self)
    }
}

fn is_name(text: &str) -> bool {
    (1..=MAX_NAME).contains(&text.len())
        && text.bytes().all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.'))
}

fn bad(fault: &str) -> Refusal {
    Refusal::new(Reason::BadTarget, format!("the stream's target {fault}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const STORED: &[u8] =
        b"\x08\x01\x12\x02db\x1a\x02pg\x22\x04pg-0\x28\x50\x32\x09\x0a\x01a\x12\x01b\x1a\x01c";

    fn destination() -> Destination {
        Destination {
            namespace: "db".into(),
            service: "pg".into(),
            hostname: Some("pg-0".into()),
            port: 80,
            caller: Some(Caller {
                namespace: "a".into(),
                service_account: "b".into(),
                pod: "c".into(),
            }),
        }
    }

    #[test]
    fn version_1_is_read_and_written_unchanged() {
        assert_eq!(Target::Connect(destination()).encode().unwrap(), STORED);
        assert_eq!(Target::decode(STORED), Ok(Target::Connect(destination())));
        assert_eq!(Target::Catalog.encode().unwrap(), b"\x08\x03");
    }

    #[test]
    fn unknown_fields_are_ignored() {
        let newer = [STORED, b"\x7a\x03new"].concat();
        assert_eq!(Target::decode(&newer), Ok(Target::Connect(destination())));
    }

    #[test]
    fn the_client_is_an_address_of_either_family_or_none() {
        let from = |client: &str| Opening {
            target: Target::Connect(destination()),
            client: client.parse().ok(),
        };
        let stored = [STORED, b"\x3a\x04\x0a\x00\x00\x07"].concat();
        assert_eq!(from("10.0.0.7").encode().unwrap(), stored);
        for client in ["10.0.0.7", "fd00::7", ""] {
            assert_eq!(Opening::decode(&from(client).encode().unwrap()), Ok(from(client)));
        }
        assert_eq!(Opening::decode(&[STORED, b"\x3a\x01\x0a"].concat()), Ok(from("")));
    }

    #[test]
    fn a_bad_kind_name_or_port_is_refused() {
        // A later field replaces an earlier one.
        let faults: [&[u8]; 6] =
            [b"\x08\x09", b"\x12\x00", b"\x22\x02a\n", b"\x28\x00", b"\x28\xd0\x80\x04", b"\x12"];
        for fault in faults {
            let refusal = Target::decode(&[STORED, fault].concat()).unwrap_err();
            assert_eq!(refusal.reason, Reason::BadTarget, "{fault:?}");
        }
        let long = Destination { service: "a".repeat(MAX_NAME + 1), ..destination() };
        assert_eq!(Target::Probe(long).encode().unwrap_err().reason, Reason::BadTarget);
    }
}
