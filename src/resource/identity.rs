//! Which cloud request is an object's, and the proof of it.
//!
//! The ID function is a stored format: requests that are running carry its results, so it can
//! never change. Golden tests pin it.

use std::collections::BTreeMap;

use kube::ResourceExt;
use serde_json::json;

use crate::{
    api::{
        ALPHABET, digest,
        names::{CloudId, Installation},
        resource::QueuedResource,
        status::Intent,
    },
    cloud::{
        Location, Target,
        wire::{INSTALLATION_LABEL, OBJECT_LABEL, RemoteResource},
    },
    policy::Policy,
};

/// With the mark and the hash this makes 59 characters, which leaves room for the slice suffix `-255`.
const PREFIX_LENGTH: usize = 37;
const MARK_LENGTH: usize = 6;
const HASH_LENGTH: usize = 12;

#[derive(Clone, Debug)]
pub struct Identity {
    pub target: Target,
    /// A hash of the installation, the namespace, the name, the request and any run. Not of the UID, which a
    /// restore changes.
    pub fingerprint: String,
    /// Whether the ID is ours by construction, not one that a user chose.
    pub generated: bool,
}

impl Identity {
    /// `None` if neither the object nor the operator names a project, or the zone cannot be read.
    pub fn of(object: &QueuedResource, policy: &Policy) -> Option<Self> {
        let fingerprint = fingerprint(object, &policy.installation);
        let spec = &object.spec;
        let Intent { project, zone, queued_resource_id: id } = match object.intent() {
            Some(intent) => intent.clone(),
            None => Intent {
                project: spec.project.clone().or_else(|| policy.default_project.clone())?,
                zone: spec.zone.clone()?,
                queued_resource_id: (spec.queued_resource_id.clone())
                    .unwrap_or_else(|| default_id(&object.name_any(), &policy.installation, &fingerprint)),
            },
        };
        let generated = spec.queued_resource_id.is_none() && mark_in(id.as_str()).is_some();
        let impersonate = match policy.grant(&object.namespace().unwrap_or_default(), &project) {
            Some(grant) => grant.impersonate.clone(),
            None => object.status.as_ref().and_then(|status| status.impersonate.as_deref().map(Into::into)),
        };
        Some(Self { target: Target { location: Location { project, zone, impersonate }, id }, fingerprint, generated })
    }

    pub fn intent(&self) -> Intent {
        let Target { location, id } = self.target.clone();
        Intent { project: location.project, zone: location.zone, queued_resource_id: id }
    }

    /// The first two are the proof. The others help a person who is reading a bill.
    pub fn labels(&self, object: &QueuedResource, installation: &Installation) -> BTreeMap<String, String> {
        let value = |name: String| name.chars().take(63).map(|c| if c == '.' { '_' } else { c }).collect();
        BTreeMap::from([
            (INSTALLATION_LABEL.into(), installation.to_string()),
            (OBJECT_LABEL.into(), self.fingerprint.clone()),
            ("tpuq-namespace".into(), value(object.namespace().unwrap_or_default())),
            ("tpuq-name".into(), value(object.name_any())),
        ])
    }
}

fn fingerprint(object: &QueuedResource, installation: &Installation) -> String {
    let mut inputs = json!([installation, object.namespace(), object.name_any(), object.spec.request]);
    // Only when it is there, so that objects without it keep their IDs.
    if let (Some(run), Some(inputs)) = (&object.spec.run, inputs.as_array_mut()) {
        inputs.push(json!(run));
    }
    inputs.sort_all_objects();
    digest(&inputs.to_string(), 32)
}

fn default_id(name: &str, installation: &Installation, fingerprint: &str) -> CloudId {
    let lead = if name.starts_with(|c: char| c.is_ascii_lowercase()) { "" } else { "q" };
    let readable = name.chars().map(|c| if c.is_ascii_lowercase() || c.is_ascii_digit() { c } else { '-' });
    let prefix: String = lead.chars().chain(readable).take(PREFIX_LENGTH).collect();
    let (prefix, mark, hash) = (prefix.trim_end_matches('-'), mark(installation), &fingerprint[..HASH_LENGTH]);
    CloudId::generated(format!("{prefix}-tq{mark}-{hash}"))
}

/// The ID that an object which chooses none has, or will have.
pub fn generated_id(object: &QueuedResource, installation: &Installation) -> CloudId {
    default_id(&object.name_any(), installation, &fingerprint(object, installation))
}

/// Whose marks a request carries, in its ID or its labels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    Ours,
    Foreign,
    Unmarked,
}

/// Whether any installation's mark shows on it.
pub fn has_a_mark(remote: &RemoteResource) -> bool {
    remote.installation.is_some() || mark_in(remote.id()).is_some()
}

pub fn mark_of(remote: &RemoteResource, installation: &Installation) -> Mark {
    let in_id = mark_in(remote.id()).map(|seen| seen == mark(installation));
    match (in_id, remote.installation.as_deref().map(|label| label == installation.as_str())) {
        (Some(false), _) | (_, Some(false)) => Mark::Foreign,
        (None, None) => Mark::Unmarked,
        _ => Mark::Ours,
    }
}

/// The mark in the cloud ID that was generated for the object, if it is not this installation's.
pub fn foreign_mark<'a>(object: &'a QueuedResource, installation: &Installation) -> Option<&'a str> {
    if object.spec.queued_resource_id.is_some() {
        return None;
    }
    mark_in(object.claim()?.queued_resource_id.as_str()).filter(|seen| *seen != mark(installation))
}

/// The short mark of an installation that its generated IDs carry.
fn mark(installation: &Installation) -> String {
    digest(installation.as_str(), MARK_LENGTH)
}

/// The installation's mark in an ID that has the generated form.
pub fn mark_in(id: &str) -> Option<&str> {
    let is_digest = |text: &str, length| text.len() == length && text.bytes().all(|b| ALPHABET.contains(&b));
    let mut parts = id.rsplit('-');
    let (hash, mark) = (parts.next()?, parts.next()?.strip_prefix("tq")?);
    (is_digest(hash, HASH_LENGTH) && is_digest(mark, MARK_LENGTH) && parts.next().is_some()).then_some(mark)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The expected values come from a separate implementation of the documented function.
    #[test]
    fn the_cloud_id_never_changes() {
        let node = json!({"acceleratorType": "v6e-16", "runtimeVersion": "v2-alpha-tpuv6e"});
        let spec = json!({
            "zone": "z", "maxActiveDuration": "1h", "spot": {},
            "queueingPolicy": {"validUntilDuration": "6h"}, "tpu": {"nodeSpec": [{"node": node}]},
        });
        let mut object = QueuedResource::new("7b.trainer", serde_json::from_value(spec).unwrap());
        object.metadata.namespace = Some("speech".into());
        let installation = "prod".parse().unwrap();
        let fingerprint = fingerprint(&object, &installation);
        assert_eq!(fingerprint, "nllvulkebv4z7ehsojekvamrewmu4ksb");
        assert_eq!(default_id("7b.trainer", &installation, &fingerprint).as_str(), "q7b-trainer-tqhupwsc-nllvulkebv4z");

        let run = json!({"script": "train", "env": [{"name": "LR", "value": "1e-3"}], "keepOnFailure": "30m"});
        object.spec.run = serde_json::from_value(run).unwrap();
        assert_eq!(super::fingerprint(&object, &installation), "rstrwukcwzgdfqm42wntcpqdhs7g7tci");
    }

    #[test]
    fn any_name_gives_an_rfc_1035_id_with_room_for_a_slice_suffix() {
        let installation = "prod".parse().unwrap();
        for name in ["a", "7b", "a.b", &"a-".repeat(126), &"9".repeat(253)] {
            let id = default_id(name, &installation, &digest(name, 32));
            let id = id.as_str();
            assert!(format!("{id}-255").len() <= 63, "{id}");
            assert!(id.starts_with(|c: char| c.is_ascii_lowercase()), "{id}");
            assert!(id.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-')), "{id}");
            assert_eq!(mark_in(id), Some(mark(&installation).as_str()));
        }
    }
}
