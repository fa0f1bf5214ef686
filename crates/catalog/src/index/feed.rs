//! One follower's view of the index. It notes which Services changed, not how, so a slow follower
//! costs a bounded set and then gets each Service's latest state once.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use farside_model::catalog::{MAX_CATALOG_BYTES, MAX_SERVICES};
use farside_model::{ObjectKey, Problem};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Catalog;
use super::state::{Id, State};
use crate::stream::too_large;

pub(crate) struct Feed {
    catalog: Arc<Catalog>,
    peer: String,
    inbox: Arc<Inbox>,
    /// What the follower has.
    sent: HashMap<Id, (ObjectKey, Arc<str>)>,
    sent_bytes: usize,
}

#[derive(Debug, Default)]
pub(crate) struct Batch {
    /// `entries` is all there is, and of what it lacks only `removed` was seen to go.
    pub snapshot: bool,
    pub removed: Vec<ObjectKey>,
    /// As JSON.
    pub entries: Vec<Arc<str>>,
}

#[derive(Clone, Copy)]
pub(super) enum News {
    Of(Id),
    Anything,
    Relisted,
}

#[derive(Default)]
pub(super) struct Inbox {
    pending: Mutex<Pending>,
    arrived: Notify,
}

#[derive(Default)]
struct Pending {
    changed: HashSet<Id>,
    anything: bool,
    snapshot: bool,
}

impl Inbox {
    pub fn note(&self, news: News) {
        let mut pending = self.pending.lock();
        match news {
            News::Of(id) if pending.changed.len() < MAX_SERVICES => {
                pending.changed.insert(id);
            }
            News::Of(_) | News::Anything => pending.anything = true,
            News::Relisted => pending.snapshot = true,
        }
        self.arrived.notify_one();
    }
}

impl Feed {
    pub fn new(catalog: Arc<Catalog>, peer: &str) -> Self {
        let inbox = Arc::new(Inbox::default());
        inbox.note(News::Relisted);
        let mut state = catalog.state.write();
        state.followers.retain(|follower| follower.strong_count() > 0);
        state.followers.push(Arc::downgrade(&inbox));
        drop(state);
        Self { catalog, peer: peer.to_owned(), inbox, sent: HashMap::new(), sent_bytes: 0 }
    }

    /// A snapshot first, once the index is whole. An error ends the feed. Safe to cancel.
    pub async fn next(&mut self) -> Result<Batch, Problem> {
        loop {
            if let Some(batch) = self.poll()? {
                return Ok(batch);
            }
            self.inbox.arrived.notified().await;
        }
    }

    pub fn poll(&mut self) -> Result<Option<Batch>, Problem> {
        let catalog = Arc::clone(&self.catalog);
        let state = catalog.state.read();
        if !state.knows(&self.peer) {
            return Err(crate::follow::no_grant(&self.peer));
        }
        let mut waiting = self.inbox.pending.lock();
        if waiting.snapshot && !state.is_whole() {
            return Ok(None);
        }
        let Pending { mut changed, anything, snapshot } = std::mem::take(&mut *waiting);
        drop(waiting);
        if snapshot {
            (self.sent, self.sent_bytes) = (HashMap::new(), 0);
        }
        if snapshot || anything {
            changed.extend(state.records.keys().chain(self.sent.keys()));
        }
        let mut batch = Batch { snapshot, ..Batch::default() };
        if snapshot {
            batch.removed = state.departures.known_to(&self.peer);
        }
        for id in changed {
            self.compare(&state, id, &mut batch);
        }
        if self.sent.len() > MAX_SERVICES || self.sent_bytes > MAX_CATALOG_BYTES {
            return Err(too_large());
        }
        Ok((snapshot || batch.entries.len() + batch.removed.len() > 0).then_some(batch))
    }

    fn compare(&mut self, state: &State, id: Id, batch: &mut Batch) {
        let record = state.visible(&self.peer, id);
        let earlier = match record {
            Some(record) => {
                let entry = state.entry_for(&self.peer, record);
                if self.sent.get(&id).is_none_or(|(_, sent)| *sent != entry) {
                    batch.entries.push(Arc::clone(&entry));
                }
                self.sent_bytes += entry.len();
                self.sent.insert(id, (record.export.key().clone(), entry))
            }
            None => self.sent.remove(&id).inspect(|(key, _)| batch.removed.push(key.clone())),
        };
        self.sent_bytes -= earlier.map_or(0, |(_, entry)| entry.len());
    }
}
