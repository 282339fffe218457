//! Holds the objects whose lane is crowded as mere keys. A reconcile that waits costs as much memory as its
//! object, and kube-runtime does not give that back.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;

use super::{
    cache::ObjectKey,
    lanes::{Lane, Name, SEATS},
};

/// Time for those that were woken to take their seats, before the lane is judged again.
const PAUSE: Duration = Duration::from_millis(5);

pub struct Backlog {
    wake: Box<dyn Fn(&ObjectKey) + Send + Sync>,
    queues: Mutex<HashMap<Name, Queue>>,
}

#[derive(Default)]
struct Queue {
    order: VecDeque<ObjectKey>,
    members: HashSet<ObjectKey>,
    /// Woken, and not yet back.
    called: HashSet<ObjectKey>,
}

impl Backlog {
    pub fn new(wake: impl Fn(&ObjectKey) + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self { wake: Box::new(wake), queues: Mutex::default() })
    }

    /// Waits for room in the lane. False if too many are waiting; the object is then woken in its turn.
    pub async fn admit(self: &Arc<Self>, lane: &Arc<Lane>, key: &ObjectKey) -> bool {
        let seat = lane.seats.try_acquire();
        let may_wait = {
            let mut queues = self.queues.lock();
            // While there is a queue, nobody passes it.
            let may_wait = queues.get_mut(&lane.name).map_or(seat.is_ok(), |queue| queue.called.remove(key));
            if !may_wait {
                let queue = queues.entry(lane.name.clone()).or_insert_with(|| {
                    tokio::spawn(self.clone().drain(lane.clone()));
                    Queue::default()
                });
                queue.order.extend(queue.members.insert(key.clone()).then(|| key.clone()));
            }
            may_wait
        };
        if may_wait {
            lane.room().await;
        }
        may_wait
    }

    async fn drain(self: Arc<Self>, lane: Arc<Lane>) {
        loop {
            lane.room().await;
            {
                let mut queues = self.queues.lock();
                let Some(queue) = queues.get_mut(&lane.name).filter(|queue| !queue.order.is_empty()) else {
                    queues.remove(&lane.name);
                    return;
                };
                for key in queue.order.drain(..queue.order.len().min(SEATS / 4)) {
                    queue.members.remove(&key);
                    (self.wake)(&key);
                    queue.called.insert(key);
                }
            }
            tokio::time::sleep(PAUSE).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::{StreamExt, channel::mpsc::unbounded};

    use super::{super::lanes::Lanes, *};
    use crate::api::resource::{QueuedResource, QueuedResourceSpec};

    #[tokio::test]
    async fn those_that_found_no_seat_are_woken_once_and_in_order() {
        let (sender, mut woken) = unbounded();
        let backlog = Backlog::new(move |key| sender.unbounded_send(key.clone()).unwrap());
        let lane = Lanes::default().of(&QueuedResource::new("a", QueuedResourceSpec::default()));
        let keys: Vec<_> = (0..SEATS).map(|index| ObjectKey::new("n", &index.to_string(), "")).collect();

        let seats = lane.seats.try_acquire_many(SEATS.try_into().unwrap()).unwrap();
        for key in keys.iter().chain(&keys) {
            assert!(!backlog.admit(&lane, key).await);
        }
        drop(seats);
        assert!(!backlog.admit(&lane, &keys[SEATS - 1]).await, "it passed the queue");
        assert_eq!(woken.next().await.as_ref(), keys.first());
        assert!(backlog.admit(&lane, &keys[0]).await);
        // The stream ends when the drain, which holds the last sender, does.
        drop(backlog);
        assert_eq!(woken.collect::<Vec<_>>().await, keys[1..]);
    }
}
