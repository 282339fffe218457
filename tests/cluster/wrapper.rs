//! The wrapper that runs a script on each worker, as real processes under the emulator and with no operator.

use std::{env, fs, os::unix::fs::symlink, path::PathBuf};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::rig::*;

const WRAPPER: &str = include_str!("../../src/cloud/run/wrapper.sh");
/// All that the VMs have here: bash, curl and some of coreutils.
const PROGRAMS: &str =
    "bash curl base64 cat chmod cut date env fold head mkdir mv printenv rm sleep sort stat sync tail tr truncate yes";
const TOKEN: &str = "hf_Zq8xWv3KpLm9TnB4cYd7";

/// An emulator with one request, `a`, which runs a script.
struct Run {
    cloud: Cloud,
    _programs: TempDir,
}

impl Run {
    fn start(script: &str) -> Self {
        Self::start_with(script, &[], json!({}), json!({}))
    }

    /// Variables whose names start with `SECRET` come from Secrets. `changes` patches the request.
    fn start_with(script: &str, variables: &[(&str, &str)], changes: Value, settings: Value) -> Self {
        let programs = TempDir::new().unwrap();
        let path = env::var_os("PATH").unwrap();
        for name in PROGRAMS.split(' ') {
            let found = env::split_paths(&path).map(|directory| directory.join(name)).find(|file| file.exists());
            symlink(found.unwrap(), programs.path().join(name)).unwrap();
        }
        let cloud = Cloud::running_scripts_with_path(programs.path());
        cloud.set(settings);

        let lines: Vec<_> =
            variables.iter().map(|(name, it)| format!("{name}={}", BASE64_STANDARD.encode(it))).collect();
        let secrets: Vec<_> = variables.iter().map(|(name, _)| *name).filter(|it| it.starts_with("SECRET")).collect();
        let mut metadata = json!({
            "startup-script": WRAPPER,
            "tpuq-run-script": script,
            "tpuq-run-env": lines.join("\n"),
            "tpuq-run-slices": changes["entry"]["multisliceParams"]["nodeCount"].as_u64().unwrap_or(1).to_string(),
        });
        if !secrets.is_empty() {
            metadata["tpuq-run-secrets"] = secrets.join(" ").into();
        }
        let mut request = changes;
        request["node"]["metadata"] = metadata;
        request["node"].as_object_mut().unwrap().entry("acceleratorType").or_insert("v6e-8".into());
        assert_eq!(cloud.create("a", request).0, 200);
        Self { cloud, _programs: programs }
    }

    fn file(&self, path: &str) -> PathBuf {
        self.cloud.vm_directory("a").join(path)
    }

    fn read(&self, path: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.file(path)).unwrap_or_default()).into()
    }

    /// Lets a script go past `until [[ -e go ]]`.
    fn release(&self) {
        fs::write(self.file("home/go"), "").unwrap();
    }

    fn reset(&self) {
        assert_eq!(self.cloud.api("POST", "queuedResources/a:reset", json!({})).0, 200);
    }

    #[track_caller]
    fn until_reports(&self, node: &str, what: &str, holds: impl Fn(&[Value]) -> bool) -> Vec<Value> {
        until(what, || match self.cloud.reports(node) {
            reports if holds(&reports) => Ok(reports),
            reports => Err(format!("{reports:?}\n{}{}", self.read("startup.log"), self.read("tpuq/wrapper.log"))),
        })
    }

    #[track_caller]
    fn until_report(&self, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        self.until_reports("a", what, |reports| reports.first().is_some_and(&holds)).remove(0)
    }

    #[track_caller]
    fn until_output(&self, text: &str) -> Value {
        self.until_report(text, |report| tail(report).contains(text))
    }

    #[track_caller]
    fn until_exit(&self) -> Value {
        self.until_report("the exit", has_exited)
    }

    #[track_caller]
    fn until_logged(&self, text: &str) {
        eventually(text, || self.read("startup.log").contains(text));
    }
}

const WAIT: &str = "until [[ -e go ]]; do sleep 0.1; done";

fn has_exited(report: &Value) -> bool {
    report.get("exitCode").is_some()
}

fn tail_bytes(report: &Value) -> Vec<u8> {
    BASE64_STANDARD.decode(text(&report["tail"])).unwrap()
}

fn tail(report: &Value) -> String {
    String::from_utf8_lossy(&tail_bytes(report)).into()
}

fn keys(report: &Value) -> Vec<&str> {
    let mut keys: Vec<_> = report.as_object().unwrap().keys().map(String::as_str).collect();
    keys.sort_unstable();
    keys
}

#[test]
fn it_reports_while_the_script_runs_and_when_it_ends() {
    let run = Run::start(&format!("echo out; echo err >&2; {WAIT}; echo \"$TPUQ_SLICE $TPUQ_WORKER $HOME\""));
    let running = run.until_output("out\nerr\n");
    assert_eq!(keys(&running), ["startTime", "tail", "time", "worker"]);
    run.until_report("a later report", |report| report["time"].as_i64() > running["time"].as_i64());
    run.until_logged("out\nerr\n");

    run.release();
    let ended = run.until_exit();
    assert_eq!(keys(&ended), ["endTime", "exitCode", "startTime", "tail", "time", "worker"]);
    assert_eq!((&ended["exitCode"], &ended["startTime"]), (&json!(0), &running["startTime"]));
    assert!((jiff::Timestamp::now().as_second() - ended["endTime"].as_i64().unwrap()).abs() < 60);
    assert_eq!(tail(&ended), format!("out\nerr\n0 0 {}\n", run.file("home").display()));
    assert_eq!(run.read("tpuq/wrapper.log"), "");
}

#[test]
fn the_exit_code_is_the_scripts_however_it_ends() {
    let cases = [
        ("false | true\necho unreachable", 1),
        ("#!/usr/bin/env bash\nfalse\nexit 5", 5),
        ("#!/no/such/interpreter", 127),
        ("kill -KILL $$", 137),
        ("trap 'kill 0' EXIT", 143),
    ];
    for (run, script, code) in cases.map(|(script, code)| (Run::start(script), script, code)) {
        assert_eq!(run.until_exit()["exitCode"], code, "{script}");
    }
}

#[test]
fn one_worker_of_a_multislice_fails_while_the_others_hang() {
    let script = "echo \"$TPUQ_SLICE/$TPUQ_WORKER\"; [[ $TPUQ_SLICE/$TPUQ_WORKER != 1/1 ]] || exit 9; sleep 600";
    let changes = json!({"entry": {"multisliceParams": {"nodeCount": 2}}, "node": {"acceleratorType": "v4-16"}});
    let run = Run::start_with(script, &[], changes, json!({}));
    run.until_reports("a-1", "the failure", |reports| reports.iter().any(has_exited));
    let seen = ["a-0", "a-1"].map(|node| {
        let reports = run.until_reports(node, "output", |all| all.len() == 2 && all.iter().all(|it| it["tail"] != ""));
        reports.iter().map(|it| json!([it["worker"], tail(it), it["exitCode"]])).collect::<Value>()
    });
    assert_eq!(seen[0], json!([[0, "0/0\n", null], [1, "0/1\n", null]]));
    assert_eq!(seen[1], json!([[0, "1/0\n", null], [1, "1/1\n", 9]]));
}

#[test]
fn variables_stay_text_and_do_not_affect_the_wrapper() {
    let variables = [
        ("QUOTES", r#"it's "so" \n \ * = & %s"#),
        ("COMMANDS", "$(echo x >ran) `echo x >ran`; ${HOME}"),
        ("LINES_OF_TEXT", " one\n\ttwo\r\n\n\n"),
        ("ALPHABETS", "λ 学习率 скорость 🚀"),
        ("EMPTY", ""),
        ("PATH", "/nowhere"),
        ("IFS", "aeiou0123"),
        ("BASH_ENV", "/nonexistent"),
        ("TPUQ_RUN_DIR", "/nonexistent"),
        ("GCE_METADATA_HOST", "127.0.0.1:9"),
        ("worker", "7"),
        ("OUTPUT", "results"),
    ];
    // bash resets IFS when it starts, so the script reads what it was started with.
    let script = "mapfile -d '' all </proc/$$/environ; printf '%s\\0' \"${all[@]}\" >seen";
    let run = Run::start_with(script, &variables, json!({}), json!({}));
    let ended = run.until_exit();
    assert_eq!((&ended["exitCode"], &ended["worker"]), (&json!(0), &json!(0)));
    let seen = run.read("home/seen");
    for (name, value) in variables {
        assert!(seen.split('\0').any(|entry| entry == format!("{name}={value}")), "{name} in {seen:?}");
    }
    assert!(!run.file("home/ran").exists());
}

#[test]
fn a_reboot_repeats_an_unfinished_run_and_reports_a_finished_one_again() {
    let run = Run::start(&format!("echo boot >>boots; tr '\\n' + <boots; {WAIT}; exit 4"));
    run.until_output("boot+");
    run.reset();
    assert!(!has_exited(&run.until_output("boot+boot+")));
    run.release();
    let mut ended = run.until_exit();

    run.cloud.write_report("a", 0, "{}");
    run.reset();
    let mut again = run.until_exit();
    ended["time"].take();
    again["time"].take();
    assert_eq!(again, ended);
    assert_eq!(run.read("home/boots"), "boot\nboot\n");
}

#[test]
fn an_exit_that_a_shutdown_causes_is_not_reported_and_the_run_is_repeated() {
    // As in a shutdown, the script gets SIGTERM a second before the wrapper, and it exits with 0.
    let script = "[[ ! -e stopped ]] || exit 6
        trap 'exit 0' TERM
        (while kill -0 $$; do sleep 0.05; done; sleep 1; kill -TERM $PPID; echo >stopped) &
        kill -TERM $$";
    let run = Run::start(script);
    eventually("the shutdown", || run.file("home/stopped").exists());
    assert!(!run.cloud.reports("a").iter().any(has_exited));
    run.reset();
    assert_eq!(run.until_exit()["exitCode"], 6);
}

#[test]
fn an_exit_after_a_notice_of_preemption_is_held_back() {
    let run = Run::start(&format!("echo started; {WAIT}"));
    run.until_output("started");
    run.cloud.set_node("a", json!({"state": "PREEMPTED"}));
    run.release();
    run.until_logged("seems to be shutting down");
    assert!(!has_exited(&run.cloud.reports("a")[0]));
    run.cloud.set_node("a", json!({}));
    assert_eq!(run.until_exit()["exitCode"], 0);
}

#[test]
fn a_script_that_a_preemption_kills_reports_no_exit() {
    let run = Run::start("echo started; sleep 600");
    run.until_output("started");
    run.cloud.kill_vms("a", 3600.0);
    eventually("the VM to be down", || run.cloud.first_vm("a")["metadataHost"].is_null());
    assert!(!has_exited(&run.cloud.reports("a")[0]));
    assert!(!run.file("tpuq/result").exists());
}

#[test]
fn the_script_runs_while_guest_attributes_are_off_refused_or_slow_and_the_result_is_sent_once_they_work() {
    let obstacles = [json!({"attributesDisabled": true}), json!({"queriesPerMinute": 0}), json!({"delaySeconds": 60})];
    for run in obstacles.map(|guest| Run::start_with("exit 3", &[], json!({}), json!({"guest": guest}))) {
        run.until_logged("cannot report the result");
        // Back to the documented limits.
        run.cloud.set(json!({"guest": null}));
        assert_eq!(run.until_exit()["exitCode"], 3);
    }
}

#[test]
fn gigabytes_of_output_do_not_stay_on_the_disk() {
    let run = Run::start(&format!("yes flood | head -c 2G || true; echo >flooded; {WAIT}; echo the end"));
    let size = |path| fs::metadata(run.file(path)).unwrap().len();
    eventually("the flood to end", || run.file("home/flooded").exists());
    eventually("the output to be cut", || size("tpuq/output.log") <= 64 << 20);
    run.release();
    let ended = run.until_exit();
    assert!(tail(&ended).ends_with("the end\n") && tail(&ended).contains("flood\n"));
    assert_eq!(tail_bytes(&ended).len(), 2048);
    assert!(size("tpuq/output.log.1") <= 8 << 20 && size("startup.log") < 8 << 20);
}

#[test]
fn binary_output_and_a_line_without_end_break_neither_the_report_nor_the_log() {
    let script = format!(
        r"for step in 1 2 3 4 5 6; do head -c 200000 /dev/zero | tr '\0' '#'; printf $step; sleep 1.1; done
        {WAIT}; printf '\r100%%\0\377\376\033'"
    );
    let run = Run::start(&script);
    run.until_output("#6");
    run.release();
    assert!(tail_bytes(&run.until_exit()).ends_with(b"#6\r100%\xff\xfe\x1b"));
    run.until_logged("the script exited with 0");
    assert!(run.read("startup.log").lines().all(|line| line.len() <= 2000));
}

#[test]
fn a_daemon_does_not_delay_the_result_and_its_output_is_still_bounded() {
    let run = Run::start(&format!("({WAIT}; head -c 100M /dev/zero; echo >flooded; sleep 600) &"));
    assert_eq!(run.until_exit()["exitCode"], 0);
    run.release();
    eventually("the daemon to write", || run.file("home/flooded").exists());
    eventually("the output to be cut", || fs::metadata(run.file("tpuq/output.log")).unwrap().len() <= 64 << 20);
}

#[test]
fn secrets_are_masked_in_the_report_and_the_start_up_log() {
    let longer = format!("{TOKEN}-and-Kx7more");
    let variables = [
        ("SECRET_TOKEN", TOKEN),
        ("SECRET_LONGER", &longer),
        ("SECRET_GLOB", "p*[a-z]?&\\w\"d\n"),
        ("SECRET_KEY", "{\n  first-line-Qw3\n  second-line-Er5\n}\n"),
        ("SECRET_EMPTY", ""),
        ("PLAIN", "visible"),
    ];
    let script = r#"echo "$PLAIN $SECRET_TOKEN $SECRET_LONGER" "$(printenv SECRET_GLOB)"
        printenv SECRET_KEY
        printenv SECRET_KEY | while read -r line; do echo "> $line"; done"#;
    let run = Run::start_with(script, &variables, json!({}), json!({}));
    let expected = "visible *** *** ***\n***\n\n> {\n> ***\n> ***\n> }\n> \n";
    assert_eq!(tail(&run.until_exit()), expected);
    run.until_logged("visible *** *** ***");
    assert!(!run.read("startup.log").contains("-line-"));
}

#[test]
fn a_secret_is_masked_when_bash_requotes_it_or_one_of_its_strings_is_printed() {
    let variables = [("SECRET_QUOTED", "Tr0ub4dor'horse-staple"), ("SECRET_JSON", r#"{"key": "sk-0123456789abcdef"}"#)];
    let script = r#"echo "$SECRET_JSON" | cut -d '"' -f 4; set -x; : "$SECRET_QUOTED""#;
    let run = Run::start_with(script, &variables, json!({}), json!({}));
    assert_eq!(tail(&run.until_exit()), "***\n+ : '***'\\''***'\n");
}

#[test]
fn secrets_that_overlap_or_are_escaped_are_masked_whole() {
    let variables = [
        ("SECRET_LEFT", "Kx7-shared"),
        ("SECRET_RIGHT", "shared-Qw3"),
        ("SECRET_REPEATS", "xyxy"),
        ("SECRET_LONG", "a-longer-secret-that-ends-in-user"),
        ("SECRET_URL", "user:hunter2@db"),
        ("SECRET_ODD", "p@s\"s\\/é"),
    ];
    let script = r#"echo Kx7-shared-Qw3 xyxyxy 'p%40s%22s%5C%2F%C3%A9' 'p@s\"s\\/é'; printf %s "$SECRET_LONG:hunter""#;
    let run = Run::start_with(script, &variables, json!({}), json!({}));
    assert_eq!(tail(&run.until_exit()), "*** *** *** ***\n***");
}

#[test]
fn no_part_of_a_secret_shows_where_output_is_cut_or_unfinished() {
    let long: String = (0..1000).map(|number| format!("k{number}")).collect::<Vec<_>>().concat();
    let cases = [
        // The last 2048 bytes begin inside the secret.
        (TOKEN, r#"printf %s "$SECRET"; head -c 2038 /dev/zero | tr '\0' ."#, format!("***{}", ".".repeat(2038))),
        // Masking shortens the output so much that the start of what was read comes into view.
        (&long, r#"for _ in 1 2 3 4 5 6; do echo "$SECRET"; done"#, "***\n".repeat(5)),
        (TOKEN, r#"printf 'token: %s' "${SECRET:0:15}""#, "token: ***".into()),
    ];
    let runs = cases.map(|(secret, script, expected)| {
        (Run::start_with(script, &[("SECRET", secret)], json!({}), json!({})), expected)
    });
    for (run, expected) in runs {
        assert_eq!(tail(&run.until_exit()), expected);
    }
}
