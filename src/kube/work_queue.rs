//! Reconciles by name. kube's `Controller` cannot, because it drops a name whose object has been deleted.

use std::{
    collections::{HashMap, HashSet},
    hash::Hash,
    pin::pin,
};

use futures::{Stream, StreamExt, channel::mpsc::unbounded, stream::FuturesUnordered};
use jiff::Timestamp;
use kube::runtime::scheduler::{ScheduleRequest, scheduler};
use tokio::time::Instant;

use super::{error::KubeError, retry::Retry};
use crate::process::time_until;

const RECONCILES_AT_ONCE: usize = 8;

/// Runs until it is dropped. A name that is woken during its reconcile is reconciled again afterwards.
pub async fn run<K: Clone + Eq + Hash>(
    wakes: impl Stream<Item = K>,
    reconcile: impl AsyncFn(&K) -> Result<Option<Timestamp>, KubeError>,
) {
    let (requeue, requeues) = unbounded();
    let wakes = wakes.map(|message| ScheduleRequest { message, run_at: Instant::now() });
    let mut due = pin!(scheduler(futures::stream::select(wakes, requeues)));
    let mut reconciles = FuturesUnordered::new();
    let mut running = HashSet::new();
    let mut retries = HashMap::<K, Retry>::new();
    let reconcile = &reconcile;
    loop {
        let may_start = |name: &K| running.len() < RECONCILES_AT_ONCE && !running.contains(name);
        let mut next = due.as_mut().hold_unless(may_start);
        tokio::select! {
            Some(name) = next.next() => {
                running.insert(name.clone());
                reconciles.push(async move { (reconcile(&name).await, name) });
            }
            Some((result, name)) = reconciles.next() => {
                running.remove(&name);
                let mut retry = retries.remove(&name).unwrap_or_default();
                let delay = match result {
                    Ok(time) => time.map(time_until),
                    Err(error) => {
                        retry.record(&error);
                        retries.insert(name.clone(), retry);
                        Some(retry.delay())
                    }
                };
                if let Some(delay) = delay {
                    // The receiver lives as long as this loop.
                    drop(requeue.unbounded_send(ScheduleRequest { message: name, run_at: Instant::now() + delay }));
                }
            }
            else => return,
        }
    }
}
