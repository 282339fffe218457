//! What Google's error texts mean. The same condition comes under several codes, so the text decides first.

use super::ErrorKind;

/// A kind of error that its text gives away.
pub struct Rule {
    /// Any of these, as whole words outside quotes. Names and values that a user chose come in quotes or paths.
    phrases: &'static [&'static str],
    /// Or any of these, anywhere in the text but in a path, or as the reason of an `ErrorInfo`.
    markers: &'static [&'static str],
    pub kind: ErrorKind,
    /// In place of the kind's own.
    pub hint: Option<&'static str>,
}

pub const IAM_HINT: &str = "Check the operator's IAM roles in this project; `tpuq doctor` lists what is missing.";

/// The first that matches counts.
const RULES: &[Rule] = &[
    Rule {
        phrases: &["reached read_requests limit", "reached operation_read_requests limit"],
        markers: &[],
        kind: ErrorKind::RateLimited,
        hint: Some(
            "This is Compute Engine's limit on reads in the project. If this lasts, find what else calls that API, or \
             ask Google to raise it.",
        ),
    },
    Rule {
        phrases: &["rate limit", "too many requests"],
        markers: &["RATE_LIMIT_EXCEEDED", " per minute"],
        kind: ErrorKind::RateLimited,
        hint: None,
    },
    Rule {
        phrases: &["state preempted", "been preempted", "was preempted", "is preempted"],
        markers: &[],
        kind: ErrorKind::Preempted,
        hint: None,
    },
    Rule {
        phrases: &[
            "no more capacity",
            "no capacity",
            "enough capacity",
            "out of capacity",
            "insufficient capacity",
            "sufficient capacity",
            "enough resources",
            "stockout",
        ],
        markers: &["RESOURCE_POOL_EXHAUSTED"],
        kind: ErrorKind::NoCapacity,
        hint: None,
    },
    Rule {
        phrases: &["insufficient reserved capacity"],
        markers: &[],
        kind: ErrorKind::NoCapacity,
        hint: Some("A reservation is full. If the request names none, try another zone or tier."),
    },
    Rule { phrases: &["reservation not found"], markers: &[], kind: ErrorKind::NoReservation, hint: None },
    Rule {
        phrases: &["requires a quota project"],
        markers: &["USER_PROJECT_DENIED"],
        kind: ErrorKind::Denied,
        hint: Some("Give the credentials a quota project in which their account may use services."),
    },
    Rule {
        phrases: &["has not been used in project", "api is disabled"],
        markers: &["SERVICE_DISABLED"],
        kind: ErrorKind::ApiDisabled,
        hint: None,
    },
    Rule {
        phrases: &[
            "requires billing",
            "enable billing",
            "no billing",
            "billing account",
            "billing is",
            "billing must",
            "billing to be enabled",
            "billing disabled",
        ],
        markers: &["BILLING_DISABLED"],
        kind: ErrorKind::BillingDisabled,
        hint: None,
    },
    Rule {
        phrases: &[],
        markers: &["IN_USE_ADDRESSES"],
        kind: ErrorKind::QuotaInUse,
        hint: Some(
            "This quota is Compute Engine's, and each VM with a public address uses it: turn enableExternalIps off, or \
             ask for more.",
        ),
    },
    Rule {
        phrases: &["reached firewalls limit", "reached health_checks limit", "reached network_endpoint_groups limit"],
        markers: &[],
        kind: ErrorKind::NoQuota,
        hint: Some(
            "This quota is Compute Engine's, and waiting or a smaller TPU does not help. Someone must ask Google to \
             raise it, or remove what the project no longer needs.",
        ),
    },
    Rule {
        // With the quota's name taken out, Compute Engine's "Quota 'CPUS' exceeded. Limit: 24.0" reads as the second.
        phrases: &["you have reached", "quota exceeded limit", "quota for compute engine"],
        markers: &[],
        kind: ErrorKind::QuotaInUse,
        hint: Some(
            "This quota is Compute Engine's, which the project's other VMs and disks use too. Someone must ask Google \
             to raise it, or free some.",
        ),
    },
    Rule { phrases: &["quota"], markers: &["google.rpc.QuotaFailure"], kind: ErrorKind::QuotaInUse, hint: None },
    Rule {
        phrases: &["not found or access is unauthorized"],
        markers: &["LOCATION_POLICY_VIOLATED", "denied on 'locations/"],
        kind: ErrorKind::UnknownZone,
        hint: None,
    },
    Rule {
        phrases: &["permission to submit requests", "queueing is not supported"],
        markers: &[],
        kind: ErrorKind::Denied,
        hint: Some(
            "This type or tier is not open to the project in this zone. Use the zone that its quota is for, or ask \
             Google to open this one.",
        ),
    },
    Rule {
        phrases: &[
            "provisioning model is not supported for accelerator type",
            "reserved false is not available in zone",
            "reserved true is not available in zone",
            "zonal accelerator configurations",
        ],
        markers: &[],
        kind: ErrorKind::Invalid,
        hint: Some("Google does not offer this type in this tier and zone. Edit the set, or replace this object."),
    },
    Rule {
        phrases: &[],
        markers: &["The field \"Network\" cannot be"],
        kind: ErrorKind::Invalid,
        hint: Some("Create the network, or name another in networkConfig. Then edit the set, or replace this object."),
    },
    Rule {
        phrases: &["trying to access the customer project"],
        markers: &[],
        kind: ErrorKind::Denied,
        hint: Some(
            "Google's own service agent lacks its role, not the operator. Grant roles/tpu.serviceAgent in the project \
             to service-PROJECT_NUMBER@cloud-tpu.iam.gserviceaccount.com.",
        ),
    },
    Rule {
        phrases: &["insufficient authentication scopes"],
        markers: &["ACCESS_TOKEN_SCOPE_INSUFFICIENT"],
        kind: ErrorKind::Denied,
        hint: Some(
            "The token comes from a VM whose access scopes are too narrow. Use Workload Identity, or give the node \
             pool the scope cloud-platform.",
        ),
    },
    Rule {
        phrases: &["vpc service controls", "organization's policy", "organization policy", "org policy"],
        markers: &["SECURITY_POLICY_VIOLATED", "ORG_RESTRICTION_VIOLATION"],
        kind: ErrorKind::Denied,
        hint: Some("A policy of the organization forbids this. Ask its administrator."),
    },
    Rule {
        phrases: &["access to service account"],
        markers: &["iam.serviceAccounts.actAs"],
        kind: ErrorKind::Denied,
        hint: Some("The operator needs the IAM role roles/iam.serviceAccountUser on the account that the VMs run as."),
    },
    Rule {
        // With the permission's name taken out, "Permission 'tpu.nodes.get' denied" reads as the first of these.
        phrases: &["permission denied", "required permission", "does not have permission"],
        markers: &["IAM_PERMISSION_DENIED"],
        kind: ErrorKind::Denied,
        hint: Some(IAM_HINT),
    },
];

/// `details` are the reasons and types of the error's details.
pub fn find(text: &str, details: &str) -> Option<&'static Rule> {
    let words = unquoted_words(text);
    // A path holds the request's ID, which its user chose.
    let is_path = |word: &&str| word.contains("projects/");
    let text = text.split(' ').filter(|word| !is_path(word)).collect::<Vec<_>>().join(" ");
    RULES.iter().find(|rule| {
        rule.phrases.iter().any(|phrase| words.contains(&format!(" {phrase} ")))
            || rule.markers.iter().any(|marker| text.contains(marker) || details.contains(marker))
    })
}

/// Whether the text gives any limit as 0, as in "Limit: 0", "limit=0.0", "a limit of 0" or "Limit: 8,0".
pub fn has_a_limit_of_zero(text: &str) -> bool {
    let words = unquoted_words(text).replace([':', '='], " ");
    words.split(" limit ").skip(1).any(|rest| {
        let limits = rest.split_whitespace().find(|word| !matches!(*word, "is" | "of")).unwrap_or_default();
        limits.split(',').any(|limit| matches!(limit, "0" | "0.0"))
    })
}

/// The words outside quotes, in lower case and without punctuation, each with a space on both sides.
fn unquoted_words(text: &str) -> String {
    let mut words = String::from(" ");
    let mut open_quote = None;
    for word in text.split_whitespace() {
        let mut word = word.trim_start_matches(['(', '[']).trim_end_matches(['.', ',', ':', ';', '!', ')', ']']);
        if open_quote.is_none() && word.starts_with(['\'', '"']) {
            open_quote = word.chars().next();
            word = &word[1..];
        }
        if let Some(quote) = open_quote {
            open_quote = (!word.ends_with(quote)).then_some(quote);
        } else {
            words.push_str(&word.to_lowercase());
            words.push(' ');
        }
    }
    words
}
