//! The users who run scripts, and what befalls the VMs under them.

use std::sync::Arc;

use kube::ResourceExt;
use serde_json::{Value, from_value, json};

use super::{
    api::path,
    truth::RequestKey,
    world::{SETTLE, World},
};
use crate::{
    api::{RETRY_ANNOTATION, run::Run, run_status::RunPhase, set::QueuedResourceSet},
    emulator::{
        hosts::HostMaintenance,
        journal::EmulatedResult,
        route::ApiCall,
        settings::{ReportSettings, RunPlan, WorkerIndex},
        state::{EmulatedState, Emulator, ResourceName},
    },
};

impl World {
    /// From now on requests and sets have scripts, which end by themselves.
    pub fn use_runs(&self) {
        let plan = ReportSettings {
            seconds: self.one_of([0.5, 25.0, 100.0]),
            exit_code: self.one_of([0, 0, 0, 0, 3]),
            setup_seconds: self.one_of([0.0, 30.0]),
            setup_exit_code: self.chance(100).into(),
            stop_seconds: self.one_of([0.0, 30.0]),
            ..ReportSettings::default()
        };
        let settings = &mut self.cloud.borrow_mut().settings;
        settings.reports = Some(plan);
        settings.seconds.patching = self.one_of([0.0, 2.0, 25.0]);
        settings.seconds.boot_spread = self.one_of([0.0, 0.0, 70.0]);
        settings.open.request_shows_patches = self.chance(500);
        settings.open.replaced_slice_keeps_metadata = self.chance(500);
        self.log(|| format!("scripts: {plan:?} {:?}", settings.seconds));
    }

    pub fn has_runs(&self) -> bool {
        self.cloud.borrow().settings.reports.is_some()
    }

    pub fn run_spec(&self) -> Value {
        let mut run = json!({"script": self.script()});
        self.maybe(&mut run, 200, "keepOnFailure", "90s".into());
        self.maybe(&mut run, 100, "timeout", "30s".into());
        let secret = json!({"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "secret", "key": "token"}}});
        self.maybe(&mut run, 200, "env", json!([secret]));
        run
    }

    fn script(&self) -> &str {
        self.one_of(["train", "train --again"])
    }

    pub fn parameters(&self) -> Value {
        (0..self.one_of([1, 2, 3, 3])).map(|_| json!({"LR": self.one_of(["1", "1", "2", "3"])})).collect()
    }

    fn pool(&self) -> Value {
        let mut pool = json!({"idleTimeout": self.one_of(["0s", "0s", "45s"])});
        self.maybe(&mut pool, 500, "setup", self.one_of(["install", "install --again"]).into());
        self.maybe(&mut pool, 150, "minReplicas", 1.into());
        pool
    }

    /// Makes a set whose template has a run into a bare pool, or a sweep with or without a pool.
    pub fn give_work(&self, spec: &mut Value) {
        if self.chance(400) {
            spec["pool"] = self.pool();
            json_patch::merge(spec, &json!({"template": {"spec": {"run": null}}, "maxActiveDuration": null}));
            return;
        }
        self.maybe(spec, 500, "pool", self.pool());
        self.maybe(spec, 700, "parameters", self.parameters());
        self.maybe(spec, 600, "parallelism", self.one_of([1, 2]).into());
        self.maybe(spec, 300, "requeue", json!({"runFailures": 1}));
        self.maybe(spec, 100, "maxFailures", 1.into());
    }

    /// An edit that only a set with work can have.
    pub fn edit_of_work(&self, set: &QueuedResourceSet) -> Value {
        match self.up_to(5) {
            _ if !set.spec.has_run() => json!({"pool": self.pool()}),
            0 => json!({"pool": self.chance(700).then(|| self.pool())}),
            1 => json!({"parallelism": self.one_of([1, 2])}),
            2 | 3 if set.spec.parameters.is_some() => json!({"parameters": self.parameters()}),
            _ => json!({"template": {"spec": {"run": {"script": self.script()}}}}),
        }
    }

    /// For a bare pool, if there is one.
    pub fn apply_run(&self) {
        let pools = self.all::<QueuedResourceSet>().into_iter().filter(|set| !set.spec.has_run());
        let Some(pool) = self.pick(pools) else { return };
        let (name, mut spec) = (self.one_of(["r1", "r2", "r3", "r4"]), self.run_spec());
        spec["pool"] = pool.name_any().into();
        self.maybe(&mut spec, 300, "retries", 1.into());
        self.maybe(&mut spec, 200, "priority", 1.into());
        self.maybe(&mut spec, 100, "ttlAfterFinished", "20s".into());
        self.log(|| format!("user: apply {name} {spec}"));
        self.create(&pool.namespace().unwrap(), Run::new(name, from_value(spec).unwrap()));
    }

    pub fn work_acts(&self) {
        match self.up_to(9) {
            0 | 1 => self.apply_run(),
            2..=4 => self.touch_run(),
            _ => self.vm_acts(),
        }
    }

    fn touch_run(&self) {
        let Some(run) = self.pick(self.all::<Run>()) else { return };
        let choice = self.one_of(["cancel", "cancel", "retry", "retry", "delete", "tidy up after", "retry the set of"]);
        self.log(|| format!("user: {choice} {}", path(&*run)));
        let value = self.clock.get().to_string();
        match choice {
            "cancel" => self.edit(&*run, |run| run.spec.cancel = Some(true)),
            "retry" => self.edit(&*run, |run| {
                run.spec.cancel = None;
                run.annotations_mut().insert(RETRY_ANNOTATION.into(), value);
            }),
            "delete" => {
                let has_succeeded = run.phase() == Some(RunPhase::Succeeded);
                self.oracle.borrow_mut().work.runs.get_mut(&run.uid().unwrap()).unwrap().was_deleted_unfinished |=
                    !has_succeeded;
                self.oracle.borrow_mut().work.runs.get_mut(&run.uid().unwrap()).unwrap().was_deleted_by_hand = true;
                self.delete(&*run);
            }
            "tidy up after" => self.delete_successes(),
            _ => {
                if let Some(mut set) = self.pool_of(&run).map(Arc::unwrap_or_clone) {
                    set.annotations_mut()
                        .insert(RETRY_ANNOTATION.into(), format!("{}{value}", self.one_of(["", "all-"])));
                    self.store(set);
                }
            }
        }
    }

    pub fn delete_successes(&self) {
        for run in self.all::<Run>().iter().filter(|run| run.phase() == Some(RunPhase::Succeeded)) {
            self.delete(&**run);
        }
    }

    /// Deletes a pool's TPU on which a Run has succeeded, before any status shows that.
    pub fn delete_an_unread_tpu(&self) {
        let mut unread =
            self.scripts(|start, it| start.run_uid.is_some() && it.result == Some(EmulatedResult::Succeeded));
        unread.retain(|(_, it)| !self.oracle.borrow().work.read_successes.contains(&it.assignment_id));
        if let Some(tpu) =
            unread.last().and_then(|(start, _)| self.by_uid(&start.tpu_uid)).filter(|it| it.status.is_some())
        {
            self.log(|| format!("user: delete {}", path(&*tpu)));
            self.delete_by_hand(&tpu);
        }
    }

    pub fn pool_of(&self, run: &Run) -> Option<Arc<QueuedResourceSet>> {
        self.stored(&format!("{}/{}", run.namespace()?, run.pool()))
    }

    fn vm_acts(&self) {
        let mut cloud = self.cloud.borrow_mut();
        let alive = cloud.requests.iter().filter(|(_, it)| it.state == EmulatedState::Active && !it.vms_killed);
        let Some((name, request)) = self.pick(alive) else { return };
        let (name, key, now) = (name.clone(), (name.clone(), request.created), self.now());
        let (slice, node) = self.pick(request.order.node_ids.iter().enumerate()).unwrap();
        let node = ResourceName { id: node.clone(), ..name.clone() };
        let worker = self.pick(0..request.order.slice.workers).unwrap();
        let (slices, workers) = (request.order.node_ids.len(), request.order.slice.workers);
        let log = |what: String| self.log(|| format!("vms: {what} on {name}"));
        match self.up_to(10) {
            0 | 1 => {
                log("one worker fails, and any others hang".into());
                let failing_worker = Some(WorkerIndex { slice, worker });
                drop(cloud.plan_run(&name, RunPlan { exit_code: 7, failing_worker, ..RunPlan::default() }, now));
            }
            2 | 3 => {
                log("a preemption begins, which Google reports later".into());
                let delay = u32::try_from(self.up_to(SETTLE / 1000 - 1)).unwrap();
                cloud.kill_vms(&name, delay.into(), now).unwrap();
                self.report_a_killed_script(&mut cloud, &node, worker);
            }
            4 | 5 => {
                let (loses_disk, loses_guest_attributes) = (self.chance(400), self.chance(400));
                let seconds = self.one_of([2.0, 40.0, 200.0]);
                let maintenance = HostMaintenance { worker, seconds, loses_disk, loses_guest_attributes };
                log(format!("{maintenance:?}"));
                cloud.maintain(&node, maintenance, now).unwrap();
                self.record_outage_of_vms(
                    key,
                    loses_disk || loses_guest_attributes,
                    loses_disk && (slices, workers) == (1, 1),
                );
            }
            6 => {
                log(format!("slice {slice} is replaced"));
                cloud.replace_slice(&node, self.one_of([2.0, 40.0]), now).unwrap();
                self.record_outage_of_vms(key, true, slices == 1);
            }
            7..=9 => {
                let seconds = self.one_of([1.0, 20.0, 60.0]);
                log(format!("an ssh of {seconds} s"));
                cloud.ssh(&node, seconds, now).unwrap();
            }
            _ => {
                self.log(|| "google: guest attributes are turned off".into());
                // As a change of settings, so that idle agents find out too, and report through the bucket.
                let settings = serde_json::json!({"guest": {"attributesDisabled": true}});
                cloud.control("PATCH", &["settings"], settings, now).unwrap();
            }
        }
    }

    fn record_outage_of_vms(&self, request: RequestKey, loses_reports: bool, loses_all_disks: bool) {
        let truth = &mut self.oracle.borrow_mut().truth;
        if loses_reports {
            truth.reports_lost_at.insert(request.clone(), self.now());
        }
        if loses_all_disks {
            truth.wiped_at.insert(request.clone(), self.now());
        }
        truth.record_disruption(request);
    }

    /// A worker that outlives its peers by a moment aborts, and reports that.
    fn report_a_killed_script(&self, cloud: &mut Emulator, node: &ResourceName, worker: u64) {
        let path = [
            "v2",
            "projects",
            &node.project,
            "locations",
            &node.zone,
            "nodes",
            &format!("{}:getGuestAttributes", node.id),
        ];
        let query = json!({"queryPath": "tpuq/report", "workerIds": [worker.to_string()]});
        let call = ApiCall::route("POST", &path, vec![], query).unwrap();
        let (_, reply) = cloud.answer(&call, None, self.now());
        let Some(text) = reply["guestAttributes"][0]["queryValue"]["items"][0]["value"].as_str() else { return };
        let mut report: Value = serde_json::from_str(text).unwrap();
        if report["assignment"]["state"] == "running" {
            let second = self.now().as_second();
            let exit = json!({"time": second, "assignment": {"state": "exited", "exitCode": 134, "endTime": second}});
            json_patch::merge(&mut report, &exit);
            cloud.set_guest_attribute(node, worker, "tpuq/report", Some(report.to_string())).unwrap();
        }
    }
}
