//! What the quotas know of sets, and of their children as replicas.

use std::{collections::BTreeSet, sync::Arc};

use jiff::{SignedDuration, Timestamp};
use kube::{Resource, ResourceExt};

use super::class::Class;
use crate::api::{
    ORIGIN_ANNOTATION, REPLICA_LABEL, REVISION_ANNOTATION, is_deleting, key::ObjectKey, resource::QueuedResource,
    set::QueuedResourceSet, set_status::SetPhase, time::DurationSpec,
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ReplicaId {
    /// The UID of the set.
    pub set: Arc<str>,
    pub number: i32,
}

/// An object's place in its set.
#[derive(Clone, Debug, PartialEq)]
pub struct Membership {
    pub replica: ReplicaId,
    pub revision: Box<str>,
    pub is_fallback: bool,
}

impl Membership {
    pub fn of(object: &QueuedResource) -> Option<Self> {
        let is_a_set = |kind: &str| kind == QueuedResourceSet::kind(&());
        let set = object.owner_references().iter().find(|it| it.controller == Some(true) && is_a_set(&it.kind))?;
        let annotation = |name: &str| object.annotations().get(name).map_or("", String::as_str);
        Some(Self {
            replica: ReplicaId {
                set: set.uid.as_str().into(),
                number: object.labels().get(REPLICA_LABEL)?.parse().ok()?,
            },
            revision: annotation(REVISION_ANNOTATION).into(),
            is_fallback: annotation(ORIGIN_ANNOTATION) == "fallback",
        })
    }
}

/// What a set's children take from it. They do not carry it, so an edit of `priority` rewrites none of them.
#[derive(Clone, Debug, PartialEq)]
pub struct SetTerms {
    pub key: ObjectKey,
    pub priority: i32,
    pub created: Timestamp,
    pub stagger: SignedDuration,
    /// Whether its TPUs take one Run after another.
    pub reuses_tpus: bool,
}

/// The replicas of a set that have no TPU and want one.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Seekers {
    pub replicas: BTreeSet<i32>,
    /// Those of them that can ask only once a person has acted.
    pub degraded: BTreeSet<i32>,
    /// That of the template which they ask for.
    pub revision: String,
}

impl SetTerms {
    pub fn of(set: &QueuedResourceSet) -> Self {
        Self {
            key: ObjectKey::of(set),
            priority: set.spec.priority.unwrap_or_default(),
            created: set.creation_timestamp().map(|time| time.0).unwrap_or_default(),
            stagger: set.spec.stagger.as_ref().map(DurationSpec::get).unwrap_or_default(),
            reuses_tpus: set.spec.pool.is_some(),
        }
    }
}

impl Seekers {
    pub fn of(set: &QueuedResourceSet) -> Self {
        let Some(status) = set.status.as_ref().filter(|_| !set.spec.is_suspended() && !is_deleting(set)) else {
            return Self::default();
        };
        let seeking = status.slots.iter().filter(|slot| slot.winner.is_none() && slot.stop.is_none());
        Self {
            degraded: seeking
                .clone()
                .filter(|slot| slot.phase == Some(SetPhase::Degraded))
                .map(|slot| slot.replica)
                .collect(),
            replicas: seeking.map(|slot| slot.replica).collect(),
            revision: status.slots.first().map(|slot| slot.revision.clone()).unwrap_or_default(),
        }
    }
}

/// The chips of a replica's last request. They still count, until its next request takes them over.
#[derive(Clone, Debug)]
pub struct Earmark {
    pub class: Arc<Class>,
    pub chips: i64,
    /// When they are freed, if no such request has asked.
    pub until: Timestamp,
    /// Whether they were taken back for the last request, and that got no TPU.
    pub has_failed: bool,
    pub held_since: Option<Timestamp>,
}

/// A TPU that its pool would give back, if the plan says so.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IdleTpu {
    /// The pool has no work for it, and holds it above `minReplicas`.
    Spare,
    /// It has finished a Run, and the pool has another for it.
    BetweenRuns,
}
