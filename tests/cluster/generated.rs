//! Files that are generated from the types. `TPUQ_UPDATE=1 scripts/test generated` rewrites them.

use std::fmt::Write;

use serde_json::Value;

use crate::{
    google_clients::{crds, schema},
    rig::*,
};

#[track_caller]
pub fn assert_current(path: &str, generated: &str) {
    let file = repository(path);
    if std::env::var_os("TPUQ_UPDATE").is_some() {
        std::fs::create_dir_all(file.parent().unwrap()).unwrap();
        std::fs::write(&file, generated).unwrap();
    }
    let stored = std::fs::read_to_string(file).unwrap_or_default();
    assert!(stored == generated, "{path} is out of date; run TPUQ_UPDATE=1 scripts/test generated");
}

#[test]
fn the_crd_files_match_the_types() {
    let printed = run(&mut tpuq(&["crds"]), "").ok();
    for (document, crd) in printed.split("---\n").zip(crds()) {
        for folder in ["crds", "charts/tpuq/files/crds"] {
            assert_current(&format!("{folder}/{}.yaml", text(&crd["spec"]["names"]["plural"])), document);
        }
    }
}

#[test]
fn the_field_reference_matches_the_crds() {
    let mut page = String::from(
        "# Field reference\n\nGenerated from the CRDs. `kubectl explain qr.spec` shows the same text.\n\n\
         A duration is written like `90s`, `5h30m`, `1d2h` or `3.5s`. A time is RFC 3339 with an offset, like\n\
         `2030-05-02T07:00:00Z`. Limits count the characters of a string and the entries of a list or map.\n\
         An integer of `spec` that shows no limit must fit into 32 bits, with its sign.\n",
    );
    for crd in crds() {
        let root = schema(&crd);
        write!(page, "\n## {}\n\n{}\n", text(&crd["spec"]["names"]["kind"]), text(&root["description"])).unwrap();
        if crd["spec"]["names"]["kind"] == "QueuedResourceSetTemplate" {
            write!(page, "\n{}\n", text(&root["properties"]["spec"]["description"])).unwrap();
            continue;
        }
        for part in ["spec", "status"] {
            write!(page, "\n| Field of `{part}` | Type | Limit | Meaning |\n|---|---|---|---|\n").unwrap();
            rows(&mut page, &root["properties"][part], "");
        }
    }
    assert_current("docs/reference.md", &page);
}

fn rows(page: &mut String, schema: &Value, prefix: &str) {
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let (path, meaning) = (format!("{prefix}{name}"), text(&field["description"]));
        assert!(!meaning.is_empty(), "kubectl explain has nothing to say about {path}");
        let limit = ["maxLength", "maxItems", "maxProperties", "maximum"].iter().find_map(|key| field.get(key));
        let limit =
            limit.filter(|limit| name != "nodeSpec" && **limit != i32::MAX).map(Value::to_string).unwrap_or_default();
        let each = [&field["items"], &field["additionalProperties"]].into_iter().find_map(|it| it.get("maxLength"));
        let each = each.map(|length| format!(", each {length}")).unwrap_or_default();
        writeln!(page, "| `{path}` | {} | {limit}{each} | {meaning} |", type_of(field)).unwrap();
        // A set's template and placements repeat the fields of a QueuedResource.
        if ["template.spec", "placements[].node"].contains(&path.as_str()) {
            rows(&mut String::new(), field, "");
            continue;
        }
        rows(page, field, &format!("{path}."));
        rows(page, &field["items"], &format!("{path}[]."));
    }
}

fn type_of(field: &Value) -> String {
    let fix = text(&field["x-kubernetes-validations"][0]["message"]);
    match text(&field["type"]) {
        _ if field.get("enum").is_some() => items(&field["enum"]).iter().map(text).collect::<Vec<_>>().join(", "),
        "string" if fix.starts_with("write a duration") => "duration".into(),
        "string" if fix.starts_with("write an RFC 3339") => "time".into(),
        "array" => "list".into(),
        "object" if field.get("additionalProperties").is_some() => "map".into(),
        other => other.into(),
    }
}
