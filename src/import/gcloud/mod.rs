//! `tpuq import gcloud`: the request that a gcloud command would send, with gcloud's own defaults.

mod flags;
mod values;

use std::{collections::BTreeMap, path::Path};

use anyhow::{Context, Error, Result, bail, ensure};
use flags::Flags;
use jiff::Timestamp;
use serde_json::{Value, json};
use values::{Dictionary, Time};

use super::{Draft, Notes, input, schema::read_spec};
use crate::api::{node::LONGEST_METADATA, time::DurationSpec};

pub fn draft(arguments: &[String], notes: &mut Notes) -> Result<Draft> {
    let mut flags = Flags::read(arguments, notes)?;
    let mut title = flags.id()?.to_owned();
    if let ["projects", project, "locations", zone, "queuedResources", id] =
        title.clone().split('/').collect::<Vec<_>>()[..]
    {
        flags.project = Some(project.parse().map_err(Error::msg)?);
        flags.zone = Some(zone.parse().map_err(Error::msg)?);
        title = id.into();
    }
    ensure!(flags.zone.is_some(), "the command names no zone, and tpuq does not read gcloud's settings; add --zone");

    ensure!(
        flags.node_count.is_none_or(|count| count > 1),
        "--node-count is for 2 slices or more; for one, use --node-id"
    );
    let slices = flags.node_count.map(|count| json!({"nodeCount": count, "nodeIdPrefix": flags.node_prefix}));
    let mut entry = json!({"node": node(&flags.node)?, "nodeId": flags.node_id});
    match (slices, &flags.workload_type) {
        (Some(mut slices), Some(workload)) => {
            if workload != "AVAILABILITY_OPTIMIZED" {
                notes.push(format!("--workload-type {workload} is carried over, though gcloud ignores that spelling"));
            }
            slices["workloadType"] = constant(workload).into();
            entry["multiNodeParams"] = slices;
        }
        (slices, _) => entry["multisliceParams"] = json!(slices),
    }
    let mut request = json!({
        "project": flags.project, "zone": flags.zone, "queuedResourceId": title, "tpu": {"nodeSpec": [entry]},
        "queueingPolicy": window(&flags.window, notes).map_err(Error::msg)?,
        "runDuration": {"maxRunDuration": flags.max_run_duration},
    });
    json_patch::merge(&mut request, &tier(&flags)?);
    Ok(Draft { title, spec: read_spec(&request, notes)?, files: files(flags.node.metadata_from_file.as_ref())? })
}

/// `flex-start` is `FLEX_START`.
fn constant(word: &str) -> String {
    word.replace('-', "_").to_uppercase()
}

fn tier(flags: &Flags) -> Result<Value> {
    let tier = &flags.tier;
    let zone = flags.zone.as_ref().map(ToString::to_string).unwrap_or_default();
    let path = |kind: &str, owner: &str, name: &str| format!("{kind}/{owner}/locations/{zone}/reservations/{name}");
    let own = |name: &str| flags.project.as_ref().map(|project| path("projects", project.as_str(), name));
    let hosts = [
        ("projects", &tier.reservation_host_project),
        ("folders", &tier.reservation_host_folder),
        ("organizations", &tier.reservation_host_organization),
    ];
    let hosted = hosts.into_iter().find_map(|(kind, owner)| Some(path(kind, owner.as_ref()?, "-")));
    let named = match &tier.reservation {
        Some(name) if !name.contains('/') => Some(own(name).context("a reservation's short name needs --project")?),
        full => full.clone().or(hosted),
    };
    // v2 spells "any reservation" as a name, which needs the project. v2alpha1 has a field for it.
    let reservation = named.or_else(|| own("-").filter(|_| tier.reserved && !flags.is_alpha()));
    let any = tier.reserved && (flags.is_alpha() || reservation.is_none());
    let guaranteed = tier.guaranteed || any || tier.min_duration.is_some();
    Ok(json!({
        "spot": tier.spot.then(|| json!({})),
        "bestEffort": tier.best_effort.then(|| json!({})),
        "guaranteed": guaranteed.then(|| json!({"reserved": any, "minDuration": tier.min_duration})),
        "provisioningModel": tier.provisioning_model.as_deref().map(constant),
        "reservationName": reservation,
    }))
}

fn window(flags: &flags::Window, notes: &mut Notes) -> Result<Value, String> {
    let now = Timestamp::now();
    let either = |time: &Option<Time>, span: &Option<DurationSpec>| {
        time.clone().or_else(|| span.as_ref().map(|span| Time::In(span.get())))
    };
    let start = either(&flags.valid_after_time, &flags.valid_after_duration);
    let end = either(&flags.valid_until_time, &flags.valid_until_duration);
    let mut fix = |time: Option<&Time>| {
        let fixed = time.map(|time| time.fix(now)).transpose()?;
        if let (Some(Time::In(_)), Some(fixed)) = (time, &fixed) {
            notes.push(format!("{fixed} is counted from now, as gcloud would, and stays fixed in the manifest"));
        }
        Ok::<_, String>(fixed)
    };
    Ok(if start.is_some() && end.is_some() {
        json!({"validInterval": {"startTime": fix(start.as_ref())?, "endTime": fix(end.as_ref())?}})
    } else {
        json!({
            "validAfterDuration": flags.valid_after_duration, "validAfterTime": fix(flags.valid_after_time.as_ref())?,
            "validUntilDuration": flags.valid_until_duration, "validUntilTime": fix(flags.valid_until_time.as_ref())?,
        })
    })
}

fn node(flags: &flags::Node) -> Result<Value> {
    let generation = flags.r#type.as_deref().map(|name| constant(name).replace("V5LITEPOD", "V5LITE_POD"));
    let network = flags.network_config.is_empty().then(|| {
        let network = flags.network.as_deref().unwrap_or("default");
        json!({"network": network, "subnetwork": flags.subnetwork, "enableExternalIps": !flags.internal_ips})
    });
    let interface = |given| {
        let [network, subnetwork, public] = keys("network-config", given, ["network", "subnetwork", "external-ips"])?;
        Ok(json!({"network": network, "subnetwork": subnetwork, "enableExternalIps": is_true(public)?}))
    };
    let disk = |given| {
        let [source, mode] = keys("data-disk", given, ["source", "mode"])?;
        let known = mode.is_none_or(|mode| matches!(&*constant(mode), "READ_ONLY" | "READ_WRITE"));
        ensure!(known, "--data-disk takes mode=read-only or mode=read-write");
        Ok(json!({"sourceDisk": source.context("--data-disk needs source=DISK")?, "mode": mode.map(constant)}))
    };
    let none = Dictionary::new();
    let [key, confidential] =
        keys("boot-disk", flags.boot_disk.as_ref().unwrap_or(&none), ["kms-key", "confidential-compute"])?;
    Ok(json!({
        "acceleratorType": flags.accelerator_type.as_deref().map(str::to_lowercase),
        "acceleratorConfig": generation.map(|it| json!({"type": it, "topology": flags.topology.as_deref().map(str::to_lowercase)})),
        "runtimeVersion": flags.runtime_version,
        "description": flags.description,
        "networkConfig": network,
        "networkConfigs": flags.network_config.iter().map(interface).collect::<Result<Value>>()?,
        "cidrBlock": flags.range,
        "serviceAccount": {"email": flags.service_account, "scope": flags.scopes.as_ref().map(|list| &list.0)},
        "shieldedInstanceConfig": {"enableSecureBoot": flags.shielded_secure_boot},
        "bootDiskConfig": {"customerEncryptionKey": {"kmsKeyName": key}, "enableConfidentialCompute": is_true(confidential)?},
        "dataDisks": flags.data_disk.iter().map(disk).collect::<Result<Value>>()?,
        "autocheckpointEnabled": flags.autocheckpoint_enabled,
        "labels": flags.labels,
        "tags": flags.tags.as_ref().map(|list| &list.0),
        "metadata": flags.metadata,
    }))
}

fn keys<'a, const N: usize>(flag: &str, given: &'a Dictionary, known: [&str; N]) -> Result<[Option<&'a str>; N]> {
    if let Some(key) = given.keys().find(|key| !known.contains(&key.as_str())) {
        bail!("--{flag} has no key {key:?}; it takes {}", known.join(", "));
    }
    Ok(known.map(|key| given.get(key).map(String::as_str)))
}

fn is_true(word: Option<&str>) -> Result<bool> {
    word.map_or(Ok(false), |word| {
        word.to_lowercase().parse().with_context(|| format!("write true or false for {word:?}"))
    })
}

fn files(paths: Option<&Dictionary>) -> Result<BTreeMap<String, String>> {
    let paths = paths.into_iter().flatten();
    ensure!(paths.clone().filter(|(_, path)| *path == "-").count() <= 1, "only one key can be read from stdin");
    let read = |(key, path): (&String, &String)| {
        let text = String::from_utf8(input::read(Path::new(path))?);
        let text =
            text.ok().with_context(|| format!("{path} is not UTF-8 text; save it as UTF-8, or encode it as base64"))?;
        // gcloud reads it as Python reads text.
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        ensure!(
            text.len() <= LONGEST_METADATA,
            "{path} is over Google's limit of 256 KiB; put it in a bucket, and pass its URL"
        );
        Ok((key.clone(), text))
    };
    paths.map(read).collect()
}
