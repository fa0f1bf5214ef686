//! What `farside dns` prints, in the real CoreDNS.

use farside_e2e::{
    Lab, NORTH, Namespace, Result, WEST, each, eventually, eventually_eq, json, text,
};

use super::{exported, list, service, trace_ends};

const LONG: &str = "a-name-so-long-that-its-mirror-cannot-have-the-suffix-in-full";

/// Needs the lab alone, because it edits north's Corefile. West exports `web` in `ns`.
pub fn resolves_in_north(lab: &Lab, ns: &Namespace) -> Result<()> {
    let far = lab.namespace_in("far", &[WEST])?;
    let near = lab.namespace_in("near", &[NORTH])?;
    far.west.apply(exported("api", "nothing", 80, json!({})))?;
    ns.west.apply(list([LONG, "renamed"].map(|name| exported(name, "web", 80, json!({})))))?;
    ns.north.apply(service("only-here", "nothing", 80, json!({})))?;
    let entries = json!({
        "namespaceMap": {&far.name: near.name},
        "names": {format!("{ns}/renamed"): "short"},
        "originalNames": [format!("{ns}/web")],
    });
    lab.add_entries(NORTH, "clusterlink/west", entries)?;

    let (pod, long) = (ns.west.dns_name("web-0.web"), ns.west.dns_name(LONG));
    trace_ends(&ns.north, &pod, "record PeerDomainNotServed")?;
    trace_ends(&ns.north, &long, "record PeerDomainNotServed")?;
    let addition = NORTH.farside(&["dns"]).run()?;
    NORTH.edit_corefile(|corefile| format!("{corefile}\n{addition}"))?;

    let mirrors = [
        (pod.clone(), &ns.north, "web-0-west"),
        (ns.west.dns_name("web"), &ns.north, "web-0-west"),
        (ns.west.dns_name("renamed"), &ns.north, "short"),
        (far.west.dns_name("api"), &near.north, "api-west"),
    ];
    each(mirrors, |(name, space, mirror)| {
        let mirror = eventually(mirror, || space.get(&format!("service/{mirror}")))?;
        eventually_eq(&name, [text(&mirror, "/spec/clusterIP")?], || NORTH.dig("A", &name))
    })?;
    assert_eq!(NORTH.dig("A", &pod)?, ns.north.dig("A", "web-0.web")?);
    for name in [&pod, &long] {
        assert_eq!(eventually(name, || NORTH.http(name, 80, "/"))?, "web-0");
    }
    let records = ns.west.dns_name("_http._tcp.web");
    assert_eq!(NORTH.dig("SRV", &records)?, [format!("0 100 80 {pod}.")]);
    assert_eq!(NORTH.dig("SRV", &records)?, WEST.dig("SRV", &records)?);

    // North's own Service must not answer to a name in west, and no name may loop.
    for absent in [ns.west.dns_name("only-here"), format!("{ns}.svc.{}", WEST.domain())] {
        let reply = NORTH.program("dig").args(["@10.96.0.10", &absent]).run()?;
        assert!(reply.contains("status: NXDOMAIN"), "{reply}");
    }
    trace_ends(&ns.north, &pod, "pod").map(drop)
}
