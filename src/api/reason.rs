//! The reasons that conditions and Events give. Their names are public: programs rely on them.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reason {
    // A request is on its way to Google.
    Requesting,
    Admitting,
    PredecessorDeleting,
    WaitingForQuota,
    // The operator will not make or adopt it.
    AdoptionNotAllowed,
    AnotherInstallation,
    ExceedsQuota,
    HeldByAnother,
    IdTaken,
    MissingMetadata,
    NamespaceUnreadable,
    NoProject,
    NotAllowed,
    ParentMismatch,
    QuotasUnreadable,
    RequestNotFound,
    Unreadable,
    // Google answered with an error.
    AlreadyExists,
    ApiDisabled,
    BillingDisabled,
    CloudUnavailable,
    NoCredentials,
    NoQuota,
    NotFound,
    PermissionDenied,
    QuotaInUse,
    RateLimited,
    WrongState,
    ZoneUnavailable,
    // Google has the request.
    Booked,
    Queued,
    Provisioning,
    Suspending,
    UnknownState,
    WaitingForNodes,
    Ready,
    NodeMissing,
    NodeUnhealthy,
    NotActive,
    Rebooting,
    // It has ended.
    Succeeded,
    RunFailed,
    Completed,
    Released,
    Preempted,
    Evicted,
    Expired,
    NoCapacity,
    Rejected,
    Failed,
    // It is being given back.
    Deleting,
    OwnerUnknown,
    Settling,
    WaitingForCreate,
    WaitingForProvisioning,
    // A ChipQuota is not in force as written.
    BadException,
    Overcommitted,
    // The conditions Synced and Published.
    Synced,
    Published,
    CannotPublish,
    NameTaken,
    // A set, and why its replicas stop.
    Waiting,
    Suspended,
    CannotChange,
    CannotCreate,
    TooLarge,
    UnprovenRequest,
    ActiveUntil,
    MaxActiveDuration,
    RequeueLimit,
    TimedOut,
    WindowClosed,
    // A set whose TPUs serve, and are to be replaced.
    Updating,
    UpdateFailed,
    ReturnFailed,
    // A Run, and what keeps a pool from running it.
    AgentSilent,
    CodeUnreachable,
    BadResult,
    Cancelled,
    EarlierScript,
    Interrupted,
    MaxFailures,
    MissingSource,
    NoAgent,
    NoOutput,
    NotAPool,
    PoolMissing,
    Running,
    SetupFailed,
    Starting,
    Stopping,
    TpusUnfit,
    WaitingForTpu,
    // The bucket.
    BucketForbidden,
    BucketMissing,
    BucketUnavailable,
    BucketUnusable,
    CodeUnavailable,
    NoBucket,
    OutputNotSaved,
    // Only in the Events of a QueuedResource.
    Adopted,
    Blocked,
    Maintenance,
    NotSynced,
    Pending,
    Reset,
    ResetFailed,
    RunStarted,
    RunUnknown,
    Unhealthy,
    // Only in the Events of a set.
    AdoptionSkipped,
    Degraded,
    FallingBack,
    FallbackCancelled,
    Finished,
    Joined,
    More,
    Recovered,
    Recreating,
    RenewalCancelled,
    Replacing,
    Requeued,
    Resumed,
    Returning,
    Scaled,
    Surging,
    Won,
    // Only in the Events of a Job or a Pod.
    EvictedPodSucceeded,
    EvictionRefused,
    GateMissing,
    MadeAgainByGitOps,
    NoJob,
    SetCreated,
    SetDeleted,
    SetStopped,
    TemplateMissing,
    TpuAssigned,
    TpuIdle,
    TpuLost,
    /// One that another version of tpuq, or another program, has stored.
    #[serde(untagged)]
    Other(Box<str>),
}

impl Reason {
    /// Whether Google is turning a Pending request away, as opposed to the request waiting for its turn.
    pub fn is_refusal(&self) -> bool {
        matches!(
            self,
            Self::AlreadyExists
                | Self::CloudUnavailable
                | Self::NoCapacity
                | Self::NotFound
                | Self::QuotaInUse
                | Self::Rejected
                | Self::WrongState
        )
    }

    /// Whether it stands for an error that Google answered a call with.
    pub fn is_cloud_error(&self) -> bool {
        let needs_a_person = matches!(
            self,
            Self::ApiDisabled
                | Self::BillingDisabled
                | Self::NoCredentials
                | Self::NoQuota
                | Self::PermissionDenied
                | Self::ZoneUnavailable
        );
        needs_a_person || self.is_refusal() || *self == Self::RateLimited
    }

    /// Whether an object gives it after it has found no request of its own, and a quota keeps it from making one.
    pub fn is_about_quota(&self) -> bool {
        matches!(
            self,
            Self::WaitingForQuota | Self::ExceedsQuota | Self::QuotasUnreadable | Self::QuotaInUse | Self::NoQuota
        )
    }

    /// Whether Google runs the request, and only its nodes keep it from being Ready.
    pub fn is_about_nodes(&self) -> bool {
        matches!(self, Self::WaitingForNodes | Self::NodeMissing | Self::NodeUnhealthy | Self::Rebooting)
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_reason_from_another_version_is_kept_and_is_no_refusal() {
        let reason: Reason = from_value(json!("WaitingForTheMoon")).unwrap();
        assert_eq!(json!(reason), "WaitingForTheMoon");
        assert_eq!(reason.to_string(), "WaitingForTheMoon");
        assert!(!reason.is_refusal());
        assert!(from_value::<Reason>(json!("QuotaInUse")).unwrap().is_refusal());
    }
}
