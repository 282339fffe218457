//! `tpuq submit` and `tpuq logs` under the real agent, and what packing costs.

use std::{
    collections::HashMap,
    io::{BufRead, BufReader},
    path::Path,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use kube::api::PostParams;
use serde::{Deserialize, Serialize};
use serde_json::{from_value, json};
use tempfile::TempDir;
use tokio::{task::block_in_place, time::sleep};

use crate::{
    Bench,
    api::set::QueuedResourceSet,
    probes::Percentiles,
    process::Process,
    progress,
    rig::{PROJECT, Rig, WITH_A_BUCKET, request, until},
};

pub const FILES: usize = 2000;
const FILE_BYTES: usize = (20 << 20) / FILES;
const SUBMISSIONS: usize = 5;
const MINUTE: Duration = Duration::from_mins(1);
/// A thousand lines of 100 bytes a second, each of which starts with its time.
const BUSY_SCRIPT: &str = "import itertools, time
start = time.time()
for line in itertools.count():
    time.sleep(max(start + line / 1000 - time.time(), 0))
    print(f'{time.time():.3f} '.ljust(99, '.'))";

#[derive(Serialize, Deserialize)]
pub struct Submitted {
    /// From the start of `tpuq submit` to the script's first line on its stdout.
    pub first_line: Percentiles,
    /// From a script's line to its showing in `tpuq logs -f`.
    pub line_delay: Percentiles,
    /// In a minute: by anyone during a quiet run, and by a busy worker.
    pub quiet_calls: u64,
    pub busy_calls: u64,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Packed {
    pub seconds: f64,
    /// In MiB.
    pub peak_memory: f64,
}

pub async fn run(bench: &Bench) -> Result<Submitted> {
    let rig = Rig::running_scripts(bench, "submit").await?;
    let _operator = rig.operator(WITH_A_BUCKET)?;
    let mut template = request(0, PROJECT);
    template["tpu"]["nodeSpec"][0]["node"]["acceleratorType"] = "v6e-8".into();
    let spec = json!({"pool": {"minReplicas": 1}, "template": {"spec": template}});
    rig.sets().create(&PostParams::default(), &QueuedResourceSet::new("lab", from_value(spec)?)).await?;

    progress(format_args!("submitting {FILES} files {SUBMISSIONS} times"));
    let (project, mut first_lines) = (project(FILES)?, Vec::new());
    for submission in 0..SUBMISSIONS {
        rig.journal.wait_for("lab", 1, |versions| versions.last()?.status.agent.as_ref()?.idle.then_some(())).await?;
        // An archive that the bucket has already would not be uploaded.
        std::fs::write(project.path().join("version"), format!("{submission}\n"))?;
        let (start, mut first) = (Instant::now(), None);
        read_lines(rig.command(&["submit", "--pool", "lab", "--", "cat", "version"]).current_dir(&project), |_| {
            first.get_or_insert(start.elapsed().as_secs_f64());
            Ok(true)
        })?;
        first_lines.push(first.context("tpuq submit printed nothing")?);
    }

    progress("watching a quiet run for a minute");
    start(&rig, "quiet", &["bash", "-c", "echo begun; sleep 1000"])?;
    let before = storage_calls(&rig, "objects.").await?;
    sleep(MINUTE).await;
    let quiet_calls = storage_calls(&rig, "objects.").await? - before;
    ensure!(rig.command(&["cancel", "run/quiet"]).output()?.status.success(), "tpuq cancel failed");

    progress("following a busy run for a minute");
    start(&rig, "busy", &["python3", "-c", BUSY_SCRIPT])?;
    let (before, began, mut delays) = (storage_calls(&rig, "storage.fromVms").await?, Instant::now(), Vec::new());
    read_lines(&mut rig.command(&["logs", "-f", "run/busy"]), |line| {
        let written: f64 = line.split(' ').next().unwrap_or_default().parse()?;
        delays.push(Timestamp::now().as_millisecond() as f64 / 1000.0 - written);
        Ok(began.elapsed() < MINUTE)
    })?;
    ensure!(began.elapsed() >= MINUTE, "tpuq logs -f ended early");
    let busy_calls = storage_calls(&rig, "storage.fromVms").await? - before;
    Ok(Submitted {
        first_line: Percentiles::of(first_lines),
        line_delay: Percentiles::of(delays),
        quiet_calls,
        busy_calls,
    })
}

/// Submits a command, and stops following at its first line.
fn start(rig: &Rig, name: &str, command: &[&str]) -> Result<()> {
    let mut has_begun = false;
    read_lines(rig.command(&["submit", "--pool", "lab", "--no-code", "--name", name, "--"]).args(command), |_| {
        has_begun = true;
        Ok(false)
    })?;
    ensure!(has_begun, "run/{name} printed nothing");
    Ok(())
}

/// Until the program ends, or `take` returns false.
fn read_lines(command: &mut Command, mut take: impl FnMut(&str) -> Result<bool>) -> Result<()> {
    let mut child = command.stdout(Stdio::piped()).spawn()?;
    let lines = BufReader::new(child.stdout.take().context("no stdout")?).lines();
    let read = block_in_place(|| {
        for line in lines {
            if !take(&line?)? {
                break;
            }
        }
        Ok(())
    });
    child.kill()?;
    child.wait()?;
    read
}

async fn storage_calls(rig: &Rig, lead: &str) -> Result<u64> {
    let calls: HashMap<String, u64> = rig.read("calls").await?;
    Ok(calls.iter().filter(|(call, _)| call.starts_with(lead)).map(|(_, count)| count).sum())
}

/// At the usual size and at ten times that: the median of three runs each.
pub async fn packing(bench: &Bench) -> Result<[Packed; 2]> {
    let median = async |files| {
        progress(format_args!("packing {files} files"));
        let (project, mut runs) = (project(files)?, Vec::new());
        for _ in 0..3 {
            runs.push(pack(bench, project.path()).await?);
        }
        runs.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
        anyhow::Ok(runs[1])
    };
    Ok([median(FILES).await?, median(10 * FILES).await?])
}

async fn pack(bench: &Bench, project: &Path) -> Result<Packed> {
    let mut command = Command::new(&bench.tpuq);
    command.args(["submit", "--pool", "lab", "--dry-run", "--max-size", "1GiB", "--", "true"]).current_dir(project);
    let (start, log, peak) = (Instant::now(), bench.results.join("packing.log"), std::cell::Cell::new(0.0));
    let process = Process::start(&mut command, &log)?;
    // A process that has ended shows no memory.
    let has_ended = async || Ok(process.memory().map(|memory| peak.set(memory.peak)).err());
    until("the packing", Duration::from_millis(2), has_ended).await?;
    ensure!(std::fs::read_to_string(&log)?.contains("sha256"), "the packing failed; see {}", log.display());
    Ok(Packed { seconds: start.elapsed().as_secs_f64(), peak_memory: peak.get() })
}

/// A Git repository of random letters, which compress less than code does. Half of its files are tracked.
fn project(files: usize) -> Result<TempDir> {
    let (project, mut random) = (TempDir::new()?, fastrand::Rng::with_seed(1));
    for file in 0..files {
        let directory =
            project.path().join(if file % 2 == 0 { "tracked" } else { "new" }).join((file / 100).to_string());
        std::fs::create_dir_all(&directory)?;
        let text: String = (0..FILE_BYTES).map(|_| random.alphanumeric()).collect();
        std::fs::write(directory.join(format!("{file}.py")), text)?;
    }
    let git = Command::new("sh").args(["-c", "git init -q && git add tracked"]).current_dir(&project).status()?;
    ensure!(git.success(), "git failed");
    Ok(project)
}
