//! A mirror's labels and annotations.
//!
//! Nothing records which keys were copied. So, like Linkerd, we clear the keys that the remote
//! Service lacks when it changes, and only then: what a webhook adds is not fought over.

use std::collections::BTreeMap;

use farside_linkerd::{Target, keys};
use farside_model::{ClusterLinkSpec, ClusterName, ExportedService, ObjectKey};
use k8s_openapi::api::core::v1::Endpoints;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::object::{annotation, label, meta_at};
use crate::{Identity, Mirror, Role, Source, Unit, World, naming};

/// A hash of the remote keys that the Link excludes, if any: it shows an edit of the exclusions.
const EXCLUDED: &str = "farside.dev/excluded";

type Keys = BTreeMap<String, String>;

pub struct Marks<'a> {
    target: &'a Target,
    mirror: &'a Mirror<'a>,
    discovered: bool,
    /// The family's root or only Service, if it was copied from an earlier version.
    outdated: Option<&'a ObjectMeta>,
}

pub fn ownership(cluster: &str) -> [(String, String); 2] {
    [(keys::MIRRORED.into(), "true".into()), (keys::CLUSTER_NAME.into(), cluster.to_string())]
}

/// A Service is ours if it has the cluster's labels, and the name that goes with its remote name.
pub fn identity(meta: &ObjectMeta, cluster: &ClusterName) -> Option<Identity> {
    label(meta, keys::MIRRORED)?;
    label(meta, keys::CLUSTER_NAME).filter(|name| *name == cluster.as_str())?;
    let key = ObjectKey::of(meta);
    let (service, hostname) = keys::origin(meta)?;
    let source = Source { link: cluster.clone(), service };
    let in_place = match hostname {
        None => naming::root_key(&ClusterLinkSpec::default(), &source) == key,
        Some(hostname) => {
            naming::plain(hostname, cluster).is_some_and(|plain| plain == key.name)
                || naming::hashed_pod(&source, hostname) == key.name
        }
    };
    in_place.then(|| Identity { unit: Unit::Family(source), hostname: hostname.map(str::to_owned) })
}

impl<'a> Marks<'a> {
    pub fn new(target: &'a Target, world: &'a World, mirror: &'a Mirror, discovered: bool) -> Self {
        let root = match &mirror.role {
            Role::Pod { root, .. } => {
                let key = ObjectKey::new(&mirror.key.namespace, root);
                world.objects.service(&key).map(|own| &own.object)
            }
            Role::Service | Role::Root { .. } => mirror.existing,
        };
        let outdated = root.map(|root| &root.metadata).filter(|root| {
            mirror.export.is_some_and(|export| {
                annotation(root, keys::REMOTE_VERSION) != Some(&export.resource_version)
                    || annotation(root, EXCLUDED) != excluded(target, export).as_deref()
            })
        });
        Self { target, mirror, discovered, outdated }
    }

    pub fn of_service(&self) -> ObjectMeta {
        let existing = self.mirror.existing.map(|service| &service.metadata);
        let mut annotations = Keys::new();
        match (self.mirror.export, self.mirror.hostname()) {
            (Some(export), None) => {
                annotations = self.target.exclusions.copied_annotations(&export.annotations);
                annotations.insert(keys::REMOTE_VERSION.into(), export.resource_version.clone());
                annotations.extend(excluded(self.target, export).map(|h| (EXCLUDED.into(), h)));
            }
            // Linkerd never reads a pod mirror's version, so an edit need not rewrite them all.
            (Some(export), Some(_)) => {
                let version = existing.and_then(|meta| annotation(meta, keys::REMOTE_VERSION));
                let version = version.unwrap_or(&export.resource_version);
                annotations.insert(keys::REMOTE_VERSION.into(), version.into());
            }
            (None, _) => {}
        }
        annotations
            .extend(self.mirror.gone_since.map(|at| (keys::GONE_SINCE.into(), at.to_string())));
        self.metadata(annotations, existing)
    }

    pub fn of_endpoints(&self, existing: Option<&Endpoints>) -> ObjectMeta {
        let identity = self.target.gateway.as_ref().and_then(|gateway| gateway.identity.clone());
        let annotations = identity.map(|identity| (keys::REMOTE_IDENTITY.to_owned(), identity));
        self.metadata(annotations.into_iter().collect(), existing.map(|found| &found.metadata))
    }

    fn metadata(&self, mut annotations: Keys, existing: Option<&ObjectMeta>) -> ObjectMeta {
        let ObjectKey { namespace, name } = &self.mirror.source.service;
        let pod = self.mirror.hostname().map(|hostname| format!("{hostname}.")).unwrap_or_default();
        let remote_name = format!("{pod}{name}.{namespace}.svc.{}", self.target.domain);
        annotations.insert(keys::REMOTE_NAME.into(), remote_name);
        let mut labels = self.labels();
        if let Some(existing) = existing {
            self.carry_over(&mut labels, existing, |meta| &meta.labels);
            self.carry_over(&mut annotations, existing, |meta| &meta.annotations);
        }
        let (labels, annotations) = (Some(labels), Some(annotations));
        ObjectMeta { labels, annotations, ..meta_at(&self.mirror.key) }
    }

    fn labels(&self) -> Keys {
        let Mirror { export, role, source, .. } = self.mirror;
        let copied = export.map(|export| self.target.exclusions.copied_labels(&export.labels));
        let mut labels = copied.unwrap_or_default();
        labels.extend(ownership(self.target.cluster.as_str()));
        if let Role::Pod { root, .. } = role {
            // A kept pod mirror may have outlived its root.
            let named = || naming::root_key(&ClusterLinkSpec::default(), source).name;
            let root = if root.is_empty() { named() } else { root.clone() };
            labels.insert(keys::HEADLESS_ROOT.into(), root);
        }
        if self.discovered {
            labels.insert(keys::REMOTE_DISCOVERY.into(), self.target.cluster.to_string());
            labels.insert(keys::REMOTE_SERVICE.into(), source.service.name.clone());
        }
        labels
    }

    fn carry_over(
        &self,
        wanted: &mut Keys,
        existing: &ObjectMeta,
        field: fn(&ObjectMeta) -> &Option<Keys>,
    ) {
        let copied_earlier = self.outdated.and_then(|root| field(root).as_ref());
        for (key, value) in field(existing).iter().flatten() {
            let is_stale = self.mirror.export.is_some() && keys::is_mark(key)
                || copied_earlier.is_some_and(|copied| copied.contains_key(key));
            if !is_stale && !wanted.contains_key(key) {
                wanted.insert(key.clone(), value.clone());
            }
        }
    }
}

fn excluded(target: &Target, export: &ExportedService) -> Option<String> {
    let keys = target.exclusions.listed(&export.labels, &export.annotations);
    (!keys.is_empty()).then(|| naming::short_hash(&keys.join(",")))
}
