//! From drafts to YAML that reads as a person would write it, and that the API server will take.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;
use serde_with::skip_serializing_none;

use super::{Draft, Notes, schema};
use crate::{
    api::{
        names::{CloudId, Project, Zone},
        node::{KeyRef, MetadataSource},
        request::{ProvisioningModel, QueueingPolicy, Request, RunDuration, TierFields, Tpu},
        resource::{Management, QueuedResourceSpec},
        time::{Moment, Span},
    },
    resource::identity::mark_in,
};

/// Leaves room for a suffix in the 63 characters that a set's name may have.
const LONGEST_NAME: usize = 60;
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
    let mut taken = HashSet::new();
    let mut documents = Vec::new();
    for draft in drafts {
        let name = free_name(&draft.title, &mut taken);
        let mut own = Notes::new();
        documents.extend(manifests(&name, draft, style, &mut own).with_context(|| format!("{name} would not apply"))?);
        notes.extend(own.into_iter().map(|note| format!("{name}: {note}")));
    }
    Ok(documents.join("---\n"))
}

fn manifests(name: &str, draft: Draft, style: Style, notes: &mut Notes) -> Result<Vec<String>> {
    let Draft { mut spec, files, .. } = draft;
    if spec.management() == Management::Create {
        tidy(&mut spec, style, notes);
    }
    let config_map = config_map(name, &mut spec.request, files)?;
    let QueuedResourceSpec { management, project, zone, queued_resource_id, request, .. } = spec;
    let Request { tpu, tier, queueing_policy, run_duration } = request;
    let spec = Spec { management, project, zone, queued_resource_id, tier, queueing_policy, run_duration, tpu };
    let main = match style {
        Style::Single => ours("QueuedResource", name, spec)?,
        Style::Set => ours("QueuedResourceSet", name, SetSpec { replicas: 1, template: Content::Spec(spec) })?,
    };
    let documents: Vec<_> = config_map.into_iter().chain([main]).collect();
    if documents.iter().any(|text| json!(text).to_string().len() > LARGEST_ANNOTATION - 1024) {
        notes.push("this is too large for client-side apply; use `kubectl apply --server-side`".into());
    }
    Ok(documents)
}

fn ours(kind: &'static str, name: &str, spec: impl Serialize) -> Result<String> {
    let metadata = Metadata { name: name.into() };
    let manifest = Manifest { api_version: "tpuq.dev/v1alpha1", kind, metadata, content: Content::Spec(spec) };
    schema::admit(&json!(manifest))?;
    yaml(&manifest)
}

fn yaml(manifest: &impl Serialize) -> Result<String> {
    let options = serde_saphyr::ser_options! { compact_list_indent: false, folded_wrap_chars: usize::MAX, min_fold_chars: usize::MAX };
    Ok(serde_saphyr::to_string_with_options(manifest, options)?)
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

/// A Kubernetes name that is close to `title`.
fn free_name(title: &str, taken: &mut HashSet<String>) -> String {
    let legal = title.chars().map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' });
    let legal: String = legal.skip_while(|c| *c == '-').take(LONGEST_NAME).collect();
    let base = Some(legal.trim_end_matches('-')).filter(|base| !base.is_empty()).unwrap_or("tpu");
    let numbered = (2..=taken.len() + 1).map(|number| format!("{base}-{number}"));
    let name = std::iter::once(base.to_owned()).chain(numbered).find(|name| !taken.contains(name)).unwrap_or_default();
    taken.insert(name.clone());
    name
}

/// Leaves out what goes without saying, and what tpuq must choose for itself.
fn tidy(spec: &mut QueuedResourceSpec, style: Style, notes: &mut Notes) {
    name_the_tier(&mut spec.request.tier, notes);
    for span in spec.request.spans_mut() {
        *span = Span::tidy(span.get()).unwrap_or_else(|| span.clone());
    }
    let run_ends = spec.request.run_duration.as_ref().and_then(|run| run.termination_time.as_ref()).map(Moment::get);
    for time in [spec.request.window_closes(), run_ends].into_iter().flatten().filter(|time| *time < Timestamp::now()) {
        notes.push(format!("{time} has passed, so the request would end at once; write a later time"));
    }

    let id = spec.queued_resource_id.clone();
    let mut names = Vec::new();
    let generated = |id: &mut CloudId| mark_in(id.as_str()).is_some();
    names.extend(spec.queued_resource_id.take_if(|id| style == Style::Set || generated(id)));
    if let Some(entry) = spec.request.node_spec_mut() {
        let slices = entry.multislice_params.as_mut().or(entry.multi_node_params.as_mut().map(|it| &mut it.slices));
        // A prefix is sent only if it is written, so one that was is kept for as long as the ID is.
        let implied = slices.is_none() || spec.queued_resource_id.is_none();
        let node_name = slices.map_or(&mut entry.node_id, |slices| &mut slices.node_id_prefix);
        node_name.take_if(|name| implied && Some(&*name) == id.as_ref());
        names.extend(node_name.take_if(|_| style == Style::Set));

        let labels =
            entry.node.labels.iter_mut().flat_map(|labels| labels.extract_if(.., |key, _| key.starts_with("tpuq-")));
        let ours: Vec<_> = labels.map(|(key, _)| key).collect();
        notes.extend(
            (!ours.is_empty()).then(|| format!("left out the labels that tpuq sets itself: {}", ours.join(", "))),
        );
        entry.node.labels.take_if(|labels| labels.is_empty());
    }
    notes.extend(
        names.iter().map(|name| format!("cannot carry over the name {name}: tpuq generates one for each request")),
    );
}

fn name_the_tier(tier: &mut TierFields, notes: &mut Notes) {
    // gcloud's alpha track sends STANDARD beside any tier.
    if tier.provisioning_model == Some(ProvisioningModel::Standard)
        && (tier.spot.is_some() || tier.best_effort.is_some())
    {
        tier.provisioning_model = None;
        notes.push("left out provisioningModel: STANDARD, which contradicts the cheaper tier beside it".into());
    }
    if tier.named().is_none() {
        tier.provisioning_model = Some(ProvisioningModel::Standard);
        notes.push("no tier is named, so this is on-demand: provisioningModel: STANDARD".into());
    }
}
