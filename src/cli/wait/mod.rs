//! `tpuq wait`: ends as soon as an object has reached a goal, or no longer can.

mod followed;
mod goal;
mod runs;
mod script;

use std::time::Duration;

use anyhow::{Result, anyhow};
use clap::Args;
use kube::ResourceExt;

use self::{
    followed::{Followed, FollowedObject, FollowedRun, FollowedSweep},
    goal::{Awaitable, Goal, GoalState, Outlook},
};
use super::{
    Exit,
    cluster::{ClusterFlags, Connection, ObjectName},
    liveness,
    mirror::{Mirror, named},
    output,
    progress::ProgressReport,
};
use crate::api::{resource::QueuedResource, run::Run, set::QueuedResourceSet, time::DurationSpec};

#[derive(Args)]
pub struct WaitFor {
    /// run/NAME, sweep/NAME, qrset/NAME or qr/NAME
    #[arg(value_name = "KIND/NAME")]
    object: ObjectName,
    /// What to wait for [default: finished if it is or has a run, and otherwise ready]
    #[arg(long = "for", value_name = "GOAL")]
    goal: Option<Goal>,
    /// Give up after this long, such as 90s or 2d [default: never]
    #[arg(long, value_name = "DURATION")]
    timeout: Option<DurationSpec>,
    #[command(flatten)]
    cluster: ClusterFlags,
}

impl WaitFor {
    pub async fn run(self) -> Result<Exit> {
        if let Err(error) = self.cluster.check(&self.object, None) {
            return Ok(output::fail(&error, Exit::BadInput));
        }
        let may_finish = self.goal.is_none_or(|goal| goal == Goal::Finished);
        if !may_finish && matches!(self.object, ObjectName::Run(_) | ObjectName::Sweep(_)) {
            return Ok(output::fail(&anyhow!("{} can only be finished; leave --for out", self.object), Exit::BadInput));
        }
        let cluster = self.cluster.connect().await?;
        liveness::keep_watch(&cluster).await;
        match &self.object {
            ObjectName::Resource(name) => self.wait_for::<QueuedResource>(&cluster, name).await,
            ObjectName::Run(name) => self.wait_for_run(&cluster, name).await,
            ObjectName::Sweep(name) => self.wait_for_sweep(&cluster, name).await,
            ObjectName::Set(name) => {
                let spec = cluster.get::<QueuedResourceSet>(name).await?.spec;
                if spec.has_run() && may_finish {
                    self.wait_for_sweep(&cluster, name).await
                } else if spec.pool.is_some() && self.goal == Some(Goal::Finished) {
                    let error =
                        anyhow!("qrset/{name} is a pool, which never finishes; wait for a run/NAME or sweep/NAME");
                    Ok(output::fail(&error, Exit::GoalLost))
                } else {
                    self.wait_for::<QueuedResourceSet>(&cluster, name).await
                }
            }
        }
    }

    async fn wait_for<K: Awaitable>(&self, cluster: &Connection, name: &str) -> Result<Exit> {
        let mirror = Mirror::<K>::load(cluster.kube.api(&cluster.namespace), named(name)).await?;
        let first = mirror.objects().pop().ok_or_else(|| cluster.not_found::<K>(name))?;
        let goal = self.goal.unwrap_or(if first.has_run() { Goal::Finished } else { Goal::Ready });
        self.follow(FollowedObject { mirror, uid: first.uid(), goal }, goal).await
    }

    async fn wait_for_run(&self, cluster: &Connection, name: &str) -> Result<Exit> {
        let mirror = Mirror::<Run>::load(cluster.kube.api(&cluster.namespace), named(name)).await?;
        let first = mirror.objects().pop().ok_or_else(|| cluster.not_found::<Run>(name))?;
        let pool = Mirror::load(cluster.kube.api(&cluster.namespace), named(first.pool())).await?;
        let run = FollowedObject { mirror, uid: first.uid(), goal: Goal::Finished };
        self.follow(FollowedRun { run, pool }, Goal::Finished).await
    }

    async fn wait_for_sweep(&self, cluster: &Connection, name: &str) -> Result<Exit> {
        self.follow(FollowedSweep::load(cluster, name).await?, Goal::Finished).await
    }

    async fn follow(&self, mut followed: impl Followed, goal: Goal) -> Result<Exit> {
        let timeout = self.timeout.as_ref().map_or(Duration::MAX, |timeout| timeout.get().unsigned_abs());
        let mut progress = ProgressReport::new()?;

        let follow = async {
            loop {
                let Outlook { goal_state, summary, counts } = followed.outlook();
                if goal_state != GoalState::Open {
                    return (goal_state, summary);
                }
                progress.show(&summary, counts);
                while let Err(error) = followed.changed().await {
                    progress.show(&format!("{error}. Trying again."), None);
                }
            }
        };
        let ending = tokio::time::timeout(timeout, follow).await;
        progress.clear();

        let object = &self.object;
        let (exit, error) = match ending {
            Ok((GoalState::Reached, summary)) => {
                output::print(&format!("{object} is {goal}. {summary}\n"))?;
                return Ok(Exit::Done);
            }
            Ok((_, summary)) => (Exit::GoalLost, format!("{object} {}. {summary}", goal.when_lost())),
            Err(_) => (Exit::TimedOut, format!("{object} was not {goal} within --timeout. {}", progress.last)),
        };
        Ok(output::fail(&anyhow::Error::msg(error), exit))
    }
}
