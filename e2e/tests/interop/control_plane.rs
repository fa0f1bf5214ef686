//! Stands in for Linkerd's control plane: the gRPC calls that a proxy needs to act as a gateway.
//!
//! Names are looked up in west's real Endpoints. Answers are protobuf, built field by field; the
//! numbers are those of linkerd2-proxy-api 0.20.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use bytes::Bytes;
use farside_e2e::{WEST, items};
use h2::RecvStream;
use h2::server::SendResponse;
use http::{HeaderMap, HeaderValue, Request, Response};
use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint};
use tokio::net::TcpListener;

pub struct ControlPlane {
    /// The gateway's certificate and its intermediates, as DER.
    pub chain: Vec<Vec<u8>>,
}

enum Answer {
    Once(Vec<u8>),
    /// The proxy takes the end of a watch for a failure.
    Watch(Vec<u8>),
    Status(&'static str),
}

const UNKNOWN: &str = "2";
const NOT_FOUND: &str = "5";

#[derive(Message)]
struct GetDestination {
    #[prost(string, tag = "2")]
    path: String,
}

impl ControlPlane {
    pub async fn serve(self, listener: TcpListener) -> Result<()> {
        let this = Arc::new(self);
        loop {
            let (socket, _) = listener.accept().await?;
            let this = Arc::clone(&this);
            tokio::spawn(async move {
                let mut connection = h2::server::handshake(socket).await?;
                while let Some(call) = connection.accept().await {
                    let (request, respond) = call?;
                    tokio::spawn(Arc::clone(&this).call(request, respond));
                }
                anyhow::Ok(())
            });
        }
    }

    async fn call(
        self: Arc<Self>,
        mut request: Request<RecvStream>,
        mut respond: SendResponse<Bytes>,
    ) -> Result<()> {
        let mut body = Vec::new();
        while let Some(data) = request.body_mut().data().await {
            body.extend(data?);
        }
        let answer = match request.uri().path().trim_start_matches("/io.linkerd.proxy.") {
            "identity.Identity/Certify" => Answer::Once(self.certificate()?),
            "inbound.InboundServerPolicies/WatchPort" => Answer::Watch(any_mesh_identity()),
            "destination.Destination/GetProfile" => {
                let path = GetDestination::decode(body.get(5..).context("no message")?)?.path;
                let found = tokio::task::spawn_blocking(move || profile(&path)).await?;
                // This status makes the proxy retry for ever, as Linkerd's own does.
                found.map_or(Answer::Status(UNKNOWN), Answer::Watch)
            }
            // Without an outbound policy, the proxy forwards to the profile's endpoint.
            _ => Answer::Status(NOT_FOUND),
        };
        let head = Response::builder().header("content-type", "application/grpc");
        let message = match &answer {
            Answer::Once(message) | Answer::Watch(message) => message,
            Answer::Status(code) => {
                respond.send_response(head.header("grpc-status", *code).body(())?, true)?;
                return Ok(());
            }
        };
        let mut stream = respond.send_response(head.body(())?, false)?;
        let length = u32::try_from(message.len())?.to_be_bytes();
        stream.send_data([&[0][..], &length, message].concat().into(), false)?;
        if let Answer::Watch(_) = answer {
            std::future::poll_fn(|context| stream.poll_reset(context)).await?;
            return Ok(());
        }
        let passed = ("grpc-status".parse()?, HeaderValue::from_static("0"));
        Ok(stream.send_trailers(HeaderMap::from_iter([passed]))?)
    }

    fn certificate(&self) -> Result<Vec<u8>> {
        let expiry = SystemTime::UNIX_EPOCH.elapsed()? + Duration::from_secs(3600);
        let tag = |position| if position == 0 { 1 } else { 2 };
        let chain = self.chain.iter().enumerate().map(|(position, der)| field(tag(position), der));
        Ok(chain.chain([field(3, number(1, expiry.as_secs()))]).flatten().collect())
    }
}

/// As in Linkerd, a named pod is reached on the port asked for, and a Service on its target port.
fn profile(path: &str) -> Option<Vec<u8>> {
    let (name, port) = path.rsplit_once(':')?;
    let mut labels = name.strip_suffix(&format!(".svc.{}", WEST.domain()))?.rsplit('.');
    let (space, service, hostname) =
        (WEST.namespace(labels.next()?), labels.next()?, labels.next());
    let subset = &space.get(&format!("endpoints/{service}")).ok()?["subsets"][0];
    let mut pods = items(subset, "/addresses").iter();
    let pod = pods.find(|pod| hostname.is_none_or(|hostname| pod["hostname"] == hostname))?;
    let mut port: u64 = port.parse().ok()?;
    if hostname.is_none() {
        let service = space.get(&format!("service/{service}")).ok()?;
        let declared = items(&service, "/spec/ports").iter().find(|p| p["port"] == port)?;
        let target = items(subset, "/ports").iter().find(|p| p["name"] == declared["name"])?;
        port = target["port"].as_u64()?;
    }
    let address = [field(1, ip(pod["ip"].as_str()?.parse().ok()?)), number(2, port)];
    Some(field(6, [field(1, address.concat()), number(3, 10_000)].concat()))
}

/// The policy that Linkerd's chart gives its gateway: any meshed identity, from any network.
fn any_mesh_identity() -> Vec<u8> {
    let named = |tag| field(tag, [field(1, "name"), field(2, "linkerd-gateway")].concat());
    let detect = field(1, field(1, number(1, 10)));
    let everywhere = field(1, field(1, field(1, ip(Ipv4Addr::UNSPECIFIED))));
    let any_suffix = field(2, field(2, field(2, field(2, []))));
    [field(1, detect), field(3, [everywhere, any_suffix, named(3)].concat()), named(4)].concat()
}

fn ip(address: Ipv4Addr) -> Vec<u8> {
    let mut bytes = Vec::new();
    prost::encoding::fixed32::encode(1, &address.to_bits(), &mut bytes);
    bytes
}

fn number(tag: u32, value: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    prost::encoding::uint64::encode(tag, &value, &mut bytes);
    bytes
}

fn field(tag: u32, content: impl AsRef<[u8]>) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode_key(tag, WireType::LengthDelimited, &mut bytes);
    encode_varint(content.as_ref().len() as u64, &mut bytes);
    bytes.extend(content.as_ref());
    bytes
}
