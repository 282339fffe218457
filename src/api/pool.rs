//! A set that holds TPUs for Runs.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{reason::Reason, time::DurationSpec};

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Pool {
    /// A TPU with no work is given back after this long: 10m by default, and 0s with template.spec.run.
    pub idle_timeout: Option<DurationSpec>,
    /// TPUs to keep even when idle, as far as replicas allows; 0 by default. A sweep that has finished keeps none.
    #[schemars(range(min = 0, max = 1000))]
    pub min_replicas: Option<i32>,
    /// A script that runs once on each worker before any Run does, and again after an edit. One that leaves a process
    /// or a mount behind also runs again after a reboot.
    #[schemars(length(max = 262_144))]
    pub setup: Option<String>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct PoolStatus {
    /// Runs that wait for a TPU.
    pub pending: i32,
    /// Runs that have one.
    pub running: i32,
    /// Why no pending Run will start without a person.
    pub obstacle: Option<PoolObstacle>,
    /// What a TPU has shown to be wrong. While it is here, the set asks for no TPU.
    pub fault: Option<PoolFault>,
    /// The TPUs that have failed before they could take a Run, since one last could. The third is a fault.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unfit: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PoolObstacle {
    /// The cause, as one word that programs can rely on.
    #[schemars(with = "String")]
    pub reason: Reason,
    /// The cause and the fix, for people.
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PoolFault {
    /// What is wrong.
    pub kind: FaultKind,
    /// The cause and the fix, for people.
    pub message: String,
    /// The QueuedResource that showed it.
    pub tpu: String,
    /// A digest of what a person has to change to lift it.
    pub until: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum FaultKind {
    SetupFailed,
    PermissionDenied,
    AgentSilent,
    TpusUnfit,
    CodeUnreachable,
}

impl From<FaultKind> for Reason {
    fn from(kind: FaultKind) -> Self {
        match kind {
            FaultKind::SetupFailed => Self::SetupFailed,
            FaultKind::PermissionDenied => Self::PermissionDenied,
            FaultKind::AgentSilent => Self::AgentSilent,
            FaultKind::TpusUnfit => Self::TpusUnfit,
            FaultKind::CodeUnreachable => Self::CodeUnreachable,
        }
    }
}
