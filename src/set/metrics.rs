//! Turns what the watch shows of each set into metrics.

use std::{collections::HashMap, sync::Arc};

use crate::{
    api::{conditions::STALLED, key::ObjectKey, set::QueuedResourceSet, set_status::SetPhase},
    metrics::{Metrics, phase_labels},
};

pub struct SetMetrics {
    metrics: Arc<Metrics>,
    counted: HashMap<ObjectKey, Counted>,
}

struct Counted {
    phase: Option<SetPhase>,
    requeues: i64,
    fallback_replicas: i64,
    is_rebuilding: bool,
    is_stalled: bool,
}

impl SetMetrics {
    pub fn new(metrics: Arc<Metrics>) -> Self {
        Self { metrics, counted: HashMap::new() }
    }

    pub fn update(&mut self, set: &QueuedResourceSet) {
        let status = set.status.as_ref();
        let requeues = status.and_then(|status| status.requeues).unwrap_or_default().max(0);
        let new = Counted {
            phase: status.and_then(|status| status.phase),
            requeues,
            fallback_replicas: status.and_then(|status| status.fallback_replicas).unwrap_or_default().into(),
            is_rebuilding: status.is_some_and(|status| status.rebuild.is_some()),
            is_stalled: status.is_some_and(|status| status.conditions.get(STALLED).is_some()),
        };
        self.add_to_gauges(&new, 1);
        // Requeues from before this process first saw the set were another's to count.
        if let Some(old) = self.counted.insert(ObjectKey::of(set), new) {
            self.add_to_gauges(&old, -1);
            self.metrics.requeues.inc_by((requeues - old.requeues).try_into().unwrap_or_default());
        }
    }

    pub fn remove(&mut self, key: &ObjectKey) {
        if let Some(old) = self.counted.remove(key) {
            self.add_to_gauges(&old, -1);
        }
    }

    fn add_to_gauges(&self, set: &Counted, times: i64) {
        self.metrics.objects.get_or_create(&phase_labels("QueuedResourceSet", set.phase)).inc_by(times);
        self.metrics.fallback_replicas.inc_by(times * set.fallback_replicas);
        self.metrics.rebuilding_sets.inc_by(times * i64::from(set.is_rebuilding));
        self.metrics.stalled_sets.inc_by(times * i64::from(set.is_stalled));
    }
}
