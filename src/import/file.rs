//! `tpuq import file`: a REST body, or what gcloud or the API shows of one request or of many.

use std::path::Path;

use anyhow::{Context, Error, Result, bail, ensure};
use jiff::Timestamp;
use serde_json::{Map, Value};

use super::{
    Draft, Notes, echo, input,
    schema::{camel_case, read_spec},
};
use crate::api::{
    names::{Project, Zone},
    node::NodeProvisioningModel::{ReservationBound, Spot},
    request::{Empty, Guaranteed, Request, Tier},
    resource::QueuedResourceSpec,
};

const EXPECTED: &str = "give it a REST body with tpu.nodeSpec, or the output of `gcloud compute tpus queued-resources \
                        describe`, or of `list --format=json`";

/// Stands in for what the file does not say.
pub struct Place {
    pub project: Option<Project>,
    pub zone: Option<Zone>,
}

pub fn drafts(path: &Path, place: &Place, notes: &mut Notes) -> Result<Vec<Draft>> {
    let bytes = input::read(path)?;
    let mut import = || {
        let mut requests = Vec::new();
        for document in input::documents(&bytes)? {
            unpack(document, &mut requests, notes)?;
        }
        ensure!(!requests.is_empty(), "it holds no request; {EXPECTED}");
        let stem = path.file_stem().and_then(|stem| stem.to_str()).filter(|stem| *stem != "-").unwrap_or("tpu");
        let several = requests.len() > 1;
        let each = requests.into_iter().enumerate().map(|(index, request)| {
            let label = several.then(|| id_of(&request).map_or_else(|| format!("request {}", index + 1), Into::into));
            let mut own = Notes::new();
            let draft = draft(request, stem, place, &mut own);
            notes.extend(own.into_iter().map(|note| label.as_ref().map_or(note.clone(), |it| format!("{it}: {note}"))));
            draft.map_err(|error| match label {
                Some(label) => error.context(label),
                None => error,
            })
        });
        each.collect::<Result<_>>()
    };
    import().with_context(|| format!("cannot import {}", if path == "-" { Path::new("stdin") } else { path }.display()))
}

type Fields = Map<String, Value>;

/// Takes a field out, in either spelling.
fn take(fields: &mut Fields, name: &str) -> Option<Value> {
    let key = fields.keys().find(|key| camel_case(key) == name)?.clone();
    fields.remove(&key).filter(|value| !value.is_null() && *value != "")
}

fn unpack(document: Value, requests: &mut Vec<Fields>, notes: &mut Notes) -> Result<()> {
    let mut fields = match document {
        Value::Null => return Ok(()),
        Value::Array(items) => return items.into_iter().try_for_each(|item| unpack(item, requests, notes)),
        Value::Object(fields) => fields,
        _ => bail!("it holds plain text, such as gcloud's table; {EXPECTED}"),
    };
    if let Some(page) = take(&mut fields, "queuedResources") {
        if take(&mut fields, "nextPageToken").is_some() {
            notes.push("this is one page of a longer list; the other pages are not in it".into());
        }
        if let Some(zones) = take(&mut fields, "unreachable").filter(|zones| zones.get(0).is_some()) {
            notes.push(format!("the list lacks what Google could not reach: {zones}"));
        }
        notes.extend(fields.keys().map(|key| format!("cannot carry over {key:?}, which tpuq does not know")));
        return unpack(page, requests, notes);
    }
    // The whole of a create call, as Google's client libraries hold it.
    if fields.keys().any(|key| camel_case(key) == "queuedResource") && !fields.contains_key("tpu") {
        let Some(Value::Object(body)) = take(&mut fields, "queuedResource") else {
            bail!("it describes a node, not a queued resource; {EXPECTED}")
        };
        fields.extend(body);
    }
    if let Some(said) = fields.get("error").and_then(|error| error["message"].as_str()) {
        bail!("it is an error of Google's, not a request: {said}");
    }
    ensure!(!fields.contains_key("kind"), "it is a Kubernetes manifest already; {EXPECTED}");
    requests.extend((!fields.is_empty()).then_some(fields));
    Ok(())
}

fn id_of(request: &Fields) -> Option<&str> {
    request.get("name")?.as_str()?.rsplit('/').next().filter(|id| !id.is_empty())
}

fn draft(mut fields: Fields, stem: &str, place: &Place, notes: &mut Notes) -> Result<Draft> {
    let id = take(&mut fields, "queuedResourceId").or(id_of(&fields).map(Value::from));
    fields.insert("queuedResourceId".into(), id.into());
    let mut text = |name| take(&mut fields, name).and_then(|value| value.as_str().map(String::from));
    let paths: Vec<_> = [text("name"), text("parent")].into_iter().flatten().collect();
    let created = fields.get("createTime").or(fields.get("create_time")).and_then(Value::as_str);
    let created: Option<Timestamp> = created.and_then(|time| time.parse().ok());
    let was_shown = created.is_some() || fields.get("state").is_some_and(Value::is_object);
    let doubtful = doubtful_tier(&fields);

    let mut spec = read_spec(&fields.into(), notes)?;
    if let (Some(key), None | Some(Tier::OnDemand)) = (doubtful, spec.request.tier.named()) {
        bail!("{key:?} as it stands would buy on-demand; write \"spot: {{}}\" or \"bestEffort: {{}}\", or remove it");
    }
    let tpu = spec.request.tpu.as_mut().with_context(|| format!("it describes no TPU; {EXPECTED}"))?;
    let parents: Vec<_> = tpu.node_spec.iter_mut().filter_map(|entry| entry.parent.take()).collect();
    if was_shown {
        tpu.node_spec.iter_mut().for_each(|entry| echo::undo_node(&mut entry.node));
        notes.push("this makes a new request, once any ID that it keeps is free; to keep the one that is there, use `tpuq import cloud`".into());
    }
    echo::join_slices(tpu, notes)?;
    if let (Some(policy), Some(created)) = (&mut spec.request.queueing_policy, created) {
        echo::undo_window(policy, created, notes);
    }
    infer_tier(&mut spec.request, notes);
    locate(&mut spec, &[paths, parents].concat(), place, notes)?;

    let entry = spec.request.node_spec();
    let node_name = entry.and_then(|entry| entry.node_id.as_ref().or(entry.multislice()?.node_id_prefix.as_ref()));
    let title = spec.queued_resource_id.as_ref().or(node_name).map_or(stem, |id| id.as_str()).into();
    Ok(Draft { title, spec, ..Draft::default() })
}

/// A key that seems to ask for a cheap tier, and does not: it has no value, or is misspelt.
fn doubtful_tier(fields: &Fields) -> Option<String> {
    let doubtful = |(key, value): &(&String, &Value)| {
        let letters = key.replace(['-', '_'], "").to_lowercase();
        let is_right = matches!(&*camel_case(key), "spot" | "bestEffort") && value.is_object();
        matches!(&*letters, "spot" | "besteffort" | "preemptible") && !is_right && **value != false
    };
    fields.iter().find(doubtful).map(|(key, _)| key.clone())
}

/// Older scripts name the tier on the node alone. Taking that for on-demand would be dear.
fn infer_tier(request: &mut Request, notes: &mut Notes) {
    let config = request.node().and_then(|node| node.scheduling_config.clone());
    let (Some(config), None) = (config, request.tier.named()) else { return };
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
    notes.extend(
        tier.named().map(|tier| format!("the request names no tier; {tier:?} is taken from node.schedulingConfig")),
    );
}

/// Finds the project and zone in paths such as `projects/P/locations/ZONE/...`.
fn locate(spec: &mut QueuedResourceSpec, paths: &[String], place: &Place, notes: &mut Notes) -> Result<()> {
    let mut number = None;
    for path in paths.iter().filter(|path| path.contains('/')) {
        let ["projects", project, "locations", zone, ..] = path.split('/').collect::<Vec<_>>()[..] else {
            bail!("{path:?} does not start with projects/PROJECT/locations/ZONE");
        };
        let zone: Zone = zone.parse().map_err(Error::msg)?;
        ensure!(*spec.zone.get_or_insert(zone.clone()) == zone, "it names several zones, {zone} among them; keep one");
        if project.bytes().all(|byte| byte.is_ascii_digit()) {
            number = Some(project);
        } else {
            let project: Project = project.parse().map_err(Error::msg)?;
            let same = *spec.project.get_or_insert(project.clone()) == project;
            ensure!(same, "it names several projects, {project} among them; keep one");
        }
    }
    fill(&mut spec.project, place.project.as_ref(), "project", notes);
    fill(&mut spec.zone, place.zone.as_ref(), "zone", notes);
    if let (Some(number), None) = (number, &spec.project) {
        notes.push(format!("cannot carry over the project number {number}; give the project's ID with --project"));
    }
    ensure!(spec.zone.is_some(), "it names no zone; give one with --zone");
    Ok(())
}

fn fill<T: Clone + PartialEq + std::fmt::Display>(
    field: &mut Option<T>,
    given: Option<&T>,
    flag: &str,
    notes: &mut Notes,
) {
    if let Some(given) = given {
        let kept = field.get_or_insert_with(|| given.clone());
        notes.extend((kept != given).then(|| format!("--{flag} {given} is not used: the input names {kept}")));
    }
}
