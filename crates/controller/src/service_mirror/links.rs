//! The Links of one namespace: our own whole, and the others' ages, which federation goes by.

use std::collections::BTreeMap;

use farside_linkerd::Link;
use farside_runtime::watch::{Change, Config, changes};
use futures::StreamExt;
use jiff::Timestamp;
use kube::{Api, ResourceExt};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::Process;

#[derive(Default)]
pub struct Links {
    pub own: Option<Link>,
    /// Each Link's cluster, and when it was made.
    created: BTreeMap<String, (String, Timestamp)>,
    listed: bool,
}

/// Returns once they have been listed.
pub async fn follow(
    process: &Process,
    name: &str,
) -> (watch::Receiver<Links>, AbortOnDropHandle<()>) {
    let api = Api::<Link>::namespaced(process.client.clone(), &process.flags.namespace);
    let (sender, mut links) = watch::channel(Links::default());
    let name = name.to_owned();
    let task = tokio::spawn(changes(api, Config::default()).for_each(move |change| {
        sender.send_modify(|links| links.observe(&name, change));
        async {}
    }));
    let task = AbortOnDropHandle::new(task);
    let _ = links.wait_for(|links| links.listed).await;
    (links, task)
}

impl Links {
    /// By cluster, which is how a federated Service names its members.
    pub fn linked_at(&self) -> BTreeMap<String, Timestamp> {
        self.created.values().cloned().collect()
    }

    fn observe(&mut self, own: &str, change: Change<Link>) {
        match change {
            Change::Listed(link) | Change::Put(link) => {
                let created = link.creation_timestamp().map(|time| time.0).unwrap_or_default();
                self.created
                    .insert(link.name_any(), (link.spec.target_cluster_name.clone(), created));
                if link.name_any() == own {
                    self.own = Some(link);
                }
            }
            Change::Deleted(link) => _ = self.created.remove(&link.name_any()),
            Change::ListEnd(present) => {
                self.created.retain(|name, _| present.iter().any(|key| key.name == *name));
                self.listed = true;
            }
            Change::Failed(_) => {}
        }
        self.own.take_if(|_| !self.created.contains_key(own));
    }
}
