//! Serves one version of a Link: feeds its catalog and its gateway to the engine, and reports back.

use std::convert::Infallible;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use farside_catalog::Scope;
use farside_linkerd::{Target, keys};
use farside_model::link::GatewayProtocol;
use farside_model::selector::Selector;
use farside_model::{CatalogEvent, ClusterLinkSpec};
use farside_plan::linkerd::federation::Member;
use farside_plan::linkerd::{GatewayState, Linkerd};
use farside_plan::{Kind, World};
use futures::StreamExt;
use futures::stream::BoxStream;
use kube::Api;
use tokio::sync::watch;
use tokio::time::{MissedTickBehavior, interval};

use super::links::Links;
use super::status::Reporter;
use super::{Process, gateway, probe_endpoints};
use crate::clock::Now;
use crate::driver::Driver;
use crate::engine::{Engine, Federation};
use crate::lease::Leadership;

/// Linkerd's mirrors have neither slices nor a route table.
const KINDS: [Kind; 3] = [Kind::Namespace, Kind::Service, Kind::Endpoints];
const REPORT_INTERVAL: Duration = Duration::from_millis(500);
/// Linkerd has no limit, and a Link no field to raise one.
const MAX_SERVICES: Option<u32> = Some(30_000);

/// `selectors` are all that this process has used. The catalog goes on covering them, so that a
/// Service which the Link no longer selects is seen to be there, and is unexported at once.
pub async fn run(
    process: &Process,
    target: Target,
    selectors: &mut Vec<Selector>,
    links: watch::Receiver<Links>,
    leadership: Leadership,
) -> Infallible {
    for selector in [&target.exported, &target.remote_discovery, &target.federated] {
        selectors.extend(selector.clone().filter(|new| !selectors.contains(new)));
    }
    *process.cluster.lock() = Some(target.cluster.to_string());
    process.gateway_metrics.lock().gateway = Default::default();
    let is_probed = target.probe.is_some() && process.flags.probe_service.is_some();
    let alive = (!is_probed).then_some(true);
    let (state, gateway) = watch::channel(GatewayState { alive, ..GatewayState::default() });
    let catalog = catalog(process, &target, selectors.clone());
    tokio::select! {
        never = mirror(process, &target, catalog, gateway, links, leadership.clone()) => never,
        never = watch_gateway(process, &target, &state, &leadership) => never,
    }
}

async fn mirror(
    process: &Process,
    target: &Target,
    mut catalog: BoxStream<'static, CatalogEvent>,
    mut gateway: watch::Receiver<GatewayState>,
    mut links: watch::Receiver<Links>,
    leadership: Leadership,
) -> Infallible {
    let (cluster, flags) = (&target.cluster, &process.flags);
    let mut dialect = Arc::new(Linkerd { target: target.clone(), gateway: Default::default() });
    let (ours, metrics) = (format!("{}={cluster}", keys::CLUSTER_NAME), &process.metrics);
    let mut driver =
        Driver::start(&process.client, &KINDS, &ours, leadership.clone(), metrics.clone());
    let member = Member {
        cluster: Some(cluster.to_string()),
        exclusions: target.exclusions.clone(),
        linked_at: links.borrow().linked_at(),
    };
    let mut engine = Engine::new(World::new(dialect.clone()), &KINDS, metrics.clone(), Now::read())
        .with_federation(Federation::new(
            member,
            target.federated.clone(),
            flags.create_namespaces,
        ));
    let spec = ClusterLinkSpec {
        gateway_protocol: GatewayProtocol::Linkerd,
        headless: Some(flags.headless),
        create_namespaces: flags.create_namespaces,
        max_services: MAX_SERVICES,
        max_services_per_namespace: MAX_SERVICES,
        ..ClusterLinkSpec::default()
    };
    engine.set_link(cluster, "", spec);
    // Otherwise it waits for the first lookup, so as not to write every mirror's Endpoints twice.
    if target.gateway.is_none() {
        engine.open();
    }
    let mut reporter = Reporter::new(process, target, leadership);
    let mut rounds = interval(REPORT_INTERVAL);
    rounds.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            () = driver.step(&mut engine) => {}
            Some(event) = catalog.next() => {
                process.note_catalog(&event);
                engine.note_members(&event, Now::read());
                engine.note_catalog(cluster, event, Now::read());
            }
            Ok(()) = gateway.changed() => {
                let gateway = gateway.borrow_and_update().clone();
                if gateway != dialect.gateway {
                    dialect = Arc::new(Linkerd { target: target.clone(), gateway });
                    engine.set_dialect(dialect.clone());
                    reporter.look_again();
                }
                engine.open();
            }
            Ok(()) = links.changed() => {
                engine.note_link_ages(links.borrow_and_update().linked_at());
                reporter.look_again();
            }
            _ = rounds.tick() => {
                if let Some(link) = &links.borrow().own {
                    reporter.report(link, &engine, &dialect);
                }
            }
        }
    }
}

fn catalog(
    process: &Process,
    target: &Target,
    selectors: Vec<Selector>,
) -> BoxStream<'static, CatalogEvent> {
    let scope = Scope::Labels {
        selects: Arc::new(move |labels| selectors.iter().any(|selector| selector.matches(labels))),
        endpoints: true,
    };
    let secrets = Api::namespaced(process.client.clone(), &process.flags.namespace);
    crate::links::follow_secret(secrets, &target.credentials, scope)
}

async fn watch_gateway(
    process: &Process,
    target: &Target,
    state: &watch::Sender<GatewayState>,
    leadership: &Leadership,
) -> Infallible {
    let Some(remote) = &target.gateway else { return pending().await };
    let (service, metrics) = (process.flags.probe_service.as_deref(), &process.gateway_metrics);
    let probe = async {
        if let Some((service, probe)) = service.zip(target.probe.as_ref()) {
            return gateway::probe(service, probe, state, metrics).await;
        }
        if target.probe.is_some() {
            tracing::warn!("without -probe-service the gateway is not probed, and counts as up");
        }
        pending().await
    };
    let endpoints = async {
        let Some((service, port)) = service.zip(remote.probe_port) else { return pending().await };
        probe_endpoints::keep(process, target, service, port, state.subscribe(), leadership).await
    };
    tokio::select! {
        never = gateway::resolve(&remote.hosts, process.flags.refresh_period, state, metrics) => never,
        never = probe => never,
        never = endpoints => never,
    }
}
