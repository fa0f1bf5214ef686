//! Bytes pass untouched. In every test of this folder the server speaks first.

use std::io::{ErrorKind, Read, Write};
use std::net::Shutdown;
use std::time::Duration;

use farside_e2e::*;

use super::rig::{self, PORT};
use super::traffic::Caller;

/// Of four bytes each.
const WORDS: u32 = 2 << 20;

#[test]
fn closes_and_resets_arrive_as_they_were_sent() -> Result<()> {
    shared(|lab| {
        let ns = lab.namespace("bytes")?;
        rig::servers(&ns.west, "srv", 1)?;
        let client = Caller::start(&ns.east)?;
        let server = client.find(&ns.east, "srv-0.srv-west")?;
        let data: Vec<u8> = (0..WORDS).flat_map(u32::to_be_bytes).collect();
        let whole = format!("closed {} {}", data.len(), crc32fast::hash(&data));
        let outcome = |id: &str| {
            eventually(&format!("the server has read {id} to its end"), || {
                let told =
                    std::io::read_to_string(client.open(&server, &format!("outcome {id}"))?)?;
                ensure!(!told.is_empty(), "not yet");
                Ok(told)
            })
        };

        // The client closes its half, and still gets an answer.
        let mut socket = client.open_patiently(&server, "sum")?;
        socket.write_all(&data)?;
        socket.shutdown(Shutdown::Write)?;
        assert_eq!(std::io::read_to_string(socket).context("the sum")?, whole);

        // The server closes its half, and still reads.
        let mut socket = client.open(&server, "half-close a")?;
        assert_eq!(socket.read(&mut [0]).context("the half-close")?, 0);
        socket.write_all(&data)?;
        drop(socket);
        assert_eq!(outcome("a")?, whole);

        // Either side closes with megabytes that the other has not read.
        client.open(&server, "upload b")?.write_all(&data)?;
        assert_eq!(outcome("b")?, whole);
        let (socket, mut received) =
            (client.open_patiently(&server, &format!("download {WORDS}"))?, vec![]);
        while (&socket).take(64 << 10).read_to_end(&mut received).context("the download")? > 0 {
            std::thread::sleep(Duration::from_millis(5));
        }
        assert!(received == data, "{} of {} bytes came", received.len(), data.len());
        drop(socket);

        // Either side resets.
        let read = client.open(&server, "reset")?.read(&mut [0]);
        assert_eq!(read.map_err(|error| error.kind()), Err(ErrorKind::ConnectionReset));
        let mut socket = client.open(&server, "upload c")?;
        socket.write_all(&data)?;
        socket2::SockRef::from(&socket).set_linger(Some(Duration::ZERO))?;
        drop(socket);
        assert_eq!(outcome("c")?, "reset");

        let labels = [("namespace", &*ns.name), ("service", "srv"), ("flow", "to_peer")];
        assert!(rig::metric(EAST, "bytes_total", &labels)? >= 3 * data.len() as u64);
        assert!(rig::metric(WEST, "bytes_total", &labels)? >= data.len() as u64);
        eventually_eq("every connection has been let go of", [0, 0], || {
            let open = |cluster| rig::metric(cluster, "open_connections", &labels[..2]);
            Ok([open(EAST)?, open(WEST)?])
        })
    })
}

/// West's own API server is the TLS server: it checks kubectl's certificate, and kubectl checks its.
#[test]
fn mutual_tls_runs_end_to_end() -> Result<()> {
    shared(|lab| {
        let ns = lab.namespace("tls")?;
        rig::export(&ns.west, "api", json!({"ports": [{"name": "first", "port": PORT}]}))?;
        rig::endpoints(&ns.west, "api", 6443, json!([{"addresses": [WEST.node_ip()?]}]))?;
        let server = format!("--server=https://{}", rig::address(&ns.east, "api-west")?);
        eventually_eq("kubectl reads west's nodes through the mirror", "node/west\n", || {
            let kubectl = EAST.program("kubectl").args(["--context=west", "--request-timeout=10s"]);
            kubectl.args([&server, "--tls-server-name=kubernetes", "get", "nodes", "-oname"]).run()
        })
    })
}
