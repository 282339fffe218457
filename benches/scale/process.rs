//! A program that the benchmark runs, and what the kernel says that it uses.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::rig::until;

/// Killed when dropped.
pub struct Process {
    child: Child,
    log: PathBuf,
}

/// Resident MiB.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Memory {
    pub now: f64,
    pub peak: f64,
}

impl Process {
    pub fn start(command: &mut Command, log: &Path) -> Result<Self> {
        let file = File::create(log)?;
        let child = command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file).spawn()?;
        Ok(Self { child, log: log.into() })
    }

    /// Waits for it to print `lead`, and returns the rest of that line.
    pub async fn wait_for_line(&self, lead: &str) -> Result<String> {
        let rest = async || {
            let log = fs::read_to_string(&self.log)?;
            Ok(log.split_once(lead).and_then(|(_, rest)| rest.split_once('\n')).map(|(rest, _)| rest.to_owned()))
        };
        until(&format!("{lead:?} in {}", self.log.display()), Duration::from_millis(5), rest).await
    }

    /// Ends it as a kubelet would.
    pub fn terminate(mut self) -> Result<()> {
        Command::new("sh").args(["-c", &format!("kill {}", self.child.id())]).status()?;
        self.child.wait()?;
        Ok(())
    }

    pub fn memory(&self) -> Result<Memory> {
        Ok(Memory { now: self.mib("VmRSS:")?, peak: self.mib("VmHWM:")? })
    }

    /// Resident MiB without the program's own pages. The kernel may drop those, which would hide a leak.
    pub fn anonymous_memory(&self) -> Result<f64> {
        self.mib("RssAnon:")
    }

    fn mib(&self, field: &str) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id()))?;
        let kib = status.split_once(field).and_then(|(_, rest)| rest.split_whitespace().next());
        Ok(kib.with_context(|| format!("the process has ended; see {}", self.log.display()))?.parse::<f64>()? / 1024.0)
    }

    /// User and system time together.
    pub fn cpu_seconds(&self) -> Result<f64> {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.child.id()))?;
        let after_name = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
        // Linux reports these in hundredths of a second, whatever its tick.
        Ok(after_name.skip(11).take(2).map(str::parse::<f64>).sum::<Result<f64, _>>()? / 100.0)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        drop(self.child.kill());
        drop(self.child.wait());
    }
}
