//! Errors of the API server, classed by what to do next.

use crate::text::error_chain;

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
    /// The API server gave no answer.
    #[error("{0}")]
    Unreachable(String),
    /// A PodDisruptionBudget refuses an eviction, or the API server is busy.
    #[error("{0}")]
    TooManyRequests(String),
    #[error("{0}")]
    Failed(String),
}

impl From<kube::Error> for KubeError {
    fn from(error: kube::Error) -> Self {
        let kube::Error::Api(status) = error else { return Self::Unreachable(error_chain(&error)) };
        match status.code {
            403 => Self::Forbidden(status.message),
            404 => Self::NotFound,
            409 => Self::Conflict,
            400 | 413 | 422 => Self::Invalid(status.message),
            429 => Self::TooManyRequests(status.message),
            _ => Self::Failed(status.message),
        }
    }
}
