//! Which gateway pods have stopped answering. It does no I/O.
//!
//! Kubernetes needs most of a minute to notice a lost node, and a quarter of one for a frozen
//! process. But the controller may be the one that is cut off. So a pod that misses a probe is
//! probed again, also from the API server, and counts as silent only if another pod does answer.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use tokio::time::Instant;

const INTERVAL: Duration = Duration::from_secs(1);
/// Each change rewrites every slice, so a pod that comes and goes stays out.
const PROBATION: Duration = Duration::from_secs(5);

/// The pods to ask whether they live.
#[derive(Debug, PartialEq)]
pub struct Probe {
    pub pods: Vec<(String, IpAddr)>,
    /// Whether to have the API server ask too.
    pub with_witness: bool,
}

/// What came of a probe. With a witness that did not answer for itself, it names no pod.
#[derive(Debug, Default)]
pub struct Echoes {
    pub pods: Vec<(String, Echo)>,
    pub with_witness: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Echo {
    Direct,
    /// It answered the API server, and not us.
    Witnessed,
    None,
}

#[derive(Debug, Default)]
pub struct Silence {
    probed_at: Option<Instant>,
    /// How each pod fared in the last probe, unless it answered directly.
    missed: BTreeMap<String, Echo>,
    /// Each with the time since which it has answered again.
    silent: BTreeMap<String, Option<Instant>>,
}

impl Silence {
    /// A single pod is not probed: there is none to send its clients to.
    pub fn take_probe(&mut self, pods: Vec<(String, IpAddr)>, now: Instant) -> Option<Probe> {
        if pods.len() < 2 || self.probed_at.is_some_and(|at| now < at + INTERVAL) {
            return None;
        }
        self.probed_at = Some(now);
        let with_witness = pods.iter().any(|(name, _)| self.missed.contains_key(name));
        Some(Probe { pods, with_witness })
    }

    pub fn note(&mut self, Echoes { pods, with_witness }: Echoes, now: Instant) {
        let is_conclusive = with_witness && pods.iter().any(|(_, echo)| *echo != Echo::None);
        for (name, echo) in &pods {
            let before = self.missed.get(name);
            match (echo, self.silent.get_mut(name)) {
                (Echo::None, Some(answering_since)) => *answering_since = None,
                (Echo::None, None) if is_conclusive && before.is_some() => {
                    tracing::warn!(pod = name, "a gateway does not answer; taking it out");
                    self.silent.insert(name.clone(), None);
                }
                (_, Some(answering_since)) => {
                    if now >= *answering_since.get_or_insert(now) + PROBATION {
                        tracing::info!(pod = name, "a gateway answers again");
                        self.silent.remove(name);
                    }
                }
                (Echo::Witnessed, None) if before != Some(echo) => {
                    tracing::warn!(pod = name, "a gateway answers only the API server; it stays");
                }
                (_, None) => {}
            }
        }
        self.missed = pods.into_iter().filter(|(_, echo)| *echo != Echo::Direct).collect();
    }

    /// Forgets the pods that are not among these.
    pub fn keep_only(&mut self, is_present: impl Fn(&str) -> bool) {
        self.silent.retain(|name, _| is_present(name));
    }

    pub fn silent(&self) -> BTreeSet<&str> {
        self.silent.keys().map(String::as_str).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::Echo::{Direct, Witnessed};
    use super::*;

    const NONE: Option<[Echo; 2]> = None;

    /// Gives who is silent after the pods `a` and `b` have fared like this, a second apart. A round
    /// that is none has a witness that is out of reach.
    fn after(rounds: &[Option<[Echo; 2]>]) -> String {
        let (mut silence, mut now) = (Silence::default(), Instant::now());
        for round in rounds {
            let pods = ["a", "b"].map(|name| (name.to_owned(), IpAddr::from([127, 0, 0, 1])));
            let Probe { pods, with_witness } = silence.take_probe(pods.into(), now).unwrap();
            let heard = |echo| if echo == Witnessed && !with_witness { Echo::None } else { echo };
            let names = pods.into_iter().map(|(name, _)| name);
            let pods = names.zip(round.iter().flatten().copied().map(heard)).collect();
            silence.note(Echoes { pods, with_witness }, now);
            now += INTERVAL;
        }
        silence.silent().into_iter().collect()
    }

    #[test]
    fn a_pod_is_silent_once_it_has_missed_two_probes_that_another_answered() {
        let (lost, well) = (Some([Echo::None, Direct]), Some([Direct; 2]));
        assert_eq!(after(&[lost]), "");
        assert_eq!(after(&[lost, well, lost]), "");
        assert_eq!(after(&[lost, lost]), "a");
        assert_eq!(after(&[Some([Echo::None, Witnessed]); 2]), "a");
        assert_eq!(after(&[lost, Some([Direct, Echo::None])]), "");
    }

    #[test]
    fn a_controller_that_is_cut_off_takes_nobody_out() {
        assert_eq!(after(&[Some([Echo::None; 2]); 9]), "");
        assert_eq!(after(&[Some([Witnessed, Direct]); 9]), "");
        let lost = Some([Echo::None, Direct]);
        assert_eq!(after(&[lost, NONE, lost, NONE, lost]), "");
    }

    #[test]
    fn a_silent_pod_returns_once_it_has_kept_answering() {
        let (lost, well) = (Some([Echo::None, Direct]), Some([Direct; 2]));
        let flapping = [&[lost; 2][..], &[well; 5], &[lost], &[well; 5]].concat();
        assert_eq!(after(&flapping), "a");
        assert_eq!(after(&[&flapping[..], &[well]].concat()), "");
    }
}
