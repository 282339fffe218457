//! The `Run` kind.

use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{
    REPLICA_LABEL,
    lenient::{Unreadable, lenient},
    run_status::{RunAttempt, RunPhase, RunStatus},
    script::Script,
    set::QueuedResourceSet,
    time::DurationSpec,
};

/// What to run, and on which pool. Only the fields that say so can be edited.
#[skip_serializing_none]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "tpuq.dev",
    version = "v1alpha1",
    kind = "Run",
    doc = "A script that runs on every worker of one of a pool's TPUs, and again if the TPU is lost under it.",
    namespaced,
    status = "RunStatus",
    category = "tpuq",
    selectable = ".status.phase",
    selectable = ".spec.pool",
    printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.reason"),
    printcolumn(name = "Pool", type_ = "string", json_path = ".spec.pool"),
    printcolumn(name = "Attempts", type_ = "integer", json_path = ".status.attemptCount"),
    printcolumn(name = "Exit", type_ = "integer", json_path = ".status.exitCode"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "Message", type_ = "string", json_path = ".status.message", priority = 1)
)]
#[serde(rename_all = "camelCase", remote = "Self")]
pub struct RunSpec {
    /// The QueuedResourceSet to run on. It needs pool, and must be in this namespace.
    #[schemars(length(max = 63))]
    pub pool: Option<String>,
    #[serde(flatten)]
    pub script: Script,
    /// Set by a sweep, in place of a script: the ID of the entry that this Run is. It then runs its set's
    /// template.spec.run, with the variables of env on top.
    #[schemars(length(max = 32))]
    pub entry: Option<String>,
    /// How often it is run again after a failure; 0 by default. An interruption is no failure.
    #[schemars(range(min = 0, max = 1000))]
    pub retries: Option<i32>,
    /// Among the Runs of its pool, the highest goes first, and then the oldest; 0 by default. Editable.
    pub priority: Option<i32>,
    /// True stops it for good. Editable.
    pub cancel: Option<bool>,
    /// Delete this object this long after it has finished. Never by default. Editable.
    pub ttl_after_finished: Option<DurationSpec>,
    #[serde(skip)]
    pub unreadable: Option<Box<Unreadable>>,
}
lenient!(spec RunSpec);

impl Run {
    /// Whether its controller is an earlier set of that name, as after a restore.
    pub fn is_of_another_set_than(&self, set: &QueuedResourceSet) -> bool {
        let mut owners = self.metadata.owner_references.iter().flatten();
        owners.any(|owner| owner.controller == Some(true) && Some(&owner.uid) != set.metadata.uid.as_ref())
    }

    pub fn pool(&self) -> &str {
        self.spec.pool.as_deref().unwrap_or_default()
    }

    /// `None` until the operator has seen it.
    pub fn phase(&self) -> Option<RunPhase> {
        self.status.as_ref()?.phase
    }

    pub fn is_finished(&self) -> bool {
        self.phase().is_some_and(RunPhase::is_final)
    }

    pub fn is_cancelled(&self) -> bool {
        self.spec.cancel == Some(true)
    }

    /// Its number in its sweep.
    pub fn number(&self) -> Option<u32> {
        self.labels().get(REPLICA_LABEL)?.parse().ok()
    }

    /// The attempt that may still be running on a TPU.
    pub fn open_attempt(&self) -> Option<&RunAttempt> {
        self.status.as_ref()?.attempts.last().filter(|attempt| attempt.holds_tpu)
    }
}
