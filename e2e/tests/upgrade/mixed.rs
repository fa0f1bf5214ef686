//! West runs the previous release and east this one, linked both ways. Then west is upgraded.

use std::io::{ErrorKind, Read, Write};
use std::time::{Duration, Instant};

use farside_e2e::*;

use crate::gateway::crowd::Crowd;
use crate::gateway::path::Path;
use crate::gateway::rig;
use crate::release::Release;

/// In which each of a crowd's transfers moves some megabytes.
const TRANSFER_TIME: Duration = Duration::from_secs(5);

#[test]
fn the_previous_release_links_both_ways_and_is_upgraded_under_traffic() -> Result<()> {
    exclusive_clusters(|lab| {
        let (previous, current) = (Release::previous()?, Release::current()?);
        lab.remove_farside(&[EAST, WEST])?;
        let sides = [(&previous, WEST, EAST), (&current, EAST, WEST)];
        each(sides, |(release, cluster, _)| release.install(cluster))?;
        each(sides, |(release, cluster, peer)| release.link(cluster, peer).run())?;
        let ns = lab.namespace("previous")?;
        each([&ns.east, &ns.west], start_servers)?;
        let pairs = [(&ns.east, &ns.west), (&ns.west, &ns.east)];
        let paths = each(pairs, |(from, to)| Path::new(from, to))?;
        each(&paths, |path| works(path, "2")).context("before the upgrade")?;

        let loads = each(&paths, |path| path.client.load(&path.server, 0))?;
        let started = Instant::now();
        current.install(WEST)?;
        rig::settled_gateways(WEST)?;
        each(&loads, |load| load.is_unharmed("the upgrade"))?;
        let calls: Vec<_> = loads.into_iter().map(|load| load.calls()).collect();
        eprintln!("the upgrade took {:.0?}, under {calls:?} calls", started.elapsed());
        each(&paths, |path| works(path, "1")).context("after the upgrade").map(drop)
    })
}

fn start_servers(space: &Space) -> Result<()> {
    let walkthrough = workspace().join("examples/walkthrough/west.yaml");
    space.kubectl(&["apply", "-f"]).arg(walkthrough).run()?;
    space.kubectl(&["label", "service/nginx-svc", "mirror.linkerd.io/exported=true"]).run()?;
    rig::servers(space, "srv", 1)
}

/// With no session of the protocol's `wrong_version`.
fn works(path: &Path, wrong_version: &str) -> Result<()> {
    let check = || {
        each_pod_answers_to_its_name(path)?;
        let crowd = Crowd::start(&path.client, &path.server)?;
        crowd.holds_until(Instant::now() + TRANSFER_TIME)?;
        crowd.finish()?;
        ends_keep_their_meaning(path)?;
        eventually_eq(&format!("no session is of version {wrong_version}"), [0, 0], || {
            path.metric("sessions", &[("version", wrong_version)])
        })
    };
    check().with_context(|| format!("from {} to {}", path.from.cluster, path.to.cluster))
}

fn each_pod_answers_to_its_name(path: &Path) -> Result<()> {
    ["nginx-set-0", "nginx-set-1", "nginx-set-2"].into_iter().try_for_each(|pod| {
        let host = format!("{pod}.nginx-svc-{}", path.to.cluster);
        eventually_eq(&format!("{host} answers"), pod, || path.from.who_answers(&host, 80))
    })
}

/// A crowd has shown the client's half-close. These are the server's, and a reset from each side.
fn ends_keep_their_meaning(path: &Path) -> Result<()> {
    let Path { client, server, .. } = path;
    let (data, id) = (vec![7; 2 << 20], fastrand::u64(..));
    let mut socket = client.open(server, &format!("half-close a{id}"))?;
    ensure!(socket.read(&mut [0])? == 0, "bytes came in place of the server's half-close");
    socket.write_all(&data)?;
    drop(socket);
    let whole = format!("closed {} {}", data.len(), crc32fast::hash(&data));
    assert_eq!(path.outcome(&format!("a{id}"))?, whole);

    let read = client.open(server, "reset")?.read(&mut [0]);
    assert_eq!(read.map_err(|error| error.kind()), Err(ErrorKind::ConnectionReset));

    // The half-close shows that the server has its command, which a reset could overtake.
    let mut socket = client.open(server, &format!("half-close b{id}"))?;
    ensure!(socket.read(&mut [0])? == 0, "bytes came in place of the server's half-close");
    socket.write_all(&data)?;
    socket2::SockRef::from(&socket).set_linger(Some(Duration::ZERO))?;
    drop(socket);
    assert_eq!(path.outcome(&format!("b{id}"))?, "reset");
    Ok(())
}
