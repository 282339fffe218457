//! The rules that tie conditions to phases, written out apart from the code that sets them.

use serde_json::Value;

use super::{condition, items, text};

pub fn check(object: &Value) {
    let status = &object["status"];
    if !text(&object["kind"]).starts_with("QueuedResource") {
        return;
    }
    let Some(phase) = status["phase"].as_str() else { return };
    // Ready, Reconciling, Stalled, Complete, Suspended.
    let expected = match phase {
        "Ready" => ["True", "", "", "", ""],
        "Pending" | "Queued" | "Provisioning" | "Unhealthy" | "Deleting" | "Waiting" => ["False", "True", "", "", ""],
        "Completed" | "Released" if object["spec"].get("run").is_some() => ["False", "", "True", "", ""],
        "Succeeded" | "Completed" | "Released" => ["", "", "", "True", ""],
        "Blocked" | "RunFailed" | "Preempted" | "Expired" | "NoCapacity" | "Rejected" | "Failed" | "Degraded" => {
            ["False", "", "True", "", ""]
        }
        "Suspended" => ["", "", "", "", "True"],
        _ => panic!("the phase {phase} is unknown"),
    };
    let kinds = ["Ready", "Reconciling", "Stalled", "Complete", "Suspended"];
    assert_eq!(kinds.map(|kind| text(&condition(object, kind)["status"])), expected, "{status:#}");
    for each in items(&status["conditions"]) {
        assert!(!text(&each["reason"]).is_empty() && !text(&each["message"]).is_empty(), "{each}");
        assert_eq!(each["observedGeneration"], status["observedGeneration"], "{status:#}");
    }
    if status.get("outcome").is_some() {
        assert!(phase == "Deleting" || status["outcome"]["reason"] == phase, "{status:#}");
        assert!(status.get("nodes").is_none(), "a request that has ended shows addresses: {status:#}");
    }
}
