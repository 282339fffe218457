//! Turns what the watch shows of each set into metrics.

use std::{collections::HashMap, sync::Arc};

use crate::{
    api::{key::ObjectKey, set::QueuedResourceSet, set_status::SetPhase},
    metrics::{Metrics, phase_labels},
};

pub struct SetMetrics {
    metrics: Arc<Metrics>,
    counted: HashMap<ObjectKey, Counted>,
}

struct Counted {
    phase: Option<SetPhase>,
    requeues: i64,
}

impl SetMetrics {
    pub fn new(metrics: Arc<Metrics>) -> Self {
        Self { metrics, counted: HashMap::new() }
    }

    pub fn update(&mut self, set: &QueuedResourceSet) {
        let status = set.status.as_ref();
        let phase = status.and_then(|status| status.phase);
        let requeues = status.and_then(|status| status.requeues).unwrap_or_default().max(0);
        self.add_to_phase(phase, 1);
        // Requeues from before this process first saw the set were another's to count.
        if let Some(old) = self.counted.insert(ObjectKey::of(set), Counted { phase, requeues }) {
            self.add_to_phase(old.phase, -1);
            self.metrics.requeues.inc_by((requeues - old.requeues).try_into().unwrap_or_default());
        }
    }

    pub fn remove(&mut self, key: &ObjectKey) {
        if let Some(old) = self.counted.remove(key) {
            self.add_to_phase(old.phase, -1);
        }
    }

    fn add_to_phase(&self, phase: Option<SetPhase>, count: i64) {
        self.metrics.objects.get_or_create(&phase_labels("QueuedResourceSet", phase)).inc_by(count);
    }
}
