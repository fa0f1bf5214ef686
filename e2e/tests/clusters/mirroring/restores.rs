//! Mirrors that a restore has put into another namespace.

use farside_e2e::{Result, Space, eventually_eq, json, shared};

use super::observe::*;

fn export_both_kinds(space: &Space, pod_name: &str) -> Result<()> {
    let of_kind = |name, address| {
        let ports = json!([{"name": "http", "port": 80}]);
        service(name, json!({"clusterIP": address, "selector": {"app": "set"}, "ports": ports}))
    };
    space.apply(list(vec![pod(pod_name, "set", 80), of_kind("set", "None"), of_kind("web", "")]))
}

#[test]
fn copied_mirrors_are_reported_and_give_way_to_real_ones() -> Result<()> {
    shared(|lab| {
        let (first, second) = (lab.namespace("backed-up")?, lab.namespace("restored")?);
        export_both_kinds(&first.west, "old")?;
        reaches(&first.east, "old.set-west", 80, "old:80")?;
        reaches(&first.east, "web-west", 80, "old:80")?;
        let mut backup = first.east.list("services,endpointslices,endpoints", OURS)?;
        for copy in &mut backup {
            let kept =
                ["name", "labels", "annotations"].map(|key| (key, copy["metadata"][key].take()));
            copy["metadata"] = kept.into_iter().collect();
            if copy["kind"] == "Service" && copy["spec"]["clusterIP"] != "None" {
                copy["spec"] = json!({"ports": copy["spec"]["ports"]});
            }
        }
        second.east.apply(list(backup))?;
        reaches(&second.east, "web-west", 80, "old:80")?;
        wait_for_findings("west", &first.name, &["set CopiedMirror", "web CopiedMirror"])?;

        export_both_kinds(&second.west, "new")?;
        reaches(&second.east, "new.set-west", 80, "new:80")?;
        has_no_record(&second.east, "old.set-west")?;
        eventually_eq("only the real pod answers", ["new:80"; 20], || {
            (0..20).map(|_| answer(&second.east, "web-west", 80)).collect::<Result<Vec<_>>>()
        })?;
        wait_for_findings("west", &second.name, &[])?;

        // The copy of the pod mirror is in no one's way, so it is its owner's to delete.
        wait_for_findings("west", &first.name, &["set CopiedMirror"])?;
        second.east.delete("service/old-west")?;
        let its_slices = ["delete", "endpointslices", "-l", "kubernetes.io/service-name=old-west"];
        second.east.kubectl(&its_slices).run()?;
        wait_for_findings("west", &first.name, &[])
    })
}
