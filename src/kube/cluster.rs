//! What a controller does to its own objects. Every write fails if the object has changed since.

use kube::core::object::HasStatus;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum KubeError {
    #[error("the object has changed")]
    Conflict,
    #[error("the object is gone")]
    NotFound,
    #[error("{0}")]
    Forbidden(String),
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Failed(String),
}

pub trait Cluster<K: HasStatus> {
    /// Reads the object past any cache. A namesake with another UID counts as [`KubeError::NotFound`].
    async fn read(&self, object: &K) -> Result<K, KubeError>;
    /// Succeeds if this very version is still the stored one, and this process may still act on it.
    async fn confirm(&self, object: &K) -> Result<(), KubeError>;
    async fn write_status(&self, object: &K, status: &K::Status) -> Result<K, KubeError>;
    async fn set_finalizer(&self, object: &K, present: bool) -> Result<K, KubeError>;
    /// Best effort: nothing depends on an Event.
    async fn record_event(&self, object: &K, event: Event);
}

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub warning: bool,
    pub reason: String,
    pub note: String,
}

impl Event {
    pub fn normal(reason: impl Into<String>, note: impl Into<String>) -> Self {
        Self { warning: false, reason: reason.into(), note: note.into() }
    }

    pub fn warning(reason: impl Into<String>, note: impl Into<String>) -> Self {
        Self { warning: true, ..Self::normal(reason, note) }
    }
}
