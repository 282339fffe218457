use serde_json::{from_value, json};

use super::*;

const CODES: [(i32, u16, &str); 8] = [
    (3, 400, "INVALID_ARGUMENT"),
    (5, 404, "NOT_FOUND"),
    (6, 409, "ALREADY_EXISTS"),
    (7, 403, "PERMISSION_DENIED"),
    (8, 429, "RESOURCE_EXHAUSTED"),
    (9, 400, "FAILED_PRECONDITION"),
    (13, 500, "INTERNAL"),
    (14, 503, "UNAVAILABLE"),
];

fn by_http(code: u16, status: &str, message: &str, reason: &str) -> CloudError {
    let error = json!({"code": code, "status": status, "message": message, "details": [{"reason": reason}]});
    CloudError::from_http(code, json!({"error": error}).to_string().as_bytes())
}

#[test]
fn a_known_text_has_one_kind_and_hint_under_any_code_and_by_any_route() {
    for (text, kind, hint) in [
        ("Bad request. update is not supported while in state PREEMPTED [EID: 0x7]", ErrorKind::Preempted, "took"),
        (
            "There is no more capacity in the zone \"europe-west4-a\"; try another",
            ErrorKind::NoCapacity,
            "another zone",
        ),
        ("Insufficient reserved capacity. Contact customer support.", ErrorKind::NoCapacity, "reservation is full"),
        ("The zone 'z' does not have enough resources available", ErrorKind::NoCapacity, "another zone"),
        (
            "Quota 'TPUV5sLitepodPerProjectPerZone' exhausted. Limit 4 in zone z",
            ErrorKind::QuotaInUse,
            "alone may exceed",
        ),
        ("Quota 'TPUV5sLitepodPerProjectPerZone' exhausted.\n  Limit 0 in zone z", ErrorKind::NoQuota, "none of this"),
        ("Quota limit 'TPUV6EPerProjectPerRegion' has been exceeded. Limit: 0.0.", ErrorKind::NoQuota, "none of this"),
        ("Quota limit 'Q' has been exceeded. Limit: 0.5 in zone z", ErrorKind::QuotaInUse, "alone may exceed"),
        ("You have reached IN_USE_ADDRESSES limit. [EID: 0x1]", ErrorKind::QuotaInUse, "enableExternalIps"),
        ("You have reached HDB_TOTAL_GB limit.", ErrorKind::QuotaInUse, "more quota"),
        ("Quota exceeded for 'Create requests per minute'", ErrorKind::RateLimited, "--creates-per-minute"),
        (
            "User does not have permission to submit requests into this queue for \"v6e-8\"",
            ErrorKind::Denied,
            "not open",
        ),
        ("Request had insufficient authentication scopes.", ErrorKind::Denied, "Workload Identity"),
        ("Request is prohibited by organization's policy.", ErrorKind::Denied, "administrator"),
        ("Reservation not found", ErrorKind::NoReservation, "another zone or tier"),
        ("Location us-east9-z is not found or access is unauthorized.", ErrorKind::UnknownZone, "spelling"),
        ("This API method requires billing to be enabled.", ErrorKind::BillingDisabled, "billing account"),
        ("Cloud TPU API has not been used in project 1 before", ErrorKind::ApiDisabled, "services enable"),
        ("Permission 'tpu.nodes.create' denied on 'projects/billing'", ErrorKind::Denied, "IAM roles"),
        ("The user does not have access to service account 'a@b'.", ErrorKind::Denied, "serviceAccountUser"),
    ] {
        for (grpc, http, status) in CODES {
            for error in [
                by_http(http, status, text, ""),
                CloudError::from_operation(&from_value(json!({"code": grpc, "message": text})).unwrap()),
                CloudError::from_failed_data(&json!({"code": grpc, "message": text})).unwrap(),
            ] {
                let advice = error.advice();
                assert_eq!(error.kind, kind, "{text} under {status}");
                assert!(advice.contains(hint), "{advice}");
                let a_role_helps = ["IAM roles", "serviceAccountUser"].contains(&hint);
                assert_eq!(advice.contains("IAM"), a_role_helps, "{advice}");
                assert!(!advice.to_lowercase().contains("delete"), "{advice}");
            }
        }
    }
}

#[test]
fn other_errors_go_by_their_code_and_details() {
    for (code, status, message, reason, kind) in [
        (429, "RESOURCE_EXHAUSTED", "Quota exceeded", "RATE_LIMIT_EXCEEDED", ErrorKind::RateLimited),
        (429, "RESOURCE_EXHAUSTED", "Slow down", "", ErrorKind::RateLimited),
        (429, "RESOURCE_EXHAUSTED", "CPUS are over the limit", "", ErrorKind::QuotaInUse),
        (403, "PERMISSION_DENIED", "The API is off", "SERVICE_DISABLED", ErrorKind::ApiDisabled),
        (403, "PERMISSION_DENIED", "Not here", "LOCATION_POLICY_VIOLATED", ErrorKind::UnknownZone),
        (403, "PERMISSION_DENIED", "No", "", ErrorKind::Denied),
        (401, "UNAUTHENTICATED", "Expired", "", ErrorKind::NoCredentials),
        (400, "INVALID_ARGUMENT", "Bad type", "", ErrorKind::Invalid),
        (400, "FAILED_PRECONDITION", "Not while PROVISIONING", "", ErrorKind::WrongState),
        (404, "NOT_FOUND", "Not found", "", ErrorKind::NotFound),
        (409, "ALREADY_EXISTS", "Exists", "", ErrorKind::Exists),
        (500, "INTERNAL", "Oops", "", ErrorKind::Unclear),
        (503, "UNAVAILABLE", "Later", "", ErrorKind::Unclear),
    ] {
        assert_eq!(by_http(code, status, message, reason).kind, kind, "{message}");
    }
}

#[test]
fn names_and_values_that_a_user_chose_do_not_change_the_kind() {
    for id in ["quota", "stockout", "IN_USE_ADDRESSES", "SERVICE_DISABLED"] {
        let text = format!("Resource 'projects/quota/locations/z/queuedResources/{id}' was not found");
        assert_eq!(by_http(404, "NOT_FOUND", &text, "").kind, ErrorKind::NotFound, "{text}");
    }
    let text = "Invalid value \"echo check the quota first\" for the field 'metadata'.";
    assert_eq!(by_http(400, "INVALID_ARGUMENT", text, "").kind, ErrorKind::Invalid);
}

#[test]
fn a_server_error_may_have_landed_whatever_its_text() {
    assert!(by_http(500, "INTERNAL", "You have reached CPUS limit", "").may_have_landed);
    assert!(!by_http(429, "RESOURCE_EXHAUSTED", "You have reached CPUS limit", "").may_have_landed);
}

#[test]
fn a_404_from_a_proxy_is_not_absence() {
    for body in ["<html>Not Found</html>", "", "{}", r#"{"error": {}}"#] {
        assert_eq!(CloudError::from_http(404, body.as_bytes()).kind, ErrorKind::Unclear, "{body}");
    }
}
