//! The bucket: the wire to it, and promise 7 across a lost cluster.

use std::collections::BTreeMap;

use axum::http::HeaderMap;
use kube::ResourceExt;

use super::{api::path, environment::Environment, link::Link, once::ScriptStart, world::World};
use crate::{
    api::{conditions::BUCKET_USABLE, is_deleting, retry_request, run::Run, run_status::RunPhase, script::Script},
    bucket::{BucketEnvironment, Outages},
    cloud::storage::{Storage, StorageCall, StorageError, StorageErrorKind, StorageReply, StorageTransport},
    emulator::{
        faults::FaultEffect,
        journal::{EmulatedResult, ScriptRecord},
        settings::Failure,
        storage::route::BucketCall,
    },
};

/// The operator's limit on a call.
const STORAGE_TIMEOUT: i64 = 10_000;

/// By the Run's path, each success that a status has shown as safe and that nobody has given up since.
#[derive(Default)]
pub struct SafeSuccesses(BTreeMap<String, SafeSuccess>);

struct SafeSuccess {
    work: (String, BTreeMap<String, String>),
    retry: Option<String>,
}

/// The script, and the variables that its author gave it.
fn work_of(record: &ScriptRecord) -> (String, BTreeMap<String, String>) {
    let mut variables = record.variables.clone();
    variables.retain(|name, _| !name.starts_with("TPUQ_"));
    (record.script.clone(), variables)
}

impl World {
    pub fn uses_the_bucket(&self) -> bool {
        self.has_bucket && self.has_runs()
    }

    /// Whether an earlier Run of this name has succeeded with this script, which the bucket may remember.
    pub fn may_be_recorded(&self, run: &Run, script: &Script) -> bool {
        let is_earlier = |start: &ScriptStart| start.run == Some(path(run)) && start.run_uid != run.uid();
        let has_succeeded = |it: &ScriptRecord| {
            it.result == Some(EmulatedResult::Succeeded) && Some(&it.script) == script.script.as_deref()
        };
        self.has_bucket && !self.scripts(|start, it| is_earlier(start) && has_succeeded(it)).is_empty()
    }

    /// At each write of a Run.
    pub fn record_safe_success(&self, old: Option<&Run>, run: &Run) {
        if !self.has_bucket || self.is_destroying.get() {
            return;
        }
        let is_newly_deleted = is_deleting(run) && old.is_some_and(|old| !is_deleting(old));
        let is_safe = |run: &Run| {
            run.status.as_ref().is_some_and(|status| {
                status.phase == Some(RunPhase::Succeeded)
                    && status.conditions.get(BUCKET_USABLE).is_none()
                    && status.seen_retry == retry_request(run)
            })
        };
        let ran = self.scripts(|start, it| start.run_uid == run.uid() && it.result == Some(EmulatedResult::Succeeded));
        let was_retained = self.went_with_a_retained_set(run);
        let successes = &mut self.oracle.borrow_mut().work.safe_successes.0;
        let is_retried = |success: &SafeSuccess| retry_request(run).is_some() && retry_request(run) != success.retry;
        if (is_newly_deleted && !was_retained) || successes.get(&path(run)).is_some_and(is_retried) {
            successes.remove(&path(run));
        } else if let Some((_, ran)) =
            ran.last().filter(|_| is_safe(run) && !is_deleting(run) && !old.is_some_and(is_safe))
        {
            successes.insert(path(run), SafeSuccess { work: work_of(ran), retry: retry_request(run) });
        }
    }

    fn went_with_a_retained_set(&self, run: &Run) -> bool {
        let oracle = self.oracle.borrow();
        run.owner_references().iter().any(|owner| oracle.work.sets_deleted_with_retain.contains(&owner.uid))
    }

    /// When the script of the Run at this path starts, in whatever cluster.
    pub fn judge_start_after_a_safe_success(&self, path: &str, record: &ScriptRecord) {
        let success = self.oracle.borrow_mut().work.safe_successes.0.remove(path);
        self.require(success.is_none_or(|success| success.work != work_of(record)), || {
            format!("once: {} starts on {}, and its success was in the bucket", record.task, record.request)
        });
    }
}

impl BucketEnvironment for Environment {
    type Storage = Link;

    fn storage(&self) -> &Storage<Link> {
        &self.storage
    }

    fn outages(&self) -> &Outages {
        &self.process.outages
    }
}

enum StorageMishap {
    Refused(i32),
    ReplyLost,
    Hangs,
}

impl StorageTransport for Link {
    async fn send(&self, call: StorageCall<'_>) -> Result<StorageReply, StorageError> {
        let world = &self.world;
        let query: Vec<_> = call.query.iter().map(|(key, value)| ((*key).into(), (*value).into())).collect();
        let call = BucketCall::route(call.method.as_str(), &call.path, &query, &HeaderMap::new(), &call.body.into());
        let call = call.unwrap();
        world.gap().await;
        let weather = world.weather.get();
        let mut mishap = None;
        if weather.outage || weather.bucket_outage || world.chance(weather.cloud_faults) {
            let refusals = [7, 8, 14].map(StorageMishap::Refused);
            mishap = world.pick(refusals.into_iter().chain([StorageMishap::ReplyLost, StorageMishap::Hangs]));
        }
        let land = |effect: Option<FaultEffect>| {
            let reply = world.cloud.borrow_mut().answer_storage(&call, effect.as_ref(), world.now());
            world.log(|| format!("bucket: {} {}: {}", call.method, call.object, reply.status));
            world.judge_starts();
            StorageReply { status: reply.status, headers: HeaderMap::new(), body: reply.body.into() }
        };
        let reply = match mishap {
            None => Some(land(None)),
            Some(StorageMishap::Refused(code)) => Some(land(Some(FaultEffect::Error(Failure::new(code, "no"))))),
            Some(StorageMishap::ReplyLost) => {
                land(None);
                None
            }
            Some(StorageMishap::Hangs) => {
                world.sleep(STORAGE_TIMEOUT).await;
                None
            }
        };
        world.gap().await;
        reply.ok_or_else(|| StorageError::new(StorageErrorKind::Unavailable, "no reply"))
    }
}
