//! From the replicas to the set's phase, counts and conditions.

use jiff::Timestamp;
use kube::ResourceExt;

use super::{Context, Replicas, Tally, replica::Replica};
use crate::{
    api::{
        set::QueuedResourceSet,
        set_status::{SetPhase, SetStatus},
    },
    kube::cluster::Event,
    set::SET_LABEL,
};

/// For a set on which no step may be taken.
pub(super) fn stand_still(set: &QueuedResourceSet, status: &mut SetStatus, now: Timestamp) {
    let (phase, reason, message) = match &set.spec.unreadable {
        Some(unreadable) if !crate::api::is_deleting(set) => {
            let fields = unreadable.fields.join(", ");
            let fix = "Install the CRDs of this version, or upgrade the operator.";
            (
                SetPhase::Degraded,
                "Unreadable",
                format!("This version of tpuq cannot read {fields}: {}. {fix}", unreadable.error),
            )
        }
        _ => (SetPhase::Waiting, "Deleting", "The set is being deleted.".into()),
    };
    enter(set, status, phase, reason, &message, now);
}

pub(super) fn sum_up(
    context: &Context,
    status: &mut SetStatus,
    mut replicas: Replicas,
    leaving: bool,
    refusal: Option<&str>,
    tally: &mut Tally,
) {
    replicas.values_mut().for_each(Replica::describe);
    let having = |phase| replicas.values().filter(move |replica| replica.slot.phase == Some(phase));
    let (all, ready) = (replicas.len(), having(SetPhase::Ready).count());
    let waiting = having(SetPhase::Waiting).next();
    let holding = leaving || replicas.values().any(Replica::holds_anything);
    let (phase, reason, message) = if context.set.spec.is_suspended() && !holding {
        (SetPhase::Suspended, "Suspended".into(), "The set is suspended, and holds nothing.".into())
    } else if let Some(refusal) = refusal {
        (SetPhase::Degraded, "CannotCreate".into(), format!("A QueuedResource cannot be created: {refusal}"))
    } else if let Some((replica, (reason, why))) = having(SetPhase::Degraded).find_map(|it| Some((it, it.trouble()?))) {
        (SetPhase::Degraded, reason, format!("Replica {} {why}", replica.slot.replica))
    } else if waiting.is_some() || leaving {
        let detail =
            waiting.map_or_else(|| "Replicas that were scaled away are being given back.".into(), Replica::wait);
        (SetPhase::Waiting, "Waiting".into(), format!("{ready} of {all} replicas are ready. {detail}"))
    } else if ready > 0 {
        (SetPhase::Ready, "Ready".into(), format!("{ready} of {all} replicas are ready."))
    } else {
        (SetPhase::Completed, "Completed".into(), "No replica is left to run.".into())
    };
    if status.phase != Some(phase) && phase != SetPhase::Waiting {
        tally.events.push(Event {
            warning: phase == SetPhase::Degraded,
            reason: format!("{phase:?}"),
            note: message.clone(),
        });
    }
    let updated = replicas.values().filter(|replica| !replica.is_outdated()).count();
    [status.replicas, status.ready_replicas, status.updated_replicas] =
        [all, ready, updated].map(|n| n.try_into().ok());
    status.selector = Some(format!("{SET_LABEL}={}", context.set.name_any()));
    status.slots = replicas.into_values().map(|replica| replica.slot).collect();
    enter(context.set, status, phase, &reason, &message, context.now);
}

fn enter(
    set: &QueuedResourceSet,
    status: &mut SetStatus,
    phase: SetPhase,
    reason: &str,
    message: &str,
    now: Timestamp,
) {
    let generation = set.metadata.generation.unwrap_or_default();
    status.conditions.summarize(phase.summary(), reason, message, now);
    status.conditions.observe(generation);
    status.message = status.conditions.leading().map(|condition| condition.message.clone());
    (status.phase, status.observed_generation) = (Some(phase), Some(generation));
}

impl Replica<'_> {
    fn holds_anything(&self) -> bool {
        self.children.iter().any(|child| child.may_hold())
    }

    fn describe(&mut self) {
        let idle = self.slot.stop.is_some() || self.context.set.spec.is_suspended();
        let failed = self.slot.stop.as_ref().is_some_and(|stop| stop.record.is_some()) && !self.has_finished();
        let phase = match () {
            // To give up is to cancel and to confirm.
            () if idle && self.holds_anything() && !failed => SetPhase::Waiting,
            () if self.has_finished() => SetPhase::Completed,
            () if self.trouble().is_some() => SetPhase::Degraded,
            () if idle => SetPhase::Suspended,
            () if self.winner().is_some_and(|winner| winner.is_ready()) => SetPhase::Ready,
            () => SetPhase::Waiting,
        };
        let current = self.named().min_by_key(|child| std::cmp::Reverse(child.worth()));
        self.slot.phase = Some(phase);
        self.slot.current = current.map(|child| child.name.clone());
        self.slot.zone = current.map(|child| child.zone.clone());
        self.slot.node = current.and_then(|child| Some(child.status.nodes.first()?.name.clone()));
    }

    /// Why it needs a person: it has stopped on a failure, or is blocked everywhere.
    fn trouble(&self) -> Option<(String, String)> {
        self.stop_reason().or_else(|| {
            let out = |serial| self.child(serial).is_some_and(|child| child.is_blocked() || !child.is_live());
            self.slot.race.as_ref().filter(|race| race.serials().all(out))?;
            let blocked = self.named().find(|child| child.is_blocked())?;
            let why = blocked.status.conditions.leading()?;
            Some((why.reason.clone(), format!("is blocked ({}): {}", blocked.name, why.message)))
        })
    }

    fn wait(&self) -> String {
        let current = self.named().find(|child| Some(&child.name) == self.slot.current.as_ref());
        let what = match (current.filter(|child| child.is_live()), &self.slot.last_outcome) {
            (Some(child), _) => {
                let phase = child.status.phase.map_or_else(|| "new".into(), |phase| format!("{phase:?}"));
                format!("waits for {} in {}, which is {phase}.", child.name, child.zone)
            }
            (None, Some(outcome)) if self.slot.retry_time.is_some() => {
                format!(
                    "backs off after {} requeues. It last ended as {:?}: {}",
                    self.slot.requeues, outcome.reason, outcome.message
                )
            }
            _ if self.slot.race.is_some() => "is about to ask for a TPU.".into(),
            _ => "is giving its TPU back.".into(),
        };
        format!("Replica {} {what}", self.slot.replica)
    }
}
