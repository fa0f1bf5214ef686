//! Finds a cluster's DNS domain. No API holds it, so this asks the parts that were told it.

use std::time::Duration;

use anyhow::Context;
use k8s_openapi::api::core::v1::{ConfigMap, Node};
use kube::Api;
use kube::api::ListParams;
use serde_json::Value;

use crate::cluster::Cluster;
use crate::setup::flags;

/// The API server may have no route to a kubelet.
const KUBELET_DEADLINE: Duration = Duration::from_secs(3);

pub async fn find(cluster: &Cluster) -> anyhow::Result<String> {
    let mut found =
        tokio::time::timeout(KUBELET_DEADLINE, of_kubelet(cluster)).await.ok().flatten();
    if found.is_none() {
        found = of_coredns(cluster).await;
    }
    if found.is_none() {
        found = of_token_issuer(cluster).await;
    }
    found.with_context(|| {
        format!(
            "cannot find the DNS domain of {cluster}; pass --cluster-domain (often cluster.local)"
        )
    })
}

/// What pods have in their search path.
async fn of_kubelet(cluster: &Cluster) -> Option<String> {
    let nodes = cluster.all::<Node>().list_metadata(&ListParams::default().limit(1)).await.ok()?;
    let node = nodes.items.into_iter().next()?.metadata.name?;
    let config = get(cluster, &format!("/api/v1/nodes/{node}/proxy/configz")).await?;
    flags::domain(config["kubeletconfig"]["clusterDomain"].as_str()?).ok()
}

async fn of_coredns(cluster: &Cluster) -> Option<String> {
    let maps = Api::<ConfigMap>::namespaced(cluster.client.clone(), "kube-system");
    zone_in(maps.get("coredns").await.ok()?.data?.get("Corefile")?)
}

async fn of_token_issuer(cluster: &Cluster) -> Option<String> {
    let discovery = get(cluster, "/.well-known/openid-configuration").await?;
    flags::domain(discovery["issuer"].as_str()?.strip_prefix("https://kubernetes.default.svc.")?)
        .ok()
}

async fn get(cluster: &Cluster, path: &str) -> Option<Value> {
    cluster.client.request(http::Request::get(path).body(Vec::new()).ok()?).await.ok()
}

/// The first forward zone of a Corefile's `kubernetes` plugin.
fn zone_in(corefile: &str) -> Option<String> {
    corefile.lines().find_map(|line| {
        let mut words = line.split(['#', '{']).next()?.split_whitespace();
        words.next().filter(|plugin| *plugin == "kubernetes")?;
        words.filter_map(|zone| flags::domain(zone).ok()).find(|zone| !zone.ends_with(".arpa"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_zone_is_the_kubernetes_plugins_first_forward_one() {
        let corefile = ".:53 {\n # kubernetes old.local\n kubernetes in-addr.arpa A.local. b {\n}";
        assert_eq!(zone_in(corefile).unwrap(), "a.local");
        assert_eq!(zone_in(".:53 {\n kubernetes {\n }\n forward . example.com\n}"), None);
    }
}
