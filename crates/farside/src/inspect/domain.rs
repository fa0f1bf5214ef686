//! Whether the cluster domain that farside was given is the one that DNS serves.

use std::net::IpAddr;

use farside_model::{Problem, Reason};
use k8s_openapi::api::core::v1::Service;
use kube::Api;

use super::resolver;
use crate::cluster::Cluster;
use crate::output;
use crate::setup::install;

pub async fn verify(cluster: &Cluster, given: &str) -> Result<(), Problem> {
    let served = is_served(cluster, given).await.map_err(|error| output::sentence(&error));
    if served == Ok(true) {
        return Ok(());
    }
    judge(given, served.err(), install::domain::find(cluster).await.ok().as_deref())
}

/// Asks for the one Service that every cluster has.
async fn is_served(cluster: &Cluster, domain: &str) -> anyhow::Result<bool> {
    let service = Api::<Service>::namespaced(cluster.client.clone(), "default");
    let address = service.get("kubernetes").await?.spec.and_then(|spec| spec.cluster_ip);
    let address: IpAddr = address.unwrap_or_default().parse()?;
    let name = format!("kubernetes.default.svc.{domain}");
    Ok(resolver::lookup(cluster, &name, address.is_ipv6()).await?.contains(&address))
}

/// For a domain that DNS has not confirmed: it denied it, unless `unasked` says why it could not be
/// asked. `configured` is the domain in the cluster's own configuration.
fn judge(given: &str, unasked: Option<String>, configured: Option<&str>) -> Result<(), Problem> {
    Err(match (unasked, configured) {
        (_, Some(real)) if real != given => {
            let message = format!("farside has the domain {given}, but the cluster's is {real}");
            let remedy = format!(
                "run `farside install --cluster-domain {real} --apply`, or `helm upgrade` with that \
                 clusterDomain"
            );
            Problem::of(Reason::WrongClusterDomain, message).with_remedy(remedy)
        }
        (None, _) => {
            let message = format!("the cluster's DNS does not know kubernetes.default.svc.{given}");
            Problem::of(Reason::WrongClusterDomain, message)
        }
        (Some(_), Some(_)) => return Ok(()),
        (Some(cause), None) => {
            let message = format!("cannot ask the cluster's DNS about {given}: {cause}");
            let remedy = "compare the domain with the search line of a pod's /etc/resolv.conf";
            Problem::of(Reason::NotChecked, message).with_remedy(remedy)
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dns_has_the_last_word_and_the_configuration_stands_in_for_it() {
        for (was_asked, configured, expected) in [
            (true, Some("real"), Some("WrongClusterDomain")),
            (true, Some("given"), Some("WrongClusterDomain")),
            (true, None, Some("WrongClusterDomain")),
            (false, Some("real"), Some("WrongClusterDomain")),
            (false, Some("given"), None),
            (false, None, Some("NotChecked")),
        ] {
            let verdict = judge("given", (!was_asked).then(String::new), configured);
            assert_eq!(verdict.err().map(|problem| problem.reason).as_deref(), expected);
        }
    }
}
