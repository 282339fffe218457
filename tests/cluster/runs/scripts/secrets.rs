//! Where the value of a Secret may be, and for how long.

use base64::{Engine, prelude::BASE64_STANDARD};

use super::*;

const TOKEN: &str = "hf_Zq8xWv3KpLm9TnB4cYd7";

fn token_variable() -> Value {
    json!([{"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "token", "key": "key"}}}])
}

fn has_token(value: &Value) -> bool {
    let text = value.to_string();
    text.contains(TOKEN) || text.contains(&BASE64_STANDARD.encode(TOKEN))
}

fn node_metadata(rig: &Rig, node: &str) -> Value {
    rig.cloud.api("GET", &format!("nodes/{node}"), json!({})).1["metadata"].take()
}

#[test]
fn a_secret_is_in_no_request_and_leaves_the_node_once_the_script_has_it() {
    let rig = with_pool(ONE_WORKER);
    rig.apply(&secret("token", TOKEN));
    let script = format!(r#"{WAIT}; echo "{{\"token\": \"$TOKEN\", \"length\": ${{#TOKEN}}}}" >$TPUQ_RESULT"#);
    let id = rig.request_of(&rig.launch("a", json!({"script": script, "env": token_variable()})));
    assert!(has_token(&rig.cloud.changes("patch")[0]));
    eventually("the Secret to be taken out", || !has_token(&node_metadata(&rig, &id)));
    assert!(!has_token(&json!(rig.cloud.changes("create"))));
    assert!(!has_token(&rig.cloud.api("GET", &format!("queuedResources/{id}"), json!({})).1));

    release(&rig, &id);
    let done = rig.run_phase("a", "Succeeded");
    assert_eq!(done["status"]["result"], json!({"token": "***", "length": TOKEN.len()}));
    assert!(!has_token(&json!([done, rig.list(QR), rig.list("Event"), rig.log()])));
}

#[test]
fn a_secret_that_an_ssh_brings_back_is_taken_out_again_and_starts_nothing() {
    let rig = with_pool(ONE_WORKER);
    rig.apply(&secret("token", TOKEN));
    let id = rig.request_of(&rig.launch("a", json!({"script": "echo ran >>~/runs", "env": token_variable()})));
    let done = rig.run_phase("a", "Succeeded");
    eventually("the Secret to be taken out", || !has_token(&node_metadata(&rig, &id)));

    // As gcloud's ssh does it: the metadata that it read earlier, with one more key.
    let mut earlier = rig.cloud.changes("patch")[0]["body"]["metadata"].take();
    assert!(has_token(&earlier));
    earlier["ssh-keys"] = "someone:key".into();
    let (status, reply) =
        rig.cloud.api("PATCH", &format!("nodes/{id}?updateMask=metadata"), json!({"metadata": earlier}));
    assert_eq!(status, 200, "{reply}");
    until("the key to stay without the Secret", || match node_metadata(&rig, &id) {
        shown if shown["ssh-keys"] == "someone:key" && !has_token(&shown) => Ok(()),
        shown => Err(shown["tpuq-run-assignment"].to_string()),
    });
    assert_eq!(fs::read_to_string(vm_of(&rig, &done).join("home/runs")).unwrap(), "ran\n");
}

#[test]
fn colours_do_not_hide_a_secret_from_the_mask_while_the_script_runs() {
    let run = json!({"script": "env | grep --color=always hf_\nsleep 600", "env": token_variable()});
    let (rig, name) = with_set(ONE_WORKER, &run);
    rig.apply(&secret("token", TOKEN));
    let vm = vm_of(&rig, &rig.until_attempt(&name, 1));
    let shown =
        until("output", || Some(logs(&rig, &["qrset/s"]).stdout).filter(|it| !it.is_empty()).ok_or_else(String::new));
    assert_eq!(shown, "TOKEN=***\n");
    assert!(fs::read_to_string(vm.join("tpuq/output.log")).unwrap().ends_with("\nTOKEN=***\n"));
}

#[test]
fn no_value_of_a_secret_reaches_status_an_event_or_the_log() {
    let rig = Rig::running_scripts();
    let (token, key) = (TOKEN, "wandb-81f2c6e0a9d34b57");
    let from = |name| json!({"name": name, "key": "key"});
    let read_key = "curl -sH Metadata-Flavor:Google http://$GCE_METADATA_HOST/computeMetadata/v1/instance/attributes/k";
    let mut changes = script(&format!("until [[ -e go ]]; do sleep 0.1; done; echo \"$TOKEN\"; {read_key}; exit 1"));
    changes["run"]["env"] = token_variable();
    changes["node"]["metadataFrom"] = json!([{"key": "k", "secretKeyRef": from("key")}]);
    rig.apply(&secret("key", key));
    assert_contains(
        message(&rig.reach("Blocked", "a", changes)),
        "The variable TOKEN needs the key key of the Secret token",
    );
    rig.apply(&secret("token", token));
    let running = rig.until_run("a", "Running");

    // The operator can now no longer know what to look for, so it is the agent that masks both.
    rig.apply(&secret("token", "rotated"));
    rig.apply(&secret("key", "rotated"));
    std::fs::write(rig.cloud.vm_directory(cloud_id(&running)).join("home/go"), "").unwrap();
    let failed = rig.until_phase("a", "RunFailed");
    assert_eq!(failed["status"]["run"]["logTail"], "***\n***");
    rig.until_event("a", "RunFailed");
    let shown = format!("{failed}{}{}", json!(rig.events("a")), rig.log());
    assert!(!shown.contains(token) && !shown.contains(key), "{shown}");
}
