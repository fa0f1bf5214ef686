//! `farside check`: everything that a working cluster needs, each with its cause and remedy.
//!
//! The areas do not depend on each other, so one fault hides no other.

mod certificates;
mod exports;
pub(super) mod findings;
mod installation;
mod links;
mod rbac;
mod refusals;

use anyhow::ensure;
use clap::Args;
use jiff::Timestamp;

use self::findings::{Findings, Status};
use super::explain::count;
use super::survey::Survey;
use crate::cluster::{Cluster, ClusterArgs};
use crate::output::{self, OutputArgs};

#[derive(Args)]
#[command(after_help = "The exit status is 1 if a check fails; warnings do not change it.

Example:
  farside check --context east
  farside check --context east -o json")]
pub struct Check {
    #[command(flatten)]
    output: OutputArgs,
}

impl Check {
    pub async fn run(self, cluster: &ClusterArgs) -> anyhow::Result<()> {
        let cluster = cluster.connect().await?;
        let findings = examine(&cluster, &Survey::take(&cluster).await?).await;
        if self.output.is_json() {
            output::json(&findings.report())?;
        } else {
            output::print(&findings)?;
        }
        let failed = findings.count(Status::Failed);
        ensure!(failed == 0, "{} failed in {cluster}", count(failed, "check"));
        Ok(())
    }
}

async fn examine(cluster: &Cluster, survey: &Survey) -> Findings {
    let now = Timestamp::now();
    let mut findings = Findings::default();
    match &survey.installation {
        Some(installed) => {
            let areas = tokio::join!(
                installation::check(cluster, installed, &survey.leader),
                rbac::check(cluster),
                certificates::check(cluster, now),
                exports::check(cluster, now),
                refusals::check(cluster),
            );
            findings.extend(<[Findings; 5]>::from(areas));
        }
        None => findings.extend([installation::absent(cluster, survey)]),
    }
    findings.extend(survey.links.iter().map(|link| links::check(link, survey, now)));
    findings
}
