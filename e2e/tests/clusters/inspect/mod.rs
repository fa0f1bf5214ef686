//! What an operator is told: `gateways`, `mirrors`, `exports`, `check`, `trace`, `dns`, Events,
//! metrics and logs.

mod certificates;
mod faults;
mod monitoring;
mod names;
mod owners;
mod paths;
mod peer_domain;
mod platforms;

use farside_e2e::{Cluster, Result, Space, Value, ensure, eventually, items, json, text};

/// The JSON of a command whose exit status says whether all is well.
fn verdict(cluster: Cluster, args: &[&str]) -> Result<Value> {
    let output = cluster.farside(args).args(["-o", "json"]).output()?;
    let report: Value = serde_json::from_str(&output.stdout).unwrap_or_default();
    ensure!(report.is_object(), "{args:?} gave no report: {output}");
    assert_eq!(output.code, Some(if report["ok"] == true { 0 } else { 1 }), "{output}");
    Ok(report)
}

/// Waits until one run of `check` has all these findings, each with a remedy unless it is good.
///
/// A finding is given as `status reason` and words that its area or message must have.
fn check_finds(cluster: Cluster, expected: &[(&str, &str)]) -> Result<Value> {
    eventually(&format!("check in {cluster} finds {expected:?}"), || {
        let report = verdict(cluster, &["check"])?;
        let field = |found: &Value, name: &str| found[name].as_str().unwrap_or("").to_owned();
        let lines = items(&report, "/checks").iter().map(|found| {
            let [status, reason, area, message, remedy] =
                ["status", "reason", "area", "message", "remedy"].map(|name| field(found, name));
            assert_eq!(status == "ok", remedy.is_empty(), "{found}");
            assert!(status != "failed" || report["ok"] == false, "{report}");
            (format!("{status} {reason}").trim().to_owned(), format!("{area}: {message}"))
        });
        let lines: Vec<_> = lines.collect();
        let absent = expected.iter().filter(|(kind, words)| {
            !lines.iter().any(|(found, message)| found == kind && message.contains(words))
        });
        let absent: Vec<_> = absent.collect();
        let shown: Vec<_> = lines.iter().map(|(kind, line)| format!("{kind} | {line}")).collect();
        ensure!(absent.is_empty(), "{absent:?} is not among\n{}", shown.join("\n"));
        Ok(report)
    })
}

fn check_passes(cluster: Cluster) -> Result<()> {
    eventually(&format!("check passes in {cluster}"), || cluster.farside(&["check"]).run())
        .map(drop)
}

/// Waits until a trace's last hop is `end`: a hop's name, and then its reason if it is to fail.
fn trace_ends(space: &Space, args: &str, end: &str) -> Result<Vec<Value>> {
    let args: Vec<_> = ["trace", "-n", &space.name].into_iter().chain(args.split(' ')).collect();
    eventually(&format!("{args:?} ends at {end}"), || {
        let report = verdict(space.cluster, &args)?;
        let hops = items(&report, "/hops");
        let (last, earlier) = hops.split_last().expect("a trace has a hop");
        assert!(earlier.iter().all(|hop| hop["problem"].is_null()), "{report}");
        assert_eq!(report["ok"], last["problem"].is_null(), "{report}");
        let reason = text(last, "/problem/reason").unwrap_or_default();
        ensure!(format!("{} {reason}", text(last, "/name")?).trim() == end, "{report:#}");
        assert_ne!(last["problem"]["remedy"], "", "{report}");
        Ok(hops.to_vec())
    })
}

/// Waits for an Event about an object such as `Service/web`, and gives its message.
fn event(space: &Space, object: &str, reason: &str) -> Result<String> {
    let (kind, name) = object.split_once('/').unwrap_or_default();
    let fields = format!("involvedObject.kind={kind},involvedObject.name={name},reason={reason}");
    eventually(&format!("{object} in {space} has the Event {reason}"), || {
        let get = space.kubectl(&["get", "events", "-o", "json", "--field-selector", &fields]);
        text(&get.json()?, "/items/0/message")
    })
}

/// The cells of the table row that has `cell`.
fn row<'a>(table: &'a str, cell: &str) -> Vec<&'a str> {
    let mut rows = table.lines().map(|line| Vec::from_iter(line.split_whitespace()));
    rows.find(|cells| cells.contains(&cell)).unwrap_or_default()
}

/// An exported ClusterIP Service with port 80, in front of the pods of `app`.
fn exported(name: &str, app: &str, target_port: u16, annotations: Value) -> Value {
    let mut service = service(name, app, target_port, annotations);
    service["metadata"]["labels"] = json!({"farside.dev/exported": "true"});
    service
}

fn service(name: &str, app: &str, target_port: u16, annotations: Value) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Service",
        "metadata": {"name": name, "annotations": annotations},
        "spec": {
            "selector": {"app": app},
            "ports": [{"name": "http", "port": 80, "targetPort": target_port}],
        },
    })
}

fn list(objects: impl IntoIterator<Item = Value>) -> Value {
    json!({"apiVersion": "v1", "kind": "List", "items": Vec::from_iter(objects)})
}
