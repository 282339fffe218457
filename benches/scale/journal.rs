//! Every version of every `QueuedResource`, and when a watch showed it.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::Result;
use futures::StreamExt;
use jiff::Timestamp;
use kube::{
    Api, ResourceExt,
    runtime::{WatchStreamExt, watcher},
};
use parking_lot::Mutex;

use crate::{
    api::{
        resource::QueuedResource,
        status::{Intent, Phase, Status},
    },
    rig::until,
};

#[derive(Clone, Default)]
pub struct Journal(Arc<Mutex<Objects>>);

#[derive(Default)]
struct Objects {
    present: BTreeMap<String, Vec<Version>>,
    deletions: Vec<Timestamp>,
    versions_without_a_request: usize,
}

#[derive(Clone)]
pub struct Version {
    pub seen: Timestamp,
    pub status: Status,
}

impl Journal {
    pub fn start(api: Api<QueuedResource>) -> Self {
        let journal = Self::default();
        let objects = journal.0.clone();
        tokio::spawn(watcher(api, watcher::Config::default()).default_backoff().for_each(move |event| {
            match event {
                Ok(watcher::Event::Apply(object) | watcher::Event::InitApply(object)) => {
                    let (name, status) = (object.name_any(), object.status.unwrap_or_default());
                    let mut objects = objects.lock();
                    objects.versions_without_a_request += usize::from(status.name.is_none());
                    objects.present.entry(name).or_default().push(Version { seen: Timestamp::now(), status });
                }
                Ok(watcher::Event::Delete(object)) => {
                    let mut objects = objects.lock();
                    objects.present.remove(&object.name_any());
                    objects.deletions.push(Timestamp::now());
                }
                Ok(_) => {}
                Err(error) => crate::progress(format_args!("the benchmark's watch failed: {error}")),
            }
            std::future::ready(())
        }));
        journal
    }

    /// When each object that has gone was seen to go.
    pub fn deletions(&self) -> Vec<Timestamp> {
        self.0.lock().deletions.clone()
    }

    pub fn versions_without_a_request(&self) -> usize {
        self.0.lock().versions_without_a_request
    }

    /// What `pick` finds in the versions of each object whose name starts with `prefix`.
    pub fn pick<T>(&self, prefix: &str, pick: impl Fn(&[Version]) -> Option<T>) -> BTreeMap<String, T> {
        let objects = self.0.lock();
        let named = objects.present.range(prefix.to_owned()..).take_while(|(name, _)| name.starts_with(prefix));
        named.filter_map(|(name, versions)| pick(versions).map(|found| (name.clone(), found))).collect()
    }

    /// Waits for `pick` to find something in `count` objects.
    pub async fn wait_for<T>(
        &self,
        prefix: &str,
        count: usize,
        pick: impl Fn(&[Version]) -> Option<T>,
    ) -> Result<BTreeMap<String, T>> {
        let enough = async || Ok(Some(self.pick(prefix, &pick)).filter(|found| found.len() >= count));
        until(&format!("{count} of {prefix}"), Duration::from_secs(1), enough).await
    }

    /// Waits for `count` objects to be Ready, and returns their cloud requests.
    pub async fn ready(&self, prefix: &str, count: usize) -> Result<BTreeMap<String, Intent>> {
        self.wait_for(prefix, count, ready).await
    }
}

pub fn ready(versions: &[Version]) -> Option<Intent> {
    let status = &versions.last()?.status;
    if status.phase == Some(Phase::Ready) { status.intent.clone() } else { None }
}

/// When the object entered the phase that it is in, if that is `phase`.
pub fn entered(phase: Phase) -> impl Fn(&[Version]) -> Option<Timestamp> {
    move |versions| versions.iter().rev().take_while(|it| it.status.phase == Some(phase)).last().map(|it| it.seen)
}

pub fn ready_and_newer_than(time: Option<Timestamp>) -> impl Fn(&[Version]) -> Option<Intent> {
    move |versions| if versions.first().map(|it| it.seen) > time { ready(versions) } else { None }
}
