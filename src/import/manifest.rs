//! From drafts to YAML that reads as a person would write it, and that the API server will take.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde_json::{Value, json};
use serde_with::skip_serializing_none;

use super::{Draft, Notes, names, schema::Admission, tidy::tidy};
use crate::api::{
    names::{CloudId, Project, Zone},
    node::{KeyRef, MetadataSource},
    request::{QueueingPolicy, Request, RunDuration, TierFields, Tpu},
    resource::{Management, QueuedResourceSpec},
};

/// Client-side apply copies an object into an annotation of at most this size.
const LARGEST_ANNOTATION: usize = 256 * 1024;
const LARGEST_CONFIG_MAP: usize = 1024 * 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    Single,
    Set,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Manifest<T> {
    api_version: &'static str,
    kind: &'static str,
    metadata: Metadata,
    #[serde(flatten)]
    content: Content<T>,
}

#[derive(Serialize)]
struct Metadata {
    name: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
enum Content<T> {
    Spec(T),
    Data(T),
}

#[derive(Serialize)]
struct SetSpec {
    replicas: i32,
    template: Content<Spec>,
}

/// A spec with the short fields first.
#[skip_serializing_none]
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    management: Option<Management>,
    project: Option<Project>,
    zone: Option<Zone>,
    queued_resource_id: Option<CloudId>,
    #[serde(flatten)]
    tier: TierFields,
    queueing_policy: Option<QueueingPolicy>,
    run_duration: Option<RunDuration>,
    tpu: Option<Tpu>,
}

pub fn render(drafts: Vec<Draft>, style: Style, notes: &mut Notes) -> Result<String> {
    let mut ids = HashSet::new();
    for Draft { spec, .. } in drafts.iter().filter(|_| style == Style::Single) {
        let Some(id) = &spec.queued_resource_id else { continue };
        ensure!(ids.insert((&spec.project, &spec.zone, id)), "the request {id} is there twice; keep one");
    }
    let names = names::for_objects(&drafts, notes);
    let admission = Admission::of(if style == Style::Set { "QueuedResourceSet" } else { "QueuedResource" })?;
    let mut documents = Vec::new();
    for (name, draft) in names.into_iter().zip(drafts) {
        let mut own = Notes::new();
        documents.extend(
            manifests(&name, draft, style, &admission, &mut own).with_context(|| format!("{name} would not apply"))?,
        );
        notes.extend(own.into_iter().map(|note| format!("{name}: {note}")));
    }
    Ok(documents.join("---\n"))
}

fn manifests(name: &str, draft: Draft, style: Style, admission: &Admission, notes: &mut Notes) -> Result<Vec<String>> {
    let Draft { mut spec, files, .. } = draft;
    if spec.management() == Management::Create {
        tidy(&mut spec, style, notes);
    }
    let config_map = config_map(name, &mut spec.request, files)?;
    let QueuedResourceSpec { management, project, zone, queued_resource_id, request, .. } = spec;
    let Request { tpu, tier, queueing_policy, run_duration } = request;
    let spec = Spec { management, project, zone, queued_resource_id, tier, queueing_policy, run_duration, tpu };
    let main = match style {
        Style::Single => ours(admission, name, spec)?,
        Style::Set => ours(admission, name, SetSpec { replicas: 1, template: Content::Spec(spec) })?,
    };
    let documents: Vec<_> = config_map.into_iter().chain([main]).collect();
    if documents.iter().any(|text| json!(text).to_string().len() > LARGEST_ANNOTATION - 1024) {
        notes.push("this is too large for client-side apply; use `kubectl apply --server-side`".into());
    }
    Ok(documents)
}

fn ours(admission: &Admission, name: &str, spec: impl Serialize) -> Result<String> {
    let metadata = Metadata { name: name.into() };
    let manifest =
        Manifest { api_version: "tpuq.dev/v1alpha1", kind: admission.kind, metadata, content: Content::Spec(spec) };
    admission.admit(&json!(manifest))?;
    yaml(&manifest)
}

fn yaml(manifest: &impl Serialize) -> Result<String> {
    let options = serde_saphyr::ser_options! {
        compact_list_indent: false,
        folded_wrap_chars: usize::MAX,
        min_fold_chars: usize::MAX,
        prefer_block_scalars: !leads_with_a_tab(&json!(manifest)),
    };
    Ok(serde_saphyr::to_string_with_options(manifest, options)?)
}

/// kubectl cannot read such a text as a block.
fn leads_with_a_tab(value: &Value) -> bool {
    match value {
        Value::String(text) => text.trim_start_matches([' ', '\n']).starts_with('\t'),
        Value::Array(items) => items.iter().any(leads_with_a_tab),
        Value::Object(fields) => fields.values().any(leads_with_a_tab),
        _ => false,
    }
}

fn config_map(owner: &str, request: &mut Request, files: BTreeMap<String, String>) -> Result<Option<String>> {
    let Some(entry) = request.node_spec_mut().filter(|_| !files.is_empty()) else { return Ok(None) };
    let size: usize = files.values().map(String::len).sum();
    ensure!(size <= LARGEST_CONFIG_MAP, "its files hold more than a ConfigMap's 1 MiB; put some in a bucket");
    let name = format!("{owner}-metadata");
    let source = |key: &String| MetadataSource {
        key: key.clone(),
        config_map_key_ref: Some(KeyRef { name: name.clone(), key: key.clone() }),
        secret_key_ref: None,
    };
    entry.node.metadata_from = Some(files.keys().map(source).collect());
    yaml(&Manifest { api_version: "v1", kind: "ConfigMap", metadata: Metadata { name }, content: Content::Data(files) })
        .map(Some)
}
