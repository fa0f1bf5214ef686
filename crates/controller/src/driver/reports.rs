//! Writes a link's status, and Events.

use std::time::Duration;

use farside_model::link::ClusterLinkStatus;
use farside_model::{ClusterLink, keys};
use farside_plan::naming::short_hash;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Event, EventSource, Namespace, ObjectReference, Service};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use kube::api::PostParams;
use kube::{Api, Client, Resource, ResourceExt};
use tokio::time::timeout;

use crate::events::{Notice, Subject};
use crate::metrics::Metrics;

const CALL_DEADLINE: Duration = Duration::from_secs(10);
/// Where Kubernetes keeps the Events of cluster-scoped objects.
const EVENT_NAMESPACE: &str = "default";

pub async fn write_status(
    client: Client,
    metrics: Metrics,
    mut link: ClusterLink,
    status: ClusterLinkStatus,
) {
    link.status = Some(status);
    let (links, name) = (Api::<ClusterLink>::all(client), link.name_any());
    let result =
        timeout(CALL_DEADLINE, links.replace_status(&name, &PostParams::default(), &link)).await;
    count(&metrics, "ClusterLink", "update", result.ok().map(|result| result.map(drop)));
}

pub async fn announce(client: Client, metrics: Metrics, notice: Notice) {
    let result = timeout(CALL_DEADLINE, create_event(client, notice)).await;
    count(&metrics, "Event", "create", result.ok());
}

/// The name is the notice's hash, so one that comes and goes has one Event an hour.
async fn create_event(client: Client, notice: Notice) -> kube::Result<()> {
    let Notice { subject, about, is_warning, reason, message } = notice;
    let object = reference(&client, subject).await?;
    let [name, uid] = [&object.name, &object.uid].map(|text| text.as_deref().unwrap_or(""));
    let name = format!("{name}.{}", short_hash(&format!("{uid}/{about}/{reason}")));
    let events = Api::namespaced(client, object.namespace.as_deref().unwrap_or(EVENT_NAMESPACE));
    let now = Some(Time(Timestamp::now()));
    let event = Event {
        metadata: ObjectMeta { name: Some(name), ..ObjectMeta::default() },
        involved_object: object,
        type_: Some(if is_warning { "Warning" } else { "Normal" }.to_owned()),
        message: Some(message),
        reason: Some(reason),
        source: Some(EventSource { component: Some(keys::CONTROLLER.to_owned()), host: None }),
        count: Some(1),
        first_timestamp: now.clone(),
        last_timestamp: now,
        ..Event::default()
    };
    events.create(&PostParams::default(), &event).await.map(drop)
}

async fn reference(client: &Client, subject: Subject) -> kube::Result<ObjectReference> {
    Ok(match subject {
        Subject::Link { name, uid } => named::<ClusterLink>(None, name.into(), Some(uid)),
        Subject::Service(key) => {
            // `kubectl describe` finds an object's Events by its UID.
            let services = Api::<Service>::namespaced(client.clone(), &key.namespace);
            let uid = services.get_opt(&key.name).await?.and_then(|found| found.metadata.uid);
            named::<Service>(Some(key.namespace), key.name, uid)
        }
        // An Event must be in its object's namespace, and this one is for those who work there.
        Subject::Namespace(name) => named::<Namespace>(Some(name.clone()), name, None),
    })
}

fn named<K: Resource<DynamicType = ()>>(
    namespace: Option<String>,
    name: String,
    uid: Option<String>,
) -> ObjectReference {
    ObjectReference {
        api_version: Some(K::api_version(&()).into_owned()),
        kind: Some(K::kind(&()).into_owned()),
        namespace,
        name: Some(name),
        uid,
        ..ObjectReference::default()
    }
}

fn count(
    metrics: &Metrics,
    kind: &'static str,
    verb: &'static str,
    result: Option<kube::Result<()>>,
) {
    let word = match &result {
        Some(Ok(())) => "ok",
        Some(Err(kube::Error::Api(status))) if matches!(status.code, 404 | 409) => "conflict",
        Some(Err(kube::Error::Api(status))) => {
            tracing::warn!(kind, verb, cause = status.message, "the API server refused a write");
            "refused"
        }
        Some(Err(_)) | None => "unavailable",
    };
    metrics.count_write(kind, verb, word);
}
