//! `tpuq logs`: the end of a run's output. It only reads.

use anyhow::{Context, Result, anyhow, bail};
use clap::Args;
use kube::ResourceExt;

use super::{
    Exit,
    cluster::{ClusterFlags, Connection, ObjectName, current_child, replicas},
    google::Google,
    output,
};
use crate::{
    api::{resource::QueuedResource, set::QueuedResourceSet, status::OutcomeReason},
    cloud::{Location, client::Client, http::Http},
};

#[derive(Args)]
pub struct Logs {
    /// qrset/NAME or qr/NAME
    #[arg(value_name = "KIND/NAME")]
    object: ObjectName,
    /// The replica of a set [default: each one that has a TPU or has failed]
    #[arg(long, value_name = "N")]
    replica: Option<u16>,
    /// The slice of a run that is going
    #[arg(long, default_value_t = 0, value_name = "N")]
    slice: usize,
    /// The worker of that slice
    #[arg(long, default_value_t = 0, value_name = "N")]
    worker: u16,
    #[command(flatten)]
    cluster: ClusterFlags,
    /// Call Google as this service account
    #[arg(long, env = "TPUQ_IMPERSONATE", value_name = "EMAIL")]
    impersonate: Option<String>,
    #[command(flatten)]
    google: Google,
}

impl Logs {
    pub async fn run(self) -> Result<Exit> {
        if let Err(error) = self.cluster.check(&self.object, self.replica) {
            return Ok(output::fail(&error, Exit::BadInput));
        }
        let cluster = self.cluster.connect().await?;
        let names = match &self.object {
            ObjectName::Resource(name) => vec![name.clone()],
            ObjectName::Set(name) => self.current_children(&cluster.get(name).await?)?,
        };
        let mut cloud = None;
        let mut exit = Exit::Done;
        let mut printed = false;
        for name in &names {
            match self.tail(&cluster, &mut cloud, name).await {
                Ok(Tail::Known(tail)) if tail.is_empty() => {
                    output::note(format_args!("{name}: no output has been reported"));
                    printed = true;
                }
                Ok(Tail::Known(tail)) => {
                    let heading = if names.len() > 1 { format!("==> {name} <==\n") } else { String::new() };
                    output::print(&format!("{heading}{}\n", tail.trim_end_matches('\n')))?;
                    printed = true;
                }
                Ok(Tail::None(why)) => output::note(format_args!("{name}: {why}")),
                Err(error) => exit = output::fail(&error, Exit::Failed),
            }
        }
        Ok(if printed { exit } else { Exit::Failed })
    }

    fn current_children(&self, set: &QueuedResourceSet) -> Result<Vec<String>> {
        if let Some(number) = self.replica {
            return Ok(vec![current_child(set, number)?]);
        }
        let with_output = replicas(set).iter().filter(|slot| {
            let has_failed = slot.last_outcome.as_ref().is_some_and(|it| it.reason == OutcomeReason::RunFailed);
            slot.node.is_some() || slot.winner.is_some() || (slot.stop.is_some() && has_failed)
        });
        let names: Vec<_> = with_output.filter_map(|slot| slot.current.clone()).collect();
        if names.is_empty() {
            bail!(
                "no script is running or has failed, and output is kept only of those; see `tpuq status qrset/{}`",
                set.name_any()
            );
        }
        Ok(names)
    }

    /// Google is connected to only if it is needed, so that the output of a failed run needs no credentials.
    async fn tail(&self, cluster: &Connection, cloud: &mut Option<Client<Http>>, name: &str) -> Result<Tail> {
        let object: QueuedResource = cluster.get(name).await?;
        let status = object.status.unwrap_or_default();
        if object.spec.run.is_none() {
            return Ok(Tail::None("it has no spec.run, and tpuq knows the output only of that".into()));
        }
        if let Some(tail) = status.run.and_then(|run| run.log_tail) {
            return Ok(Tail::Known(tail));
        }
        if let Some(outcome) = status.outcome {
            return Ok(Tail::None(format!(
                "it ended as {:?}; output is kept only when a script fails",
                outcome.reason
            )));
        }
        let Some(intent) = status.intent.filter(|_| !status.nodes.is_empty()) else {
            return Ok(Tail::None("it has no TPU yet".into()));
        };
        let slices = status.nodes.len();
        let node = status.nodes.get(self.slice).with_context(|| format!("{name} has {slices} slices; see --slice"))?;

        let impersonate = self.impersonate.as_deref().map(Into::into);
        let location = Location { project: intent.project, zone: intent.zone, impersonate };
        let cloud = match cloud {
            Some(cloud) => cloud,
            None => cloud.insert(Client(self.google.connect()?)),
        };
        let reports = cloud.reports(&location, &node.name).await;
        let reports = reports.map_err(|error| anyhow!("cannot read from {}: {}", node.name, error.advice_for_cli()))?;
        Ok(match reports.iter().find(|report| report.worker == self.worker) {
            Some(report) => Tail::Known(report.output()),
            None => Tail::None(format!("{} has no report from a worker {}", node.name, self.worker)),
        })
    }
}

enum Tail {
    Known(String),
    /// Why there is none.
    None(String),
}
