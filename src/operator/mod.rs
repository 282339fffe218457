//! Puts the controllers together.

mod role_binding;
pub mod server;

use std::sync::Arc;

use self::server::Probes;
use crate::{
    admission::rate_limiter::Limiter,
    api::resource::QueuedResource,
    cloud::http::Http,
    kube::{
        cache::{Cache, Feed},
        controller::{self, Observer},
    },
    metrics::METRICS,
    policy::Policy,
    publish::{ForResources, Publisher},
    resource, set,
};

pub struct Operator<'a> {
    pub probes: &'a Probes,
    pub feeds: Vec<Feed<QueuedResource>>,
    pub cloud: Http,
    pub limiter: Limiter,
    pub role_binding: Option<&'a str>,
}

impl Operator<'_> {
    /// Runs until it is dropped. It lists everything anew, so nothing from before an election is trusted.
    pub async fn lead(self, policy: Policy) {
        let Self { probes, feeds, cloud, limiter, role_binding } = self;
        let Probes { kube, cache, namespaces, .. } = probes;

        let (set_cache, set_feeds) = Cache::new(namespaces);
        let publisher = Publisher::new(kube.clone());
        let sets = set::controller::Live::new(
            kube.clone(),
            policy.clone(),
            set_cache.clone(),
            cache.clone(),
            publisher.clone(),
        );
        let resources =
            resource::controller::Live::new(kube.clone(), cloud, policy, limiter, cache.clone(), publisher.clone());
        let (sets, resources) = (Arc::new(sets), Arc::new(resources));
        let observers: Vec<Arc<dyn Observer<QueuedResource>>> =
            vec![resources.clone(), sets.clone(), Arc::new(ForResources(publisher.clone(), cache.clone()))];

        let measured = resources.clone();
        probes.leading.get_or_init(|| Box::new(move || measured.refresh_metrics()));
        METRICS.leader.set(1);
        tracing::info!("leading");
        let in_use = |namespace: &str| cache.has_any(namespace);
        tokio::select! {
            () = controller::run(kube, resources, observers, cache.clone(), feeds) => {}
            () = controller::run(kube, sets.clone(), vec![sets], set_cache, set_feeds) => {}
            () = publisher.repair(namespaces) => {}
            () = role_binding::hold(kube, role_binding.unwrap_or_default(), namespaces, in_use), if role_binding.is_some() => {}
        }
    }
}
