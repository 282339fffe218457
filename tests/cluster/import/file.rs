use serde_json::{Value, json};

use super::{apply, assert_refused};
use crate::{requests::essence, rig::*};

pub fn import(flags: &[&str], input: impl AsRef<[u8]>) -> Ran {
    run(tpuq(&["import", "file", "-"]).args(flags), input)
}

pub fn spec_of(ran: Ran) -> Value {
    yaml_documents(&ran.ok()).remove(0)["spec"].take()
}

/// A REST body, with a merge patch as for [`spec`].
pub fn body(mut changes: Value) -> String {
    changes["zone"] = Value::Null;
    changes["entry"]["parent"] = "projects/p/locations/z".into();
    spec(changes).to_string()
}

#[test]
fn what_gcloud_shows_of_a_request_becomes_the_request_that_was_sent() {
    let (rig, theirs) = (Rig::new(), Cloud::start());
    let metadata = json!({"startup-script": "#!/bin/sh\necho 'é 🙂'\n", "snake_key": "yes", "n": "010", "blank": ""});
    let node =
        json!({"networkConfig": {"enableExternalIps": true}, "metadata": metadata, "labels": {"y": "n", "on": "1e3"}});
    let slices = json!({"multisliceParams": {"nodeCount": 12, "nodeIdPrefix": "slice"}});
    theirs.create("many", json!({"entry": slices, "node": node, "queueingPolicy": {"validUntilDuration": "21600s"}}));
    theirs.create("one", json!({"spot": null, "queueingPolicy": {"validAfterTime": "2099-01-01T00:00:00Z"}}));
    let show =
        |what: &str| run(&mut theirs.gcloud(&format!("compute tpus queued-resources {what} --zone {ZONE}")), "").ok();

    let ran = import(&[], show("list --format=yaml"));
    for note in
        ["many: left out what only Google sets: bootDisk, createTime", "tpuq import cloud", "one: no tier is named"]
    {
        assert_contains(&ran.stderr, note);
    }
    let manifests = ran.ok();
    assert_eq!(import(&[], show("list --format=json")).ok(), manifests);
    let each: Vec<_> = manifests.split("---\n").collect();
    assert_eq!(import(&[], show("describe many")).ok(), each[0]);
    assert_eq!(import(&[], theirs.api("GET", "queuedResources", json!({})).1.to_string()).ok(), manifests);
    assert_eq!(each.len(), 2);
    for (manifest, expected) in each.into_iter().zip(theirs.changes("create")) {
        let sent = apply(&rig, manifest);
        assert_eq!((&sent["id"], essence(&sent["body"])), (&expected["id"], essence(&expected["body"])));
    }
    assert_refused(&import(&[], show("list")), "list --format=json");
}

#[test]
fn a_request_that_tpuq_made_comes_back_as_its_manifest() {
    let rig = Rig::new();
    let made = rig.reach("Ready", "a", json!({"project": PROJECT, "entry": {"multisliceParams": {"nodeCount": 2}}}));
    let shown = rig.cloud.api("GET", &format!("queuedResources/{}", cloud_id(&made)), json!({})).1.to_string();
    let ran = import(&[], &shown);
    assert_contains(&ran.stderr, "labels that tpuq sets itself");
    assert_eq!(spec_of(ran), made["spec"]);
    apply(&rig, &import(&["--set"], &shown).ok());
}

#[test]
fn every_spelling_and_encoding_gives_the_same_manifest() {
    let node = json!({"dataDisks": [{"sourceDisk": "d", "mode": "READ_ONLY"}], "bootDiskConfig": {"diskSizeGb": "100"}, "labels": {"a_b": "c"}});
    let flex = json!({"spot": null, "provisioningModel": "FLEX_START", "runDuration": {"maxRunDuration": "3600s"}, "node": node});
    let camel = body(flex);
    let snake = "provisioning_model: 4\nspot: null\nreservation_name: ''\nrun_duration: {max_run_duration: 3600s}\ntpu:\n  node_spec:\n  \
        - parent: projects/p/locations/z\n    node:\n      accelerator_type: v6e-16\n      runtime_version: v2-alpha-tpuv6e\n      \
        data_disks: [{source_disk: d, mode: 2}]\n      boot_disk_config: {disk_size_gb: 100}\n      labels: {a_b: c}\n      health: 0\n";
    let expected = import(&[], &camel).ok();
    assert_contains(&expected, "maxRunDuration: 1h");
    let tabbed = format!("{:#}", serde_json::from_str::<Value>(&camel).unwrap()).replace("  ", "\t");
    for input in [snake, &tabbed, &format!("{{\"queued_resource\": {camel}}}")] {
        let windows = format!("\u{feff}{}", input.replace('\n', "\r\n"));
        let powershell: Vec<_> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [input.as_bytes(), windows.as_bytes(), &powershell] {
            let ran = import(&[], bytes);
            assert_eq!((ran.stderr.clone(), ran.ok()), (String::new(), expected.clone()), "{input}");
        }
    }
}

#[test]
fn what_cannot_be_carried_over_is_named() {
    let named = |input: String, note: &str| {
        let ran = import(&[], input);
        assert_contains(&ran.stderr, note);
        spec_of(ran)
    };
    named(body(json!({"node": {"turbo_mode": true}})), "tpu.nodeSpec[0].node.turbo_mode");
    named(body(json!({"maxActiveDuration": "1h"})), "maxActiveDuration");
    named(body(json!({"queueingPolicy": {"validUntilTime": "2020-01-01T00:00:00Z"}})), "has passed");
    named(format!("{{\"queuedResources\": [{}], \"nextPageToken\": \"t\"}}", body(json!({}))), "one page");
    let numbered = body(json!({})).replace("projects/p/", "projects/123/");
    assert_eq!(named(numbered.clone(), "project number 123").get("project"), None);
    assert_eq!(spec_of(import(&["--project", "q"], numbered))["project"], "q");
    let old = body(json!({"spot": null, "node": {"schedulingConfig": {"preemptible": true}}}));
    assert_eq!(named(old, "BestEffort is taken from")["bestEffort"], json!({}));

    let entry = |id| json!({"nodeId": id, "node": {"acceleratorType": "v4-8", "runtimeVersion": "r"}});
    let pair = json!({"parent": "projects/p/locations/z", "tpu": {"nodeSpec": [entry("left"), entry("right")]}});
    assert_eq!(
        named(pair.to_string(), "node names left, right")["tpu"]["nodeSpec"][0]["multisliceParams"]["nodeCount"],
        2
    );
}

#[test]
fn a_message_names_the_key_that_is_at_fault() {
    let cases = [
        (json!({"node": {"labels": {"fine": "a", "Team": "a"}}}), r#"node.labels["Team"]: write keys"#),
        (json!({"node": {"labels": {"a": "fine", "team": "Speech"}}}), r#"node.labels["team"]: write values"#),
        (json!({"node": {"metadata": {"a": "", "start up": "x"}}}), r#"node.metadata["start up"]"#),
        (json!({"node": {"tags": ["a", "t".repeat(64)]}}), "node.tags[1] has 64 characters"),
        (json!({"entry": {"nodeId": "a b"}}), "tpu.nodeSpec[0].nodeId: \"a b\""),
        (json!({"entry": {"multisliceParams": {"nodeCount": 1_i64 << 40}}}), "multisliceParams.nodeCount"),
        (json!({"queueingPolicy": {"validUntilDuration": "soon"}}), "queueingPolicy.validUntilDuration is not"),
        (json!({"queueingPolicy": {"validInterval": {"endTime": "noon"}}}), "validInterval.endTime is not"),
        (
            json!({"node": {"runtimeVersion": null, "runtime_verison": "r"}}),
            "runtime_verison\", which tpuq does not know; did you mean runtimeVersion?",
        ),
        (
            json!({"tpu": {"nodeSpec": null, "nodeSpecs": [{}]}}),
            "tpu.nodeSpecs\", which tpuq does not know; did you mean nodeSpec?",
        ),
    ];
    for (changes, why) in cases {
        assert_refused(&import(&[], body(changes)), why);
    }
    assert_refused(&import(&[], r#"{"tpu": {}, "spot": {}, "spot": {}}"#), "duplicate key \"spot\"");
}

#[test]
fn a_boot_disk_is_carried_over_and_reaches_google() {
    let image = "projects/p/global/images/family/trainer";
    let ran = import(&[], body(json!({"node": {"boot_disk": {"source_image": image, "disk_size_gb": 150}}})));
    assert_contains(&ran.stderr, "bootDisk.sourceImage is written as bootDiskConfig.sourceImage");
    assert!(!ran.stderr.contains("only Google sets"), "{}", ran.stderr);
    let manifest = ran.ok().replace("project: p\n", &format!("project: {PROJECT}\n"));
    let sent = apply(&Rig::new(), &manifest);
    let disk = &sent["body"]["tpu"]["nodeSpec"][0]["node"]["bootDiskConfig"];
    assert_eq!(*disk, json!({"sourceImage": image, "diskSizeGb": "150"}));

    let both = json!({"node": {"bootDisk": {"diskSizeGb": 150}, "bootDiskConfig": {"diskSizeGb": 100}}});
    assert_refused(&import(&[], body(both)), "bootDisk.diskSizeGb differs from bootDiskConfig.diskSizeGb");
}

#[test]
fn a_field_is_said_to_be_googles_only_where_google_sets_it() {
    let ran = import(&[], body(json!({"node": {"serviceAccount": {"name": "trainer"}, "id": "7"}})));
    assert_contains(&ran.stderr, "cannot carry over \"tpu.nodeSpec[0].node.serviceAccount.name\"");
    assert_contains(&ran.stderr, "only Google sets: id\n");
}

#[test]
fn control_characters_are_printed_escaped_and_keep_their_value() {
    for control in ['\u{1b}', '\u{7}', '\u{8}', '\r', '\u{7f}', '\u{85}', '\u{9b}'] {
        let (line, script) = (format!("a{control}[2J"), format!("#!/bin/sh\necho {control}[2J\n"));
        let manifest = import(&[], body(json!({"node": {"description": line, "metadata": {"k": script}}}))).ok();
        assert!(!manifest.contains(control), "{manifest:?}");
        let node = &yaml_documents(&manifest)[0]["spec"]["tpu"]["nodeSpec"][0]["node"];
        assert_eq!((text(&node["description"]), text(&node["metadata"]["k"])), (&*line, &*script));
    }
}

#[test]
fn files_of_other_tools_are_named_with_what_to_do_instead() {
    let terraform = "resource \"google_tpu_v2_queued_resource\" \"trainer\" {\n  zone = \"us-east5-b\"\n}\n";
    let state = json!({"terraform_version": "1.9.0", "resources": []}).to_string();
    let pulumi = "name: lab\nruntime: yaml\nresources:\n  trainer:\n    type: gcp:tpu:V2QueuedResource\n";
    let program = "import pulumi_gcp as gcp\n\ntrainer = gcp.tpu.V2QueuedResource(\"trainer\")\n";
    for (input, tool) in [(terraform, "Terraform"), (&state, "Terraform"), (pulumi, "Pulumi"), (program, "Pulumi")] {
        let ran = import(&[], input);
        assert_refused(&ran, &format!("it is a {tool} file"));
        assert_refused(&ran, "`tpuq import cloud`");
    }
    assert_refused(&import(&[], "#!/bin/sh\ngcloud compute tpus tpu-vm create a\n"), "`tpuq import gcloud --`");
    assert_refused(&import(&[], r#"{"acceleratorType": "v6e-4", "runtimeVersion": "r"}"#), "describes a node");
    import(&[], body(json!({"node": {"description": "was google_tpu_v2_queued_resource.trainer"}}))).ok();
}

#[test]
fn what_is_ambiguous_or_broken_is_refused_with_its_cause() {
    let good = body(json!({}));
    let entry = |kind| json!({"node": {"acceleratorType": kind, "runtimeVersion": "r"}});
    let (mut slices, named) = (entry("v4-8"), body(json!({"name": "a"})));
    slices["multisliceParams"] = json!({"nodeCount": 2});
    let cases = [
        (String::new(), "holds no request"),
        ("[]".into(), "holds no request"),
        (good[..good.len() / 2].into(), "not valid JSON"),
        (good.replace("\"spot\":{}", "\"spot\":null"), "write \"spot: {}\""),
        (good.replace("\"spot\":{}", "\"spot\":true"), "spot must be"),
        (good.replace("\"spot\":{}", "\"tpu\":{}"), "uplicate"),
        (body(json!({"node": {"runtime_version": "other"}})), "two spellings"),
        (body(json!({"node": {"labels": {"version": 1.10}}})), "labels.version must be text"),
        (body(json!({"node": {"runtimeVersion": null}})), "name the runtime"),
        (body(json!({"provisioningModel": 9})), "does not know the value 9"),
        (body(json!({"name": "projects/p/locations/y/queuedResources/a"})), "several zones"),
        (json!({"tpu": {"nodeSpec": [entry("v4-8")]}}).to_string(), "--zone"),
        (json!({"tpu": {"nodeSpec": [entry("v4-8"), entry("v4-16")]}}).to_string(), "entries differ"),
        (qr("a", json!({})).to_string(), "manifest already"),
        (json!({"tpu": {"nodeSpec": [slices, slices]}}).to_string(), "slices of their own"),
        (body(json!({"entry": {"multisliceParams": {"nodeCount": null}}})), "multisliceParams.nodeCount is missing"),
        (good.replace("\"spot\"", "\"Spot\""), "would buy on-demand"),
        (good.replace("\"spot\":{}", "\"spot\":[],\"provisioningModel\":\"STANDARD\""), "would buy on-demand"),
        (good.replace('"', "'").replace("'spot':{}", "'spot': None"), "json.dumps"),
        (format!("{named}\n{named}"), "a is there twice"),
        (json!({"error": {"code": 403, "message": "Denied"}}).to_string(), "not a request: Denied"),
        (format!("[{good}, {{\"name\": \"second\"}}]"), "second: it describes no TPU"),
    ];
    for (input, why) in cases {
        assert_refused(&import(&[], input), why);
    }
    assert_refused(&import(&[], [0xc3, 0x28]), "not UTF-8");
    assert_refused(&run(&mut tpuq(&["import", "file", "/no/such/file"]), ""), "cannot read /no/such/file");
}
