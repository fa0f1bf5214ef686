//! Services that cannot be mirrored are named, are retried, and hold up no other.

use farside_e2e::{
    EAST, Result, TEST_LABEL, Value, condition, ensure, eventually, exclusive, items, json, text,
};

use super::observe::*;

#[test]
fn a_quota_and_a_webhook_stop_only_their_own_services() -> Result<()> {
    exclusive(|lab| {
        let (hooked, full, fine) =
            (lab.namespace("a-hooked")?, lab.namespace("b-full")?, lab.namespace("c-fine")?);
        import_only(&[&hooked.name, &full.name, &fine.name])?;
        let quota = json!({"hard": {"services": "0"}});
        full.east.apply(json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "none"}, "spec": quota}))?;
        // No such Service exists, so every call fails and the policy refuses.
        let webhook = json!({
            "name": "gate.e2e.farside.dev", "admissionReviewVersions": ["v1"], "sideEffects": "None", "failurePolicy": "Fail",
            "clientConfig": {"service": {"namespace": hooked.name, "name": "absent"}},
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": hooked.name}},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["services"]}],
        });
        let metadata = json!({"name": hooked.name, "labels": {TEST_LABEL: "true"}});
        EAST.apply(json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration", "metadata": metadata, "webhooks": [webhook]}))?;
        for (space, cause) in [(&hooked.east, "webhook"), (&full.east, "exceeded quota")] {
            eventually("the refusal is in force", || {
                let tried = space
                    .kubectl(&[
                        "create",
                        "service",
                        "clusterip",
                        "try",
                        "--tcp=80",
                        "--dry-run=server",
                    ])
                    .output()?;
                ensure!(tried.stderr.contains(cause), "{tried}");
                Ok(())
            })?;
        }

        hooked.west.apply(plain("web"))?;
        full.west.apply(list((0..25).map(|i| plain(&format!("web-{i}"))).collect()))?;
        fine.west.apply(plain("web"))?;
        wait_for_mirrors(&fine.east, &["web-west"])?;
        let status = |count: u64, synced: &str| {
            eventually(&format!("the status has {count} problems"), || {
                let link = EAST.get("clusterlink/west")?;
                ensure!(
                    link["status"]["problemCount"] == count
                        && condition(&link, "Synced")["status"] == synced,
                    "{}",
                    link["status"]
                );
                Ok(link)
            })
        };
        let link = status(26, "False")?;
        let problems = items(&link, "/status/problems");
        assert_eq!(
            (problems.len(), &problems[0]["reason"], &problems[1]["reason"]),
            (20, &json!("AdmissionDenied"), &json!("QuotaExceeded"))
        );
        assert_eq!(problems[0]["service"], format!("{hooked}/web"));
        assert!(text(&problems[1], "/remedy")?.contains("ResourceQuota"));
        eventually("each has an Event", || {
            let is_ours = |event: &&Value| {
                [&hooked, &full]
                    .iter()
                    .any(|ns| event["message"].to_string().contains(&format!("{ns}/web")))
            };
            let count =
                EAST.namespace("default").list("events", "")?.iter().filter(is_ours).count();
            ensure!(count == 26, "{count} have");
            Ok(())
        })?;

        full.east.delete("resourcequota/none")?;
        EAST.kubectl(&["delete", "validatingwebhookconfiguration", &hooked.name]).run()?;
        status(0, "True")?;
        assert_eq!((addresses(&hooked.east)?.len(), addresses(&full.east)?.len()), (1, 25));
        Ok(())
    })
}
