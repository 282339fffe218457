//! The scripts on the VMs, and the users who run them.

use serde_json::{Value, json};

use super::world::{SETTLE, World};
use crate::emulator::{
    settings::{ReportSettings, RunPlan, WorkerIndex},
    state::{EmulatedState, ResourceName},
};

const REPORT: &str = "tpuq/report";

impl World {
    /// From now on requests have a script, which ends by itself.
    pub fn use_runs(&self) {
        let plan = ReportSettings {
            seconds: self.one_of([0.5, 25.0, 100.0]),
            exit_code: self.one_of([0, 0, 0, 3]),
            ..ReportSettings::default()
        };
        self.log(|| format!("scripts: {plan:?}"));
        self.cloud.borrow_mut().settings.reports = Some(plan);
    }

    pub fn has_runs(&self) -> bool {
        self.cloud.borrow().settings.reports.is_some()
    }

    pub fn run_spec(&self) -> Value {
        let mut run = json!({"script": self.one_of(["train", "train --again"])});
        self.maybe(&mut run, 300, "keepOnFailure", "90s".into());
        run
    }

    pub fn parameters(&self) -> Value {
        (0..self.one_of([1, 2, 3, 3])).map(|_| json!({"LR": self.one_of(["1", "1", "2"])})).collect()
    }

    pub fn script_acts(&self) {
        let requests = self
            .cloud
            .borrow()
            .requests
            .iter()
            .filter(|(_, it)| it.state == EmulatedState::Active)
            .map(|(name, it)| (name.clone(), it.order.node_ids.clone()))
            .collect::<Vec<_>>();
        let Some((name, node_ids)) = self.pick(requests) else { return };
        let (now, choice) = (self.now(), self.up_to(4));
        let node = ResourceName { id: node_ids[0].clone(), ..name.clone() };
        self.log(|| format!("scripts: act {choice} on {name}"));
        let mut cloud = self.cloud.borrow_mut();
        match choice {
            // One worker fails, and any others hang.
            0 | 1 => {
                let failing_worker = Some(WorkerIndex { slice: node_ids.len() - 1, worker: 0 });
                drop(cloud.plan_run(&name, RunPlan { seconds: 0.0, exit_code: 7, failing_worker, silent: false }, now));
            }
            // A preemption kills the script, whose exit is reported well before the preemption is.
            2 | 3 => {
                let delay = u32::try_from(self.up_to(SETTLE / 1000 - 1)).unwrap();
                cloud.kill_vms(&name, delay.into(), now).unwrap();
                let second = now.as_second();
                let report = json!({"worker": 0, "startTime": second, "time": second, "exitCode": 143});
                cloud.set_guest_attribute(&node, 0, REPORT, Some(report.to_string())).unwrap();
            }
            _ => cloud.settings.guest.attributes_disabled = true,
        }
    }
}
