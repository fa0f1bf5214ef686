//! Mirrors that someone copied into another namespace, as a restore does.

use farside_model::ObjectKey;
use farside_plan::{Kind, Object, Verb};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use crate::simulation::fixtures::{headless, local, ordinary, service_ref};
use crate::simulation::sim::Sim;

/// Both kinds of Service are mirrored in `db`, under their original names too.
fn mirrored() -> Sim {
    let mut sim = Sim::new();
    sim.link("west", |spec| spec.original_names = vec!["db/*".into(), "web/*".into()]);
    sim.export("west", headless("db/set", &["set-0", "set-1"]));
    sim.export("west", ordinary("db/site"));
    sim.settle();
    sim
}

/// Copies all of `db` into `web`, where that has nothing of the name.
fn restore(sim: &mut Sim) {
    let backup = sim.store.objects.iter().filter(|(object, _)| object.key.namespace == "db");
    for mut copy in backup.map(|(_, object)| object.clone()).collect::<Vec<_>>() {
        let meta = copy.meta_mut();
        (meta.namespace, meta.owner_references) = (Some("web".into()), None);
        if let Object::Service(service) = &mut copy {
            service.spec.as_mut().unwrap().cluster_ip.take_if(|address| address != "None");
        }
        if !sim.store.objects.contains_key(&copy.reference()) {
            sim.store.put(copy);
        }
    }
}

#[test]
fn copies_are_reported_and_left_alone() {
    let mut sim = mirrored();
    restore(&mut sim);
    for _ in 0..2 {
        assert_eq!(sim.settle(), []);
        assert_eq!(sim.findings(), ["west/db/set CopiedMirror", "west/db/site CopiedMirror"]);
        sim.restart();
    }
    sim.settle();
    let copies = sim.store.objects.keys().filter(|object| object.key.namespace == "web");
    copies.cloned().collect::<Vec<_>>().iter().for_each(|copy| sim.store.delete(copy));
    sim.settle();
    assert!(sim.findings().is_empty());
}

#[test]
fn a_real_mirror_takes_the_place_of_a_copy_whichever_comes_first() {
    for copy_is_first in [true, false] {
        let mut sim = mirrored();
        if copy_is_first {
            restore(&mut sim);
            sim.settle();
        }
        sim.export("west", headless("web/set", &["set-0"]));
        sim.export("west", ordinary("web/site"));
        sim.settle();
        if !copy_is_first {
            restore(&mut sim);
            assert!(sim.settle().iter().all(|w| (w.0, w.1.kind) == (Verb::Delete, Kind::Slice)));
        }
        for suffix in ["", "-west"] {
            assert_eq!(sim.dial(&format!("web/site{suffix}"), 80), ["west/web/site:80"]);
            let root = format!("web/set{suffix}");
            assert_eq!(sim.reach(&root, "set-0", 80), ["west/web/set/set-0:80"]);
            assert!(sim.resolve(&root, "set-1").is_empty());
        }
        assert_eq!(sim.findings(), ["west/db/set CopiedMirror"], "set-1-west is in no one's way");
        assert_eq!(sim.reach("db/set", "set-0", 80), ["west/db/set/set-0:80"]);
    }
}

#[test]
fn a_restored_service_that_merges_gets_no_copied_endpoints() {
    let mut sim = mirrored();
    sim.store.put(local("web/site", false, Some("true")));
    restore(&mut sim);
    sim.export("west", ordinary("web/site"));
    sim.settle();
    assert_eq!(sim.dial("web/site", 80), ["west/web/site:80"]);
}

#[test]
fn a_copy_that_its_owner_has_put_to_use_or_that_will_not_go_is_a_conflict() {
    for has_selector in [true, false] {
        let mut sim = mirrored();
        let mut copy = sim.service("db/site-west").unwrap();
        copy.metadata.namespace = Some("web".into());
        if has_selector {
            copy.spec = local("web/site-west", false, None).spec;
        } else {
            copy.metadata.deletion_timestamp = Some(Time(sim.now.wall));
        }
        let key = ObjectKey::of(&copy.metadata).to_string();
        sim.store.put(copy);
        sim.export("west", ordinary("web/site"));
        assert_eq!(sim.settle(), []);
        assert!(sim.findings().contains(&"west/web/site NameConflict".to_owned()));
        sim.store.delete(&service_ref(&key));
        sim.settle();
        assert_eq!(sim.dial(&key, 80), ["west/web/site:80"]);
    }
}
