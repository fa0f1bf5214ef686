//! Links whose peer runs Linkerd's gateway.

use std::sync::Arc;

use farside_model::ClusterLinkSpec;
use farside_tunnel::linkerd::{Client, Config, problem};
use farside_tunnel::{ClientConfig, Destination, Reason};

use super::links::Dialer;
use super::trace::{Failure, Hops};

pub(super) fn dialer(
    peer: ClientConfig,
    spec: &ClusterLinkSpec,
    earlier: Option<&Dialer>,
) -> Dialer {
    let config = Config::of(peer, spec);
    let Some(Dialer::Linkerd(client)) = earlier else {
        return Dialer::Linkerd(Arc::new(Client::start(config)));
    };
    client.update(config);
    Dialer::Linkerd(Arc::clone(client))
}

/// There is no hop `export`: Linkerd's gateway connects to any Service.
pub(super) async fn trace(
    hops: &mut Hops,
    client: &Client,
    peer: &str,
    to: &Destination,
) -> Result<(), Failure> {
    match client.check().await {
        Ok(up) => {
            let (address, away) = (up.address, up.round_trip);
            hops.passed("tunnel", format!("Linkerd's gateway at {address}, {away:.1?} away"));
            hops.passed("grant", format!("the mesh in {peer} takes this cluster's certificate"));
        }
        Err(why) if why.reason == Reason::RefusedByPeer => {
            hops.passed("tunnel", "Linkerd's gateway answers".to_owned());
            return Err(("grant", problem(&why)));
        }
        Err(why) => return Err(("tunnel", problem(&why))),
    }
    let heard = client.probe(to).await.map_err(|why| ("pod", problem(&why)))?;
    hops.passed("pod", heard);
    Ok(())
}
