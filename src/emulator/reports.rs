//! Runs without processes: the emulator writes the reports that tpuq's wrapper would, as a function of the time.

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;

use super::{
    error::ApiError,
    later,
    settings::{RunPlan, WorkerIndex},
    state::{EmulatedState, Emulator, ResourceName},
};

/// The key of the nodes' metadata that marks a request as having a run.
pub(super) const SCRIPT_KEY: &str = "tpuq-run-script";
pub(super) const REPORT_PATH: &str = "tpuq/report";
const REPORT_SECONDS: i64 = 60;

/// When and how a run really ended, whatever has been read of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct RunEnd {
    pub time: Timestamp,
    pub result: EmulatedResult,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum EmulatedResult {
    /// Every worker exited with 0.
    Succeeded,
    /// A worker exited with this code.
    Failed(u8),
    /// The VMs died first.
    Killed,
}

#[derive(Clone, Debug)]
pub(super) struct EmulatedRun {
    plan: RunPlan,
    started: Timestamp,
    exits: Timestamp,
    killed: Option<Timestamp>,
    /// The start and the end of an attempt that a reset cut short. Its last report stays until the next starts.
    interrupted: Option<(Timestamp, Timestamp)>,
    /// The latest boot after the exit, at which the result is reported again.
    reported_again: Option<Timestamp>,
}

impl EmulatedRun {
    pub fn new(plan: RunPlan, started: Timestamp) -> Self {
        let exits = later(started, plan.seconds);
        Self { plan, started, exits, killed: None, interrupted: None, reported_again: None }
    }

    pub fn kill(&mut self, now: Timestamp) {
        self.killed.get_or_insert(now);
    }

    pub fn reboot(&mut self, now: Timestamp, ready_at: Timestamp) {
        if self.killed.is_some() {
            return;
        }
        if self.exits <= now {
            self.reported_again = Some(ready_at);
        } else {
            let interrupted = if self.started <= now { Some((self.started, now)) } else { self.interrupted };
            *self = Self { interrupted, ..Self::new(self.plan, ready_at) };
        }
    }

    /// The last time, up to `now`, at which the VMs were alive.
    fn alive_until(&self, now: Timestamp) -> Timestamp {
        self.killed.map_or(now, |killed| killed.min(now))
    }

    pub fn end(&self, now: Timestamp) -> Option<RunEnd> {
        if self.exits <= self.alive_until(now) {
            match self.plan.exit_code {
                0 if self.plan.failing_worker.is_none() => {
                    return Some(RunEnd { time: self.exits, result: EmulatedResult::Succeeded });
                }
                // The other workers still hang.
                0 => {}
                code => return Some(RunEnd { time: self.exits, result: EmulatedResult::Failed(code) }),
            }
        }
        self.killed.map(|time| RunEnd { time, result: EmulatedResult::Killed })
    }

    /// The value of the worker's report, if it has made one.
    pub fn report(&self, index: WorkerIndex, now: Timestamp) -> Option<String> {
        let now = self.alive_until(now);
        let (started, until) = if now < self.started { self.interrupted? } else { (self.started, now) };
        let periods = until.duration_since(started).as_secs() / REPORT_SECONDS;
        let mut report = json!({
            "worker": index.worker,
            "startTime": started.as_second(),
            "time": started.as_second() + periods * REPORT_SECONDS,
            "tail": BASE64_STANDARD.encode(format!("emulated output of slice {}, worker {}\n", index.slice, index.worker)),
        });
        if self.exits <= now && self.plan.failing_worker.is_none_or(|failing| failing == index) {
            report["exitCode"] = self.plan.exit_code.into();
            report["endTime"] = self.exits.as_second().into();
            report["time"] = self.reported_again.filter(|time| *time <= now).unwrap_or(self.exits).as_second().into();
        }
        Some(report.to_string())
    }
}

impl Emulator {
    /// Overrides the setting `reports` for one request whose run has not ended. If the script should have
    /// exited already, it exits now.
    pub fn plan_run(&mut self, name: &ResourceName, plan: RunPlan, now: Timestamp) -> Result<(), ApiError> {
        self.advance(now);
        let request = self.request_mut(name)?;
        if request.metadata(SCRIPT_KEY).is_none() {
            return Err(ApiError::new(9, format!("The request has no {SCRIPT_KEY} in its metadata")));
        }
        if request.vms_killed || request.run.as_ref().is_some_and(|run| run.end(now).is_some()) {
            return Err(ApiError::new(9, "The request's run has ended"));
        }
        if let Some(index) = plan.failing_worker
            && (index.slice >= request.order.node_ids.len() || index.worker >= request.order.slice.workers)
        {
            return Err(ApiError::invalid("The request has no such worker"));
        }
        request.run_plan = Some(plan);
        if request.state == EmulatedState::Active
            && let Some(boot) = request.nodes.first().and_then(|node| node.boot)
        {
            let run = request.run.get_or_insert_with(|| EmulatedRun::new(plan, boot.ready_at));
            run.plan = plan;
            run.exits = later(run.started, plan.seconds).max(now);
        }
        Ok(())
    }

    /// How the emulated run of the latest request of this name has ended by `now`, even if the request is gone.
    pub fn run_end(&self, name: &ResourceName, now: Timestamp) -> Option<RunEnd> {
        match self.requests.get(name) {
            Some(request) => request.run.as_ref()?.end(now),
            None => self.past_run_ends.get(name).copied(),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::emulator::route::ApiCall;

    /// With the default settings, a request that is created at 0 has booted by then.
    const BOOT: i64 = 3;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn name() -> ResourceName {
        ResourceName { project: "p".into(), zone: "z".into(), id: "a".into() }
    }

    fn post(emulator: &mut Emulator, path: &[&str], body: Value, second: i64) -> Value {
        let path = [&["v2", "projects", "p", "locations", "z"], path].concat();
        let call = ApiCall::route("POST", &path, vec![("queuedResourceId".into(), "a".into())], body).unwrap();
        let (status, reply) = emulator.answer(&call, None, at(second));
        assert_eq!(status, 200, "{reply}");
        reply
    }

    /// One slice of four workers, whose scripts exit with 0 after 200 seconds.
    fn emulator_with_a_run() -> Emulator {
        let mut emulator = Emulator::new(serde_json::from_value(json!({"reports": {"seconds": 200}})).unwrap());
        let node = json!({"acceleratorType": "v6e-16", "runtimeVersion": "r", "metadata": {SCRIPT_KEY: "true"}});
        let body = json!({"tpu": {"nodeSpec": [{"parent": name().parent(), "nodeId": "a", "node": node}]}});
        post(&mut emulator, &["queuedResources"], body, 0);
        emulator
    }

    /// One field of each worker's report.
    fn read(emulator: &mut Emulator, field: &str, second: i64) -> Vec<Option<i64>> {
        let reply = post(emulator, &["nodes", "a:getGuestAttributes"], json!({"queryPath": "tpuq/"}), second);
        let field_of = |entry: &Value| {
            serde_json::from_str::<Value>(entry["queryValue"]["items"][0]["value"].as_str()?).unwrap()[field].as_i64()
        };
        reply["guestAttributes"].as_array().unwrap().iter().map(field_of).collect()
    }

    #[test]
    fn workers_report_each_minute_and_then_their_exit() {
        let mut emulator = emulator_with_a_run();
        assert_eq!(read(&mut emulator, "time", BOOT - 1), [None; 4]);
        assert_eq!(read(&mut emulator, "worker", BOOT + 1), [0, 1, 2, 3].map(Some));
        assert_eq!(read(&mut emulator, "time", BOOT + 130), [Some(BOOT + 120); 4]);
        assert_eq!(read(&mut emulator, "exitCode", BOOT + 199), [None; 4]);
        assert_eq!(emulator.run_end(&name(), at(BOOT + 199)), None);
        assert_eq!(read(&mut emulator, "exitCode", BOOT + 201), [Some(0); 4]);

        emulator.remove(&name(), at(500));
        let end = emulator.run_end(&name(), at(600)).unwrap();
        assert_eq!((end.time.as_second(), end.result), (BOOT + 200, EmulatedResult::Succeeded));
    }

    #[test]
    fn a_reset_repeats_an_unfinished_run_and_not_a_finished_one() {
        let mut emulator = emulator_with_a_run();
        post(&mut emulator, &["queuedResources", "a:reset"], json!({}), 100);
        assert_eq!(read(&mut emulator, "startTime", 100), [Some(BOOT); 4], "the last report stays during the boot");
        assert_eq!(read(&mut emulator, "endTime", 299), [None; 4]);
        assert_eq!(read(&mut emulator, "endTime", 301), [Some(300); 4]);

        post(&mut emulator, &["queuedResources", "a:reset"], json!({}), 400);
        assert_eq!(read(&mut emulator, "endTime", 401), [Some(300); 4]);
        assert_eq!(read(&mut emulator, "time", 401), [Some(400); 4]);
    }

    #[test]
    fn killed_vms_fall_silent_before_google_reports_the_preemption() {
        let mut emulator = emulator_with_a_run();
        emulator.kill_vms(&name(), 300.0, at(100)).unwrap();
        assert_eq!(read(&mut emulator, "time", 399), [Some(BOOT + 60); 4]);
        assert_eq!(read(&mut emulator, "exitCode", 399), [None; 4]);
        assert_eq!(emulator.requests[&name()].state, EmulatedState::Active);
        emulator.advance(at(400));
        assert_eq!(emulator.requests[&name()].state, EmulatedState::Suspending);
        assert_eq!(emulator.run_end(&name(), at(400)), Some(RunEnd { time: at(100), result: EmulatedResult::Killed }));
    }

    #[test]
    fn one_worker_fails_while_the_others_hang_and_the_past_is_not_rewritten() {
        let mut emulator = emulator_with_a_run();
        let plan = RunPlan { seconds: 10.0, exit_code: 7, failing_worker: Some(WorkerIndex { slice: 0, worker: 2 }) };
        emulator.plan_run(&name(), plan, at(50)).unwrap();
        assert_eq!(read(&mut emulator, "exitCode", 1000), [None, None, Some(7), None]);
        let end = RunEnd { time: at(50), result: EmulatedResult::Failed(7) };
        assert_eq!(emulator.run_end(&name(), at(1000)), Some(end));
        assert!(emulator.plan_run(&name(), plan, at(1000)).is_err());
    }
}
