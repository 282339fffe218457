//! What a pool or a sweep has to come to, once all faults have stopped.

use std::sync::Arc;

use base64::{Engine, prelude::BASE64_STANDARD};
use kube::ResourceExt;

use super::{api::path, once::entries, set_oracle::slots, world::World};
use crate::{
    api::{
        RETRY_ANNOTATION, conditions::STALLED, is_deleting, pool::FaultKind, run::Run, run_status::RunPhase,
        set::QueuedResourceSet, set_status::SetPhase,
    },
    emulator::state::ResourceName,
    set::child::Child,
};

impl World {
    pub fn runs_of(&self, set: &QueuedResourceSet) -> Vec<Arc<Run>> {
        let mut runs = self.all::<Run>();
        runs.retain(|run| run.namespace() == set.namespace() && run.pool() == set.name_any());
        runs.retain(|run| run.spec.entry.is_some() == set.spec.has_run());
        runs
    }

    /// Every Run has finished, or says why it cannot. No TPU that an object holds runs anything, or has a Secret.
    pub fn unsettled_work(&self) -> Option<String> {
        let is_settled = |run: &Run| {
            let Some(status) = run.status.as_ref().filter(|it| it.observed_generation == run.metadata.generation)
            else {
                return false;
            };
            let pool = self.pool_of(run).filter(|set| set.spec.has_run() == run.spec.entry.is_some());
            let is_held_up = || {
                let is_refused = self.api.borrow().refusal.is_some();
                is_refused
                    || (status.conditions.get(STALLED).is_some() && pool.is_none_or(|set| self.starts_nothing(&set)))
            };
            let has_come_to_rest = match status.phase {
                Some(RunPhase::Pending) => !run.is_cancelled() && is_held_up(),
                Some(RunPhase::Running) | None => false,
                Some(_) => run.spec.ttl_after_finished.is_none() && status.kept_until.is_none(),
            };
            has_come_to_rest && !is_deleting(run) && run.open_attempt().is_none()
        };
        if let Some(run) = self.all::<Run>().iter().find(|run| !is_settled(run)) {
            return Some(format!("{} is {:?}", path(&**run), run.status.as_ref().map(|it| (it.phase, &it.message))));
        }
        let running = self.scripts(|_, record| record.end.is_none());
        // An object that runs nothing may patch no node.
        let is_managed = |request: &ResourceName| self.holder_of(request).is_some_and(|it| it.spec.has_agent());
        if let Some((_, record)) = running.iter().find(|(_, record)| is_managed(&record.request)) {
            return Some(format!("{} still runs on {}", record.task, record.request));
        }
        let (cloud, secret) = (self.cloud.borrow(), BASE64_STANDARD.encode("a token"));
        let mut held = cloud.requests.iter().filter(|(name, _)| is_managed(name));
        let (name, _) = held.find(|(_, request)| {
            request.nodes.iter().any(|node| request.node_metadata(node).to_string().contains(&secret))
        })?;
        Some(format!("a Secret is left in the metadata of {name}"))
    }

    /// Whether the set really needs a person before it can start a Run.
    fn starts_nothing(&self, set: &QueuedResourceSet) -> bool {
        let (spec, runs) = (&set.spec, self.runs_of(set));
        let has_a_setup = spec.pool.as_ref().is_some_and(|pool| pool.setup.is_some());
        let failed_setups = self.scripts(|_, it| it.task == "setup" && it.exit_codes.iter().any(|code| *code != 0));
        let failures = runs.iter().filter(|run| run.is_finished() && run.phase() != Some(RunPhase::Succeeded)).count();
        spec.is_suspended()
            || spec.most_tpus() == 0
            || spec.active_until.is_some()
            || (has_a_setup && failed_setups.len() >= 2)
            || spec.max_failures.is_some_and(|most| failures >= most.try_into().unwrap())
            || (!slots(set).is_empty() && slots(set).iter().all(|slot| slot.stop.is_some()))
    }

    /// It holds just the TPUs that `minReplicas` asks for, and its status sums up its Runs.
    pub fn is_pool_settled(&self, set: &QueuedResourceSet) -> bool {
        let (Some(status), runs) = (&set.status, self.runs_of(set)) else { return false };
        if self.api.borrow().refusal.is_some() {
            return true;
        }
        let count = |test: fn(&Run) -> bool| i32::try_from(runs.iter().filter(|run| test(run)).count()).unwrap();
        let pending = count(|run| !run.is_finished());
        let failed = count(|run| run.is_finished() && run.phase() != Some(RunPhase::Succeeded));
        let total = i32::try_from(entries(set).values().sum::<usize>()).unwrap();
        let is_summed = !set.spec.has_run()
            || (status.failed.unwrap_or_default(), status.succeeded.unwrap_or_default())
                == (failed, total - pending - failed);
        let has_finished = set.spec.has_run() && pending == 0;
        let shows_its_end = !has_finished
            || matches!(status.phase, Some(SetPhase::Completed | SetPhase::Degraded | SetPhase::Suspended));

        let failures = count(|run| run.phase() == Some(RunPhase::Failed));
        let is_over = has_finished || set.spec.max_failures.is_some_and(|most| failures >= most);
        let least = set.spec.pool.as_ref().and_then(|pool| pool.min_replicas).filter(|_| !is_over);
        let least = usize::try_from(least.unwrap_or_default()).unwrap().min(set.spec.most_tpus());
        let children: Vec<_> = self.children_of(&path(set)).iter().filter_map(|it| Child::of(it)).collect();
        let held = children.iter().filter(|child| child.may_hold_a_request()).count();
        let has_stopped = slots(set).iter().any(|slot| slot.stop.is_some());
        let holds_enough = held == least || (held < least && (has_stopped || self.starts_nothing(set)));
        is_summed
            && shows_its_end
            && holds_enough
            && status.pool.as_ref().is_some_and(|it| (it.pending, it.running) == (pending, 0))
    }

    /// A person mends what would keep the pool from ever coming to rest.
    pub fn answer_the_pool(&self, set: &QueuedResourceSet) {
        // A pool goes on buying TPUs that do not last for their boot, its setup and a script.
        if set.spec.template.spec.request.run_duration.is_some() {
            self.log(|| format!("user: take the runDuration out of {}", path(set)));
            return self.edit(set, |set| set.spec.template.spec.request.run_duration = None);
        }
        let fault = set.status.as_ref().and_then(|status| status.pool.as_ref()?.fault.as_ref());
        if fault.is_some_and(|fault| fault.kind != FaultKind::SetupFailed) {
            self.log(|| format!("user: retry {}", path(set)));
            let mut set = set.clone();
            set.annotations_mut().insert(RETRY_ANNOTATION.into(), self.clock.get().to_string());
            self.store(set);
        }
    }
}
