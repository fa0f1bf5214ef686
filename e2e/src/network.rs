//! A cluster's network from the inside, at a fraction of the cost of `kubectl exec`.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{IpAddr, SocketAddr, TcpStream, UdpSocket};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::{Cluster, Cmd, Space, Value, each, kubelab, text};

const TIMEOUT: Duration = Duration::from_secs(10);

impl Cluster {
    /// A host program on the node, where pod IPs and ClusterIPs answer. Its resolver is the host's.
    pub fn program(self, program: impl AsRef<OsStr>) -> Cmd {
        Cmd::new("nsenter").arg(format!("--net={}", kubelab::netns(self).display())).arg(program)
    }

    /// The same on any of its nodes.
    pub fn program_on(self, node: &str, program: impl AsRef<OsStr>) -> Result<Cmd> {
        let netns = format!("--net=/proc/{}/ns/net", self.init_of(node)?);
        Ok(Cmd::new("nsenter").arg(netns).arg(program))
    }

    /// Runs `work` in the node's network. Sockets that it opens stay there.
    pub fn in_network<T: Send>(self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        in_netns(&kubelab::netns(self), work)
    }

    /// CoreDNS's sorted answers of one type, such as `A` or `SRV`; none for a missing name.
    pub fn dig(self, kind: &str, name: &str) -> Result<Vec<String>> {
        let options = fs::read(kubelab::state().join(format!("clusters/{self}/cluster.json")))?;
        let is_ipv6 = serde_json::from_slice::<Value>(&options)?["ip_family"] == "ipv6";
        let server = if is_ipv6 { "@fd00:10:96::a" } else { "@10.96.0.10" };
        let dig = self.program("dig").args([server, "+short", "+time=2", "+tries=3"]);
        let answers = dig.args(["-t", kind, "-q", name]).run()?;
        let mut answers: Vec<_> =
            answers.lines().filter(|line| !line.starts_with(';')).map(str::to_owned).collect();
        answers.sort();
        Ok(answers)
    }

    /// Connects from the node to an IP address or a full DNS name.
    pub fn connect(self, host: &str, port: u16) -> Result<TcpStream> {
        let address = SocketAddr::new(self.resolve(host)?, port);
        self.in_network(|| connect(address))
    }

    /// The trimmed body of a successful HTTP GET from the node.
    pub fn http(self, host: &str, port: u16, path: &str) -> Result<String> {
        http(self.connect(host, port)?, host, path)
    }

    /// A path in the node's own file system.
    pub fn node_path(self, path: &str) -> Result<PathBuf> {
        self.path_on(self.name, path)
    }

    pub(crate) fn path_on(self, node: &str, path: &str) -> Result<PathBuf> {
        Ok(format!("/proc/{}/root{path}", self.init_of(node)?).into())
    }

    /// The host's process id of a node's init.
    fn init_of(self, node: &str) -> Result<String> {
        let number = node.strip_prefix(&format!("{self}-"));
        let folder = number.map(|number| format!("node-{number}/")).unwrap_or_default();
        let record =
            fs::read_to_string(kubelab::state().join(format!("clusters/{self}/{folder}init.pid")))?;
        Ok(record.split(' ').next().unwrap_or_default().to_owned())
    }

    fn resolve(self, host: &str) -> Result<IpAddr> {
        if let Ok(address) = host.parse() {
            return Ok(address);
        }
        let found = self.dig("A", host)?.iter().find_map(|answer| answer.parse().ok());
        found.with_context(|| format!("{host} has no address in {self}"))
    }
}

impl Space {
    /// The full DNS name of `web` or `web-0.web`.
    pub fn dns_name(&self, host: &str) -> String {
        format!("{host}.{}.svc.{}", self.name, self.cluster.domain())
    }

    /// [`Cluster::dig`] for a name in this namespace.
    pub fn dig(&self, kind: &str, host: &str) -> Result<Vec<String>> {
        self.cluster.dig(kind, &self.dns_name(host))
    }

    /// Connects from the node to a name in this namespace.
    pub fn connect(&self, host: &str, port: u16) -> Result<TcpStream> {
        self.cluster.connect(&self.dns_name(host), port)
    }

    /// The name of the nginx pod that answers at a name in this namespace, asked from the node.
    pub fn who_answers(&self, host: &str, port: u16) -> Result<String> {
        self.cluster.http(&self.dns_name(host), port, "/")
    }

    /// Runs `work` in a pod's network, so that its connections come from that pod.
    pub fn in_pod_network<T: Send>(
        &self,
        pod: &str,
        work: impl FnOnce() -> Result<T> + Send,
    ) -> Result<T> {
        let ip: IpAddr = text(&self.get(&format!("pod/{pod}"))?, "/status/podIP")?.parse()?;
        let holds_ip = |netns: &PathBuf| in_netns(netns, || Ok(UdpSocket::bind((ip, 0))?)).is_ok();
        let all = fs::read_dir(self.cluster.node_path("/run/netns")?)?;
        let netns = all.flatten().map(|entry| entry.path()).find(holds_ip);
        in_netns(&netns.with_context(|| format!("no pod in {} has {ip}", self.cluster))?, work)
    }
}

fn in_netns<T: Send>(netns: &Path, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    let netns = File::open(netns).with_context(|| format!("can't open {}", netns.display()))?;
    let mut results = each([work], |work| {
        enter(&netns)?;
        work()
    })?;
    Ok(results.remove(0))
}

#[cfg(target_os = "linux")]
fn enter(netns: &File) -> Result<()> {
    use std::os::fd::AsFd;

    use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

    Ok(move_into_link_name_space(netns.as_fd(), Some(LinkNameSpaceType::Network))?)
}

#[cfg(not(target_os = "linux"))]
fn enter(_: &File) -> Result<()> {
    anyhow::bail!("the lab's networks need Linux")
}

fn connect(address: SocketAddr) -> Result<TcpStream> {
    TcpStream::connect_timeout(&address, TIMEOUT).with_context(|| format!("connect to {address}"))
}

fn http(mut stream: TcpStream, host: &str, path: &str) -> Result<String> {
    stream.set_read_timeout(Some(TIMEOUT))?;
    stream.write_all(format!("GET {path} HTTP/1.0\r\nHost: {host}\r\n\r\n").as_bytes())?;
    let mut response = String::new();
    stream.read_to_string(&mut response).with_context(|| format!("read from {host}"))?;
    let (head, body) = response.split_once("\r\n\r\n").unwrap_or_default();
    ensure!(head.split(' ').nth(1) == Some("200"), "{host} answered {response:?}");
    Ok(body.trim().to_owned())
}
