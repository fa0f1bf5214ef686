//! How long a session waits for its peer.

use std::time::{Duration, Instant};

use farside_e2e::*;

use crate::gateway::path::Path;
use crate::gateway::traffic::Flow;
use crate::gateway::{partition, rig};

const SHORT_WAIT: Duration = Duration::from_secs(20);
/// A session may count from the last that it heard, which is before the cut.
const LAST_HEARD: Duration = Duration::from_secs(3);

#[test]
fn a_partition_of_four_minutes_breaks_nothing() -> Result<()> {
    exclusive(|lab| {
        let ns = lab.namespace("partition")?;
        rig::servers(&ns.west, "srv", 1)?;
        partition::is_waited_out(lab, &Path::new(&ns.east, &ns.west)?, Duration::from_secs(240))
    })
}

/// East keeps the default, which is longer than a test waits, so it has to go by west's value.
#[test]
fn a_session_that_waits_too_long_is_reset_at_both_ends() -> Result<()> {
    exclusive(|lab| {
        let ns = lab.namespace("outwait")?;
        each([&ns.east, &ns.west], |space| rig::servers(space, "srv", 1))?;
        let value = format!("gateway.resumeSeconds={}", SHORT_WAIT.as_secs());
        WEST.farside(&["install", "--apply", "--set", &value]).run()?;
        rig::settled_gateways(WEST)?;
        let pairs = [(&ns.east, &ns.west), (&ns.west, &ns.east)];
        let paths = each(pairs, |(from, to)| Path::new(from, to))?;
        let connections = each(&paths, |path| {
            let upload = path.client.open(&path.server, "upload lost")?;
            let flows = each(0..20, |_| path.client.flow(&path.server))?;
            each(&flows, Flow::is_alive).map(|_| (flows, upload))
        })?;

        let before_cut = Instant::now();
        lab.cut(EAST, WEST)?;
        each(paths.iter().zip(&connections), |(path, (flows, _))| {
            path.has_sessions(&[("state", "waiting")])?;
            let first = each(flows, Flow::is_reset)?.into_iter().min().context("no flows")?;
            let waited = first - before_cut;
            eprintln!("{} reset its clients after {waited:.1?}", path.from.cluster);
            ensure!(waited > SHORT_WAIT - LAST_HEARD, "that is early");
            ensure!(path.outcome("lost")? == "reset", "to the server it looked like a clean end");
            eventually_eq("the exporter has let go", 0, || path.held_by_exporter("srv"))?;
            eprintln!("{} had let go after {:.1?}", path.to.cluster, before_cut.elapsed());
            eventually_eq("no session is left", [0, 0], || path.metric("sessions", &[]))
        })?;

        lab.heal(EAST, WEST)?;
        each(&paths, |path| path.client.wait_for(&path.server)).map(drop)
    })
}
