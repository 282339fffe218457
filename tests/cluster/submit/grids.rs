//! `--grid`, and the table of its results.

use super::*;

#[test]
fn a_grid_runs_each_combination_and_its_results_can_be_sorted_and_exported() {
    let desk = Desk::new();
    let pool = json!({"pool": {"setup": "sleep 2"}, "template": {"node": {"acceleratorType": "v6e-8"}}});
    desk.rig.apply(&set("lab", pool));
    desk.write(
        "train.sh",
        r#"sleep 1; [[ $LR$NOTE != 10a,b ]] && echo "{\"loss\": $LR, \"note\": \"$NOTE\"}" >$TPUQ_RESULT"#,
    );
    let line = r#"submit --pool lab --name lr --grid LR=10,-2 --grid 'NOTE==1+1,"a,b"' -- bash train.sh"#;
    let ran = desk.run(line);
    assert_eq!(ran.code, Some(4), "{}", ran.stderr);
    assert_contains(&ran.stdout, "3 of 4 succeeded, 1 failed");
    assert_contains(&ran.stdout, "Chip-time: ");
    assert_eq!((desk.rig.cloud.bought(), desk.objects("code/").len()), (1, 1));

    let csv = desk.run("status sweep/lr -o csv --sort loss").ok();
    let rows: Vec<Vec<_>> = csv.lines().map(|line| line.splitn(11, ',').collect()).collect();
    let shown: Vec<_> = rows.iter().map(|row| [row[0], row[2], row[10]].join(" ")).collect();
    let wanted = [
        "replica phase LR,NOTE,result.loss,result.note",
        "2 Succeeded -2,'=1+1,-2,'=1+1",
        r#"3 Succeeded -2,"a,b",-2,"a,b""#,
        "0 Succeeded 10,'=1+1,10,'=1+1",
        r#"1 Failed 10,"a,b",,"#,
    ];
    assert_eq!(shown, wanted);
    assert!(rows[1..].iter().all(|row| row[8].parse::<u32>().unwrap() >= 1), "{csv}");
    assert_contains(&desk.run("status sweep/lr --sort los").failed(), "or: loss, note");

    let report: Value = serde_json::from_str(&desk.run("status sweep/lr -o json --sort -loss").ok()).unwrap();
    assert_eq!(report["runs"][0]["replica"], 0);
    let seconds = |what: &str| report["chipSeconds"][what].as_i64().unwrap() / 8;
    assert!(
        seconds("setup") >= 2 && seconds("useful") >= 3 && seconds("failed") >= 1 && seconds("lost") == 0,
        "{report}"
    );
    let held = jiff::Timestamp::now().duration_since(time(&desk.rig.list(QR)[0]["status"]["activeTime"])).as_secs();
    // Each part of each Run is rounded.
    assert!(["setup", "useful", "failed", "idle"].map(seconds).iter().sum::<i64>() <= held + 12, "{held} s: {report}");

    assert_contains(&desk.run(line).failed(), "kubectl delete runs -l tpuq.dev/sweep=lr");
    assert_eq!(desk.rig.list(RUN).len(), 4);

    let failed = desk.rig.list(RUN).into_iter().find(|run| run["status"]["phase"] == "Failed").unwrap();
    desk.rig.delete_and_wait(RUN, text(&failed["metadata"]["name"]));
    assert_contains(&desk.run("status sweep/lr").ok(), "3 of 4 succeeded, 1 missing");
    assert_contains(&desk.run("wait sweep/lr --timeout 0.2s").failed(), "4 Runs");
}
