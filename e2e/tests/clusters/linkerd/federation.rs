//! A federated Service is shared: each controller adds and removes only its own member.

use farside_e2e::shared_clusters;

use super::*;

const LOCAL_DISCOVERY: &str = "multicluster.linkerd.io/local-discovery";

#[test]
fn members_join_and_leave_a_federated_service() -> Result<()> {
    shared_clusters(|lab| {
        let (mc, ns) = (Extension::install(lab, false)?, lab.namespace("l5d-fed")?);
        mc.link(json!({}))?;
        let member = |name: &str, from: &str, port: u16| {
            let mut member = service(&mc, name, "member");
            member["metadata"]["labels"]["from"] = json!(from);
            member["spec"]["ports"] = json!([{"port": port}]);
            member
        };
        let mut refused = member("refused", "west", 80);
        refused["spec"]["clusterIP"] = json!("None");
        let shared = json!({
            "apiVersion": "v1", "kind": "Service", "spec": {"ports": [{"port": 80}]},
            "metadata": {
                "name": "shared-federated", "labels": {MIRRORED: "true"},
                "annotations": {REMOTE_DISCOVERY: "shared@other"},
            },
        });
        ns.east.apply(shared)?;
        apply(&ns.west, [member("web", "west", 80), member("shared", "west", 80), refused])?;
        let controllers = [mc.start(&[])?, mc.start_local()?];
        let ours = |name: &str| format!("{name}@{}", mc.cluster);
        let becomes = |name: &str, wanted: Value| {
            Objects::when(&mc, &ns.east, &format!("{name} is {wanted}"), |now| {
                let service = now.named("Service", &format!("{name}-federated"));
                let metadata = &service["metadata"];
                let found = json!([
                    metadata["annotations"][REMOTE_DISCOVERY],
                    metadata["annotations"][LOCAL_DISCOVERY],
                    metadata["labels"]["from"],
                    service["spec"]["ports"][0]["port"],
                ]);
                same(&found, wanted.clone())
            })
        };

        let first = becomes("web", json!([ours("web"), null, "west", 80]))?;
        let federated = first.named("Service", "web-federated");
        assert_eq!(federated["metadata"]["labels"], json!({MIRRORED: "true", "from": "west"}));
        becomes("shared", json!([format!("shared@other,{}", ours("shared")), null, "west", 80]))?;
        status(&mc, "federatedServices", &ns.west, "web", "Mirrored")?;
        status(&mc, "federatedServices", &ns.west, "refused", "InvalidService")?;

        apply(&ns.east, [member("web", "east", 81), member("solo", "east", 81)])?;
        becomes("web", json!([ours("web"), "web", "east", 81]))?;
        becomes("solo", json!([null, "solo", "east", 81]))?;
        ns.east.delete("service/web")?;
        let last = becomes("web", json!([ours("web"), null, "west", 80]))?;
        assert_eq!(last.named("Service", "web-federated")["spec"], federated["spec"]);
        assert!(last.all.iter().all(|object| object["kind"] == "Service"));

        ns.west.kubectl(&["delete", "service", "web", "shared"]).run()?;
        becomes("shared", json!(["shared@other", null, "west", 80]))?;
        becomes("web", json!([null, null, null, null]))?;
        controllers.into_iter().try_for_each(|controller| controller.stop())
    })
}
