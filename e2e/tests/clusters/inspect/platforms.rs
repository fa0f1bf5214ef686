//! `check` recognises platforms by their objects. None of them runs here, so these only stand in.

use std::collections::BTreeSet;

use farside_e2e::*;

use super::exported;

const AWS: &str = "service.beta.kubernetes.io/aws-load-balancer";

fn agent(name: &str, image: &str) -> Value {
    let container =
        json!({"name": "agent", "image": image, "args": ["--enable-network-policy=true"]});
    let pod = json!({"nodeSelector": {"no": "node"}, "containers": [container]});
    json!({
        "apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": name},
        "spec": {
            "selector": {"matchLabels": {"app": name}},
            "template": {"metadata": {"labels": {"app": name}}, "spec": pod},
        },
    })
}

fn warns_of(expected: &[&str]) -> Result<()> {
    eventually_eq("the platform's warnings", expected, || {
        let report = EAST.farside(&["check", "-o", "json"]).output()?.stdout;
        let report: Value = serde_json::from_str(&report)?;
        let is_warning =
            |check: &&Value| check["area"] == "platform" && check["status"] == "warning";
        let reasons =
            items(&report, "/checks").iter().filter(is_warning).map(|c| text(c, "/reason"));
        Ok(Vec::from_iter(reasons.collect::<Result<BTreeSet<_>>>()?))
    })
}

#[test]
fn what_a_platform_cannot_do_is_a_warning_until_it_is_mended() -> Result<()> {
    exclusive(|lab| {
        let ns = lab.namespace_in("platform", &CLUSTERS)?;
        for peer in [&ns.west, &ns.north] {
            let names = json!({"originalNames": [format!("{ns}/web")]});
            lab.add_entries(EAST, &format!("clusterlink/{}", peer.cluster), names)?;
            peer.apply(exported("web", "web", 80, json!({})))?;
        }
        ns.east.apply(json!({
            "apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": "out"},
            "spec": {"podSelector": {}, "egress": [{"ports": [{"port": 10000, "endPort": 29999}]}]},
        }))?;
        warns_of(&[])?;
        for (name, image, expected) in [
            ("ovnkube-node", "ovn:1", &["MergeUnsupported"][..]),
            ("aws-node", "aws:1", &["ServiceRangeNotAllowed"]),
            ("cilium", "cilium:v1.15.7", &["DrainCutShort", "LinksCollapse", "PortRangeIgnored"]),
            ("cilium", "cilium:v1.18.0", &[]),
        ] {
            ns.east.apply(agent(name, image))?;
            warns_of(expected)?;
            ns.east.kubectl(&["delete", "daemonset", name]).run()?;
        }

        let annotate = |key: &str, value: Option<&str>| {
            let annotations = json!({format!("{AWS}-{key}"): value});
            EAST.system()
                .patch("service/farside-gateway", json!({"metadata": {"annotations": annotations}}))
        };
        lab.afterwards(move || {
            ["type", "scheme"].into_iter().try_for_each(|key| annotate(key, None))
        });
        annotate("type", Some("nlb-ip"))?;
        warns_of(&["InternalBalancer", "SlowTargetRegistration"])?;
        annotate("scheme", Some("internal"))?;
        EAST.system()
            .patch("deployment/farside-gateway", json!({"spec": {"minReadySeconds": 1}}))?;
        warns_of(&[])
    })
}
