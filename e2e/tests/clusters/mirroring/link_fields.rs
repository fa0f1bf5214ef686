//! Each of a link's fields, edited while the link is live.

use farside_e2e::{EAST, Result, WEST, eventually_eq, exclusive, json};

use super::observe::*;

#[test]
fn each_edit_of_a_live_link_takes_effect() -> Result<()> {
    exclusive(|lab| {
        let ns = lab.namespace("fields")?;
        let edit = |spec| EAST.patch("clusterlink/west", json!({"spec": spec}));
        let mut set = annotated(
            service(
                "set",
                json!({"clusterIP": "None", "selector": {"app": "set"}, "ports": [{"port": 80}]}),
            ),
            "note",
            "a: \"b\"",
        );
        for (key, value) in [("app", "set"), ("team", "db"), ("helm.sh/chart", "set-1")] {
            set["metadata"]["labels"][key] = value.into();
        }
        ns.west.apply(list(vec![pod("a", "set", 80), pod("b", "set", 80), set, plain("other")]))?;
        wait_for_mirrors(&ns.east, &["a-west", "b-west", "other-west", "set-west"])?;
        let address = addresses(&ns.east)?["a-west"].clone();
        let copied = || {
            let meta = &ns.east.get("service/a-west")?["metadata"];
            let labels = &meta["labels"];
            Ok(json!([
                labels["app"],
                labels["team"],
                labels["helm.sh/chart"],
                labels["owner"],
                meta["annotations"]["note"]
            ]))
        };

        edit(
            json!({"copyLabels": ["team"], "copyAnnotations": ["note"], "mirrorLabels": {"owner": "platform"}}),
        )?;
        eventually_eq(
            "the keys are copied",
            json!(["set", "db", null, "platform", "a: \"b\""]),
            copied,
        )?;
        edit(json!({"copyLabels": null, "copyAnnotations": null, "mirrorLabels": null}))?;
        eventually_eq("the keys go again", json!(["set", null, null, null, null]), copied)?;

        edit(
            json!({"selector": {"matchLabels": {"team": "db"}}, "names": {format!("{ns}/set"): "short"}, "retainPodAddressesFor": "1s"}),
        )?;
        ns.west.delete("pod/b")?;
        wait_for_mirrors(&ns.east, &["a-west", "short"])?;
        reaches(&ns.east, "a.short", 80, "a:80")?;
        assert_eq!(addresses(&ns.east)?["a-west"], address);

        edit(json!({"headless": false}))?;
        wait_for_mirrors(&ns.east, &["short"])?;
        reaches(&ns.east, "short", 80, "a:80")?;

        edit(json!({"headless": null, "namespaceMap": {ns.name.clone(): "kube-system"}}))?;
        wait_for_findings("west", &ns.name, &["set ProtectedNamespace"])?;
        let mapped = EAST.namespace(&format!("{ns}-mapped"));
        edit(json!({"namespaceLabels": {"team": "db"}}))?;
        edit(json!({"createNamespaces": true, "namespaceMap": {ns.name.clone(): mapped.name}}))?;
        let reached = reaches(&mapped, "a.short", 80, "a:80");
        lab.create_namespace(EAST, &mapped.name)?;
        reached?;
        assert_eq!(
            EAST.get(&format!("namespace/{}", mapped.name))?["metadata"]["labels"]["team"],
            "db"
        );
        eventually_eq("the namespace has its Event", 1, || {
            let events = mapped.list("events", "")?;
            Ok(events.iter().filter(|event| event["reason"] == "NamespaceCreated").count())
        })?;
        wait_for_mirrors(&ns.east, &[])?;

        ns.west.apply(pod("c", "set", 80))?;
        edit(json!({"maxServicesPerNamespace": 2}))?;
        ns.west.apply(pod("d", "set", 80))?;
        wait_for_findings("west", &ns.name, &["set LimitReached"])?;
        reaches(&mapped, "a.short", 80, "a:80")?;

        EAST.kubectl(&["delete", &format!("clusterlink/{WEST}")]).run()?;
        wait_for_mirrors(&mapped, &[])
    })
}
