//! The decision on a peer's connection: made when it opens, and again whenever it may have changed.

use std::net::SocketAddr;
use std::sync::Arc;

use farside_catalog::{Catalog, Denial, Export};
use farside_model::keys;
use farside_tunnel::{Destination, Permit, Reason, Refusal};

use crate::pods::describe;

pub(super) struct Decision {
    pub catalog: Arc<Catalog>,
    pub peer: Arc<str>,
    pub destination: Destination,
    /// The other Services that the destination led to when the connection opened.
    pub followed: Vec<Destination>,
    /// The catalog's count of withdrawals when this was last decided.
    pub decided_at: u64,
}

/// The caller is checked first, so that one who is refused learns nothing of ports and pods.
pub(super) fn decide(
    export: &Export,
    peer: &str,
    to: &Destination,
    turn: usize,
) -> Result<Vec<SocketAddr>, Denial> {
    export.admits(peer, to.caller.as_ref().map(|c| (&*c.namespace, &*c.service_account)))?;
    export.addresses(to.hostname.as_deref(), to.port, turn)
}

pub(super) fn refusal(denial: Denial, peer: &str, to: &Destination) -> Refusal {
    let Destination { namespace, service, port, .. } = to;
    let service = format!("{namespace}/{service}");
    let (allow_from, caller) = (keys::ALLOW_FROM, describe(to.caller.as_ref()));
    let (reason, message) = match denial {
        Denial::NoGrant => (Reason::NoGrant, format!("there is no ClusterGrant for {peer}")),
        Denial::NotExported => {
            (Reason::NotExported, format!("{service} is not exported to {peer}"))
        }
        Denial::PortNotExported => {
            (Reason::PortNotExported, format!("port {port} of {service} is not exported"))
        }
        Denial::InvalidAnnotation => (
            Reason::InvalidAnnotation,
            format!("{allow_from} or {} on {service} cannot be parsed", keys::HIDE_PORTS),
        ),
        Denial::CallerNotAllowed => (
            Reason::CallerNotAllowed,
            format!("{allow_from} on {service} does not admit {caller} in {peer}"),
        ),
        Denial::UnknownCaller => (
            Reason::UnknownCaller,
            format!("{allow_from} on {service} admits only some pods, and {peer} named no caller"),
        ),
        Denial::NoSuchPod => {
            let hostname = to.hostname.as_deref().unwrap_or("");
            (Reason::NoSuchPod, format!("{service} has no pod with the hostname {hostname}"))
        }
        Denial::NoReadyEndpoint => {
            (Reason::NoEndpoints, format!("{service} has no ready endpoint for port {port}"))
        }
    };
    Refusal::new(reason, message)
}

impl Permit for Decision {
    fn is_withdrawn(&mut self) -> bool {
        let withdrawals = self.catalog.withdrawals();
        if std::mem::replace(&mut self.decided_at, withdrawals) == withdrawals {
            return false;
        }
        std::iter::once(&self.destination).chain(&self.followed).any(|to| {
            let export = self.catalog.export(&self.peer, &to.namespace, &to.service);
            // A pod that is unready or leaving finishes its connections, as it does within a cluster.
            !matches!(
                export.and_then(|export| decide(&export, &self.peer, to, 0)),
                Ok(_) | Err(Denial::NoSuchPod | Denial::NoReadyEndpoint)
            )
        })
    }
}
