//! `--config` and `--namespace`: several teams, or several installations, in one cluster.

use serde_json::json;

use crate::rig::*;

#[test]
fn a_namespace_gets_only_what_it_was_granted() {
    let mut rig = Rig::without_operator();
    let (account, reservation) =
        ("t@demo-project.iam.gserviceaccount.com", "projects/demo-project/locations/z/reservations/r");
    let config = file(
        json!({"grants": [
            {"namespaces": ["elsewhere"], "project": "theirs"},
            {"namespaces": ["t*"], "project": PROJECT, "nodeServiceAccounts": [account], "reservations": [reservation], "sharedProjects": ["host"]},
            {"namespaces": ["*"], "project": PROJECT},
        ]})
        .to_string(),
    );
    rig.start(&["--config", path(&config)]);
    let on = |project| json!({"serviceAccount": {"email": account}, "networkConfig": {"network": format!("projects/{project}/global/networks/n")}});
    let refused = [
        (json!({"project": "theirs"}), "may not use the project theirs"),
        (json!({}), "default service account"),
        (json!({"node": {"serviceAccount": {"email": "admin@demo-project.iam.gserviceaccount.com"}}}), "admin@"),
        (json!({"node": on("host"), "spot": null, "guaranteed": {"reserved": true}}), "reservations/-"),
        (json!({"node": on("theirs")}), "sharedProjects"),
    ];
    for (index, (changes, why)) in refused.into_iter().enumerate() {
        let blocked = rig.reach("Blocked", &format!("a{index}"), changes);
        assert_eq!(reason(&blocked), "NotAllowed");
        assert_contains(message(&blocked), why);
    }
    rig.reach("Ready", "granted", json!({"node": on("host"), "spot": null, "reservationName": reservation}));
    assert_eq!(rig.cloud.changes("create").len(), 1);

    // Without its grant, it is still tracked and cleaned up.
    let none = file("grants: []");
    rig.start(&["--config", path(&none)]);
    rig.cloud.preempt(text(&rig.cloud.requests()[0]["id"]));
    rig.until_phase("granted", "Preempted");
    rig.until_cloud_is_empty();
}

#[test]
fn a_grant_takes_the_reservations_that_gcloud_names() {
    let mut rig = Rig::without_operator();
    let hosted = format!("folders/12/locations/{ZONE}/reservations/-");
    let grant = json!({"namespaces": ["*"], "project": PROJECT, "reservations": ["speech", hosted]});
    let config = file(json!({"grants": [grant]}).to_string());
    rig.start(&["--config", path(&config)]);
    let from = |reservation: &str| json!({"spot": null, "reservationName": reservation});
    let own = |name: &str| format!("projects/{PROJECT}/locations/{ZONE}/reservations/{name}");
    rig.reach("Ready", "short", from(&own("speech")));
    rig.reach("Ready", "hosted", from(&hosted));
    assert_eq!(reason(&rig.reach("Blocked", "other", from(&own("vision")))), "NotAllowed");
}

#[test]
fn a_bad_config_stops_start_up_and_names_the_key() {
    let rig = Rig::without_operator();
    let cases = [
        ("grant: []", "grant"),
        ("grants: [{namespaces: [a], project: p, reservation: [r]}]", "reservation"),
        ("grants: [{namespaces: [a]}]", "project"),
        ("grants: [{namespaces: [], project: p}]", "grants[0].namespaces"),
        ("grants: [{namespaces: [a], project: p}, {namespaces: [a], project: My Project}]", "grants[1].project"),
        ("grants: [{namespaces: [a], project: p, impersonate: tpuq}]", "grants[0].impersonate"),
        ("grants: [{namespaces: [a], project: p, reservations: [reservations/speech]}]", "grants[0].reservations"),
        ("grants:\n- namespaces: speech\n  project: p", "namespaces"),
    ];
    for (content, key) in cases {
        assert_contains(&run(rig.operator_command().args(["--config", path(&file(content))]), "").failed(), key);
    }
}

#[test]
fn installations_that_split_a_fleet_leave_each_other_alone() {
    let rig = Rig::new();
    let (second, third) = (Namespace::new(), Namespace::new());
    let flags = ["--installation-id", "other", "--namespace", &second.name, "--namespace", &third.name];
    second.apply(&qr("a", json!({})));
    rig.reach("Ready", "a", json!({}));
    assert_eq!(second.get(QR, "a").unwrap()["status"], json!({"observedGeneration": -1}));

    let _other = Process::start(rig.operator_command().args(flags));
    third.apply(&qr("a", json!({})));
    second.until_phase("a", "Ready");
    third.until_phase("a", "Ready");
    rig.delete_and_wait(QR, "a");
    assert_eq!(rig.cloud.requests().len(), 2);
}
