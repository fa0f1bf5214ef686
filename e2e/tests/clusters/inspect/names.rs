//! Tracing and listing names of every kind, beside other tests.

use farside_e2e::{
    EAST, Result, WEST, each, ensure, eventually, fails_with, items, json, shared, text,
};

use super::{check_finds, exported, list, service, trace_ends};

#[test]
fn a_pods_name_is_traced_to_that_pod_and_listed() -> Result<()> {
    shared(|lab| {
        let ns = lab.namespace("trace")?;
        ns.west.nginx("web", 2)?;
        ns.west.export("web")?;
        ns.west.wait_ready("statefulset/web")?;

        let hops = trace_ends(&ns.east, "web-1.web-west:80", "pod")?;
        let names: Vec<_> = hops.iter().filter_map(|hop| hop["name"].as_str()).collect();
        let path = ["record", "pod mirror", "route", "tunnel", "grant", "export", "pod"];
        assert_eq!(names, path);
        let address = text(&ns.east.get("service/web-1-west")?, "/spec/clusterIP")?;
        assert_eq!(
            hops[0]["detail"],
            format!("{} is {address}", ns.east.dns_name("web-1.web-west"))
        );
        assert!(text(&hops[2], "/detail")?.ends_with(&format!("west/{ns}/web/web-1:80")));

        let row = eventually("both pods are listed as ready", || {
            let rows = EAST.farside(&["mirrors", "-n", &ns.name, "-o", "json"]).json()?;
            ensure!(
                items(&rows, "").len() == 1 && items(&rows, "/0/dnsNames").len() == 3,
                "{rows}"
            );
            Ok(rows[0].clone())
        })?;
        let hosts = ["web-west", "web-0.web-west", "web-1.web-west"];
        assert_eq!(row["dnsNames"], json!(hosts.map(|host| ns.east.dns_name(host))));
        let table = EAST.farside(&["mirrors", "-n", &ns.name]).run()?;
        let cells: Vec<_> = table.lines().nth(1).unwrap_or("").split_whitespace().collect();
        assert_eq!(cells[1..6], ["web-west", &format!("west/{ns}/web"), "Headless", "2/2", "-"]);

        eventually("the link has a latency", || {
            let links = EAST.farside(&["gateways", "-o", "json"]).json()?;
            let west = items(&links, "").iter().find(|row| row["link"] == "west");
            let good = west.is_some_and(|row| {
                row["alive"] == true
                    && row["services"].as_u64() >= Some(1)
                    && row["roundTripMs"].as_f64() > Some(0.0)
            });
            ensure!(good, "{links}");
            Ok(())
        })?;

        ns.west.exec("web-0", &["touch", "/tmp/unready"]).run()?;
        let faults = [
            ("web-0.web-west", "record PodNotReady"),
            ("web-7.web-west", "record NoSuchPod"),
            ("shop-west", "record NoSuchService"),
            ("web-1.web", "record NoOriginalName"),
            ("web.a.svc.elsewhere.test", "record UnknownDomain"),
            ("kubernetes.default", "record NotAMirror"),
            ("web-1.web-west:81", "pod mirror NoSuchPort"),
        ];
        each(faults, |(name, end)| trace_ends(&ns.east, name, end))?;
        let absent = trace_ends(&ns.east, "web-west.nowhere", "record NoSuchService")?;
        assert_eq!(
            absent[0]["problem"]["message"],
            "there is no Service web-west in the namespace nowhere, and no peer offers one"
        );
        ns.west.scale("statefulset/web", 1)?;
        trace_ends(&ns.east, "web-1.web-west", "record PodGone").map(drop)
    })
}

#[test]
fn shared_names_and_refused_callers_are_explained() -> Result<()> {
    shared(|lab| {
        let ns = lab.namespace("explain")?;
        let allow = |list: &str| json!({"farside.dev/allow-from": list});
        let merge = |mode: &str| json!({"farside.dev/merge": mode});
        ns.west.nginx("web", 1)?;
        ns.west.export("web")?;
        ns.west.apply(list([
            exported("spread", "web", 80, json!({})),
            exported("standby", "web", 80, json!({})),
            exported("taken", "web", 80, json!({})),
            exported("deaf", "web", 81, json!({})),
            exported("idle", "nothing", 80, json!({})),
            exported("ours", "web", 80, allow(&format!("east/{ns}"))),
            exported("theirs", "web", 80, allow("east/another-team")),
            exported("garbled", "web", 80, allow("east//")),
            exported("misspelt", "web", 80, json!({"farside.dev/allowfrom": "east"})),
        ]))?;
        ns.east.nginx("home", 1)?;
        ns.east.apply(list([
            service("spread", "home", 80, merge("true")),
            service("standby", "home", 80, merge("failover")),
            service("taken", "home", 80, json!({})),
        ]))?;
        let originals = ["web", "spread", "standby", "taken"].map(|name| format!("{ns}/{name}"));
        lab.add_entries(EAST, "clusterlink/west", json!({"originalNames": originals}))?;
        each([(&ns.west, "web"), (&ns.east, "home")], |(space, name)| {
            space.wait_ready(&format!("statefulset/{name}"))
        })?;

        let explained = [
            ("web-0.web", "is the original name of a Service in west"),
            ("spread", "merged with the pods of west"),
            ("spread", "without farside, by home-0"),
            ("standby", "would fail over"),
            ("ours-west --from home-0", ns.name.as_str()),
        ];
        each(explained, |(args, words)| {
            eventually(words, || {
                let hops = json!(trace_ends(&ns.east, args, "pod")?).to_string();
                ensure!(hops.contains(words), "{hops}");
                Ok(())
            })
        })?;
        let faults = [
            ("taken", "record OriginalNameConflict"),
            ("web-0.spread-west", "record NotHeadless"),
            ("idle-west", "mirror NoReadyPods"),
            ("theirs-west --from home-0", "export CallerNotAllowed"),
            ("ours-west", "export UnknownCaller"),
            ("garbled-west --from home-0", "export InvalidAnnotation"),
            ("misspelt-west --from home-0", "export InvalidAnnotation"),
            ("deaf-west", "pod PodUnreachable"),
        ];
        each(faults, |(args, end)| trace_ends(&ns.east, args, end))?;

        let notes = EAST.farside(&["mirrors", "--link", "west", "-n", &ns.name]).run()?;
        for words in [
            "west answers for web-0",
            "fails over to west",
            "OriginalNameConflict: ",
            "west admits only \"east/another-team\"",
        ] {
            assert!(notes.contains(words), "{words} is not in\n{notes}");
        }

        eventually("the permitted pod gets through", || ns.east.curl("home-0", "ours-west"))?;
        eventually("west counts a refusal", || {
            let answer = ns.east.curl("home-0", "theirs-west");
            assert!(answer.is_err(), "a caller that is not named got through");
            fails_with(answer, "reset by peer")?;
            let report = WEST.farside(&["check"]).output()?.stdout;
            let refused = format!("from east to {ns}/theirs refused so far, the last ");
            ensure!(report.contains(&refused), "{report}");
            Ok(())
        })?;
        let misspelt = format!("{ns}/misspelt: farside.dev/allowfrom is not a key");
        check_finds(WEST, &[("warning InvalidAnnotation", &misspelt)])?;
        let findings = [
            ("failed OriginalNameConflict", &*format!("{ns}/taken")),
            ("warning InvalidAnnotation", &format!("{ns}/garbled")),
            ("warning NoReadyPods", &format!("{ns}/idle")),
            ("ok", &format!("{ns}/spread is a local Service, merged")),
            ("ok", &format!("{ns}/theirs: west admits only")),
        ];
        check_finds(EAST, &findings).map(drop)
    })
}
