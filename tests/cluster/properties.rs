//! Seeded random manifests, through the real API server and the real operator.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
};

use proptest::{
    option,
    prelude::*,
    sample::{Index, select},
    strategy::ValueTree,
    test_runner::{RngSeed, TestRunner},
};
use serde_json::{Value, json};

use crate::{
    google_clients::{crds, discovery, schema},
    rig::*,
};

/// Each step of shrinking is a round trip through the operator, so there are few.
fn runner(cases: u32) -> TestRunner {
    TestRunner::new(ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 50,
        max_global_rejects: 200 * cases,
        ..ProptestConfig::default()
    })
}

/// Values for a test that applies them all before it starts the operator.
fn samples<S: Strategy>(strategy: &S, count: u32) -> Vec<S::Value> {
    let mut runner = runner(count);
    (0..count).map(|_| strategy.new_tree(&mut runner).unwrap().current()).collect()
}

/// One time in three, a character of the ASCII text is inserted, replaced or removed.
fn with_typos(texts: impl Strategy<Value = String> + 'static) -> BoxedStrategy<String> {
    let typo = (any::<Index>(), 0..2_usize, "[-09.+:/ szé\n]?");
    let mistype = |(mut text, typo): (String, Option<(Index, usize, String)>)| {
        if let Some((position, removed, inserted)) = typo
            && !text.is_empty()
        {
            let at = position.index(text.len());
            text.replace_range(at..at + removed, &inserted);
        }
        text
    };
    (texts, option::weighted(1.0 / 3.0, typo)).prop_map(mistype).boxed()
}

/// Each part may have one digit more than is allowed.
const DURATIONS: &str = r"([0-9]{1,5}d)?([0-9]{1,6}h)?([0-9]{1,8}m)?([0-9]{1,10}(\.[0-9]{1,10})?s)?";
const IDS: &str = "[-abZ7._~+%]{1,8}";
const ZONES: &str = "[-a-z0-9Z._~+%]{1,8}";

/// Times around the limits of each of their parts.
fn times() -> impl Strategy<Value = String> {
    let date = (1890..3010, 1..=12, 26..=31).prop_map(|(year, month, day)| format!("{year}-{month:02}-{day}"));
    let clock = r"2[1-4]:(57|58|59|60):(57|58|59|60)(|\.5|\.123456789)";
    let offset = select(&["Z", "Z", "+23:59", "-05:30", "-00:00"]);
    (date, clock, offset).prop_map(|(date, clock, offset)| format!("{date}T{clock}{offset}"))
}

/// Values for the part of a CRD's schema that has this name. They may well break one of its rules.
fn values(name: &str, schema: &Value) -> BoxedStrategy<Value> {
    let rule_message = text(&schema["x-kubernetes-validations"][0]["message"]);
    match text(&schema["type"]) {
        _ if schema.get("enum").is_some() => select(items(&schema["enum"]).to_vec()).boxed(),
        "object" if schema.get("additionalProperties").is_some() => Just(json!({"k": "v"})).boxed(),
        "object" => objects(schema),
        "array" => values(name, &schema["items"]).prop_map(|item| json!([item])).boxed(),
        "boolean" => any::<bool>().prop_map_into().boxed(),
        "integer" => (2..5).prop_map_into().boxed(),
        _ if rule_message.starts_with("write a duration") => (1..256).prop_map(|n| format!("{n}m").into()).boxed(),
        _ if rule_message.starts_with("write an RFC") => "2[1-9][0-9]{2}-01-01T00:00:00Z".prop_map_into().boxed(),
        _ if name == "type" => Just(json!("V4")).boxed(),
        _ if name == "topology" => Just(json!("2x2x1")).boxed(),
        _ => "a[0-9]{10}".prop_map_into().boxed(),
    }
}

/// Objects with every required field, and a quarter of the others.
fn objects(schema: &Value) -> BoxedStrategy<Value> {
    let mut fields = Vec::new();
    for (name, field_schema) in schema["properties"].as_object().into_iter().flatten() {
        let field = (Just(name.clone()), values(name, field_schema));
        if items(&schema["required"]).contains(&json!(name)) {
            fields.push(field.prop_map(Some).boxed());
        } else {
            fields.push(option::weighted(0.25, field).boxed());
        }
    }
    fields.prop_map(|fields| Value::Object(fields.into_iter().flatten().collect())).boxed()
}

#[test]
fn whatever_duration_time_or_id_the_crd_admits_the_operator_can_read() {
    let mut rig = Rig::without_operator();
    let fields = [
        ("maxActiveDuration", with_typos(DURATIONS)),
        ("activeUntil", with_typos(times())),
        ("queuedResourceId", with_typos(IDS)),
        ("zone", with_typos(ZONES)),
    ];
    let admitted = fields.map(|(field, texts)| {
        let mut admitted = 0;
        for (index, value) in samples(&texts, 80).into_iter().enumerate() {
            // The operator stops at the project, but only after it has reported a spec that it cannot read.
            let changes = json!({"project": "barred", field: value});
            if rig.try_apply(&qr(&format!("{}-{index}", field.to_lowercase()), changes)).is_ok() {
                admitted += 1;
            }
        }
        admitted
    });
    assert!(admitted.iter().all(|count| (3..78).contains(count)), "{admitted:?}");
    rig.cloud.set(json!({"denied": {"barred": "permission"}}));
    rig.start(&["--poll-interval", "1h"]);
    eventually("every object to be judged", || rig.list(QR).iter().all(|it| it["status"].get("phase").is_some()));
    for object in rig.list(QR) {
        assert_eq!(reason(&object), "NotAllowed", "{}", object["spec"]);
    }
}

/// Whether a discovery document has every field of the value, with its type and format.
pub fn conforms(schemas: &Value, schema: &Value, value: &Value) -> bool {
    let schema = schema["$ref"].as_str().map_or(schema, |name| &schemas[name]);
    let field = |name: &str| schema["properties"].get(name).or(schema.get("additionalProperties"));
    match (text(&schema["type"]), value) {
        _ if schema["readOnly"] == true => false,
        ("object", Value::Object(fields)) => {
            fields.iter().all(|(name, it)| field(name).is_some_and(|of| conforms(schemas, of, it)))
        }
        ("array", Value::Array(values)) => values.iter().all(|it| conforms(schemas, &schema["items"], it)),
        ("string", Value::String(string)) => match text(&schema["format"]) {
            "google-duration" => string.strip_suffix('s').is_some_and(|it| it.parse::<f64>().is_ok()),
            "google-datetime" => string.parse::<jiff::Timestamp>().is_ok(),
            "int64" => string.parse::<i64>().is_ok(),
            _ => schema.get("enum").is_none_or(|all| items(all).contains(value)),
        },
        ("boolean", Value::Bool(_)) | ("integer", Value::Number(_)) => true,
        _ => false,
    }
}

/// What the documentation says is sent for a value of a spec.
fn as_sent(name: &str, value: &Value) -> Value {
    match value {
        Value::Object(fields) => {
            Value::Object(fields.iter().map(|(name, it)| (name.clone(), as_sent(name, it))).collect())
        }
        Value::Array(values) => values.iter().map(|it| as_sent(name, it)).collect(),
        Value::String(span) if name.ends_with("Duration") => {
            format!("{}s", span.trim_end_matches('m').parse::<u32>().unwrap() * 60).into()
        }
        Value::Number(number) if name == "diskSizeGb" || name.starts_with("provisioned") => number.to_string().into(),
        other => other.clone(),
    }
}

/// Specs that ask the emulator for a TPU that it has, with any of Google's other fields.
fn request_specs(spec_schema: &Value) -> impl Strategy<Value = Value> + use<> {
    (objects(spec_schema), objects(&spec_schema["properties"]["tpu"])).prop_map(|(mut spec, tpu)| {
        spec["tpu"] = tpu;
        let not_googles = json!({
            "zone": ZONE, "project": null, "management": null, "deletionPolicy": null, "publish": null,
            "activeUntil": null, "maxActiveDuration": null, "run": null, "agent": null, "priority": null,
        });
        json_patch::merge(&mut spec, &not_googles);
        let entry = &mut spec["tpu"]["nodeSpec"][0];
        let kind = if entry["node"].get("acceleratorConfig").is_none() { "v4-8".into() } else { Value::Null };
        let node = json!({"runtimeVersion": "r", "acceleratorType": kind, "metadataFrom": null});
        json_patch::merge(entry, &json!({"parent": null, "node": node}));
        spec
    })
}

/// The API version and the body that the documentation promises for a spec, tpuq's labels aside.
fn expected_create(spec: &Value, v2: &Value) -> (&'static str, Value) {
    let mut body = as_sent("", spec);
    json_patch::merge(&mut body, &json!({"zone": null, "queuedResourceId": null}));
    let mut on_v2 = body.clone();
    on_v2.as_object_mut().unwrap().retain(|key, value| key != "provisioningModel" || *value != "STANDARD");
    let (version, mut body) =
        if conforms(v2, &v2["QueuedResource"], &on_v2) { ("v2", on_v2) } else { ("v2alpha1", body) };

    let entry = body["tpu"]["nodeSpec"][0].as_object_mut().unwrap();
    if version == "v2alpha1"
        && let Some(slices) = entry.remove("multisliceParams")
    {
        entry.insert("multiNodeParams".into(), slices);
    }
    if !entry.keys().any(|key| key.ends_with("Params")) {
        entry.entry("nodeId").or_insert(spec["queuedResourceId"].clone());
    }
    entry.insert("parent".into(), format!("projects/{PROJECT}/locations/{ZONE}").into());
    (version, body)
}

#[test]
fn any_admitted_request_is_sent_whole_on_the_oldest_version_that_has_its_fields() {
    let (rig, crds) = (Rig::with(&["--poll-interval", "2s"]), crds());
    let (v2, alpha) = (discovery("v2"), discovery("v2alpha1"));
    let (cases, versions) = (Cell::new(0), RefCell::new(BTreeSet::new()));
    let result = runner(60).run(&request_specs(&schema(&crds[0])["properties"]["spec"]), |mut spec| {
        let name = format!("a{}", cases.replace(cases.get() + 1));
        spec["queuedResourceId"] = json!(name);
        let object = json!({"apiVersion": "tpuq.dev/v1alpha1", "kind": QR, "metadata": {"name": name}, "spec": spec});
        prop_assume!(rig.try_apply(&object).is_ok());

        let mut sent = until("the create", || {
            rig.cloud.changes("create").into_iter().find(|it| it["id"] == name).ok_or_else(String::new)
        });
        let (version, expected) = expected_create(&spec, &v2);
        let schemas = if version == "v2" { &v2 } else { &alpha };
        prop_assert_eq!(text(&sent["version"]), version);
        prop_assert!(conforms(schemas, &schemas["QueuedResource"], &sent["body"]), "{}", sent["body"]);
        versions.borrow_mut().insert(version);

        let node = sent["body"]["tpu"]["nodeSpec"][0]["node"].as_object_mut().unwrap();
        node["labels"].as_object_mut().unwrap().retain(|key, _| !key.starts_with("tpuq-"));
        node.retain(|key, value| key != "labels" || *value != json!({}));
        prop_assert_eq!(&sent["body"], &expected);
        Ok(())
    });
    result.unwrap();
    assert_eq!(versions.borrow().len(), 2);
}

#[test]
fn whatever_set_the_crd_admits_the_operator_can_read() {
    let (mut rig, crds) = (Rig::without_operator(), crds());
    let sets = (objects(&schema(&crds[1])["properties"]["spec"]), with_typos(DURATIONS));
    for (index, (mut fields, stagger)) in samples(&sets, 150).into_iter().enumerate() {
        json_patch::merge(&mut fields, &json!({"template": null, "publish": null, "replicas": 0, "stagger": stagger}));
        drop(rig.try_apply(&set(&format!("s{index}"), fields)));
    }
    assert!((20..140).contains(&rig.list(SET).len()));
    rig.start(&[]);
    eventually("every set to be judged", || rig.list(SET).iter().all(|it| it["status"].get("phase").is_some()));
    for object in rig.list(SET) {
        assert_ne!(reason(&object), "Unreadable", "{}", object["spec"]);
    }
}
