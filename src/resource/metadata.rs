//! Reads the values that a request takes from ConfigMaps and Secrets. They go to Google and nowhere else.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::ResourceExt;

use crate::{
    api::{
        REPLICA_LABEL, SET_LABEL, digest,
        node::{KeyRef, LONGEST_METADATA},
        resource::QueuedResource,
        script::{Script, Variable},
    },
    cloud::run::WrapperInput,
    kube::{client::KubeClient, error::KubeError},
};

/// Google's limit on all of a node's metadata.
const MOST_METADATA: usize = 512 * 1024;
/// Linux starts no program that has a longer variable.
const LONGEST_VARIABLE: usize = 128 * 1024 - 2;

/// No `Debug`: it may hold values from Secrets.
#[derive(Default)]
pub struct SourcedValues {
    /// By metadata key.
    pub metadata: BTreeMap<String, String>,
    from_config_maps: Vec<String>,
    from_secrets: Vec<String>,
}

impl SourcedValues {
    #[cfg(test)]
    pub fn of(secrets: &[&str], config_maps: &[&str]) -> Self {
        let owned = |values: &[&str]| values.iter().map(ToString::to_string).collect();
        Self { metadata: BTreeMap::new(), from_config_maps: owned(config_maps), from_secrets: owned(secrets) }
    }

    /// Tells whether a Secret has changed. It is kept only in memory.
    pub fn secrets_digest(&self) -> Option<String> {
        if self.from_secrets.is_empty() { None } else { Some(digest(&format!("{:?}", self.from_secrets), 32)) }
    }

    pub fn secrets(&self) -> &[String] {
        &self.from_secrets
    }

    pub fn config_maps(&self) -> &[String] {
        &self.from_config_maps
    }
}

#[derive(Debug)]
pub enum SourceError {
    /// A person has to act. The text is for status.
    Unusable(String),
    Kube(KubeError),
}

#[derive(Clone, Copy)]
enum KeySource<'a> {
    ConfigMap(&'a KeyRef),
    Secret(&'a KeyRef),
}

impl<'a> KeySource<'a> {
    /// `what` is the part of the spec that should name one of the two.
    fn either(config_map: Option<&'a KeyRef>, secret: Option<&'a KeyRef>, what: &str) -> Result<Self, SourceError> {
        let source = config_map.map(Self::ConfigMap).or(secret.map(Self::Secret));
        source.ok_or_else(|| SourceError::Unusable(format!("{what} names no source.")))
    }
}

pub async fn resolve(kube: &KubeClient, object: &QueuedResource) -> Result<SourcedValues, SourceError> {
    let mut reader =
        SourceReader { kube, namespace: object.namespace().unwrap_or_default(), values: SourcedValues::default() };
    for entry in object.spec.request.node().into_iter().flat_map(|node| node.metadata_from.iter().flatten()) {
        let what = format!("The entry {} of metadataFrom", entry.key);
        let source = KeySource::either(entry.config_map_key_ref.as_ref(), entry.secret_key_ref.as_ref(), &what)?;
        let value = reader.read("metadataFrom", source).await?;
        reader.values.metadata.insert(entry.key.clone(), value);
    }
    if let Some(run) = &object.spec.run {
        let input = reader.read_run(object, run).await?;
        reader.values.metadata.extend(input.into_metadata());
        check_size(object, &reader.values)?;
    }
    Ok(reader.values)
}

/// The rules of the CRD cannot see how large the values from ConfigMaps and Secrets are.
fn check_size(object: &QueuedResource, values: &SourcedValues) -> Result<(), SourceError> {
    let given = object.spec.request.node().into_iter().flat_map(|node| node.metadata.iter().flatten());
    let entries = || given.clone().chain(&values.metadata);
    let total: usize = entries().map(|(key, value)| key.len() + value.len()).sum();
    if total <= MOST_METADATA && entries().all(|(_, value)| value.len() <= LONGEST_METADATA) {
        return Ok(());
    }
    Err(SourceError::Unusable(
        "The script and its variables do not fit into the node's metadata, where Google takes 256 KiB for each and 512 \
         KiB in all. Put large values in a bucket, and pass their URLs."
            .into(),
    ))
}

/// The variables that tell a script which object it runs for. The wrapper adds the slice and the worker.
fn own_variables(object: &QueuedResource) -> BTreeMap<String, String> {
    let label = |key: &str| object.labels().get(key).cloned();
    let variables = [
        ("TPUQ_NAMESPACE", object.namespace()),
        ("TPUQ_NAME", Some(object.name_any())),
        ("TPUQ_SET", label(SET_LABEL)),
        ("TPUQ_REPLICA", label(REPLICA_LABEL)),
    ];
    variables.into_iter().filter_map(|(name, value)| Some((name.into(), value?))).collect()
}

struct SourceReader<'a> {
    kube: &'a KubeClient,
    namespace: String,
    values: SourcedValues,
}

impl SourceReader<'_> {
    async fn read_run(&mut self, object: &QueuedResource, run: &Script) -> Result<WrapperInput, SourceError> {
        let sourced = object.spec.request.node().into_iter().flat_map(|node| node.metadata_from.iter().flatten());
        let mut input = WrapperInput {
            script: self.read_script(run).await?,
            variables: own_variables(object),
            secret_variables: Vec::new(),
            secret_keys: sourced.filter(|it| it.secret_key_ref.is_some()).map(|it| it.key.clone()).collect(),
            slices: object.spec.request.slices().unwrap_or(1),
        };
        for variable in run.env.iter().flatten() {
            let value = self.read_variable(variable).await?;
            if variable.value_from.as_ref().is_some_and(|source| source.secret_key_ref.is_some()) {
                input.secret_variables.push(variable.name.clone());
                // That is the form in which Google has it, and may quote it.
                self.values.from_secrets.push(BASE64_STANDARD.encode(&value));
            }
            input.variables.insert(variable.name.clone(), value);
        }
        Ok(input)
    }

    async fn read_script(&mut self, run: &Script) -> Result<String, SourceError> {
        let text = match &run.script_from {
            Some(source) => self.read("run.scriptFrom", KeySource::ConfigMap(&source.config_map_key_ref)).await?,
            None => run.script.as_deref().cloned().unwrap_or_default(),
        };
        // Editors on Windows add both, and bash would take them for parts of commands.
        let script = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        if script.trim().is_empty() {
            return Err(SourceError::Unusable("The script of run is empty. Write the commands to run.".into()));
        }
        Ok(script)
    }

    async fn read_variable(&mut self, variable: &Variable) -> Result<String, SourceError> {
        let what = format!("The variable {}", variable.name);
        let value = match &variable.value_from {
            Some(from) => {
                let source = KeySource::either(from.config_map_key_ref.as_ref(), from.secret_key_ref.as_ref(), &what)?;
                self.read(&what, source).await?
            }
            None => variable.value.clone().unwrap_or_default(),
        };
        if value.contains('\0') {
            return Err(SourceError::Unusable(format!("{what} holds a NUL, as no variable can. Encode it as base64.")));
        }
        if variable.name.len() + value.len() > LONGEST_VARIABLE {
            let fix = "Put the value in a bucket, and pass its URL.";
            return Err(SourceError::Unusable(format!("{what} is longer than Linux's limit of 128 KiB. {fix}")));
        }
        Ok(value)
    }

    /// `field` is the part of the spec that names the source.
    async fn read(&mut self, field: &str, source: KeySource<'_>) -> Result<String, SourceError> {
        let (kind, from, bytes) = match source {
            KeySource::ConfigMap(from) => ("ConfigMap", from, self.read_config_map(from).await),
            KeySource::Secret(from) => ("Secret", from, self.read_secret(from).await),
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
            KeySource::ConfigMap(_) => self.values.from_config_maps.push(text.clone()),
            KeySource::Secret(_) => self.values.from_secrets.push(text.clone()),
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
