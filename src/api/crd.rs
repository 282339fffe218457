//! The CustomResourceDefinitions, derived from the types.

use kube::CustomResourceExt;
use serde_json::{Value, json};

use super::{
    quota::ChipQuota, resource::QueuedResource, rules, run::Run, set::QueuedResourceSet,
    set_template::QueuedResourceSetTemplate,
};

/// Every CRD, as the API server stores it, so that applying one again shows no difference.
pub fn all() -> Vec<Value> {
    vec![
        finish::<QueuedResource>(rules::resource),
        finish::<QueuedResourceSet>(rules::set),
        finish::<ChipQuota>(rules::quota),
        finish::<QueuedResourceSetTemplate>(rules::set_template),
        finish::<Run>(rules::run),
    ]
}

fn finish<K: CustomResourceExt>(add_rules: fn(&mut Value)) -> Value {
    let mut crd = json!(K::crd());
    // Deleting a CRD deletes its objects, and so their TPUs. No tool may do that in passing.
    crd["metadata"]["annotations"] = json!({
        "helm.sh/resource-policy": "keep",
        "argocd.argoproj.io/sync-options": "Prune=false,Delete=false,ServerSideApply=true",
        "kustomize.toolkit.fluxcd.io/prune": "disabled",
    });
    // The API server's defaults.
    crd["spec"]["conversion"] = json!({"strategy": "None"});
    crd["spec"]["names"]["listKind"] =
        format!("{}List", crd["spec"]["names"]["kind"].as_str().unwrap_or_default()).into();
    let root = &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
    tidy(root);
    add_rules(root);
    // Without this, kstatus takes an object that the operator has not seen yet for a finished one.
    if let Some(status) = root["properties"].get_mut("status") {
        status["default"] = json!({"observedGeneration": -1});
    }
    crd
}

fn tidy(schema: &mut Value) {
    let Some(fields) = schema.as_object_mut() else { return };
    // Server-side apply would store the nulls, and `spot: null` would then count as a tier.
    fields.remove("nullable");
    fields.remove("default");
    fields.remove("title");
    if let Some(Value::Array(values)) = fields.get_mut("enum") {
        values.retain(|value| !value.is_null());
    }
    if let Some(Value::String(text)) = fields.get_mut("description") {
        *text = text.replace('\n', " ");
    }
    for bound in ["minimum", "maximum"] {
        let whole = fields.get(bound).and_then(|value| value.to_string().trim_end_matches(".0").parse::<i64>().ok());
        if let Some(whole) = whole {
            fields[bound] = whole.into();
        }
    }
    // The API server does not check a format, and would store a number that the field's type cannot hold.
    if let Some((minimum, maximum)) = fields.get("format").and_then(Value::as_str).and_then(integer_range) {
        fields.entry("minimum").or_insert(minimum.into());
        fields.entry("maximum").or_insert(maximum.into());
    }
    if let Some(Value::Object(properties)) = fields.get_mut("properties") {
        properties.values_mut().for_each(tidy);
    }
    for part in ["items", "additionalProperties"] {
        if let Some(schema) = fields.get_mut(part) {
            tidy(schema);
        }
    }
}

/// For the formats that schemars leaves without bounds, and that hold less than the API server's own 64 bits.
fn integer_range(format: &str) -> Option<(i64, i64)> {
    match format {
        "int32" => Some((i32::MIN.into(), i32::MAX.into())),
        "uint32" => Some((0, u32::MAX.into())),
        _ => None,
    }
}
