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
    assert_each_is_known(&[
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
        ("You have reached HDB_TOTAL_GB limit.", ErrorKind::QuotaInUse, "Compute Engine's"),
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
    ]);
}

#[test]
fn a_limit_of_zero_is_no_quota_however_it_is_spelt() {
    for limit in [
        "Limit: 0 in region r.",
        "Limit:0",
        "limit=0",
        "The limit is 0.",
        "It has a limit of 0 in zone z",
        "Limit: 8,0",
        "Limit 8 in zone z\nQuota 'TPUV6EPerProjectPerRegionForTPUAPI' exhausted. Limit 0 in region r",
    ] {
        let text = format!("Quota 'TPUV6EPerProjectPerZoneForTPUAPI' exhausted. {limit}");
        assert_each_is_known(&[(&text, ErrorKind::NoQuota, "none of this")]);
    }
    assert_each_is_known(&[
        ("Quota 'Q' exhausted. Limit 1,000 in zone z, with 0 left", ErrorKind::QuotaInUse, "alone may exceed"),
        ("Quota 'Q' exhausted. Limit 10 in zone z", ErrorKind::QuotaInUse, "alone may exceed"),
    ]);
    for detail in [
        json!({"reason": "RATE_LIMIT_EXCEEDED", "metadata": {"quota_limit_value": "0"}}),
        json!({"violations": [{"quotaValue": "0"}]}),
        json!({"violations": [{"description": "Quota 'Q' exhausted. Limit 0 in zone z"}]}),
    ] {
        let body = json!({"error": {"message": "Quota exceeded", "details": [detail]}}).to_string();
        assert_eq!(CloudError::from_http(429, body.as_bytes()).kind, ErrorKind::NoQuota, "{body}");
    }
}

#[test]
fn compute_engines_quotas_are_told_from_those_for_tpus() {
    let reached = |limit: &str, quota: &str| {
        format!(
            "You have reached {limit} limit. Please request an increase for the '{quota}' quota for Compute Engine API"
        )
    };
    assert_each_is_known(&[
        ("You have reached FIREWALLS limit", ErrorKind::NoQuota, "Compute Engine's"),
        (&reached("HEALTH_CHECKS", "Health checks"), ErrorKind::NoQuota, "does not help"),
        (&reached("NETWORK_ENDPOINT_GROUPS", "Network endpoint groups"), ErrorKind::NoQuota, "does not help"),
        (&reached("READ_REQUESTS", "Read requests per minute"), ErrorKind::RateLimited, "Compute Engine's"),
        ("You have reached OPERATION_READ_REQUESTS limit", ErrorKind::RateLimited, "Compute Engine's"),
        ("Quota 'SSD_TOTAL_GB' exceeded. Limit: 500.0 in region r.", ErrorKind::QuotaInUse, "Compute Engine's"),
        ("Quota 'CPUS_ALL_REGIONS' exceeded. Limit: 0.0 globally.", ErrorKind::NoQuota, "Compute Engine's"),
    ]);
}

#[test]
fn what_is_closed_to_the_project_is_not_blamed_on_the_operators_roles() {
    assert_each_is_known(&[
        (
            "generic::permission_denied: Cloud TPU got permissions denied when trying to access the customer project.",
            ErrorKind::Denied,
            "roles/tpu.serviceAgent",
        ),
        (
            "User does not have permission to submit requests for accelerator type \"v6e-1\" in location z.",
            ErrorKind::Denied,
            "not open",
        ),
        (
            "FLEX_START provisioning model is not supported for accelerator type \"v6e-1\" in location \"z\"",
            ErrorKind::Invalid,
            "does not offer",
        ),
        (
            "Accelerator type v2-512 as preemptible (false) and reserved (false) is not available in zone z",
            ErrorKind::Invalid,
            "does not offer",
        ),
        (
            "The type, \"v6e-1\", could not be found in the zonal accelerator configurations for \"z\".",
            ErrorKind::Invalid,
            "does not offer",
        ),
        (
            "The field \"Network\" cannot be \"n\": requested resource not found",
            ErrorKind::Invalid,
            "Create the network",
        ),
    ]);
}

/// Each case is a text, its kind and a part of its hint.
fn assert_each_is_known(cases: &[(&str, ErrorKind, &str)]) {
    for &(text, kind, hint) in cases {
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
