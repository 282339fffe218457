//! `tpuq run`: the operator.

use std::{
    net::SocketAddr,
    num::NonZeroU32,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, anyhow, bail};
use clap::Args;
use jiff::{SignedDuration, Timestamp};

use super::{LogFormat, cluster::KubeconfigFlags, duration, google::Google, namespace};
use crate::{
    api::{
        bucket::Bucket,
        names::{Installation, Project},
    },
    kube::leader::Election,
    operator::{Operator, server},
    policy::{Policy, grants::Config},
    process,
};

#[derive(Args)]
pub struct RunArgs {
    /// Names this installation in the IDs and labels of its cloud requests. Keep it for good, also
    /// when the cluster is rebuilt, and give no two installations the same
    #[arg(long, env = "TPUQ_INSTALLATION_ID", value_name = "ID")]
    installation_id: Installation,
    /// The project of objects that name none. Without --config, it is the only one allowed
    #[arg(long, env = "TPUQ_PROJECT", required_unless_present = "config")]
    project: Option<Project>,
    /// A YAML file of grants, which say what each namespace may ask for
    #[arg(long, env = "TPUQ_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// Where code, whole logs and records of success are kept. A grant's bucket overrides it [default: none]
    #[arg(long, env = "TPUQ_BUCKET", value_name = "gs://NAME[/PREFIX]")]
    bucket: Option<Bucket>,
    /// Serve only this namespace; may be repeated [default: all]
    #[arg(long, env = "TPUQ_NAMESPACE", value_delimiter = ',', value_parser = namespace)]
    namespace: Vec<String>,
    /// How often each zone in use is listed
    #[arg(long, env = "TPUQ_POLL_INTERVAL", default_value = "10s", value_parser = duration, value_name = "DURATION")]
    poll_interval: SignedDuration,
    /// How long a call without a clear answer may still take effect. No object is let go sooner than
    /// this after such a call, or after start-up
    #[arg(long, env = "TPUQ_SETTLE_TIME", default_value = "60s", value_parser = duration, value_name = "DURATION")]
    settle_time: SignedDuration,
    /// The most creates in each project, evenly paced. Deletes have the same limit of their own
    #[arg(long, env = "TPUQ_CREATES_PER_MINUTE", default_value = "60", value_name = "COUNT")]
    creates_per_minute: NonZeroU32,
    /// Let objects adopt requests that they did not make, and so delete them. A grant's allowAdoption overrides it
    #[arg(long, env = "TPUQ_ALLOW_ADOPTION")]
    allow_adoption: bool,
    /// Give TPUs to Jobs whose Pods have the label tpuq.dev/template. It needs rights on Jobs and Pods
    #[arg(long, env = "TPUQ_JOBS")]
    jobs: bool,
    /// The same as --lease-namespace with the Pod's namespace, or the kubeconfig's
    #[arg(long, env = "TPUQ_LEADER_ELECT", hide = true)]
    leader_elect: bool,
    /// Beside the Lease in kube-public, hold the one in this namespace that earlier releases elect on, so that an upgrade or a rollback has one leader
    #[arg(long, env = "TPUQ_LEASE_NAMESPACE", value_parser = namespace, value_name = "NAMESPACE")]
    lease_namespace: Option<String>,
    /// The longest that a standby waits for a leader that has died
    #[arg(long, env = "TPUQ_LEASE_DURATION", default_value = "15s", value_parser = lease, value_name = "DURATION")]
    lease_duration: Duration,
    /// Keep this RoleBinding in each --namespace from being deleted while there are objects beside it
    #[arg(long, env = "TPUQ_HOLD_ROLE_BINDING", requires = "namespace", value_name = "NAME")]
    hold_role_binding: Option<String>,
    /// Serve /metrics, /healthz and /readyz here
    #[arg(long, env = "TPUQ_LISTEN", value_name = "IP:PORT")]
    listen: Option<SocketAddr>,
    /// The form of the logs. RUST_LOG sets their level
    #[arg(long, env = "TPUQ_LOG_FORMAT", default_value = "text")]
    log_format: LogFormat,
    #[command(flatten)]
    kubeconfig: KubeconfigFlags,
    #[command(flatten)]
    google: Google,
}

impl RunArgs {
    pub async fn run(mut self) -> anyhow::Result<()> {
        super::start_logging(self.log_format);
        let termination = process::termination()?;
        let config = self.config.as_deref().map(read_config).transpose()?;
        let cloud = (self.google.connect()?, self.google.connect_to_storage()?);
        let kube = self.kubeconfig.connect().await?;
        self.namespace.sort();
        self.namespace.dedup();
        tracing::info!(version = env!("CARGO_PKG_VERSION"), installation = %self.installation_id, "starting");

        if self.settle_time < self.google.tpu_timeout {
            tracing::warn!("--settle-time is below --tpu-timeout, so a create that lands late can leak its TPU");
        }

        let own_namespace = self.leader_elect.then(|| kube.client.default_namespace());
        let extra_namespace = self.lease_namespace.as_deref().or(own_namespace);
        let election =
            Election::new(&kube, &self.installation_id, &self.namespace, extra_namespace, self.lease_duration);
        let operator = Arc::new(Operator::new(kube.clone(), self.namespace.clone(), election));
        if let Some(address) = self.listen {
            let listener = super::listen(address).await?;
            tracing::info!("serving metrics and probes on http://{}", listener.local_addr()?);
            tokio::spawn(server::serve(listener, operator.clone()));
        }
        let election = &operator.election;
        let lead = async {
            let policy = Policy {
                installation: self.installation_id.clone(),
                default_project: self.project.clone(),
                config,
                bucket: self.bucket.clone(),
                allow_adoption: self.allow_adoption,
                poll_interval: self.poll_interval,
                settle_time: self.settle_time,
                calls_per_minute: self.creates_per_minute,
                leader_since: Timestamp::now(),
            };
            operator.lead(policy, cloud, self.hold_role_binding.as_deref(), self.jobs).await;
        };
        let lead_until_lost = async {
            election.acquire().await;
            tokio::select! {
                () = lead => bail!("a controller stopped"),
                () = election.renew_until_lost() => Ok(()),
            }
        };
        // There is nothing to drain: stopping at any point is as safe as a crash at that point has to be.
        let result = tokio::select! {
            result = Box::pin(lead_until_lost) => result.and_then(|()| start_again()),
            () = termination => Ok(()),
        };
        election.release().await;
        result
    }
}

/// Replaces this process with a new operator, which keeps nothing of the old and needs no supervisor to start it.
fn start_again() -> anyhow::Result<()> {
    tracing::warn!("the Lease was lost; starting again as a standby");
    let exec = |program: &Path| Command::new(program).args(std::env::args_os().skip(1)).exec();
    let error = std::env::current_exe().map_or_else(|error| error, |program| exec(&program));
    // The file may have been rebuilt or upgraded since. Linux still has the program that is running.
    drop(exec(Path::new("/proc/self/exe")));
    Err(error).context("the Lease was lost, and this program cannot be started again")
}

fn read_config(path: &Path) -> anyhow::Result<Config> {
    let config: Config = super::output::read_yaml(path)?;
    config.check().map_err(|why| anyhow!("{} is not valid: {why}", path.display()))?;
    Ok(config)
}

fn lease(text: &str) -> Result<Duration, String> {
    let span = duration(text)?.unsigned_abs();
    if span.as_secs() >= 3 && span.subsec_nanos() == 0 {
        Ok(span)
    } else {
        Err("write 3s or more, in whole seconds".into())
    }
}
