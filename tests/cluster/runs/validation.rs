//! A Run, a pool or a sweep that cannot work is refused at apply, with the fix.

use super::{steps::*, *};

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
        (with_script(json!({"run": {"timeout": "0s"}})), "leave it out for no limit"),
        (with_script(json!({"run": {"stallTimeout": "0m"}})), "leave it out for no limit"),
    ];
    let namespace = Namespace::new();
    for (changes, fix) in cases {
        assert_refused(&namespace, &qr("a", changes.clone()), fix);
        assert_refused(&namespace, &set("s", json!({"template": changes})), fix);
    }
    for management in ["Adopt", "Observe"] {
        let mut object = existing("a", management, "theirs");
        object["spec"]["run"] = json!({"script": "train"});
        assert_refused(&namespace, &object, "only a new request boots the agent");
    }
    assert_refused(&namespace, &qr("a", with_script(json!({"run": {"retryOn": [1]}}))), "or use a Run");
    assert_refused(&namespace, &qr("a", with_script(json!({"agent": true}))), "leave agent out");
    let booted = json!({"agent": true, "node": {"metadata": {"startup-script": "x"}}});
    assert_refused(&namespace, &qr("a", booted), "a node has only one");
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
    let hundred: Value = (0..100).map(|number| number.to_string()).collect();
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
        (json!({"maxFailures": 1}), "add template.spec.run"),
        (json!({"maxFailures": 0, "template": template}), "spec.maxFailures"),
        (json!({"template": with_script(json!({"run": {"retryOn": [1]}}))}), "runFailures: 3"),
        (json!({"matrix": {"A": ["1"]}}), "add template.spec.run"),
        (json!({"matrix": {"A": ["1"]}, "replicas": 2, "template": template}), "leave replicas out"),
        (json!({"matrix": {}, "template": template}), "list values for each name"),
        (json!({"matrix": {"A": ["1"], "B": []}, "template": template}), "list values for each name"),
        (json!({"matrix": {"A": [0.001]}, "template": template}), "string"),
        (json!({"matrix": {"learning rate": ["1"]}, "template": template}), "a name that a shell can take"),
        (json!({"matrix": {"TPUQ_RUN": ["1"]}, "template": template}), "set by tpuq"),
        (json!({"matrix": {"true": ["1"]}, "template": template}), "quote the name"),
        (json!({"matrix": {"A": ["1"]}, "parameters": two, "template": template}), "keep it in one"),
        (json!({"matrix": {"B": hundred, "C": hundred}, "parameters": two, "template": template}), "several sets"),
        (json!({"matrix": {"A": ["1", "2"]}, "template": disk}), "mode: READ_ONLY"),
    ];
    let namespace = Namespace::new();
    for (fields, fix) in cases {
        assert_refused(&namespace, &set("s", fields), fix);
    }
    namespace.apply(&set("largest", json!({"matrix": {"B": hundred, "C": hundred}, "template": template})));
    let widest: Value = (0..32).map(|number| (format!("NAME_{number}"), "0.001")).collect();
    namespace.apply(&set("s", json!({"parameters": vec![widest; 1000], "template": template})));
    assert_contains(&namespace.kubectl(&["scale", "qrset/s", "--replicas=2"], "").failed(), "edit that instead");
}

#[test]
fn a_parameter_that_yaml_reads_as_a_boolean_is_refused_until_it_is_quoted() {
    let namespace = Namespace::new();
    let manifest = set("s", json!({"parameters": "ENTRIES", "template": with_script(json!({}))}));
    let apply = |entries: &str| {
        let yaml = format!("---\n{}", manifest.to_string().replace("\"ENTRIES\"", entries));
        namespace.kubectl(&["apply", "-f", "-"], &yaml)
    };
    assert_contains(&apply(r#"[{x: "0.05", y: "1"}]"#).failed(), r#"quote the name, as in "y": "1""#);
    apply(r#"[{x: "0.05", "y": "1"}]"#).ok();
}

#[test]
fn a_bad_pool_is_refused() {
    let node = |node: Value| json!({"template": {"node": node}});
    let returning = json!({"timeout": "1h", "onTimeout": "FallBackToOnDemand", "returnAfter": "1h"});
    let cases = [
        (
            json!({"adopt": [{"zone": ZONE, "queuedResourceId": "theirs", "createTime": from_now(-60)}]}),
            "leave adopt or pool out",
        ),
        (json!({"maxActiveDuration": "1h"}), "limit a Run with its timeout"),
        (json!({"parallelism": 2}), "leave parallelism out"),
        (json!({"wait": returning}), "leave returnAfter out"),
        (json!({"updateStrategy": {"type": "Surge"}}), "use Recreate"),
        (json!({"pool": {"setup": " \n"}}), "the script is empty"),
        (json!({"pool": {"setup": "é".repeat(140_000)}}), "256 KiB for a script"),
        (json!({"pool": {"minReplicas": -1}}), "spec.pool.minReplicas"),
        (json!({"pool": {"idleTimeout": "soon"}}), "spec.pool.idleTimeout"),
        (node(json!({"metadata": {"a": "x".repeat(17_000)}})), "fetch the rest in pool.setup"),
        (node(json!({"metadata": {"startup-script": "x"}})), "or pool.setup"),
        (node(json!({"metadata": {"tpuq-run-assignment": "x"}})), "carry the run"),
        (node(json!({"autocheckpointEnabled": true})), "would count as success"),
        (json!({"placements": [{"zone": "a", "node": {"metadata": {"startup-script": "x"}}}]}), "or pool.setup"),
    ];
    let namespace = Namespace::new();
    for (fields, fix) in cases {
        assert_refused(&namespace, &pool(fields), fix);
    }
    for fields in [json!({"pool": {}}), json!({"matrix": {"A": ["1"]}}), json!({"maxFailures": 1})] {
        assert_refused(&namespace, &crate::jobs::template(fields), "the Job's Pods do the work");
    }
    namespace.apply(&sweep(&["a"], json!({"pool": {}, "parallelism": 2, "maxActiveDuration": "1h"})));
}

#[test]
fn a_bad_run_object_is_refused_and_a_good_one_takes_only_three_edits() {
    let cases = [
        (json!({"pool": null}), "such as \"pool: lab\""),
        (json!({"pool": "other/lab"}), "a set in this namespace"),
        (json!({"script": null}), "one of script and scriptFrom"),
        (json!({"scriptFrom": from_config_map()}), "one of script and scriptFrom"),
        (json!({"entry": "a"}), "one of script and scriptFrom"),
        (json!({"script": " "}), "the script is empty"),
        (json!({"env": [{"name": "TPUQ_RUN"}]}), "set by tpuq"),
        (json!({"timeout": "0s"}), "leave it out for no limit"),
        (json!({"stallTimeout": "20"}), "spec.stallTimeout"),
        (json!({"retries": -1}), "spec.retries"),
        (json!({"retryOn": [1]}), "retries: 3"),
        (json!({"retryOn": [0], "retries": 1}), "spec.retryOn"),
        (json!({"script": null, "entry": "a", "ttlAfterFinished": "1h"}), "leave ttlAfterFinished out"),
    ];
    let namespace = Namespace::new();
    for (changes, fix) in cases {
        assert_refused(&namespace, &pool_run("a", changes), fix);
    }
    namespace.apply(&pool_run("a", json!({})));
    for edit in [json!({"script": "edited"}), json!({"pool": "other"}), json!({"retries": 1}), exiting(0)] {
        assert_refused(&namespace, &pool_run("a", edit), "apply it under a new name");
    }
    namespace.apply(&pool_run("a", json!({"priority": 1, "cancel": true, "ttlAfterFinished": "1h"})));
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
