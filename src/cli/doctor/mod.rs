//! `tpuq doctor`: checks the set-up from where it runs, and gives the fix for what fails. It only reads, but for `live`.

mod bucket;
mod iam;
mod live;
mod operator;

use anyhow::{Context, Result};
use clap::Args;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{Api, ResourceExt, api::ListParams};
use serde_json::{Value, json};

use super::{
    Exit,
    cluster::KubeconfigFlags,
    google::{CloudScope, Google},
    namespace, output,
};
use crate::{
    api::{
        bucket::Bucket,
        crd,
        names::{Project, Zone},
        resource::QueuedResource,
    },
    cloud::{Location, client::Client, http::Http},
    kube::{
        client::{KubeClient, scopes, with_timeout},
        error::KubeError,
    },
    text::error_chain,
};

const OLDEST_MINOR: u32 = 30;
/// An operator that runs has given an object a phase by then.
const NOTICED_WITHIN: SignedDuration = SignedDuration::from_mins(5);
const INSTALL: &str = "Install or upgrade the chart, or run: tpuq crds | kubectl apply --server-side -f -";

#[derive(Args)]
pub struct Doctor {
    #[command(flatten)]
    target: TargetFlags,
    /// A namespace whose objects are checked; may be repeated [default: all]
    #[arg(long, short, env = "TPUQ_NAMESPACE", value_delimiter = ',', value_parser = namespace)]
    namespace: Vec<String>,
    /// A type that each --zone must offer, such as v6e-16; may be repeated
    #[arg(
        long,
        alias = "accelerator",
        env = "TPUQ_ACCELERATOR_TYPE",
        value_delimiter = ',',
        requires = "zone",
        value_name = "TYPE"
    )]
    accelerator_type: Vec<String>,
    /// The service account that the TPU VMs run as [default: the project's Compute Engine account]
    #[arg(long, env = "TPUQ_NODE_ACCOUNT", value_name = "EMAIL")]
    node_account: Option<String>,
    /// The operator's bucket [default: each that a pool shows]
    #[arg(long, env = "TPUQ_BUCKET", value_name = "gs://NAME[/PREFIX]")]
    bucket: Option<Bucket>,
    #[command(flatten)]
    kubeconfig: KubeconfigFlags,
    #[command(flatten)]
    live: live::LiveFlags,
    #[command(flatten)]
    google: Google,
    #[command(flatten)]
    iam_flags: iam::IamFlags,
}

/// A [`CloudScope`] whose project may be left to the operator.
#[derive(Args)]
struct TargetFlags {
    /// The Google Cloud project [default with --live: the operator's]
    #[arg(long, env = "TPUQ_PROJECT", required_unless_present = "live")]
    project: Option<Project>,
    /// A zone; may be repeated [default: all]
    #[arg(long, env = "TPUQ_ZONE", value_delimiter = ',')]
    zone: Vec<Zone>,
    /// Call Google as this service account
    #[arg(long, env = "TPUQ_IMPERSONATE", value_name = "EMAIL")]
    impersonate: Option<String>,
}

impl TargetFlags {
    fn scope(&self) -> Result<CloudScope> {
        let project = self.project.clone().context("name the project with --project")?;
        Ok(CloudScope { project, zone: self.zone.clone(), impersonate: self.impersonate.clone() })
    }
}

enum Finding {
    Passed(String),
    /// What is wrong, and the fix.
    Failed(String),
    /// Why it could not be checked.
    Skipped(String),
}

use Finding::{Failed, Passed, Skipped};

/// Prints each finding as it comes, since a check may wait for a timeout.
#[derive(Default)]
struct Checklist {
    failures: usize,
}

impl Checklist {
    /// Returns whether the checks that build on this one can go ahead.
    fn add(&mut self, check: &str, finding: Finding) -> Result<bool> {
        let (verdict, text, usable) = match finding {
            Passed(text) => ("ok", text, true),
            Failed(text) => ("FAILED", text, false),
            Skipped(text) => ("skipped", text, true),
        };
        if !usable {
            self.failures += 1;
        }
        output::print(&format!("{verdict:<8}{check:<14}{}\n", text.replace('\n', &format!("\n{:22}", ""))))?;
        Ok(usable)
    }
}

impl Doctor {
    pub async fn run(self) -> Result<Exit> {
        if self.live.live {
            return Box::pin(live::run(&self)).await;
        }
        let (cloud, cloud_scope) = (Client(self.google.connect()?), self.target.scope()?);
        let mut checklist = Checklist::default();
        let (finding, kube) = check_cluster(&self.kubeconfig).await;
        checklist.add("cluster", finding)?;
        for wanted in crd::all() {
            let finding = match &kube {
                Some(kube) => check_crd(kube, &wanted).await,
                None => {
                    Skipped(format!("{}: needs the cluster", wanted["metadata"]["name"].as_str().unwrap_or_default()))
                }
            };
            checklist.add("CRD", finding)?;
        }
        for scope in scopes(&self.namespace) {
            let finding = match &kube {
                Some(kube) => check_objects(kube, scope).await,
                None => Skipped("needs the cluster".into()),
            };
            checklist.add("objects", finding)?;
        }
        let has_token = checklist.add("credentials", self.check_credentials().await?)?;
        for location in cloud_scope.locations() {
            let finding =
                if has_token { check_access(&cloud, &location).await } else { Skipped("needs credentials".into()) };
            let can_list = checklist.add("API access", finding)? && has_token;
            let finding = if can_list {
                self.check_accelerators(&cloud, &location).await
            } else {
                Skipped("needs API access".into())
            };
            checklist.add("accelerators", finding)?;
        }
        if has_token {
            self.check_iam(&mut checklist, &cloud_scope.project).await?;
            self.check_buckets(&mut checklist, kube.as_ref()).await?;
        } else {
            for check in ["identity", "permissions", "node account", "bucket"] {
                checklist.add(check, Skipped("needs credentials".into()))?;
            }
        }
        for scope in scopes(&self.namespace) {
            checklist.add("operator", operator::check(kube.as_ref(), scope).await)?;
        }
        Ok(if checklist.failures == 0 { Exit::Done } else { Exit::Findings })
    }

    async fn check_credentials(&self) -> Result<Finding> {
        let Some(auth) = self.google.auth()? else { return Ok(Skipped("--no-credentials is set".into())) };
        let account = self.target.impersonate.as_deref();
        let fix = "On your own machine, run: gcloud auth application-default login. In a Pod, set up Workload \
                   Identity, federation or a key.";
        let limit = self.google.tpu_timeout.unsigned_abs() / 2;
        Ok(match tokio::time::timeout(limit, auth.token(None)).await {
            Err(_) => Failed(format!("No access token for Google came within {limit:?}.\n{fix}")),
            Ok(Err(error)) => Failed(format!("{error}\n{fix}")),
            Ok(Ok(_)) if account.is_none() => Passed("Application Default Credentials give a token".into()),
            Ok(Ok(_)) => match tokio::time::timeout(limit, auth.token(account)).await {
                Ok(Ok(_)) => {
                    Passed(format!("Application Default Credentials can act as {}", account.unwrap_or_default()))
                }
                Ok(Err(error)) => {
                    Failed(format!("{error}\nGrant roles/iam.serviceAccountTokenCreator on that account."))
                }
                Err(_) => {
                    Failed("The IAM Credentials API did not answer.\nCheck the network and --iam-endpoint.".into())
                }
            },
        })
    }

    async fn check_accelerators(&self, cloud: &Client<Http>, location: &Location) -> Finding {
        let zone = &location.zone;
        if *zone == Zone::every() {
            return Skipped("name a zone with --zone".into());
        }
        let mut types = match cloud.accelerator_types(location).await {
            Ok(types) => types,
            Err(error) => return Failed(error.advice_for_cli()),
        };
        types.sort_by_key(|name| {
            name.rsplit_once('-').map(|(generation, size)| (generation.to_owned(), size.parse::<u32>().ok()))
        });
        let offered = types.join(", ");
        match self.accelerator_type.iter().find(|wanted| !types.contains(wanted)) {
            _ if types.is_empty() => Failed(format!("{zone} offers this project no TPUs.\nChoose another zone.")),
            Some(missing) => {
                let fix = crate::cloud::unserved_type_hint(missing).unwrap_or("Choose another zone or type.");
                Failed(format!("{zone} does not offer {missing}; it offers {offered}.\n{fix}"))
            }
            None if self.accelerator_type.is_empty() => Passed(format!("{zone} offers {offered}")),
            None => Passed(format!("{zone} offers {}", self.accelerator_type.join(", "))),
        }
    }
}

async fn check_cluster(kubeconfig: &KubeconfigFlags) -> (Finding, Option<KubeClient>) {
    let kube = match kubeconfig.connect().await {
        Ok(kube) => kube,
        Err(error) => return (Failed(error_chain(error.as_ref())), None),
    };
    let server = &kube.server;
    let version = match with_timeout(kube.client.apiserver_version()).await {
        Ok(version) => version,
        Err(error) => {
            let fix =
                "Check the kubeconfig's context and login, and HTTPS_PROXY and NO_PROXY: kubectl version should work.";
            return (Failed(format!("{server}: {error}\n{fix}\n{}", output::IF_SERVED)), None);
        }
    };
    let found = format!("Kubernetes {} at {server}", version.git_version);
    let old = version.minor.trim_end_matches('+').parse::<u32>().is_ok_and(|minor| minor < OLDEST_MINOR);
    (if old { Failed(format!("{found}\nUpgrade it to 1.{OLDEST_MINOR} or later.")) } else { Passed(found) }, Some(kube))
}

async fn check_crd(kube: &KubeClient, wanted: &Value) -> Finding {
    let name = wanted["metadata"]["name"].as_str().unwrap_or_default();
    let stored = match with_timeout(Api::<CustomResourceDefinition>::all(kube.client.clone()).get(name)).await {
        Ok(stored) => json!(stored),
        Err(KubeError::NotFound) => return Failed(format!("{name} is not installed.\n{INSTALL}")),
        // Neither the operator nor most users may read CRDs, but anyone may ask what is served.
        Err(KubeError::Forbidden(_)) => return check_crd_is_served(kube, wanted, name).await,
        Err(error) => return Failed(format!("{name} cannot be read: {error}\nCheck the kubeconfig's login.")),
    };
    // Through the same type, which changes how numbers are written.
    let ours =
        serde_json::from_value::<CustomResourceDefinition>(wanted.clone()).map(|crd| json!(crd)).unwrap_or_default();
    let mut conditions = stored["status"]["conditions"].as_array().into_iter().flatten();
    if stored["metadata"].get("deletionTimestamp").is_some() {
        Failed(format!(
            "{name} is being deleted, and its objects with it.\nKeep the operator running until it has gone."
        ))
    } else if stored["spec"]["versions"] != ours["spec"]["versions"] {
        Failed(format!(
            "{name} is not that of this version of tpuq.\nUse the tpuq that matches the cluster's. Or: {INSTALL}"
        ))
    } else if !conditions.any(|it| it["type"] == "Established" && it["status"] == "True") {
        Failed(format!("{name} is not served.\nFor the cause, run: kubectl describe crd {name}"))
    } else {
        Passed(format!("{name} matches this version"))
    }
}

async fn check_crd_is_served(kube: &KubeClient, wanted: &Value, name: &str) -> Finding {
    let group = <QueuedResource as kube::Resource>::api_version(&());
    match with_timeout(kube.client.list_api_group_resources(&group)).await {
        Ok(list) if list.resources.iter().any(|it| it.kind == wanted["spec"]["names"]["kind"]) => {
            Skipped(format!("{name} is installed, but this account may not read it to compare versions"))
        }
        Ok(_) | Err(KubeError::NotServed(_)) => Failed(format!("{name} is not installed.\n{INSTALL}")),
        Err(error) => Failed(format!("{name} cannot be looked for: {error}\nCheck the kubeconfig's login.")),
    }
}

async fn check_objects(kube: &KubeClient, scope: Option<&str>) -> Finding {
    let place = scope.map_or("all namespaces".into(), |name| format!("the namespace {name}"));
    let list = match with_timeout(kube.scoped::<QueuedResource>(scope).list(&ListParams::default().limit(500))).await {
        Ok(list) => list.items,
        Err(KubeError::NotServed(_)) => return Skipped("needs the CRDs".into()),
        Err(error) => {
            return Failed(format!("{error}\nAllow this account that, or name its namespaces with --namespace."));
        }
    };
    let is_old = |object: &&QueuedResource| {
        object.creation_timestamp().is_some_and(|time| Timestamp::now().duration_since(time.0) > NOTICED_WITHIN)
    };
    match list.iter().filter(|object| object.is_unreconciled()).find(is_old) {
        Some(object) => Failed(format!(
            "No operator has seen {}/{}.\nCheck that one runs and serves that namespace, and read its log.",
            object.namespace().unwrap_or_default(),
            object.name_any()
        )),
        None => Passed(format!("QueuedResources can be listed in {place}")),
    }
}

async fn check_access(cloud: &Client<Http>, location: &Location) -> Finding {
    match futures::try_join!(cloud.requests(location), cloud.nodes(location)) {
        Ok((requests, nodes)) => {
            Passed(format!("{location} can be read; requests: {}, nodes: {}", requests.items.len(), nodes.len()))
        }
        Err(error) => Failed(format!("{location}: {}", error.advice_for_cli())),
    }
}
