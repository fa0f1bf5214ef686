use std::collections::{BTreeMap, BTreeSet};

use farside_e2e::{EAST, Result, Space, WEST, bail, ensure, eventually, eventually_eq, shared};

use super::{example, keep_original_name, load_image, manifest, run_ordinals};

#[test]
fn a_driver_follows_a_step_down_and_the_set_moves_clusters_under_writes() -> Result<()> {
    shared(|lab| {
        load_image("mongodb", &[EAST, WEST])?;
        let ns = lab.namespace("mongodb")?;
        ns.west.apply(manifest("mongodb/mongo.yaml")?)?;
        run_ordinals(&ns.west, "mongo", 0, 3)?;
        keep_original_name(lab, &ns.east, WEST, "mongo")?;
        let mut client = Client::start(&ns.east)?;

        eventually("the set is initiated from east", || {
            client
                .run(&["initiate", "mongo-0", "mongo-1", "mongo-2"])
                .or_else(|_| client.run(&["members"]))
        })?;
        let first = client.next_write()?;
        eventually("the driver writes to another primary", || {
            if client.members()?.get(&first).is_some_and(|state| state == "PRIMARY") {
                client.run(&["step-down"])?;
            }
            ensure!(client.next_write()? != first, "{first} still takes the writes");
            Ok(())
        })?;

        // East's own Service goes over the one that farside made under that name.
        keep_original_name(lab, &ns.west, EAST, "mongo")?;
        ns.east.apply(manifest("mongodb/mongo.yaml")?)?;
        for moved in 1..=3 {
            run_ordinals(&ns.east, "mongo", 3, moved)?;
            client.replace(&format!("mongo-{}", 3 - moved), &format!("mongo-{}", 2 + moved))?;
            run_ordinals(&ns.west, "mongo", 0, 3 - moved)?;
            client.next_write()?;
        }
        eventually_eq("west has no member", 0, || Ok(ns.west.list("pods", "app=mongo")?.len()))?;
        let members: Vec<_> = client.members()?.into_keys().collect();
        assert_eq!(members, ["mongo-3", "mongo-4", "mongo-5"]);
        assert!(members.contains(&client.next_write()?));

        let acknowledged = client.acknowledged()?;
        let stored = eventually("a majority read", || client.run(&["read"]))?;
        let stored: BTreeSet<_> = stored.lines().collect();
        let lost: Vec<_> = acknowledged.iter().filter(|(n, _)| !stored.contains(&**n)).collect();
        assert!(lost.is_empty(), "acknowledged writes are lost: {lost:?}");
        eprintln!("MongoDB kept all {} acknowledged writes", acknowledged.len());
        Ok(())
    })
}

/// The pod that writes without pause, and runs the other commands of `client.py` when asked.
struct Client<'a> {
    space: &'a Space,
    /// For those commands. The writer keeps its first one.
    seed: String,
}

impl<'a> Client<'a> {
    fn start(space: &'a Space) -> Result<Self> {
        let create = space.kubectl(&["create", "configmap", "mongo-client", "--from-file"]);
        create.arg(example("mongodb/client.py")).run()?;
        space.apply(manifest("mongodb/client.yaml")?)?;
        space.wait_ready("pod/mongo-client")?;
        Ok(Self { space, seed: "mongo-0".into() })
    }

    fn replace(&mut self, old: &str, new: &str) -> Result<()> {
        self.space.wait_ready(&format!("pod/{new}"))?;
        eventually(&format!("{new} is added"), || self.run(&["add", new]))?;
        eventually(&format!("{new} has caught up"), || match self.members()?.get(new) {
            Some(state) if state == "SECONDARY" || state == "PRIMARY" => Ok(()),
            state => bail!("its state is {state:?}"),
        })?;
        self.seed = new.into();
        eventually(&format!("{old} is removed"), || {
            if self.members()?.get(old).is_some_and(|state| state == "PRIMARY") {
                self.run(&["step-down"])?;
            }
            self.run(&["remove", old]).map(drop)
        })
    }

    /// Waits for one more acknowledged write, and names the primary that took it.
    fn next_write(&self) -> Result<String> {
        let before = self.acknowledged()?.len();
        eventually("another write is acknowledged", || {
            match self.acknowledged()?.split_off(before).pop() {
                Some((_, primary)) if primary != "unknown" => Ok(primary),
                _ => bail!("the log ends in {:?}", self.space.logs("mongo-client")?.lines().last()),
            }
        })
    }

    /// Each write's number and primary.
    fn acknowledged(&self) -> Result<Vec<(String, String)>> {
        let log = self.space.logs("mongo-client")?;
        let writes =
            log.lines().filter_map(|l| l.strip_prefix("acknowledged ")?.split_once(" by "));
        Ok(writes.map(|(number, primary)| (number.into(), primary.into())).collect())
    }

    /// Each pod's state.
    fn members(&self) -> Result<BTreeMap<String, String>> {
        let listing = self.run(&["members"])?;
        let members = listing.lines().filter_map(|line| line.split_once(' '));
        Ok(members.map(|(pod, state)| (pod.into(), state.into())).collect())
    }

    fn run(&self, args: &[&str]) -> Result<String> {
        let seed = format!("SEED={}", self.seed);
        self.space.exec("mongo-client", &["env", &seed, "python", "client.py"]).args(args).run()
    }
}
