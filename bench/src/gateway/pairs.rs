//! The origin, and the pairs of hops in front of it.
//!
//! A hop has one thread unless a load asks for more, verifies P-256 certificates both ways and uses
//! AES-128-GCM. HAProxy and nginx resume sessions, and have the buffer size at which they spend
//! least CPU per GB.

use std::fs::{self, File};
use std::net::{SocketAddr, SocketAddrV4, TcpStream};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use farside_e2e::{eventually, farside_binary};
use farside_tunnel::certs::{Issuer, dns_name};
use tempfile::TempDir;

use super::configuration::{self, ROUTE_PORT};
use super::http::{self, SMALL_BODY};
use super::network::{FAR, NEAR, Namespace, Network};
use super::process::Process;
use super::sockets;
use super::tools::{HAPROXY, NGINX, NGINX_STREAM, OPEN_FILES};

pub const ORIGIN: SocketAddr = SocketAddr::V4(SocketAddrV4::new(FAR, 8080));
/// The origin again, with send buffers so small that thousands fit the host's TCP memory.
pub const NARROW_ORIGIN: SocketAddr = SocketAddr::V4(SocketAddrV4::new(FAR, 8081));
/// Leads there, through farside only.
pub const NARROW_ENTRANCE: SocketAddr = SocketAddr::V4(SocketAddrV4::new(NEAR, ROUTE_PORT + 1));
pub const NARROW_BUFFER: usize = 32 << 10;
/// Of the near and the far gateway.
pub const ADMIN: [SocketAddr; 2] =
    [SocketAddr::V4(SocketAddrV4::new(NEAR, 9991)), SocketAddr::V4(SocketAddrV4::new(FAR, 9990))];
pub const FAR_PORT: u16 = 4143;
/// The gateway's default.
pub const BUFFER_BUDGET_MIB: u32 = 128;
const ENTRANCE: SocketAddr = SocketAddr::V4(SocketAddrV4::new(NEAR, ROUTE_PORT));
const PEER_BUFFER: usize = 256 << 10;
const SUITE: &str = "TLS_AES_128_GCM_SHA256";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Path {
    Farside,
    Haproxy,
    Nginx,
    Direct,
}

/// A network with an origin at its far end.
pub struct Site {
    _origin: Process,
    folder: TempDir,
    pub network: Network,
    /// In pages. Kept here, since a load cannot read it from inside the network.
    pub tcp_memory_limit: u64,
}

pub struct Pair {
    pub address: SocketAddr,
    pub hops: Vec<Process>,
}

impl Pair {
    pub fn cpu_seconds(&self) -> Result<f64> {
        self.hops.iter().map(Process::cpu_seconds).sum()
    }

    pub fn resident_kib(&self) -> Result<Vec<f64>> {
        self.hops.iter().map(Process::resident_kib).collect()
    }
}

impl Site {
    pub fn start(network: Network) -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("farside-bench-").tempdir()?;
        let write = |name: &str, text: String| fs::write(folder.path().join(name), text);
        let (east, west) = (Issuer::generate("east")?, Issuer::generate("west")?);
        let day = Duration::from_secs(86_400);
        let (near, far) = (east.issue("east", day)?, west.issue("west", day)?);
        for (name, issuer, leaf) in [("east", &east, &near), ("west", &west, &far)] {
            write(&format!("{name}.pem"), leaf.chain_pem() + &leaf.key_pem())?;
            write(&format!("{name}-roots.pem"), issuer.roots().to_pem())?;
        }
        let importer = configuration::importer(&near, west.roots())?;
        let exporter = configuration::exporter(&far, east.roots());
        write("east.kubeconfig", configuration::serve(&network.near, importer)?)?;
        write("west.kubeconfig", configuration::serve(&network.far, exporter)?)?;
        let _origin = start_origin(&folder, &network.far)?;
        Ok(Self { _origin, folder, network, tcp_memory_limit: sockets::host_limit()? })
    }

    /// Fresh processes that have served one request.
    pub fn pair(&self, path: Path) -> Result<Pair> {
        match path {
            Path::Farside => self.farside_pair(1),
            Path::Haproxy => self.start_hops(self.haproxy_pair()?),
            Path::Nginx => self.start_hops(self.nginx_pair()?),
            Path::Direct => self.when_ready(Pair { address: ORIGIN, hops: Vec::new() }),
        }
    }

    pub fn farside_pair(&self, threads: usize) -> Result<Pair> {
        self.start_hops((self.farside("east", threads), self.farside("west", threads)))
    }

    fn start_hops(&self, (near, far): (Command, Command)) -> Result<Pair> {
        let far = start(far, &self.folder, "far")?;
        let listens = || Ok(TcpStream::connect((FAR, FAR_PORT)).map(drop)?);
        self.network
            .far
            .enter(|| eventually("the far hop listens", listens))
            .with_context(|| self.logs())?;
        let hops = vec![start(near, &self.folder, "near")?, far];
        self.when_ready(Pair { address: ENTRANCE, hops })
    }

    fn when_ready(&self, pair: Pair) -> Result<Pair> {
        let answers = || http::Client::connect(pair.address)?.ping().map(drop);
        let ready = self.network.near.enter(|| eventually("the origin answers", answers));
        ready.with_context(|| self.logs()).map(|()| pair)
    }

    fn logs(&self) -> String {
        let read = |name| fs::read_to_string(self.folder.path().join(format!("{name}.log")));
        ["near", "far", "origin"].map(|name| read(name).unwrap_or_default()).concat()
    }

    fn farside(&self, cluster: &str, threads: usize) -> Command {
        let (namespace, ports) = match cluster {
            "east" => (&self.network.near, [FAR_PORT + 1, ADMIN[0].port()]),
            _ => (&self.network.far, [FAR_PORT, ADMIN[1].port()]),
        };
        let mut gateway = namespace.command(farside_binary());
        gateway.args(["gateway", "--pod-name=bench", "--cluster-name", cluster]);
        gateway.args([format!("--port={}", ports[0]), format!("--admin-port={}", ports[1])]);
        gateway.arg(format!("--threads={threads}"));
        gateway.arg(format!("--buffer-budget={BUFFER_BUDGET_MIB}Mi"));
        // Only what the image sets may tune the C library.
        let [name, value] = farside_e2e::image::LIBC_TUNING;
        gateway.env_clear().env(name, value).env("KUBECONFIG", format!("{cluster}.kubeconfig"));
        gateway
    }

    fn haproxy_pair(&self) -> Result<(Command, Command)> {
        let tls = |ours: &str, theirs: &str| {
            format!(
                "ssl ssl-min-ver TLSv1.3 ciphersuites {SUITE} crt {ours}.pem verify required ca-file {theirs}-roots.pem"
            )
        };
        let hop = |name: &str, namespace: &Namespace, bind: String, server: String| {
            let config = format!(
                "global\n nbthread 1\n maxconn {}\n tune.bufsize {PEER_BUFFER}\n\
                 defaults\n mode tcp\n timeout connect 5s\n timeout client 10m\n timeout server 10m\n\
                 listen hop\n bind {bind}\n server next {server}\n",
                OPEN_FILES / 2 - 100
            );
            fs::write(self.folder.path().join(name), config)?;
            let mut haproxy = namespace.command(HAPROXY);
            haproxy.args(["-db", "-f", name]);
            anyhow::Ok(haproxy)
        };
        let (far, west) = (format!("{FAR}:{FAR_PORT}"), dns_name("west"));
        let to_far = format!("{far} {} verifyhost {west}", tls("east", "west"));
        let from_near = format!("{far} {}", tls("west", "east"));
        Ok((
            hop("near.conf", &self.network.near, ENTRANCE.to_string(), to_far)?,
            hop("far.conf", &self.network.far, from_near, ORIGIN.to_string())?,
        ))
    }

    fn nginx_pair(&self) -> Result<(Command, Command)> {
        let hop = |name: &str, namespace: &Namespace, server: String| {
            let stream =
                format!("stream {{ proxy_buffer_size {PEER_BUFFER}; server {{ {server} }} }}");
            nginx(&self.folder, name, namespace, &stream)
        };
        let near = format!(
            "listen {ENTRANCE} backlog=4096; proxy_pass {FAR}:{FAR_PORT};
             proxy_ssl on; proxy_ssl_protocols TLSv1.3; proxy_ssl_conf_command Ciphersuites {SUITE};
             proxy_ssl_certificate east.pem; proxy_ssl_certificate_key east.pem;
             proxy_ssl_trusted_certificate west-roots.pem; proxy_ssl_verify on; proxy_ssl_name {};",
            dns_name("west")
        );
        let far = format!(
            "listen {FAR}:{FAR_PORT} ssl backlog=4096; proxy_pass {ORIGIN};
             ssl_protocols TLSv1.3; ssl_conf_command Ciphersuites {SUITE};
             ssl_certificate west.pem; ssl_certificate_key west.pem;
             ssl_client_certificate east-roots.pem; ssl_verify_client on;"
        );
        Ok((hop("near", &self.network.near, near)?, hop("far", &self.network.far, far)?))
    }
}

fn start_origin(folder: &TempDir, namespace: &Namespace) -> Result<Process> {
    let mut large = vec![0; http::LARGE_BYTES];
    fastrand::fill(&mut large);
    let path = folder.path().join("large");
    fs::write(&path, large)?;
    // So that no writeback runs beside a measurement.
    File::open(path)?.sync_all()?;
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path {kind};"))
        .concat();
    // No timeout of the origin may end a connection that is paused or cut off.
    let http = format!(
        "http {{
            {temporary} access_log off; sendfile on;
            client_header_timeout 1d; send_timeout 1d;
            keepalive_timeout 1d; keepalive_requests 1000000000;
            server {{
                listen {ORIGIN} backlog=4096; root .;
                listen {NARROW_ORIGIN} backlog=4096 sndbuf={NARROW_BUFFER};
                location = /status {{ stub_status; }}
                location = /small {{ return 200 \"{SMALL_BODY}\"; }}
            }}
        }}"
    );
    start(nginx(folder, "origin", namespace, &http)?, folder, "origin")
}

fn nginx(folder: &TempDir, name: &str, namespace: &Namespace, body: &str) -> Result<Command> {
    let config = format!(
        "load_module {NGINX_STREAM};
         daemon off; master_process off; pid {name}.pid; error_log stderr error;
         events {{ worker_connections {OPEN_FILES}; }}
         {body}"
    );
    let path = folder.path().join(format!("{name}.conf"));
    fs::write(&path, config)?;
    let mut nginx = namespace.command(NGINX);
    nginx.args(["-e", "stderr", "-p"]).arg(folder.path()).arg("-c").arg(path);
    Ok(nginx)
}

fn start(mut command: Command, folder: &TempDir, name: &str) -> Result<Process> {
    let log = File::create(folder.path().join(format!("{name}.log")))?;
    Process::start(command.current_dir(folder.path()).stdout(log.try_clone()?).stderr(log))
}
