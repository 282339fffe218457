//! Ending a VM's processes, daemons too, and leaving nothing behind however the emulator ends.

use std::{
    ffi::OsStr,
    fs,
    io::{self, BufRead, BufReader, Write},
    os::unix::{ffi::OsStrExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    time::Duration,
};

use rustix::process::{Pid, Signal, getpgid, getpgrp, kill_process, kill_process_group};

/// Holds the VM's directory. Every process of a VM inherits it, so it finds those that leave the process group.
pub(super) const VM_VARIABLE: &str = "TPUQ_EMULATOR_VM";
/// The hidden command of `tpuq` that calls [`run_janitor`].
pub const JANITOR_COMMAND: &str = "emulator-janitor";
/// A process may fork while it is being killed, so the search is repeated.
const MOST_ROUNDS: usize = 100;

/// A second process, which owns the VMs' directory and cleans up when its stdin closes. That happens even if
/// the emulator gets SIGKILL.
pub struct Janitor {
    pub(super) directory: PathBuf,
    _process: Child,
}

impl Janitor {
    pub(in crate::emulator) fn start() -> io::Result<Self> {
        let (announcement, writer) = io::pipe()?;
        // In a group of its own, so that a signal to the emulator's group spares it.
        let process = Command::new(std::env::current_exe()?)
            .arg(JANITOR_COMMAND)
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(writer)
            .spawn()?;
        let directory = BufReader::new(announcement).lines().next();
        let directory = directory.ok_or_else(|| io::Error::other("cannot make a directory for the VMs"))??;
        Ok(Self { directory: directory.into(), _process: process })
    }
}

/// The janitor's side: makes a directory, prints its path, and waits.
pub fn run_janitor() -> io::Result<()> {
    let directory = tempfile::Builder::new().prefix("tpuq-emulator.").tempdir()?;
    writeln!(io::stdout(), "{}", directory.path().display())?;
    let waited = io::copy(&mut io::stdin(), &mut io::sink());
    kill_processes_within(directory.path());
    waited.and(directory.close())
}

/// Kills the processes of every VM whose directory is this one or within it, and the rest of their groups.
pub(super) fn kill_processes_within(directory: &Path) {
    for _ in 0..MOST_ROUNDS {
        let processes = processes_within(directory);
        if processes.is_empty() {
            return;
        }
        // These fail for a process that has ended meanwhile.
        for process in processes {
            if let Ok(group) = getpgid(Some(process))
                && group != getpgrp()
            {
                _ = kill_process_group(group, Signal::KILL);
            }
            _ = kill_process(process, Signal::KILL);
        }
        std::thread::sleep(Duration::from_millis(5));
    }
}

fn processes_within(directory: &Path) -> Vec<Pid> {
    let prefix = format!("{VM_VARIABLE}=");
    let is_within = |entry: &[u8]| {
        entry.strip_prefix(prefix.as_bytes()).is_some_and(|vm| Path::new(OsStr::from_bytes(vm)).starts_with(directory))
    };
    let mut processes = Vec::new();
    for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
        if let Some(process) = entry.file_name().to_str().and_then(|name| Pid::from_raw(name.parse().ok()?))
            && let Ok(environment) = fs::read(entry.path().join("environ"))
            && environment.split(|byte| *byte == 0).any(is_within)
        {
            processes.push(process);
        }
    }
    processes
}
