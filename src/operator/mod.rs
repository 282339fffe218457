//! Puts the controllers together.

mod quotas;
mod role_binding;
pub mod server;

use std::sync::{Arc, OnceLock};

use futures::{FutureExt, future::select_all};

use self::quotas::QuotaKeeper;
use crate::{
    admission::SharedAdmission,
    api::resource::QueuedResource,
    cloud::http::Http,
    job::controller::JobContext,
    kube::{cache::Cache, client::KubeClient, runner::Runner},
    metrics::Metrics,
    policy::Policy,
    pool::controller::SetContext,
    publish::{Publisher, ResourcePublisher},
    resource::controller::ResourceContext,
    run::{
        self,
        controller::{Caches, RunContext, pool_of, tpu_of},
    },
    set::index::parent_of,
};

/// One process, whether it leads or stands by.
pub struct Operator {
    kube: KubeClient,
    /// Empty for all.
    namespaces: Vec<String>,
    metrics: Arc<Metrics>,
    leading: OnceLock<Leading>,
}

/// What the probes and metrics need of a leader.
struct Leading {
    resources: Arc<ResourceContext>,
    cache: Cache<QueuedResource>,
}

impl Operator {
    pub fn new(kube: KubeClient, namespaces: Vec<String>) -> Self {
        Self { kube, namespaces, metrics: Arc::new(Metrics::new()), leading: OnceLock::new() }
    }

    /// Runs until it is dropped. It lists everything anew, so nothing from before an election is trusted.
    pub async fn lead(&self, policy: Policy, cloud: Http, held_role_binding: Option<&str>, serves_jobs: bool) {
        let Self { kube, namespaces, metrics, .. } = self;
        let (resource_cache, resource_reflectors) = Cache::new(namespaces);
        let (set_cache, set_reflectors) = Cache::new(namespaces);
        let (run_cache, run_reflectors) = Cache::new(namespaces);
        let caches = Caches {
            resources: resource_cache.clone(),
            sets: set_cache.clone(),
            runs: run_cache.clone(),
            run_index: Arc::default(),
        };
        let publisher = Publisher::new(kube.clone());
        let admission = Arc::new(SharedAdmission::new(&policy, fastrand::u64(..)));
        let resources = Arc::new(ResourceContext::new(
            kube.clone(),
            cloud.for_operator(metrics.clone()),
            policy.clone(),
            caches.clone(),
            publisher.clone(),
            admission.clone(),
            metrics.clone(),
        ));
        let sets = Arc::new(SetContext::new(
            kube.clone(),
            policy.clone(),
            caches.clone(),
            publisher.clone(),
            admission.clone(),
            metrics.clone(),
        ));
        let runs = Arc::new(RunContext::new(kube.clone(), policy.clone(), caches.clone(), metrics.clone()));
        let run_runner = Runner::new(runs.clone(), run_cache, metrics.clone());
        let resource_runner = Runner::new(resources.clone(), resource_cache.clone(), metrics.clone());
        let set_runner = Runner::new(sets.clone(), set_cache.clone(), metrics.clone());
        let resource_publisher =
            Arc::new(ResourcePublisher { publisher: publisher.clone(), cache: resource_cache.clone() });

        let mut tasks = vec![resources.serve_admission().boxed_local(), publisher.repair(namespaces).boxed_local()];
        let objects_loaded = async {
            resource_cache.wait_until_loaded().await;
            set_cache.wait_until_loaded().await;
        };
        let quotas = QuotaKeeper { kube, policy: &policy, namespaces, admission: &admission, metrics };
        tasks.push(quotas.run(objects_loaded).boxed_local());
        // Each kind has one watch, and so one controller, for each namespace or for the cluster.
        let reflectors = resource_reflectors.into_iter().zip(set_reflectors).zip(run_reflectors);
        for ((mut resource_reflector, mut set_reflector), mut run_reflector) in reflectors {
            resource_reflector.trim_with(without_outputs);
            run_reflector.trim_with(run::trim);
            let index = caches.run_index.clone();
            run_reflector.share_with(move |run| index.insert(run.clone()));
            run_reflector.add_observer(run_runner.clone());
            set_reflector.add_observer(runs.clone());
            // First, so that a set never sees a request held before it sees the child that holds it.
            resource_reflector.add_observer(sets.children.clone());
            resource_reflector.add_observer(resource_runner.clone());
            resource_reflector.add_observer(resource_publisher.clone());
            set_reflector.add_observer(set_runner.clone());
            set_reflector.add_observer(admission.clone());

            if serves_jobs {
                let jobs = JobContext::new(kube, &policy, &set_cache, &resource_cache, &admission, metrics);
                let (sets, children) = (set_reflector.subscribe(), resource_reflector.subscribe());
                tasks.push(jobs.run(set_reflector.namespace(), sets, children).boxed_local());
            }
            let set_controller = set_reflector
                .into_controller(kube)
                .watches_shared_stream(resource_reflector.subscribe(), |child| parent_of(&child))
                .watches_shared_stream(run_reflector.subscribe(), |run| pool_of(&run));
            let (tpus, holders, caches) = (resource_reflector.subscribe(), run_reflector.subscribe(), caches.clone());
            let run_controller =
                run_reflector.into_controller(kube).watches_shared_stream(tpus, move |tpu| caches.runs_of(&tpu));
            let resource_controller =
                resource_reflector.into_controller(kube).watches_shared_stream(holders, |run| tpu_of(&run));
            tasks.push(run_runner.clone().run(run_controller).boxed_local());
            tasks.push(set_runner.clone().run(set_controller).boxed_local());
            tasks.push(resource_runner.clone().run(resource_controller).boxed_local());
        }
        if let Some(binding) = held_role_binding {
            tasks.push(role_binding::hold(kube, binding, namespaces, &caches).boxed_local());
        }

        self.leading.get_or_init(|| Leading { resources: resources.clone(), cache: resource_cache.clone() });
        metrics.leader.set(1);
        tracing::info!("leading");
        select_all(tasks).await;
    }
}

/// A `QueuedResource` as the cache holds it.
fn without_outputs(mut object: QueuedResource) -> QueuedResource {
    if let Some(status) = &mut object.status {
        status.outputs = None;
    }
    object
}
