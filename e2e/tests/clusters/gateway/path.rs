//! A client in one cluster and a server in another, and what the gateways say of their sessions.

use farside_e2e::*;

use super::rig;
use super::traffic::{Caller, Server};

pub struct Path {
    pub from: Space,
    pub to: Space,
    pub client: Caller,
    pub server: Server,
}

impl Path {
    /// Starts a client in `from`, and waits until it reaches the [`rig::servers`] `srv` of `to`.
    pub fn new(from: &Space, to: &Space) -> Result<Self> {
        let pod = format!("client-of-{}", to.cluster);
        from.client(&pod)?;
        let client = Caller::in_pod(from, &pod)?;
        let server = client.find(from, &format!("srv-0.srv-{}", to.cluster))?;
        Ok(Self { from: from.clone(), to: to.clone(), client, server })
    }

    /// The server as each of the importer's gateway pods offers it, and that pod.
    pub fn by_gateway(&self) -> Result<Vec<(rig::GatewayPod, Server)>> {
        let mirror = format!("srv-0-{}", self.to.cluster);
        let port = rig::route_ports(&self.from, &mirror)?.first().context("no route")?.port();
        each(rig::settled_gateways(self.from.cluster)?, |pod| {
            let address = std::net::SocketAddr::new(pod.ip.parse()?, port);
            let server = Server { address, ..self.server.clone() };
            self.client.wait_for(&server).map(|()| (pod, server))
        })
    }

    /// A metric that has `direction` and `peer`, in the importer and in the exporter.
    pub fn metric(&self, name: &str, labels: &[(&str, &str)]) -> Result<[u64; 2]> {
        let of = |cluster: Cluster, direction: &str, peer: Cluster| {
            let side = [("direction", direction), ("peer", peer.name)];
            rig::metric(cluster, name, &[labels, &side].concat())
        };
        let (importer, exporter) = (self.from.cluster, self.to.cluster);
        Ok([of(importer, "outbound", exporter)?, of(exporter, "inbound", importer)?])
    }

    /// Waits until both sides have sessions with these labels.
    pub fn has_sessions(&self, labels: &[(&str, &str)]) -> Result<()> {
        eventually(&format!("both sides have sessions with {labels:?}"), || {
            let sessions = self.metric("sessions", labels)?;
            ensure!(!sessions.contains(&0), "they have {sessions:?}");
            Ok(())
        })
    }

    /// How many connections to a Service the exporter holds for the importer.
    pub fn held_by_exporter(&self, service: &str) -> Result<u64> {
        let labels = [("namespace", &*self.to.name), ("service", service)];
        Ok(self.metric("open_connections", &labels)?[1])
    }

    /// [`Caller::outcome`], asked within the exporter, where no partition is in the way.
    pub fn outcome(&self, id: &str) -> Result<String> {
        let neighbour = Caller::on_node(self.to.cluster)?;
        neighbour.outcome(&neighbour.find(&self.to, "srv-0.srv")?, id)
    }
}
