//! Keeps admission informed of the `ChipQuota`s, and their status and metrics informed by admission.

use std::{collections::HashSet, sync::Arc, time::Duration};

use futures::StreamExt;
use jiff::Timestamp;
use kube::{
    Api, Resource, ResourceExt,
    runtime::{
        reflector::{Store, store::Writer},
        watcher,
    },
};

use crate::{
    admission::{
        SharedAdmission,
        quota::{QuotaKnowledge, class::covers_namespace, report::QuotaReport},
    },
    api::{
        conditions::Summary,
        key::ObjectKey,
        lenient::Unreadable,
        quota::{ChipQuota, QuotaStatus},
        reason::Reason,
        set::QueuedResourceSet,
    },
    kube::{
        cache::Observer,
        client::{KubeClient, with_timeout},
        error::KubeError,
        watch::{classify, watch},
    },
    metrics::Metrics,
    policy::Policy,
};

/// However many requests come and go, a quota's status is written no more often than this, or than once a poll.
const REPORT_INTERVAL: Duration = Duration::from_secs(1);

pub struct QuotaKeeper<'a> {
    pub kube: &'a KubeClient,
    pub policy: &'a Policy,
    /// Empty for all.
    pub namespaces: &'a [String],
    pub admission: &'a SharedAdmission,
    pub metrics: &'a Metrics,
}

impl QuotaKeeper<'_> {
    /// Runs until it is dropped. Nothing is admitted before `objects_loaded`, so that every line is whole by then.
    pub async fn run(self, objects_loaded: impl Future<Output = ()>) {
        let writer = Writer::default();
        let store = writer.as_reader();
        objects_loaded.await;
        tokio::join!(self.follow(writer), self.report(&store));
    }

    async fn follow(&self, mut writer: Writer<ChipQuota>) {
        let store = writer.as_reader();
        let mut events = watch(self.api(), watcher::Config::default()).boxed();
        // After that, a refusal leaves the last list in force: an API server that is starting refuses for a moment.
        let mut has_listed = false;
        while let Some(event) = events.next().await {
            let knowledge = match event {
                Ok(event @ (watcher::Event::Init | watcher::Event::InitApply(_))) => {
                    writer.apply_watcher_event(&event);
                    continue;
                }
                Ok(event) => {
                    writer.apply_watcher_event(&event);
                    has_listed = true;
                    QuotaKnowledge::Known
                }
                Err(error) if !has_listed => match self.explain(&error).await {
                    Some(knowledge) => knowledge,
                    None => continue,
                },
                Err(_) => continue,
            };
            let quotas = self.own_quotas(&store);
            self.admission.with(|admission| {
                admission.quotas.set_quotas(quotas.iter().map(AsRef::as_ref));
                admission.quotas.set_knowledge(knowledge);
            });
        }
    }

    /// Without the CRD there are no quotas. The API server checks rights first, so a refusal does not show that it has one.
    async fn explain(&self, error: &watcher::Error) -> Option<QuotaKnowledge> {
        let error = classify(error);
        if matches!(error, KubeError::Unreachable(_)) {
            return None;
        }
        let kinds = with_timeout(self.kube.client.list_api_group_resources(&ChipQuota::api_version(&()))).await.ok()?;
        match error {
            _ if !kinds.resources.iter().any(|kind| kind.name == ChipQuota::plural(&())) => Some(QuotaKnowledge::Known),
            KubeError::Forbidden(why) => Some(QuotaKnowledge::Forbidden(why)),
            _ => None,
        }
    }

    /// Those that can match a request of this installation.
    fn own_quotas(&self, store: &Store<ChipQuota>) -> Vec<Arc<ChipQuota>> {
        let mut quotas = store.state();
        quotas.retain(|quota| {
            let serves_it = self.namespaces.iter().any(|namespace| covers_namespace(&quota.spec, namespace));
            let is_named = quota.spec.installation().is_none_or(|named| *named == self.policy.installation);
            is_named && (self.namespaces.is_empty() || serves_it)
        });
        quotas
    }

    async fn report(&self, store: &Store<ChipQuota>) {
        let mut warned = HashSet::new();
        loop {
            tokio::time::sleep(REPORT_INTERVAL.min(self.policy.poll_interval.unsigned_abs())).await;
            let report =
                |quota: Arc<ChipQuota>| Some((self.admission.with(|it| it.quotas.report(&quota.name_any()))?, quota));
            let reports: Vec<_> = self.own_quotas(store).into_iter().filter_map(report).collect();
            self.update_metrics(&reports);
            for (report, quota) in reports {
                if let Some(other) = self.other_writer(&quota) {
                    if !report.namespaces.is_empty() && warned.insert(quota.uid()) {
                        tracing::warn!(
                            quota = quota.name_any(),
                            other,
                            "another installation matches this ChipQuota too, and writes its status. Each may use all \
                             of its chips. Give it match.installation"
                        );
                    }
                } else if let Err(error) = self.write_status(&quota, report).await
                    && !matches!(error, KubeError::Conflict | KubeError::NotFound)
                {
                    self.metrics.reconcile_errors.get_or_create(&vec![("kind", "ChipQuota".into())]).inc();
                    tracing::warn!(quota = quota.name_any(), %error, "cannot write the ChipQuota's status");
                }
            }
        }
    }

    fn other_writer<'a>(&self, quota: &'a ChipQuota) -> Option<&'a str> {
        let status = quota.status.as_ref()?;
        // After an edit the writer may no longer match, so whoever comes first takes over.
        let is_current = status.observed_generation == quota.metadata.generation;
        status.installation.as_deref().filter(|writer| is_current && *writer != self.policy.installation.as_str())
    }

    async fn write_status(&self, quota: &ChipQuota, report: QuotaReport) -> Result<(), KubeError> {
        let mut status = QuotaStatus {
            observed_generation: quota.metadata.generation,
            conditions: quota.status.as_ref().map(|status| status.conditions.clone()).unwrap_or_default(),
            installation: Some(self.policy.installation.to_string()),
            used: Some(report.namespaces.iter().map(|namespace| namespace.used).sum()),
            waiting: Some(report.namespaces.iter().map(|namespace| namespace.waiting).sum()),
            namespaces: report.namespaces,
            turn: report.turn,
            line: report.line,
            unreadable: None,
        };
        let now = Timestamp::now();
        if let Some(unreadable) = &quota.spec.unreadable {
            let fields = unreadable.fields.join(", ");
            let message = format!("This version of tpuq cannot read {fields}, and admits nothing. {}", Unreadable::FIX);
            status.conditions.summarize(Summary::Stalled, &Reason::Unreadable, &message, now);
        } else {
            status.conditions.summarize(Summary::Ready, &Reason::Ready, "The quota is in force.", now);
        }
        status.conditions.set_observed_generation(quota.metadata.generation.unwrap_or_default());
        if quota.status.as_ref() != Some(&status) {
            self.kube.patch_status(&self.api(), quota, &status).await?;
        }
        Ok(())
    }

    fn update_metrics(&self, reports: &[(QuotaReport, Arc<ChipQuota>)]) {
        let Metrics { quota_chips, quota_used, quota_waiting, .. } = self.metrics;
        for family in [quota_chips, quota_used, quota_waiting] {
            family.clear();
        }
        for (report, quota) in reports {
            quota_chips.get_or_create(&vec![("quota", quota.name_any())]).set(quota.spec.chips.unwrap_or_default());
            for namespace in &report.namespaces {
                let labels = vec![("quota", quota.name_any()), ("namespace", namespace.name.clone())];
                quota_used.get_or_create(&labels).set(namespace.used);
                quota_waiting.get_or_create(&labels).set(namespace.waiting);
            }
        }
    }

    fn api(&self) -> Api<ChipQuota> {
        Api::all(self.kube.client.clone())
    }
}

/// Children take their place in line from their set.
impl Observer<QueuedResourceSet> for SharedAdmission {
    fn on_apply(&self, set: &QueuedResourceSet) {
        self.with(|admission| admission.quotas.observe_set(set));
    }

    fn on_delete(&self, key: &ObjectKey) {
        self.with(|admission| admission.quotas.forget_set(key));
    }
}
