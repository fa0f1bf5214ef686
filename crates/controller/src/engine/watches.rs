//! The watches of local objects, as one stream.

use std::collections::HashSet;
use std::fmt::Debug;

use farside_model::keys;
use farside_model::routes::SHARD_LABEL;
use farside_plan::{Kind, Object};
use farside_runtime::watch::{self, Change, Config};
use futures::StreamExt;
use k8s_openapi::api::core::v1::{ConfigMap, Endpoints, Namespace, Service};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::{Api, Client, Resource};
use serde::de::DeserializeOwned;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

/// What the engine may read, and has to.
pub struct Scope {
    /// Selects our v1 Endpoints.
    pub endpoints_labels: String,
    /// Whether there are slices and a route table.
    pub routes: bool,
}

pub struct Watches {
    pub changes: mpsc::Receiver<(Kind, Change<Object>)>,
    /// The kinds whose first list has not ended.
    pub unlisted: HashSet<Kind>,
    sender: mpsc::Sender<(Kind, Change<Object>)>,
    tasks: JoinSet<()>,
}

impl Watches {
    /// Services and slices are watched whole: a stranger's may hold a name that a mirror wants.
    pub fn start(client: &Client, scope: &Scope) -> Self {
        let (sender, changes) = mpsc::channel(64);
        let mut watches = Self { changes, unlisted: HashSet::new(), sender, tasks: JoinSet::new() };
        let labelled = |labels: &str| Config::default().labels(labels);
        watches.add(Kind::Namespace, Api::<Namespace>::all(client.clone()), Config::default());
        watches.add(Kind::Service, Api::<Service>::all(client.clone()), Config::default());
        watches.add(
            Kind::Endpoints,
            Api::<Endpoints>::all(client.clone()),
            labelled(&scope.endpoints_labels),
        );
        if scope.routes {
            watches.add(Kind::Slice, Api::<EndpointSlice>::all(client.clone()), Config::default());
            watches.add(
                Kind::Shard,
                Api::<ConfigMap>::namespaced(client.clone(), keys::NAMESPACE),
                labelled(SHARD_LABEL),
            );
        }
        watches
    }

    fn add<K>(&mut self, kind: Kind, api: Api<K>, config: Config)
    where
        K: Resource + Clone + DeserializeOwned + Debug + Send + Into<Object> + 'static,
    {
        self.unlisted.insert(kind);
        let sender = self.sender.clone();
        self.tasks.spawn(async move {
            let mut changes = watch::changes(api, config);
            while let Some(change) = changes.next().await {
                let change = match change {
                    Change::Listed(object) => Change::Listed(object.into()),
                    Change::Put(object) => Change::Put(object.into()),
                    Change::Deleted(object) => Change::Deleted(object.into()),
                    Change::ListEnd(present) => Change::ListEnd(present),
                    Change::Failed(_) => continue,
                };
                if sender.send((kind, change)).await.is_err() {
                    return;
                }
            }
        });
    }
}
