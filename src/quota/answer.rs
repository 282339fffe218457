//! What an object that has asked is told, and what its set is.

use std::sync::Arc;

use super::{
    entries::Group,
    entry::{Activity, Entry, Holding, Place, Promise},
    refusals::Shortage,
    rules::{Quota, QuotaId},
    usage::{QuotaKnowledge, Usage},
};
use crate::{api::key::ObjectKey, inventory::tally::ZoneCount};

#[derive(Clone, Debug, PartialEq)]
pub enum QuotaAnswer {
    Admitted,
    /// The operator has just started.
    Loading,
    QuotasForbidden(String),
    /// It fits, as far as is known, and its zone has yet to be counted.
    Uncounted,
    /// The same, because the count has failed. With Google's error.
    CountFailed(String),
    /// For room or for its turn in any of these. `sibling` is a request of its replica that holds chips of one of them.
    Waiting {
        quotas: Vec<NamedQuota>,
        sibling: Option<ObjectKey>,
        is_promised: bool,
    },
    /// No quota matches it, but one has taken chips back for this other request of its replica.
    Behind(ObjectKey),
    /// With the quotas that this one makes an exception for.
    Exceeds(NamedQuota, Vec<String>),
    /// A quota of a newer version matches it, and these are the fields that cannot be read.
    Unreadable {
        quota: Arc<str>,
        fields: String,
    },
    RefusedByGoogle(Shortage),
}

#[derive(Clone, Debug, PartialEq)]
pub struct NamedQuota {
    pub name: Arc<str>,
    pub chips: i64,
}

/// A request of the same replica holds chips of a quota that has no room for the one that waits.
#[derive(Clone, Debug, PartialEq)]
pub struct SiblingObstacle {
    pub sibling: ObjectKey,
    pub quota: NamedQuota,
    /// Whether the quota is too small for the two, even if it held nothing else.
    pub is_lasting: bool,
    /// Whether the sibling is only queued, and the one that waits would be admitted in its place.
    pub could_take_its_place: bool,
}

impl From<&Quota> for NamedQuota {
    fn from(quota: &Quota) -> Self {
        Self { name: quota.name.clone(), chips: quota.limit() }
    }
}

impl Usage {
    /// `None` if the object is not asking.
    pub fn answer(&self, key: &ObjectKey) -> Option<QuotaAnswer> {
        let entry = self.entries.get(key)?;
        Some(match (entry.place, &self.knowledge) {
            (Place::Outside, _) => return None,
            (Place::Admitted, _) => return self.is_admitted(key).then_some(QuotaAnswer::Admitted),
            (Place::Excluded, _) => {
                let quota = self.excluding(entry)?;
                match &quota.spec.unreadable {
                    Some(it) => QuotaAnswer::Unreadable { quota: quota.name.clone(), fields: it.fields.join(", ") },
                    None => QuotaAnswer::Exceeds(quota.into(), quota.spec.except.clone().unwrap_or_default()),
                }
            }
            (Place::Waiting, QuotaKnowledge::Loading) => QuotaAnswer::Loading,
            (Place::Waiting, QuotaKnowledge::Forbidden(why)) => QuotaAnswer::QuotasForbidden(why.clone()),
            (Place::Waiting, QuotaKnowledge::Known) => self.answer_in_line(entry, self.group_of(entry)?),
        })
    }

    fn answer_in_line(&self, entry: &Entry, group: &Group) -> QuotaAnswer {
        let quotas = &group.scope.quotas;
        let fits = self.lacking(entry, group).next().is_none();
        match (self.refusals.get(&entry.class.google_quota), self.zone_counts.get(&entry.class.location())) {
            (Some(refusal), _) if fits => QuotaAnswer::RefusedByGoogle(refusal.shortage),
            _ if quotas.is_empty() => {
                let mut siblings = entry.member.iter().flat_map(|member| self.entries.of_replica(&member.replica));
                let favoured = siblings.find(|(_, sibling)| sibling.promise != Promise::None);
                favoured.map_or(QuotaAnswer::Loading, |(key, _)| QuotaAnswer::Behind(key.clone()))
            }
            (None, Some(ZoneCount::Failed(why))) if fits => QuotaAnswer::CountFailed(why.clone()),
            (None, None) if fits => QuotaAnswer::Uncounted,
            _ => {
                let shares_one = |sibling: &Entry| self.group_of(sibling).is_some_and(|it| it.scope.has_any(quotas));
                let mut siblings = self.entries.live_siblings(entry).filter(|(_, sibling)| shares_one(sibling));
                QuotaAnswer::Waiting {
                    quotas: quotas.iter().map(|id| self.quota(*id).into()).collect(),
                    is_promised: entry.promise == Promise::Open && entry.intent.is_none(),
                    sibling: siblings.next().map(|(key, _)| key.clone()),
                }
            }
        }
    }

    pub fn sibling_obstacle(&self, key: &ObjectKey) -> Option<SiblingObstacle> {
        let entry = self.entries.get(key).filter(|entry| entry.place == Place::Waiting)?;
        let (group, chips) = (self.group_of(entry)?, entry.chips?);
        let may_be_tried = self.snapshot().is_counted(group) && !self.refusals.contains_key(&entry.class.google_quota);
        let obstacles = self.entries.live_siblings(entry).filter_map(|(sibling_key, sibling)| {
            let (scope, held) = (&self.group_of(sibling)?.scope, sibling.used_chips());
            let shared = self.lacking(entry, group).filter(|id| scope.has(*id));
            let quota = self.quota(shared.min_by_key(|id| self.quota(*id).limit())?);
            let frees_enough = |id: QuotaId| scope.has(id) && self.entries.room(id) + held >= chips;
            Some(SiblingObstacle {
                sibling: sibling_key.clone(),
                quota: quota.into(),
                is_lasting: held + chips > quota.limit(),
                could_take_its_place: may_be_tried
                    && matches!(sibling.activity, Activity::Queued { .. })
                    && self.lacking(entry, group).all(frees_enough),
            })
        });
        // The least preferred placement has the latest request.
        obstacles.max_by_key(|it| (it.could_take_its_place, it.sibling.name().len(), it.sibling.clone()))
    }

    /// Whether a request of the object's replica is ACTIVE, and is staying.
    pub fn has_a_running_sibling(&self, key: &ObjectKey) -> bool {
        let entry = self.entries.get(key);
        entry.is_some_and(|entry| self.entries.live_siblings(entry).any(|(_, it)| it.active_since().is_some()))
    }

    /// Whether the object's chips count only because a create of its may have landed.
    pub fn has_unconfirmed_create(&self, key: &ObjectKey) -> bool {
        self.entries.get(key).is_some_and(|entry| entry.holding == Holding::Unconfirmed)
    }

    /// A quota that can never have room for the entry.
    pub(super) fn excluding(&self, entry: &Entry) -> Option<&Quota> {
        let excludes = |id: &&QuotaId| entry.chips.is_none_or(|chips| chips > self.quota(**id).limit());
        let id = match self.group_of(entry) {
            Some(group) => *group.scope.quotas.iter().find(excludes)?,
            None => *self.entries.quotas().scope_of(&entry.class).quotas.iter().find(excludes)?,
        };
        Some(self.quota(id))
    }

    /// The quotas that have no room for the entry now.
    fn lacking(&self, entry: &Entry, group: &Group) -> impl Iterator<Item = QuotaId> {
        group.scope.quotas.iter().copied().filter(|id| entry.chips > Some(self.entries.room(*id)))
    }

    fn group_of(&self, entry: &Entry) -> Option<&Group> {
        self.entries.groups().get(&entry.class)
    }

    fn quota(&self, id: QuotaId) -> &Quota {
        &self.entries.quotas().all[id]
    }
}
