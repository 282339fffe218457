//! `tpuq doctor --live`: puts one spot TPU through the installed operator, and says which of tpuq's assumptions about
//! Google it has seen to hold.

mod assumption;
mod bucket;
mod direct;
mod halt;
mod objects;
mod plan;
mod reboot;
mod release;
mod report;
mod scripts;
mod tpu;
mod trial;

use std::{
    fs::OpenOptions,
    io::{self, IsTerminal, Write},
    path::PathBuf,
    pin::pin,
};

use anyhow::{Context, Result};
use clap::Args;
use futures::FutureExt;
use jiff::SignedDuration;
use tokio::signal::unix::{SignalKind, signal};

use self::{assumption::Assumption, plan::Plan, report::Report, trial::Trial};
use super::{Checklist, Doctor, check_cluster, check_crd};
use crate::{
    api::crd,
    cli::{Exit, cluster::Connection, duration, edit::create, liveness, output},
    process,
};

#[derive(Args)]
#[command(next_help_heading = "The live check")]
pub struct LiveFlags {
    /// Buy one spot TPU through the operator, try tpuq's assumptions about Google on it, and give it back
    #[arg(long, requires_all = ["zone", "accelerator_type"])]
    pub live: bool,
    /// Do not ask before buying
    #[arg(long, short, requires = "live")]
    yes: bool,
    /// Save the findings here, without names or addresses
    #[arg(long, requires = "live", value_name = "FILE")]
    report: Option<PathBuf>,
    /// The operator gives the TPU or its place in the queue back after this long, even if this command is killed
    #[arg(long, requires = "live", default_value = "1h", value_parser = duration, value_name = "DURATION")]
    time_limit: SignedDuration,
    /// A step fails after this long. The wait for a TPU has only --time-limit
    #[arg(long, requires = "live", default_value = "15m", value_parser = duration, value_name = "DURATION")]
    step_timeout: SignedDuration,
    /// The TPU's runtime [default: the usual one of its family]
    #[arg(long, requires = "live", value_name = "NAME")]
    runtime_version: Option<String>,
    /// The TPU's network [default: default]
    #[arg(long, requires = "live", value_name = "NAME")]
    network: Option<String>,
    /// The TPU's subnetwork [default: default]
    #[arg(long, requires = "live", value_name = "NAME")]
    subnetwork: Option<String>,
    /// Give the VMs no public addresses
    #[arg(long, requires = "live")]
    internal_ips: bool,
}

pub async fn run(doctor: &Doctor) -> Result<Exit> {
    let plan = match Plan::new(doctor) {
        Ok(plan) => plan,
        Err(error) => return Ok(output::fail(&error, Exit::BadInput)),
    };
    let Some(cluster) = connect(doctor).await? else { return Ok(Exit::Findings) };
    create(&cluster, &plan.pool(plan.deadline())?, true).await.context("cannot make a pool, so nothing was bought")?;
    output::print(&plan.describe(&cluster.namespace))?;
    if !doctor.live.yes && !is_agreed()? {
        output::note("Nothing was bought. Answer yes, or add --yes.");
        return Ok(Exit::Failed);
    }
    let unwritable = |path: &PathBuf| format!("cannot write the report to {}", path.display());
    if let Some(path) = &doctor.live.report {
        OpenOptions::new().create(true).append(true).open(path).with_context(|| unwritable(path))?;
    }

    liveness::keep_watch(&cluster).await;
    let mut trial = Trial::new(&cluster, &plan, &doctor.google, doctor.target.impersonate.as_deref()).await?;
    let mut report = Report::default();
    let mut interrupt = pin!(interruption()?);
    // From here on there may be a TPU, so nothing returns before it has been given back.
    let is_interrupted = tokio::select! {
        () = trial.run(&mut report) => false,
        () = &mut interrupt => true,
    };
    report.skip_the_unreached();
    let release = trial.give_back().await;
    report.add(Assumption::Release, release);
    let is_interrupted = is_interrupted || interrupt.now_or_never().is_some();

    let remark = trial.remark();
    // The report is saved even if the terminal has gone.
    drop(output::print(&format!("\n{}{remark}\n", report.summary())));
    if let Some(path) = &doctor.live.report {
        let text = format!("{}\n\n{}{remark}\n", plan.title(), report.without_names());
        std::fs::write(path, text).with_context(|| unwritable(path))?;
    }
    Ok(report.exit(is_interrupted))
}

/// A future that ends on SIGTERM, on Ctrl-C, or when the terminal closes.
fn interruption() -> io::Result<impl Future<Output = ()>> {
    let termination = process::termination()?;
    // Under nohup stderr is no terminal, and SIGHUP has to stay ignored.
    let hangup = io::stderr().is_terminal().then(|| signal(SignalKind::hangup())).transpose()?;
    Ok(async move {
        let Some(mut hangup) = hangup else { return termination.await };
        tokio::select! {
            () = termination => {}
            _ = hangup.recv() => {}
        }
    })
}

/// `None` if the cluster or a CRD fails its check.
async fn connect(doctor: &Doctor) -> Result<Option<Connection>> {
    let mut checklist = Checklist::default();
    let (finding, kube) = check_cluster(&doctor.kubeconfig).await;
    checklist.add("cluster", finding)?;
    let Some(kube) = kube else { return Ok(None) };
    for wanted in crd::all() {
        checklist.add("CRD", check_crd(&kube, &wanted).await)?;
    }
    let namespace = doctor.namespace.first().cloned().unwrap_or_else(|| kube.client.default_namespace().into());
    Ok((checklist.failures == 0).then_some(Connection { kube, namespace }))
}

fn is_agreed() -> Result<bool> {
    io::stderr().write_all(b"Buy it? [y/N] ")?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer).context("cannot read the answer; add --yes")?;
    Ok(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))
}
