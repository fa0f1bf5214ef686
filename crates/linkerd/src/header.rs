//! The transport header: the first bytes inside TLS, which tell a Linkerd gateway where to connect.

use farside_model::names::is_dns_name;
use prost::Message;

/// The ALPN protocol under which a gateway expects the header.
pub const ALPN: &[u8] = b"transport.l5d.io/v1";
const PREFACE: &[u8] = b"transport.l5d.io/v1\r\n\r\n";
const MAX_MESSAGE_BYTES: usize = 65_536;

/// Asks for an opaque stream, which reaches HTTP and TCP Services alike.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Header {
    name: String,
    port: u16,
}

/// Why a header cannot be made or read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message says what it means")]
pub enum HeaderError {
    #[error("the bytes do not start with Linkerd's transport header")]
    NoPreface,
    #[error("the transport header claims {0} bytes, and the limit is {MAX_MESSAGE_BYTES}")]
    TooLong(usize),
    #[error("the transport header is not valid protobuf")]
    Malformed,
    #[error("{0:?} is not a DNS name of at most 253 characters")]
    BadName(String),
    #[error("{0} is not a port")]
    BadPort(i32),
}

#[derive(Message)]
struct Fields {
    #[prost(int32, tag = "1")]
    port: i32,
    #[prost(string, tag = "2")]
    name: String,
}

impl Header {
    /// For a Service, or the pod of it that has `hostname`, in a cluster with this domain.
    pub fn of(
        hostname: Option<&str>,
        service: &str,
        namespace: &str,
        domain: &str,
        port: u16,
    ) -> Result<Self, HeaderError> {
        let pod = hostname.map(|hostname| format!("{hostname}.")).unwrap_or_default();
        Self::new(&format!("{pod}{service}.{namespace}.svc.{domain}"), port.into())
    }

    fn new(name: &str, port: i32) -> Result<Self, HeaderError> {
        let name = name.strip_suffix('.').unwrap_or(name).to_ascii_lowercase();
        match u16::try_from(port) {
            Ok(0) | Err(_) => Err(HeaderError::BadPort(port)),
            Ok(port) if is_dns_name(&name) => Ok(Self { name, port }),
            Ok(_) => Err(HeaderError::BadName(name)),
        }
    }

    /// The bytes that go before a connection's own.
    pub fn encode(&self) -> Vec<u8> {
        let message = Fields { port: self.port.into(), name: self.name.clone() }.encode_to_vec();
        [PREFACE, &(message.len() as u32).to_be_bytes(), &message].concat()
    }

    /// The header at the start of `bytes` and what follows it, or `None` until all of it is there.
    pub fn decode(bytes: &[u8]) -> Result<Option<(Self, &[u8])>, HeaderError> {
        let Some(rest) = bytes.strip_prefix(PREFACE) else {
            return PREFACE.starts_with(bytes).then_some(None).ok_or(HeaderError::NoPreface);
        };
        let Some((length, rest)) = rest.split_first_chunk() else { return Ok(None) };
        let length = u32::from_be_bytes(*length) as usize;
        if length > MAX_MESSAGE_BYTES {
            return Err(HeaderError::TooLong(length));
        }
        let Some((message, rest)) = rest.split_at_checked(length) else { return Ok(None) };
        let fields = Fields::decode(message).map_err(|_| HeaderError::Malformed)?;
        Ok(Some((Self::new(&fields.name, fields.port)?, rest)))
    }
}

impl std::fmt::Display for Header {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}:{}", self.name, self.port)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const WEB: &[u8] =
        b"transport.l5d.io/v1\r\n\r\n\0\0\0\x1f\x08\x90\x3f\x12\x1aweb.demo.svc.cluster.local";

    fn framed(message: &[u8]) -> Vec<u8> {
        [PREFACE, &(message.len() as u32).to_be_bytes(), message].concat()
    }

    #[test]
    fn a_service_is_asked_for_as_linkerds_own_client_does() {
        assert_eq!(Header::of(None, "web", "demo", "cluster.local", 8080).unwrap().encode(), WEB);
    }

    #[test]
    fn what_the_real_proxy_accepted_is_still_what_is_sent() {
        let vectors: Vec<_> = include_str!("accepted-headers.txt").lines().skip(1).collect();
        let sent =
            [(Some("nginx-set-0"), "nginx-svc", 80), (None, "raw", 7)].map(|(pod, to, port)| {
                let header = Header::of(pod, to, "interop", "west.cluster.local", port).unwrap();
                let hex: String =
                    header.encode().iter().map(|byte| format!("{byte:02x}")).collect();
                format!("{header} {hex}")
            });
        assert_eq!(vectors, sent);
    }

    #[test]
    fn other_fields_capitals_and_a_final_dot_are_taken() {
        let bytes = framed(b"\x08\x50\x12\x04A.b.\x1a\x02\x12\x00");
        assert_eq!(Header::decode(&bytes).unwrap().unwrap().0.to_string(), "a.b:80");
    }

    #[test]
    fn what_breaks_a_limit_is_refused() {
        let error = |bytes: &[u8]| Header::decode(bytes).unwrap_err();
        assert_eq!(error(b"GET /"), HeaderError::NoPreface);
        assert_eq!(error(&[PREFACE, &[0, 1, 0, 1]].concat()), HeaderError::TooLong(65_537));
        assert_eq!(error(&framed(b"\x12\x09a")), HeaderError::Malformed);
        assert_eq!(error(&framed(b"\x12\x01a")), HeaderError::BadPort(0));
        assert_eq!(error(&framed(b"\x08\x80\x80\x04\x12\x01a")), HeaderError::BadPort(65_536));
        let long = vec!["a".repeat(60); 4].join(".");
        assert!(matches!(Header::of(None, "web", "demo", &long, 80), Err(HeaderError::BadName(_))));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_header_survives_any_split(name in "[a-z0-9]{1,63}(\\.[a-z]{1,60}){0,3}", port in 1..65536) {
            let header = Header::new(&name, port).unwrap();
            let bytes = header.encode();
            for end in 0..bytes.len() {
                prop_assert_eq!(Header::decode(&bytes[..end]), Ok(None));
            }
            let sent = [&bytes[..], b"payload"].concat();
            prop_assert_eq!(Header::decode(&sent), Ok(Some((header, &b"payload"[..]))));
        }
    }
}
