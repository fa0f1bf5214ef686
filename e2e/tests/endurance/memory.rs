//! What readers that pause cost a gateway pod, counted as cgroup v2 does: with its sockets.

use std::fs;
use std::time::Instant;

use farside_e2e::*;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::gateway::bulk::{Download, PIECE, Transfer};
use crate::gateway::path::Path;
use crate::gateway::rig::{self, GatewayPod};

const PAUSED: usize = 2000;
const THREADS: usize = 8;
/// Half of the pod's limit.
const MOST: u64 = 256 << 20;
/// Less than this is the tunnels' and the watches' own, which comes and goes between two looks.
const NOISE: u64 = 1 << 20;
const FRESH_PIECES: usize = 2048;

#[test]
fn paused_downloads_stay_within_half_the_memory_limit() -> Result<()> {
    let most_files = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most_files, maximum: most_files })?;
    exclusive(|lab| {
        let ns = lab.namespace("paused")?;
        rig::servers(&ns.west, "srv", 1)?;
        let path = Path::new(&ns.east, &ns.west)?;
        let (ways, pods) = (path.by_gateway()?, each([EAST, WEST], rig::gateways)?.concat());
        fresh_download(&path, "alone")?;

        let started = Instant::now();
        let batches = each(ways.iter().cycle().take(THREADS), |(_, server)| {
            let start = |_| Download::start(&path.client, server);
            (0..PAUSED / THREADS).map(start).collect::<Result<Vec<_>>>()
        })?;
        let mut moved = None;
        eventually("the downloads have filled every buffer", || {
            let now = Some(path.metric("bytes_total", &[("namespace", &ns.name)])?);
            ensure!(std::mem::replace(&mut moved, now) == now, "bytes still move");
            Ok(())
        })?;
        eprintln!("{PAUSED} downloads stood still after {:.1?}", started.elapsed());
        each(&pods, is_within_bounds)?;
        each(&pods, reports_its_sockets)?;
        each(pods.iter().filter(|pod| pod.cluster == WEST), would_alert)?;
        fresh_download(&path, "beside the paused ones")?;
        each(&pods, is_within_bounds)?;

        let started = Instant::now();
        each(batches, |batch| batch.into_iter().try_for_each(Download::finish))?;
        eprintln!("all of them had every byte after {:.1?}", started.elapsed());
        Ok(())
    })
}

fn fresh_download(path: &Path, when: &str) -> Result<()> {
    let (started, mut download) = (Instant::now(), Download::start(&path.client, &path.server)?);
    (0..FRESH_PIECES).try_for_each(|_| download.advance())?;
    let size = mib((FRESH_PIECES * PIECE) as u64);
    eprintln!("a download of {size} took {:.1?} {when}", started.elapsed());
    download.finish()
}

fn is_within_bounds(pod: &GatewayPod) -> Result<()> {
    let (resident, sockets) = (resident(pod)?, socket_memory(pod)?);
    let found = format!(
        "{} in {} has {} connections, {} resident and {} in sockets; buffered_bytes says {}",
        pod.name,
        pod.cluster,
        pod.metric("open_connections", &[])?,
        mib(resident),
        mib(sockets),
        mib(pod.metric("buffered_bytes", &[])?),
    );
    eprintln!("{found}");
    ensure!(resident + sockets < MOST, "{found}");
    Ok(())
}

fn reports_its_sockets(pod: &GatewayPod) -> Result<()> {
    eventually(&format!("the metrics of {} show most of its sockets' memory", pod.name), || {
        let real = socket_memory(pod)?;
        let in_all = pod.metric("buffered_bytes", &[])?;
        let by_peer = pod.metric("peer_buffered_bytes", &[("kind", "sockets")])?;
        let is_most = in_all.min(by_peer) >= real.saturating_sub(NOISE) / 4 * 3;
        ensure!(is_most, "of {real} bytes they show {in_all}, and {by_peer} by peer");
        Ok(())
    })
}

/// The condition of `FarsidePeerBuffersFull`.
fn would_alert(pod: &GatewayPod) -> Result<()> {
    let held = pod.metric("peer_buffered_bytes", &[("peer", EAST.name)])?;
    let budget = pod.metric("buffer_budget_bytes", &[])?;
    ensure!(held * 100 > budget * 45, "{} shows only {} of {}", pod.name, mib(held), mib(budget));
    Ok(())
}

/// What is queued to be read or sent, and what the sockets have reserved besides.
fn socket_memory(pod: &GatewayPod) -> Result<u64> {
    let sockets = ss(pod, &["--all", "--memory"])?;
    let lists = sockets.split("skmem:(").skip(1).filter_map(|rest| rest.split(')').next());
    let sizes = lists.flat_map(|list| list.split(','));
    // `rb`, a limit, is left with a letter.
    let held = sizes.filter_map(|size| size.strip_prefix(['r', 'w', 'f'])?.parse::<u64>().ok());
    held.reduce(|sum, size| sum + size).with_context(|| format!("ss shows no memory: {sockets}"))
}

fn resident(pod: &GatewayPod) -> Result<u64> {
    let listeners = ss(pod, &["--listening", "--processes"])?;
    let pid = listeners.split("pid=").nth(1).and_then(|rest| rest.split(',').next());
    let status = fs::read_to_string(format!("/proc/{}/status", pid.context("nothing listens")?))?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).context("no VmRSS")?;
    Ok(line.trim_end_matches("kB").trim().parse::<u64>()? << 10)
}

fn ss(pod: &GatewayPod, args: &[&str]) -> Result<String> {
    let run = || Cmd::new("ss").args(["--tcp", "--numeric"]).args(args).run();
    pod.cluster.system().in_pod_network(&pod.name, run)
}

fn mib(bytes: u64) -> String {
    format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20))
}
