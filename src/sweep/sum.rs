//! How a sweep's runs stand, in numbers and in words.

use kube::ResourceExt;

use crate::api::{
    as_argument, pool::PoolObstacle, reason::Reason, run::Run, set::QueuedResourceSet, set_status::SetStatus,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub total: usize,
    pub pending: usize,
    pub running: usize,
    pub succeeded: usize,
    /// With those that were cancelled.
    pub failed: usize,
    pub cancelled: usize,
    /// Of those that have succeeded.
    pub earlier_script: usize,
}

impl Counts {
    pub fn stored(status: &SetStatus) -> Option<Self> {
        let (sweep, pool) = (status.sweep.as_ref()?, status.pool.as_ref()?);
        let count = |stored: i32| usize::try_from(stored).ok();
        Some(Self {
            total: sweep.entries.len(),
            pending: count(pool.pending)?,
            running: count(pool.running)?,
            succeeded: count(status.succeeded?)?,
            failed: count(status.failed?)?,
            cancelled: count(sweep.cancelled)?,
            earlier_script: count(sweep.earlier_script)?,
        })
    }

    pub fn store(self, status: &mut SetStatus) {
        let count = |count: usize| i32::try_from(count).unwrap_or(i32::MAX);
        let outdated = status.replicas.unwrap_or_default() - status.updated_replicas.unwrap_or_default();
        status.replicas = Some(count(self.total));
        status.updated_replicas = Some((count(self.total) - outdated).max(0));
        (status.succeeded, status.failed) = (Some(count(self.succeeded)), Some(count(self.failed)));
        let sweep = status.sweep.get_or_insert_default();
        (sweep.cancelled, sweep.earlier_script) = (count(self.cancelled), count(self.earlier_script));
        let pool = status.pool.get_or_insert_default();
        (pool.pending, pool.running) = (count(self.pending), count(self.running));
    }

    /// Whether `maxFailures` keeps the pending runs from starting.
    pub fn has_failed_too_often(self, set: &QueuedResourceSet) -> bool {
        let limit = set.spec.max_failures.and_then(|limit| usize::try_from(limit).ok());
        self.pending > 0 && limit.is_some_and(|limit| self.failed - self.cancelled >= limit)
    }

    pub fn is_finished(self, set: &QueuedResourceSet) -> bool {
        self.running == 0 && (self.pending == 0 || self.has_failed_too_often(set))
    }

    pub fn describe(self) -> String {
        let Self { total, succeeded, running, cancelled, earlier_script, .. } = self;
        let failed = self.failed - cancelled;
        let cancelled = if cancelled > 0 { format!(", {cancelled} cancelled") } else { String::new() };
        let earlier = if earlier_script > 0 {
            format!(" {earlier_script} succeeded with an earlier script.")
        } else {
            String::new()
        };
        format!("Runs: {succeeded} of {total} succeeded, {failed} failed{cancelled}, {running} running.{earlier}")
    }

    /// Why the sweep will not be complete without a person.
    pub fn problem(self, set: &QueuedResourceSet, first_failure: Option<&Run>) -> Option<PoolObstacle> {
        if let Some(run) = first_failure.filter(|_| self.failed > 0) {
            let why = run.status.as_ref().and_then(|status| status.message.as_deref()).unwrap_or_default();
            let what = format!("Run {} ({}): {why}", run.number().unwrap_or_default(), run.name_any());
            return Some(if self.has_failed_too_often(set) {
                PoolObstacle {
                    reason: Reason::MaxFailures,
                    message: format!("{} {what}", too_many_failures(set).message),
                }
            } else if self.failed == self.cancelled {
                PoolObstacle { reason: Reason::Cancelled, message: what }
            } else {
                PoolObstacle { reason: Reason::RunFailed, message: what }
            });
        }
        (self.total > 0 && self.earlier_script == self.total).then(|| PoolObstacle {
            reason: Reason::EarlierScript,
            message: format!(
                "No run has had the present script. To run them all again, use `tpuq retry --all {}`, or \
                 give the set a new name.",
                as_argument("sweep", set)
            ),
        })
    }
}

pub fn too_many_failures(set: &QueuedResourceSet) -> PoolObstacle {
    let message = format!(
        "No more runs start, because maxFailures is reached. To go on, edit the script, raise maxFailures, or use `tpuq \
         retry {}`.",
        as_argument("sweep", set)
    );
    PoolObstacle { reason: Reason::MaxFailures, message }
}
