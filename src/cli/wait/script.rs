//! Notices an edit of a sweep's ConfigMap, which changes no generation and which the operator reads only now and then.

use kube::ResourceExt;

use crate::{
    api::set::QueuedResourceSet,
    kube::{client::KubeClient, error::KubeError},
    run::sources::{KeySource, ResolvedScript, SourceApi},
};

/// A script's digest leaves out the values of Secrets, so the user needs no right to read them.
struct WithoutSecrets<'a>(&'a KubeClient);

impl SourceApi for WithoutSecrets<'_> {
    async fn read_key(&self, namespace: &str, source: KeySource<'_>) -> Result<Option<Vec<u8>>, KubeError> {
        match source {
            KeySource::ConfigMap(_) => self.0.read_key(namespace, source).await,
            KeySource::Secret(_) => Ok(Some(vec![])),
        }
    }
}

/// The digest in the set's status, if its script now has another. `None` also if the script cannot be read.
pub async fn outdated_digest(kube: &KubeClient, set: Option<&QueuedResourceSet>) -> Option<String> {
    let (namespace, template) = (set?.namespace()?, &set?.spec.template.spec);
    let script = template.run.as_deref().filter(|script| script.has_sources())?;
    let stored = stored_digest(set?)?;
    let present = ResolvedScript::read(&WithoutSecrets(kube), &namespace, script, &template.request).await.ok()?;
    (present.digest != *stored).then(|| stored.clone())
}

pub fn stored_digest(set: &QueuedResourceSet) -> Option<&String> {
    set.status.as_ref()?.sweep.as_ref()?.script_digest.as_ref()
}
