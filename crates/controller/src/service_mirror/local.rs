//! What `-local-mirror` does: it keeps this cluster's own Services in their federated Services.

use std::convert::Infallible;
use std::sync::Arc;

use farside_catalog::Scope;
use farside_plan::dialect::Field;
use farside_plan::linkerd::federation::Member;
use farside_plan::linkerd::selects;
use farside_plan::{Dialect, Identity, Kind, LinkState, Mirror, Rendered, World};
use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Namespace, Service};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::Process;
use crate::clock::Now;
use crate::driver::Driver;
use crate::engine::{Engine, Federation};
use crate::lease::Leadership;

const KINDS: [Kind; 2] = [Kind::Namespace, Kind::Service];

pub async fn federate(process: &Process, leadership: Leadership) -> Infallible {
    let Process { flags, client, metrics, .. } = process;
    let member = Member { exclusions: flags.exclusions.clone(), ..Member::default() };
    let mut engine =
        Engine::new(World::new(Arc::new(NoMirrors)), &KINDS, metrics.clone(), Now::read())
            .with_federation(Federation::new(member, flags.federated.clone(), false));
    engine.open();
    let mut driver = Driver::start(client, &KINDS, "", leadership, metrics.clone());
    let selector = flags.federated.clone();
    let scope =
        Scope::Labels { selects: Arc::new(move |l| selects(&selector, l)), endpoints: false };
    let mut catalog = farside_catalog::follow_api(client.clone(), scope);
    loop {
        tokio::select! {
            () = driver.step(&mut engine) => {}
            Some(event) = catalog.next() => {
                process.note_catalog(&event);
                engine.note_members(&event, Now::read());
            }
        }
    }
}

/// The dialect of an engine that has no link: every mirror that it sees is another controller's.
pub struct NoMirrors;

impl Dialect for NoMirrors {
    fn identify(&self, _service: &Service, _before: Option<&Identity>) -> Option<Identity> {
        None
    }

    fn gone_since(&self, _service: &Service) -> Option<Timestamp> {
        None
    }

    fn owns_key(&self, _existing: &ObjectMeta, _field: Field, _key: &str) -> bool {
        false
    }

    fn render(&self, _world: &World, _mirror: &Mirror) -> Rendered {
        Rendered::default()
    }

    fn namespace(&self, _link: &LinkState, _name: &str) -> Namespace {
        Namespace::default()
    }
}
