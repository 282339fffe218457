//! Paces changes to stay under Google's per-project limits.

use std::{collections::HashMap, num::NonZeroU32, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use crate::{api::names::Project, cloud::Mutation};

pub struct Limiter {
    interval: Duration,
    /// Creates have a lane of their own in each project, so that they never delay giving a TPU back.
    lanes: Mutex<HashMap<(Project, bool), Arc<Lane>>>,
}

struct Lane {
    next: Mutex<Instant>,
    // tokio's mutexes are first come, first served. Only the head of each namespace's queue joins the
    // lane's, so the namespaces take turns.
    namespaces: Mutex<HashMap<String, Arc<tokio::sync::Mutex<()>>>>,
    queue: tokio::sync::Mutex<()>,
}

impl Limiter {
    pub fn new(per_minute: NonZeroU32) -> Self {
        Self { interval: Duration::from_mins(1) / per_minute.get(), lanes: Mutex::default() }
    }

    /// Waits for a turn. Dropping the future gives up the place in the queue, and uses no turn.
    pub async fn turn(&self, project: &Project, change: Mutation, namespace: &str) {
        let lane = self.lane(project, change);
        let own = {
            let mut namespaces = lane.namespaces.lock();
            namespaces.retain(|_, queue| Arc::strong_count(queue) > 1);
            namespaces.entry(namespace.into()).or_default().clone()
        };
        let _first_in_namespace = own.lock().await;
        let _first_in_project = lane.queue.lock().await;
        loop {
            let next = *lane.next.lock();
            if next <= Instant::now() {
                break;
            }
            sleep_until(next).await;
        }
        // The jitter only lengthens the gap, which also absorbs the varying time to reach Google.
        *lane.next.lock() = Instant::now() + self.interval.mul_f64(1.0 + fastrand::f64() / 10.0);
    }

    /// Google says that we are too fast, perhaps because others use the project too.
    pub fn slow_down(&self, project: &Project, change: Mutation, pause: Duration) {
        let lane = self.lane(project, change);
        let mut next = lane.next.lock();
        *next = (*next).max(Instant::now() + pause);
    }

    fn lane(&self, project: &Project, change: Mutation) -> Arc<Lane> {
        let new =
            || Arc::new(Lane { next: Mutex::new(Instant::now()), namespaces: Mutex::default(), queue: ().into() });
        self.lanes.lock().entry((project.clone(), change == Mutation::Create)).or_insert_with(new).clone()
    }
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt, future::join_all};

    use super::*;

    #[tokio::test]
    async fn namespaces_take_turns_at_an_even_pace() {
        let limiter = Limiter::new(NonZeroU32::new(3000).unwrap());
        let project = "p".parse().unwrap();
        limiter.slow_down(&project, Mutation::Create, Duration::from_millis(500));
        let order = Mutex::new(String::new());
        let start = Instant::now();
        join_all(["a", "a", "a", "a", "b", "b"].map(async |namespace| {
            limiter.turn(&project, Mutation::Create, namespace).await;
            order.lock().push_str(namespace);
        }))
        .await;
        assert_eq!(*order.lock(), "ababaa");
        assert!(start.elapsed() >= Duration::from_millis(490 + 5 * 20));
    }

    #[tokio::test]
    async fn a_full_lane_delays_neither_deletes_nor_other_projects() {
        let limiter = Limiter::new(NonZeroU32::MIN);
        let at_once = |project: &str, change| limiter.turn(&project.parse().unwrap(), change, "a").now_or_never();
        assert!(at_once("p", Mutation::Create).is_some());
        assert!(at_once("p", Mutation::Create).is_none());
        assert!(at_once("p", Mutation::Delete).is_some());
        assert!(at_once("q", Mutation::Create).is_some());
    }
}
