//! `tpuq submit`: ships the current directory, runs a command in it, and follows that.

pub mod archive;
mod code;
mod command;
pub mod files;
pub mod manifests;
mod outcome;
mod pool;
pub mod values;

use std::{ffi::OsString, pin::pin};

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use futures::{StreamExt, TryStreamExt, stream};
use kube::{ResourceExt, api::ListParams};
use serde_json::json;

use self::{
    archive::Archive,
    manifests::{RunFlags, as_yaml, mark_as_new, random_name},
    pool::{PoolChoice, PoolFlags, bucket_of},
};
use super::{
    Exit,
    cluster::{ClusterFlags, Connection, ObjectName},
    edit::{AT_ONCE, create},
    google::Google,
    liveness,
    logs::{Follower, StdoutClosed, WorkerFlags},
    output,
};
use crate::{
    api::{SWEEP_LABEL, bucket::Bucket, run::Run, script::Code, set::QueuedResourceSet},
    kube::{
        client::with_timeout,
        error::{KubeError, if_found},
    },
    process,
};

#[derive(Args)]
#[expect(clippy::struct_excessive_bools, reason = "each is a flag")]
pub struct Submit {
    /// The program and its arguments, which no shell expands. For variables and pipes, write: bash -c '...'
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<OsString>,
    #[command(flatten)]
    pool: PoolFlags,
    #[command(flatten)]
    flags: RunFlags,
    /// Ship no files, and so need no bucket
    #[arg(long)]
    no_code: bool,
    /// Refuse a directory whose files have more than this in all
    #[arg(long, default_value = "100MiB", value_name = "SIZE", value_parser = values::size)]
    max_size: u64,
    /// Print the name of the Run or the sweep, and do not follow it
    #[arg(long, short)]
    detach: bool,
    /// Only print the manifests
    #[arg(long)]
    dry_run: bool,
    /// With --dry-run and --pool, upload the archive all the same, so that the manifests can be applied
    #[arg(long, requires_all = ["dry_run", "pool"], conflicts_with = "no_code")]
    upload: bool,
    #[command(flatten)]
    workers: WorkerFlags,
    #[command(flatten)]
    cluster: ClusterFlags,
    #[command(flatten)]
    google: Google,
}

/// All that follows from the command line and the files.
struct Submission {
    name: String,
    /// How the other commands name it.
    object: ObjectName,
    pool: PoolChoice,
    archive: Option<Archive>,
    runs: Vec<Run>,
}

impl Submit {
    pub async fn run(self) -> Result<Exit> {
        let submission = match self.prepare() {
            Ok(submission) => submission,
            Err(error) => return Ok(output::fail(&error, Exit::BadInput)),
        };
        if self.dry_run {
            self.dry_run(&submission).await?;
            return Ok(Exit::Done);
        }
        let cluster = self.cluster.connect().await?;
        self.check_with_cluster(&cluster, &submission).await?;
        liveness::keep_watch(&cluster).await;
        self.ship(&cluster, &submission).await?;

        let target = format!("{}{}", submission.object, self.cluster.as_arguments());
        let mut interrupt = pin!(process::termination()?);
        let in_part = || format!("some of it may have been submitted and goes on; see `tpuq status {target}`");
        let first = tokio::select! {
            first = create_all(&cluster, &submission.runs) => first.with_context(in_part)?,
            () = &mut interrupt => return Ok(output::fail(&anyhow!("interrupted; {}", in_part()), Exit::Interrupted)),
        };
        let look =
            if self.flags.is_sweep() { format!("tpuq status -w {target}") } else { format!("tpuq logs -f {target}") };
        let how = format!("To follow it: {look}\nTo stop it:   tpuq cancel {target}");
        let runs = if self.flags.is_sweep() { format!(", of {} Runs,", submission.runs.len()) } else { String::new() };
        let submitted = format!("Submitted {}{runs} to qrset/{}.", submission.object, submission.pool.name());
        if self.detach {
            output::note(format_args!("{submitted}\n{how}"));
            output::print(&format!("{}\n", submission.object))?;
            return Ok(Exit::Done);
        }
        output::note(format_args!("{submitted} Ctrl-C stops following it, and leaves it running."));
        let exit = tokio::select! {
            result = self.follow(&cluster, &submission, &first) => match result {
                Err(error) if error.is::<StdoutClosed>() => Exit::Interrupted,
                result => return result.with_context(|| format!("cannot follow it; see `tpuq status {target}`")),
            },
            () = interrupt => Exit::Interrupted,
        };
        output::note(format_args!("\n{} goes on, and any TPU that it has or gets bills.\n{how}", submission.object));
        Ok(exit)
    }

    fn prepare(&self) -> Result<Submission> {
        ensure!(!self.cluster.all_namespaces, "a Run is in one namespace; name it with -n");
        let (script, pool) = (command::script(&self.command)?, self.pool.choice()?);
        self.flags.check()?;
        let archive = if self.no_code {
            None
        } else {
            let selection = code::select(self.max_size)?;
            command::check_files(&self.command, &selection)?;
            Some(code::pack(&selection)?)
        };
        let code = archive.as_ref().map(|archive| Code { sha256: archive.sha256.clone() });
        let name = self.flags.name.clone().unwrap_or_else(|| random_name(&command::stem(&self.command)));
        let mut runs = self.flags.runs(&name, &pool.name(), &script, code.as_ref())?;
        mark_as_new(&mut runs);
        let object =
            if self.flags.is_sweep() { ObjectName::Sweep(name.clone()) } else { ObjectName::Run(name.clone()) };
        Ok(Submission { name, object, pool, archive, runs })
    }

    async fn dry_run(&self, submission: &Submission) -> Result<()> {
        if self.upload {
            self.ship(&self.cluster.connect().await?, submission).await?;
        } else if submission.archive.is_some() {
            output::note("The archive is not uploaded. These manifests need it; see --upload.");
        }
        let mut manifests: Vec<_> = submission.runs.iter().map(|run| json!(run)).collect();
        if let PoolChoice::Spot(pool) = &submission.pool {
            manifests.insert(0, json!(pool));
        }
        if let Some(namespace) = &self.cluster.namespace {
            for manifest in &mut manifests {
                manifest["metadata"]["namespace"] = json!(namespace);
            }
        }
        output::print(&as_yaml(&manifests)?)
    }

    /// Before anything is made or uploaded. A name that is taken is refused, since its results would be lost or mixed in.
    async fn check_with_cluster(&self, cluster: &Connection, submission: &Submission) -> Result<()> {
        let (name, flags) = (&submission.name, self.cluster.as_arguments());
        let taken = |delete: &str| {
            anyhow!(
                "{} exists; choose another --name, or first run `kubectl delete {delete}{flags}`",
                submission.object
            )
        };
        if self.flags.is_sweep() {
            let set = if_found(cluster.kube.get::<QueuedResourceSet>(&cluster.namespace, name).await)?;
            ensure!(!set.is_some_and(|set| set.spec.has_run()), taken(&format!("qrset/{name}")));
            let label = format!("{SWEEP_LABEL}={name}");
            let (api, in_sweep) =
                (cluster.kube.api::<Run>(&cluster.namespace), ListParams::default().labels(&label).limit(1));
            ensure!(
                with_timeout(api.list_metadata(&in_sweep)).await?.items.is_empty(),
                taken(&format!("runs -l {label}"))
            );
        }
        match create(cluster, &submission.runs[0], true).await {
            Ok(_) => Ok(()),
            Err(KubeError::Conflict) => Err(taken(&format!("run/{}", submission.runs[0].name_any()))),
            Err(KubeError::NotFound) => Err(anyhow!("there is no namespace {}; see --namespace", cluster.namespace)),
            Err(KubeError::NotServed(_)) => Err(anyhow!("the cluster has no kind Run; install tpuq, or see --context")),
            Err(error) => Err(error).context("cannot submit it"),
        }
    }

    /// Puts the pool and the archive in place.
    async fn ship(&self, cluster: &Connection, submission: &Submission) -> Result<()> {
        let pool = submission.pool.find_or_make(cluster).await?;
        let Some(archive) = &submission.archive else { return Ok(()) };
        let bucket: Bucket = bucket_of(cluster, &pool).await?.context(
            "tpuq has no bucket to ship the code through. Have one made with `gcloud storage buckets create gs://NAME`, \
             grant the roles of docs/bucket.md, and set the chart's bucket, or the operator's --bucket, to gs://NAME. \
             A command that needs no files runs with --no-code",
        )?;
        code::upload(archive, &bucket.code(&cluster.namespace, &archive.sha256), &self.google).await
    }

    async fn follow(&self, cluster: &Connection, submission: &Submission, first: &Run) -> Result<Exit> {
        if self.flags.is_sweep() {
            return outcome::of_sweep(cluster, &submission.name, submission.runs.len()).await;
        }
        let finished = Follower::new(&self.workers, &self.google).follow(cluster, first, 1).await?;
        Ok(outcome::of_run(&finished))
    }
}

/// Returns the first.
async fn create_all(cluster: &Connection, runs: &[Run]) -> Result<Run> {
    let create = async |run: &Run| match create(cluster, run, false).await {
        Err(KubeError::Conflict) => Err(anyhow!("someone else has just made run/{}", run.name_any())),
        result => result.with_context(|| format!("cannot make run/{}", run.name_any())),
    };
    // Alone, so that of two submissions under one name only one goes further.
    let first = create(&runs[0]).await?;
    stream::iter(&runs[1..]).map(create).buffered(AT_ONCE).try_for_each(async |_| Ok(())).await?;
    Ok(first)
}
