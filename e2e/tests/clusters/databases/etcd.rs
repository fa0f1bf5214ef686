use std::collections::BTreeSet;
use std::thread;

use farside_e2e::{
    CLUSTERS, Cmd, Context, Lab, Result, Space, each, ensure, eventually, eventually_eq, exclusive,
};
use parking_lot::Mutex;

use super::{certificate, keep_original_name, load_image, manifest, run_ordinals};

const SKIP_ADDRESS_CHECK: &str = "- --experimental-peer-skip-client-san-verification";

#[test]
fn three_clusters_form_one_etcd_and_lose_no_write_to_a_cut() -> Result<()> {
    exclusive(|lab| {
        load_image("etcd", &CLUSTERS)?;
        let ns = lab.namespace_in("etcd", &CLUSTERS)?;
        let spaces = [&ns.east, &ns.west, &ns.north];
        let members = [0, 1, 2].map(|ordinal| Member::new(spaces[ordinal], ordinal));
        let tls = certificate(&format!("*.etcd.{ns}.svc"))?;
        each(spaces, |space| {
            let create = space.kubectl(&["create", "secret", "generic", "etcd-tls", "--from-file"]);
            create.arg(tls.path()).run()?;
            space.cluster.peers().try_for_each(|peer| keep_original_name(lab, space, peer, "etcd"))
        })?;

        peers_are_rejected_without_the_setting(&members[..2])?;
        each(&members, |member| member.start(&manifest("etcd/etcd.yaml")?))?;
        each(&members, |member| eventually("etcd has formed", || member.put()))?;

        let writing = Mutex::new(());
        thread::scope(|scope| {
            let _until_done = writing.lock();
            for member in &members {
                scope.spawn(|| {
                    while writing.is_locked() {
                        member.put().ok();
                    }
                });
            }
            cut_off_the_leader_and_heal(lab, &members)
        })?;

        let writes = members.iter().flat_map(|member| member.writes.lock().clone());
        let acknowledged: BTreeSet<_> = writes.flatten().collect();
        for member in &members {
            let url = format!("--endpoints=http://{}.etcd.{ns}.svc:2379", member.pod);
            eventually(&format!("{} has every acknowledged write", member.pod), || {
                // From east, and from that member's own copy.
                let get = [&url, "get", "--prefix", "etcd-", "--keys-only", "--consistency=s"];
                let stored = members[0].etcdctl(&get).run()?.lines().map(String::from).collect();
                let lost: Vec<_> = acknowledged.difference(&stored).collect();
                ensure!(lost.is_empty(), "it lacks {lost:?}");
                Ok(())
            })?;
        }
        eprintln!("etcd kept all {} acknowledged writes", acknowledged.len());
        Ok(())
    })
}

fn peers_are_rejected_without_the_setting(members: &[Member]) -> Result<()> {
    let strict = manifest("etcd/etcd.yaml")?.replace(SKIP_ADDRESS_CHECK, "");
    each(members, |member| member.start(&strict))?;
    eventually("etcd rejects a peer for its address", || {
        let log = members[0].space.logs(&members[0].pod)?;
        ensure!(log.contains("does not match any of DNSNames"), "its log is {log}");
        Ok(())
    })?;
    each(members, |member| {
        member.space.scale("statefulset/etcd", 0)?;
        let hurry = ["delete", "pods", "--all", "--grace-period=1", "--wait=false"];
        member.space.kubectl(&hurry).output()?;
        eventually_eq("the member is gone", 0, || Ok(member.space.list("pods", "")?.len()))
    })
    .map(drop)
}

fn cut_off_the_leader_and_heal(lab: &Lab, members: &[Member]) -> Result<()> {
    each(members, Member::takes_writes)?;
    let leader = eventually("one member leads", || {
        members.iter().find(|member| member.leads().unwrap_or(false)).context("none does")
    })?;
    let cluster = leader.space.cluster;

    cluster.peers().try_for_each(|peer| lab.cut(cluster, peer))?;
    // One write may be under way already.
    let first_in_the_cut = leader.writes.lock().len() + 1;
    each(members.iter().filter(|member| member.pod != leader.pod), Member::takes_writes)?;
    let in_the_cut = eventually("the member that is cut off is tried", || {
        let tried: Vec<_> = leader.writes.lock().iter().skip(first_in_the_cut).cloned().collect();
        ensure!(tried.len() >= 3, "only {} writes so far", tried.len());
        Ok(tried)
    })?;
    ensure!(in_the_cut.iter().all(Option::is_none), "a minority acknowledged {in_the_cut:?}");

    cluster.peers().try_for_each(|peer| lab.heal(cluster, peer))?;
    each(members, Member::takes_writes).map(drop)
}

struct Member<'a> {
    space: &'a Space,
    ordinal: usize,
    pod: String,
    /// Every write tried at this member: its key if it was acknowledged.
    writes: Mutex<Vec<Option<String>>>,
}

impl<'a> Member<'a> {
    fn new(space: &'a Space, ordinal: usize) -> Self {
        Self { space, ordinal, pod: format!("etcd-{ordinal}"), writes: Mutex::default() }
    }

    fn start(&self, manifest: &str) -> Result<()> {
        self.space.apply(manifest)?;
        run_ordinals(self.space, "etcd", self.ordinal, 1)
    }

    fn put(&self) -> Result<()> {
        let key = format!("{}/{}", self.pod, self.writes.lock().len());
        let outcome = self.etcdctl(&["put", &key, "written"]).run();
        self.writes.lock().push(outcome.is_ok().then_some(key));
        outcome.map(drop)
    }

    fn takes_writes(&self) -> Result<()> {
        let before = self.writes.lock().len();
        eventually(&format!("{} acknowledges writes", self.pod), || {
            let acknowledged = self.writes.lock().iter().skip(before).flatten().count();
            ensure!(acknowledged >= 10, "only {acknowledged} so far");
            Ok(())
        })
    }

    fn leads(&self) -> Result<bool> {
        let answers = self.etcdctl(&["endpoint", "status", "--write-out=json"]).json()?;
        let status = &answers[0]["Status"];
        Ok(status["leader"] == status["header"]["member_id"])
    }

    fn etcdctl(&self, args: &[&str]) -> Cmd {
        self.space.exec(&self.pod, &["etcdctl", "--command-timeout=3s"]).args(args)
    }
}
