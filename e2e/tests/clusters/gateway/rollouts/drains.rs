//! What becomes of the connections that old gateway pods still carry.
//!
//! The default drain is an hour, so a pod that goes while it carries flows was in a hurry.

use std::time::Duration;

use farside_e2e::*;

use super::{CONTROLLER, GATEWAY, Scene, settled};
use crate::gateway::rig::{self, GatewayPod};
use crate::gateway::traffic::{Flow, Server};

const MIRROR: &str = "srv-0-west";
/// Another value than the default, which logs just the same.
const LOG_LEVEL: &str = "info,farside=info";
const SHORT_DRAIN: Duration = Duration::from_secs(6);

impl Scene {
    /// The old pods have default values. East's new ones have a drain of [`SHORT_DRAIN`].
    pub(super) fn roll_both(&self) -> Result<()> {
        EAST.system().scale(GATEWAY, 3)?;
        settled(EAST, 3)?;
        let (old_in_east, old_in_west) = (rig::gateways(EAST)?, rig::gateways(WEST)?);
        let flows = each(&old_in_east, |pod| self.flows_through(pod))?;
        let go_on = || each(flows.iter().flatten(), Flow::is_alive);

        EAST.system().scale(CONTROLLER, 0)?;
        eventually_eq("east's controllers are gone", 0, || {
            Ok(EAST.farside_pods("controller")?.len())
        })?;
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
        WEST.farside(&["install", "--apply", &format!("--set=logLevel={LOG_LEVEL}")]).run()?;
        are_draining(&old_in_west)?;
        go_on()?;
        let names =
            |pods: &[GatewayPod]| pods.iter().map(|pod| pod.name.clone()).collect::<Vec<_>>();
        assert_eq!(names(&rig::gateways(EAST)?), names(&old_in_east), "{new_pod} is not listed");
        self.load.lost_no_call()?;

        EAST.system().scale(CONTROLLER, 2)?;
        EAST.system().kubectl(&["rollout", "status", GATEWAY, "--timeout=120s"]).run()?;
        are_draining(&old_in_east)?;
        go_on()?;
        self.slice_has_as_draining(&old_in_east)?;

        // Each of these takes half a minute, which the flows of the third pod have to outlast.
        let hurries: [&(dyn Fn() -> Result<()> + Sync); 4] = [
            &|| evict(&old_in_east[0], &flows[0]),
            &|| freeze(&old_in_east[1], &flows[1]),
            &|| self.delete_a_pod_of_west_by_hand(),
            &|| self.commands_pass_over(&old_in_east[2]),
        ];
        each(hurries, |hurry| hurry())?;
        each(&flows[2], Flow::finish)?;
        each([(EAST, 3), (WEST, 2)], |(cluster, replicas)| settled(cluster, replicas))?;
        self.slice_has_as_draining(&[])
    }

    pub(super) fn uninstall_west_while_it_drains(&self) -> Result<()> {
        let (old, flows) = (rig::gateways(WEST)?, self.flows()?);
        WEST.system().kubectl(&["rollout", "restart", GATEWAY]).run()?;
        are_draining(&old)?;
        each(&flows, Flow::is_alive)?;
        WEST.farside(&["uninstall", "--force"]).run()?;
        each(&flows, Flow::is_reset).map(drop)
    }

    fn flows_through(&self, pod: &GatewayPod) -> Result<Vec<Flow>> {
        let mut listed = rig::route_ports(&self.ns.east, MIRROR)?.into_iter();
        let address = listed.find(|at| at.ip().to_string() == pod.ip).context("not listed")?;
        let server = Server { address, ..self.server.clone() };
        self.client.wait_for(&server)?;
        (0..4).map(|_| self.client.flow(&server)).collect()
    }

    fn slice_has_as_draining(&self, pods: &[GatewayPod]) -> Result<()> {
        let draining = json!({"ready": false, "serving": false, "terminating": true});
        let mut wanted: Vec<_> = pods.iter().map(|pod| json!([[pod.ip], draining])).collect();
        wanted.sort_by_key(Value::to_string);
        eventually_eq("the slice lists just the draining pods as not ready", wanted, || {
            let of_mirror = format!("kubernetes.io/service-name={MIRROR}");
            let slices = self.ns.east.list("endpointslices", &of_mirror)?;
            let endpoints = slices.iter().flat_map(|slice| items(slice, "/endpoints"));
            let unready = endpoints.filter(|e| e["conditions"]["ready"] != true);
            let mut found: Vec<_> =
                unready.map(|e| json!([e["addresses"], e["conditions"]])).collect();
            found.sort_by_key(Value::to_string);
            Ok(found)
        })
    }

    fn delete_a_pod_of_west_by_hand(&self) -> Result<()> {
        let pods = rig::gateways(WEST)?;
        let flows = self.flows()?;
        let open =
            |pod: &GatewayPod| pod.metric("open_connections", &[("namespace", &self.ns.name)]);
        let carried = pods.iter().zip(each(&pods, open)?);
        let (busiest, _) = carried.max_by_key(|(_, count)| *count).context("no pods")?;
        WEST.system().kubectl(&["delete", "pod", &busiest.name, "--timeout=120s"]).run()?;
        let broken = flows.iter().find(|flow| flow.is_alive().is_err());
        broken.context("the pod carried no flow")?.is_reset().map(drop)
    }

    fn commands_pass_over(&self, draining: &GatewayPod) -> Result<()> {
        let name = self.ns.east.dns_name("srv-0.srv-west");
        for command in [&["check"][..], &["trace", &name]] {
            let said = eventually("the command passes", || EAST.farside(command).run())?;
            ensure!(!said.contains(&draining.name), "{said}");
        }
        Ok(())
    }
}

/// Changes the log level, and gives the new pods a drain of [`SHORT_DRAIN`].
pub(super) fn roll(cluster: Cluster) -> Result<()> {
    let mut template = cluster.system().get(GATEWAY)?["spec"]["template"].take();
    let args = template["spec"]["containers"][0]["args"].as_array_mut().context("no args")?;
    let drain = format!("{}s", SHORT_DRAIN.as_secs());
    for (flag, value) in [("--log-level=", LOG_LEVEL), ("--drain=", &drain)] {
        let arg = args.iter_mut().find(|arg| arg.as_str().is_some_and(|a| a.starts_with(flag)));
        *arg.context(flag)? = format!("{flag}{value}").into();
    }
    template["metadata"]["annotations"]["rolled"] = fastrand::u32(..).to_string().into();
    cluster.system().patch(GATEWAY, json!({"spec": {"template": template}}))
}

/// As a node drain does.
fn evict(pod: &GatewayPod, flows: &[Flow]) -> Result<()> {
    let path = format!("/api/v1/namespaces/farside/pods/{}/eviction", pod.name);
    let eviction =
        json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name}});
    let create = pod.cluster.kubectl(&["create", "--raw", &path, "-f", "-"]);
    create.stdin(eviction.to_string()).run()?;
    each(flows, Flow::is_alive).context("an evicted pod gave its flows no time")?;
    each(flows, Flow::is_reset).map(drop).context("an evicted pod kept its flows")
}

fn freeze(pod: &GatewayPod, flows: &[Flow]) -> Result<()> {
    pod.cluster.signal_container(&pod.name, "SIGSTOP")?;
    each(flows, Flow::is_reset).map(drop).context("a frozen pod kept its flows")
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
