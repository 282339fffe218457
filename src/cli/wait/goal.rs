//! Whether an object has reached a goal, still can, or never will by itself.

use std::fmt;

use clap::ValueEnum;

use crate::{
    api::{
        conditions::FINISHED,
        is_deleting,
        resource::QueuedResource,
        set::QueuedResourceSet,
        set_status::SetPhase,
        status::{Outcome, Phase},
    },
    kube::client::Kind,
};

const UNSEEN: &str = "The operator has not seen it yet.";

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Goal {
    /// Its TPUs can be used
    Ready,
    /// All of its work has succeeded
    Finished,
}

impl Goal {
    pub fn when_lost(self) -> &'static str {
        match self {
            Self::Ready => "will not become ready",
            Self::Finished => "will not succeed",
        }
    }
}

impl fmt::Display for Goal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Ready => "ready",
            Self::Finished => "finished",
        })
    }
}

#[derive(Clone, Copy)]
pub enum Prospect {
    Reached,
    /// This includes what is blocked or suspended, which goes on by itself once the cause is gone.
    Open,
    Lost,
}

pub trait Awaitable: Kind {
    fn has_run(&self) -> bool;
    fn prospect(&self, goal: Goal) -> Prospect;
    /// Its phase and its message.
    fn summary(&self) -> String;
    /// How many of how many replicas have reached the goal.
    fn counts(&self, goal: Goal) -> Option<(u64, u64)>;
}

impl Awaitable for QueuedResource {
    fn has_run(&self) -> bool {
        self.spec.run.is_some()
    }

    fn prospect(&self, goal: Goal) -> Prospect {
        let Some(status) = &self.status else { return Prospect::Open };
        if goal == Goal::Finished && status.outcome.as_ref().is_some_and(Outcome::is_work_done) {
            Prospect::Reached
        } else if status.has_ended() || is_deleting(self) {
            Prospect::Lost
        } else if goal == Goal::Ready && status.phase == Some(Phase::Ready) {
            Prospect::Reached
        } else {
            Prospect::Open
        }
    }

    fn summary(&self) -> String {
        summary(self, self.status.as_ref().and_then(|status| status.phase.zip(status.message.as_deref())))
    }

    fn counts(&self, _: Goal) -> Option<(u64, u64)> {
        None
    }
}

impl Awaitable for QueuedResourceSet {
    fn has_run(&self) -> bool {
        self.spec.has_run()
    }

    fn prospect(&self, goal: Goal) -> Prospect {
        if is_deleting(self) {
            return Prospect::Lost;
        }
        // Right after an edit, status still describes the set as it was.
        let current = self.status.as_ref().filter(|status| status.observed_generation == self.metadata.generation);
        let Some(status) = current else { return Prospect::Open };
        let has_failed = status.slots.iter().any(|slot| slot.stop.is_some() && slot.phase == Some(SetPhase::Degraded));
        match (goal, status.phase) {
            (Goal::Ready, Some(SetPhase::Ready)) | (Goal::Finished, Some(SetPhase::Completed)) => Prospect::Reached,
            _ if has_failed || status.conditions.get(FINISHED).is_some() => Prospect::Lost,
            _ => Prospect::Open,
        }
    }

    fn summary(&self) -> String {
        summary(self, self.status.as_ref().and_then(|status| status.phase.zip(status.message.as_deref())))
    }

    fn counts(&self, goal: Goal) -> Option<(u64, u64)> {
        let slots = &self.status.as_ref()?.slots;
        let wanted = if goal == Goal::Ready { SetPhase::Ready } else { SetPhase::Completed };
        let done = slots.iter().filter(|slot| slot.phase == Some(wanted)).count();
        Some((done as u64, slots.len() as u64))
    }
}

fn summary(object: &impl Kind, shown: Option<(impl fmt::Debug, &str)>) -> String {
    match shown {
        _ if is_deleting(object) => "It is being deleted.".into(),
        Some((phase, message)) => format!("{phase:?}: {message}"),
        None => UNSEEN.into(),
    }
}
