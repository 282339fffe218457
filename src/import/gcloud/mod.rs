//! `tpuq import gcloud`: the request that a gcloud command would send, with gcloud's own defaults.

mod arguments;
mod command;
mod flags;
mod values;

use std::{collections::BTreeMap, path::Path};

use anyhow::{Context, Error, Result, bail, ensure};
use command::{CreateCommand, ReleaseTrack};
use flags::{CreateFlags, NodeFlags, WindowFlags};
use jiff::Timestamp;
use serde_json::{Value, json};
use values::{Dictionary, TimeValue};

use super::{Draft, Notes, input, protojson::read_spec};
use crate::api::{
    node::LONGEST_METADATA,
    time::{DurationSpec, TimeSpec},
};

pub fn draft(arguments: &[String], notes: &mut Notes) -> Result<Draft> {
    let CreateCommand { name, track, mut flags } = CreateCommand::parse(arguments, notes)?;
    let id = match name.split('/').collect::<Vec<_>>()[..] {
        ["projects", project, "locations", zone, "queuedResources" | "nodes", id] => {
            flags.target.project = Some(project.parse().map_err(Error::msg)?);
            flags.target.zone = Some(zone.parse().map_err(Error::msg)?);
            id
        }
        _ => &name,
    };
    ensure!(
        flags.target.zone.is_some(),
        "the command names no zone, and tpuq does not read gcloud's settings; add --zone"
    );

    let mut request = json!({
        "project": flags.target.project,
        "zone": flags.target.zone,
        "queuedResourceId": id,
        "tpu": {"nodeSpec": [node_spec(&flags, notes)?]},
        "queueingPolicy": queueing_policy(&flags.window, notes)?,
        "runDuration": {"maxRunDuration": flags.max_run_duration},
    });
    json_patch::merge(&mut request, &tier(&flags, track)?);
    let spec = read_spec(&request, notes)?;
    let files = read_metadata_files(&flags.node)?;
    Ok(Draft { title: id.into(), spec, files, adopt: None })
}

/// The API's name for an enum value: `flex-start` is `FLEX_START`.
fn enum_name(word: &str) -> String {
    word.replace('-', "_").to_uppercase()
}

fn node_spec(flags: &CreateFlags, notes: &mut Notes) -> Result<Value> {
    let mut entry = json!({"node": node(flags)?, "nodeId": flags.node_id});
    let Some(count) = flags.node_count else { return Ok(entry) };
    ensure!(count > 1, "--node-count is for 2 slices or more; for one, use --node-id");
    let mut slices = json!({"nodeCount": count, "nodeIdPrefix": flags.node_prefix});
    if let Some(workload) = &flags.workload_type {
        if workload != "AVAILABILITY_OPTIMIZED" {
            notes.push(format!("--workload-type {workload} is carried over, though gcloud ignores that spelling"));
        }
        slices["workloadType"] = enum_name(workload).into();
        entry["multiNodeParams"] = slices;
    } else {
        entry["multisliceParams"] = slices;
    }
    Ok(entry)
}

fn tier(flags: &CreateFlags, track: ReleaseTrack) -> Result<Value> {
    let tier = &flags.tier;
    let reservation = reservation_name(flags, track)?;
    let from_any_reservation = tier.reserved && (track == ReleaseTrack::Alpha || reservation.is_none());
    let mut fields = json!({
        "provisioningModel": tier.provisioning_model.as_deref().map(enum_name),
        "reservationName": reservation,
    });
    if tier.spot {
        fields["spot"] = json!({});
    }
    if tier.best_effort {
        fields["bestEffort"] = json!({});
    }
    if tier.guaranteed || from_any_reservation || tier.min_duration.is_some() {
        fields["guaranteed"] = json!({"reserved": from_any_reservation, "minDuration": tier.min_duration});
    }
    Ok(fields)
}

fn reservation_name(flags: &CreateFlags, track: ReleaseTrack) -> Result<Option<String>> {
    let tier = &flags.tier;
    let zone = flags.target.zone.as_ref().map(ToString::to_string).unwrap_or_default();
    let path = |kind: &str, owner: &str, name: &str| format!("{kind}/{owner}/locations/{zone}/reservations/{name}");
    if let Some(name) = &tier.reservation {
        if name.contains('/') {
            return Ok(Some(name.clone()));
        }
        let project = flags.target.project.as_ref().context("a reservation's short name needs --project")?;
        return Ok(Some(path("projects", project.as_str(), name)));
    }
    let hosts = [
        ("projects", &tier.reservation_host_project),
        ("folders", &tier.reservation_host_folder),
        ("organizations", &tier.reservation_host_organization),
    ];
    for (kind, owner) in hosts {
        if let Some(owner) = owner {
            return Ok(Some(path(kind, owner, "-")));
        }
    }
    // v2 writes "any reservation" as a name, which needs the project. v2alpha1 has a field for it.
    if tier.reserved
        && track == ReleaseTrack::Stable
        && let Some(project) = &flags.target.project
    {
        return Ok(Some(path("projects", project.as_str(), "-")));
    }
    Ok(None)
}

fn queueing_policy(flags: &WindowFlags, notes: &mut Notes) -> Result<Value> {
    let now = Timestamp::now();
    let from_now = |duration: &DurationSpec| TimeValue::FromNow(duration.get());
    let start = flags.valid_after_time.clone().or(flags.valid_after_duration.as_ref().map(from_now));
    let end = flags.valid_until_time.clone().or(flags.valid_until_duration.as_ref().map(from_now));
    // The API takes both a start and an end only as an interval of fixed times.
    if start.is_some() && end.is_some() {
        return Ok(json!({"validInterval": {
            "startTime": fixed_time(start.as_ref(), now, notes)?,
            "endTime": fixed_time(end.as_ref(), now, notes)?,
        }}));
    }
    Ok(json!({
        "validAfterDuration": flags.valid_after_duration,
        "validAfterTime": fixed_time(flags.valid_after_time.as_ref(), now, notes)?,
        "validUntilDuration": flags.valid_until_duration,
        "validUntilTime": fixed_time(flags.valid_until_time.as_ref(), now, notes)?,
    }))
}

fn fixed_time(time: Option<&TimeValue>, now: Timestamp, notes: &mut Notes) -> Result<Option<TimeSpec>> {
    let Some(time) = time else { return Ok(None) };
    let fixed = time.resolve(now).map_err(Error::msg)?;
    if matches!(time, TimeValue::FromNow(_)) {
        notes.push(format!("{fixed} is counted from now, as gcloud would, and stays fixed in the manifest"));
    }
    Ok(Some(fixed))
}

fn node(command: &CreateFlags) -> Result<Value> {
    let flags = &command.node;
    let mut node = json!({
        "acceleratorType": flags.accelerator_type.as_deref().map(str::to_lowercase),
        "runtimeVersion": command.runtime_version,
        "description": flags.description,
        "networkConfigs": command.network_config.iter().map(network_interface).collect::<Result<Value>>()?,
        "cidrBlock": flags.range,
        "serviceAccount": {"email": flags.service_account, "scope": flags.scopes.as_ref().map(|list| &list.0)},
        "shieldedInstanceConfig": {"enableSecureBoot": flags.shielded_secure_boot},
        "bootDiskConfig": flags.boot_disk.as_ref().map(boot_disk).transpose()?,
        "dataDisks": flags.data_disk.iter().map(data_disk).collect::<Result<Value>>()?,
        "autocheckpointEnabled": flags.autocheckpoint_enabled,
        "labels": flags.labels,
        "tags": flags.tags.as_ref().map(|list| &list.0),
        "metadata": flags.metadata,
    });
    if let Some(generation) = &flags.r#type {
        node["acceleratorConfig"] = json!({
            "type": enum_name(generation).replace("V5LITEPOD", "V5LITE_POD"),
            "topology": flags.topology.as_deref().map(str::to_lowercase),
        });
    }
    if command.network_config.is_empty() {
        node["networkConfig"] = json!({
            "network": flags.network.as_deref().unwrap_or("default"),
            "subnetwork": flags.subnetwork,
            "enableExternalIps": !flags.internal_ips,
            "queueCount": command.queue_count,
        });
    }
    if let Some(image) = &command.image {
        node["bootDiskConfig"]["sourceImage"] = image.as_str().into();
    }
    Ok(node)
}

fn network_interface(given: &Dictionary) -> Result<Value> {
    let [network, subnetwork, external] =
        values_of("network-config", given, ["network", "subnetwork", "external-ips"])?;
    Ok(
        json!({"network": network, "subnetwork": subnetwork, "enableExternalIps": parse_bool("external-ips", external)?}),
    )
}

fn boot_disk(given: &Dictionary) -> Result<Value> {
    let [key, confidential] = values_of("boot-disk", given, ["kms-key", "confidential-compute"])?;
    Ok(
        json!({"customerEncryptionKey": {"kmsKeyName": key}, "enableConfidentialCompute": parse_bool("confidential-compute", confidential)?}),
    )
}

fn data_disk(given: &Dictionary) -> Result<Value> {
    let [source, mode] = values_of("data-disk", given, ["source", "mode"])?;
    let mode = mode.map(enum_name);
    ensure!(
        matches!(mode.as_deref(), None | Some("READ_ONLY" | "READ_WRITE")),
        "--data-disk takes mode=read-only or mode=read-write"
    );
    Ok(json!({"sourceDisk": source.context("--data-disk needs source=DISK")?, "mode": mode}))
}

/// The value of each known key in a flag's dictionary. Any other key is an error.
fn values_of<'a, const N: usize>(flag: &str, given: &'a Dictionary, known: [&str; N]) -> Result<[Option<&'a str>; N]> {
    if let Some(key) = given.keys().find(|key| !known.contains(&key.as_str())) {
        bail!("--{flag} has no key {key:?}; it takes {}", known.join(", "));
    }
    Ok(known.map(|key| given.get(key).map(String::as_str)))
}

fn parse_bool(key: &str, word: Option<&str>) -> Result<bool> {
    let Some(word) = word else { return Ok(false) };
    word.to_lowercase().parse().with_context(|| format!("{key} cannot be {word:?}; write true or false"))
}

/// The text of each file that `--metadata-from-file` names, by its key.
fn read_metadata_files(flags: &NodeFlags) -> Result<BTreeMap<String, String>> {
    let mut files = BTreeMap::new();
    let Some(paths) = &flags.metadata_from_file else { return Ok(files) };
    ensure!(paths.values().filter(|path| *path == "-").count() <= 1, "only one key can be read from stdin");
    for (key, path) in paths {
        let is_inline_too = flags.metadata.as_ref().is_some_and(|inline| inline.contains_key(key));
        ensure!(!is_inline_too, "the key {key:?} is in both --metadata and --metadata-from-file; keep it in one");
        let text = read_metadata_file(path).with_context(|| format!("--metadata-from-file, the key {key:?}"))?;
        files.insert(key.clone(), text);
    }
    Ok(files)
}

fn read_metadata_file(path: &str) -> Result<String> {
    let too_large = || format!("{path} is over Google's limit of 256 KiB; put it in a bucket, and pass its URL");
    // gcloud reads the file in Python's text mode, which turns every line ending into a newline. So a file of twice
    // the limit may still fit.
    let bytes = input::read(Path::new(path), 2 * LONGEST_METADATA)?.with_context(too_large)?;
    let Ok(text) = String::from_utf8(bytes) else {
        bail!("{path} is not UTF-8 text; save it as UTF-8, or encode it as base64");
    };
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    ensure!(text.len() <= LONGEST_METADATA, too_large());
    Ok(text)
}
