//! A client in east gets what one in west does, by DNS and by connecting, or a problem says why not.

mod cases;

use std::collections::BTreeSet;
use std::net::IpAddr;

use farside_e2e::{
    Context, EAST, Result, Space, Value, WEST, ensure, eventually, eventually_eq, items, json,
    shared, text,
};

use self::cases::Case;
use super::observe::*;

/// Misses one of two pods once in 2,000 times, and a view that differs is taken again.
const CALLS: usize = 12;
/// They take many connections to show, and have a test of their own.
const TESTED_ELSEWHERE: [&str; 2] = ["sessionAffinity", "sessionAffinityConfig"];

/// What a client can find out about a Service, without the addresses themselves.
#[derive(Debug, PartialEq)]
struct View {
    addresses: usize,
    /// Each SRV record, with what its target resolves to and who answers there.
    records: Vec<String>,
    reached: BTreeSet<String>,
}

#[test]
fn each_field_of_a_service_and_each_state_of_an_endpoint() -> Result<()> {
    shared(|lab| {
        let ns = lab.namespace("alike")?;
        let mut unready = pod("c", "published", 80);
        unready["spec"]["readinessGates"] = json!([{"conditionType": "e2e.farside.dev/never"}]);
        ns.west.apply(list(vec![pod("a", "named", 80), pod("b", "named", 8080), unready]))?;
        let (a, b) = (pod_ip(&ns.west, "a")?, pod_ip(&ns.west, "b")?);
        let cases = cases::all(&a, &b, &ns.west.dns_name("plain"));
        assert_eq!(fields_left_out(&cases)?, TESTED_ELSEWHERE);
        // With the slices first, no mirror is ever empty only because they are late.
        let slices = cases.iter().filter_map(|case| case.slice.clone());
        let services = cases.iter().map(|case| service(&case.name, case.spec.clone()));
        ns.west.apply(list(slices.chain(services).collect()))?;

        for case in &cases {
            eventually(&format!("{} is in east as in west", case.name), || {
                let there = View::of(&ns.west, &case.name, &case.spec)?;
                ensure!(there.summary() == case.in_west, "west gets {there:#?}");
                let here = View::of(&ns.east, &format!("{}-west", case.name), &case.spec)?;
                let as_expected = match case.differs {
                    None => here == there,
                    Some((_, in_east)) => here != there && here.summary() == in_east,
                };
                ensure!(as_expected, "west gets {there:#?}, and east {here:#?}");
                Ok(())
            })?;
        }
        let finding = |case: &Case| Some(format!("{} {}", case.name, case.differs?.0));
        let mut findings: Vec<_> = cases.iter().filter_map(finding).collect();
        findings.sort();
        let findings: Vec<_> = findings.iter().map(String::as_str).collect();
        wait_for_findings("west", &ns.name, &findings)?;

        // The limit that the docs state: a ClusterIP's PTR record names its own Service.
        let address = resolve(&ns.east, "c.published-west")?.pop().context("no address")?;
        let octets: Vec<_> = address.to_string().rsplit('.').map(str::to_owned).collect();
        eventually_eq("the PTR record", [format!("{}.", ns.east.dns_name("c-west"))], || {
            EAST.dig("PTR", &format!("{}.in-addr.arpa", octets.join(".")))
        })
    })
}

/// The fields that this version of Kubernetes has in a Service's spec, and that no case sets.
fn fields_left_out(cases: &[Case]) -> Result<Vec<String>> {
    let schemas = WEST.kubectl(&["get", "--raw", "/openapi/v3/api/v1"]).json()?;
    let fields = schemas["components"]["schemas"]["io.k8s.api.core.v1.ServiceSpec"]["properties"]
        .as_object()
        .context("no schema")?;
    let is_unset = |field: &&String| cases.iter().all(|case| case.spec.get(field).is_none());
    Ok(fields.keys().filter(is_unset).cloned().collect())
}

impl View {
    fn of(space: &Space, service: &str, spec: &Value) -> Result<Self> {
        let addresses = resolve(space, service)?;
        let mut view =
            Self { addresses: addresses.len(), records: Vec::new(), reached: BTreeSet::new() };
        for port in items(spec, "/ports") {
            let (name, protocol) = (text(port, "/name")?, port["protocol"].as_str());
            let protocol = protocol.unwrap_or("TCP").to_lowercase();
            for record in space.dig("SRV", &format!("_{name}._{protocol}.{service}"))? {
                let [_, _, number, target] = record.split(' ').collect::<Vec<_>>()[..] else {
                    continue;
                };
                let host = target.strip_suffix(&format!(".{}.", space.dns_name(service)));
                let behind = match host {
                    Some(host) => resolve(space, &format!("{host}.{service}"))?,
                    None => addresses.clone(),
                };
                let are_listed = behind.iter().all(|address| addresses.contains(address));
                let number = number.parse()?;
                let dialled = behind.iter().filter(|_| protocol == "tcp");
                let reached: BTreeSet<_> =
                    dialled.flat_map(|at| call(space, *at, number)).collect();
                // CoreDNS names an endpoint that has no hostname after its address.
                let host = host.filter(|host| !host.starts_with(|c: char| c.is_ascii_digit()));
                let named = host.map(|host| format!("{host}:{number}"));
                view.records.push(format!("{name} {named:?} {are_listed} {reached:?}"));
                view.reached.extend(reached);
            }
        }
        view.records.sort();
        Ok(view)
    }

    /// The number of addresses and who answers, as in `2 a:80 b:80`.
    fn summary(&self) -> String {
        self.reached.iter().fold(self.addresses.to_string(), |all, one| format!("{all} {one}"))
    }
}

fn resolve(space: &Space, host: &str) -> Result<Vec<IpAddr>> {
    Ok(space.dig("A", host)?.iter().filter_map(|answer| answer.parse().ok()).collect())
}

/// Who answers. A refusal is no answer, and a connection that is taken and then fails is "broken".
fn call(space: &Space, address: IpAddr, port: u16) -> Vec<String> {
    let connections =
        (0..CALLS).map_while(|_| space.cluster.connect(&address.to_string(), port).ok());
    connections.map(|stream| answer_on(stream).unwrap_or_else(|_| "broken".to_owned())).collect()
}
