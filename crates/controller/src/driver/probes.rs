//! Asks gateway pods whether they live: directly, and through the API server's proxy.

use std::net::IpAddr;
use std::time::Duration;

use farside_model::keys::ADMIN_PORT;
use farside_runtime::admin;
use futures::future::join_all;
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::silence::{Echo, Echoes, Probe};

const PATH: &str = "/live";
/// Each leaves time for one lost packet to be sent again.
const FIRST_DEADLINE: Duration = Duration::from_millis(1500);
const SECOND_DEADLINE: Duration = Duration::from_millis(2500);

pub async fn send(client: kube::Client, Probe { pods, with_witness }: Probe) -> Echoes {
    let deadline = if with_witness { SECOND_DEADLINE } else { FIRST_DEADLINE };
    let echo = async |(name, address): (String, IpAddr)| {
        let witnessed = async { with_witness && answers_the_api_server(&client, &name).await };
        let echo =
            match tokio::join!(within(deadline, answers(address)), within(deadline, witnessed)) {
                (true, _) => Echo::Direct,
                (false, true) => Echo::Witnessed,
                (false, false) => Echo::None,
            };
        (name, echo)
    };
    // A request that times out shows nothing of the pod unless the API server is within reach.
    let witness_is_there = async || {
        !with_witness || within(deadline, async { client.apiserver_version().await.is_ok() }).await
    };
    if !witness_is_there().await {
        return Echoes::default();
    }
    let pods = join_all(pods.into_iter().map(echo)).await;
    if witness_is_there().await { Echoes { pods, with_witness } } else { Echoes::default() }
}

async fn answers(address: IpAddr) -> bool {
    let Ok(connection) = TcpStream::connect((address, ADMIN_PORT)).await else { return false };
    admin::fetch(connection, "gateway", PATH).await.is_ok()
}

async fn answers_the_api_server(client: &kube::Client, pod: &str) -> bool {
    let namespace = farside_runtime::namespace();
    let url = format!("/api/v1/namespaces/{namespace}/pods/{pod}:{ADMIN_PORT}/proxy{PATH}");
    let Ok(request) = http::Request::get(url).body(Vec::new()) else { return false };
    client.request_text(request).await.is_ok()
}

async fn within(deadline: Duration, question: impl Future<Output = bool>) -> bool {
    timeout(deadline, question).await.unwrap_or(false)
}
