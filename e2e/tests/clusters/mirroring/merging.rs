//! Original names, one name over three clusters, and failover.

use farside_e2e::{
    CLUSTERS, Cluster, EAST, Lab, NORTH, Namespace, Result, Space, Value, WEST, each, ensure,
    eventually, eventually_eq, exclusive, fails_with, json, shared, text,
};

use super::observe::*;

fn keep_name(lab: &Lab, ns: &Namespace, importer: Cluster, exporter: Cluster) -> Result<()> {
    lab.add_entries(
        importer,
        &format!("clusterlink/{exporter}"),
        json!({"originalNames": [format!("{ns}/*")]}),
    )
}

fn set(merge: Option<&str>) -> Value {
    let set = service(
        "set",
        json!({"clusterIP": "None", "selector": {"app": "set"}, "ports": [{"name": "http", "port": 80}]}),
    );
    merge.map_or(set.clone(), |mode| annotated(set, "farside.dev/merge", mode))
}

fn has_address(space: &Space, host: &str, address: &str) -> Result<()> {
    eventually_eq(&format!("{host} in {space}"), [address], || space.dig("A", host))
}

#[test]
fn a_stateful_set_stretches_over_three_clusters() -> Result<()> {
    shared(|lab| {
        let ns = lab.namespace_in("stretch", &CLUSTERS)?;
        for importer in CLUSTERS {
            importer.peers().try_for_each(|exporter| keep_name(lab, &ns, importer, exporter))?;
        }
        let members = [(&ns.east, 0, 2), (&ns.west, 2, 2), (&ns.north, 4, 1)];
        let start = |(space, first, replicas): (&Space, u32, u32)| {
            space.nginx("set", 0)?;
            space.apply(set(Some("true")))?;
            space.patch(
                "statefulset/set",
                json!({"spec": {"replicas": replicas, "ordinals": {"start": first}}}),
            )
        };

        // farside makes the name in east first; the user's Service is applied over it later.
        each(members[1..].to_vec(), start)?;
        reaches(&ns.east, "set-4.set", 80, "set-4:80")?;
        has_address(&ns.east, "set-4.set", &addresses(&ns.east)?["set-4-north"])?;
        let uid = text(&ns.east.get("service/set")?, "/metadata/uid")?;
        start(members[0])?;
        eventually("farside lets go of the Service in place", || {
            let meta = ns.east.get("service/set")?["metadata"].clone();
            ensure!(
                meta["uid"] == uid
                    && meta["ownerReferences"].is_null()
                    && meta["labels"]["app.kubernetes.io/managed-by"].is_null(),
                "{meta}"
            );
            Ok(())
        })?;

        each(members, |(space, _, replicas)| {
            (0..5).try_for_each(|i| {
                reaches(space, &format!("set-{i}.set"), 80, &format!("set-{i}:80"))
            })?;
            eventually_eq("each pod has one SRV record", 5, || {
                Ok(space.dig("SRV", "_http._tcp.set")?.len())
            })?;
            // Two roots and the other clusters' pods: nothing merged is exported again.
            eventually_eq("there is no loop", 2 + 5 - replicas as usize, || {
                Ok(addresses(space)?.len())
            })
        })?;
        wait_for_findings("west", &ns.name, &[])
    })
}

#[test]
fn a_hostname_never_flips_between_holders() -> Result<()> {
    shared(|lab| {
        let ns = lab.namespace_in("clash", &CLUSTERS)?;
        [WEST, NORTH].into_iter().try_for_each(|exporter| keep_name(lab, &ns, EAST, exporter))?;
        ns.east.apply(unexported(set(None)))?;
        ns.west.apply(list(vec![set(None), pod("db", "set", 80)]))?;
        wait_for_findings("west", &ns.name, &["set OriginalNameConflict"])?;
        ns.east.apply(unexported(set(Some("true"))))?;
        let local = ns.east.get("service/set")?;
        reaches(&ns.east, "db.set", 80, "db:80")?;
        let in_west = addresses(&ns.east)?["db-west"].clone();

        ns.north.apply(list(vec![set(None), pod("db", "set", 80)]))?;
        wait_for_findings("north", &ns.name, &["set HostnameConflict"])?;
        has_address(&ns.east, "db.set", &in_west)?;
        ns.west.kubectl(&["delete", "pod/db"]).run()?;
        has_no_record(&ns.east, "db.set")?;
        ns.west.apply(pod("db", "set", 80))?;
        has_address(&ns.east, "db.set", &in_west)?;

        ns.east.apply(pod("db", "set", 80))?;
        has_address(&ns.east, "db.set", &pod_ip(&ns.east, "db")?)?;
        ns.east.kubectl(&["delete", "pod/db"]).run()?;
        eventually("the local pod's hold is recorded", || {
            let ledger = ns.east.get("endpointslice/set-farside-local-hostnames")?;
            ensure!(
                !text(&ledger, "/metadata/annotations/farside.dev~1local-hostnames")?
                    .contains("null"),
                "{ledger}"
            );
            Ok(())
        })?;
        has_no_record(&ns.east, "db.set")?;
        wait_for_findings("west", &ns.name, &["set HostnameConflict"])?;
        assert_eq!(ns.east.get("service/set")?, local);
        Ok(())
    })
}

#[test]
fn a_merged_service_spreads_drops_a_lost_cluster_and_fails_over() -> Result<()> {
    exclusive(|lab| {
        let ns = lab.namespace_in("failover", &CLUSTERS)?;
        [WEST, NORTH].into_iter().try_for_each(|exporter| keep_name(lab, &ns, EAST, exporter))?;
        let web = |port_name: &str| {
            service(
                "web",
                json!({"selector": {"app": "web"}, "ports": [{"name": port_name, "port": 80}]}),
            )
        };
        let local =
            |mode: &str| annotated(unexported(web("local-name")), "farside.dev/merge", mode);
        ns.east.apply(list(vec![local("true"), pod("east", "web", 80)]))?;
        ns.west.apply(list(vec![web("http"), pod("west", "web", 80)]))?;
        ns.north.apply(list(vec![web("other"), pod("north", "web", 80)]))?;
        let address = text(&ns.east.get("service/web")?, "/spec/clusterIP")?;
        let served_by = |expected: &[&str]| {
            eventually_eq("who serves 40 requests, none failing", expected, || {
                let answers: Result<std::collections::BTreeSet<_>> =
                    (0..40).map(|_| EAST.http(&address, 80, "/")).collect();
                Ok(Vec::from_iter(answers?))
            })
        };
        served_by(&["east", "north", "west"])?;
        lab.cut(EAST, NORTH)?;
        served_by(&["east", "west"])?;
        lab.heal(EAST, NORTH)?;
        served_by(&["east", "north", "west"])?;

        ns.east.apply(local("failover"))?;
        served_by(&["east"])?;
        ns.east.kubectl(&["delete", "pod/east"]).run()?;
        served_by(&["north", "west"])?;
        eventually("a data plane that knows only ready endpoints has some", || {
            let ours = ns
                .east
                .list("endpointslices", &format!("{OURS},kubernetes.io/service-name=web"))?;
            ensure!(ours.iter().all(|slice| slice["endpoints"][0]["conditions"]["ready"] == true));
            Ok(())
        })?;
        NORTH.farside(&["link", "--into=east", "--priority=1"]).run()?;
        served_by(&["west"])?;
        lab.cut(EAST, WEST)?;
        served_by(&["north"])?;
        lab.heal(EAST, WEST)?;
        served_by(&["west"])?;

        let with_policy = |policy| json!({"spec": {"internalTrafficPolicy": policy}});
        ns.east.patch("service/web", with_policy("Local"))?;
        wait_for_findings("west", &ns.name, &["web LocalTrafficPolicy"])?;
        let trace = || EAST.farside(&["trace", &ns.east.dns_name("web")]).run();
        eventually("trace says so", || fails_with(trace(), "has internalTrafficPolicy: Local"))?;
        ns.east.patch("service/web", with_policy("Cluster"))?;

        ns.east.apply(pod("east", "web", 80))?;
        served_by(&["east"])?;
        EAST.system().scale("deployment/farside-controller", 0)?;
        eventually_eq("no controller is left", 0, || Ok(EAST.farside_pods("controller")?.len()))?;
        ns.east.kubectl(&["delete", "pod/east"]).run()?;
        served_by(&["west"])?;
        ns.east.apply(pod("east", "web", 80))?;
        served_by(&["east"])
    })
}
