//! Each mistake names its fix, and buys nothing.

use super::*;

#[test]
fn a_missing_template_label_gate_or_job_is_reported() {
    let rig = Rig::with(&["--jobs"]);
    rig.apply(&job("early", json!({})));
    assert_contains(&rig.warning("early", "TemplateMissing"), "named \"t\"");
    rig.apply(&job("unlabelled", json!({"template": {"metadata": null}})));
    assert_contains(&rig.warning("unlabelled", "TemplateMissing"), "tpuq.dev/template");
    assert!(rig.list(SET).is_empty());

    rig.apply(&template(json!({})));
    rig.run_pod("early");
    rig.apply(&job("ungated", json!({"template": {"spec": {"schedulingGates": null}}})));
    assert_contains(&rig.warning("ungated", "GateMissing"), "schedulingGates: [{name: tpuq.dev/tpu}]");
    let mut pod = job("", json!({}))["spec"]["template"].clone();
    json_patch::merge(&mut pod, &json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "bare"}}));
    rig.apply(&pod);
    assert_contains(&rig.warning("bare", "NoJob"), "Run it as a Job");
    assert_eq!((rig.list(SET).len(), rig.cloud.changes("").len()), (1, 1));
}

#[test]
fn a_set_that_only_has_the_jobs_name_is_left_alone() {
    let rig = rig_with_a_template();
    rig.apply(&set("s", json!({})));
    rig.set_phase("Ready");
    rig.apply(&job("s", json!({})));
    assert_contains(&rig.warning("s", "NameTaken"), "another name");
    rig.gated_pod("s");
    rig.kubectl(&["delete", "job/s"], "").ok();
    rig.cloud.await_polls(5);
    assert_eq!(rig.cloud.changes("").len(), 1);

    rig.apply(&job("s", json!({})));
    rig.gated_pod("s");
    rig.delete(SET, "s");
    rig.run_pod("s");
}

#[test]
fn a_set_that_has_stopped_or_is_refused_is_reported_on_the_job() {
    let rig = rig_with_a_template();
    rig.apply(&template(json!({"template": {"node": {"acceleratorType": UNOFFERED}}})));
    rig.apply(&job("typo", json!({})));
    assert_contains(&rig.warning("typo", "SetStopped"), UNOFFERED);

    // The way out that the warning names.
    rig.apply(&template(json!({})));
    rig.delete(SET, "typo");
    rig.run_pod("typo");

    rig.forbid("CREATE", "queuedresourcesets", "true");
    let probe = set("probe", json!({})).to_string();
    eventually("the policy", || {
        rig.kubectl(&["create", "--dry-run=server", "-f", "-"], &probe).stderr.contains("forbids")
    });
    rig.apply(&job("refused", json!({})));
    assert_contains(&rig.warning("refused", "CannotCreate"), "the platform team forbids this");
    rig.allow();
    rig.run_pod("refused");
}

#[test]
fn a_template_takes_what_a_set_does_but_for_what_the_job_decides() {
    let namespace = Namespace::new();
    let run = json!({"run": {"script": "true"}});
    for (fields, fix) in [
        (json!({"template": run}), "the Job's Pods do the work"),
        (json!({"template": run, "parameters": [{"A": "1"}]}), "the Job's Pods do the work"),
        (json!({"suspend": true}), "suspend the Job"),
        (json!({"deletionPolicy": "Retain"}), "leave its TPUs billing"),
        (json!({"template": {"spot": null}}), "choose a tier"),
    ] {
        assert_contains(&namespace.try_apply(&template(fields)).unwrap_err(), fix);
    }
    namespace.kubectl(&["apply", "--dry-run=server", "-f", repository("examples/jobs").to_str().unwrap()], "").ok();
}

#[test]
fn without_the_flag_jobs_are_left_alone() {
    let rig = Rig::new();
    rig.apply(&template(json!({})));
    rig.apply(&job("j", json!({})));
    rig.gated_pod("j");
    rig.reach("Ready", "a", json!({}));
    assert!(rig.list(SET).is_empty());
}

#[test]
fn a_job_buys_nothing_until_it_has_a_pod() {
    let rig = rig_with_a_template();
    rig.apply(&job("elsewhere", json!({"managedBy": "example.com/other"})));
    rig.apply(&job("refused", json!({"template": {"spec": {"serviceAccountName": "x", "priorityClassName": "none"}}})));
    rig.until_event("refused", "FailedCreate");
    rig.apply(&job("later", json!({})));
    rig.run_pod("later");
    assert_eq!(rig.list(SET).iter().map(name).collect::<Vec<_>>(), ["later"]);
}

#[test]
fn a_template_that_is_being_deleted_buys_nothing() {
    let rig = rig_with_a_template();
    rig.patch(TEMPLATE, "t", json!({"metadata": {"finalizers": ["example.com/hold"]}}));
    rig.delete(TEMPLATE, "t");
    rig.apply(&job("j", json!({})));
    rig.until_event("j", "TemplateMissing");
    rig.destroy(TEMPLATE, "t");
    assert_eq!(rig.list(SET), [Value::Null; 0]);
}

#[test]
fn a_job_that_gitops_would_make_again_without_end_is_refused_or_warned_of() {
    let rig = rig_with_a_template();
    let apply = |name: &str, metadata: Value| {
        let mut job = job(name, json!({"ttlSecondsAfterFinished": 60}));
        json_patch::merge(&mut job["metadata"], &metadata);
        rig.apply(&job);
    };
    apply("flux", json!({"labels": {"kustomize.toolkit.fluxcd.io/name": "tpus"}}));
    assert_contains(&rig.warning("flux", "MadeAgainByGitOps"), "Remove spec.ttlSecondsAfterFinished");
    assert!(rig.list(SET).is_empty());
    rig.patch("Job", "flux", json!({"spec": {"ttlSecondsAfterFinished": null}}));
    rig.run_pod("flux");

    apply("hook", json!({"annotations": {"argocd.argoproj.io/tracking-id": "x", "argocd.argoproj.io/hook": "Sync"}}));
    apply("argo", json!({"annotations": {"argocd.argoproj.io/tracking-id": "x"}}));
    rig.run_pod("hook");
    rig.run_pod("argo");
    assert_contains(&rig.warning("argo", "MadeAgainByGitOps"), "self-heal");
    assert!(rig.events("hook").iter().all(|event| event["reason"] != "MadeAgainByGitOps"));
}
