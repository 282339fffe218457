//! The file `$TPUQ_RESULT`.

use super::*;

#[test]
fn the_result_is_that_of_worker_0() {
    let rig = with_pool(FOUR_WORKERS);
    rig.apply(&pool_run("a", json!({"script": r#"echo "{\"worker\": $TPUQ_WORKER, \"loss\": 0.5}" >$TPUQ_RESULT"#})));
    assert_eq!(rig.run_phase("a", "Succeeded")["status"]["result"], json!({"worker": 0, "loss": 0.5}));
}

#[test]
fn a_result_that_is_no_small_json_object_is_explained_and_the_success_stands() {
    let rig = with_pool(ONE_WORKER);
    for (name, command, cause) in [
        ("text", "echo loss=0.5", "is not JSON"),
        ("list", "echo [0.5]", "is not a JSON object"),
        ("diverged", r#"echo '{"loss": NaN}'"#, "has no NaN"),
        ("large", r#"printf '{"a": "%03000d"}' 0"#, "is larger than 2048 bytes"),
    ] {
        rig.apply(&pool_run(name, json!({"script": format!("{command} >$TPUQ_RESULT")})));
        let done = rig.run_phase(name, "Succeeded");
        assert_eq!(done["status"].get("result"), None);
        assert_contains(message(&done), cause);
        rig.until_event(name, "BadResult");
    }
}
