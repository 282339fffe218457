//! What is waited for, as it changes.

use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use kube::ResourceExt;

use super::{
    goal::{Awaitable, Goal, GoalState, Outlook},
    runs::{SweepJudge, starts_again},
    script::{outdated_digest, stored_digest},
};
use crate::{
    api::{run::Run, set::QueuedResourceSet},
    cli::{cluster::Connection, mirror::Mirror, runs::SweepWatch},
};

/// No watch shows that time has passed, or that a ConfigMap has changed.
const LOOK_AGAIN_AFTER: Duration = Duration::from_secs(10);

pub trait Followed {
    fn outlook(&mut self) -> Outlook;
    async fn changed(&mut self) -> Result<()>;
}

pub struct FollowedObject<K: Awaitable> {
    pub mirror: Mirror<K>,
    pub uid: Option<String>,
    pub goal: Goal,
}

impl<K: Awaitable> Followed for FollowedObject<K> {
    fn outlook(&mut self) -> Outlook {
        match self.mirror.objects().pop() {
            Some(object) if object.uid() == self.uid => object.outlook(self.goal),
            _ => Outlook::lost("It was deleted.".into()),
        }
    }

    async fn changed(&mut self) -> Result<()> {
        self.mirror.changed().await
    }
}

pub struct FollowedRun {
    pub run: FollowedObject<Run>,
    pub pool: Mirror<QueuedResourceSet>,
}

impl Followed for FollowedRun {
    fn outlook(&mut self) -> Outlook {
        let outlook = self.run.outlook();
        match (self.run.mirror.objects().pop(), self.pool.objects().pop()) {
            (Some(run), Some(set)) if run.uid() == self.run.uid && starts_again(&run, &set) => {
                Outlook { goal_state: GoalState::Open, summary: "It is about to start again.".into(), ..outlook }
            }
            _ => outlook,
        }
    }

    async fn changed(&mut self) -> Result<()> {
        tokio::select! {
            result = self.run.changed() => result,
            result = self.pool.changed() => result,
        }
    }
}

pub struct FollowedSweep<'a> {
    cluster: &'a Connection,
    watch: SweepWatch,
    judge: SweepJudge,
    /// No status with this digest of the script is believed.
    outdated_digest: Option<String>,
}

impl<'a> FollowedSweep<'a> {
    pub async fn load(cluster: &'a Connection, name: &str) -> Result<Self> {
        let watch = SweepWatch::load(cluster, name).await?;
        let first = watch.objects();
        let outdated_digest = outdated_digest(&cluster.kube, first.set.as_deref()).await;
        Ok(Self { cluster, watch, judge: SweepJudge::new(&first), outdated_digest })
    }
}

impl Followed for FollowedSweep<'_> {
    fn outlook(&mut self) -> Outlook {
        let sweep = self.watch.objects();
        let outlook = self.judge.outlook(&sweep, Timestamp::now());
        if self.outdated_digest.is_some()
            && self.outdated_digest.as_ref() == sweep.set.as_deref().and_then(stored_digest)
        {
            let summary = "The operator has not read the edited script yet.".into();
            return Outlook { goal_state: GoalState::Open, summary, ..outlook };
        }
        outlook
    }

    async fn changed(&mut self) -> Result<()> {
        if let Ok(result) = tokio::time::timeout(LOOK_AGAIN_AFTER, self.watch.changed()).await {
            return result;
        }
        // The edit may have been undone.
        if self.outdated_digest.is_some() {
            self.outdated_digest = outdated_digest(&self.cluster.kube, self.watch.objects().set.as_deref()).await;
        }
        Ok(())
    }
}
