//! When a set has to search: it is new, its status is a backup's, or a child has gone and left its request behind.

use std::{collections::HashSet, sync::Arc};

use jiff::Timestamp;

use crate::{
    api::{
        names::Zone,
        set::QueuedResourceSet,
        set_status::{RebuildStatus, ReplicaStatus, SetPhase, SetStatus},
        status::OutcomeReason,
    },
    migrate,
    set::{child::Child, children::inherited_candidates},
};

pub fn open_search_if_due(
    set: &QueuedResourceSet,
    children: &[Arc<Child>],
    status: &mut SetStatus,
    leader_since: Timestamp,
) {
    if status.phase.is_none() {
        status.rebuild = Some(RebuildStatus::default());
    } else if is_a_backup(set, children, status) {
        status.rebuild = Some(RebuildStatus { restored: true, ..RebuildStatus::default() });
        status.slots.iter_mut().for_each(forget_children);
        status.slots.iter_mut().for_each(|slot| keep_finished(slot, children));
        status.adoptions.clear();
    } else if set.spec.retains() {
        let deleted: HashSet<_> =
            children.iter().filter(|it| it.is_leaving_its_request()).map(|it| it.serial.to_stored()).collect();
        let present: HashSet<_> = children.iter().map(|child| child.serial.to_stored()).collect();
        let mut missing = inherited_candidates(set, leader_since);
        missing.retain(|(_, serial)| !present.contains(&serial.to_stored()));
        for slot in status.slots.iter_mut().filter(|slot| slot.stop.is_none()) {
            if slot.serials().any(|it| deleted.contains(&it))
                || slot.irreplaceable().any(|serial| !present.contains(&serial))
                || missing.iter().any(|(replica, _)| *replica == slot.replica)
            {
                forget_children(slot);
                status.rebuild = Some(RebuildStatus { restored: true, ..RebuildStatus::default() });
            }
        }
    }
    // An edit may have made one of the set's own zones, which was yet to be searched, into one of the others.
    if let Some(search) = &mut status.rebuild
        && status.observed_generation < set.metadata.generation
    {
        search.searched_zones.remove(Zone::every().as_str());
    }
    status.observed_uid.clone_from(&set.metadata.uid);
}

fn is_a_backup(set: &QueuedResourceSet, children: &[Arc<Child>], status: &SetStatus) -> bool {
    if status.observed_uid.is_some() {
        return status.observed_uid != set.metadata.uid;
    }
    let owned = children.iter().filter(|child| !child.is_taken_back);
    migrate::backup::is_of_a_set(set, status, &owned.map(|child| child.serial.to_stored()).collect())
}

/// What a replica has used stays true, and so does a stop. Which children it has, and since when it waits, may not.
fn forget_children(slot: &mut ReplicaStatus) {
    (slot.winner, slot.updating, slot.active_since) = (None, None, None);
    slot.forget_attempt();
}

/// A record that the backup lacks was not deleted by a person, so it is no reason to run finished work again.
fn keep_finished(slot: &mut ReplicaStatus, children: &[Arc<Child>]) {
    let (Some(stop), Some(outcome), Some(SetPhase::Completed)) = (&mut slot.stop, &mut slot.last_outcome, slot.phase)
    else {
        return;
    };
    if stop.record.take_if(|record| children.iter().all(|child| child.serial.to_stored() != *record)).is_some() {
        // Only the record could show that a request which was deleted had done its work.
        outcome.reason = OutcomeReason::Completed;
    }
}
