//! Reads the values that a request takes from ConfigMaps and Secrets. They go to Google and nowhere else.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::ResourceExt;

use crate::{
    api::{
        digest,
        node::{KeyRef, LONGEST_METADATA},
        resource::QueuedResource,
    },
    kube::{client::KubeClient, error::KubeError},
};

/// No `Debug`: it may hold values from Secrets.
#[derive(Default)]
pub struct SourcedValues {
    /// By metadata key.
    pub metadata: BTreeMap<String, String>,
    from_config_maps: Vec<String>,
    from_secrets: Vec<String>,
}

impl SourcedValues {
    /// Tells whether a Secret has changed. It is kept only in memory.
    pub fn secrets_digest(&self) -> Option<String> {
        if self.from_secrets.is_empty() { None } else { Some(digest(&format!("{:?}", self.from_secrets), 32)) }
    }

    pub fn all(&self) -> impl Iterator<Item = &str> {
        self.from_secrets.iter().chain(&self.from_config_maps).map(String::as_str)
    }
}

#[derive(Debug)]
pub enum SourceError {
    /// A person has to act. The text is for status.
    Unusable(String),
    Kube(KubeError),
}

#[derive(Clone, Copy)]
enum Source<'a> {
    ConfigMap(&'a KeyRef),
    Secret(&'a KeyRef),
}

pub async fn resolve(kube: &KubeClient, object: &QueuedResource) -> Result<SourcedValues, SourceError> {
    let mut reader =
        SourceReader { kube, namespace: object.namespace().unwrap_or_default(), values: SourcedValues::default() };
    for entry in object.spec.request.node().into_iter().flat_map(|node| node.metadata_from.iter().flatten()) {
        let source = match (&entry.config_map_key_ref, &entry.secret_key_ref) {
            (Some(key), _) => Source::ConfigMap(key),
            (None, Some(key)) => Source::Secret(key),
            (None, None) => {
                return Err(SourceError::Unusable(format!("metadataFrom names no source for {}.", entry.key)));
            }
        };
        let value = reader.read("metadataFrom", source).await?;
        reader.values.metadata.insert(entry.key.clone(), value);
    }
    Ok(reader.values)
}

struct SourceReader<'a> {
    kube: &'a KubeClient,
    namespace: String,
    values: SourcedValues,
}

impl SourceReader<'_> {
    /// `field` is the part of the spec that names the source.
    async fn read(&mut self, field: &str, source: Source<'_>) -> Result<String, SourceError> {
        let (kind, from, bytes) = match source {
            Source::ConfigMap(from) => ("ConfigMap", from, self.read_config_map(from).await),
            Source::Secret(from) => ("Secret", from, self.read_secret(from).await),
        };
        let unusable = |problem: &str| {
            SourceError::Unusable(format!("{field} needs the key {} of the {kind} {}, {problem}.", from.key, from.name))
        };
        let bytes = match bytes {
            Ok(Some(bytes)) => bytes,
            Ok(None) => return Err(unusable("which has no such key. Add it")),
            Err(KubeError::NotFound) => return Err(unusable("which does not exist in this namespace. Create it")),
            Err(KubeError::Forbidden(_)) => {
                return Err(unusable("which the operator may not read. Allow it to get that kind here"));
            }
            Err(error) => return Err(SourceError::Kube(error)),
        };
        if bytes.len() > LONGEST_METADATA {
            return Err(unusable(
                "which is longer than Google's limit of 256 KiB. Put it in a bucket, and pass its URL",
            ));
        }
        let Ok(text) = String::from_utf8(bytes) else {
            return Err(unusable("which is not UTF-8 text. Encode it, for example as base64"));
        };
        match source {
            Source::ConfigMap(_) => self.values.from_config_maps.push(text.clone()),
            Source::Secret(_) => self.values.from_secrets.push(text.clone()),
        }
        Ok(text)
    }

    async fn read_config_map(&self, from: &KeyRef) -> Result<Option<Vec<u8>>, KubeError> {
        let map: ConfigMap = self.kube.get(&self.namespace, &from.name).await?;
        let text = map.data.and_then(|mut data| data.remove(&from.key)).map(String::into_bytes);
        Ok(text.or_else(|| map.binary_data?.remove(&from.key).map(|bytes| bytes.0)))
    }

    async fn read_secret(&self, from: &KeyRef) -> Result<Option<Vec<u8>>, KubeError> {
        let secret: Secret = self.kube.get(&self.namespace, &from.name).await?;
        Ok(secret.data.and_then(|mut data| data.remove(&from.key)).map(|bytes| bytes.0))
    }
}
