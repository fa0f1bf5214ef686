//! The walkthrough, from bare clusters to each pod answering by its own name, and back.

use farside_e2e::walkthrough::Walkthrough;
use farside_e2e::{EAST, Result, WEST, eventually_eq, exclusive_clusters, farside_image};

#[test]
fn each_pod_answers_to_its_own_name_from_the_other_cluster() -> Result<()> {
    exclusive_clusters(|lab| {
        let image = farside_image()?;
        let walkthrough = Walkthrough { east: "east", west: "west", image: &image, in_lab: true };
        lab.remove_farside(&[EAST, WEST])?;

        walkthrough.run()?;
        walkthrough.check_clusters_are_free()?;
        WEST.kubectl(&["annotate", "namespace/farside", "farside.dev/walkthrough-"]).run()?;
        let refusal = walkthrough.check_clusters_are_free().unwrap_err().to_string();
        assert!(refusal.contains("already installed in west"), "{refusal}");

        walkthrough.clean_up()?;
        eventually_eq("the mirrors are gone", "service/kubernetes\n", || {
            EAST.kubectl(&["get", "services", "-o", "name"]).run()
        })?;
        walkthrough.check_clusters_are_free()
    })
}
