//! What `link --gateway-protocol linkerd` writes. Traffic over such a link needs Linkerd's proxy,
//! and is the interop test's part.

use farside_e2e::*;

use super::{progress, refused};

pub fn a_second_link_keeps_its_protocol_and_credentials(lab: &Lab) -> Result<()> {
    let home = publish_a_mesh(lab)?;
    let link = |flags: &[&str]| {
        WEST.farside(&["link", "--into=north", "--no-wait", "--gateway-protocol=linkerd"])
            .args(["--cluster-name=meshed", "--selector=nothing"])
            .args(["--linkerd-namespace", &home.name, "--gateway-namespace", &home.name])
            .args(flags)
    };
    let spec = || NORTH.get("clusterlink/meshed").map(|link| link["spec"].clone());
    let stored =
        || text(&NORTH.system().get("secret/farside-kubeconfig-meshed")?, "/data/kubeconfig");
    let server = format!("--api-server-address=https://{}:6443", WEST.node_ip()?);
    let gateway = format!("--gateway-addresses={}:9", WEST.node_ip()?);

    progress(link(&[&server, &gateway, "--service-account-name=other"]))?;
    let first = (spec()?, stored()?);
    assert_eq!(first.0["gatewayProtocol"], "Linkerd");
    assert_eq!(first.0["gatewayIdentity"], "gateway.example");
    assert_eq!(first.0["clusterDomain"], WEST.domain());
    progress(link(&[]))?;
    assert_eq!((spec()?, stored()?), first, "the account and both addresses stay");
    refused(link(&["--discovery=gateway"]), &["only farside's own gateway"])?;

    NORTH.patch("clusterlink/meshed", json!({"spec": {"kubeconfigSecret": "operators-own"}}))?;
    progress(link(&[]))?;
    refused(link(&["--service-account-name=other"]), &["needs --discovery api"])?;
    assert_eq!(spec()?["kubeconfigSecret"], "operators-own");
    progress(link(&["--discovery=api"]))?;
    assert_eq!((spec()?, stored()?), first);
    progress(NORTH.farside(&["unlink", "meshed"])).map(drop)
}

/// The objects that `link` reads in a Linkerd cluster, whose trust anchor is north's own root.
fn publish_a_mesh(lab: &Lab) -> Result<Space> {
    let home = lab.namespace_in("meshed", &[WEST])?.west;
    linkerd::allow_remote_access(lab, &home)?;
    let anchors = text(&WEST.get("clustergrant/north")?, "/spec/trustRoots")?;
    let values = json!({"clusterDomain": WEST.domain(), "identityTrustAnchorsPEM": anchors});
    home.apply(json!({"apiVersion": "v1", "kind": "List", "items": [
        {
            "apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "linkerd-config"},
            "data": {"values": values.to_string()},
        },
        {
            "apiVersion": "v1", "kind": "Service",
            "metadata": {
                "name": "linkerd-gateway",
                "annotations": {"mirror.linkerd.io/gateway-identity": "gateway.example"},
            },
            "spec": {"ports": [{"port": 4143}]},
        },
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "other"}},
        {
            "apiVersion": "v1", "kind": "Secret", "type": "kubernetes.io/service-account-token",
            "metadata": {
                "name": "other-token",
                "annotations": {"kubernetes.io/service-account.name": "other"},
            },
        },
    ]}))?;
    Ok(home)
}
