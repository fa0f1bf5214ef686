//! The same measurements of `farside service-mirror`, as a host process under Linkerd's RBAC.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use farside_e2e::linkerd::{Controller, Extension, REMOTE_ACCESS, kubeconfig};
use farside_e2e::{CLUSTERS, EAST, Lab, WEST, json};

use super::api::{Api, for_each};
use super::bare::Template;
use super::east::until;
use super::west::{SIZE_LABEL, West};
use super::{CONCURRENCIES, NAMESPACES, PODS, REST, SMALL};
use super::{amount, namespace, percentile, ratio, row};

/// A root and its pod mirrors, each with Endpoints.
const OBJECTS_PER_SERVICE: usize = 2 * (PODS + 1);

struct East {
    extension: Extension,
    api: Api,
    admin: String,
}

pub fn prepare(lab: &Lab) -> Result<Extension> {
    lab.remove_farside(&CLUSTERS)?;
    super::create_namespaces(lab)?;
    let extension = Extension::install(lab, false)?;
    extension.apply_secret(&kubeconfig(&extension.home.west, REMOTE_ACCESS)?)?;
    // Their work is the same for any client. The second copies Endpoints into slices, at its own pace.
    lab.stop(EAST, "kube-proxy")?;
    lab.stop(EAST, "kube-controller-manager")?;
    Ok(extension)
}

pub async fn measure(extension: Extension, services: usize, samples: usize) -> Result<()> {
    let (api, mut west) = (Api::of(EAST).await?, West::with_endpoints_roots(Api::of(WEST).await?));
    let admin = TcpListener::bind("127.0.0.1:0")?.local_addr()?.to_string();
    let east = East { extension, api: api.clone(), admin };
    west.create(services).await?;

    eprintln!("service-mirror: first sync of {SMALL} Services");
    let controller = east.start("leading")?;
    let small = east.first_sync(SMALL, async {}).await?;
    let template = Template::read(&api, OBJECTS_PER_SERVICE).await?;
    east.clear(controller).await?;

    eprintln!("service-mirror: first sync of {services} Services");
    let controller = east.start("leading")?;
    let mut during_sync = Ok(Duration::ZERO);
    let change = async {
        tokio::time::sleep(small / 2).await;
        during_sync = west.add_pod(services - 1, &api).await;
    };
    let large = east.first_sync(services, change).await?;

    eprintln!("service-mirror: single changes");
    let (mut added, mut created) = (Vec::new(), Vec::new());
    for service in 0..samples {
        added.push(west.add_pod(service, &api).await?);
        east.wait_until_quiet(Duration::from_millis(50)).await?;
        created.push(template.create_one(&api, service).await?);
    }
    let before = east.writes("")?;
    west.make_unready(0).await?;
    tokio::time::sleep(Duration::from_secs(2)).await;
    let for_readiness = east.writes("")? - before;
    tokio::time::sleep(REST).await;
    let at_rest = east.writes("")? - before - for_readiness;
    let resident = resident_mib(&controller)?;

    eprintln!("service-mirror: restart");
    controller.stop()?;
    let controller = east.start("connected")?;
    tokio::time::sleep(Duration::from_secs(5)).await;
    let (after_restart, resident) = (east.writes("")?, resident.max(resident_mib(&controller)?));
    controller.stop()?;
    let controller = east.start("connected")?;
    let change_after_restart = west.add_pod(services - 2, &api).await?;
    east.clear(controller).await?;

    let mut trials = Vec::new();
    for concurrency in CONCURRENCIES {
        trials.push((template.create(&api, SMALL, concurrency).await?, concurrency));
    }
    let (_, concurrency) = trials.into_iter().min().unwrap_or_default();
    let limit = template.create(&api, services, concurrency).await?;
    west.clear(services).await?;

    let (create, objects) = (percentile(&mut created, 50)?, services * OBJECTS_PER_SERVICE);
    println!(
        "| {services} Services of {PODS} pods, {objects} objects | measured | ratio | target | |"
    );
    println!("|---|---|---|---|---|");
    ratio(
        &format!("first sync, against a bare client ({concurrency} at once)"),
        large,
        limit,
        1.25,
    );
    let growth = large.div_duration_f64(small) * SMALL as f64 / services as f64;
    let both = format!("{large:.1?}; {small:.1?}");
    row(&format!("time per object, against that at {SMALL} Services"), &both, growth, 1.5);
    ratio("one pod added, p50, against one bare create", percentile(&mut added, 50)?, create, 6.0);
    ratio("one pod added, p99", percentile(&mut added, 99)?, create, 20.0);
    println!("| one pod added during the first sync | {:.0?} | | | |", during_sync?);
    println!("| one pod added as a new leader connects | {change_after_restart:.0?} | | | |");
    amount("writes for one pod's readiness change", for_readiness as f64, 2.0);
    amount(&format!("writes in {REST:?} at rest"), at_rest as f64, 0.0);
    amount("writes after a restart", after_restart as f64, 0.0);
    amount("controller, MiB resident", resident, 64.0);
    Ok(())
}

impl East {
    fn start(&self, logged: &str) -> Result<Controller> {
        let flags = ["-enable-headless-services", &format!("-metrics-addr={}", self.admin)];
        let controller = self.extension.start(&flags)?;
        controller.wait_for_log(logged)?;
        Ok(controller)
    }

    /// The time from making the Link, catalog and all, until the last object is created.
    async fn first_sync(
        &self,
        services: usize,
        meanwhile: impl Future<Output = ()>,
    ) -> Result<Duration> {
        let sizes = if services == SMALL { &["small"][..] } else { &["small", "large"] };
        let sizes = json!({"key": SIZE_LABEL, "operator": "In", "values": sizes});
        self.extension.apply_link(json!({"selector": {"matchExpressions": [sizes]}}))?;
        let (started, wanted) = (Instant::now(), services * OBJECTS_PER_SERVICE);
        let synced = async {
            until(|| Ok(self.writes("create\",result=\"ok")? >= wanted)).await?;
            anyhow::Ok(started.elapsed())
        };
        let time = tokio::join!(synced, meanwhile).0?;
        self.wait_until_quiet(Duration::from_secs(2)).await?;
        let mut found = 0;
        for (index, kind) in (0..NAMESPACES).flat_map(|i| [(i, "services"), (i, "endpoints")]) {
            found += self.api.list(&namespace(index), kind).await?.len();
        }
        ensure!(found >= wanted, "only {found} objects exist");
        Ok(time)
    }

    async fn clear(&self, controller: Controller) -> Result<()> {
        controller.stop()?;
        let Extension { home, cluster } = &self.extension;
        home.east.delete(&format!("links.multicluster.linkerd.io/{cluster}"))?;
        let delete = async |index| self.api.delete_all(&namespace(index), "services").await;
        for_each(NAMESPACES, NAMESPACES, delete).await
    }

    async fn wait_until_quiet(&self, pause: Duration) -> Result<()> {
        let mut before = None;
        while before.replace(self.writes("")?) != before {
            tokio::time::sleep(pause).await;
        }
        Ok(())
    }

    /// The writes whose labels contain `labels`. The Lease's are not counted.
    fn writes(&self, labels: &str) -> Result<usize> {
        let (mut socket, mut page) = (TcpStream::connect(&self.admin)?, String::new());
        socket.write_all(b"GET /metrics HTTP/1.0\r\n\r\n")?;
        socket.read_to_string(&mut page)?;
        let wanted =
            |line: &&str| line.starts_with("farside_api_writes_total") && line.contains(labels);
        page.lines()
            .filter(wanted)
            .map(|line| Ok(line.rsplit(' ').next().unwrap_or("").parse::<usize>()?))
            .sum()
    }
}

fn resident_mib(controller: &Controller) -> Result<f64> {
    let status = std::fs::read_to_string(format!("/proc/{}/status", controller.pid()))?;
    let kib =
        status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.trim().strip_suffix(" kB"));
    Ok(kib.context("no VmRSS")?.parse::<f64>()? / 1024.0)
}
