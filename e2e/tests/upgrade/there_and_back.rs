//! Both clusters are upgraded and rolled back, one at a time. They are linked both ways, so the
//! importer goes first for one link, and the exporter for the other.

use std::collections::BTreeMap;

use farside_e2e::*;

use crate::gateway::path::Path;
use crate::gateway::rig;
use crate::release::Release;

const OURS: &str = "app.kubernetes.io/managed-by=farside";
const FIXTURE: &str = "crates/controller/src/simulation/rules/released/0d24edc.jsonl";

#[test]
fn no_address_moves_and_no_new_connection_fails() -> Result<()> {
    exclusive_clusters(|lab| {
        let (previous, current) = (Release::previous()?, Release::current()?);
        lab.remove_farside(&[EAST, WEST])?;
        each([EAST, WEST], |cluster| previous.install(cluster))?;
        each([(WEST, EAST), (EAST, WEST)], |(exporter, importer)| {
            lab.create_namespace(exporter, "db")?;
            previous.link(exporter, importer).arg("--original-names=db/*").run()
        })?;
        mirror_each_kind()?;
        if std::env::var_os("UPDATE_FIXTURES").is_some() {
            write_fixture()?;
        }

        let ns = lab.namespace("upgrade")?;
        each([&ns.east, &ns.west], |space| rig::servers(space, "srv", 1))?;
        let paths = each([(&ns.east, &ns.west), (&ns.west, &ns.east)], |(a, b)| Path::new(a, b))?;
        let loads = each(&paths, |path| path.client.load(&path.server, 0))?;
        let spaces = [EAST.namespace("db"), ns.east.clone(), ns.west.clone()];
        let before = each(&spaces, addresses)?;
        for (step, release, cluster) in [
            ("west's upgrade", &current, WEST),
            ("east's upgrade", &current, EAST),
            ("west's rollback", &previous, WEST),
            ("east's rollback", &previous, EAST),
        ] {
            release.install(cluster)?;
            rig::settled_gateways(cluster)?;
            each(&loads, |load| load.is_unharmed(step))?;
            assert_eq!(each(&spaces, addresses)?, before, "after {step}");
            eprintln!("{step} is done, after {:?} calls", each(&loads, |load| Ok(load.calls()))?);
        }
        Ok(())
    })
}

fn mirror_each_kind() -> Result<()> {
    let (east, west) = (EAST.namespace("db"), WEST.namespace("db"));
    west.nginx("set", 2)?;
    west.export("set")?;
    let ports = json!([{"name": "http", "port": 80}]);
    rig::export(&west, "web", json!({"selector": {"app": "set"}, "ports": ports}))?;
    each(
        ["set-0.set", "set-1.set", "set-0.set-west", "set-1.set-west", "web", "web-west"],
        |host| eventually(&format!("{host} answers"), || east.who_answers(host, 80)),
    )
    .map(drop)
}

/// Each mirror's identity and address, and each slice's ports.
fn addresses(space: &Space) -> Result<BTreeMap<String, Value>> {
    let entry = |object: &Value| {
        let held =
            json!([object["metadata"]["uid"], object["spec"]["clusterIPs"], object["ports"]]);
        Ok((text(object, "/metadata/name")?, held))
    };
    space.list("services,endpointslices", OURS)?.iter().map(entry).collect()
}

fn write_fixture() -> Result<()> {
    let objects = [
        EAST.namespace("db").list("services,endpoints,endpointslices", OURS)?,
        EAST.system().list("configmaps", "farside.dev/routes")?,
        EAST.system().list("secrets,clusterlinks,clustergrants", "")?,
    ];
    let lines: String = objects.iter().flatten().map(|object| format!("{object}\n")).collect();
    Ok(std::fs::write(workspace().join(FIXTURE), lines)?)
}
