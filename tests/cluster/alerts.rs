//! The chart's alert rules, under promtool, on series that a real operator is shown to export.

use std::{collections::BTreeSet, process::Command};

use serde_json::{Value, json};

use crate::{
    chart::{find, render},
    daily::run_on_pool,
    rig::*,
};

const RUNBOOK: &str = "https://git.example.com/tpuq/alerts.md";
const LEADER: (&str, &str) = ("tpuq_leader", "1+0x400");

/// Values are in promtool's notation, one for each minute.
struct Case {
    alert: &'static str,
    /// As the operator writes it, for objects in the namespace `team`.
    series: &'static str,
    /// The labels of the series that the alert has too.
    labels: &'static [&'static str],
    trouble: &'static str,
    /// The minutes just before and just after the trouble raises the alert.
    fires_between: (u32, u32),
    /// What must not raise it at any time.
    healthy: &'static str,
}

/// One object that gets a minute older each minute, against many that each last under ten minutes.
const fn of_age(alert: &'static str, series: &'static str, minutes: u32) -> Case {
    let (trouble, healthy) = ("0+60x400", "540+0x400");
    Case { alert, series, labels: &["namespace"], trouble, fires_between: (minutes - 1, minutes + 2), healthy }
}

/// A count that stays, against one that comes and goes.
const fn of_count(alert: &'static str, series: &'static str, labels: &'static [&'static str], minutes: u32) -> Case {
    let healthy = "1+0x3 stale _x30 1+0x3 stale _x30 1+0x3 stale";
    Case { alert, series, labels, trouble: "1+0x60", fires_between: (minutes - 1, minutes + 1), healthy }
}

const NO_CREDENTIALS: &str = r#"tpuq_problems{namespace="team",problem="Blocked",reason="NoCredentials"}"#;
const RUN_FAILED: &str = r#"tpuq_problems{namespace="team",problem="Blocked",reason="RunFailed"}"#;

#[rustfmt::skip]
const CASES: &[Case] = &[
    Case { trouble: "0+0x60", healthy: "1+0x9 0+0x2 1+0x400", ..of_count("TpuqNoLeader", LEADER.0, &[], 5) },
    of_age("TpuqReleaseStuck", r#"tpuq_oldest_age_seconds{namespace="team",state="Releasing"}"#, 185),
    of_age("TpuqIdle", r#"tpuq_oldest_age_seconds{namespace="team",state="Idle"}"#, 125),
    of_age("TpuqUnhealthy", r#"tpuq_oldest_age_seconds{namespace="team",state="Unhealthy"}"#, 15),
    // It begins at 23 hours, since promtool takes seconds for each day.
    Case { trouble: "82800+60x400", ..of_age("TpuqLongWait", r#"tpuq_oldest_age_seconds{namespace="team",state="Waiting"}"#, 65) },
    of_age("TpuqSetBelowReplicas", r#"tpuq_oldest_age_seconds{namespace="team",state="BelowReplicas"}"#, 185),
    of_age("TpuqRolloutStuck", r#"tpuq_oldest_age_seconds{namespace="team",state="Updating"}"#, 375),
    of_count("TpuqRolloutStuck", r#"tpuq_problems{namespace="team",problem="Blocked",reason="UpdateFailed"}"#, &["namespace"], 15),
    of_count("TpuqOnDemandFallback", r#"tpuq_namespace_fallback_replicas{namespace="team"}"#, &["namespace"], 30),
    of_count("TpuqBlocked", NO_CREDENTIALS, &["namespace", "reason"], 30),
    of_count("TpuqRunSilent", r#"tpuq_problems{namespace="team",problem="Silent",reason="AgentSilent"}"#, &["namespace"], 5),
    of_age("TpuqRunQuiet", r#"tpuq_oldest_age_seconds{namespace="team",state="Quiet"}"#, 30),
    of_count("TpuqBucketUnusable", r#"tpuq_problems{namespace="team",problem="BucketUnusable",reason="BucketForbidden"}"#, &["namespace", "reason"], 30),
    of_count("TpuqNotSynced", r#"tpuq_problems{namespace="team",problem="NotSynced",reason="NoCredentials"}"#, &["namespace"], 10),
    of_count("TpuqOrphans", r#"tpuq_orphaned_requests{project="demo-project",zone="us-east5-b",state="live"}"#, &["project", "zone", "state"], 30),
    Case {
        labels: &["project", "zone"],
        healthy: "15+0x400",
        ..of_age("TpuqZoneUnreadable", r#"tpuq_zone_read_age_seconds{project="demo-project",zone="us-east5-b"}"#, 10)
    },
    Case {
        trouble: "0+1x60",
        healthy: "0 5+0x400",
        ..of_count("TpuqReconcileErrors", r#"tpuq_reconcile_errors_total{kind="Run"}"#, &["kind"], 21)
    },
];

/// What the chart installs, as the release `tpuq` in the namespace `system`.
fn rules() -> Value {
    find(&render(&json!({"alerts": {"enabled": true, "runbookUrl": RUNBOOK}})), "PrometheusRule")["spec"].clone()
}

/// The series as Prometheus stores it from an operator in this namespace, under the chart's `honorLabels`.
fn scraped(series: &str, values: &str, operators_namespace: &str) -> Value {
    let (name, own) = series.trim_end_matches('}').split_once('{').unwrap_or((series, ""));
    let namespace =
        if own.contains("namespace=") { String::new() } else { format!("namespace={operators_namespace:?},") };
    let series = format!(r#"{name}{{job="tpuq",instance="{operators_namespace}:8080",{namespace}{own}}}"#);
    json!({"series": series, "values": values})
}

/// Checks that until this minute, no alert but this one has fired.
fn only_fires(alert: &str, minute: u32) -> Value {
    let others = format!(r#"count_over_time(ALERTS{{alertstate="firing",alertname!="{alert}"}}[{minute}m])"#);
    json!([{"expr": others, "eval_time": format!("{minute}m"), "exp_samples": []}])
}

fn assert_promtool_passes(rules: &Value, tests: &[Value]) {
    let rules = file(rules.to_string());
    let tests = file(json!({"rule_files": [path(&rules)], "evaluation_interval": "1m", "tests": tests}).to_string());
    run(Command::new("promtool").args(["test", "rules", path(&tests)]), "").ok();
}

impl Case {
    fn input(&self, values: &str, operators_namespace: &str) -> Vec<Value> {
        let mut input = vec![scraped(self.series, values, operators_namespace)];
        if self.series != LEADER.0 {
            input.push(scraped(LEADER.0, LEADER.1, operators_namespace));
        }
        input
    }

    fn expected_alert(&self, rules: &Value) -> Value {
        let rule = items(&rules["groups"][0]["rules"]).iter().find(|rule| rule["alert"] == self.alert).unwrap();
        let (mut labels, mut summary) = (rule["labels"].clone(), text(&rule["annotations"]["summary"]).to_owned());
        for label in self.labels {
            let value = self.series.split_once(&format!("{label}=\"")).unwrap().1.split('"').next().unwrap();
            labels[label] = value.into();
            summary = summary.replace(&format!("{{{{ $labels.{label} }}}}"), value);
        }
        let link = format!("{RUNBOOK}#{}", self.alert.to_lowercase());
        json!({"exp_labels": labels, "exp_annotations": {"summary": summary, "runbook_url": link}})
    }

    fn test_of_trouble(&self, rules: &Value) -> Value {
        let at =
            |minute, alerts| json!({"eval_time": format!("{minute}m"), "alertname": self.alert, "exp_alerts": alerts});
        let (before, after) = self.fires_between;
        let mut test =
            json!({"name": self.series, "interval": "1m", "input_series": self.input(self.trouble, "system")});
        test["alert_rule_test"] = json!([at(before, vec![]), at(after, vec![self.expected_alert(rules)])]);
        test["promql_expr_test"] = only_fires(self.alert, after.max(45));
        test
    }
}

#[test]
fn each_alert_fires_for_its_trouble_and_for_nothing_else() {
    let rules = rules();
    let mut tests: Vec<_> = CASES.iter().map(|case| case.test_of_trouble(&rules)).collect();
    // All at once: health in this installation, and trouble in another that has the same job.
    let healthy = CASES.iter().map(|case| scraped(case.series, case.healthy, "system"));
    let elsewhere = CASES.iter().map(|case| scraped(case.series, case.trouble, "another"));
    let input: Vec<_> = healthy.chain(elsewhere).collect();
    tests.push(
        json!({"name": "healthy", "interval": "1m", "input_series": input, "promql_expr_test": only_fires("", 400)}),
    );
    assert_promtool_passes(&rules, &tests);
}

#[test]
fn a_failed_script_raises_no_alert_and_no_reason_hides_another() {
    let (rules, blocked) = (rules(), CASES.iter().find(|case| case.series == NO_CREDENTIALS).unwrap());
    let missing_pool =
        Case { series: r#"tpuq_problems{namespace="other",problem="Blocked",reason="PoolMissing"}"#, ..*blocked };
    let mut input = blocked.input("_x100 1+0x60", "system");
    input.extend([scraped(RUN_FAILED, "1+0x200", "system"), scraped(missing_pool.series, "_x50 1+0x150", "system")]);
    let at = |minute: &str, cases: &[&Case]| {
        let alerts: Vec<_> = cases.iter().map(|case| case.expected_alert(&rules)).collect();
        json!({"eval_time": minute, "alertname": "TpuqBlocked", "exp_alerts": alerts})
    };
    let checks = [at("45m", &[]), at("90m", &[&missing_pool]), at("140m", &[&missing_pool, blocked])];
    assert_promtool_passes(&rules, &[json!({"interval": "1m", "input_series": input, "alert_rule_test": checks})]);
}

#[test]
fn each_alert_has_a_case_and_a_section_of_the_manual() {
    let (rules, page) = (rules(), std::fs::read_to_string(repository("docs/alerts.md")).unwrap());
    let alerts: BTreeSet<_> = items(&rules["groups"][0]["rules"]).iter().map(|rule| text(&rule["alert"])).collect();
    assert_eq!(alerts, CASES.iter().map(|case| case.alert).collect());
    assert_eq!(alerts, page.lines().filter_map(|line| line.strip_prefix("## ")).collect());

    let by_default = render(&json!({"alerts": {"enabled": true}}));
    for rule in items(&find(&by_default, "PrometheusRule")["spec"]["groups"][0]["rules"]) {
        let anchor = text(&rule["alert"]).to_lowercase();
        assert_eq!(rule["annotations"]["runbook_url"], format!("docs/alerts.md#{anchor}"));
    }
}

#[test]
fn a_real_operator_exports_every_series_of_the_cases() {
    let rig = Rig::with(&["--listen", "127.0.0.1:0"]);
    let operator = rig.operator.as_ref().unwrap();
    let value = |series: &str| operator.metric(&series.replace("\"team\"", &format!("{:?}", rig.name)));
    let until_shown = |series: &str| eventually(series, || value(series) > Some(0.0));
    rig.forbid("UPDATE", "runs/status", "object.metadata.name.startsWith('frozen') && object.status.message != 'set'");
    rig.cloud.set(json!({"reports": {"seconds": 0}, "zones": {"full": {"capacityChips": 0}}}));
    rig.cloud.set(json!({"zones": {"nospot": {"spotCapacityChips": 0}}}));
    make_sets_go_wrong(&rig);
    until_shown(RUN_FAILED);

    rig.reach("Ready", "retained", json!({"deletionPolicy": "Retain"}));
    rig.delete_and_wait(QR, "retained");
    rig.cloud.set_node(cloud_id(&rig.reach("Ready", "unhealthy", json!({}))), json!({"health": "TIMEOUT"}));
    rig.reach("Ready", "undeletable", json!({}));
    rig.cloud.fault("queuedResources.delete", None, json!("resistDelete"));
    rig.delete(QR, "undeletable");
    freeze_runs(&rig);
    let needs_an_outage = |case: &&Case| case.series.contains("NoCredentials");
    CASES.iter().filter(|case| !needs_an_outage(case)).for_each(|case| until_shown(case.series));

    rig.cloud.set(json!({"tokens": []}));
    rig.apply(&qr("blocked", json!({})));
    CASES.iter().filter(needs_an_outage).for_each(|case| until_shown(case.series));

    rig.cloud.set(json!({"tokens": null}));
    rig.cloud.clear_faults();
    rig.allow();
    let mended = CASES.iter().filter(|case| needs_an_outage(case) || case.alert == "TpuqReleaseStuck");
    mended.for_each(|case| eventually("the series to go", || value(case.series).is_none()));
}

fn make_sets_go_wrong(rig: &Rig) {
    let surging = |name, template| set(name, json!({"updateStrategy": {"type": "Surge"}, "template": template}));
    for name in ["failed", "slow"] {
        rig.apply(&surging(name, json!({})));
        rig.until(SET, name, "Ready", |it| it["status"]["phase"] == "Ready");
    }
    rig.cloud.fault("queuedResources.create", Some(1), json!({"error": {"code": 3, "message": "no such image"}}));
    rig.apply(&surging("failed", json!({"zone": "elsewhere"})));
    rig.until(SET, "failed", "stalled", |it| condition(it, "Stalled")["reason"] == "UpdateFailed");
    rig.apply(&surging("slow", json!({"zone": "full"})));

    let falls_back = json!({"timeout": "0s", "onTimeout": "FallBackToOnDemand"});
    let fails = json!({"script": "train", "env": [{"name": "EMULATED_EXIT_CODE", "value": "1"}]});
    rig.apply(&set("waiting", json!({"template": {"zone": "full"}})));
    rig.apply(&set("fallback", json!({"wait": falls_back, "template": {"zone": "nospot"}})));
    rig.apply(&set("idle", json!({"pool": {"minReplicas": 1}})));
    rig.apply(&set("sweep", json!({"template": {"run": fails}})));
}

/// These conditions take minutes to come, so the test writes them, and a policy keeps the operator from correcting them.
fn freeze_runs(rig: &Rig) {
    rig.apply(&run_on_pool("frozen", json!({"pool": "missing"})));
    let probe = ["patch", "run/frozen", "--subresource=status", "--dry-run=server", "--type=merge", "-p"];
    let probe = [&probe[..], &[r#"{"status":{"message":"x"}}"#]].concat();
    eventually("the policy to apply", || rig.kubectl(&probe, "").stderr.contains("platform team"));
    for (name, kind, status, reason) in [
        ("frozen-quiet", "Quiet", "True", "NoOutput"),
        ("frozen-silent", "Quiet", "True", "AgentSilent"),
        ("frozen-bucket", "BucketUsable", "False", "BucketForbidden"),
    ] {
        rig.apply(&run_on_pool(name, json!({"pool": "missing"})));
        let condition =
            json!({"type": kind, "status": status, "reason": reason, "message": "", "lastTransitionTime": from_now(0)});
        rig.patch(RUN, &format!("{name}/status"), json!({"status": {"message": "set", "conditions": [condition]}}));
    }
}
