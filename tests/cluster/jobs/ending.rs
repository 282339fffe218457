//! A set lasts as long as its Job.

use super::*;

#[test]
fn a_job_has_its_tpu_until_it_succeeds_or_fails_and_is_never_written() {
    let rig = rig_with_a_template();
    for (name, phase, ending) in [("good", "Succeeded", "Complete"), ("bad", "Failed", "Failed")] {
        rig.apply(&job(name, json!({})));
        let pod = rig.run_pod(name);
        let child = rig.get(QR, &format!("{name}-0-1")).unwrap();
        let addresses: Vec<_> = items(&child["status"]["nodes"][0]["internalIps"]).iter().map(text).collect();
        let given = ["worker-ips", "tpu-name", "zone", "project"].map(|key| annotation(&pod, key));
        assert_eq!(given, [&addresses.join(","), cloud_id(&child), ZONE, PROJECT]);
        assert_eq!(pod["spec"].get("schedulingGates"), None);
        assert_eq!(rig.get(SET, name).unwrap()["metadata"]["ownerReferences"][0]["kind"], "Job");

        rig.end_pod(&pod, phase);
        let ended = rig.until_job_is(name, ending);
        rig.until_given_back();
        assert!(items(&ended["metadata"]["managedFields"]).iter().all(|it| it["manager"] != "tpuq"));
    }
    assert_eq!(rig.cloud.changes("create").len(), 2);
}

#[test]
fn the_tpu_goes_however_the_job_is_deleted() {
    let rig = rig_with_a_template();
    for cascade in ["background", "foreground", "orphan"] {
        rig.apply(&job(cascade, json!({})));
        let pod = rig.run_pod(cascade);
        rig.kubectl(&["delete", "job", cascade, &format!("--cascade={cascade}"), "--wait=false"], "").ok();
        rig.until_given_back();
        if cascade == "orphan" {
            rig.until_evicted(&pod);
        } else {
            rig.until_gone("Pod", name(&pod));
        }
    }
    rig.apply(&job("brief", json!({"ttlSecondsAfterFinished": 0})));
    rig.end_pod(&rig.run_pod("brief"), "Succeeded");
    rig.until_gone("Job", "brief");
    rig.until_given_back();
}

#[test]
fn a_suspended_job_holds_nothing_and_resumes_on_a_new_tpu() {
    let rig = rig_with_a_template();
    rig.apply(&job("s", json!({"suspend": true})));
    rig.until_job_is("s", "Suspended");
    let suspend = |suspend: bool| rig.patch("Job", "s", json!({"spec": {"suspend": suspend}}));

    suspend(false);
    let first = rig.run_pod("s");
    assert_eq!(rig.cloud.changes("").len(), 1);
    suspend(true);
    rig.set_phase("Suspended");
    assert!(rig.cloud.requests().is_empty());
    suspend(false);
    assert_ne!(annotation(&rig.run_pod("s"), "tpu-name"), annotation(&first, "tpu-name"));
}

#[test]
fn what_happens_while_the_operator_is_away_is_made_up_for() {
    let mut rig = rig_with_a_template();
    let names = ["ended", "orphaned", "again"];
    for name in names {
        rig.apply(&job(name, json!({})));
    }
    let pods = names.map(|name| rig.run_pod(name));
    rig.kill();
    rig.end_pod(&pods[0], "Succeeded");
    rig.until_job_is("ended", "Complete");
    rig.kubectl(&["delete", "job", "orphaned", "again", "--cascade=orphan"], "").ok();
    let again = rig.apply(&job("again", json!({})));

    rig.start(&["--jobs"]);
    let pod = rig.run_pod("again");
    eventually("only the new Job's TPU to be left", || {
        rig.cloud.requests().iter().map(|request| text(&request["id"])).eq([annotation(&pod, "tpu-name")])
    });
    let sets = rig.list(SET);
    assert_eq!((sets.len(), &sets[0]["metadata"]["labels"]["tpuq.dev/job-uid"]), (1, &again["metadata"]["uid"]));
    rig.until_evicted(&pods[2]);
}

#[test]
fn an_operator_that_is_killed_again_and_again_buys_once_and_gives_back() {
    let mut rig = rig_with_a_template();
    rig.apply(&job("j", json!({})));
    let keep_killing_until = |rig: &mut Rig, holds: fn(&Rig) -> bool| {
        for lifetime in (1..40).map(|step| std::time::Duration::from_millis(step * 70)) {
            rig.start(&["--jobs"]);
            std::thread::sleep(lifetime);
            if holds(rig) {
                return;
            }
        }
    };
    keep_killing_until(&mut rig, |rig| !rig.pending_pods("j", true).is_empty());
    rig.end_pod(&rig.run_pod("j"), "Succeeded");
    keep_killing_until(&mut rig, |rig| rig.list(QR).is_empty());
    rig.until_given_back();
    assert_eq!(rig.cloud.changes("create").iter().filter(|create| create["status"] == 200).count(), 1);
}

#[test]
fn overlapping_jobs_with_long_names_each_publish_under_their_own() {
    let rig = rig_with_a_template();
    rig.apply(&template(json!({"publish": {"configMap": {"name": "x"}, "service": {"name": "x"}}})));
    let names = ["1", "2"].map(|run| format!("{}{run}", "n".repeat(62)));
    for name in &names {
        rig.apply(&job(name, json!({})));
    }
    for name in &names {
        let pod = rig.run_pod(name);
        rig.until("ConfigMap", name, "the Job's", |it| it["data"]["TPU_NAME"] == annotation(&pod, "tpu-name"));
        rig.until("Service", name, "there", |_| true);
    }
    assert_eq!(rig.cloud.requests().len(), 2);
}

#[test]
fn a_job_waits_behind_a_quota_for_the_one_before_it() {
    let rig = rig_with_a_template();
    let quota = rig.quota(16, json!({}));
    rig.apply(&job("first", json!({})));
    let pod = rig.run_pod("first");
    rig.apply(&job("second", json!({})));
    quota.until(16, 1);
    eventually("the metric", || rig.operator.as_ref().unwrap().metric("tpuq_gated_pods") == Some(1.0));
    rig.end_pod(&pod, "Succeeded");
    rig.run_pod("second");
}

#[test]
fn every_pod_of_a_large_job_is_evicted_when_it_is_orphaned() {
    let rig = rig_with_a_template();
    rig.apply(&job("many", json!({"parallelism": 70, "completions": 70})));
    eventually("every Pod to get the TPU", || rig.pending_pods("many", true).len() == 70);
    rig.kubectl(&["delete", "job", "many", "--cascade=orphan"], "").ok();
    eventually("every Pod to be evicted", || rig.pending_pods("many", true).is_empty());
}

#[test]
fn a_pod_that_is_stuck_on_a_lost_node_does_not_keep_the_tpu_of_a_failed_job() {
    let rig = rig_with_a_template();
    let pod_spec = json!({"terminationGracePeriodSeconds": 2});
    rig.apply(&job("j", json!({"parallelism": 2, "completions": 2, "template": {"spec": pod_spec}})));
    let (failing, stuck) = (rig.run_pod("j"), rig.run_pod("j"));
    // With no kubelet, nothing ends a Pod that has a node.
    let binding = json!({"metadata": {"name": name(&stuck)}, "target": {"name": "lost"}});
    call("POST", &format!("{}/binding", rig.path("Pod", name(&stuck))), "application/json", &binding).unwrap();
    rig.end_pod(&failing, "Failed");

    let failed = rig.until_job_is("j", "FailureTarget");
    rig.until_given_back();
    let since = time(&condition(&failed, "FailureTarget")["lastTransitionTime"]);
    assert!(time(&rig.cloud.changes("delete")[0]["time"]).duration_since(since).as_secs() >= 2, "no time to shut down");
    assert_eq!(condition(&rig.get("Job", "j").unwrap(), "Failed"), &Value::Null);
}
