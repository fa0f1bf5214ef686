//! Federated Services. Every member's controller writes the same object, so each adds or removes
//! only its own member, and just one of them, the leading member's, sets the rest.

use std::collections::BTreeMap;

use farside_linkerd::keys;
use farside_linkerd::target::Exclusions;
use farside_model::catalog::ServiceKind;
use farside_model::names::{MAX_LABEL, is_service_name};
use farside_model::{ExportedService, ObjectKey, Problem, Reason};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Service;

use super::declared_ports;

/// One cluster's part in all federated Services.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Member {
    /// `None` for the local cluster.
    pub cluster: Option<String>,
    /// What is not copied from this member's Service.
    pub exclusions: Exclusions,
    /// When each cluster's Link was made.
    pub linked_at: BTreeMap<String, Timestamp>,
}

/// A change to a federated Service.
#[derive(Clone, Debug, PartialEq)]
pub enum Write {
    /// The first member has come.
    Create(Service),
    /// Its members, or what it copies, have changed.
    Update(Service),
    /// The last member has gone.
    Delete(Service),
}

/// The federated Service that a Service joins.
pub fn federated_key(source: &ObjectKey) -> ObjectKey {
    ObjectKey::new(&source.namespace, format!("{}{}", source.name, keys::FEDERATED_SUFFIX))
}

/// The reverse of [`federated_key`].
pub fn source_key(federated: &ObjectKey) -> Option<ObjectKey> {
    let name = federated.name.strip_suffix(keys::FEDERATED_SUFFIX)?;
    Some(ObjectKey::new(&federated.namespace, name))
}

/// The local member and the list of remote ones, as the annotations have them.
pub fn members(service: &Service) -> (Option<&str>, Vec<&str>) {
    let annotation = |key| service.metadata.annotations.as_ref()?.get(key).map(String::as_str);
    let remote = annotation(keys::REMOTE_DISCOVERY).unwrap_or("").split(',');
    let local = annotation(keys::LOCAL_DISCOVERY).filter(|name| !name.is_empty());
    (local, remote.filter(|member| !member.is_empty()).collect())
}

impl Member {
    /// The write that makes `source` a member. Labels and annotations that it does not have are
    /// removed only with `tidy`, so that whatever adds one of its own is not fought for ever.
    pub fn join(
        &self,
        source: &ExportedService,
        existing: Option<&Service>,
        tidy: bool,
    ) -> Result<Option<Write>, Problem> {
        let key = federated_key(&source.key());
        admit(source, &key, existing)?;
        let mut service = existing.cloned().unwrap_or_default();
        let (mut local, mut remote) = existing.map(members).unwrap_or_default();
        let entry = self.entry(&source.name);
        match &entry {
            None => local = Some(&source.name),
            Some(entry) if remote.contains(&entry.as_str()) => {}
            Some(entry) => remote.push(entry),
        }
        if self.leads(local, &remote) {
            let metadata = &mut service.metadata;
            (metadata.namespace, metadata.name) = (Some(key.namespace), Some(key.name));
            if tidy {
                (metadata.labels, metadata.annotations) = (None, None);
            }
            let labels = metadata.labels.get_or_insert_default();
            labels.extend(self.exclusions.copied_labels(&source.labels));
            labels.insert(keys::MIRRORED.to_owned(), "true".to_owned());
            let annotations = self.exclusions.copied_annotations(&source.annotations);
            metadata.annotations.get_or_insert_default().extend(annotations);
            service.spec.get_or_insert_default().ports = Some(declared_ports(source));
        }
        set_members(&mut service, local, &remote);
        Ok(match existing {
            None => Some(Write::Create(service)),
            Some(existing) => (*existing != service).then_some(Write::Update(service)),
        })
    }

    /// The write that takes this cluster's Service `name` out. The last member deletes.
    pub fn leave(&self, name: &str, existing: &Service) -> Option<Write> {
        let (mut local, mut remote) = members(existing);
        match self.entry(name) {
            None => local = None,
            Some(entry) => remote.retain(|member| *member != entry),
        }
        if !is_federated(existing) || members(existing) == (local, remote.clone()) {
            return None;
        }
        if local.is_none() && remote.is_empty() {
            return Some(Write::Delete(existing.clone()));
        }
        let mut service = existing.clone();
        set_members(&mut service, local, &remote);
        Some(Write::Update(service))
    }

    fn entry(&self, name: &str) -> Option<String> {
        self.cluster.as_ref().map(|cluster| format!("{name}@{cluster}"))
    }

    /// The local member leads, or else the one with the oldest Link. Links that are applied
    /// together are equally old, and then the name decides.
    fn leads(&self, local: Option<&str>, remote: &[&str]) -> bool {
        let Some(ours) = &self.cluster else { return true };
        let rank = |cluster: &str| self.linked_at.get_key_value(cluster).map(|(c, at)| (at, c));
        let mut others = remote.iter().filter_map(|member| rank(member.split_once('@')?.1));
        local.is_none() && others.all(|other| rank(ours).is_some_and(|ours| ours <= other))
    }
}

fn admit(
    source: &ExportedService,
    key: &ObjectKey,
    existing: Option<&Service>,
) -> Result<(), Problem> {
    let invalid = |cause: &str, remedy: &str| {
        Err(Problem::of(Reason::InvalidService, cause).with_remedy(remedy))
    };
    if let Some(fault) = &source.fault {
        return Err(fault.clone());
    }
    if source.kind != ServiceKind::ClusterIp {
        let cause = "a headless or ExternalName Service cannot join a federated Service";
        return invalid(cause, "label a ClusterIP Service for the same pods instead");
    }
    if !is_service_name(&key.name) {
        let cause =
            format!("{} is not a Service's name of at most {MAX_LABEL} characters", key.name);
        return invalid(&cause, "give the Service a shorter name");
    }
    if existing.is_some_and(|service| !is_federated(service)) {
        return Err(name_taken(key));
    }
    Ok(())
}

fn name_taken(key: &ObjectKey) -> Problem {
    let cause = format!("{key} exists and is not a federated Service");
    Problem::of(Reason::NameConflict, cause).with_remedy("rename or delete it")
}

fn is_federated(service: &Service) -> bool {
    let labels = service.metadata.labels.as_ref();
    labels.is_some_and(|l| l.contains_key(keys::MIRRORED) && !l.contains_key(keys::CLUSTER_NAME))
}

fn set_members(service: &mut Service, local: Option<&str>, remote: &[&str]) {
    let annotations = service.metadata.annotations.get_or_insert_default();
    let lists = [
        (keys::LOCAL_DISCOVERY, local.unwrap_or("").to_owned()),
        (keys::REMOTE_DISCOVERY, remote.join(",")),
    ];
    for (key, list) in lists {
        match list.is_empty() {
            true => annotations.remove(key),
            false => annotations.insert(key.to_owned(), list),
        };
    }
}

#[cfg(test)]
mod tests {
    use farside_model::catalog::ServicePort;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// From the one that leads first to the one that leads last. Two Links are equally old.
    fn clusters() -> [Member; 4] {
        let ages = [("west", 1), ("north", 2), ("south", 2)];
        let linked_at = ages.map(|(name, at)| (name.into(), Timestamp::from_second(at).unwrap()));
        [None, Some("west"), Some("north"), Some("south")].map(|cluster| Member {
            cluster: cluster.map(str::to_owned),
            linked_at: linked_at.clone().into(),
            ..Member::default()
        })
    }

    fn web(port: usize) -> ExportedService {
        ExportedService {
            namespace: "shop".into(),
            name: "web".into(),
            ports: vec![ServicePort { port: 80 + port as u16, ..ServicePort::default() }],
            labels: [(format!("from-{port}"), "yes".into())].into(),
            ..ExportedService::default()
        }
    }

    fn store(stored: &mut Option<Service>, write: Option<Write>) -> bool {
        match &write {
            Some(Write::Create(service) | Write::Update(service)) => {
                *stored = Some(service.clone())
            }
            Some(Write::Delete(_)) => *stored = None,
            None => {}
        }
        write.is_some()
    }

    #[test]
    fn a_foreign_service_is_neither_joined_nor_left() {
        let (member, mut stored) = (&clusters()[1], None);
        store(&mut stored, member.join(&web(0), None, true).unwrap());
        let mut foreign = stored.unwrap();
        foreign.metadata.labels = None;
        assert_eq!(member.join(&web(0), Some(&foreign), true).unwrap_err().reason, "NameConflict");
        assert_eq!(member.leave("web", &foreign), None);
    }

    #[test]
    fn anothers_label_stays_until_the_next_tidying() {
        let (member, mut stored) = (&clusters()[1], None);
        store(&mut stored, member.join(&web(0), None, true).unwrap());
        let labels = stored.as_mut().unwrap().metadata.labels.as_mut().unwrap();
        labels.insert("added".into(), "by-a-webhook".into());
        assert_eq!(member.join(&web(0), stored.as_ref(), false), Ok(None));
        assert!(member.join(&web(0), stored.as_ref(), true).unwrap().is_some());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn controllers_agree_after_any_history(history in prop::collection::vec((0..4_usize, any::<bool>()), 1..30)) {
            let (clusters, mut joined, mut stored) = (clusters(), [false; 4], None);
            for (changed, joins) in history {
                joined[changed] = joins;
                let mut pass = || (0..4).filter(|&i| {
                    let write = match joined[i] {
                        true => clusters[i].join(&web(i), stored.as_ref(), true).unwrap(),
                        false => stored.as_ref().and_then(|found| clusters[i].leave("web", found)),
                    };
                    store(&mut stored, write)
                }).count();
                prop_assert_eq!([pass(), pass(), pass()][2], 0);

                let leader = joined.iter().position(|joined| *joined);
                prop_assert_eq!(stored.is_some(), leader.is_some());
                let Some((service, leader)) = stored.as_ref().zip(leader) else { continue };
                let (local, remote) = members(service);
                prop_assert_eq!(local.is_some(), joined[0]);
                prop_assert_eq!(remote.len(), joined[1..].iter().filter(|joined| **joined).count());
                prop_assert_eq!(&service.spec.as_ref().unwrap().ports, &Some(declared_ports(&web(leader))));
                prop_assert_eq!(service.metadata.labels.as_ref().unwrap().len(), 2);
            }
        }
    }
}
