//! Nodes that are lost or drained, and gateways that freeze. Each of farside's Deployments has one
//! pod on the second node and one on the third; clients and servers are on the first.

use std::time::{Duration, Instant};

use farside_e2e::*;

use crate::calls::Calls;
use crate::{complaints, front, install, link, reached_at};

const THREE_NODES: &[&str] = &["--nodes=3"];

struct Rig<'a> {
    lab: &'a Lab,
    ns: Namespace,
    addresses: Vec<String>,
}

#[test]
fn new_connections_work_again_before_kubernetes_notices_a_fault() -> Result<()> {
    own_clusters(&[(EAST, THREE_NODES), (WEST, THREE_NODES)], |lab| {
        let rig = Rig::new(lab, &[EAST, WEST])?;
        rig.unplug(EAST, false)?;
        rig.unplug(EAST, true)?;
        rig.freeze(EAST)?;
        rig.freeze(WEST)?;
        rig.cut_the_controller_off()?;
        rig.unplug(WEST, false)?;
        rig.drain(EAST)?;
        rig.drain(WEST)
    })
}

#[test]
fn a_lost_node_leaves_a_thousand_mirrors() -> Result<()> {
    own_clusters(&[(EAST, THREE_NODES), (WEST, &[])], |lab| {
        let mut rig = Rig::new(lab, &[EAST])?;
        let services: Vec<_> = (0..1000).map(|number| front(&format!("many-{number}"))).collect();
        let list = json!({"apiVersion": "v1", "kind": "List", "items": services});
        rig.ns.west.kubectl(&["create", "-f", "-"]).stdin(list.to_string()).run()?;
        eventually("all are mirrored", || reached_at(&rig.ns.east, "A", "many-999-west"))?;
        rig.both_serve(EAST)?;
        // Slices are written in the order of their names, so these are the first and the last.
        rig.addresses =
            each(["many-0-west", "many-999-west"], |h| reached_at(&rig.ns.east, "A", h))?;
        rig.unplug(EAST, false)
    })
}

impl<'a> Rig<'a> {
    fn new(lab: &'a Lab, spread: &[Cluster]) -> Result<Self> {
        let ns = lab.namespace("nodes")?;
        ns.west.nginx("web", 0)?;
        let on_first = json!({"replicas": 1, "template": {"spec": {"nodeName": "west"}}});
        ns.west.patch("statefulset/web", json!({"spec": on_first}))?;
        ns.west.export("web")?;
        ns.west.apply(front("front"))?;
        each(spread, |cluster| cluster.kubectl(&["cordon", cluster.name]).run())?;
        each([EAST, WEST], |cluster| install(cluster, &[]))?;
        each(spread, |cluster| cluster.kubectl(&["uncordon", cluster.name]).run())?;
        link(WEST, EAST).run()?;
        let addresses = each(["web-0.web-west", "front-west"], |h| reached_at(&ns.east, "A", h))?;
        Ok(Self { lab, ns, addresses })
    }

    fn unplug(&self, cluster: Cluster, with_leader: bool) -> Result<()> {
        let leaders = text(&leader(cluster)?, "/spec/nodeName")?;
        let gateway = gateway(cluster, |node| (node == leaders) == with_leader)?;
        let node = text(&gateway, "/spec/nodeName")?;
        let what =
            format!("unplugging {node}{}", if with_leader { " with the leader" } else { "" });
        self.outlast(&what, || self.lab.unplug(cluster, &node))?;
        let found = cluster.get(&format!("node/{node}"))?;
        assert_eq!(condition(&found, "Ready")["status"], "True", "Kubernetes noticed first");
        eventually("check tells of it", || {
            let found = complaints(cluster)?;
            ensure!(found.contains(&"PodsNotReady".to_owned()), "{found:?}");
            Ok(())
        })?;
        self.lab.plug(cluster, &node)?;
        self.both_serve(cluster)
    }

    fn freeze(&self, cluster: Cluster) -> Result<()> {
        let pod = text(&gateway(cluster, |_| true)?, "/metadata/name")?;
        self.outlast(&format!("freezing a gateway in {cluster}"), || {
            cluster.signal_container(&pod, "SIGSTOP")
        })?;
        let found = cluster.system().get(&format!("pod/{pod}"))?;
        assert_eq!(condition(&found, "ContainersReady")["status"], "True", "the kubelet was first");
        cluster.signal_container(&pod, "SIGCONT")?;
        self.both_serve(cluster)
    }

    /// It still reaches the API server, and the gateway on its own node.
    fn cut_the_controller_off(&self) -> Result<()> {
        let leader = leader(EAST)?;
        let (name, node) = (text(&leader, "/metadata/name")?, text(&leader, "/spec/nodeName")?);
        let far = text(&gateway(EAST, |other| other != node)?, "/status/podIP")?;
        let rule = format!("ip saddr {} ip daddr {far} drop", text(&leader, "/status/podIP")?);
        let nft = |script: &str| EAST.program_on(&node, "nft")?.arg(script).run().map(drop);
        let count = |line: &str| Ok(EAST.system().logs(&name)?.matches(line).count());
        let (taken_out, kept): (usize, usize) = (count("taking it out")?, count("it stays")?);
        nft(&format!(
            "table ip apart {{ chain c {{ type filter hook forward priority 0; {rule}; }}; }}"
        ))?;
        eventually_eq("the API server vouches for the pod", kept + 1, || count("it stays"))?;
        eventually("the link's status has noticed too", || {
            let link = EAST.get("clusterlink/west")?;
            ensure!(condition(&link, "Reachable")["reason"] == "GatewaySilent", "{link}");
            Ok(())
        })?;
        assert_eq!(count("taking it out")?, taken_out);
        nft("delete table ip apart")
    }

    fn drain(&self, cluster: Cluster) -> Result<()> {
        let calls = Calls::start(EAST, &self.addresses, Duration::from_secs(10))?;
        let (node, began) = (text(&leader(cluster)?, "/spec/nodeName")?, Instant::now());
        cluster.kubectl(&["drain", &node, "--timeout=120s"]).run()?;
        eprintln!("draining {node} took {:.1?}", began.elapsed());
        self.both_serve(cluster)?;
        ensure!(calls.last_failure()?.is_none(), "a call failed as {node} was drained");
        Ok(())
    }

    fn outlast(&self, what: &str, fault: impl FnOnce() -> Result<()>) -> Result<()> {
        let calls = Calls::start(EAST, &self.addresses, Duration::from_secs(1))?;
        fault()?;
        let began = Instant::now();
        let outage = calls.last_failure()?.map(|last| last.saturating_duration_since(began));
        eprintln!("after {what}, the last call that failed began at {outage:.1?}");
        Ok(())
    }

    fn both_serve(&self, cluster: Cluster) -> Result<()> {
        eventually_eq(&format!("check passes in {cluster}"), [""; 0], || complaints(cluster))?;
        eventually("every mirror lists both gateways", || {
            let slices = self.ns.east.list("endpointslices", "!service.kubernetes.io/headless")?;
            let ready = |slice| {
                items(slice, "/endpoints").iter().filter(|e| e["conditions"]["ready"] == true)
            };
            ensure!(slices.iter().all(|slice| ready(slice).count() == 2), "some do not");
            Ok(())
        })
    }
}

fn leader(cluster: Cluster) -> Result<Value> {
    cluster.system().get(&format!("pod/{}", cluster.leader()?))
}

fn gateway(cluster: Cluster, is_wanted_node: impl Fn(&str) -> bool) -> Result<Value> {
    let is_there = |pod: &Value| pod["spec"]["nodeName"].as_str().is_some_and(&is_wanted_node);
    cluster.farside_pods("gateway")?.into_iter().find(is_there).context("the pods are not spread")
}
