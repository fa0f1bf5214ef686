//! Tells a gateway pod whether it is listed, and asks the pods what they serve and find.

use std::net::IpAddr;
use std::time::Duration;

use farside_model::keys;
use farside_model::report::{FAULTS_PATH, ROUTES_PATH, ServedRoutes, ServiceFault, TUNNELS_PATH};
use farside_runtime::admin;
use futures::future::join_all;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{Patch, PatchParams};
use serde::de::DeserializeOwned;
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::paths::Answer;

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
    let served = async |address: IpAddr| {
        let served = ask(address, port, ROUTES_PATH).await.ok();
        if served.is_none() {
            tracing::warn!(%address, port, "a gateway did not report its routes; no route port is reused until it does");
        }
        served
    };
    join_all(addresses.into_iter().map(served)).await.into_iter().collect()
}

/// What each of these pods says of its tunnels.
pub async fn tunnels(pods: Vec<(String, IpAddr)>) -> Vec<Answer> {
    let answer = async |(pod, address)| (pod, ask(address, keys::ADMIN_PORT, TUNNELS_PATH).await);
    join_all(pods.into_iter().map(answer)).await
}

/// What is wrong with this cluster's exports, from the first of these pods that says.
pub async fn faults(pods: Vec<(String, IpAddr)>) -> Option<Vec<ServiceFault>> {
    for (_, address) in pods {
        if let Ok(faults) = ask(address, keys::ADMIN_PORT, FAULTS_PATH).await {
            return Some(faults);
        }
    }
    None
}

async fn ask<T: DeserializeOwned>(address: IpAddr, port: u16, path: &str) -> Result<T, String> {
    let page =
        async { admin::fetch(TcpStream::connect((address, port)).await?, "gateway", path).await };
    let page = timeout(CALL_DEADLINE, page).await.map_err(|_| "no answer".to_owned())?;
    serde_json::from_slice(&page.map_err(|error| error.to_string())?).map_err(|e| e.to_string())
}
