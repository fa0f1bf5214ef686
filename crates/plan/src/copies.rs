//! Our Services and slices as someone copied them into another namespace, marks and all.
//!
//! A copy is reported and left alone, until a real mirror needs its name. It would then keep that
//! mirror from being made, or send some of its clients to another Service's pods.

use std::collections::{BTreeMap, BTreeSet};

use farside_model::ObjectKey;

use crate::inventory::service_of;
use crate::{Kind, Object, ObjectRef, Unit};

#[derive(Debug, Default)]
pub struct Copies {
    /// Each with its original's unit.
    all: BTreeMap<ObjectRef, (Object, Unit)>,
    by_original: BTreeMap<Unit, BTreeSet<ObjectRef>>,
    by_service: BTreeMap<ObjectKey, BTreeSet<ObjectRef>>,
}

impl Copies {
    pub fn get(&self, reference: &ObjectRef) -> Option<&Object> {
        self.all.get(reference).map(|(copy, _)| copy)
    }

    /// The copied Service of that name, and the copied slices that belong to the name.
    pub fn at(&self, service: &ObjectKey) -> impl Iterator<Item = &Object> {
        self.by_service.get(service).into_iter().flatten().filter_map(|copy| self.get(copy))
    }

    /// Whether a copied Service of that name is being deleted, and a finalizer keeps it.
    pub fn lingers_at(&self, service: &ObjectKey) -> bool {
        let mut services = self.at(service).filter(|copy| copy.kind() == Kind::Service);
        services.any(|copy| copy.meta().deletion_timestamp.is_some())
    }

    /// One copy of the unit's objects: a Service, if there is one.
    pub fn first_of(&self, original: &Unit) -> Option<&ObjectRef> {
        self.by_original.get(original)?.first()
    }

    pub fn originals(&self) -> impl Iterator<Item = &Unit> {
        self.by_original.keys()
    }

    pub fn keys(&self, kind: Kind) -> impl Iterator<Item = ObjectKey> {
        self.all.keys().filter(move |copy| copy.kind == kind).map(|copy| copy.key.clone())
    }

    pub fn insert(&mut self, copy: Object, original: Unit) {
        let reference = copy.reference();
        self.by_original.entry(original.clone()).or_default().insert(reference.clone());
        self.by_service.entry(service_for(&copy)).or_default().insert(reference.clone());
        self.all.insert(reference, (copy, original));
    }

    pub fn remove(&mut self, reference: &ObjectRef) -> Option<(Object, Unit)> {
        let (copy, original) = self.all.remove(reference)?;
        unlist(&mut self.by_original, &original, reference);
        unlist(&mut self.by_service, &service_for(&copy), reference);
        Some((copy, original))
    }
}

/// The Service that an object is, or belongs to.
pub fn service_for(object: &Object) -> ObjectKey {
    match object {
        Object::Slice(slice) => service_of(slice),
        other => ObjectKey::of(other.meta()),
    }
}

fn unlist<K: Ord>(index: &mut BTreeMap<K, BTreeSet<ObjectRef>>, key: &K, copy: &ObjectRef) {
    if index.get_mut(key).is_some_and(|copies| copies.remove(copy) && copies.is_empty()) {
        index.remove(key);
    }
}
