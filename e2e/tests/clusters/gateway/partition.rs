//! A partition that sessions wait out. To either side, the other has vanished with no FIN.

use std::time::{Duration, Instant};

use farside_e2e::*;

use super::crowd::Crowd;
use super::path::Path;
use super::rig;
use super::traffic::Server;

/// Only the connections of an export that is withdrawn halfway through may end.
pub fn is_waited_out(lab: &Lab, path: &Path, length: Duration) -> Result<()> {
    let Path { from, to, client, server } = path;
    rig::export(to, "doomed", json!({"selector": {"app": "srv"}}))?;
    let address = rig::address(from, &format!("doomed-{}", to.cluster))?;
    let doomed = Server { address, ..server.clone() };
    client.wait_for(&doomed)?;
    let (doomed_flow, _upload) = (client.flow(&doomed)?, client.open(&doomed, "upload doomed")?);
    let crowd = Crowd::start(client, server)?;
    eventually_eq("the exporter holds both", 2, || path.held_by_exporter("doomed"))?;

    lab.cut(from.cluster, to.cluster)?;
    let cut = Instant::now();
    client.is_reset_at(server.address)?;
    eprintln!("a new connection was reset {:.1?} into a partition", cut.elapsed());
    let so_far = || format!("{:.0?} into the partition", cut.elapsed());
    crowd.holds_until(cut + length / 2).with_context(so_far)?;

    to.kubectl(&["label", "service/doomed", "farside.dev/exported-"]).run()?;
    ensure!(path.outcome("doomed")? == "reset", "a withdrawal looked like a clean end");
    eventually_eq("the exporter has let go of both", 0, || path.held_by_exporter("doomed"))?;
    (0..10).try_for_each(|_| client.is_reset_at(server.address))?;
    crowd.holds_until(cut + length).with_context(so_far)?;
    path.has_sessions(&[("state", "waiting")])?;
    ensure!(!doomed_flow.has_ended(), "the importer ended a flow that it could know nothing of");

    lab.heal(from.cluster, to.cluster)?;
    let healed = Instant::now();
    crowd.is_alive()?;
    eprintln!("all flows went on {:.1?} after a partition of {length:?}", healed.elapsed());
    doomed_flow.is_reset()?;
    crowd.finish()?;
    client.wait_for(server)?;
    from.cluster.wait_connected(to.cluster)
}
