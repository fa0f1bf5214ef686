//! Batches of writes in flight, and how many more the API server should get.

use std::collections::HashMap;
use std::time::Duration;

use farside_plan::{ObjectRef, Unit, Verb, Write};
use futures::StreamExt;
use tokio::task::{Id, JoinSet};
use tokio::time::Instant;

use super::apply::{Applier, Outcome};
use super::queue::Priority;

/// An API server creates no faster with more requests at once; each only takes longer.
const CONCURRENCY: usize = 16;
/// Kept free for single changes.
const RESERVE: usize = 16;
/// A pass this old is probably stuck behind a webhook, and stops counting against the others.
const STUCK_AFTER: Duration = Duration::from_secs(2);
const HARD_LIMIT: usize = 128;

pub struct Passes {
    applier: Applier,
    tasks: JoinSet<Vec<Applied>>,
    running: HashMap<Id, Running>,
    paused_until: Instant,
}

struct Running {
    pass: Pass,
    started: Instant,
    requests: usize,
}

pub struct Pass {
    /// None for the route table.
    pub unit: Option<Unit>,
    pub priority: Priority,
}

pub struct Applied {
    pub object: ObjectRef,
    pub uid: Option<String>,
    pub verb: Verb,
    pub outcome: Outcome,
}

impl Passes {
    pub fn new(applier: Applier) -> Self {
        Self {
            applier,
            tasks: JoinSet::new(),
            running: HashMap::new(),
            paused_until: Instant::now(),
        }
    }

    /// The least pressing work that there is room for.
    pub fn room_for(&self) -> Option<Priority> {
        let lively =
            self.running.values().filter(|running| running.started.elapsed() < STUCK_AFTER);
        let lively: usize = lively.map(|running| running.requests).sum();
        let all: usize = self.running.values().map(|running| running.requests).sum();
        if self.paused_until > Instant::now()
            || lively >= CONCURRENCY + RESERVE
            || all >= HARD_LIMIT + RESERVE
        {
            None
        } else if lively >= CONCURRENCY || all >= HARD_LIMIT {
            Some(Priority::Change)
        } else if all >= HARD_LIMIT / 2 {
            Some(Priority::Bulk)
        } else {
            Some(Priority::Retry)
        }
    }

    pub fn is_paused(&self) -> bool {
        self.paused_until > Instant::now()
    }

    /// When there will be more room with no pass ending.
    pub fn more_room_at(&self) -> Option<Instant> {
        let stuck = self.running.values().map(|running| running.started + STUCK_AFTER);
        stuck.chain([self.paused_until]).filter(|at| *at > Instant::now()).min()
    }

    pub fn start(&mut self, pass: Pass, writes: Vec<Write>) {
        let requests = writes.len().min(CONCURRENCY);
        let task = self.tasks.spawn(send(self.applier.clone(), writes));
        self.running.insert(task.id(), Running { pass, started: Instant::now(), requests });
    }

    /// None at once if nothing is in flight. Writes that are missing from the result were not sent.
    pub async fn next_ended(&mut self) -> Option<(Pass, Vec<Applied>)> {
        let (id, applied) =
            self.tasks.join_next_with_id().await?.unwrap_or_else(|error| (error.id(), Vec::new()));
        for applied in &applied {
            if let Outcome::Throttled(pause) = applied.outcome {
                self.paused_until = self.paused_until.max(Instant::now() + pause);
            }
        }
        Some((self.running.remove(&id)?.pass, applied))
    }
}

/// Sends no more once the API server has asked for a rest.
async fn send(applier: Applier, writes: Vec<Write>) -> Vec<Applied> {
    let apply = async |write: Write| {
        let (object, uid, verb) =
            (write.object.reference(), write.object.meta().uid.clone(), write.verb);
        Applied { object, uid, verb, outcome: applier.apply(write).await }
    };
    let mut waiting = writes.into_iter();
    let mut sent: futures::stream::FuturesUnordered<_> =
        waiting.by_ref().take(CONCURRENCY).map(&apply).collect();
    let mut results = Vec::new();
    while let Some(applied) = sent.next().await {
        if matches!(applied.outcome, Outcome::Throttled(_)) {
            waiting = Vec::new().into_iter();
        }
        sent.extend(waiting.next().map(&apply));
        results.push(applied);
    }
    results
}

#[cfg(test)]
mod tests {
    use farside_model::ObjectKey;
    use farside_plan::object::meta_at;
    use k8s_openapi::api::core::v1::Service;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;

    use super::*;
    use crate::lease::Leadership;
    use crate::metrics::Metrics;

    /// Sends 40 creates to a server that answers each as an overloaded API server does.
    async fn against_an_overloaded_server(leadership: Leadership) -> (Passes, Vec<Applied>) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(async move {
            let answer =
                b"HTTP/1.1 429 Too Many Requests\r\nRetry-After: 45\r\nContent-Length: 0\r\n\r\n";
            while let Ok((mut socket, _)) = listener.accept().await {
                tokio::spawn(async move {
                    socket.read_u8().await?;
                    socket.write_all(answer).await?;
                    socket.read_to_end(&mut Vec::new()).await
                });
            }
        });
        let mut config = kube::Config::new(url.parse().unwrap());
        config.default_retry = false;
        let metrics = Metrics::register(&mut Default::default());
        let mut passes =
            Passes::new(Applier { client: config.try_into().unwrap(), leadership, metrics });
        let service =
            Service { metadata: meta_at(&ObjectKey::new("db", "x")), ..Service::default() };
        passes.start(
            Pass { unit: None, priority: Priority::Bulk },
            vec![Write::new(Verb::Create, service); 40],
        );
        let (_, applied) = passes.next_ended().await.unwrap();
        (passes, applied)
    }

    #[tokio::test]
    async fn a_429_stops_all_writes_for_as_long_as_it_says() {
        let (passes, applied) =
            against_an_overloaded_server(Leadership::lasting(Duration::from_secs(600))).await;
        assert_eq!(applied.len(), CONCURRENCY, "the rest are not sent");
        assert!(
            applied
                .iter()
                .all(|a| matches!(a.outcome, Outcome::Throttled(pause) if pause.as_secs() == 45))
        );
        assert_eq!(passes.room_for(), None);
        assert!(passes.more_room_at().is_some());
    }

    #[tokio::test]
    async fn a_replica_whose_term_is_over_sends_nothing() {
        let (_, applied) = against_an_overloaded_server(Leadership::lasting(Duration::ZERO)).await;
        assert!(
            applied.len() == 40
                && applied.iter().all(|a| matches!(a.outcome, Outcome::Unavailable(_)))
        );
    }
}
