//! Sessions outlive their tunnels, but not their pods. These are steps of the test in `network`.

use std::time::Instant;

use farside_e2e::*;

use super::crowd::Crowd;
use super::firewall::Firewall;
use super::path::Path;
use super::rig::{self, GatewayPod};
use super::traffic::Flow;

pub fn sessions_are_of_version_2(path: &Path) -> Result<()> {
    path.has_sessions(&[("version", "2"), ("state", "live")])?;
    let older = path.metric("sessions", &[("version", "1")])?;
    ensure!(older == [0, 0], "importer and exporter have {older:?} sessions of version 1");
    Ok(())
}

pub fn tunnels_are_reset(path: &Path) -> Result<()> {
    // Later resets of a round meet sessions that are resuming, or have only just.
    behind_a_firewall(path, "resets", &[1, 2, 3], Firewall::reset_tunnels)
}

pub fn tunnels_are_forgotten(path: &Path) -> Result<()> {
    behind_a_firewall(path, "silent drops", &[1], Firewall::forget_tunnels)
}

/// Each round has so many strikes in a row.
fn behind_a_firewall(
    path: &Path,
    what: &str,
    rounds: &[usize],
    strike: fn(&Firewall) -> Result<()>,
) -> Result<()> {
    let firewall = Firewall::between(path.from.cluster, path.to.cluster)?;
    let crowd = Crowd::start(&path.client, &path.server)?;
    let before = path.metric("resumptions_total", &[])?;
    for strikes in rounds {
        (0..*strikes).try_for_each(|_| strike(&firewall))?;
        let struck = Instant::now();
        crowd.is_alive()?;
        eprintln!("all flows went on {:.1?} after {what}, {strikes} in a row", struck.elapsed());
    }
    crowd.finish()?;
    let after = path.metric("resumptions_total", &[])?;
    let counted = after[0] > before[0] && after[1] > before[1];
    ensure!(counted, "the two sides' resumptions went from {before:?} to {after:?}");
    path.client.wait_for(&path.server)
}

/// The old pods can then be reached only through their successors.
pub fn the_balancer_drops_a_rolled_exporter(path: &Path) -> Result<()> {
    let (exporter, importer_ip) = (path.to.cluster, path.from.cluster.node_ip()?);
    let old = rig::settled_gateways(exporter)?;
    let crowd = Crowd::start(&path.client, &path.server)?;
    exporter.system().kubectl(&["rollout", "restart", "deployment/farside-gateway"]).run()?;
    let dropped = each(&old, |pod| {
        leaves_the_endpoints(pod)?;
        let delete = exporter.program("conntrack").args(["--delete", "--proto", "tcp"]);
        // It fails if there is nothing to delete.
        let deleted = delete.args(["--orig-src", &importer_ip, "--reply-src", &pod.ip]).output()?;
        Ok(deleted.stdout.matches("ESTABLISHED").count())
    })?;
    let last_drop = Instant::now();
    crowd.is_alive().with_context(|| format!("the old pods lost {dropped:?} tunnels"))?;
    eprintln!("all flows went on {:.1?} after {dropped:?} were dropped", last_drop.elapsed());
    ensure!(dropped.iter().sum::<usize>() > 0, "the load balancer had no tunnel to drop");
    exporter.system().wait_ready("deployment/farside-gateway")?;
    path.client.wait_for(&path.server)?;

    crowd.finish()?;
    let finished = Instant::now();
    rig::settled_gateways(exporter)?;
    eprintln!("the old pods went {:.1?} after their last connection", finished.elapsed());
    Ok(())
}

fn leaves_the_endpoints(pod: &GatewayPod) -> Result<()> {
    eventually(&format!("{} has left the gateway's endpoints", pod.name), || {
        let of_gateway = "kubernetes.io/service-name=farside-gateway";
        let slices = pod.cluster.system().list("endpointslices", of_gateway)?;
        let mut endpoints = slices.iter().flat_map(|slice| items(slice, "/endpoints"));
        let is_it = |e: &Value| e["addresses"][0] == *pod.ip && e["conditions"]["ready"] == true;
        ensure!(!endpoints.any(is_it), "it is ready there");
        Ok(())
    })
}

/// The exporter has to be told, since a session would wait for longer than a test does.
pub fn importers_are_killed(path: &Path) -> Result<()> {
    let importer = path.from.cluster;
    an_importer_is_killed(path, "restarted", |pod| importer.kill_container(pod))?;
    an_importer_is_killed(path, "gone", |pod| rig::kill(importer, pod))
}

fn an_importer_is_killed(path: &Path, fate: &str, kill: impl Fn(&str) -> Result<()>) -> Result<()> {
    const EACH: u64 = 20;
    let (victim, doomed, kept) = eventually("the importer has two gateway pods", || {
        let pods = <[_; 2]>::try_from(path.by_gateway()?);
        let [(victim, doomed), (_, kept)] = pods.map_err(|pods| anyhow!("it has {pods:?}"))?;
        Ok((victim, doomed, kept))
    })?;
    let _upload = path.client.open(&doomed, &format!("upload {fate}"))?;
    let doomed = each(1..EACH, |_| path.client.flow(&doomed))?;
    let kept = each(0..EACH, |_| path.client.flow(&kept))?;
    eventually_eq("the exporter holds them all", 2 * EACH, || path.held_by_exporter("srv"))?;

    kill(&victim.name)?;
    let killed = Instant::now();
    eventually_eq("the exporter holds only the other pod's", EACH, || {
        path.held_by_exporter("srv")
    })?;
    eprintln!("the exporter let go {:.1?} after a kill; the pod is {fate}", killed.elapsed());
    ensure!(path.outcome(fate)? == "reset", "to the server, a kill looked like a clean end");
    each(&doomed, Flow::is_reset)?;
    each(&kept, Flow::finish).map(drop)
}
