//! `tpuq import file`: a REST body, or what gcloud or the API shows of one request or of many.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use jiff::Timestamp;
use serde_json::{Map, Value};

use super::{
    Draft, Notes, described,
    input::{self, LARGEST_FILE, MIB},
    other_tools,
    protojson::{self, camel_case, read_spec},
};
use crate::api::{
    names::{Project, Zone},
    node::NodeProvisioningModel::{ReservationBound, Spot},
    request::{Empty, Guaranteed, Request, Tier},
    resource::QueuedResourceSpec,
};

const EXPECTED: &str = "give it a REST body with tpu.nodeSpec, or the output of `gcloud compute tpus queued-resources \
                        describe`, or of `list --format=json`";
pub(super) const MAKES_A_NEW_REQUEST: &str = "this makes a new request, once any ID that it keeps is free; to keep the one that is there, use `tpuq import cloud`";

/// The project and zone to use where the file names none.
pub struct DefaultLocation {
    pub project: Option<Project>,
    pub zone: Option<Zone>,
}

pub type JsonObject = Map<String, Value>;

pub fn drafts(path: &Path, defaults: &DefaultLocation, notes: &mut Notes) -> Result<Vec<Draft>> {
    let context = || format!("cannot import {}", if path == "-" { Path::new("stdin") } else { path }.display());
    let Some(bytes) = input::read(path, LARGEST_FILE)? else {
        bail!("{}: it is over {} MiB; split it into several files", context(), LARGEST_FILE / MIB);
    };
    let requests = read_requests(path, &bytes, notes).with_context(context)?;
    let default_title = match path.file_stem().and_then(|stem| stem.to_str()) {
        None | Some("-") => "tpu",
        Some(stem) => stem,
    };
    draft_each(requests, default_title, defaults, notes).with_context(context)
}

fn read_requests(path: &Path, bytes: &[u8], notes: &mut Notes) -> Result<Vec<JsonObject>> {
    let text = input::decode(bytes)?;
    let mut requests = Vec::new();
    let collected = input::documents(&text).and_then(|all| collect_requests(all.into(), &mut requests, notes));
    if !requests.iter().any(|request| request.contains_key("tpu"))
        && let Some(explanation) = other_tools::explain(path, &text)
    {
        bail!(explanation);
    }
    collected?;
    ensure!(!requests.is_empty(), "it holds no request; {EXPECTED}");
    Ok(requests)
}

fn draft_each(
    mut requests: Vec<JsonObject>,
    default_title: &str,
    defaults: &DefaultLocation,
    notes: &mut Notes,
) -> Result<Vec<Draft>> {
    if requests.len() == 1 {
        return Ok(vec![draft(requests.remove(0), default_title, defaults, notes)?]);
    }
    // With several requests, each note and error says which one it is about.
    let mut drafts = Vec::new();
    for (index, request) in requests.into_iter().enumerate() {
        let label = id_in_name(&request).map_or_else(|| format!("request {}", index + 1), String::from);
        let mut own_notes = Notes::new();
        let draft = draft(request, default_title, defaults, &mut own_notes);
        notes.extend(own_notes.iter().map(|note| format!("{label}: {note}")));
        drafts.push(draft.context(label)?);
    }
    Ok(drafts)
}

/// Removes a field that is spelled in camelCase or snake_case, and returns its value unless that is empty.
fn take(fields: &mut JsonObject, name: &str) -> Option<Value> {
    let key = fields.keys().find(|key| camel_case(key) == name)?.clone();
    fields.remove(&key).filter(|value| !value.is_null() && *value != "")
}

/// Finds the requests in a document, which may be one request, a list of them, or a page of Google's list.
fn collect_requests(document: Value, requests: &mut Vec<JsonObject>, notes: &mut Notes) -> Result<()> {
    let mut fields = match document {
        Value::Null => return Ok(()),
        Value::Array(items) => {
            for item in items {
                collect_requests(item, requests, notes)?;
            }
            return Ok(());
        }
        Value::Object(fields) => fields,
        _ => bail!("it holds plain text, such as gcloud's table; {EXPECTED}"),
    };
    if let Some(page) = take(&mut fields, "queuedResources") {
        note_gaps_in_page(fields, notes);
        return collect_requests(page, requests, notes);
    }
    let is_a_node = fields.keys().any(|key| camel_case(key) == "runtimeVersion") && !fields.contains_key("tpu");
    ensure!(!is_a_node, "it describes a node, not a queued resource; {EXPECTED}");
    // Google's client libraries hold a create call as the request, its parent and its ID.
    if fields.keys().any(|key| camel_case(key) == "queuedResource") && !fields.contains_key("tpu") {
        let Some(Value::Object(body)) = take(&mut fields, "queuedResource") else {
            bail!("it describes a node, not a queued resource; {EXPECTED}")
        };
        fields.extend(body);
    }
    if let Some(message) = fields.get("error").and_then(|error| error["message"].as_str()) {
        bail!("it is an error of Google's, not a request: {message}");
    }
    ensure!(!fields.contains_key("kind"), "it is a Kubernetes manifest already; {EXPECTED}");
    if !fields.is_empty() {
        requests.push(fields);
    }
    Ok(())
}

/// `fields` is a page of Google's list, without its requests.
fn note_gaps_in_page(mut fields: JsonObject, notes: &mut Notes) {
    if take(&mut fields, "nextPageToken").is_some() {
        notes.push("this is one page of a longer list; the other pages are not in it".into());
    }
    if let Some(zones) = take(&mut fields, "unreachable")
        && zones.get(0).is_some()
    {
        notes.push(format!("the list lacks what Google could not reach: {zones}"));
    }
    for key in fields.keys() {
        notes.push(format!("cannot carry over {key:?}, which tpuq does not know"));
    }
}

/// The last segment of the request's `name`.
fn id_in_name(request: &JsonObject) -> Option<&str> {
    request.get("name")?.as_str()?.rsplit('/').next().filter(|id| !id.is_empty())
}

pub(super) fn draft(
    mut fields: JsonObject,
    default_title: &str,
    defaults: &DefaultLocation,
    notes: &mut Notes,
) -> Result<Draft> {
    let id = take(&mut fields, "queuedResourceId").or(id_in_name(&fields).map(Value::from));
    fields.insert("queuedResourceId".into(), id.into());
    let mut paths = Vec::new();
    for name in ["name", "parent"] {
        match take(&mut fields, name) {
            Some(Value::String(path)) => paths.push(path),
            Some(_) => bail!("{name} must be text; put it in quotes"),
            None => {}
        }
    }
    let created = fields.get("createTime").or(fields.get("create_time"));
    let created: Option<Timestamp> = created.and_then(protojson::timestamp);
    let is_from_google = created.is_some() || fields.get("state").is_some_and(Value::is_object);
    let malformed_tier = malformed_tier_key(&fields);

    let mut spec = read_spec(&fields.into(), notes)?;
    if let Some(key) = malformed_tier
        && matches!(spec.request.tier.named(), None | Some(Tier::OnDemand))
    {
        bail!("{key:?} as it stands would buy on-demand; write \"spot: {{}}\" or \"bestEffort: {{}}\", or remove it");
    }
    let tpu = spec.request.tpu.as_mut().with_context(|| format!("it describes no TPU; {EXPECTED}"))?;
    for entry in &mut tpu.node_spec {
        paths.extend(entry.parent.take());
    }
    if is_from_google {
        for entry in &mut tpu.node_spec {
            described::remove_derived_fields(&mut entry.node);
        }
        notes.push(MAKES_A_NEW_REQUEST.into());
    }
    described::join_slices(tpu, notes)?;
    if let (Some(policy), Some(created)) = (&mut spec.request.queueing_policy, created) {
        described::restore_durations(policy, created, notes);
    }
    infer_tier(&mut spec.request, notes);
    set_location(&mut spec, &paths, defaults, notes)?;

    let entry = spec.request.node_spec();
    let node_name = entry.and_then(|entry| entry.node_id.as_ref().or(entry.multislice()?.node_id_prefix.as_ref()));
    let title = spec.queued_resource_id.as_ref().or(node_name).map_or(default_title, |id| id.as_str()).into();
    Ok(Draft { title, spec, ..Draft::default() })
}

/// A key that seems to ask for a cheap tier but does not, because it has no value or is misspelt.
fn malformed_tier_key(fields: &JsonObject) -> Option<String> {
    for (key, value) in fields {
        let letters = key.replace(['-', '_'], "").to_lowercase();
        let seems_cheap = matches!(&*letters, "spot" | "besteffort" | "preemptible") && *value != false;
        let is_well_formed = matches!(&*camel_case(key), "spot" | "bestEffort") && value.is_object();
        if seems_cheap && !is_well_formed {
            return Some(key.clone());
        }
    }
    None
}

/// Older scripts name the tier only on the node. Importing such a request as on-demand would be expensive.
fn infer_tier(request: &mut Request, notes: &mut Notes) {
    if request.tier.named().is_some() {
        return;
    }
    let Some(config) = request.node().and_then(|node| node.scheduling_config.clone()) else { return };
    let tier = &mut request.tier;
    if config.spot == Some(true) || config.provisioning_model == Some(Spot) {
        tier.spot = Some(Empty {});
    } else if config.preemptible == Some(true) {
        tier.best_effort = Some(Empty {});
    } else if config.reservation_name.is_some() {
        tier.reservation_name = config.reservation_name;
    } else if config.reserved == Some(true) || config.provisioning_model == Some(ReservationBound) {
        tier.guaranteed = Some(Guaranteed { reserved: Some(true), min_duration: None });
    }
    if let Some(tier) = tier.named() {
        notes.push(format!("the request names no tier; {tier:?} is taken from node.schedulingConfig"));
    }
}

/// Takes the project and zone from paths such as `projects/P/locations/ZONE/...`, or else from the defaults.
fn set_location(
    spec: &mut QueuedResourceSpec,
    paths: &[String],
    defaults: &DefaultLocation,
    notes: &mut Notes,
) -> Result<()> {
    let mut project_number = None;
    for path in paths.iter().filter(|path| path.contains('/')) {
        let ["projects", project, "locations", zone, ..] = path.split('/').collect::<Vec<_>>()[..] else {
            bail!("the name or parent {path:?} does not start with projects/PROJECT/locations/ZONE");
        };
        let zone: Zone = zone.parse().map_err(|why| anyhow!("the zone in {path:?}: {why}"))?;
        let first_zone = spec.zone.get_or_insert(zone.clone());
        ensure!(*first_zone == zone, "it names several zones, {zone} among them; keep one");
        if project.bytes().all(|byte| byte.is_ascii_digit()) {
            project_number = Some(project);
        } else {
            let project: Project = project.parse().map_err(|why| anyhow!("the project in {path:?}: {why}"))?;
            let first_project = spec.project.get_or_insert(project.clone());
            ensure!(*first_project == project, "it names several projects, {project} among them; keep one");
        }
    }
    apply_default(&mut spec.project, defaults.project.as_ref(), "--project", notes);
    apply_default(&mut spec.zone, defaults.zone.as_ref(), "--zone", notes);
    if let Some(number) = project_number
        && spec.project.is_none()
    {
        notes.push(format!("cannot carry over the project number {number}; give the project's ID with --project"));
    }
    ensure!(spec.zone.is_some(), "it names no zone; give one with --zone");
    Ok(())
}

fn apply_default<T: Clone + PartialEq + std::fmt::Display>(
    field: &mut Option<T>,
    default: Option<&T>,
    flag: &str,
    notes: &mut Notes,
) {
    let Some(default) = default else { return };
    let kept = field.get_or_insert_with(|| default.clone());
    if kept != default {
        notes.push(format!("{flag} {default} is not used: the input names {kept}"));
    }
}
