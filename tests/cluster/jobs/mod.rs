//! Jobs, under Kubernetes' real Job controller. No kubelet runs here, so the tests write the Pods' status.
//! `scripts/test-node` runs the examples on a real one.

mod ending;
mod mistakes;
mod pods;
mod restore;
mod upgrade;

use serde_json::{Value, json};

use crate::{rig::*, sets::name};

pub const TEMPLATE: &str = "QueuedResourceSetTemplate";

/// The template `t`, with the arguments of [`set`].
pub fn template(fields: Value) -> Value {
    let mut template = set("t", fields);
    template["kind"] = TEMPLATE.into();
    template
}

/// A Job that uses the template `t` and has no retries, with a merge patch on its spec.
#[expect(clippy::needless_pass_by_value, reason = "callers write json!(...) in place")]
pub fn job(name: &str, changes: Value) -> Value {
    let pod = json!({
        "schedulingGates": [{"name": "tpuq.dev/tpu"}], "restartPolicy": "Never", "containers": [{"name": "c", "image": "x"}],
    });
    let mut spec = json!({
        "backoffLimit": 0,
        "podFailurePolicy": {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]},
        "template": {"metadata": {"labels": {"tpuq.dev/template": "t"}}, "spec": pod},
    });
    json_patch::merge(&mut spec, &changes);
    json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec})
}

fn rig_with_a_template() -> Rig {
    let rig = Rig::with(&["--jobs", "--listen", "127.0.0.1:0"]);
    rig.apply(&template(json!({})));
    rig
}

fn annotation<'a>(pod: &'a Value, key: &str) -> &'a str {
    text(&pod["metadata"]["annotations"][format!("tpuq.dev/{key}")])
}

fn container(state: &Value) -> Value {
    json!({"name": "c", "image": "x", "imageID": "", "ready": false, "restartCount": 0, "state": state})
}

fn exited(code: i32) -> Value {
    container(&json!({"terminated": {"exitCode": code, "finishedAt": from_now(0)}}))
}

impl Rig {
    fn pending_pods(&self, job: &str, has_its_tpu: bool) -> Vec<Value> {
        let mut pods = self.list("Pod");
        pods.retain(|pod| {
            pod["metadata"]["labels"]["job-name"] == job
                && pod["status"]["phase"] == "Pending"
                && pod["metadata"].get("deletionTimestamp").is_none()
                && annotation(pod, "worker-ips").is_empty() != has_its_tpu
        });
        pods
    }

    #[track_caller]
    fn gated_pod(&self, job: &str) -> Value {
        until("a gated Pod", || self.pending_pods(job, false).pop().ok_or_else(String::new))
    }

    /// Waits for another Pod of the Job to be given a TPU, and runs it.
    #[track_caller]
    pub fn run_pod(&self, job: &str) -> Value {
        let pod = until("a Pod to get its TPU", || self.pending_pods(job, true).pop().ok_or_else(|| self.log_if_any()));
        self.set_pod_status(&pod, &json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}));
        pod
    }

    fn log_if_any(&self) -> String {
        self.operator.as_ref().map(Process::log).unwrap_or_default()
    }

    pub fn end_pod(&self, pod: &Value, phase: &str) {
        self.set_pod_status(pod, &json!({"phase": phase, "containerStatuses": [exited(i32::from(phase == "Failed"))]}));
    }

    fn set_pod_status(&self, pod: &Value, status: &Value) {
        self.patch("Pod", &format!("{}/status", name(pod)), json!({"status": status}));
    }

    /// Waits for the Pod's eviction. Its driver then exits with 0, which a kubelet reports without leaving `Failed`.
    #[track_caller]
    pub fn until_evicted(&self, pod: &Value) {
        let evicted = self.until("Pod", name(pod), "evicted", |pod| pod["status"]["phase"] == "Failed");
        assert_eq!(condition(&evicted, "DisruptionTarget")["status"], "True");
        // A deletion would cut the grace period short, and a kubelet needs the annotation to act at once.
        assert!(
            evicted["metadata"].get("deletionTimestamp").is_none() && !annotation(&evicted, "evicted-at").is_empty()
        );
        self.set_pod_status(pod, &json!({"containerStatuses": [exited(0)]}));
    }

    #[track_caller]
    fn until_job_is(&self, job: &str, kind: &str) -> Value {
        self.until("Job", job, kind, |job| condition(job, kind)["status"] == "True")
    }

    #[track_caller]
    fn until_given_back(&self) {
        eventually("the set and its children to go", || self.list(SET).is_empty() && self.list(QR).is_empty());
        assert!(self.cloud.requests().is_empty());
    }

    /// Waits for the Event, which must be a warning that is not repeated, and returns its text.
    #[track_caller]
    fn warning(&self, name: &str, reason: &str) -> String {
        self.until_event(name, reason);
        std::thread::sleep(std::time::Duration::from_millis(600));
        let events: Vec<_> = self.events(name).into_iter().filter(|event| event["reason"] == reason).collect();
        assert_eq!((events.len(), text(&events[0]["type"])), (1, "Warning"));
        text(&events[0]["message"]).into()
    }
}
