//! Google's errors, classed by what to do next.

use serde::Deserialize;
use serde_json::Value;

use crate::api::{conditions::clip, reason::Reason, status::RpcError};

pub(super) const TEXT_LIMIT: usize = 2048;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{text}")]
pub struct CloudError {
    pub kind: ErrorKind,
    /// Google's own words, where it said any.
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    // Retry.
    /// The call never left this machine, or Google reported that it failed for a passing reason.
    Unavailable,
    QuotaInUse,
    /// The request is in a state that does not allow the call.
    WrongState,
    // Slow down.
    RateLimited,
    // Look first.
    /// No clear answer: the call may have landed, or may still land.
    Unclear,
    Exists,
    NotFound,
    // Needs a person.
    NoQuota,
    Denied,
    ApiDisabled,
    BillingDisabled,
    UnknownZone,
    NoCredentials,
    // Final.
    NoCapacity,
    Invalid,
    /// An operation that failed for any other reason.
    Failed,
}

/// `google.rpc.Status`, or the HTTP form of it, in which `code` is the HTTP status.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ErrorBody {
    code: i32,
    status: String,
    message: String,
    details: Vec<Value>,
}

impl CloudError {
    pub fn new(kind: ErrorKind, text: impl AsRef<str>) -> Self {
        Self { kind, text: clip(text.as_ref().trim(), TEXT_LIMIT) }
    }

    /// Classes a reply whose status is not 2xx.
    pub fn from_http(status: u16, body: &[u8]) -> Self {
        #[derive(Deserialize)]
        struct Envelope {
            error: ErrorBody,
        }
        // A proxy's 404 page says nothing about the TPU, so only Google's own form is believed.
        let Ok(Envelope { error }) = serde_json::from_slice(body) else {
            return Self::new(
                ErrorKind::Unclear,
                format!("HTTP {status} with a reply that is not from the Cloud TPU API"),
            );
        };
        let kind = match (status, error.status.as_str()) {
            (400, "FAILED_PRECONDITION") => ErrorKind::WrongState,
            (400, _) => ErrorKind::Invalid,
            (401, _) => ErrorKind::NoCredentials,
            (403, _) => error.denial(),
            (404, "NOT_FOUND") => ErrorKind::NotFound,
            (409, "ABORTED") => ErrorKind::Unavailable,
            (409, _) => ErrorKind::Exists,
            (429, _) => error.exhaustion().unwrap_or(ErrorKind::RateLimited),
            _ => ErrorKind::Unclear,
        };
        Self::new(kind, &error.message)
    }

    /// Classes the error of a finished operation, whose code is a gRPC code.
    pub(super) fn from_operation(error: &ErrorBody) -> Self {
        let kind = match error.code {
            3 | 11 => ErrorKind::Invalid,
            5 => ErrorKind::NotFound,
            6 => ErrorKind::Exists,
            7 => error.denial(),
            8 => error.exhaustion().unwrap_or(ErrorKind::NoCapacity),
            9 => ErrorKind::WrongState,
            10 | 14 => ErrorKind::Unavailable,
            _ => ErrorKind::Failed,
        };
        Self::new(kind, &error.message)
    }

    pub fn from_failed_data(error: &RpcError) -> Self {
        Self::from_operation(&ErrorBody { code: error.code, message: error.message.clone(), ..ErrorBody::default() })
    }

    /// The same text, with the reason and hint of another kind.
    pub fn as_kind(&self, kind: ErrorKind) -> Self {
        Self { kind, text: self.text.clone() }
    }

    pub fn needs_user_action(&self) -> bool {
        use ErrorKind::{ApiDisabled, BillingDisabled, Denied, NoCredentials, NoQuota, UnknownZone};
        matches!(self.kind, NoQuota | Denied | ApiDisabled | BillingDisabled | UnknownZone | NoCredentials)
    }

    /// The reason that conditions and Events give.
    pub fn reason(&self) -> Reason {
        match self.kind {
            ErrorKind::Unavailable | ErrorKind::Unclear | ErrorKind::Failed => Reason::CloudUnavailable,
            ErrorKind::QuotaInUse => Reason::QuotaInUse,
            ErrorKind::WrongState => Reason::WrongState,
            ErrorKind::RateLimited => Reason::RateLimited,
            ErrorKind::Exists => Reason::AlreadyExists,
            ErrorKind::NotFound => Reason::NotFound,
            ErrorKind::NoQuota => Reason::NoQuota,
            ErrorKind::Denied => Reason::PermissionDenied,
            ErrorKind::ApiDisabled => Reason::ApiDisabled,
            ErrorKind::BillingDisabled => Reason::BillingDisabled,
            ErrorKind::UnknownZone => Reason::ZoneUnavailable,
            ErrorKind::NoCredentials => Reason::NoCredentials,
            ErrorKind::NoCapacity => Reason::NoCapacity,
            ErrorKind::Invalid => Reason::Rejected,
        }
    }

    /// The same as [`Self::advice`], for a person who made the call with a command.
    pub fn advice_for_cli(&self) -> String {
        let hint = match self.kind {
            ErrorKind::Unavailable | ErrorKind::Unclear | ErrorKind::RateLimited => {
                "Try again, or for fewer zones; if this lasts, check the network and --tpu-endpoint."
            }
            ErrorKind::Denied => {
                "Check the project's ID, and that this account has roles/tpu.viewer or roles/tpu.admin in it."
            }
            ErrorKind::NoCredentials => "Run: gcloud auth application-default login.",
            ErrorKind::Invalid => "Check the project and the zone.",
            _ => return self.advice(),
        };
        format!("{}. {hint}", self.text.trim_end_matches('.'))
    }

    /// Google's text, then a hint at the fix.
    pub fn advice(&self) -> String {
        let hint = match self.kind {
            _ if self.text.contains("IN_USE_ADDRESSES") => {
                "Each VM with a public address uses this quota: turn enableExternalIps off, or ask for more."
            }
            ErrorKind::Unavailable | ErrorKind::Unclear | ErrorKind::WrongState => "tpuq will try again.",
            ErrorKind::Exists => "Delete what has that name, or choose another nodeId or nodeIdPrefix.",
            ErrorKind::QuotaInUse => "Other requests hold this quota, dead ones too: delete some, or ask for more.",
            ErrorKind::RateLimited => "tpuq will try again; if this lasts, lower --creates-per-minute.",
            ErrorKind::NotFound => "Check that the project, and all that the request names, exist.",
            ErrorKind::NoQuota => {
                "The project has none of this quota: ask Google for some, or use another zone or tier."
            }
            ErrorKind::Denied => "Check the operator's IAM roles in this project.",
            ErrorKind::ApiDisabled => "Run: gcloud services enable tpu.googleapis.com.",
            ErrorKind::BillingDisabled => "Link the project to a billing account.",
            ErrorKind::UnknownZone => "Check the zone's spelling, and the project's location policy.",
            ErrorKind::NoCredentials => {
                "Check the operator's Google credentials: Workload Identity, federation or a key."
            }
            ErrorKind::NoCapacity => "Try again later, or in another zone or tier.",
            ErrorKind::Invalid => "Correct the request: edit its set, or delete this object and apply it again.",
            ErrorKind::Failed => "If this repeats, give this text to Google's support.",
        };
        format!("{}. {hint}", self.text.trim_end_matches('.'))
    }
}

impl ErrorBody {
    /// Whether the text or an `ErrorInfo` gives any of these, in any case.
    fn says(&self, phrases: &[&str]) -> bool {
        let reasons = self.details.iter().filter_map(|detail| detail.get("reason")?.as_str());
        let all = reasons.chain([self.message.as_str()]).collect::<Vec<_>>().join(" ").to_lowercase();
        phrases.iter().any(|phrase| all.contains(phrase))
    }

    fn denial(&self) -> ErrorKind {
        if self.says(&["rate_limit_exceeded"]) {
            ErrorKind::RateLimited
        } else if self.says(&["service_disabled"]) {
            ErrorKind::ApiDisabled
        } else if self.says(&["billing_disabled", "requires billing", "billing to be enabled"]) {
            ErrorKind::BillingDisabled
        } else if self.says(&["location_policy_violated", "denied on 'locations/"]) {
            ErrorKind::UnknownZone
        } else {
            ErrorKind::Denied
        }
    }

    /// Google reports four different things as `RESOURCE_EXHAUSTED`.
    fn exhaustion(&self) -> Option<ErrorKind> {
        let is_quota_failure = |detail: &Value| detail["@type"].as_str().is_some_and(|t| t.ends_with("QuotaFailure"));
        if self.says(&["rate_limit_exceeded", "per minute"]) {
            Some(ErrorKind::RateLimited)
        } else if self.says(&["quota", "limit: "]) || self.details.iter().any(is_quota_failure) {
            let limit = self
                .message
                .split_once("Limit: ")
                .and_then(|(_, rest)| rest.split(|c: char| !c.is_ascii_digit()).next()?.parse::<u64>().ok());
            Some(if limit == Some(0) { ErrorKind::NoQuota } else { ErrorKind::QuotaInUse })
        } else {
            self.says(&["capacity"]).then_some(ErrorKind::NoCapacity)
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn http_errors_are_classed_by_what_to_do_next() {
        let cases = [
            (429, "RESOURCE_EXHAUSTED", "Quota exceeded for 'Create requests per minute'", "", ErrorKind::RateLimited),
            (429, "RESOURCE_EXHAUSTED", "Quota exceeded", "RATE_LIMIT_EXCEEDED", ErrorKind::RateLimited),
            (429, "RESOURCE_EXHAUSTED", "Quota 'Q' exhausted. Limit: 20 in zone z", "", ErrorKind::QuotaInUse),
            (429, "RESOURCE_EXHAUSTED", "Quota 'Q' exhausted. Limit: 0 in zone z", "", ErrorKind::NoQuota),
            (429, "RESOURCE_EXHAUSTED", "Quota 'Q' exhausted. Limit: 0.0.", "", ErrorKind::NoQuota),
            (429, "RESOURCE_EXHAUSTED", "There is no more capacity in the zone", "", ErrorKind::NoCapacity),
            (429, "RESOURCE_EXHAUSTED", "Too many requests", "", ErrorKind::RateLimited),
            (
                403,
                "PERMISSION_DENIED",
                "Permission 'tpu.nodes.get' denied on 'projects/billing'",
                "",
                ErrorKind::Denied,
            ),
            (403, "PERMISSION_DENIED", "The API is off", "SERVICE_DISABLED", ErrorKind::ApiDisabled),
            (403, "PERMISSION_DENIED", "This method requires billing", "", ErrorKind::BillingDisabled),
            (403, "PERMISSION_DENIED", "Not here", "LOCATION_POLICY_VIOLATED", ErrorKind::UnknownZone),
            (401, "UNAUTHENTICATED", "Expired", "", ErrorKind::NoCredentials),
            (400, "INVALID_ARGUMENT", "Bad type", "", ErrorKind::Invalid),
            (400, "FAILED_PRECONDITION", "Not while PROVISIONING", "", ErrorKind::WrongState),
            (404, "NOT_FOUND", "Not found", "", ErrorKind::NotFound),
            (409, "ALREADY_EXISTS", "Exists", "", ErrorKind::Exists),
            (500, "INTERNAL", "Oops", "", ErrorKind::Unclear),
            (503, "UNAVAILABLE", "Later", "", ErrorKind::Unclear),
        ];
        for (code, status, message, reason, kind) in cases {
            let error = json!({"code": code, "status": status, "message": message, "details": [{"reason": reason}]});
            let body = json!({"error": error}).to_string();
            assert_eq!(CloudError::from_http(code, body.as_bytes()).kind, kind, "{message}");
        }
    }

    #[test]
    fn a_404_from_a_proxy_is_not_absence() {
        for body in ["<html>Not Found</html>", "", "{}", r#"{"error": {}}"#] {
            assert_eq!(CloudError::from_http(404, body.as_bytes()).kind, ErrorKind::Unclear, "{body}");
        }
    }

    #[test]
    fn the_address_quota_gets_its_own_hint() {
        let error = RpcError { code: 8, message: "Quota 'IN_USE_ADDRESSES' exceeded. Limit: 8.0".into() };
        assert!(CloudError::from_failed_data(&error).advice().contains("enableExternalIps"));
    }
}
