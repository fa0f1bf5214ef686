//! Who answers for each hostname of a shared name. A name must never flip between two databases.
//!
//! A local pod always wins, and keeps the name for the retention time after it is gone. Among
//! links, the one whose slice lists the hostname keeps it while its pod mirror exists.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use farside_model::ObjectKey;
use jiff::Timestamp;
use k8s_openapi::api::discovery::v1::EndpointSlice;

use super::offers::Offer;
use super::{marks, slices};
use crate::object::{annotation, set};
use crate::{Plan, Source, Unit, World};

/// The hostnames of local pods, each with the time since which that pod has been gone.
pub type LocalHolds = BTreeMap<String, Option<Timestamp>>;

pub fn local_holds(
    world: &World,
    name: &ObjectKey,
    retention: Duration,
    now: Timestamp,
    plan: &mut Plan,
) -> LocalHolds {
    let ledger = world.objects.slice(&ledger_key(name));
    let stored = ledger.and_then(|slice| {
        serde_json::from_str(annotation(&slice.metadata, marks::LOCAL_HOSTNAMES)?).ok()
    });
    let stored: LocalHolds = stored.unwrap_or_default();
    let present = world.objects.local_endpoints(name).iter().flat_map(|local| &local.hostnames);
    let mut holds: LocalHolds = present.map(|hostname| (hostname.clone(), None)).collect();
    for (hostname, gone_since) in stored {
        let since = gone_since.unwrap_or(now);
        let end = since.saturating_add(retention).unwrap_or(Timestamp::MAX);
        if !holds.contains_key(&hostname) && now < end {
            plan.change_at(end);
            holds.insert(hostname, Some(since));
        }
    }
    holds
}

/// An empty slice that remembers the holds, since the local Service itself is never edited.
pub fn ledger(name: &ObjectKey, holds: &LocalHolds) -> EndpointSlice {
    let mut metadata = marks::of_name(&ledger_key(name), name, None);
    slices::attach(&mut metadata, name);
    set(&mut metadata.labels, marks::HEADLESS, "");
    set(
        &mut metadata.annotations,
        marks::LOCAL_HOSTNAMES,
        serde_json::to_string(holds).unwrap_or_default(),
    );
    EndpointSlice {
        metadata,
        address_type: slices::address_type(false),
        endpoints: Vec::new(),
        ports: None,
    }
}

fn ledger_key(name: &ObjectKey) -> ObjectKey {
    ObjectKey::new(&name.namespace, format!("{}-farside-local-hostnames", name.name))
}

/// The source that has the best claim to each offered hostname, local pods aside.
pub fn holders<'a>(
    world: &World,
    name: &ObjectKey,
    offers: &'a [Offer],
) -> HashMap<&'a str, &'a Source> {
    let mut listed = Vec::new();
    for slice in world.objects.slices_of(&Unit::Name(name.clone())) {
        let Some((source, _)) = marks::source(&slice.metadata) else { continue };
        listed.extend(
            slice.endpoints.iter().filter_map(|e| Some((e.hostname.as_deref()?, source.clone()))),
        );
    }
    listed.sort();
    let mut best = HashMap::new();
    for offer in offers {
        for (hostname, (_, born)) in &offer.pods {
            let is_listed = listed
                .binary_search_by(|(h, source)| (*h, source).cmp(&(hostname, &offer.source)))
                .is_ok();
            let rank = (!is_listed, born, &offer.source);
            best.entry(hostname.as_str())
                .and_modify(|other| *other = rank.min(*other))
                .or_insert(rank);
        }
    }
    best.into_iter().map(|(hostname, (.., source))| (hostname, source)).collect()
}
