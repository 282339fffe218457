//! The pool that a submission goes to: one that is named, or a spot pool of one that is made for it.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Args;
use kube::ResourceExt;
use serde_json::json;

use super::values;
use crate::{
    api::{bucket::Bucket, is_deleting, names::Zone, set::QueuedResourceSet, time::DurationSpec},
    cli::{
        cluster::Connection,
        edit::create,
        mirror::{Mirror, named},
        output,
        runs::current_set_status,
        spot_pool::{self, Accelerator, spot_pool},
    },
    kube::error::{KubeError, if_found},
    run::dispatch::size::idle_timeout,
};

const MADE_BY: (&str, &str) = ("app.kubernetes.io/created-by", "tpuq-submit");
/// An operator that runs has given a set a status by then.
const NOTICED_WITHIN: Duration = Duration::from_secs(30);

#[derive(Args)]
pub struct PoolFlags {
    /// The pool to run on
    #[arg(long, value_name = "NAME", value_parser = values::pool, conflicts_with_all = ["accelerator", "zone"])]
    pool: Option<String>,
    /// In place of --pool: make a spot pool of one TPU of this type, such as v6e-8, or use the one that was made before
    #[arg(long, alias = "accelerator-type", value_name = "TYPE", value_parser = spot_pool::accelerator, requires = "zone")]
    accelerator: Option<Accelerator>,
    /// The zone of that pool
    #[arg(long, value_parser = spot_pool::zone, requires = "accelerator")]
    zone: Option<Zone>,
}

pub enum PoolChoice {
    Named(String),
    Spot(Box<QueuedResourceSet>),
}

impl PoolFlags {
    pub fn choice(&self) -> Result<PoolChoice> {
        match (&self.pool, &self.accelerator, &self.zone) {
            (Some(name), _, _) => Ok(PoolChoice::Named(name.clone())),
            (None, Some(accelerator), Some(zone)) => Ok(PoolChoice::Spot(Box::new(pool_of_one(accelerator, zone)?))),
            _ => bail!("say where to run it: --pool lab, or --accelerator v6e-8 --zone us-east5-b"),
        }
    }
}

fn pool_of_one(accelerator: &Accelerator, zone: &Zone) -> Result<QueuedResourceSet> {
    let name = format!("spot-{}-{zone}", accelerator.name);
    let mut pool = spot_pool(&name, zone, &accelerator.node(), &json!({"pool": {"idleTimeout": "10m"}}))?;
    pool.labels_mut().insert(MADE_BY.0.into(), MADE_BY.1.into());
    Ok(pool)
}

impl PoolChoice {
    pub fn name(&self) -> String {
        match self {
            Self::Named(name) => name.clone(),
            Self::Spot(pool) => pool.name_any(),
        }
    }

    /// A pool without Runs holds no TPU, so one that is made here costs nothing if the submission then fails.
    pub async fn find_or_make(&self, cluster: &Connection) -> Result<QueuedResourceSet> {
        let name = self.name();
        let mut verb = "Using";
        if let Self::Spot(wanted) = self {
            match create(cluster, &**wanted, false).await {
                Ok(_) => verb = "Made",
                Err(KubeError::Conflict) => {}
                Err(error) => return Err(error).with_context(|| format!("cannot make the pool qrset/{name}")),
            }
        }
        let read = if_found(cluster.kube.get::<QueuedResourceSet>(&cluster.namespace, &name).await);
        let Some(pool) = read.with_context(|| format!("cannot read the pool qrset/{name}"))? else {
            bail!(
                "there is no pool {name} in the namespace {}; see `tpuq status` and --namespace, or have one made with \
                 --accelerator and --zone",
                cluster.namespace
            );
        };
        ensure!(!is_deleting(&pool), "qrset/{name} is being deleted; wait until it has gone, or choose another --pool");
        ensure!(!pool.spec.has_run(), "qrset/{name} is a sweep, and takes only its own Runs; choose another --pool");
        ensure!(pool.spec.pool.is_some(), "qrset/{name} is no pool; give it `pool: {{}}`, or choose another --pool");
        if matches!(self, Self::Spot(_)) {
            ensure!(
                pool.labels().get(MADE_BY.0).is_some_and(|maker| maker == MADE_BY.1),
                "qrset/{name} was not made by tpuq submit, and may hold other TPUs; to use it, write --pool {name}"
            );
            output::note(format_args!("{verb} the pool qrset/{name}. {}", terms(&pool)));
        }
        Ok(pool)
    }
}

/// What it may hold, and for how long. Someone may have edited it since it was made.
fn terms(pool: &QueuedResourceSet) -> String {
    let (spec, template) = (&pool.spec, json!(pool.spec.template));
    let accelerator = template.pointer("/spec/tpu/nodeSpec/0/node/acceleratorType").and_then(|it| it.as_str());
    let zone = template.pointer("/spec/zone").and_then(|it| it.as_str()).unwrap_or("its placements' zones");
    let tier = if template.pointer("/spec/spot").is_some() { "spot " } else { "" };
    let idle = DurationSpec::tidy(idle_timeout(spec)).map(|idle| idle.to_string()).unwrap_or_default();
    let kept = spec.pool.as_ref().and_then(|pool| pool.min_replicas).filter(|count| *count > 0);
    let kept = kept.map(|count| format!(", but for {count} that it always keeps")).unwrap_or_default();
    format!(
        "It holds at most {} {tier}{} in {zone}, which bills while there is work and for {idle} after{kept}.",
        spec.replicas(),
        accelerator.unwrap_or("TPU")
    )
}

/// The `status.bucket` of the pool, once the operator has seen it.
pub async fn bucket_of(cluster: &Connection, pool: &QueuedResourceSet) -> Result<Option<Bucket>> {
    if let Some(status) = current_set_status(pool) {
        return Ok(status.bucket.clone());
    }
    let name = pool.name_any();
    let mut mirror = Mirror::<QueuedResourceSet>::load(cluster.kube.api(&cluster.namespace), named(&name)).await?;
    let seen = async {
        loop {
            let pool = mirror.objects().pop().with_context(|| format!("qrset/{name} was deleted"))?;
            if let Some(status) = current_set_status(&pool) {
                return Ok(status.bucket.clone());
            }
            mirror.changed().await?;
        }
    };
    let unseen = |_| anyhow!("no operator has seen qrset/{name}; check that one runs and serves this namespace");
    tokio::time::timeout(NOTICED_WITHIN, seen).await.map_err(unseen)?
}
