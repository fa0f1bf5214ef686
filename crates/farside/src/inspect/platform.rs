//! Which distribution and network plugin a cluster has, by the objects that each installs.
//! What may not be read counts as absent.

use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::{ConfigMap, Container};
use kube::api::ListParams;
use kube::{Api, ResourceExt};

use crate::cluster::Cluster;

const CILIUM_MAP_DEFAULT: usize = 65_536;

#[derive(Debug, Default)]
pub struct Platform {
    pub is_openshift: bool,
    pub has_ovn: bool,
    pub has_calico: bool,
    pub cilium: Option<Cilium>,
    /// Amazon's VPC CNI enforces NetworkPolicies.
    pub has_vpc_policies: bool,
}

#[derive(Debug)]
pub struct Cilium {
    /// Major and minor, if its image's tag says.
    pub version: Option<(u32, u32)>,
    /// How many Services, or backends, it can hold.
    pub map_size: usize,
    /// It picks a pod's backend when that connects, and not for each packet.
    pub balances_sockets: bool,
}

impl Platform {
    pub async fn find(cluster: &Cluster) -> Self {
        let is_openshift = cluster.client.list_api_group_resources("config.openshift.io/v1").await;
        let named = async |name: &str| {
            let params = ListParams::default().fields(&format!("metadata.name={name}"));
            cluster.all::<DaemonSet>().list(&params).await.ok()?.items.into_iter().next()
        };
        let (ovn, calico, cilium, aws) = tokio::join!(
            named("ovnkube-node"),
            named("calico-node"),
            named("cilium"),
            named("aws-node")
        );
        let enforces = |flag: &String| flag == "--enable-network-policy=true";
        let mut flags = aws.iter().flat_map(containers).flat_map(|c| c.args.iter().flatten());
        Self {
            is_openshift: is_openshift.is_ok(),
            has_ovn: ovn.is_some(),
            has_calico: calico.is_some(),
            has_vpc_policies: flags.any(enforces),
            cilium: match cilium {
                Some(agent) => Some(Cilium::of(cluster, &agent).await),
                None => None,
            },
        }
    }

    pub fn names(&self) -> Vec<&'static str> {
        let known = [
            ("OpenShift", self.is_openshift),
            ("OVN-Kubernetes", self.has_ovn),
            ("Calico", self.has_calico),
            ("Cilium", self.cilium.is_some()),
            ("the policies of Amazon's VPC CNI", self.has_vpc_policies),
        ];
        known.into_iter().filter_map(|(name, is_here)| is_here.then_some(name)).collect()
    }
}

impl Cilium {
    async fn of(cluster: &Cluster, agent: &DaemonSet) -> Self {
        let namespace = agent.namespace().unwrap_or_default();
        let maps = Api::<ConfigMap>::namespaced(cluster.client.clone(), &namespace);
        let settings = maps.get("cilium-config").await.ok().and_then(|map| map.data);
        let setting = |key: &str| Some(settings.as_ref()?.get(key)?.as_str());
        let is_on = |key| matches!(setting(key), Some("true" | "strict"));
        let balances_sockets = (is_on("kube-proxy-replacement") || is_on("bpf-lb-sock"))
            && !is_on("bpf-lb-sock-hostns-only");
        let map_size = setting("bpf-lb-map-max").and_then(|size| size.parse().ok());
        let version = containers(agent).find_map(|container| version_of(container.image.as_ref()?));
        Self { version, map_size: map_size.unwrap_or(CILIUM_MAP_DEFAULT), balances_sockets }
    }

    pub fn is_before(&self, version: (u32, u32)) -> bool {
        self.version.is_some_and(|own| own < version)
    }
}

fn containers(set: &DaemonSet) -> impl Iterator<Item = &Container> {
    set.spec.iter().flat_map(|spec| &spec.template.spec).flat_map(|pod| &pod.containers)
}

fn version_of(image: &str) -> Option<(u32, u32)> {
    let (_, tag) = image.split('@').next()?.rsplit_once(':')?;
    let mut numbers = tag.trim_start_matches('v').split('.').map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_is_read_from_the_tag_alone() {
        assert_eq!(version_of("example.com:5000/cilium:v1.15.7@sha256:12.34"), Some((1, 15)));
        assert_eq!(version_of("example.com:5000/cilium@sha256:12.34"), None);
        assert_eq!(version_of("cilium:latest"), None);
    }
}
