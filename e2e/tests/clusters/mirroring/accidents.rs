//! Crashes, restarts and accidents keep every address, and never lead to a wrong pod.

use farside_e2e::{
    EAST, Lab, Namespace, Result, Value, WEST, condition, ensure, eventually, eventually_eq,
    exclusive, items, json, text,
};

use super::observe::*;

const SHARDS: &str = "farside.dev/routes";

fn two_pods(ns: &Namespace) -> Result<()> {
    let spec = json!({"clusterIP": "None", "selector": {"app": "set"}, "ports": [{"port": 80}]});
    ns.west.apply(list(vec![pod("a", "set", 80), pod("b", "set", 80), service("set", spec)]))?;
    both_answer(ns)
}

fn both_answer(ns: &Namespace) -> Result<()> {
    reaches(&ns.east, "a.set-west", 80, "a:80")?;
    reaches(&ns.east, "b.set-west", 80, "b:80")
}

/// Ends both controllers, and waits until a new one leads and follows west.
fn restart_controllers(while_down: impl FnOnce() -> Result<()>) -> Result<()> {
    let system = EAST.system();
    system.scale("deployment/farside-controller", 0)?;
    eventually_eq("the controllers are gone", 0, || Ok(EAST.farside_pods("controller")?.len()))?;
    let lease = system.get("lease/farside-controller")?;
    assert_eq!(lease["spec"]["holderIdentity"], Value::Null, "the Lease is released on SIGTERM");
    while_down()?;
    system.scale("deployment/farside-controller", 2)?;
    eventually("a new leader follows its links", || {
        let links = EAST.farside(&["gateways", "-o", "json"]).json()?;
        ensure!(
            items(&links, "").len() == 2
                && items(&links, "").iter().all(|link| link["alive"] == true),
            "{links}"
        );
        Ok(())
    })
}

fn wait_synced() -> Result<()> {
    eventually_eq("the link is in sync", "True", || {
        text(condition(&EAST.get("clusterlink/west")?, "Synced"), "/status")
    })
}

#[test]
fn a_restart_writes_nothing_and_a_readiness_change_twice() -> Result<()> {
    exclusive(|lab| {
        let ns = lab.namespace("quiet")?;
        import_only(&[&ns.name])?;
        let mut pods = slice("set-1", "set", &[("a", "10.244.3.250"), ("b", "10.244.3.251")]);
        ns.west.apply(list(vec![headless("set"), pods.clone()]))?;
        eventually_eq("both are in DNS", 2, || Ok(ns.east.dig("A", "set-west")?.len()))?;
        // As a mutating webhook would.
        ns.east
            .kubectl(&["label", "services,endpoints,endpointslices", "--all", "added=later"])
            .run()?;
        eventually_eq("only this test's Service is left", 1, || {
            Ok(EAST.get("clusterlink/west")?["status"]["mirroredServices"].clone())
        })?;
        eventually_eq("and none from north", 0, || {
            Ok(EAST.get("clusterlink/north")?["status"]["mirroredServices"].clone())
        })?;
        wait_synced()?;

        restart_controllers(|| Ok(()))?;
        pods["endpoints"][0]["conditions"] = json!({"ready": false});
        ns.west.apply(pods)?;
        has_no_record(&ns.east, "a.set-west")?;
        eventually_eq("the two writes are counted", 2, || writes(EAST))?;
        assert_eq!(ns.east.list("services,endpoints,endpointslices", "added=later")?.len(), 7);
        Ok(())
    })
}

#[test]
fn a_service_that_is_deleted_between_two_leaders_loses_its_mirror_at_once() -> Result<()> {
    exclusive(|lab| {
        let ns = lab.namespace("between")?;
        ns.west.apply(list(vec![plain("gone"), plain("kept")]))?;
        wait_for_mirrors(&ns.east, &["gone-west", "kept-west"])?;
        restart_controllers(|| ns.west.kubectl(&["delete", "service/gone"]).run().map(drop))?;
        wait_for_mirrors(&ns.east, &["kept-west"])
    })
}

#[test]
fn a_rebuilt_peer_an_orphaned_link_and_a_lost_table_keep_every_address() -> Result<()> {
    exclusive(|lab| {
        let ns = lab.namespace("accident")?;
        let backup = eventually("there is a table to back up", || {
            ns.west.apply(plain("early"))?;
            let shards = EAST.system().list("configmaps", SHARDS)?;
            ensure!(
                Value::from(shards.clone()).to_string().contains(&format!("{ns}/early")),
                "not yet"
            );
            Ok(shards)
        })?;
        two_pods(&ns)?;
        let before = addresses(&ns.east)?;
        let all_is_kept = || {
            both_answer(&ns).and_then(|()| {
                eventually_eq("the addresses", before.clone(), || addresses(&ns.east))
            })
        };
        assert_eq!(
            ns.east
                .list("services,endpoints,endpointslices", "velero.io/exclude-from-backup!=true")?,
            Vec::<Value>::new()
        );

        come_back_empty(lab, &ns)?;
        all_is_kept()?;

        let mut link = EAST.get("clusterlink/west")?;
        EAST.kubectl(&["delete", "clusterlink/west", "--cascade=orphan"]).run()?;
        (link["metadata"], link["status"]) = (json!({"name": "west"}), Value::Null);
        EAST.apply(link)?;
        let uid = text(&EAST.get("clusterlink/west")?, "/metadata/uid")?;
        eventually_eq("the new link owns the mirrors", uid, || {
            text(&ns.east.get("service/a-west")?, "/metadata/ownerReferences/0/uid")
        })?;
        all_is_kept()?;

        let lose_table = || {
            EAST.system().kubectl(&["delete", "configmaps", "--selector", SHARDS]).run().map(drop)
        };
        let table_is_back = || {
            eventually("the table has the routes again", || {
                let table = Value::from(EAST.system().list("configmaps", SHARDS)?).to_string();
                ensure!(
                    table.contains(&format!("{ns}/set/a:80"))
                        && table.contains(&format!("{ns}/set/b:80")),
                    "{table}"
                );
                Ok(())
            })
        };
        let ports = || -> Result<Vec<Value>> {
            Ok(ns
                .east
                .list("endpointslices", "")?
                .iter()
                .map(|s| s["ports"].clone())
                .collect::<Vec<_>>())
        };
        let ports_before = ports()?;
        lose_table()?;
        table_is_back()?;
        restart_controllers(lose_table)?;
        table_is_back()?;
        all_is_kept()?;
        restart_controllers(|| {
            lose_table()?;
            let fresh = |shard: &Value| json!({"apiVersion": "v1", "kind": "ConfigMap", "data": shard["data"], "metadata": {"name": shard["metadata"]["name"], "labels": shard["metadata"]["labels"]}});
            EAST.system().apply(list(backup.iter().map(fresh).collect()))?;
            both_answer(&ns)
        })?;
        table_is_back()?;
        assert_eq!(ports()?, ports_before);
        all_is_kept()
    })
}

/// West loses its Services and pods unseen, answers with an empty catalog, and then gets them back.
fn come_back_empty(lab: &Lab, ns: &Namespace) -> Result<()> {
    lab.cut(EAST, WEST)?;
    eventually_eq("the link is down", "Unreachable", || {
        text(condition(&EAST.get("clusterlink/west")?, "Connected"), "/reason")
    })?;
    // As in a rebuild, the grant comes back last. With it, west would tell east what was deleted.
    let mut grant = WEST.get("clustergrant/east")?;
    grant["metadata"] = json!({"name": "east", "annotations": grant["metadata"]["annotations"]});
    WEST.kubectl(&["delete", "clustergrant/east"]).run()?;
    ns.west.kubectl(&["delete", "services,pods", "--all"]).run()?;
    WEST.apply(grant)?;
    lab.heal(EAST, WEST)?;
    wait_for_findings("west", &ns.name, &["early OriginMissing", "set OriginMissing"])?;
    ns.west.apply(plain("early"))?;
    two_pods(ns)?;
    wait_for_findings("west", &ns.name, &[])
}

#[test]
fn over_a_thousand_pods_are_mirrored_once_through_a_crash_and_api_restarts() -> Result<()> {
    exclusive(|lab| {
        let ns = lab.namespace("big")?;
        let pods: Vec<_> = (0..1010)
            .map(|i| (format!("p{i}"), format!("10.245.{}.{}", i / 250, i % 250 + 1)))
            .collect();
        let pods: Vec<(&str, &str)> =
            pods.iter().map(|(hostname, address)| (hostname.as_str(), address.as_str())).collect();
        let mut objects: Vec<_> = pods
            .chunks(400)
            .enumerate()
            .map(|(i, some)| slice(&format!("big-{i}"), "big", some))
            .collect();
        objects.push(headless("big"));
        let leader = EAST.leader()?;
        ns.west.kubectl(&["create", "-f", "-"]).stdin(list(objects).to_string()).run()?;
        let early = eventually("the sync is under way", || {
            let early = addresses(&ns.east)?;
            ensure!(early.len() > 1, "not yet");
            Ok(early)
        })?;
        EAST.kill_container(&leader)?;
        farside_e2e::each([EAST, WEST], |cluster| {
            lab.stop(cluster, "kube-apiserver").and_then(|()| lab.start(cluster, "kube-apiserver"))
        })?;

        let listed = eventually("the root lists every pod", || {
            let endpoints = ns.east.get("endpoints/big-west")?;
            let listed = items(&endpoints, "/subsets/0/addresses").to_vec();
            ensure!(listed.len() == pods.len(), "it lists {}", listed.len());
            Ok(listed)
        })?;
        let all = addresses(&ns.east)?;
        assert_eq!(all.len(), pods.len() + 1);
        assert!(early.iter().all(|(name, address)| all[name] == *address));
        for address in &listed {
            assert_eq!(address["ip"], all[&format!("{}-west", text(address, "/hostname")?)]);
        }
        eventually_eq("DNS has the last pod", [all["p1009-west"].clone()], || {
            ns.east.dig("A", "p1009.big-west")
        })?;
        ns.west.delete("service/big")?;
        eventually_eq("the mirrors are gone", "", || {
            ns.east.kubectl(&["get", "services,endpointslices", "-o", "name"]).run()
        })
    })
}
