//! Tells a gateway pod whether it is listed, and asks the pods what they serve.

use std::net::IpAddr;
use std::time::Duration;

use farside_model::keys;
use farside_model::report::{ROUTES_PATH, ServedRoutes};
use farside_runtime::admin;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{Patch, PatchParams};
use tokio::net::TcpStream;
use tokio::time::timeout;

const CALL_DEADLINE: Duration = Duration::from_secs(5);

/// Sets a pod's readiness gate. A failure is retried when the pod is still seen without it.
pub async fn tell(pods: kube::Api<Pod>, name: String, listed: bool) -> bool {
    let (status, reason) = if listed { ("True", "Listed") } else { ("False", "Unlisted") };
    let condition = serde_json::json!({
        "type": keys::LISTED_CONDITION, "status": status, "reason": reason,
        "lastTransitionTime": Timestamp::now().strftime("%FT%TZ").to_string(),
    });
    let patch = Patch::Strategic(serde_json::json!({"status": {"conditions": [condition]}}));
    match timeout(CALL_DEADLINE, pods.patch_status(&name, &PatchParams::default(), &patch)).await {
        Ok(Ok(_)) => {
            tracing::info!(pod = name, listed, "told a gateway");
            return true;
        }
        Ok(Err(kube::Error::Api(status))) if status.is_not_found() => {}
        Ok(Err(error)) => tracing::warn!(
            pod = name,
            cause = farside_runtime::describe(&error),
            "cannot tell a gateway"
        ),
        Err(_) => tracing::warn!(pod = name, "telling a gateway timed out"),
    }
    false
}

/// What each gateway serves. None unless all of them answer.
pub async fn poll(addresses: Vec<IpAddr>, port: u16) -> Option<Vec<ServedRoutes>> {
    let ask = async |address: IpAddr| {
        let page = async {
            admin::fetch(TcpStream::connect((address, port)).await?, "gateway", ROUTES_PATH).await
        };
        let served = timeout(CALL_DEADLINE, page)
            .await
            .ok()
            .and_then(|page| serde_json::from_slice(&page.ok()?).ok());
        if served.is_none() {
            tracing::warn!(%address, port, "a gateway did not report its routes; no route port is reused until it does");
        }
        served
    };
    futures::future::join_all(addresses.into_iter().map(ask)).await.into_iter().collect()
}
