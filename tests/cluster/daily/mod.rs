//! What people use every day: `tpuq status`, `wait` and `ssh`, and kubectl's columns and Events.

mod health;
mod kubectl;
mod ssh;
mod status;
mod wait;

use std::process::Command;

use serde_json::{Value, json};

use crate::rig::*;

impl Rig {
    /// A command of tpuq in this namespace.
    fn command(&self, line: &str) -> Command {
        let words: Vec<_> = line.split_whitespace().collect();
        let mut command = tpuq(&[words[0], "-n", &self.name]);
        command.args(&words[1..]);
        command
    }

    fn run(&self, line: &str) -> Ran {
        run(&mut self.command(line), "")
    }

    /// Starts the sweep `s`, whose runs go on until [`Self::end_replica`].
    fn start_sweep(&self, mut fields: Value) {
        self.cloud.set(json!({"reports": {"seconds": 86_400}}));
        fields["template"]["run"]["script"] = "train".into();
        self.apply(&set("s", fields));
    }

    fn end_replica(&self, replica: usize, exit_code: u8) {
        let child = self.next_child(replica, "Ready", &[]);
        self.cloud.plan_run(cloud_id(&child), json!({"seconds": 0, "exitCode": exit_code}));
        self.until(SET, "s", "aware of the end", |it| it["status"]["slots"][replica].get("stop").is_some());
    }
}

/// Each run of spaces as one, so that a test need not know the widths of columns.
fn squeezed(output: &str) -> String {
    output.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ") + "\n").collect()
}
