//! A run that cannot work is refused at apply, with the fix.

use super::*;

#[track_caller]
fn assert_refused(namespace: &Namespace, object: &Value, fix: &str) {
    let refusal = namespace.try_apply(object).err().unwrap_or_else(|| panic!("admitted what should say: {fix}"));
    assert_contains(&refusal, fix);
}

fn with_script(mut changes: Value) -> Value {
    changes["run"]["script"] = "train".into();
    changes
}

#[test]
fn a_bad_run_is_refused_on_both_kinds() {
    let reference = json!({"name": "n", "key": "k"});
    let env = |variables: Value| with_script(json!({"run": {"env": variables}}));
    let node = |node: Value| with_script(json!({"node": node}));
    let large: Value =
        (0..5).map(|number| json!({"name": format!("V{number}"), "value": "x".repeat(32_000)})).collect();
    let cases = [
        (json!({"run": {}}), "one of script and scriptFrom"),
        (with_script(json!({"run": {"scriptFrom": {"configMapKeyRef": reference}}})), "one of script and scriptFrom"),
        (json!({"run": {"script": " \n"}}), "the script is empty"),
        (json!({"run": {"script": "é".repeat(140_000)}}), "256 KiB for a script"),
        (node(json!({"metadata": {"startup-script": "x"}})), "move those commands into run.script"),
        (node(json!({"metadata": {"startup-script-url": "gs://x"}})), "move those commands into run.script"),
        (node(json!({"metadataFrom": [{"key": "startup-script", "configMapKeyRef": reference}]})), "into run.script"),
        (node(json!({"metadata": {"tpuq-run-env": "x"}})), "carry the run"),
        (node(json!({"autocheckpointEnabled": true})), "would count as success"),
        (node(json!({"metadata": {"a": "x".repeat(250_000), "b": "x".repeat(250_000)}})), "512 KiB of metadata"),
        (env(json!([{"name": "learning-rate"}])), "a name that a shell can take"),
        (env(json!([{"name": "1ST"}])), "a name that a shell can take"),
        (env(json!([{"name": "A\n"}])), "a name that a shell can take"),
        (env(json!([{"name": "TPUQ_WORKER"}])), "set by tpuq"),
        (env(json!([{"name": "A"}, {"name": "A"}])), "each name once"),
        (env(json!([{"name": "A", "value": "", "valueFrom": {"secretKeyRef": reference}}])), "not both"),
        (env(json!([{"name": "A", "valueFrom": {}}])), "one of configMapKeyRef and secretKeyRef"),
        (env(large), "150,000 bytes"),
    ];
    let namespace = Namespace::new();
    for (changes, fix) in cases {
        assert_refused(&namespace, &qr("a", changes.clone()), fix);
        assert_refused(&namespace, &set("s", json!({"template": changes})), fix);
    }
    for management in ["Adopt", "Observe"] {
        let mut object = existing("a", management, "theirs");
        object["spec"]["run"] = json!({"script": "train"});
        assert_refused(&namespace, &object, "only be given to a new request");
    }
    namespace.apply(&qr("a", with_script(json!({}))));
    assert_refused(&namespace, &qr("a", script("edited")), "spec.run: Invalid value");
}

#[test]
fn a_bad_sweep_is_refused() {
    let two = json!([{"A": "1"}, {"A": "2"}]);
    let template = with_script(json!({}));
    let disk = with_script(json!({"node": {"dataDisks": [{"sourceDisk": "d"}]}}));
    let placed = json!([{"zone": "a", "node": {"metadata": {"startup-script": "x"}}}]);
    let many: Value = (0..1000).map(|_| json!({"A": "x".repeat(900)})).collect();
    let cases = [
        (json!({"parameters": two}), "add template.spec.run"),
        (json!({"requeue": {"runFailures": 1}}), "add template.spec.run"),
        (json!({"parameters": two, "replicas": 2, "template": template}), "leave replicas out"),
        (json!({"parameters": [{"learning rate": "1"}], "template": template}), "a name that a shell can take"),
        (json!({"parameters": [{"TPUQ_SET": "1"}], "template": template}), "set by tpuq"),
        (json!({"parameters": [{"A": 0.001}], "template": template}), "string"),
        (json!({"parameters": [{"A": "x".repeat(3000), "B": "x".repeat(3000)}], "template": template}), "4,096"),
        (json!({"parameters": many, "template": template}), "no room for status"),
        (json!({"parameters": two, "template": disk}), "mode: READ_ONLY"),
        (json!({"parallelism": 0}), "spec.parallelism"),
        (json!({"requeue": {"when": ["RunFailed"]}, "template": template}), "requeue.runFailures"),
        (json!({"placements": placed, "template": template}), "into run.script"),
    ];
    let namespace = Namespace::new();
    for (fields, fix) in cases {
        assert_refused(&namespace, &set("s", fields), fix);
    }
    let widest: Value = (0..32).map(|number| (format!("NAME_{number}"), "0.001")).collect();
    namespace.apply(&set("s", json!({"parameters": vec![widest; 1000], "template": template})));
    assert_contains(&namespace.kubectl(&["scale", "qrset/s", "--replicas=2"], "").failed(), "edit that list instead");
}

#[test]
fn sourced_values_that_no_vm_could_take_block_the_request() {
    let rig = Rig::new();
    let data = json!({"nul": "a\0b", "long": "x".repeat(140_000), "half": "x".repeat(110_000), "empty": "\r\n"});
    rig.apply(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "m"}, "data": data}));
    let from = |key| json!({"configMapKeyRef": {"name": "m", "key": key}});
    let variable = |name, key| json!({"name": name, "valueFrom": from(key)});
    for (name, run, fix) in [
        ("nul", json!({"script": "x", "env": [variable("A", "nul")]}), "holds a NUL"),
        ("long", json!({"script": "x", "env": [variable("A", "long")]}), "128 KiB"),
        ("halves", json!({"script": "x", "env": [variable("A", "half"), variable("B", "half")]}), "do not fit"),
        ("empty", json!({"scriptFrom": from("empty")}), "is empty"),
    ] {
        assert_contains(message(&rig.reach("Blocked", name, json!({"run": run}))), fix);
    }
    assert!(rig.cloud.changes("create").is_empty());
}
