//! One poller for each zone in use, so that reads grow with zones and pages, not with objects.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::MissedTickBehavior;

use super::{
    Location, Target,
    client::{Client, Transport},
    error::CloudError,
    http::Http,
    wire::RequestState,
    zone_cache::{Entry, Poll, ZoneCache, ZoneView},
};
use crate::metrics::METRICS;

/// Lists the requests of a zone, and its nodes if any request is ACTIVE.
pub async fn poll(cloud: &Client<impl Transport>, zone: &Location, started: Timestamp) -> Result<Poll, CloudError> {
    let requests = cloud.requests(zone).await?;
    let any_active = requests.iter().any(|found| found.state() == RequestState::Active);
    let nodes = if any_active { cloud.nodes(zone).await } else { Ok(vec![]) };
    Ok(Poll { started, requests, nodes })
}

/// Steps of the golden ratio spread any number of zones about evenly over the interval.
fn phase(interval: Duration, ordinal: usize) -> Duration {
    interval / 1000 * (1000 - u32::try_from(ordinal * 618 % 1000).unwrap_or_default())
}

pub struct Pollers<K> {
    cloud: Arc<Client<Http>>,
    interval: Duration,
    wake: Box<dyn Fn(K) + Send + Sync>,
    boards: Mutex<HashMap<Location, ZoneCache<K>>>,
    /// When each zone was last listed in full, or its poller started.
    read_at: Mutex<HashMap<Location, Instant>>,
}

impl<K: Ord + Clone + Send + 'static> Pollers<K> {
    pub fn new(cloud: Arc<Client<Http>>, interval: Duration, wake: impl Fn(K) + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self { cloud, interval, wake: Box::new(wake), boards: Mutex::default(), read_at: Mutex::default() })
    }

    pub fn view(&self, target: &Target) -> ZoneView {
        self.boards.lock().get(&target.location).map(|board| board.view(&target.id)).unwrap_or_default()
    }

    /// Starts the zone's poller if this is its first watcher.
    pub fn watch(self: &Arc<Self>, watcher: K, target: &Target, seen: Option<Arc<Entry>>) {
        let mut boards = self.boards.lock();
        let ordinal = boards.len();
        let board = boards.entry(target.location.clone()).or_insert_with(|| {
            self.read_at.lock().insert(target.location.clone(), Instant::now());
            tokio::spawn(self.clone().run(target.location.clone(), ordinal));
            ZoneCache::default()
        });
        board.watch(watcher, target.id.clone(), seen);
    }

    pub fn unwatch(&self, watcher: &K, location: &Location) {
        if let Some(board) = self.boards.lock().get_mut(location) {
            board.unwatch(watcher);
        }
    }

    pub fn each_board(&self, mut visit: impl FnMut(&Location, &ZoneCache<K>)) {
        self.boards.lock().iter().for_each(|(location, board)| visit(location, board));
    }

    pub fn refresh_metrics(&self) {
        let read_at = self.read_at.lock();
        METRICS.zone_read_age.clear();
        for (location, time) in read_at.iter() {
            let labels = vec![("project", location.project.to_string()), ("zone", location.zone.to_string())];
            let age = METRICS.zone_read_age.get_or_create(&labels);
            age.set(age.get().max(time.elapsed().as_secs_f64()));
        }
    }

    /// It polls at once, and from then on out of step with the other zones. In step, all their news
    /// would reach the API server in one burst.
    async fn run(self: Arc<Self>, location: Location, ordinal: usize) {
        let second = tokio::time::Instant::now() + phase(self.interval, ordinal);
        let mut ticks = tokio::time::interval_at(second, self.interval);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let poll = poll(&self.cloud, &location, Timestamp::now()).await;
            if let Some(error) = poll.as_ref().map_or_else(Some, |poll| poll.nodes.as_ref().err()) {
                tracing::warn!(%location, %error, "cannot list the zone");
            } else {
                self.read_at.lock().insert(location.clone(), Instant::now());
            }
            let woken = self.boards.lock().get_mut(&location).map(|board| board.post(poll));
            woken.into_iter().flatten().for_each(&self.wake);
            ticks.tick().await;
            if self.retire_if_unwatched(&location) {
                return;
            }
        }
    }

    fn retire_if_unwatched(&self, location: &Location) -> bool {
        let mut boards = self.boards.lock();
        let unwatched = !boards.get(location).is_some_and(ZoneCache::is_watched);
        if unwatched {
            boards.remove(location);
            self.read_at.lock().remove(location);
        }
        unwatched
    }
}
