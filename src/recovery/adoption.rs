//! `adopt`: each entry is given to a replica once, which asks for nothing until its child has adopted the request or
//! found it gone.

use std::{collections::HashMap, sync::Arc};

use jiff::Timestamp;

use super::inputs::Inputs;
use crate::{
    api::{
        event::Event,
        problem::Problem,
        reason::Reason,
        set::{Adoptee, QueuedResourceSet},
        set_status::{AdoptionState, AdoptionStatus, ReplicaStatus, SetPhase, SetStatus},
    },
    set::{
        child::{Child, Origin, Serial},
        confirm::Confirmations,
        decide::Holds,
        template::{NewChild, Variant, Variants},
    },
};

pub struct Adoptions {
    pub records: Vec<AdoptionStatus>,
    /// By replica and serial.
    children: HashMap<(i32, i64), Arc<Child>>,
}

impl Adoptions {
    pub fn read(inputs: &Inputs, mut records: Vec<AdoptionStatus>) -> Self {
        // An earlier set's child may turn out to have the name. The entry is then assigned anew.
        records.retain(|record| {
            let has_its_name = |child: &Arc<Child>| child.adopts.is_none() && is_for(record, child);
            record.state != AdoptionState::Pending || !inputs.children.iter().any(has_its_name)
        });
        let adopters = inputs.children.iter().filter(|child| child.adopts.is_some());
        let children = adopters.clone().map(|child| ((child.replica, child.serial.to_stored()), child.clone()));
        let mut adoptions = Self { records, children: children.collect() };
        // After a restore the children are there, and their records are not.
        for child in adopters.filter(|child| inputs.is_unrecorded(child)) {
            let (Some(id), Some(create_time)) = (&child.adopts, child.takes_over) else { continue };
            let record = pending(&child.zone, id.as_str(), create_time, child.replica, child.serial);
            let is_recorded = adoptions.records.iter().any(|other| request_of(other) == request_of(&record));
            if !is_recorded && (is_listed(inputs, &record) || !child.has_been_looked_up()) {
                adoptions.records.push(record);
            }
        }
        adoptions
    }

    pub fn awaits(&self, child: &Child) -> bool {
        child.adopts.is_some() && !child.deleting && self.pending().any(|record| is_for(record, child))
    }

    /// After a restore, an entry can have a second child, which has no record. One that is blocked has adopted nothing.
    pub fn is_a_spare(&self, child: &Child) -> bool {
        let is_in_vain = child.adopts.is_some() && child.is_blocked() && !child.has_been_looked_up();
        is_in_vain && !self.records.iter().any(|record| is_for(record, child))
    }

    /// A spare may have joined a race before it was blocked.
    pub fn let_go_of_spares(&self, status: &mut SetStatus) {
        for spare in self.children.values().filter(|child| self.is_a_spare(child)) {
            if let Some(slot) = status.slots.iter_mut().find(|slot| slot.replica == spare.replica) {
                slot.forget_candidate(spare.serial.to_stored());
            }
        }
    }

    /// Records the results. An adoption that is under way outlasts its entry, or the child might be deleted just as
    /// the request has become its own. One that is blocked lasts only while its entry and its replica call for it.
    pub fn conclude(&mut self, inputs: &Inputs, status: &SetStatus) -> Vec<Event> {
        let mut events = Vec::new();
        for mut record in std::mem::take(&mut self.records) {
            let child = self.child(&record).filter(|child| child.has_been_looked_up() || child.deleting);
            if let (AdoptionState::Pending, Some(child)) = (record.state, child) {
                record.state =
                    if child.status.name.is_some() { AdoptionState::Adopted } else { AdoptionState::Skipped };
                events.push(announce(&record, child));
            }
            let stays = if record.state != AdoptionState::Pending {
                is_listed(inputs, &record)
            } else if self.problem(inputs, &record).is_some_and(|problem| problem.needs_a_person) {
                let is_needed = status.slots.iter().any(|slot| slot.replica == record.replica && needs_a_tpu(slot));
                let is_held = self.is_held(&record.zone, &record.queued_resource_id);
                is_listed(inputs, &record) && is_needed && !inputs.set.spec.is_suspended() && !is_held
            } else {
                true
            };
            self.records.extend(stays.then_some(record));
        }
        events
    }

    /// Entry N goes to replica N if that has no request, and otherwise to the lowest that has none.
    pub fn assign(
        &mut self,
        inputs: &Inputs,
        status: &mut SetStatus,
        holds: &Holds,
        newcomers: &[Arc<Child>],
        confirm: &mut Confirmations,
    ) {
        if self.unassigned(inputs).is_empty() {
            return;
        }
        let busy = newcomers.iter().map(|child| child.replica).chain(holds.replicas.keys().copied());
        let busy: Vec<_> = busy.chain(self.pending().map(|record| record.replica)).collect();
        let mut vacant = vacant_replicas(inputs, status, &busy, confirm);
        for takes_any_replica in [false, true] {
            for (place, entry) in self.unassigned(inputs) {
                let (zone, id) = (entry.zone.as_str(), entry.queued_resource_id.as_str());
                // An earlier entry may have the same ID.
                if let Some(index) = vacant.iter().position(|number| takes_any_replica || *number == place)
                    && !self.is_taken(zone, id)
                {
                    let replica = vacant.remove(index);
                    let serial =
                        Serial::after(status.last_serial.and_then(Serial::from_stored).max(holds.lowest_serial));
                    status.last_serial = Some(serial.to_stored());
                    status.slots.iter_mut().filter(|it| it.replica == replica).for_each(ReplicaStatus::forget_attempt);
                    self.records.push(pending(zone, id, entry.create_time.get(), replica, serial));
                }
            }
        }
    }

    pub fn hold(&self, inputs: &Inputs, holds: &mut Holds) {
        for record in self.pending() {
            let id = &record.queued_resource_id;
            let hold = match self.problem(inputs, record) {
                Some(problem) => Problem { message: format!("cannot adopt {id}: {}", problem.message), ..problem },
                None => Problem::passing(Reason::Waiting, format!("is adopting {id}, which can take --settle-time.")),
            };
            holds.replicas.insert(record.replica, hold);
        }
        if let (Some((_, entry)), None) = (self.unassigned(inputs).first(), &holds.all) {
            holds.remark.get_or_insert(format!(
                "No replica is free to adopt {}. If that request still exists, raise replicas; if not, remove its entry.",
                entry.queued_resource_id
            ));
        }
    }

    pub fn creations(&self, inputs: &Inputs) -> Vec<NewChild> {
        let new_child = |record: &AdoptionStatus| {
            let (spec, zone, id) =
                (&inputs.set.spec, record.zone.parse().ok()?, record.queued_resource_id.parse().ok()?);
            Some(NewChild {
                replica: record.replica,
                serial: Serial::from_stored(record.serial)?,
                revision: spec.revision(),
                variant: Arc::new(Variant::adopting(spec, zone, id)),
                takes_over: Some(record.create_time),
                recovered: None,
            })
        };
        self.pending().filter(|record| self.child(record).is_none()).filter_map(new_child).collect()
    }

    fn problem(&self, inputs: &Inputs, record: &AdoptionStatus) -> Option<Problem> {
        match self.child(record) {
            Some(child) => child.problem(),
            None => inputs.refusal(Serial::from_stored(record.serial)?),
        }
    }

    /// The entries that no replica has been given, with their positions.
    fn unassigned<'a>(&self, inputs: &Inputs<'a>) -> Vec<(i32, &'a Adoptee)> {
        let is_recorded = |entry: &Adoptee| self.records.iter().any(|record| describes(record, entry));
        let is_taken = |entry: &Adoptee| self.is_taken(entry.zone.as_str(), entry.queued_resource_id.as_str());
        (0..).zip(inputs.set.spec.adoptees()).filter(|(_, entry)| !is_recorded(entry) && !is_taken(entry)).collect()
    }

    /// Whether a child has this ID or is about to, as when an entry is edited during or after its adoption.
    fn is_taken(&self, zone: &str, id: &str) -> bool {
        self.is_held(zone, id) || self.pending().any(|record| record.zone == zone && record.queued_resource_id == id)
    }

    fn is_held(&self, zone: &str, id: &str) -> bool {
        self.children.values().any(|child| {
            let has_its_id = child.adopts.as_ref().is_some_and(|own| own.as_str() == id) && child.zone == zone;
            has_its_id && child.status.name.is_some() && child.may_hold_a_request()
        })
    }

    fn pending(&self) -> impl Iterator<Item = &AdoptionStatus> {
        self.records.iter().filter(|record| record.state == AdoptionState::Pending)
    }

    fn child(&self, record: &AdoptionStatus) -> Option<&Arc<Child>> {
        self.children.get(&(record.replica, record.serial))
    }
}

/// The replicas that are known to have no request, with those that the set is about to add. A request of a replica's own
/// could win first, and the adopted TPU would then be deleted as the loser.
fn vacant_replicas(inputs: &Inputs, status: &SetStatus, busy: &[i32], confirm: &mut Confirmations) -> Vec<i32> {
    let mut taken: Vec<_> = status.slots.iter().map(|slot| slot.replica).chain(busy.iter().copied()).collect();
    taken.sort_unstable();
    taken.dedup();
    let missing = inputs.set.spec.replicas().saturating_sub(taken.len());
    let mut vacant: Vec<_> = (0..).filter(|number| taken.binary_search(number).is_err()).take(missing).collect();
    for slot in status.slots.iter().filter(|slot| needs_a_tpu(slot) && !busy.contains(&slot.replica)) {
        let mut children =
            inputs.children.iter().filter(|child| slot.serials().any(|it| it == child.serial.to_stored()));
        if taken.len() <= inputs.set.spec.replicas()
            && children.all(|it| it.owner.is_some() && confirm.has_no_request(it))
        {
            vacant.push(slot.replica);
        }
    }
    vacant.sort_unstable();
    vacant
}

fn needs_a_tpu(slot: &ReplicaStatus) -> bool {
    slot.stop.is_none() && slot.winner.is_none()
}

fn pending(zone: &str, id: &str, create_time: Timestamp, replica: i32, serial: Serial) -> AdoptionStatus {
    let (zone, queued_resource_id, serial) = (zone.into(), id.into(), serial.to_stored());
    AdoptionStatus { zone, queued_resource_id, create_time, replica, serial, state: AdoptionState::Pending }
}

fn request_of(record: &AdoptionStatus) -> (&str, &str, Timestamp) {
    (&record.zone, &record.queued_resource_id, record.create_time)
}

fn is_for(record: &AdoptionStatus, child: &Child) -> bool {
    record.replica == child.replica && record.serial == child.serial.to_stored()
}

fn describes(record: &AdoptionStatus, entry: &Adoptee) -> bool {
    request_of(record) == (entry.zone.as_str(), entry.queued_resource_id.as_str(), entry.create_time.get())
}

fn is_listed(inputs: &Inputs, record: &AdoptionStatus) -> bool {
    inputs.set.spec.adoptees().iter().any(|entry| describes(record, entry))
}

fn announce(record: &AdoptionStatus, child: &Child) -> Event {
    let AdoptionStatus { zone, queued_resource_id: id, replica, .. } = record;
    if record.state == AdoptionState::Adopted {
        return Event::normal(
            Reason::Adopted,
            format!("Replica {replica} has adopted {id} in {zone}, as {}.", child.name),
        );
    }
    let why = child.outcome().map_or("Its QueuedResource was deleted.", |outcome| &outcome.message);
    Event::warning(Reason::AdoptionSkipped, format!("Replica {replica} does not adopt {id} in {zone}. {why}"))
}

/// tpuq does not read the metadata of a request that it adopts, so the template that it was adopted under stands for it.
/// Work that has finished stays finished through an edit.
pub fn assume_template_script(set: &QueuedResourceSet, children: &mut [Arc<Child>]) {
    if !children.iter().any(|child| child.adopts.is_some()) {
        return;
    }
    let variants = Variants::of(&set.spec);
    let has_a_script = variants.with_origin(Origin::Placement).iter().any(|it| it.spec.may_delete_itself());
    let slots = set.status.iter().flat_map(|status| &status.slots);
    let finished: Vec<_> = slots
        .filter(|slot| slot.phase == Some(SetPhase::Completed))
        .filter_map(|slot| slot.stop.as_ref()?.record)
        .collect();
    let may_have_run_one = |child: &Child| {
        (has_a_script && child.revision == variants.revision) || finished.contains(&child.serial.to_stored())
    };
    for child in children.iter_mut().filter(|it| it.adopts.is_some() && may_have_run_one(it)) {
        Arc::make_mut(child).may_delete_itself = true;
    }
}
