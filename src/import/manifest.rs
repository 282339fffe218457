//! Prints drafts as YAML that reads as a person would write it, and that the API server will accept.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde_json::{Value, json};
use serde_with::skip_serializing_none;

use super::{Draft, Notes, OutputKind, names, schema::Validator, simplify::simplify};
use crate::api::{
    names::{CloudId, Project, Zone},
    node::{KeyRef, MetadataSource},
    request::{QueueingPolicy, Request, RunDuration, TierFields, Tpu},
    resource::{Management, QueuedResourceSpec},
    set::Adoptee,
};

/// Client-side apply copies an object into an annotation of at most this size.
const LARGEST_ANNOTATION: usize = 256 * 1024;
const LARGEST_CONFIG_MAP: usize = 1024 * 1024;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Manifest<T> {
    api_version: &'static str,
    kind: &'static str,
    metadata: ManifestMetadata,
    #[serde(flatten)]
    body: ManifestBody<T>,
}

#[derive(Serialize)]
struct ManifestMetadata {
    name: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
enum ManifestBody<T> {
    Spec(T),
    Data(T),
}

#[skip_serializing_none]
#[derive(Serialize)]
struct OrderedSetSpec {
    replicas: i32,
    adopt: Option<[Adoptee; 1]>,
    template: ManifestBody<OrderedSpec>,
}

/// A `QueuedResourceSpec` with the short fields first.
#[skip_serializing_none]
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct OrderedSpec {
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

pub fn render(drafts: Vec<Draft>, kind: OutputKind, notes: &mut Notes) -> Result<String> {
    // A set generates its own IDs, so it does not matter if those of its drafts repeat.
    if kind == OutputKind::Resource {
        ensure_distinct_ids(&drafts)?;
    }
    let names = names::for_objects(&drafts, notes);
    let validator = Validator::new(kind)?;
    let mut documents = Vec::new();
    for (name, draft) in names.into_iter().zip(drafts) {
        let mut own_notes = Notes::new();
        let rendered = render_draft(&name, draft, kind, &validator, &mut own_notes);
        notes.extend(own_notes.iter().map(|note| format!("{name}: {note}")));
        documents.extend(rendered.with_context(|| format!("{name} would not apply"))?);
    }
    Ok(documents.join("---\n"))
}

fn ensure_distinct_ids(drafts: &[Draft]) -> Result<()> {
    let mut seen = HashSet::new();
    for Draft { spec, .. } in drafts {
        if let Some(id) = &spec.queued_resource_id {
            ensure!(seen.insert((&spec.project, &spec.zone, id)), "the request {id} is there twice; keep one");
        }
    }
    Ok(())
}

/// The YAML documents for one draft: its ConfigMap if it needs one, and then the object.
fn render_draft(
    name: &str,
    draft: Draft,
    kind: OutputKind,
    validator: &Validator,
    notes: &mut Notes,
) -> Result<Vec<String>> {
    let Draft { mut spec, files, adopt, .. } = draft;
    if spec.management() == Management::Create {
        simplify(&mut spec, kind, notes);
    }
    let mut documents = Vec::new();
    documents.extend(move_files_to_config_map(name, &mut spec.request, files)?);

    let QueuedResourceSpec { management, project, zone, queued_resource_id, request, .. } = spec;
    let Request { tpu, tier, queueing_policy, run_duration } = request;
    let spec = OrderedSpec { management, project, zone, queued_resource_id, tier, queueing_policy, run_duration, tpu };
    documents.push(match kind {
        OutputKind::Resource => render_object(name, kind, spec, validator)?,
        OutputKind::Set => {
            let spec = OrderedSetSpec { replicas: 1, adopt: adopt.map(|it| [it]), template: ManifestBody::Spec(spec) };
            render_object(name, kind, spec, validator)?
        }
    });
    if documents.iter().any(|text| json!(text).to_string().len() > LARGEST_ANNOTATION - 1024) {
        notes.push("this is too large for client-side apply; use `kubectl apply --server-side`".into());
    }
    Ok(documents)
}

fn render_object(name: &str, kind: OutputKind, spec: impl Serialize, validator: &Validator) -> Result<String> {
    let manifest = Manifest {
        api_version: "tpuq.dev/v1alpha1",
        kind: kind.as_str(),
        metadata: ManifestMetadata { name: name.into() },
        body: ManifestBody::Spec(spec),
    };
    validator.validate(&json!(manifest))?;
    to_yaml(&manifest)
}

fn to_yaml(manifest: &impl Serialize) -> Result<String> {
    let options = serde_saphyr::ser_options! {
        compact_list_indent: false,
        folded_wrap_chars: usize::MAX,
        min_fold_chars: usize::MAX,
        prefer_block_scalars: !leads_with_a_tab(&json!(manifest)),
    };
    let yaml = serde_saphyr::to_string_with_options(manifest, options.clone())?;
    if !yaml.contains(crate::text::is_unprintable) {
        return Ok(yaml);
    }
    let quoted = serde_saphyr::to_string_with_options(&super::unprintable::Quoted(&json!(manifest)), options)?;
    Ok(super::unprintable::escape(&quoted))
}

/// kubectl cannot read a block scalar whose first line starts with a tab.
fn leads_with_a_tab(value: &Value) -> bool {
    match value {
        Value::String(text) => text.trim_start_matches([' ', '\n']).starts_with('\t'),
        Value::Array(items) => items.iter().any(leads_with_a_tab),
        Value::Object(fields) => fields.values().any(leads_with_a_tab),
        _ => false,
    }
}

/// Makes the request read these files from a ConfigMap, and returns that ConfigMap.
fn move_files_to_config_map(
    owner: &str,
    request: &mut Request,
    files: BTreeMap<String, String>,
) -> Result<Option<String>> {
    if files.is_empty() {
        return Ok(None);
    }
    let Some(entry) = request.node_spec_mut() else { return Ok(None) };
    let size: usize = files.values().map(String::len).sum();
    ensure!(size <= LARGEST_CONFIG_MAP, "its files hold more than a ConfigMap's 1 MiB; put some in a bucket");
    let name = format!("{owner}-metadata");
    let source = |key: &String| MetadataSource {
        key: key.clone(),
        config_map_key_ref: Some(KeyRef { name: name.clone(), key: key.clone() }),
        secret_key_ref: None,
    };
    entry.node.metadata_from = Some(files.keys().map(source).collect());
    let config_map = Manifest {
        api_version: "v1",
        kind: "ConfigMap",
        metadata: ManifestMetadata { name },
        body: ManifestBody::Data(files),
    };
    Ok(Some(to_yaml(&config_map)?))
}
