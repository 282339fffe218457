//! `parallelism`: which replicas may begin to ask for a TPU.

use std::{collections::BTreeSet, sync::Arc};

use super::{Replicas, SetInputs, replica::Replica};
use crate::set::child::Child;

pub struct Turns {
    limit: usize,
    /// The replicas that hold or seek a TPU. One that is still being given back uses quota, and so counts.
    taken: BTreeSet<i32>,
}

impl Turns {
    pub fn of(inputs: &SetInputs, replicas: &Replicas, children: &[Arc<Child>]) -> Self {
        let holders = children.iter().filter(|child| child.may_hold_a_request()).map(|child| child.replica);
        let seekers = replicas.values().filter(|replica| has_begun(replica)).map(|replica| replica.number);
        let limit = inputs.spec.parallelism.and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX);
        let limit = inputs.demand.map_or(limit, |demand| demand.most_tpus);
        Self { limit, taken: holders.chain(seekers).collect() }
    }

    /// Whether the replica has a turn. One that has begun keeps it, even if the limit has been lowered since.
    pub fn take(&mut self, replica: &Replica) -> bool {
        let others = self.taken.len() - usize::from(self.taken.contains(&replica.number));
        let has_turn = has_begun(replica) || others < self.limit;
        if has_turn {
            self.taken.insert(replica.number);
        }
        has_turn
    }
}

fn has_begun(replica: &Replica) -> bool {
    replica.serving().is_some() || replica.attempt().is_some()
}
