//! Installations that Helm or a GitOps tool manages, in a namespace that others share.

use farside_e2e::*;

use super::chart::helm;
use super::{progress, refused, remains, wait_reachable};

/// As OpenShift assigns them.
const ANY_USER: u64 = 1_000_680_000;

#[test]
fn the_command_leaves_managed_installations_whole() -> Result<()> {
    exclusive(|lab| {
        let ns = lab.namespace_in("managed", &[WEST, NORTH])?;
        ns.west.nginx("web", 1)?;
        ns.west.export("web")?;
        lab.remove_farside(&[NORTH])?;
        what_argo_cd_applied_is_not_installed_over(lab)?;

        lab.create_namespace(NORTH, "platform")?;
        let platform = NORTH.namespace("platform");
        platform.kubectl(&["create", "configmap", "theirs"]).run()?;
        let release = || {
            let upgrade =
                helm(&["upgrade", "--install", "platform"]).arg(workspace().join("chart"));
            let values = values()?.to_string();
            upgrade.args(["--kube-context=north", "-n=platform", "--values=-"]).stdin(values).run()
        };
        release()?;
        progress(NORTH.farside(&["allow", "--into", "west"]))?;
        wait_reachable(&ns.north, WEST)?;
        NORTH.farside(&["trace", &ns.north.dns_name("web-0.web-west")]).run()?;
        eventually("check passes", || NORTH.farside(&["check"]).run())?;
        helms_link_and_grant_are_not_edited()?;
        release().context("Helm's next upgrade")?;

        let address = ns.north.get("service/web-0-west")?["spec"]["clusterIP"].clone();
        let remove =
            || helm(&["uninstall", "platform", "--kube-context=north", "-n=platform"]).run();
        remove()?;
        release()?;
        platform.wait_ready("deployment/farside-gateway")?;
        wait_reachable(&ns.north, WEST)?;
        assert_eq!(ns.north.get("service/web-0-west")?["spec"]["clusterIP"], address);

        remove()?;
        progress(NORTH.farside(&["uninstall", "--force", "--install-namespace=platform"]))?;
        assert_eq!(remains(NORTH)?, [""; 0]);
        let kinds = "all,configmaps,secrets,roles,rolebindings,leases";
        let left = platform.kubectl(&["get", kinds, "-o=name"]).run()?;
        assert_eq!(
            Vec::from_iter(left.lines()),
            ["configmap/kube-root-ca.crt", "configmap/theirs"]
        );
        Ok(())
    })
}

fn values() -> Result<Value> {
    let mut link = parse_yaml(&WEST.farside(&["link"]).run()?)?.remove(0)["spec"].take();
    link["gatewayAddresses"][0] = text(&link, "/gatewayAddresses/0")?.replace(":4143", "").into();
    let image = farside_image()?;
    let (repository, tag) = image.split_once(':').context("the image has no tag")?;
    let workload = json!({"replicas": 1, "podSecurityContext": {"runAsUser": ANY_USER}});
    Ok(json!({
        "clusterName": "north", "clusterDomain": NORTH.domain(), "namespaceOverride": "platform",
        "image": {"repository": repository, "tag": tag}, "controller": workload, "gateway": workload,
        "grants": {"west": {"trustRoots": link["trustRoots"], "namespaces": ["db"]}},
        "links": {"west": link}, "keepLinks": true,
    }))
}

fn what_argo_cd_applied_is_not_installed_over(lab: &Lab) -> Result<()> {
    let template = helm(&["template", "farside"]).arg(workspace().join("chart"));
    let values = "--set=clusterName=north,image=none:1,identity.issuerSecret=theirs";
    let rendered = template.arg(values).run()?;
    let install = || NORTH.farside(&["install", "--cluster-name=north", "--image=newer:2"]);
    for (manager, cause) in
        [("kubectl", "rendered from the chart"), ("argocd-controller", "argocd")]
    {
        let apply =
            ["apply", "--server-side", "--force-conflicts", "--field-manager", manager, "-f", "-"];
        NORTH.kubectl(&apply).stdin(&*rendered).run()?;
        for command in [install(), install().arg("--apply")] {
            let said = refused(command, &[cause])?;
            assert!(said.contains("image: newer:2"), "{said}");
        }
    }
    refused(NORTH.farside(&["uninstall"]), &["belongs to argocd-controller"])?;
    let controller = NORTH.system().get("deployment/farside-controller")?;
    assert!(controller["spec"].to_string().contains("--issuer-secret=theirs"));
    assert!(install().arg("--take-over").run()?.contains("newer:2"));
    lab.remove_farside(&[NORTH])
}

fn helms_link_and_grant_are_not_edited() -> Result<()> {
    let stored = || {
        Ok(each(["clusterlink/west", "clustergrant/west"], |o| NORTH.get(o))?
            .into_iter()
            .map(|o| o["spec"].clone())
            .collect())
    };
    let before: Result<Vec<Value>> = stored();
    let helms = &["belongs to the Helm release \"platform\""];
    let said = refused(WEST.farside(&["link", "--into=north", "--priority=3"]), helms)?;
    assert!(said.contains("links:\n  west:\n    priority: 3"), "{said}");
    for (cluster, command, into) in [(NORTH, "link", "west"), (WEST, "allow", "north")] {
        let said = refused(cluster.farside(&[command, "--into", into, "--namespaces=web"]), helms)?;
        assert!(said.contains("grants:\n  west:\n    namespaces:"), "{said}");
    }
    for command in ["unlink", "revoke"] {
        refused(NORTH.farside(&[command, "west"]), helms)?;
    }
    refused(
        NORTH.farside(&["install", "--install-namespace=other"]),
        &["in the namespace platform"],
    )?;
    progress(WEST.farside(&["link", "--into=north"])).context("a run that changes nothing")?;
    assert_eq!(stored()?, before?);
    Ok(())
}
