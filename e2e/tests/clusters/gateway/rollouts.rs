//! Gateway pods come, go and crash under traffic.

use std::time::{Duration, Instant};

use farside_e2e::*;

use super::rig::{self, GatewayPod, PORT};
use super::traffic::{Caller, Flow, Load, Server};

const GATEWAY: &str = "deployment/farside-gateway";
const CONTROLLER: &str = "deployment/farside-controller";
const DRAIN: Duration = Duration::from_secs(6);
const MIRRORS: usize = 1000;

type Step = fn(&Scene) -> Result<()>;

struct Scene {
    ns: Namespace,
    client: Caller,
    server: Server,
    /// New connections only.
    load: Load,
}

#[test]
fn gateways_are_rolled_scaled_and_killed_under_traffic() -> Result<()> {
    exclusive(|lab| {
        let ns = lab.namespace("rollout")?;
        rig::servers(&ns.west, "srv", 1)?;
        let client = Caller::start(&ns.east)?;
        let server = client.find(&ns.east, "srv-0.srv-west")?;
        let scene = Scene { load: client.load(&server, 0)?, ns, client, server };
        let steps: [(&str, Step); 5] = [
            ("rolling both gateways, east's without a controller", Scene::roll_both),
            ("scaling both gateways", Scene::scale_both),
            ("killing a gateway of west", Scene::kill_an_exporter),
            ("killing a gateway of east with its leader", Scene::kill_an_importer_and_the_leader),
            ("rolling east's gateway with many mirrors", Scene::roll_with_many_mirrors),
        ];
        let mut failed = Vec::new();
        for (name, step) in steps {
            let (started, calls) = (Instant::now(), scene.load.calls());
            let outcome = step(&scene).and_then(|()| scene.load.lost_no_call());
            eprintln!("{name}: {:.0?}, {} calls", started.elapsed(), scene.load.calls() - calls);
            if let Err(error) = outcome {
                eprintln!("{error:#}\n{}{}", rig::log(EAST)?, rig::log(WEST)?);
                failed.push(name);
                scene.load.recovers()?;
            }
        }
        ensure!(failed.is_empty(), "these went wrong: {failed:?}");
        Ok(())
    })
}

impl Scene {
    fn roll_both(&self) -> Result<()> {
        let old_in_east = rig::gateways(EAST)?;
        EAST.system().scale(CONTROLLER, 0)?;
        eventually_eq("east's controllers are gone", 0, || {
            Ok(EAST.farside_pods("controller")?.len())
        })?;
        let flows = self.flows()?;
        roll(EAST)?;
        let new_pod = eventually("a new gateway pod of east has all that it needs", || {
            let has_started = |pod: &&Value| {
                old_in_east.iter().all(|old| pod["metadata"]["name"] != old.name)
                    && condition(pod, "ContainersReady")["status"] == "True"
            };
            let pods = EAST.farside_pods("gateway")?;
            text(pods.iter().find(has_started).context("none has")?, "/metadata/name")
        })?;

        // West's whole rollout is time enough for east's to go wrong.
        let old_in_west = rig::gateways(WEST)?;
        roll(WEST)?;
        are_draining(&old_in_west)?;
        each(&flows, Flow::finish)?;
        let names =
            |pods: &[GatewayPod]| pods.iter().map(|pod| pod.name.clone()).collect::<Vec<_>>();
        assert_eq!(names(&rig::gateways(EAST)?), names(&old_in_east), "{new_pod} is not listed");
        self.load.lost_no_call()?;

        let flows = self.flows()?;
        EAST.system().scale(CONTROLLER, 2)?;
        are_draining(&old_in_east)?;
        each(&flows, Flow::finish)?;
        each([EAST, WEST], |cluster| settled(cluster, 2)).map(drop)
    }

    fn scale_both(&self) -> Result<()> {
        for replicas in [1, 2] {
            each([EAST, WEST], |cluster| {
                cluster.system().scale(GATEWAY, replicas)?;
                settled(cluster, replicas as usize)
            })?;
        }
        Ok(())
    }

    fn kill_an_exporter(&self) -> Result<()> {
        self.only_its_own_flows_break(WEST, |victim| rig::kill(WEST, &victim.name))?;
        eprintln!("{} calls failed when a gateway of west was killed", self.load.recovers()?);
        Ok(())
    }

    fn kill_an_importer_and_the_leader(&self) -> Result<()> {
        let leader = EAST.leader()?;
        let victim = self.only_its_own_flows_break(EAST, |victim| {
            each([&leader, &victim.name], |pod| rig::kill(EAST, pod)).map(drop)
        })?;
        let killed = Instant::now();
        eventually("the killed pod has left the slice", || {
            let listed = rig::route_ports(&self.ns.east, "srv-0-west")?;
            ensure!(
                listed.iter().all(|at| at.ip().to_string() != victim.ip),
                "it lists {listed:?}"
            );
            Ok(())
        })?;
        eprintln!("a pod killed with the leader left the slices after {:.0?}", killed.elapsed());
        assert_ne!(EAST.leader()?, leader);
        each([EAST, WEST], |cluster| settled(cluster, 2))?;
        self.load.recovers()?;
        forget_calls_to(&victim)?;
        self.load.recovers().map(drop)
    }

    fn roll_with_many_mirrors(&self) -> Result<()> {
        let Namespace { east, west, .. } = &self.ns;
        let pod_ip = text(&west.get("pod/srv-0")?, "/status/podIP")?;
        let aliases =
            (0..MIRRORS).map(|n| json!({"addresses": [pod_ip], "hostname": format!("p{n}")}));
        let ports = json!([{"name": "first", "port": PORT}]);
        rig::export(west, "many", json!({"clusterIP": "None", "ports": ports}))?;
        rig::endpoints(west, "many", PORT, aliases.collect())?;
        let long = Duration::from_secs(300);
        let started = Instant::now();
        eventually_within(long, "the mirrors exist", || {
            let names =
                east.kubectl(&["get", "endpoints/many-west", "-o=jsonpath={..hostname}"]).run()?;
            ensure!(names.split(' ').count() == MIRRORS, "not all of them");
            Ok(())
        })?;
        // Slices are rewritten in some order, so call mirrors from all over it.
        let loads = each([0, 499, MIRRORS - 1], |n| {
            let address = rig::address(east, &format!("p{n}.many-west"))?;
            let server = Server { address, ..self.server.clone() };
            self.client.wait_for(&server)?;
            self.client.load(&server, 0)
        })?;

        eprintln!("{MIRRORS} mirrors answered after {:.0?}", started.elapsed());

        let (old, flows, started) = (rig::gateways(EAST)?, self.flows()?, Instant::now());
        roll(EAST)?;
        let mut first_drain = None;
        eventually_within(long, "the old pods' drains run out", || {
            let is_draining =
                |pod: &GatewayPod| pod.log().is_ok_and(|log| log.contains("draining"));
            if first_drain.is_none() && old.iter().any(is_draining) {
                first_drain = Some(Instant::now());
            }
            ensure!(flows.iter().all(Flow::has_ended), "flows go on");
            Ok(())
        })?;
        let first_reset = each(&flows, Flow::is_reset)?.into_iter().min().context("no flows")?;
        let drained = first_drain.and_then(|at| first_reset.checked_duration_since(at));
        ensure!(drained.is_some_and(|time| time < 4 * DRAIN), "flows had a drain of {drained:?}");
        settled(EAST, 2)?;
        eprintln!("a rollout with {MIRRORS} mirrors took {:.0?}", started.elapsed());
        each(&loads, Load::lost_no_call).map(drop)
    }

    /// Enough that every gateway pod is all but sure to carry some.
    fn flows(&self) -> Result<Vec<Flow>> {
        (0..16).map(|_| self.client.flow(&self.server)).collect()
    }

    fn only_its_own_flows_break(
        &self,
        cluster: Cluster,
        kill: impl FnOnce(&GatewayPod) -> Result<()>,
    ) -> Result<GatewayPod> {
        let pods = rig::gateways(cluster)?;
        let (flows, carried) = eventually("each pod carries some of the flows", || {
            let flows = self.flows()?;
            let open =
                |pod: &GatewayPod| pod.metric("open_connections", &[("namespace", &self.ns.name)]);
            let carried = each(&pods, open)?;
            // One of the short calls may be among them; then count again.
            let exact = carried.iter().sum::<u64>() == flows.len() as u64;
            ensure!(exact && !carried.contains(&0), "they carry {carried:?}");
            Ok((flows, carried[0]))
        })?;
        kill(&pods[0])?;
        let broken = each(&flows, |flow| match flow.is_alive() {
            Ok(()) => flow.finish().map(|()| 0),
            Err(_) => flow.is_reset().map(|_| 1),
        })?;
        let broken: u64 = broken.iter().sum();
        ensure!(broken == carried, "{broken} flows broke, and the pod carried {carried}");
        Ok(pods[0].clone())
    }
}

/// The new pods have a drain of [`DRAIN`].
fn roll(cluster: Cluster) -> Result<()> {
    let mut template = cluster.system().get(GATEWAY)?["spec"]["template"].take();
    let args = template["spec"]["containers"][0]["args"].as_array_mut().context("no args")?;
    let drain = args.iter_mut().find(|arg| arg.as_str().is_some_and(|a| a.starts_with("--drain=")));
    *drain.context("no --drain=")? = format!("--drain={}s", DRAIN.as_secs()).into();
    template["metadata"]["annotations"]["rolled"] = fastrand::u32(..).to_string().into();
    cluster.system().patch(GATEWAY, json!({"spec": {"template": template}}))
}

/// The node remembers an unanswered call for two minutes, and would send a later one from the same
/// source port to the same dead pod.
fn forget_calls_to(pod: &GatewayPod) -> Result<()> {
    let conntrack =
        |action: &str| pod.cluster.program("conntrack").args([action, "--reply-src", &pod.ip]);
    // It fails if there is nothing to delete.
    let deleted = conntrack("--delete").output()?;
    eprintln!("{} calls to {} had no answer", deleted.stdout.matches("SYN_SENT").count(), pod.name);
    let left = conntrack("--dump").run()?;
    ensure!(!left.contains("SYN_SENT"), "the node still remembers {left}");
    Ok(())
}

/// Waits until each of these pods has begun its drain, or is past it.
fn are_draining(pods: &[GatewayPod]) -> Result<()> {
    let is_draining = |pod: &GatewayPod| {
        eventually(&format!("{} drains", pod.name), || {
            let is_gone = pod.cluster.system().find(&format!("pod/{}", pod.name))?.is_none();
            ensure!(is_gone || pod.log()?.contains("draining"), "it does not");
            Ok(())
        })
    };
    each(pods, is_draining).map(drop)
}

/// Waits until the cluster has just so many gateway pods, all current and ready.
fn settled(cluster: Cluster, replicas: usize) -> Result<()> {
    cluster.system().wait_ready(GATEWAY)?;
    eventually_eq(&format!("{cluster} has {replicas} gateway pods"), [replicas; 2], || {
        Ok([cluster.farside_pods("gateway")?.len(), rig::gateways(cluster)?.len()])
    })
}
