//! The state of one replica, as decisions see it. `stored` converts it from and to status.

use std::{cmp::Reverse, sync::Arc};

use jiff::Timestamp;

use super::{SetInputs, usage};
use crate::{
    api::{
        conditions::clip,
        lenient::UnknownFields,
        set_status::Stop,
        status::{Outcome, OutcomeReason},
    },
    set::child::{Child, Origin, Serial},
};

/// A thousand replicas must fit into one object.
const MESSAGE_LIMIT: usize = 300;

pub struct Replica {
    pub number: i32,
    pub state: ReplicaState,
    /// All that bear its number, wanted or not.
    pub children: Vec<Arc<Child>>,
    pub requeues: i64,
    pub last_outcome: Option<Outcome>,
    pub usage: usage::Usage,
    /// The template and placements that it last acted on.
    pub revision: String,
    /// The zone in which it last won, if it has several to choose from.
    pub last_zone: Option<String>,
    /// From when Recreate or Surge begins to replace its TPU until the new one is Ready.
    pub updating: bool,
    pub unknown: UnknownFields,
}

pub enum ReplicaState {
    /// It has a TPU or wants one. With neither part, it has not begun to ask, or its set is suspended.
    Active {
        /// The child that won the last attempt.
        serving: Option<Serial>,
        attempt: Option<Attempt>,
    },
    /// It asks no more, until a person changes something.
    Stopped(Stop),
}

/// The search for a TPU. It lasts until a candidate wins, through rounds in which all of them fail.
#[derive(Default)]
pub struct Attempt {
    pub waiting_since: Option<Timestamp>,
    /// Since when it has waited only for a `ChipQuota`. The clock of `wait.timeout` stands still meanwhile.
    pub quota_wait_since: Option<Timestamp>,
    /// The requests that compete, in order of preference.
    candidates: Vec<Candidate>,
    pub last_placement_joined: Option<Timestamp>,
    pub last_fallback_joined: Option<Timestamp>,
    /// Failures in a row, which lengthen the back-off.
    pub failures: u32,
    /// When the next round starts.
    pub retry_at: Option<Timestamp>,
    pub unknown: UnknownFields,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Candidate {
    pub serial: Serial,
    pub role: Role,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It stands for the placement at this index, or for that one's fallback.
    Variant(Origin, usize),
    /// It matches no present placement, as after an edit.
    Leftover,
}

impl Role {
    /// Leftovers compete with the placements.
    pub fn origin(self) -> Origin {
        match self {
            Self::Variant(origin, _) => origin,
            Self::Leftover => Origin::Placement,
        }
    }

    fn preference(self) -> (u8, usize) {
        match self {
            Self::Variant(Origin::Placement, index) => (0, index),
            Self::Leftover => (1, 0),
            Self::Variant(Origin::Fallback, index) => (2, index),
        }
    }
}

impl Attempt {
    pub fn candidates(&self) -> &[Candidate] {
        &self.candidates
    }

    pub fn add(&mut self, candidate: Candidate) {
        self.candidates.push(candidate);
        self.candidates.sort_by_key(|candidate| candidate.role.preference());
    }

    /// The candidate's child is then no longer wanted, and is deleted.
    pub fn remove(&mut self, serial: Serial) {
        self.candidates.retain(|candidate| candidate.serial != serial);
    }

    pub fn has(&self, role: Role) -> bool {
        self.candidates.iter().any(|candidate| candidate.role == role)
    }

    pub fn last_joined(&mut self, origin: Origin) -> &mut Option<Timestamp> {
        match origin {
            Origin::Placement => &mut self.last_placement_joined,
            Origin::Fallback => &mut self.last_fallback_joined,
        }
    }

    /// Lets go of every candidate. The wait goes on.
    pub fn end_round(&mut self) {
        let Self { waiting_since, quota_wait_since, failures, .. } = *self;
        *self = Self { waiting_since, quota_wait_since, failures, ..Self::default() };
    }
}

impl Replica {
    pub fn new(inputs: &SetInputs, number: i32) -> Self {
        Self {
            number,
            state: ReplicaState::Active { serving: None, attempt: None },
            children: vec![],
            requeues: 0,
            last_outcome: None,
            // Time that the children of an earlier replica of this number used is not this one's.
            usage: usage::Usage { counted_until: Some(inputs.now), ..usage::Usage::default() },
            revision: inputs.variants.revision.clone(),
            last_zone: None,
            updating: false,
            unknown: UnknownFields::new(),
        }
    }

    pub fn serving(&self) -> Option<Serial> {
        match self.state {
            ReplicaState::Active { serving, .. } => serving,
            ReplicaState::Stopped(_) => None,
        }
    }

    pub fn attempt(&self) -> Option<&Attempt> {
        match &self.state {
            ReplicaState::Active { attempt, .. } => attempt.as_ref(),
            ReplicaState::Stopped(_) => None,
        }
    }

    pub fn attempt_mut(&mut self) -> Option<&mut Attempt> {
        match &mut self.state {
            ReplicaState::Active { attempt, .. } => attempt.as_mut(),
            ReplicaState::Stopped(_) => None,
        }
    }

    /// The open attempt, or a new one. `None` for a replica that needs no TPU.
    pub fn open_attempt(&mut self) -> Option<&mut Attempt> {
        match &mut self.state {
            ReplicaState::Active { serving: None, attempt } => Some(attempt.get_or_insert_default()),
            ReplicaState::Active { serving: Some(_), .. } | ReplicaState::Stopped(_) => None,
        }
    }

    /// Opens an attempt beside the TPU that serves.
    pub fn open_renewal(&mut self) {
        if let ReplicaState::Active { attempt, .. } = &mut self.state {
            attempt.get_or_insert_default();
        }
    }

    /// Lets go of every candidate, and forgets the wait. What serves stays.
    pub fn close_attempt(&mut self) {
        if let ReplicaState::Active { attempt, .. } = &mut self.state {
            *attempt = None;
        }
    }

    pub fn stop(&self) -> Option<&Stop> {
        match &self.state {
            ReplicaState::Active { .. } => None,
            ReplicaState::Stopped(stop) => Some(stop),
        }
    }

    /// The child that stays to show why the replica stopped.
    pub fn record(&self) -> Option<Serial> {
        Serial::from_stored(self.stop()?.record?)
    }

    pub fn candidates(&self) -> Vec<Candidate> {
        self.attempt().map(|attempt| attempt.candidates.clone()).unwrap_or_default()
    }

    pub fn child(&self, serial: Serial) -> Option<Arc<Child>> {
        self.children.iter().find(|child| child.serial == serial).cloned()
    }

    pub fn serving_child(&self) -> Option<Arc<Child>> {
        self.child(self.serving()?)
    }

    /// The one that serves. Otherwise the one that is furthest along, and of those the most preferred.
    pub fn current_child(&self) -> Option<Arc<Child>> {
        self.serving_child()
            .or_else(|| self.wanted_children().into_iter().min_by_key(|child| Reverse(child.progress())))
    }

    /// Whether this child should exist.
    pub fn wants(&self, serial: Serial) -> bool {
        self.wanted_serials().contains(&serial)
    }

    /// The children that should exist and do, in order of preference.
    pub fn wanted_children(&self) -> Vec<Arc<Child>> {
        self.wanted_serials().into_iter().filter_map(|serial| self.child(serial)).collect()
    }

    fn wanted_serials(&self) -> Vec<Serial> {
        let candidates = self.candidates().into_iter().map(|candidate| candidate.serial);
        self.serving().into_iter().chain(self.record()).chain(candidates).collect()
    }

    /// Such a replica only gives TPUs back. A child without an owner that it let go of would be taken back at once,
    /// again and again, and a replacement asked for each time.
    pub fn has_an_ownerless_child(&self) -> bool {
        self.children.iter().any(|child| child.owner.is_none() && !child.deleting)
    }

    pub fn may_hold_a_request(&self) -> bool {
        self.children.iter().any(|child| child.may_hold_a_request())
    }

    /// Whether it has stopped because its work is done.
    pub fn has_finished(&self) -> bool {
        self.stop().is_some()
            && self.last_outcome.as_ref().is_some_and(|it| it.is_work_done(self.may_have_deleted_itself()))
    }

    /// It goes by the record, since the template may have been edited after that was made.
    pub fn may_have_deleted_itself(&self) -> bool {
        self.record().and_then(|serial| self.child(serial)).is_some_and(|record| record.may_delete_itself)
    }

    /// Lets go of one child. If that served, an open attempt becomes the search for its replacement, and what had
    /// failed in it before no longer counts.
    pub fn let_go(&mut self, inputs: &SetInputs, serial: Serial) {
        if let ReplicaState::Active { serving, attempt } = &mut self.state {
            let has_served = serving.take_if(|serving| *serving == serial).is_some();
            if let Some(attempt) = attempt {
                attempt.remove(serial);
                if has_served {
                    self.children
                        .iter()
                        .filter(|child| !child.is_live())
                        .for_each(|child| attempt.remove(child.serial));
                    attempt.failures = 0;
                }
            }
        }
        usage::count(inputs, self);
    }

    /// Lets go of every child, and forgets the wait.
    pub fn start_over(&mut self, inputs: &SetInputs) {
        self.state = ReplicaState::Active { serving: None, attempt: None };
        usage::count(inputs, self);
    }

    pub fn record_child_outcome(&mut self, outcome: &Outcome) {
        self.last_outcome = Some(Outcome { message: clip(&outcome.message, MESSAGE_LIMIT), ..outcome.clone() });
    }

    pub fn record_outcome(&mut self, inputs: &SetInputs, reason: OutcomeReason, message: &str) {
        self.last_outcome =
            Some(Outcome::new(reason, clip(message, MESSAGE_LIMIT), inputs.now, inputs.demand.is_some()));
    }
}
