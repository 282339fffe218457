//! A sweep and the bucket: the numbers of its entries, and whether its code is there.

use jiff::Timestamp;
use kube::ResourceExt;

use super::shell::PoolEnvironment;
use crate::{
    api::{pool::PoolObstacle, reason::Reason, set::QueuedResourceSet, time::after},
    bucket::{
        StorageError, Store, missing_code,
        records::{Subject, SweepRecord},
    },
    run::sources::NO_BUCKET,
    sweep::Numbers,
};

/// For one generation of the spec, in which the numbers do not change.
#[derive(Default)]
pub struct BucketMemory {
    recalled: Option<Result<Option<SweepRecord>, StorageError>>,
    has_code: bool,
    /// Why not, and when it was looked for.
    code_obstacle: Option<(PoolObstacle, Timestamp)>,
    saved: Option<Result<(), StorageError>>,
}

impl BucketMemory {
    pub fn numbers(&self) -> Numbers<'_> {
        match &self.recalled {
            None => Numbers::InStatus,
            Some(Err(_)) => Numbers::Unread,
            Some(Ok(record)) => Numbers::Recalled(record.as_ref()),
        }
    }

    /// Why no run can start.
    pub fn obstacle(&self) -> Option<PoolObstacle> {
        match &self.recalled {
            Some(Err(error)) => Some(obstacle("The numbers of its entries cannot be read.", error)),
            _ => self.code_obstacle.as_ref().map(|(obstacle, _)| obstacle.clone()),
        }
    }

    pub fn has_failed_to_read(&self) -> bool {
        self.obstacle().is_some_and(|it| !matches!(it.reason, Reason::MissingSource | Reason::NoBucket))
    }

    pub fn unsaved(&self) -> Option<PoolObstacle> {
        Some(obstacle("The numbers of its entries are not in the bucket yet.", self.saved.as_ref()?.as_ref().err()?))
    }

    pub fn has_to_try_again(&self) -> bool {
        self.obstacle().is_some() || self.unsaved().is_some()
    }
}

fn obstacle(meaning: &str, error: &StorageError) -> PoolObstacle {
    PoolObstacle { reason: error.reason(), message: format!("{meaning} {error}") }
}

/// Before the set decides.
pub async fn read(environment: &impl PoolEnvironment, set: &QueuedResourceSet, memory: &mut BucketMemory) {
    let (policy, now, namespace) = (environment.policy(), environment.now(), set.namespace().unwrap_or_default());
    let Some(script) = &set.spec.template.spec.run else { return };
    let Some(bucket) = policy.bucket_of_set(set) else {
        let obstacle = PoolObstacle { reason: Reason::NoBucket, message: NO_BUCKET.into() };
        memory.code_obstacle = script.code.is_some().then_some((obstacle, now));
        return;
    };
    let store = Store::new(environment, &namespace, policy, now);
    let stored = set.status.as_ref().and_then(|status| status.sweep.as_ref());
    if stored.is_some_and(|stored| !stored.awaits_numbers) {
        memory.recalled = None;
    } else if follows_a_deleted_namesake(environment, set) {
        memory.recalled = Some(Ok(None));
    } else if !matches!(memory.recalled, Some(Ok(_))) {
        let url = bucket.sweep_record(&namespace, &policy.installation, &set.name_any());
        let subject = Subject::of(set, &policy.installation);
        let read = store.read_record::<SweepRecord>(&url).await;
        memory.recalled = Some(read.map(|record| record.filter(|record| record.subject == subject)));
    }

    let is_due = memory.code_obstacle.as_ref().is_none_or(|(_, time)| after(*time, policy.poll_interval) <= now);
    if let Some(code) = script.code.as_ref().filter(|_| is_due && !memory.has_code) {
        let archive = bucket.code(&namespace, &code.sha256);
        let obstacle = match store.has_code(&archive).await {
            Ok(true) => None,
            Ok(false) => Some(PoolObstacle { reason: Reason::MissingSource, message: missing_code(&archive) }),
            Err(error) => Some(obstacle("Its code cannot be looked for.", &error)),
        };
        memory.has_code = obstacle.is_none();
        memory.code_obstacle = obstacle.map(|obstacle| (obstacle, now));
    }
}

/// Whether Runs are left of an earlier set of this name, whose numbers its deletion has forgotten.
fn follows_a_deleted_namesake(environment: &impl PoolEnvironment, set: &QueuedResourceSet) -> bool {
    environment.runs().of_pool(&set.namespace().unwrap_or_default(), &set.name_any()).iter().any(|run| {
        let record = run.status.as_ref().and_then(|status| status.record.as_ref());
        let was_deleted_here = record.is_some_and(|it| !it.retained && Some(&it.run_uid) == run.metadata.uid.as_ref());
        was_deleted_here && run.owner_references().iter().any(|owner| Some(&owner.uid) != set.metadata.uid.as_ref())
    })
}

/// Once the set's status is stored.
pub async fn save(environment: &impl PoolEnvironment, set: &QueuedResourceSet, memory: &mut BucketMemory) {
    let (policy, namespace) = (environment.policy(), set.namespace().unwrap_or_default());
    let sweep = set.status.as_ref().and_then(|status| status.sweep.as_ref()).filter(|sweep| !sweep.awaits_numbers);
    let Some((sweep, bucket)) = sweep.zip(policy.bucket_of_set(set)) else { return };
    if set.spec.has_run() && !matches!(memory.saved, Some(Ok(()))) {
        let url = bucket.sweep_record(&namespace, &policy.installation, &set.name_any());
        let record = SweepRecord::of(Subject::of(set, &policy.installation), sweep);
        let store = Store::new(environment, &namespace, policy, environment.now());
        memory.saved = Some(store.write_record(&url, &record).await);
    }
}

/// Whether a Run of a set that is deleted under `Retain` has yet to note that its record stays.
pub fn awaits_retention(environment: &impl PoolEnvironment, set: &QueuedResourceSet) -> bool {
    let runs = environment.runs().of_pool(&set.namespace().unwrap_or_default(), &set.name_any());
    let is_served = set.spec.retains() && set.spec.has_run() && environment.policy().bucket_of_set(set).is_some();
    is_served
        && runs.iter().any(|run| {
            let status = run.status.as_ref().filter(|status| status.unreadable.is_none());
            run.spec.entry.is_some()
                && run.owner_references().iter().any(|owner| Some(&owner.uid) == set.metadata.uid.as_ref())
                && status.and_then(|status| status.record.as_ref()).is_some_and(|record| !record.retained)
        })
}
