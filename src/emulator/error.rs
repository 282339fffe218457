//! Errors in Google's form.

use serde_json::{Value, json};

use super::settings::Failure;

#[derive(Clone, Debug)]
pub struct ApiError {
    /// A gRPC code.
    pub code: i32,
    pub message: String,
    pub details: Vec<Value>,
}

impl ApiError {
    pub fn new(code: i32, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), details: vec![] }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(3, message)
    }

    pub fn not_found(name: impl std::fmt::Display) -> Self {
        Self::new(5, format!("Resource '{name}' was not found"))
    }

    pub fn with_reason(mut self, reason: &str) -> Self {
        let kind = "type.googleapis.com/google.rpc.ErrorInfo";
        self.details.push(json!({"@type": kind, "reason": reason, "domain": "googleapis.com"}));
        self
    }

    pub fn quota(name: &str, limit: u64, zone: &str) -> Self {
        let message = format!("Quota limit '{name}' has been exceeded. Limit: {limit} in zone {zone}.");
        let kind = "type.googleapis.com/google.rpc.QuotaFailure";
        Self { code: 8, details: vec![json!({"@type": kind, "violations": [{"description": message}]})], message }
    }

    /// The HTTP status and body. `serial` makes the error ID, which is new on each call.
    pub fn reply(&self, serial: u64) -> (u16, Value) {
        let (http, status) = match self.code {
            1 => (499, "CANCELLED"),
            3 => (400, "INVALID_ARGUMENT"),
            4 => (504, "DEADLINE_EXCEEDED"),
            5 => (404, "NOT_FOUND"),
            6 => (409, "ALREADY_EXISTS"),
            7 => (403, "PERMISSION_DENIED"),
            8 => (429, "RESOURCE_EXHAUSTED"),
            9 => (400, "FAILED_PRECONDITION"),
            10 => (409, "ABORTED"),
            12 => (501, "UNIMPLEMENTED"),
            13 => (500, "INTERNAL"),
            14 => (503, "UNAVAILABLE"),
            16 => (401, "UNAUTHENTICATED"),
            _ => (500, "UNKNOWN"),
        };
        let message = with_error_id(&self.message, serial);
        (http, json!({"error": {"code": http, "status": status, "message": message, "details": self.details}}))
    }
}

impl From<Failure> for ApiError {
    fn from(failure: Failure) -> Self {
        Self::new(failure.code, failure.message)
    }
}

pub fn with_error_id(message: &str, serial: u64) -> String {
    format!("{message} [EID: {:#x}]", serial.wrapping_mul(0x9e37_79b9_7f4a_7c15))
}
