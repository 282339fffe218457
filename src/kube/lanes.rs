//! Shares the writes to the API server among tenants, so that a flood from one does not delay another.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::api::{names::Project, resource::QueuedResource, set::QueuedResourceSet};

/// Few enough that the API server still answers others promptly, and enough to keep a small one busy.
const WRITES_PER_LANE: usize = 4;
/// How many reconciles may wait for room in one lane.
pub const SEATS: usize = 64;

/// An object whose writes wait with those of its namespace and project.
pub trait Tenant: kube::Resource {
    fn project(&self) -> Option<&Project>;
}

impl Tenant for QueuedResource {
    fn project(&self) -> Option<&Project> {
        self.spec.project.as_ref()
    }
}

impl Tenant for QueuedResourceSet {
    fn project(&self) -> Option<&Project> {
        self.spec.template.spec.project.as_ref()
    }
}

pub type Name = (Option<String>, Option<Project>);

#[derive(Default)]
pub struct Lanes(Mutex<HashMap<Name, Weak<Lane>>>);

pub struct Lane {
    pub name: Name,
    pub writes: Semaphore,
    pub seats: Semaphore,
    door: Semaphore,
}

impl Lanes {
    pub fn of(&self, object: &impl Tenant) -> Arc<Lane> {
        let name = (object.meta().namespace.clone(), object.project().cloned());
        let mut lanes = self.0.lock();
        lanes.get(&name).and_then(Weak::upgrade).unwrap_or_else(|| {
            let [writes, seats, door] = [WRITES_PER_LANE, SEATS, 1].map(Semaphore::new);
            let lane = Arc::new(Lane { name: name.clone(), writes, seats, door });
            lanes.retain(|_, lane| lane.strong_count() > 0);
            lanes.insert(name, Arc::downgrade(&lane));
            lane
        })
    }
}

impl Lane {
    /// Waits until a write would not have to. New work queues here, behind work that has begun. Nothing is held
    /// afterwards, so work that then waits for Google holds up no other.
    pub async fn room(&self) {
        let _first = self.door.acquire().await;
        drop(self.writes.acquire().await);
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures::FutureExt;
    use serde_json::{from_value, json};

    use super::*;

    fn lane(lanes: &Lanes, namespace: &str, project: &str) -> Arc<Lane> {
        let object = json!({"metadata": {"namespace": namespace}, "spec": {"project": project}});
        lanes.of(&from_value::<QueuedResource>(object).unwrap())
    }

    #[test]
    fn a_full_lane_holds_back_only_its_own_new_work() {
        let lanes = Lanes::default();
        let (busy, same) = (lane(&lanes, "a", "p"), lane(&lanes, "a", "p"));
        let taken = busy.writes.try_acquire_many(WRITES_PER_LANE.try_into().unwrap()).unwrap();
        let mut waiting = pin!(same.room());
        assert!(waiting.as_mut().now_or_never().is_none());
        assert!(lane(&lanes, "a", "q").room().now_or_never().is_some());
        assert!(lane(&lanes, "b", "p").room().now_or_never().is_some());
        drop(taken);
        assert!(waiting.now_or_never().is_some());
        assert_eq!(busy.writes.available_permits(), WRITES_PER_LANE);
    }
}
