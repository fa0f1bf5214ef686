//! A StatefulSet's life, and other people's edits, leave each pod's address alone.

use farside_e2e::{Result, ensure, eventually, items, json, shared, text};

use super::observe::*;

#[test]
fn addresses_outlast_unreadiness_replacement_scaling_and_edits() -> Result<()> {
    shared(|lab| {
        let ns = lab.namespace("life")?;
        ns.west.nginx("set", 0)?;
        ns.west.export("set")?;
        wait_for_mirrors(&ns.east, &["set-west"])?;
        assert_eq!(addresses(&ns.east)?["set-west"], "None");

        ns.west
            .patch("statefulset/set", json!({"spec": {"replicas": 2, "ordinals": {"start": 5}}}))?;
        reaches(&ns.east, "set-5.set-west", 80, "set-5:80")?;
        reaches(&ns.east, "set-6.set-west", 80, "set-6:80")?;
        let first = addresses(&ns.east)?;
        let listed = ns.east.get("endpoints/set-west")?;
        assert_eq!(items(&listed, "/subsets/0/addresses").len(), 2);
        for address in items(&listed, "/subsets/0/addresses") {
            assert_eq!(address["ip"], first[&format!("{}-west", text(address, "/hostname")?)]);
        }

        ns.west.exec("set-5", &["touch", "/tmp/unready"]).run()?;
        has_no_record(&ns.east, "set-5.set-west")?;
        reaches(&ns.east, "set-5-west", 80, "set-5:80")?;
        ns.west.delete("pod/set-5")?;
        reaches(&ns.east, "set-5.set-west", 80, "set-5:80")?;

        ns.west.scale("statefulset/set", 0)?;
        has_no_record(&ns.east, "set-west")?;
        ns.west.patch("service/set", json!({"spec": {"ports": [{"name": "http", "port": 80}, {"name": "alt", "port": 8080}]}}))?;
        ns.west.scale("statefulset/set", 2)?;
        reaches(&ns.east, "set-6.set-west", 8080, "set-6:8080")?;
        assert_eq!(addresses(&ns.east)?, first);

        ns.west.patch(
            "service/set",
            json!({"metadata": {"labels": {"farside.dev/exported": null}}}),
        )?;
        wait_for_mirrors(&ns.east, &[])?;
        ns.west.export("set")?;
        reaches(&ns.east, "set-6.set-west", 80, "set-6:80")?;
        ns.west.delete("service/set")?;
        eventually("nothing is left", || {
            let left = ns.east.list("services,endpoints,endpointslices", "")?;
            ensure!(left.is_empty(), "{left:?}");
            Ok(())
        })
    })
}

#[test]
fn what_someone_edits_or_deletes_is_put_back() -> Result<()> {
    shared(|lab| {
        let ns = lab.namespace("tamper")?;
        let spec =
            json!({"clusterIP": "None", "selector": {"app": "set"}, "ports": [{"port": 80}]});
        ns.west.apply(list(vec![pod("a", "set", 80), service("set", spec)]))?;
        reaches(&ns.east, "a.set-west", 80, "a:80")?;
        let state = || {
            let all = ns.east.list("services,endpoints,endpointslices", "")?;
            let essence = |o: &farside_e2e::Value| {
                json!([
                    o["metadata"]["name"],
                    o["metadata"]["labels"],
                    o["spec"],
                    o["subsets"],
                    o["endpoints"],
                    o["ports"]
                ])
            };
            Ok(all.iter().map(essence).collect::<Vec<_>>())
        };
        let before = state()?;
        let is_back = |what: &str| {
            farside_e2e::eventually_eq(&format!("all is back after {what}"), before.clone(), state)
        };

        for kinds in ["endpointslices", "endpoints", "services"] {
            ns.east.kubectl(&["delete", kinds, "--all", "--wait=false"]).run()?;
            is_back(kinds)?;
        }
        let slice = text(
            &ns.east.list("endpointslices", "kubernetes.io/service-name=a-west")?[0],
            "/metadata/name",
        )?;
        for (object, patch) in [
            (
                "service/a-west".to_owned(),
                json!({"metadata": {"labels": null, "annotations": null}, "spec": {"ports": [{"port": 1}]}}),
            ),
            ("service/a-west".to_owned(), json!({"spec": {"selector": {"app": "local"}}})),
            (
                "endpoints/set-west".to_owned(),
                json!({"metadata": {"labels": {"app.kubernetes.io/managed-by": null}}, "subsets": null}),
            ),
            (format!("endpointslice/{slice}"), json!({"ports": [{"name": "", "port": 29999}]})),
        ] {
            ns.east.patch(&object, patch.clone())?;
            is_back(&patch.to_string())?;
        }
        reaches(&ns.east, "a.set-west", 80, "a:80")
    })
}
