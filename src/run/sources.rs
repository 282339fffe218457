//! Reads the values that a spec takes from ConfigMaps and Secrets. They go to Google and nowhere else.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use serde_json::json;

use crate::{
    agent::{message::encode_variables, startup::STARTUP_SCRIPT},
    api::{
        digest,
        node::{KeyRef, LONGEST_METADATA},
        request::Request,
        script::{Code, Script, Variable},
    },
    kube::{client::KubeClient, error::KubeError},
};

/// Google's limit on all of a node's metadata.
const MOST_METADATA: usize = 512 * 1024;
/// For the assignment's header, tpuq's own variables and an entry's.
const RESERVED_BYTES: usize = 10_000;
/// Linux starts no program that has a longer variable.
const LONGEST_VARIABLE: usize = 128 * 1024 - 2;

/// The simulation has a model of the API server behind this.
pub trait SourceApi {
    /// `None` if the object has no such key.
    async fn read_key(&self, namespace: &str, source: KeySource<'_>) -> Result<Option<Vec<u8>>, KubeError>;
}

impl SourceApi for KubeClient {
    async fn read_key(&self, namespace: &str, source: KeySource<'_>) -> Result<Option<Vec<u8>>, KubeError> {
        match source {
            KeySource::ConfigMap(from) => {
                let map: ConfigMap = self.get(namespace, &from.name).await?;
                let text = map.data.and_then(|mut data| data.remove(&from.key)).map(String::into_bytes);
                Ok(text.or_else(|| map.binary_data?.remove(&from.key).map(|bytes| bytes.0)))
            }
            KeySource::Secret(from) => {
                let secret: Secret = self.get(namespace, &from.name).await?;
                Ok(secret.data.and_then(|mut data| data.remove(&from.key)).map(|bytes| bytes.0))
            }
        }
    }
}

#[derive(Debug)]
pub enum SourceError {
    /// A person has to act. The text is for status.
    Unusable(String),
    Kube(KubeError),
}

/// Parts the errors that a person has to mend from those that pass.
pub fn usable<T>(read: Result<T, SourceError>) -> Result<Result<T, String>, KubeError> {
    match read {
        Ok(value) => Ok(Ok(value)),
        Err(SourceError::Unusable(why)) => Ok(Err(why)),
        Err(SourceError::Kube(error)) => Err(error),
    }
}

#[derive(Clone, Copy)]
pub enum KeySource<'a> {
    ConfigMap(&'a KeyRef),
    Secret(&'a KeyRef),
}

impl<'a> KeySource<'a> {
    /// `what` is the part of the spec that should name one of the two.
    pub fn either(map: Option<&'a KeyRef>, secret: Option<&'a KeyRef>, what: &str) -> Result<Self, SourceError> {
        let source = map.map(Self::ConfigMap).or(secret.map(Self::Secret));
        source.ok_or_else(|| SourceError::Unusable(format!("{what} names no source.")))
    }

    /// `field` is the part of the spec that names the source.
    pub async fn read(self, api: &impl SourceApi, namespace: &str, field: &str) -> Result<String, SourceError> {
        let (kind, from) = match self {
            Self::ConfigMap(from) => ("ConfigMap", from),
            Self::Secret(from) => ("Secret", from),
        };
        let unusable = |problem: &str| {
            SourceError::Unusable(format!("{field} needs the key {} of the {kind} {}, {problem}.", from.key, from.name))
        };
        let bytes = match api.read_key(namespace, self).await {
            Ok(Some(bytes)) => bytes,
            Ok(None) => return Err(unusable("which has no such key. Add it")),
            Err(KubeError::NotFound) => return Err(unusable("which does not exist in this namespace. Create it")),
            Err(KubeError::Forbidden(_)) => {
                return Err(unusable(match self {
                    Self::ConfigMap(_) => "which the operator may not read. Allow it to get ConfigMaps here",
                    Self::Secret(_) => "which the operator may not read. Set the chart's rbac.readSecrets",
                }));
            }
            Err(error) => return Err(SourceError::Kube(error)),
        };
        if bytes.len() > LONGEST_METADATA {
            return Err(unusable(
                "which is longer than Google's limit of 256 KiB. Put it in a bucket, and pass its URL",
            ));
        }
        String::from_utf8(bytes)
            .map_err(|_| unusable("which is not UTF-8 text. Save text as UTF-8, and encode other data as base64"))
    }
}

/// Why a script with `code` cannot run.
pub const NO_BUCKET: &str = "It has code, and the operator has no bucket to fetch that from. Set the chart's bucket, or \
                             the operator's --bucket.";

/// No `Debug`: it may hold values from Secrets.
pub struct ResolvedScript {
    pub text: String,
    pub variables: BTreeMap<String, String>,
    /// The names of the variables that come from Secrets.
    pub secret_variables: Vec<String>,
    pub code: Option<Code>,
    /// Of the text, the code and the variables. A Secret's value is left out, so a new token is no new script.
    pub digest: String,
}

impl ResolvedScript {
    /// `request` is that of the TPU, whose own metadata leaves less room.
    pub async fn read(
        api: &impl SourceApi,
        namespace: &str,
        script: &Script,
        request: &Request,
    ) -> Result<Self, SourceError> {
        let text = match &script.script_from {
            Some(from) => KeySource::ConfigMap(&from.config_map_key_ref).read(api, namespace, "scriptFrom").await?,
            None => script.script.as_deref().cloned().unwrap_or_default(),
        };
        // Editors on Windows add both, and bash would take them for parts of commands.
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        if text.trim().is_empty() {
            return Err(SourceError::Unusable("The script is empty. Write the commands to run.".into()));
        }
        let (mut variables, mut secret_variables) = (BTreeMap::new(), Vec::new());
        for variable in script.env.iter().flatten() {
            variables.insert(variable.name.clone(), read_variable(api, namespace, variable).await?);
            if variable.value_from.as_ref().is_some_and(|source| source.secret_key_ref.is_some()) {
                secret_variables.push(variable.name.clone());
            }
        }
        let public: Vec<_> =
            variables.iter().map(|(name, value)| (name, (!secret_variables.contains(name)).then_some(value))).collect();
        let mut parts = vec![json!(text), json!(public)];
        // Only when it is there, so that scripts without it keep their digests.
        parts.extend(script.code.as_ref().map(|code| json!(code.sha256)));
        let digest = digest(&json!(parts).to_string(), 8);
        let resolved = Self { text, variables, secret_variables, code: script.code.clone(), digest };
        resolved.check_size(request)?;
        Ok(resolved)
    }

    /// The values from Secrets, also in the form in which Google has them and may quote them.
    pub fn secrets(&self) -> Vec<String> {
        let values = self.secret_variables.iter().filter_map(|name| self.variables.get(name));
        values.flat_map(|value| [value.clone(), BASE64_STANDARD.encode(value)]).collect()
    }

    /// The rules of the CRD cannot see how large the values from ConfigMaps and Secrets are.
    fn check_size(&self, request: &Request) -> Result<(), SourceError> {
        let given = request.node().into_iter().flat_map(|node| node.metadata.iter().flatten());
        let given: usize = given.map(|(key, value)| key.len() + value.len()).sum();
        let variables = encode_variables(&self.variables).len() + RESERVED_BYTES;
        if variables <= LONGEST_METADATA && given + STARTUP_SCRIPT.len() + self.text.len() + variables <= MOST_METADATA
        {
            return Ok(());
        }
        Err(SourceError::Unusable(
            "The script and its variables do not fit into the node's metadata, where Google takes 256 KiB for each and \
             512 KiB in all. Put large values in a bucket, and pass their URLs."
                .into(),
        ))
    }
}

async fn read_variable(api: &impl SourceApi, namespace: &str, variable: &Variable) -> Result<String, SourceError> {
    let what = format!("The variable {}", variable.name);
    let value = match &variable.value_from {
        Some(from) => {
            let source = KeySource::either(from.config_map_key_ref.as_ref(), from.secret_key_ref.as_ref(), &what)?;
            source.read(api, namespace, &what).await?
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
