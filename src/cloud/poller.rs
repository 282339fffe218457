//! One poller for each zone in use, so that reads grow with zones and pages, not with objects.

use std::{
    collections::HashMap,
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{FutureExt, future::BoxFuture};
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::MissedTickBehavior;

use super::{
    Location, Target,
    client::{Client, Transport},
    error::{CloudError, ErrorKind},
    wire::{RemoteResource, RequestState},
    zone_cache::{ZoneCache, ZoneEntry, ZoneList, ZoneView},
};
use crate::{api::key::ObjectKey, metrics::Metrics};

/// However short the interval, a poll that takes less than this is not slow.
const SLOW_POLL: Duration = Duration::from_secs(2);

/// Lists the requests of a zone, and its nodes if any request is ACTIVE.
pub async fn list_zone(
    cloud: &Client<impl Transport>,
    zone: &Location,
    started: Timestamp,
) -> Result<ZoneList, CloudError> {
    let requests = cloud.requests(zone).await?;
    let any_active = requests.iter().any(|remote| remote.state() == RequestState::Active);
    let nodes = if any_active { cloud.nodes(zone).await } else { Ok(vec![]) };
    Ok(ZoneList { started, requests, nodes })
}

type Lister<T> = Box<dyn Fn(Location) -> BoxFuture<'static, Result<T, CloudError>> + Send + Sync>;

type FollowUp = Box<dyn Fn(&Location, &ZoneList) -> Option<BoxFuture<'static, ()>> + Send + Sync>;

pub struct ZonePollers {
    interval: Duration,
    list: Lister<ZoneList>,
    list_requests: Lister<Vec<RemoteResource>>,
    /// Further calls that a list calls for. They run beside the next polls, one list's at a time.
    follow_up: FollowUp,
    wake: Box<dyn Fn(&ObjectKey) + Send + Sync>,
    /// Asked when a zone has no watcher left.
    may_stop: Box<dyn Fn(&Location) -> bool + Send + Sync>,
    state: Mutex<PollersState>,
}

#[derive(Default)]
struct PollersState {
    zones: HashMap<Location, PolledZone>,
    watchers: HashMap<ObjectKey, Location>,
}

struct PolledZone {
    cache: ZoneCache<ObjectKey>,
    /// When the zone was last listed in full, or its poller started.
    read_at: Instant,
}

impl ZonePollers {
    pub fn new<F, R>(
        interval: Duration,
        list: impl Fn(Location) -> F + Send + Sync + 'static,
        list_requests: impl Fn(Location) -> R + Send + Sync + 'static,
        follow_up: impl Fn(&Location, &ZoneList) -> Option<BoxFuture<'static, ()>> + Send + Sync + 'static,
        wake: impl Fn(&ObjectKey) + Send + Sync + 'static,
        may_stop: impl Fn(&Location) -> bool + Send + Sync + 'static,
    ) -> Arc<Self>
    where
        F: Future<Output = Result<ZoneList, CloudError>> + Send + 'static,
        R: Future<Output = Result<Vec<RemoteResource>, CloudError>> + Send + 'static,
    {
        Arc::new(Self {
            interval,
            list: Box::new(move |location| list(location).boxed()),
            list_requests: Box::new(move |location| list_requests(location).boxed()),
            follow_up: Box::new(follow_up),
            wake: Box::new(wake),
            may_stop: Box::new(may_stop),
            state: Mutex::default(),
        })
    }

    pub fn view(&self, target: &Target) -> ZoneView {
        self.state.lock().zones.get(&target.location).map(|zone| zone.cache.view(&target.id)).unwrap_or_default()
    }

    /// Starts the zone's poller if this is its first watcher.
    pub fn watch(self: &Arc<Self>, key: &ObjectKey, target: &Target, seen: Option<Arc<ZoneEntry>>) {
        let mut state = self.state.lock();
        state.unwatch(key);
        state.watchers.insert(key.clone(), target.location.clone());
        let offset = offset(self.interval, state.zones.len());
        let zone = state.zones.entry(target.location.clone()).or_insert_with(|| {
            tokio::spawn(self.clone().supervise(target.location.clone(), offset));
            PolledZone { cache: ZoneCache::default(), read_at: Instant::now() }
        });
        zone.cache.watch(key.clone(), target.id.clone(), seen);
    }

    pub fn unwatch(&self, key: &ObjectKey) {
        self.state.lock().unwatch(key);
    }

    pub fn for_each_zone(&self, mut visit: impl FnMut(&Location, &ZoneCache<ObjectKey>)) {
        for (location, zone) in &self.state.lock().zones {
            visit(location, &zone.cache);
        }
    }

    pub fn refresh_metrics(&self, metrics: &Metrics) {
        let state = self.state.lock();
        metrics.zone_read_age.clear();
        for (location, zone) in &state.zones {
            let labels = vec![("project", location.project.to_string()), ("zone", location.zone.to_string())];
            // A zone that is read as several accounts has one series, with the oldest read.
            let age = metrics.zone_read_age.get_or_create(&labels);
            age.set(age.get().max(zone.read_at.elapsed().as_secs_f64()));
        }
    }

    /// Starts the poller again if it dies. Each death counts as a failed poll, so status says so if it repeats.
    async fn supervise(self: Arc<Self>, location: Location, offset: Duration) {
        while let Err(error) = tokio::spawn(self.clone().poll(location.clone(), offset)).await {
            tracing::error!(%location, %error, "the zone's poller has died, and is started again");
            self.record(&location, Err(CloudError::new(ErrorKind::Unclear, "tpuq failed while it listed the zone")));
            tokio::time::sleep(self.interval).await;
            if self.retire_if_unwatched(&location) {
                return;
            }
        }
    }

    /// Polls at once, again after `offset`, and then at the interval, for as long as the zone has a watcher.
    async fn poll(self: Arc<Self>, location: Location, offset: Duration) {
        let mut ticks = tokio::time::interval_at(tokio::time::Instant::now() + offset, self.interval);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (follow_ups, mut queued) = tokio::sync::mpsc::channel(1);
        let polls = async {
            loop {
                let result = tokio::select! {
                    result = (self.list)(location.clone()) => result,
                    never = self.look_for_ends(&location) => match never {},
                };
                if let Some(follow_up) = result.as_ref().ok().and_then(|list| (self.follow_up)(&location, list)) {
                    // If two are under way or waiting already, a later list makes up for this one.
                    drop(follow_ups.try_send(follow_up));
                }
                self.record(&location, result);
                ticks.tick().await;
                if self.retire_if_unwatched(&location) {
                    return;
                }
            }
        };
        let following_up = async {
            while let Some(follow_up) = queued.recv().await {
                follow_up.await;
            }
        };
        tokio::select! {
            () = polls => {}
            () = following_up => {}
        }
    }

    /// A poll makes several calls. While one of them hangs, the requests alone still show a preemption.
    async fn look_for_ends(&self, location: &Location) -> Infallible {
        loop {
            tokio::time::sleep(self.interval.max(SLOW_POLL)).await;
            // It is for the poll to report a failure.
            if let Ok(requests) = (self.list_requests)(location.clone()).await
                && let Some(zone) = self.state.lock().zones.get_mut(location)
            {
                zone.cache.update_ends(requests).iter().for_each(&self.wake);
            }
        }
    }

    fn record(&self, location: &Location, result: Result<ZoneList, CloudError>) {
        let mut state = self.state.lock();
        let Some(zone) = state.zones.get_mut(location) else { return };
        match &result {
            Ok(ZoneList { nodes: Ok(_), .. }) => zone.read_at = Instant::now(),
            Ok(ZoneList { nodes: Err(error), .. }) | Err(error) => {
                tracing::warn!(%location, %error, "cannot list the zone");
            }
        }
        for key in zone.cache.update(result) {
            (self.wake)(&key);
        }
    }

    fn retire_if_unwatched(&self, location: &Location) -> bool {
        let mut state = self.state.lock();
        let watched = state.zones.get(location).is_some_and(|zone| zone.cache.is_watched());
        let retires = !watched && (self.may_stop)(location);
        if retires {
            state.zones.remove(location);
        }
        retires
    }
}

impl PollersState {
    fn unwatch(&mut self, key: &ObjectKey) {
        if let Some(location) = self.watchers.remove(key)
            && let Some(zone) = self.zones.get_mut(&location)
        {
            zone.cache.unwatch(key);
        }
    }
}

/// Zones are polled out of step, or all their news would reach the API server in one burst. Steps of the golden
/// ratio spread any number of zones about evenly over the interval.
fn offset(interval: Duration, earlier_zones: usize) -> Duration {
    interval / 1000 * (1000 - u32::try_from(earlier_zones * 618 % 1000).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering};

    use futures::{StreamExt, channel::mpsc::unbounded};

    use super::{super::zone_cache::FAILURES_TO_REPORT, *};

    #[tokio::test]
    async fn a_poller_that_dies_is_reported_and_started_again() {
        let broken = Arc::new(AtomicBool::new(true));
        let list = {
            let broken = broken.clone();
            move |_| {
                assert!(!broken.load(Ordering::Relaxed), "a fault in the poller");
                std::future::ready(Ok(ZoneList { started: Timestamp::now(), requests: vec![], nodes: Ok(vec![]) }))
            }
        };
        let (wake, mut woken) = unbounded();
        let wake = move |_: &ObjectKey| drop(wake.unbounded_send(()));
        let pollers =
            ZonePollers::new(Duration::from_millis(1), list, |_| std::future::pending(), |_, _| None, wake, |_| true);
        let location = Location { project: "p".parse().unwrap(), zone: "z".parse().unwrap(), impersonate: None };
        let target = Target { location, id: "id".parse().unwrap() };
        pollers.watch(&ObjectKey::new("n", "a", "u"), &target, None);
        let patience = Duration::from_secs(30);

        tokio::time::timeout(patience, woken.next()).await.unwrap();
        assert!(pollers.view(&target).failing.is_some_and(|(_, failures)| failures >= FAILURES_TO_REPORT));

        broken.store(false, Ordering::Relaxed);
        tokio::time::timeout(patience, woken.next()).await.unwrap();
        let view = pollers.view(&target);
        assert!(view.failing.is_none() && view.listed.is_some());
    }
}
