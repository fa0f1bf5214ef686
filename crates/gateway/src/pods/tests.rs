use serde_json::{Value, json};

use super::*;

const ADDRESS: IpAddr = IpAddr::V4(std::net::Ipv4Addr::new(10, 244, 0, 7));

fn pod(name: &str, edit: impl FnOnce(&mut Value)) -> PodObject {
    let mut pod = json!({
        "metadata": {"namespace": "shop", "name": name, "annotations": {"a": "b"}},
        "spec": {"serviceAccountName": "till", "containers": [{"name": "main"}]},
        "status": {"phase": "Running", "podIPs": [{"ip": ADDRESS}], "hostIPs": [{"ip": "10.0.0.1"}]},
    });
    edit(&mut pod);
    serde_json::from_value(pod).unwrap()
}

fn running(name: &str) -> PodObject {
    pod(name, |_| {})
}

fn leaving(name: &str) -> PodObject {
    pod(name, |pod| pod["metadata"]["deletionTimestamp"] = json!("2026-01-01T00:00:00Z"))
}

fn owner(pods: &Pods) -> Option<String> {
    pods.caller(ADDRESS).map(|caller| caller.pod)
}

fn doubt(pods: &Pods) -> Instant {
    let Lookup::Doubtful(until) = pods.look_up(ADDRESS) else { panic!("no doubt") };
    until
}

#[test]
fn finished_and_host_network_pods_own_no_address() {
    let pods = Pods::default();
    pods.apply(&Change::Put(running("a")));
    let caller = pods.caller(ADDRESS).unwrap();
    assert_eq!((&*caller.namespace, &*caller.service_account), ("shop", "till"));
    pods.apply(&Change::Put(pod("a", |pod| pod["status"]["phase"] = json!("Succeeded"))));
    pods.apply(&Change::Put(pod("b", |pod| pod["spec"]["hostNetwork"] = json!(true))));
    assert_eq!(owner(&pods), None);
    assert!(matches!(pods.look_up([10, 0, 0, 1].into()), Lookup::Settled(None)));
}

#[test]
fn a_reused_address_goes_to_the_running_pod_or_to_nobody() {
    let pods = Pods::default();
    pods.apply(&Change::Put(running("old")));
    pods.apply(&Change::Put(running("new")));
    assert_eq!(owner(&pods), None);
    pods.apply(&Change::Put(leaving("old")));
    assert_eq!(owner(&pods).unwrap(), "new");
    pods.apply(&Change::Deleted(leaving("old")));
    assert_eq!(owner(&pods).unwrap(), "new");
    pods.apply(&Change::ListEnd(HashSet::new()));
    assert_eq!(owner(&pods), None);
}

#[tokio::test(start_paused = true)]
async fn a_call_from_a_new_pod_waits_for_the_watch() {
    let pods = Pods::default();
    let report = async {
        tokio::time::sleep(Duration::from_secs(2)).await;
        pods.apply(&Change::Put(running("new")));
    };
    let (caller, ()) = tokio::join!(pods.settle(ADDRESS, doubt(&pods)), report);
    assert_eq!(caller.unwrap().pod, "new");
}

#[tokio::test(start_paused = true)]
async fn an_address_that_is_no_pods_is_waited_for_only_now_and_then() {
    let pods = Pods::default();
    assert_eq!(pods.settle(ADDRESS, doubt(&pods)).await, None);
    assert!(matches!(pods.look_up(ADDRESS), Lookup::Settled(None)));
    tokio::time::advance(STRANGER_MEMORY).await;
    assert!(doubt(&pods) > Instant::now());
}

#[tokio::test(start_paused = true)]
async fn a_leaving_pod_is_vouched_for_only_if_it_is_still_there_a_moment_later() {
    let pods = Pods::default();
    pods.apply(&Change::Put(leaving("old")));
    assert_eq!(pods.settle(ADDRESS, doubt(&pods)).await.unwrap().pod, "old");
    let reports = async {
        tokio::time::sleep(Duration::from_secs(1)).await;
        pods.apply(&Change::Deleted(leaving("old")));
        tokio::time::sleep(Duration::from_secs(2)).await;
        pods.apply(&Change::Put(running("new")));
    };
    let (caller, ()) = tokio::join!(pods.settle(ADDRESS, doubt(&pods)), reports);
    assert_eq!(caller.unwrap().pod, "new");
}
