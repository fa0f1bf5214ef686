//! The Endpoints of the probe Service, which Linkerd's chart makes without any.

use std::convert::Infallible;
use std::time::Duration;

use farside_linkerd::Target;
use farside_model::ObjectKey;
use farside_plan::linkerd::{GatewayState, probe_endpoints};
use futures::StreamExt;
use k8s_openapi::api::core::v1::Endpoints;
use kube::Api;
use kube::api::PostParams;
use tokio::sync::watch;
use tokio::time::sleep;

use super::{Process, write};
use crate::lease::Leadership;

const RETRY: Duration = Duration::from_secs(3);

pub async fn keep(
    process: &Process,
    target: &Target,
    name: &str,
    port: u16,
    mut gateway: watch::Receiver<GatewayState>,
    leadership: &Leadership,
) -> Infallible {
    let key = ObjectKey::new(&process.flags.namespace, name);
    let api = Api::<Endpoints>::namespaced(process.client.clone(), &key.namespace);
    let mut versions = farside_runtime::watch::named(api.clone(), name);
    let mut stored = versions.next().await.flatten();
    loop {
        let wanted =
            probe_endpoints(target, &gateway.borrow_and_update(), &key, port, stored.as_ref());
        if let Some(wanted) = wanted.as_ref().filter(|_| leadership.holds()) {
            let (metrics, params) = (&process.metrics, PostParams::default());
            let written = match stored {
                None => write(metrics, ("Endpoints", "create"), api.create(&params, wanted)).await,
                Some(_) => {
                    write(metrics, ("Endpoints", "update"), api.replace(name, &params, wanted))
                        .await
                }
            };
            if let Err(error) = written {
                let cause = farside_runtime::describe(&error);
                tracing::warn!(%key, cause, "the probe's Endpoints were not written; retrying");
            }
        }
        tokio::select! {
            Some(version) = versions.next() => stored = version,
            Ok(()) = gateway.changed(), if wanted.is_none() => {}
            () = sleep(RETRY), if wanted.is_some() => {}
        }
    }
}
