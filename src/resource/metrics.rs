//! Turns what the watch shows of each object into metrics.

use std::{collections::HashMap, sync::Arc, time::Instant};

use crate::{
    api::{
        node::chips_in,
        resource::{Management, QueuedResource},
        status::{Phase, Status},
    },
    cloud::wire::RequestState,
    kube::cache::ObjectKey,
    metrics::{Labels, METRICS, phase_labels},
};

#[derive(Default)]
pub struct UsageMetrics {
    lines: HashMap<ObjectKey, Line>,
    /// Chips now held, and since when their time has not been counted.
    held: HashMap<Arc<Labels>, (u32, Instant)>,
}

#[derive(Clone, PartialEq)]
struct Line {
    phase: Option<Phase>,
    chips: Option<(Arc<Labels>, u32)>,
    waiting: bool,
    ended: bool,
    unreleased: bool,
}

impl UsageMetrics {
    pub fn note(&mut self, object: &QueuedResource) {
        let blank = Status::default();
        let status = object.status.as_ref().unwrap_or(&blank);
        let line = Line {
            phase: status.phase,
            chips: self.chips(object, status),
            // A request that is found running has had its wait unseen.
            waiting: status.active_time.is_none()
                && (object.spec.management() == Management::Create || status.name.is_some()),
            ended: status.outcome.is_some(),
            unreleased: status.outcome.is_some() && status.release_time.is_none() && !status.is_observer(),
        };
        self.book(&line, 1);
        // What happened before this process first saw the object was another's to count.
        let Some(old) = self.lines.insert(ObjectKey::of(object), line) else { return };
        self.book(&old, -1);
        // Its owner, if it has one, counts the rest.
        if status.is_observer() {
            return;
        }
        if let (true, Some(active), Some(created)) = (old.waiting, status.active_time, status.create_time) {
            let wait = active.duration_since(created).as_secs_f64().max(0.0);
            METRICS.queue_wait.get_or_create(&vec![tier_label(status)]).observe(wait);
        }
        if let (false, Some(outcome)) = (old.ended, &status.outcome) {
            METRICS
                .outcomes
                .get_or_create(&vec![("outcome", format!("{:?}", outcome.reason)), tier_label(status)])
                .inc();
        }
    }

    pub fn forget(&mut self, key: &ObjectKey) {
        if let Some(old) = self.lines.remove(key) {
            self.book(&old, -1);
        }
    }

    /// Brings the chip-seconds up to now.
    pub fn settle(&mut self) {
        self.held.iter_mut().for_each(|(labels, held)| accrue(labels, held));
    }

    fn chips(&self, object: &QueuedResource, status: &Status) -> Option<(Arc<Labels>, u32)> {
        status
            .state
            .as_ref()
            .filter(|state| RequestState::of(state) == RequestState::Active && !status.is_observer())?;
        let (zone, accelerator) = (&status.intent.as_ref()?.zone, status.accelerator_type.as_ref()?);
        let labels = vec![("zone", zone.to_string()), ("type", accelerator.clone()), tier_label(status)];
        let slices = u32::try_from(object.spec.request.slices().unwrap_or(status.nodes.len())).ok()?;
        let shared = self.held.get_key_value(&labels).map(|(shared, _)| shared.clone());
        Some((shared.unwrap_or_else(|| labels.into()), chips_in(accelerator)?.checked_mul(slices)?))
    }

    fn book(&mut self, line: &Line, sign: i32) {
        METRICS.objects.get_or_create(&phase_labels("QueuedResource", line.phase)).inc_by(sign.into());
        METRICS.unreleased.inc_by(i64::from(sign) * i64::from(line.unreleased));
        if let Some((labels, chips)) = &line.chips {
            let held = self.held.entry(labels.clone()).or_insert_with(|| (0, Instant::now()));
            accrue(labels, held);
            held.0 = if sign > 0 { held.0.saturating_add(*chips) } else { held.0.saturating_sub(*chips) };
            METRICS.chips.get_or_create(labels).set(held.0.into());
        }
    }
}

fn accrue(labels: &Labels, (chips, since): &mut (u32, Instant)) {
    let elapsed = std::mem::replace(since, Instant::now()).elapsed();
    METRICS.chip_seconds.get_or_create(labels).inc_by(f64::from(*chips) * elapsed.as_secs_f64());
}

fn tier_label(status: &Status) -> (&'static str, String) {
    ("tier", status.tier.map_or_else(|| "Unknown".into(), |tier| format!("{tier:?}")))
}
