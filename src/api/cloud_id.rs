//! The cloud ID of an object that chooses none.
//!
//! It is a stored format: requests that are running carry its results, so it can never change. Golden tests pin it.

use kube::ResourceExt;
use serde_json::json;

use super::{
    ALPHABET, digest,
    names::{CloudId, Installation},
    resource::QueuedResource,
};

/// With the mark and the hash this makes 59 characters, which leaves room for the slice suffix `-255`.
const PREFIX_LENGTH: usize = 37;
const MARK_LENGTH: usize = 6;
const HASH_LENGTH: usize = 12;
/// Google's limit on the value of a label.
const LABEL_LENGTH: usize = 63;

/// All that is hashed but the object's name, as the JSON before it and after it. So many names are cheap to try.
pub struct IdInputs {
    before_name: String,
    after_name: String,
}

impl IdInputs {
    /// The installation, the namespace, the request, and any run or agent. Not the UID, which a restore changes.
    pub fn of(object: &QueuedResource, installation: &Installation) -> Self {
        let mut rest = vec![json!(object.spec.request)];
        // Only when they are there, so that objects without them keep their IDs.
        rest.extend(object.spec.run.as_ref().map(|run| json!(run)));
        if object.spec.agent == Some(true) {
            rest.push(json!("agent"));
        }
        let mut after_name = String::new();
        for mut value in rest {
            value.sort_all_objects();
            after_name = format!("{after_name},{value}");
        }
        Self { before_name: format!("[{},{},", json!(installation), json!(object.namespace())), after_name }
    }

    pub fn fingerprint(&self, name: &str) -> String {
        digest(&format!("{}{}{}]", self.before_name, json!(name), self.after_name), 32)
    }

    /// The last part of the ID of an object with this name.
    pub fn hash(&self, name: &str) -> String {
        self.fingerprint(name)[..HASH_LENGTH].into()
    }

    /// In bytes.
    pub fn size(&self) -> usize {
        self.before_name.len() + self.after_name.len()
    }
}

pub fn fingerprint(object: &QueuedResource, installation: &Installation) -> String {
    IdInputs::of(object, installation).fingerprint(&object.name_any())
}

pub fn default_id(name: &str, installation: &Installation, fingerprint: &str) -> CloudId {
    CloudId::generated(format!("{}-tq{}-{}", id_prefix(name), mark(installation), &fingerprint[..HASH_LENGTH]))
}

/// The ID that an object which chooses none has, or will have.
pub fn generated_id(object: &QueuedResource, installation: &Installation) -> CloudId {
    default_id(&object.name_any(), installation, &fingerprint(object, installation))
}

/// As much of an object's name as its ID shows.
pub fn id_prefix(name: &str) -> String {
    let lead = if name.starts_with(|c: char| c.is_ascii_lowercase()) { "" } else { "q" };
    let readable = name.chars().map(|c| if c.is_ascii_lowercase() || c.is_ascii_digit() { c } else { '-' });
    let prefix: String = lead.chars().chain(readable).take(PREFIX_LENGTH).collect();
    prefix.trim_end_matches('-').into()
}

/// As much of a name as a label of Google's can hold.
pub fn label_value(name: &str) -> String {
    name.chars().take(LABEL_LENGTH).map(|c| if c == '.' { '_' } else { c }).collect()
}

/// The short mark of an installation that its generated IDs carry.
pub fn mark(installation: &Installation) -> String {
    digest(installation.as_str(), MARK_LENGTH)
}

pub struct IdParts<'a> {
    pub prefix: &'a str,
    pub mark: &'a str,
    pub hash: &'a str,
}

impl<'a> IdParts<'a> {
    /// `None` unless the ID has the generated form.
    pub fn of(id: &'a str) -> Option<Self> {
        let is_digest = |text: &str, length| text.len() == length && text.bytes().all(|b| ALPHABET.contains(&b));
        let mut parts = id.rsplitn(3, '-');
        let (hash, mark, prefix) = (parts.next()?, parts.next()?.strip_prefix("tq")?, parts.next()?);
        (is_digest(hash, HASH_LENGTH) && is_digest(mark, MARK_LENGTH)).then_some(Self { prefix, mark, hash })
    }
}

/// The installation's mark in an ID that has the generated form.
pub fn mark_in(id: &str) -> Option<&str> {
    IdParts::of(id).map(|parts| parts.mark)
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
