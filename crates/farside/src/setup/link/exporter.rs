//! The cluster that a link leads to.

use farside_model::ClusterName;
use farside_model::keys;
use k8s_openapi::api::core::v1::Service;
use kube::Api;
use serde_json::{Value, json};

use crate::cluster::{Cluster, ClusterArgs};
use crate::setup::peer::Member;
use crate::setup::wait::{Patience, Progress};
use crate::setup::{address, reader};

/// All that `link` needs to know of it, whatever its gateway speaks.
pub struct Exporter {
    pub cluster: Cluster,
    pub name: ClusterName,
    pub domain: String,
    /// The namespace and name of the Service that peers dial, on its first port.
    pub gateway: (String, String),
    /// Set if farside runs there, which then publishes roots and needs a grant.
    pub member: Option<Member>,
    /// The namespace and name of a Secret with a token for its API, if it has its own account for
    /// peers. Otherwise one is made.
    pub token: Option<(String, String)>,
    /// The link's fields that depend on the protocol; with no `member`, `trustRoots` too.
    pub fields: Value,
}

impl Exporter {
    pub async fn farside(access: &ClusterArgs) -> anyhow::Result<Self> {
        let member = Member::connect(access).await?;
        Ok(Self {
            cluster: member.cluster.clone(),
            name: member.name().clone(),
            domain: member.installation.domain.clone(),
            gateway: (member.cluster.namespace.clone(), keys::GATEWAY.into()),
            member: Some(member),
            token: None,
            fields: json!({"gatewayProtocol": "", "gatewayIdentity": ""}),
        })
    }

    /// A kubeconfig with [`Self::token`], if there is one.
    pub async fn own_kubeconfig(
        &self,
        server: &str,
        patience: Patience,
    ) -> anyhow::Result<Option<String>> {
        let Some((namespace, name)) = &self.token else { return Ok(None) };
        reader::kubeconfig(&self.cluster, namespace, name, server, patience).await.map(Some)
    }

    pub async fn addresses(&self, patience: Patience) -> anyhow::Result<Vec<String>> {
        let (namespace, name) = &self.gateway;
        let services = Api::<Service>::namespaced(self.cluster.client.clone(), namespace);
        let assigned = async || {
            let found = address::of_service(&services.get(name).await?, &self.cluster).await?;
            Ok(match found.is_empty() {
                false => Progress::Done(found),
                true => Progress::Pending(format!(
                    "the Service {namespace}/{name} has none yet; if the cluster has no load \
                     balancers, make it a NodePort Service or pass --gateway-addresses"
                )),
            })
        };
        patience.wait_for(&format!("the gateway address of {}", self.name), assigned).await
    }
}
