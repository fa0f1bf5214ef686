//! Gives an engine an API server and a clock. It decides nothing.

mod apply;
pub mod gateway_calls;
pub mod probes;
pub mod reports;
mod watches;

use std::collections::HashMap;

use farside_plan::{Kind, Write};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::task::{Id, JoinSet};
use tokio::time::{Instant, sleep_until};

use self::apply::Applier;
use self::watches::Watches;
use crate::clock::Now;
use crate::engine::{Applied, CONCURRENCY, Engine, Outcome, Pass, PassId};
use crate::lease::Leadership;
use crate::metrics::Metrics;

pub struct Driver {
    watches: Watches,
    applier: Applier,
    tasks: JoinSet<Vec<Applied>>,
    passes: HashMap<Id, PassId>,
}

impl Driver {
    /// Starts watching `kinds`. `endpoints_labels` selects our v1 Endpoints.
    pub fn start(
        client: &kube::Client,
        kinds: &[Kind],
        endpoints_labels: &str,
        leadership: Leadership,
        metrics: Metrics,
    ) -> Self {
        Self {
            watches: Watches::start(client, kinds, endpoints_labels),
            applier: Applier { client: client.clone(), leadership, metrics },
            tasks: JoinSet::new(),
            passes: HashMap::new(),
        }
    }

    /// Lets the engine work, or waits until it has news. It may be dropped at any time and called again.
    pub async fn step(&mut self, engine: &mut Engine) {
        let more = engine.work(Now::read, |Pass { id, writes }| {
            let task = self.tasks.spawn(send(self.applier.clone(), writes));
            self.passes.insert(task.id(), id);
        });
        let wake_at = engine.wake_at();
        tokio::select! {
            biased;
            Some(ended) = self.tasks.join_next_with_id() => {
                let (task, applied) = ended.unwrap_or_else(|error| (error.id(), Vec::new()));
                if let Some(pass) = self.passes.remove(&task) {
                    engine.finish(pass, applied, Now::read());
                }
            }
            Some((kind, change)) = self.watches.changes.recv() => {
                let now = Now::read();
                engine.observe(kind, change, now);
                for _ in 0..self.watches.changes.len() {
                    let Ok((kind, change)) = self.watches.changes.try_recv() else { break };
                    engine.observe(kind, change, now);
                }
            }
            () = tokio::task::yield_now(), if more => {}
            () = sleep_until(wake_at.unwrap_or_else(Instant::now)), if wake_at.is_some() => {}
        }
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
    let mut sent: FuturesUnordered<_> = waiting.by_ref().take(CONCURRENCY).map(&apply).collect();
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
    use std::time::Duration;

    use farside_model::ObjectKey;
    use farside_plan::Verb;
    use farside_plan::object::meta_at;
    use k8s_openapi::api::core::v1::Service;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;

    use super::*;

    /// Sends 40 creates to a server that answers each as an overloaded API server does.
    async fn against_an_overloaded_server(leadership: Leadership) -> Vec<Applied> {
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
        let applier = Applier { client: config.try_into().unwrap(), leadership, metrics };
        let service =
            Service { metadata: meta_at(&ObjectKey::new("db", "x")), ..Service::default() };
        send(applier, vec![Write::new(Verb::Create, service); 40]).await
    }

    #[tokio::test]
    async fn a_429_ends_the_pass_and_says_for_how_long() {
        let applied =
            against_an_overloaded_server(Leadership::lasting(Duration::from_secs(600))).await;
        assert_eq!(applied.len(), CONCURRENCY, "the rest are not sent");
        assert!(
            applied
                .iter()
                .all(|a| matches!(a.outcome, Outcome::Throttled(pause) if pause.as_secs() == 45))
        );
    }

    #[tokio::test]
    async fn a_replica_whose_term_is_over_sends_nothing() {
        let applied = against_an_overloaded_server(Leadership::lasting(Duration::ZERO)).await;
        assert!(
            applied.len() == 40
                && applied.iter().all(|a| matches!(a.outcome, Outcome::Unavailable(_)))
        );
    }
}
