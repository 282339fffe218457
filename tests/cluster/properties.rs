//! Seeded random manifests, through the real API server and the real operator.

use serde_json::{Value, json};

use crate::{
    google_clients::{crds, discovery, schema},
    rig::*,
};

struct Dice(fastrand::Rng);

impl Dice {
    fn of<'a>(&mut self, choices: &[&'a str]) -> &'a str {
        self.0.choice(choices).unwrap()
    }

    /// Most often valid, and otherwise one character away from it.
    fn spoil(&mut self, mut text: String) -> String {
        if self.0.u8(..3) == 0 && !text.is_empty() {
            let at = self.0.usize(..text.len());
            text.replace_range(
                at..at + self.0.usize(..2),
                self.of(&["", "0", "9", ".", "-", "+", ":", "/", " ", "s", "z", "é", "\n"]),
            );
        }
        text
    }

    fn digits(&mut self, most: usize) -> String {
        (0..self.0.usize(1..=most)).map(|_| self.0.digit(10)).collect()
    }

    fn duration(&mut self) -> String {
        let seconds = if self.0.bool() { "s".into() } else { format!(".{}s", self.digits(10)) };
        let units = [("d", 5), ("h", 6), ("m", 8), (&seconds, 10)];
        let parts = units
            .into_iter()
            .map(|(unit, most)| if self.0.bool() { format!("{}{unit}", self.digits(most)) } else { String::new() });
        parts.collect()
    }

    fn time(&mut self) -> String {
        let date = format!("{}-{:02}-{:02}", self.0.u16(1890..3010), self.0.u8(1..=12), self.0.u8(26..=31));
        let clock = format!("{:02}:{:02}:{:02}", self.0.u8(21..=24), self.0.u8(57..=60), self.0.u8(57..=60));
        format!(
            "{date}T{clock}{}{}",
            self.of(&["", ".5", ".123456789"]),
            self.of(&["Z", "Z", "+23:59", "-05:30", "-00:00"])
        )
    }

    fn id(&mut self) -> String {
        (0..self.0.usize(1..9)).map(|_| self.of(&["a", "b", "Z", "7", ".", "-", "_", "~", "+", "%"])).collect()
    }

    /// A random value for a part of the CRD's schema. It may well break one of the rules.
    fn fill(&mut self, name: &str, schema: &Value) -> Value {
        let fix = text(&schema["x-kubernetes-validations"][0]["message"]);
        match text(&schema["type"]) {
            _ if schema.get("enum").is_some() => self.0.choice(items(&schema["enum"])).unwrap().clone(),
            "object" if schema.get("additionalProperties").is_some() => json!({"k": "v"}),
            "object" => {
                let required = |field: &str| items(&schema["required"]).contains(&field.into());
                let fields = schema["properties"].as_object().into_iter().flatten();
                let chosen: Vec<_> = fields.filter(|(field, _)| required(field) || self.0.u8(..4) == 0).collect();
                Value::Object(
                    chosen.into_iter().map(|(field, schema)| (field.clone(), self.fill(field, schema))).collect(),
                )
            }
            "array" => json!([self.fill(name, &schema["items"])]),
            "boolean" => self.0.bool().into(),
            "integer" => self.0.u8(2..5).into(),
            _ if fix.starts_with("write a duration") => format!("{}m", self.0.u8(1..)).into(),
            _ if fix.starts_with("write an RFC") => format!("{}-01-01T00:00:00Z", self.0.u16(2100..2999)).into(),
            _ if name == "type" => "V4".into(),
            _ if name == "topology" => "2x2x1".into(),
            _ => format!("a{}", self.0.u32(..)).into(),
        }
    }
}

#[test]
fn whatever_duration_time_or_id_the_crd_admits_the_operator_can_read() {
    let mut rig = Rig::without_operator();
    let mut dice = Dice(fastrand::Rng::with_seed(1));
    let mut admitted = [0; 4];
    for index in 0..320 {
        let value = [Dice::duration, Dice::time, Dice::id, Dice::id][index % 4](&mut dice);
        let value = dice.spoil(value);
        // The operator stops at the project, but only after it has reported a spec that it cannot read.
        let mut changes = json!({"project": "barred"});
        changes[["maxActiveDuration", "activeUntil", "queuedResourceId", "zone"][index % 4]] = value.into();
        admitted[index % 4] += usize::from(rig.try_apply(&qr(&format!("a{index}"), changes)).is_ok());
    }
    assert!(admitted.iter().all(|count| (3..78).contains(count)), "{admitted:?}");
    rig.cloud.set(json!({"denied": {"barred": "permission"}}));
    rig.start(&["--poll-interval", "1h"]);
    eventually("every object to be judged", || rig.list(QR).iter().all(|it| it["status"].get("phase").is_some()));
    for object in rig.list(QR) {
        assert_eq!(reason(&object), "NotAllowed", "{}", object["spec"]);
    }
}

/// Whether a discovery document has every field of the value, with its type and format.
fn conforms(schemas: &Value, schema: &Value, value: &Value) -> bool {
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

#[test]
fn any_admitted_request_is_sent_whole_on_the_oldest_version_that_has_its_fields() {
    let (rig, crds) = (Rig::with(&["--poll-interval", "2s"]), crds());
    let (v2, alpha) = (discovery("v2"), discovery("v2alpha1"));
    let mut dice = Dice(fastrand::Rng::with_seed(1));
    let mut versions = std::collections::BTreeSet::new();
    for index in 0..60 {
        let name = format!("a{index}");
        let mut expected = std::iter::repeat_with(|| {
            let mut spec = dice.fill("", &schema(&crds[0])["properties"]["spec"]);
            spec["tpu"] = dice.fill("", &schema(&crds[0])["properties"]["spec"]["properties"]["tpu"]);
            let own = json!({"zone": ZONE, "project": null, "queuedResourceId": name, "management": null, "deletionPolicy": null, "publish": null, "activeUntil": null, "maxActiveDuration": null});
            json_patch::merge(&mut spec, &own);
            let entry = &mut spec["tpu"]["nodeSpec"][0];
            let kind = if entry["node"].get("acceleratorConfig").is_none() { "v4-8".into() } else { Value::Null };
            json_patch::merge(entry, &json!({"parent": null, "node": {"runtimeVersion": "r", "acceleratorType": kind, "metadataFrom": null}}));
            spec
        })
        .take(200)
        .find(|spec| rig.try_apply(&json!({"apiVersion": "tpuq.dev/v1alpha1", "kind": QR, "metadata": {"name": name}, "spec": spec})).is_ok())
        .map(|spec| as_sent("", &spec))
        .unwrap();

        let mut sent = until("the create", || {
            rig.cloud.changes("create").into_iter().find(|it| it["id"] == name).ok_or_else(String::new)
        });
        json_patch::merge(&mut expected, &json!({"zone": null, "queuedResourceId": null}));
        let mut on_v2 = expected.clone();
        on_v2.as_object_mut().unwrap().retain(|key, value| key != "provisioningModel" || *value != "STANDARD");
        let fits_v2 = conforms(&v2, &v2["QueuedResource"], &on_v2);
        let (version, schemas, mut expected) =
            if fits_v2 { ("v2", &v2, on_v2) } else { ("v2alpha1", &alpha, expected) };
        assert_eq!(sent["version"], version, "{expected}");
        assert!(conforms(schemas, &schemas["QueuedResource"], &sent["body"]), "{}", sent["body"]);
        versions.insert(version);

        let entry = expected["tpu"]["nodeSpec"][0].as_object_mut().unwrap();
        if let (false, Some(slices)) = (fits_v2, entry.get("multisliceParams").cloned()) {
            entry.remove("multisliceParams");
            entry.insert("multiNodeParams".into(), slices);
        }
        if !entry.keys().any(|key| key.ends_with("Params")) {
            entry.entry("nodeId").or_insert(name.into());
        }
        entry.insert("parent".into(), format!("projects/{PROJECT}/locations/{ZONE}").into());
        let node = sent["body"]["tpu"]["nodeSpec"][0]["node"].as_object_mut().unwrap();
        node["labels"].as_object_mut().unwrap().retain(|key, _| !key.starts_with("tpuq-"));
        node.retain(|key, value| key != "labels" || *value != json!({}));
        assert_eq!(sent["body"], expected);
    }
    assert_eq!(versions.len(), 2);
}

#[test]
fn whatever_set_the_crd_admits_the_operator_can_read() {
    let (mut rig, crds) = (Rig::without_operator(), crds());
    let mut dice = Dice(fastrand::Rng::with_seed(1));
    for index in 0..150 {
        let mut fields = dice.fill("", &schema(&crds[1])["properties"]["spec"]);
        let stagger = dice.duration();
        json_patch::merge(
            &mut fields,
            &json!({"template": null, "publish": null, "replicas": 0, "stagger": dice.spoil(stagger)}),
        );
        drop(rig.try_apply(&set(&format!("s{index}"), fields)));
    }
    assert!((20..140).contains(&rig.list(SET).len()));
    rig.start(&[]);
    eventually("every set to be judged", || rig.list(SET).iter().all(|it| it["status"].get("phase").is_some()));
    for object in rig.list(SET) {
        assert_ne!(reason(&object), "Unreadable", "{}", object["spec"]);
    }
}
