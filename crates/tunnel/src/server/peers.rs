//! The peers that have a grant, and the tunnels of each.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use rustls_pki_types::CertificateDer;

use crate::certs::TrustRoots;
use crate::tls::verify_client;
use crate::tunnel::{Handle, draining};
use crate::{Reason, Refusal};

#[derive(Default)]
pub struct Peers {
    roots: Arc<BTreeMap<String, TrustRoots>>,
    connected: BTreeMap<String, Peer>,
}

#[derive(Default)]
pub struct Peer {
    /// Each stream holds a clone.
    pub streams: Arc<()>,
    tunnels: Vec<(Weak<Handle>, Vec<CertificateDer<'static>>)>,
}

impl Peers {
    pub fn roots(&self) -> Arc<BTreeMap<String, TrustRoots>> {
        self.roots.clone()
    }

    pub fn replace(&mut self, roots: BTreeMap<String, TrustRoots>) {
        let old = std::mem::replace(&mut self.roots, Arc::new(roots));
        self.connected.retain(|name, peer| {
            let roots = self.roots.get(name);
            for (tunnel, chain) in peer.live().filter(|_| roots != old.get(name)) {
                if roots.is_none_or(|roots| verify_client(chain, roots).is_err()) {
                    tunnel.retire(draining());
                }
                if roots.is_none() {
                    tunnel.abort();
                }
            }
            roots.is_some()
        });
    }

    pub fn retire_all(&self) {
        for (tunnel, _) in self.connected.values().flat_map(Peer::live) {
            tunnel.retire(draining());
        }
    }

    /// Checks the chain once more, because the grant may have changed during the handshake.
    pub fn admit(
        &mut self,
        name: &str,
        chain: &[CertificateDer<'_>],
        limit: usize,
    ) -> Result<&mut Peer, Refusal> {
        if self.roots.get(name).is_none_or(|roots| verify_client(chain, roots).is_err()) {
            return Err(Refusal::new(Reason::NoGrant, format!("{name} has just lost its grant")));
        }
        let peer = self.connected.entry(name.to_owned()).or_default();
        peer.tunnels.retain(|(tunnel, _)| tunnel.strong_count() > 0);
        if peer.tunnels.len() >= limit {
            let message = format!("{name} has its {limit} tunnels to this gateway");
            return Err(Refusal::new(Reason::Overloaded, message));
        }
        Ok(peer)
    }
}

impl Peer {
    pub fn add(&mut self, tunnel: &Arc<Handle>, chain: Vec<CertificateDer<'static>>) {
        self.tunnels.push((Arc::downgrade(tunnel), chain));
    }

    fn live(&self) -> impl Iterator<Item = (Arc<Handle>, &[CertificateDer<'static>])> {
        self.tunnels.iter().filter_map(|(tunnel, chain)| Some((tunnel.upgrade()?, &**chain)))
    }
}
