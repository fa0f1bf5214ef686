//! Reaching each pod of a StatefulSet from another cluster.

use farside_e2e::{Result, eventually, eventually_eq, shared, text};

#[test]
fn each_pod_answers_to_its_own_name_from_the_other_cluster() -> Result<()> {
    shared(|lab| {
        let ns = lab.namespace("walkthrough")?;
        ns.west.nginx("web", 3)?;
        ns.west.export("web")?;
        ns.east.client("curl")?;

        for pod in ["web-0", "web-1", "web-2"] {
            let host = format!("{pod}.web-west");
            let answer = eventually(&format!("{host} answers"), || ns.east.curl("curl", &host))?;
            assert_eq!(answer, pod);
            let mirror = ns.east.get(&format!("service/{pod}-west"))?;
            assert_eq!(ns.east.dig("A", &host)?, [text(&mirror, "/spec/clusterIP")?]);
        }

        ns.west.delete("service/web")?;
        eventually_eq("the mirrors are gone", 0, || Ok(ns.east.list("services", "")?.len()))
    })
}
