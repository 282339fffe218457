//! Resolves `metadataFrom`. The values go to Google and nowhere else.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::ResourceExt;

use crate::{
    api::{
        node::{KeyRef, LONGEST_METADATA},
        resource::QueuedResource,
    },
    kube::{client::KubeClient, error::KubeError},
};

/// Values by metadata key, or what is missing, in words for status.
pub type ResolvedMetadata = Result<BTreeMap<String, String>, String>;

pub async fn resolve(kube: &KubeClient, object: &QueuedResource) -> Result<ResolvedMetadata, KubeError> {
    let namespace = object.namespace().unwrap_or_default();
    let mut values = BTreeMap::new();
    for source in object.spec.request.node().into_iter().flat_map(|node| node.metadata_from.iter().flatten()) {
        let (kind, from, bytes) = match (&source.config_map_key_ref, &source.secret_key_ref) {
            (Some(from), _) => ("ConfigMap", from, from_config_map(kube, &namespace, from).await),
            (None, Some(from)) => ("Secret", from, from_secret(kube, &namespace, from).await),
            (None, None) => return Ok(Err(format!("metadataFrom names no source for {}.", source.key))),
        };
        let problem = match bytes {
            Ok(Some(bytes)) if bytes.len() > LONGEST_METADATA => {
                "which is longer than Google's limit of 256 KiB. Put it in a bucket, and pass its URL"
            }
            Ok(Some(bytes)) => match String::from_utf8(bytes) {
                Ok(text) => {
                    values.insert(source.key.clone(), text);
                    continue;
                }
                Err(_) => "which is not UTF-8 text. Encode it, for example as base64",
            },
            Ok(None) => "which has no such key. Add it",
            Err(KubeError::NotFound) => "which does not exist in this namespace. Create it",
            Err(KubeError::Forbidden(_)) => "which the operator may not read. Allow it to get that kind here",
            Err(error) => return Err(error),
        };
        return Ok(Err(format!("metadataFrom needs the key {} of the {kind} {}, {problem}.", from.key, from.name)));
    }
    Ok(Ok(values))
}

async fn from_config_map(kube: &KubeClient, namespace: &str, from: &KeyRef) -> Result<Option<Vec<u8>>, KubeError> {
    let map: ConfigMap = kube.get(namespace, &from.name).await?;
    let text = map.data.and_then(|mut data| data.remove(&from.key)).map(String::into_bytes);
    Ok(text.or_else(|| map.binary_data?.remove(&from.key).map(|bytes| bytes.0)))
}

async fn from_secret(kube: &KubeClient, namespace: &str, from: &KeyRef) -> Result<Option<Vec<u8>>, KubeError> {
    let secret: Secret = kube.get(namespace, &from.name).await?;
    Ok(secret.data.and_then(|mut data| data.remove(&from.key)).map(|bytes| bytes.0))
}

/// Google may quote the value that it objects to.
pub fn redact(text: &str, metadata: &Result<ResolvedMetadata, KubeError>) -> String {
    let Ok(Ok(values)) = metadata else {
        return "Google's text is withheld, as it may quote a metadataFrom value that can no longer be read".into();
    };
    // Line by line, as a quote may be cut short. Shorter lines would garble the text and hide nothing.
    let lines = values.values().flat_map(|value| value.lines()).map(str::trim).filter(|line| line.len() >= 4);
    lines.fold(text.into(), |text, line| {
        let start = &line[..line.floor_char_boundary(32)];
        match text.split_once(start) {
            Some((before, _)) if !text.contains(line) => format!("{before}[redacted]"),
            _ => text.replace(line, "[redacted]"),
        }
    })
}
