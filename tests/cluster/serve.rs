//! `scripts/serve`, against the emulator.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::rig::*;

const TPUQ: &str = env!("CARGO_BIN_EXE_tpuq");
const FAST: [&str; 5] = ["--", "--poll-interval=0.15s", "--settle-time=0.6s", "--creates-per-minute", "6000"];

struct Machine {
    cloud: Cloud,
    home: TempDir,
}

impl Machine {
    fn new() -> Self {
        Self { cloud: Cloud::start(), home: TempDir::new().unwrap() }
    }

    /// Its name needs quoting in a shell, in YAML and in a unit.
    fn state(&self) -> PathBuf {
        self.home.path().join("my 100% $tate")
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.state().join(file)).unwrap().trim().into()
    }

    /// A program with the environment of a user whose tpuq can reach only the emulator.
    fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        for (name, value) in self.cloud.tpuq(&[]).get_envs() {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        command.env("TPUQ_STORAGE_ENDPOINT", &self.cloud.endpoint).env("HOME", self.home.path());
        command
    }

    fn serve(&self, flags: &[&str]) -> Command {
        let mut command = self.command(repository("scripts/serve"));
        command.arg("--state").arg(self.state()).args(["--tpuq", TPUQ]).args(flags);
        command
    }

    fn start(&self, flags: &[&str]) -> Process {
        let serve = Process::start(self.serve(flags).args(FAST));
        let log = patiently(Duration::from_mins(3), "it to start", || {
            let log = serve.log();
            if log.contains("tpuq is ready") || log.contains("error: ") { Ok(log) } else { Err(log) }
        });
        assert_contains(&log, "tpuq is ready");
        serve
    }

    /// Runs a line in the other terminal.
    fn shell(&self, line: &str, stdin: &str) -> Ran {
        let mut bash = self.command("bash");
        run(bash.args(["-c", &format!("source \"$0\" && {line}")]).arg(self.state().join("env")), stdin)
    }

    fn until_runs_are(&self, phases: &str) {
        until(phases, || {
            let shown = self.shell("kubectl get runs -o 'jsonpath={.items[*].status.phase}'", "").stdout;
            let mut shown: Vec<_> = shown.split(' ').collect();
            shown.sort_unstable();
            if shown.join(" ") == phases { Ok(()) } else { Err(shown.join(" ")) }
        });
    }

    fn end_the_running_script(&self) {
        self.cloud.plan_run(text(&self.cloud.requests()[0]["id"]), json!({"seconds": 0, "exitCode": 0}));
    }

    fn pids(&self) -> [String; 4] {
        ["etcd", "kube-apiserver", "kube-controller-manager", "operator"].map(|name| self.read(&format!("{name}.pid")))
    }

    /// A tpuq whose CRD has another column.
    fn older_tpuq(&self) -> String {
        let path = self.home.path().join("older");
        let script = format!(
            "#!/bin/sh\n[ \"$1\" = crds ] || exec '{TPUQ}' \"$@\"\n'{TPUQ}' crds | sed 's/name: Cloud ID/name: Older/'\n"
        );
        fs::write(&path, script).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
        path.to_str().unwrap().into()
    }
}

fn has_ended(pid: &str) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).ok().is_none_or(|stat| stat.contains(") Z "))
}

/// The local addresses of the process's listening TCP sockets, in the kernel's hexadecimal.
fn listeners(pid: &str) -> Vec<String> {
    let files = fs::read_dir(format!("/proc/{pid}/fd")).unwrap().filter_map(|fd| fs::read_link(fd.ok()?.path()).ok());
    let files: Vec<_> = files.collect();
    let tables =
        ["tcp", "tcp6"].map(|table| fs::read_to_string(format!("/proc/net/{table}")).unwrap_or_default()).concat();
    let rows = tables.lines().map(|row| row.split_whitespace().collect::<Vec<_>>());
    let listening = rows.filter(|row| row[3] == "0A" && files.contains(&format!("socket:[{}]", row[9]).into()));
    listening.map(|row| row[1].into()).collect()
}

fn assert_private_and_durable(machine: &Machine) {
    let others = run(Command::new("find").arg(machine.state()).args(["-perm", "/077", "-type", "f,d"]), "").ok();
    assert_eq!(others, "");
    let port: u16 = machine.read("port").parse().unwrap();
    assert_eq!(machine.pids().map(|pid| listeners(&pid)).concat(), [format!("0100007F:{port:04X}")]);
    assert_eq!(http("GET", &format!("https://127.0.0.1:{port}/api"), |it| it).unwrap().0, 401);
    assert!(!fs::read_to_string(format!("/proc/{}/cmdline", machine.read("etcd.pid"))).unwrap().contains("fsync"));
    let ten_years = (10 * 365 * 86_400).to_string();
    run(Command::new("openssl").args(["x509", "-checkend", &ten_years]), machine.read("server.crt")).ok();
}

#[test]
fn killed_in_mid_sweep_and_started_again_with_a_newer_tpuq_it_loses_nothing() {
    let machine = Machine::new();
    machine.cloud.set(json!({"reports": {"seconds": 86_400}}));
    let first = machine.start(&["--project", PROJECT, "--bucket", "gs://lab", "--tpuq", &machine.older_tpuq()]);
    assert_private_and_durable(&machine);
    let parameters = json!([{"LR": "1"}, {"LR": "2"}, {"LR": "3"}]);
    let sweep = set(
        "s",
        json!({"parameters": parameters, "parallelism": 1, "pool": {}, "template": {"run": {"script": "train"}}}),
    );
    machine.shell("kubectl apply -f -", &sweep.to_string()).ok();
    machine.until_runs_are("Pending Pending Running");
    machine.end_the_running_script();
    machine.until_runs_are("Pending Running Succeeded");
    assert_contains(&machine.shell("kubectl get qr -o wide", "").ok(), "OLDER");

    let pids = machine.pids();
    assert_contains(&run(&mut machine.serve(&["--project", PROJECT]), "").failed(), "is running already");
    assert_eq!(machine.pids(), pids);

    let identity = || ["installation-id", "kubeconfig"].map(|file| machine.read(file));
    let before = identity();
    drop(first);
    eventually("its programs to end with it", || pids.iter().all(|pid| has_ended(pid)));
    machine.end_the_running_script();

    let mut second = machine.start(&[]);
    assert_eq!(identity(), before);
    assert_contains(&second.log(), "the bucket is gs://lab");
    assert_contains(&machine.shell("kubectl get qr -o wide", "").ok(), "CLOUD ID");
    machine.until_runs_are("Running Succeeded Succeeded");
    machine.end_the_running_script();
    machine.shell("tpuq wait sweep/s --timeout 1m", "").ok();
    eventually("the TPU to be given back", || machine.shell("tpuq status", "").stdout.starts_with("0 chips held"));
    assert_eq!((machine.cloud.bought(), machine.cloud.scripts().len(), machine.cloud.requests().len()), (1, 3, 0));

    second.interrupt();
    second.terminate();
    assert_eq!(second.exit_code(), Some(0));
    assert_contains(&second.log(), "It holds no TPU");
}

#[test]
fn it_restarts_what_dies_and_warns_when_it_stops_with_a_tpu() {
    let machine = Machine::new();
    let mut serve = machine.start(&["--project", PROJECT, "--installation-id", "lab"]);
    assert_contains(&serve.log(), "The installation's ID is lab.");
    assert_contains(&serve.log(), r#"/my 100%% $$tate" --tpuq "#);
    assert_contains(&serve.log(), "-- --poll-interval=0.15s --settle-time=0.6s --creates-per-minute 6000\n");
    assert_contains(&machine.read("service.env"), &format!("TPUQ_TPU_ENDPOINT=\"{}\"", machine.cloud.endpoint));

    let killed = machine.pids();
    run(Command::new("bash").args(["-c", &format!("kill -KILL {}", killed.join(" "))]), "").ok();
    eventually("all four to be restarted", || serve.log().matches("is started again").count() >= 4);
    eventually("the API server", || {
        machine.shell("kubectl apply -f -", &qr("a", json!({})).to_string()).code == Some(0)
    });
    machine.shell("tpuq wait qr/a --timeout 1m", "").ok();

    let pids = machine.pids();
    serve.terminate();
    assert_eq!(serve.exit_code(), Some(0));
    assert_contains(&serve.log(), "warning: tpuq has stopped with 16 chips held and 0 waiting");
    assert!(pids.iter().all(|pid| has_ended(pid)));

    let refusal = |flags| run(&mut machine.serve(flags), "").failed();
    assert_contains(&refusal(&["--installation-id", "other"]), "is the installation lab");
    assert_contains(&refusal(&["--project", "other"]), "has requests in the project demo-project");
    assert_eq!([machine.read("project"), machine.read("installation-id")], [PROJECT, "lab"]);
    assert_eq!(machine.cloud.changes("delete"), [Value::Null; 0]);
}

#[test]
fn it_warns_when_it_stops_before_google_has_deleted_a_request() {
    let machine = Machine::new();
    machine.cloud.set_zone(json!({"capacityChips": 0}));
    machine.cloud.fault("queuedResources.delete", None, json!("resistDelete"));
    let mut serve = machine.start(&["--project", PROJECT]);
    machine.shell("kubectl apply -f -", &qr("a", json!({})).to_string()).ok();
    eventually("the request", || machine.cloud.requests().len() == 1);
    machine.shell("kubectl delete qr/a --wait=false", "").ok();

    serve.terminate();
    assert_eq!((serve.exit_code(), machine.cloud.requests().len()), (Some(0), 1));
    assert_contains(&serve.log(), "warning: tpuq has stopped with requests that Google has yet to delete: 1.");
}

#[test]
fn bad_flags_are_refused_before_anything_starts() {
    let machine = Machine::new();
    let elsewhere = TempDir::new().unwrap();
    fs::write(elsewhere.path().join("thesis.tex"), "").unwrap();
    let cases: [(&[&str], &str); 10] = [
        (&[], "name the Google Cloud project"),
        (&["--project"], "--project needs a value"),
        (&["--project", "--bucket", "gs://lab"], "--project needs a value"),
        (&["--project=p", "--poll-interval=1s"], "go after --"),
        (&["--project=p\nExecStart=x"], "control character"),
        (&["--project=My Project"], "write the project's ID"),
        (&["--project=p", "--bucket=lab"], "write gs://NAME"),
        (&["--project=p", "--", "--installation-id=x"], "cannot be used multiple times"),
        (&["--project=p", "--tpuq=/nonexistent"], "is not a program"),
        (&["--project=p", "--state", elsewhere.path().to_str().unwrap()], "holds other files"),
    ];
    for (flags, fix) in cases {
        let ran = run(&mut machine.serve(flags), "");
        assert_contains(&ran.stderr, fix);
        assert_eq!(ran.code, Some(2), "{flags:?}");
    }
    assert_eq!(
        fs::read_dir(machine.state()).unwrap().map(|it| it.unwrap().file_name()).collect::<Vec<_>>(),
        ["serve.lock"]
    );
    assert_contains(&run(&mut machine.serve(&["--help"]), "").ok(), "usage: scripts/serve");
}
