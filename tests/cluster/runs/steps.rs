//! The steps that the tests of pools and sweeps share. The set is named `s`, and a sweep's entries differ in `LR`.

use serde_json::{Value, json};

use crate::{rig::*, sets::name};

pub fn pool(mut fields: Value) -> Value {
    json_patch::merge(&mut fields, &json!({"pool": {}}));
    set("s", fields)
}

/// A Run on the pool, with a merge patch on its spec.
pub fn pool_run(name: &str, changes: Value) -> Value {
    let mut run = json!({"apiVersion": "tpuq.dev/v1alpha1", "kind": RUN, "metadata": {"name": name}});
    run["spec"] = json!({"pool": "s", "script": "train"});
    json_patch::merge(&mut run, &Value::from_iter([("spec", changes)]));
    run
}

/// The spec of a Run whose script exits at once with this code.
pub fn exiting(code: u8) -> Value {
    let code = json!({"name": "EMULATED_EXIT_CODE", "value": code.to_string()});
    json!({"env": [{"name": "EMULATED_SECONDS", "value": "0"}, code]})
}

pub fn sweep(values: &[&str], mut fields: Value) -> Value {
    fields["parameters"] = entries(values);
    if fields["template"]["run"].get("scriptFrom").is_none() {
        fields["template"]["run"]["script"] = "train".into();
    }
    set("s", fields)
}

pub fn entries(values: &[&str]) -> Value {
    values.iter().map(|value| json!({"LR": value})).collect()
}

pub fn config_map(script: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "code"}, "data": {"script": script}})
}

pub fn from_config_map() -> Value {
    json!({"configMapKeyRef": {"name": "code", "key": "script"}})
}

pub fn last_attempt(run: &Value) -> &Value {
    items(&run["status"]["attempts"]).last().unwrap_or(&Value::Null)
}

/// The name of the `QueuedResource` of the Run's last attempt.
pub fn tpu(run: &Value) -> &str {
    text(&last_attempt(run)["tpu"])
}

/// Why each attempt has ended.
pub fn endings(run: &Value) -> Vec<&str> {
    items(&run["status"]["attempts"]).iter().map(|attempt| text(&attempt["reason"])).collect()
}

pub fn sorted(mut texts: Vec<String>) -> Vec<String> {
    texts.sort();
    texts
}

#[expect(clippy::needless_pass_by_value, reason = "callers write json!(...) in place")]
impl Rig {
    /// Waits for the sweep to make the Run of this value, and returns its name.
    #[track_caller]
    pub fn entry(&self, value: &str) -> String {
        until(&format!("a Run for {value}"), || {
            let has_value = |run: &&Value| items(&run["spec"]["env"]).contains(&json!({"name": "LR", "value": value}));
            let found = self.list(RUN).iter().find(has_value).map(|run| name(run).to_owned());
            found.ok_or_else(|| format!("{:#}", self.get(SET, "s").unwrap_or_default()["status"]))
        })
    }

    /// Waits for the script of this attempt to start.
    #[track_caller]
    pub fn until_attempt(&self, run: &str, number: u32) -> Value {
        self.until(RUN, run, &format!("in attempt {number}"), |it| {
            last_attempt(it)["number"] == number && last_attempt(it).get("startTime").is_some()
        })
    }

    /// Applies a Run on the pool, and waits for its script to start.
    #[track_caller]
    pub fn launch(&self, run: &str, changes: Value) -> Value {
        self.apply(&pool_run(run, changes));
        self.until_attempt(run, 1)
    }

    #[track_caller]
    pub fn run_phase(&self, run: &str, phase: &str) -> Value {
        self.until(RUN, run, phase, |it| it["status"]["phase"] == phase)
    }

    #[track_caller]
    pub fn until_run_fails(&self, run: &str, reason: &str) -> Value {
        self.until(RUN, run, reason, |it| it["status"]["phase"] == "Failed" && it["status"]["reason"] == reason)
    }

    #[track_caller]
    pub fn until_stalled_as(&self, kind: &str, name: &str, reason: &str) -> Value {
        self.until(kind, name, reason, |it| condition(it, "Stalled")["reason"] == reason)
    }

    /// The cloud ID of the TPU of the Run's last attempt.
    #[track_caller]
    pub fn request_of(&self, run: &Value) -> String {
        cloud_id(&self.get(QR, tpu(run)).unwrap()).into()
    }

    /// Waits for this attempt to start, and has its script exit.
    #[track_caller]
    pub fn exit_attempt(&self, run: &str, number: u32, exit_code: u8) -> Value {
        let running = self.until_attempt(run, number);
        self.cloud.plan_run(&self.request_of(&running), json!({"seconds": 0, "exitCode": exit_code}));
        running
    }

    /// Waits for this attempt to start, and preempts its TPU.
    #[track_caller]
    pub fn preempt_attempt(&self, run: &str, number: u32) -> Value {
        let running = self.until_attempt(run, number);
        self.cloud.preempt(&self.request_of(&running));
        running
    }

    pub fn edit_run(&self, run: &str, spec: Value) {
        self.patch(RUN, run, json!({"spec": spec}));
    }

    pub fn ask_for_retry(&self, kind: &str, name: &str) {
        let value = fastrand::u64(..).to_string();
        self.patch(kind, name, json!({"metadata": {"annotations": {"tpuq.dev/retry": value}}}));
    }

    #[track_caller]
    pub fn until_counts(&self, succeeded: u32, failed: u32) -> Value {
        let what = format!("at {succeeded} succeeded and {failed} failed");
        self.until(SET, "s", &what, |it| {
            (&it["status"]["succeeded"], &it["status"]["failed"]) == (&succeeded.into(), &failed.into())
                && it["status"]["observedGeneration"] == it["metadata"]["generation"]
        })
    }

    #[track_caller]
    pub fn until_sweep_ends(&self) -> Value {
        self.until(SET, "s", "finished", |it| {
            condition(it, "Finished")["status"] == "True"
                && it["status"]["observedGeneration"] == it["metadata"]["generation"]
        })
    }

    #[track_caller]
    pub fn until_held(&self, count: usize) {
        until(&format!("{count} TPUs to be held"), || {
            let requests = self.cloud.requests();
            let holds = requests.len() == count && requests.iter().all(|request| request["state"] == "ACTIVE");
            if holds { Ok(()) } else { Err(format!("{requests:?}")) }
        });
    }

    /// For a test that something does not happen. The operator polls only a zone that has a request, so this makes one.
    pub fn let_polls_pass(&self) {
        self.cloud.create("bystander", json!({}));
        self.apply(&existing("bystander", "Observe", "bystander"));
        self.until_phase("bystander", "Ready");
        self.cloud.await_polls(6);
        self.delete_and_wait(QR, "bystander");
        self.cloud.act("bystander", "vanish", json!({}));
    }

    /// One field of each script that has really started, by a JSON pointer into the emulator's journal.
    pub fn journal(&self, pointer: &str) -> Vec<String> {
        self.cloud.scripts().iter().map(|it| text(it.pointer(pointer).unwrap_or(&Value::Null)).into()).collect()
    }

    /// The value of each entry that has really started, sorted.
    pub fn values_run(&self) -> Vec<String> {
        sorted(self.journal("/variables/LR"))
    }
}
