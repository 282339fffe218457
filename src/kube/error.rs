//! Errors of the API server, classed by what to do next.

use crate::text::error_chain;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum KubeError {
    #[error("the object has changed")]
    Conflict,
    #[error("the object is gone")]
    NotFound,
    /// A 404 that names no object: the CRD is missing, the API server is starting, or a proxy has answered.
    #[error("the API server does not serve this kind: {0}")]
    NotServed(String),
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
        let names_an_object = status.details.as_ref().is_some_and(|details| !details.name.is_empty());
        match status.code {
            403 => Self::Forbidden(status.message),
            404 if names_an_object => Self::NotFound,
            404 => Self::NotServed(status.message),
            409 => Self::Conflict,
            400 | 413 | 422 => Self::Invalid(status.message),
            429 => Self::TooManyRequests(status.message),
            _ => Self::Failed(status.message),
        }
    }
}

/// In place of kube's `get_opt`, which takes any 404 for absence.
pub fn if_found<K>(read: Result<K, KubeError>) -> Result<Option<K>, KubeError> {
    match read {
        Err(KubeError::NotFound) => Ok(None),
        other => other.map(Some),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn only_a_404_that_names_the_object_means_that_it_is_absent() {
        let is_absent = |status| KubeError::from(kube::Error::Api(from_value(status).unwrap())) == KubeError::NotFound;
        assert!(is_absent(json!({"code": 404, "reason": "NotFound", "details": {"name": "j", "kind": "jobs"}})));
        assert!(!is_absent(json!({"code": 404, "reason": "NotFound", "details": {}})));
        // What kube makes of a body that is not a Status.
        assert!(!is_absent(json!({"code": 404, "reason": "Failed to parse error data", "message": "page not found"})));
    }
}
