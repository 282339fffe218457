//! Converts a replica from and to its entry in status, which is a stored format.

use super::{
    replica::{Attempt, Candidate, Replica, ReplicaState, Role},
    usage::Usage,
};
use crate::{
    api::set_status::{Race, ReplicaStatus},
    set::child::{Origin, Serial},
};

pub fn read(mut slot: ReplicaStatus) -> Replica {
    let state = match slot.stop.take() {
        Some(stop) => ReplicaState::Stopped(stop),
        None => {
            ReplicaState::Active { serving: slot.winner.and_then(Serial::from_stored), attempt: read_attempt(&slot) }
        }
    };
    Replica {
        number: slot.replica,
        state,
        children: vec![],
        requeues: slot.requeues,
        last_outcome: slot.last_outcome,
        usage: Usage {
            seconds: slot.active_seconds,
            active_since: slot.active_since,
            counted_until: slot.counted_until,
        },
        revision: slot.revision,
        last_zone: slot.last_zone,
        updating: slot.updating == Some(true),
        unknown: slot.unknown,
    }
}

fn read_attempt(slot: &ReplicaStatus) -> Option<Attempt> {
    if slot.race.is_none() && slot.waiting_since.is_none() {
        return None;
    }
    let race = slot.race.clone().unwrap_or_default();
    let mut attempt = Attempt::default();
    let mut add = |serial, role| {
        if let Some(serial) = Serial::from_stored(serial) {
            attempt.add(Candidate { serial, role });
        }
    };
    for (index, serial) in race.entrants.into_iter().enumerate() {
        add(serial, Role::Variant(Origin::Placement, index));
    }
    for (index, serial) in race.twins.into_iter().enumerate() {
        add(serial, Role::Variant(Origin::Fallback, index));
    }
    for serial in race.others {
        add(serial, Role::Leftover);
    }
    attempt.waiting_since = slot.waiting_since;
    attempt.quota_wait_since = slot.quota_wait_since;
    attempt.last_placement_joined = race.join_time;
    attempt.last_fallback_joined = race.twin_time;
    attempt.failures = slot.failures.and_then(|failures| failures.try_into().ok()).unwrap_or_default();
    attempt.retry_at = slot.retry_time;
    attempt.unknown = race.unknown;
    Some(attempt)
}

/// Without the fields that only describe the replica, such as its phase.
pub fn write(replica: &Replica) -> ReplicaStatus {
    let mut slot = ReplicaStatus {
        replica: replica.number,
        requeues: replica.requeues,
        active_since: replica.usage.active_since,
        active_seconds: replica.usage.seconds,
        counted_until: replica.usage.counted_until,
        last_outcome: replica.last_outcome.clone(),
        revision: replica.revision.clone(),
        last_zone: replica.last_zone.clone(),
        winner: replica.serving().map(Serial::to_stored),
        stop: replica.stop().cloned(),
        updating: replica.updating.then_some(true),
        unknown: replica.unknown.clone(),
        ..ReplicaStatus::default()
    };
    if let Some(attempt) = replica.attempt() {
        slot.waiting_since = attempt.waiting_since;
        slot.quota_wait_since = attempt.quota_wait_since;
        slot.retry_time = attempt.retry_at;
        slot.race = write_race(attempt);
        if attempt.failures > 0 {
            slot.failures = Some(attempt.failures.try_into().unwrap_or(i32::MAX));
        }
    }
    slot
}

fn write_race(attempt: &Attempt) -> Option<Race> {
    let mut race = Race {
        join_time: attempt.last_placement_joined,
        twin_time: attempt.last_fallback_joined,
        unknown: attempt.unknown.clone(),
        ..Race::default()
    };
    for Candidate { serial, role } in attempt.candidates() {
        match *role {
            Role::Variant(Origin::Placement, index) => put(&mut race.entrants, index, *serial),
            Role::Variant(Origin::Fallback, index) => put(&mut race.twins, index, *serial),
            Role::Leftover => race.others.push(serial.to_stored()),
        }
    }
    (race != Race::default()).then_some(race)
}

/// A placement that has not joined is stored as 0.
fn put(serials: &mut Vec<i64>, index: usize, serial: Serial) {
    serials.resize(serials.len().max(index + 1), 0);
    serials[index] = serial.to_stored();
}
