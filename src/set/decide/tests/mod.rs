//! Short stories of one set, with the test playing its children and the clock.

mod attempts;
mod changes;
mod confirming;
pub mod fallbacks;
mod quotas;
mod renewals;
mod stopping;

use std::collections::BTreeMap;

use serde_json::{Value, from_value, json};

use super::*;
use crate::admission::readings::{Freshness, Reading};
use crate::api::{
    conditions::{RECONCILING, STALLED, SYNCED},
    reason::Reason,
    set_status::SetPhase::{self, Completed, Degraded, Ready, Suspended, Waiting},
    status::{Phase, Status},
};
use crate::set::child::Amendment;

pub fn at(seconds: i64) -> Timestamp {
    Timestamp::from_second(2_000_000_000 + seconds).unwrap()
}

pub fn read_at(seconds: i64) -> Freshness {
    Freshness::Read(Reading { at: at(seconds) })
}

pub fn fallback(timeout: &str) -> Value {
    json!({"wait": {"timeout": timeout, "onTimeout": "FallBackToOnDemand"}})
}

/// A child, as far as the stories tell children apart.
#[derive(Debug, PartialEq)]
pub struct ChildSummary {
    serial: i64,
    zone: String,
    on_demand: bool,
}

pub fn spot(serial: i64, zone: &str) -> ChildSummary {
    ChildSummary { serial, zone: zone.into(), on_demand: false }
}

pub fn on_demand(serial: i64, zone: &str) -> ChildSummary {
    ChildSummary { on_demand: true, ..spot(serial, zone) }
}

type Decide = Box<dyn Fn(&QueuedResourceSet, Snapshot<'_>, &Policy, Timestamp) -> SetDecision>;

pub struct Story {
    pub decide: Decide,
    pub set: Value,
    /// By serial.
    pub children: BTreeMap<i64, Child>,
    /// The API server refuses new children in this zone.
    pub refused_zone: Option<&'static str>,
    refusals: BTreeMap<Serial, String>,
    policy: Policy,
    pub now: i64,
    /// When the status of every child was last confirmed. By default that is now.
    freshness: Option<Freshness>,
    edited_at: i64,
    requeue_at: Option<Timestamp>,
    read_requests: Vec<ReadRequest>,
    pub events: Vec<Reason>,
}

impl Story {
    /// One spot replica in the zone a, with this merge patch on the spec.
    pub fn new(spec: &Value) -> Self {
        let template = json!({"spec": {"zone": "a", "spot": {}, "tpu": {"nodeSpec": [{"node": {}}]}}});
        let mut story = Self {
            decide: Box::new(|set, view, policy, now| {
                decide(set, &set.status.clone().unwrap_or_default(), view, policy, now)
            }),
            set: json!({"metadata": {"name": "s", "namespace": "n", "uid": "u"}, "spec": {"template": template}}),
            children: BTreeMap::new(),
            refused_zone: None,
            refusals: BTreeMap::new(),
            policy: Policy::for_tests(at(-999)),
            now: 0,
            freshness: None,
            edited_at: 0,
            requeue_at: None,
            read_requests: vec![],
            events: vec![],
        };
        story.edit(spec);
        story
    }

    /// With a start-up script, which may delete its TPU.
    pub fn scripted(spec: &Value) -> Self {
        let mut spec = spec.clone();
        spec["template"]["spec"]["tpu"] = json!({"nodeSpec": [{"node": {"metadata": {"startup-script": "x"}}}]});
        Self::new(&spec)
    }

    fn in_zones(zones: &[&str], stagger: &str) -> Self {
        let placements: Value = zones.iter().map(|zone| json!({"zone": zone})).collect();
        Self::new(&json!({"placements": placements, "stagger": stagger}))
    }

    pub fn edit(&mut self, spec: &Value) -> &mut Self {
        json_patch::merge(&mut self.set["spec"], spec);
        self.edited_at = self.now;
        self.settle()
    }

    /// An edit that changes the revision and nothing else.
    pub fn edit_template(&mut self) -> &mut Self {
        self.edit(&json!({"template": {"metadata": {"labels": {"edit": self.events.len().to_string()}}}}))
    }

    /// Decides and acts until nothing changes. A child that is deleted stays until [`Self::finish_deletions`].
    pub fn settle(&mut self) -> &mut Self {
        for _ in 0..9 {
            let before = (self.set["status"].clone(), self.children.clone(), self.refusals.clone());
            let set = from_value(self.set.clone()).unwrap();
            let children: Vec<_> = self.children.values().cloned().map(Arc::new).collect();
            let freshness = children.iter().map(|child| (child.key.clone(), self.freshness_of(child))).collect();
            let view = Snapshot {
                children: &children,
                freshness: &freshness,
                obstacles: &std::collections::HashMap::new(),
                edited_at: at(self.edited_at),
                refusals: &self.refusals,
                refused_changes: &BTreeMap::new(),
                newcomers: &[],
                holds: &Holds::default(),
                published: None,
                demand: None,
            };
            let decision = (self.decide)(&set, view, &self.policy, at(self.now));
            self.set["status"] = json!(decision.status);
            self.events.extend(decision.events.into_iter().map(|event| event.reason));
            self.requeue_at = decision.requeue_at;
            self.read_requests = decision.read_requests;
            for action in decision.actions {
                self.apply(&set, action);
            }
            if before == (self.set["status"].clone(), self.children.clone(), self.refusals.clone()) {
                return self;
            }
        }
        panic!("the set does not come to rest");
    }

    fn freshness_of(&self, child: &Child) -> Freshness {
        if child.is_out_of_sync() { Freshness::Failing } else { self.freshness.unwrap_or(read_at(self.now)) }
    }

    pub fn reads(&mut self, freshness: Freshness) -> &mut Self {
        self.freshness = Some(freshness);
        self.settle()
    }

    fn apply(&mut self, set: &QueuedResourceSet, action: ChildAction) {
        let child = match action {
            ChildAction::Create(new) if Some(new.variant.zone()) == self.refused_zone => {
                self.refusals.insert(new.serial, "not in this zone".into());
                return;
            }
            ChildAction::Create(new) => Child::of(&new.to_object(set)).unwrap(),
            ChildAction::Own(child) => Child { owner: Some("u".into()), ..Child::clone(&child) },
            ChildAction::Amend(child, Amendment::Reset(value)) => Child { reset: Some(value), ..Child::clone(&child) },
            ChildAction::Amend(child, Amendment::Retain(retains)) => {
                Child { retains, is_retained_by_set: retains, ..Child::clone(&child) }
            }
            ChildAction::Amend(child, Amendment::Limit(it)) => Child { limits: it.limits, ..Child::clone(&child) },
            ChildAction::Delete(child) => Child { deleting: true, ..Child::clone(&child) },
        };
        self.children.insert(child.serial.to_stored(), child);
    }

    pub fn finish_deletions(&mut self) -> &mut Self {
        self.children.retain(|_, child| !child.deleting);
        self.settle()
    }

    pub fn advance_to(&mut self, now: i64) -> &mut Self {
        self.now = now;
        self.settle()
    }

    pub fn child_becomes(&mut self, serial: i64, phase: Phase) -> &mut Self {
        self.child_becomes_unnoticed(serial, phase).settle()
    }

    /// The set makes no decision in between. Google refuses a Pending child for quota.
    fn child_becomes_unnoticed(&mut self, serial: i64, phase: Phase) -> &mut Self {
        let now = at(self.now);
        let child = self.children.get_mut(&serial).unwrap();
        let intent = json!({"project": "p", "zone": child.zone, "queuedResourceId": "id"});
        let mut status = json!({"phase": phase, "intent": intent, "activeTime": child.status.active_time});
        match phase {
            Phase::Pending | Phase::Blocked => {}
            Phase::Queued | Phase::Provisioning => status["name"] = "n".into(),
            Phase::Ready | Phase::Unhealthy => {
                status["name"] = "n".into();
                status["activeTime"] = json!(child.status.active_time.unwrap_or(now));
            }
            _ => {
                status["outcome"] = json!({"reason": phase, "message": "m", "time": now});
                status["releaseTime"] = json!(now);
            }
        }
        let reason = match phase {
            Phase::Pending => Reason::QuotaInUse,
            Phase::Unhealthy => Reason::NodeUnhealthy,
            _ => phase.into(),
        };
        child.status = from_value(status).unwrap();
        child.status.conditions.summarize(phase.summary(), &reason, "", now);
        self
    }

    /// Asserts the set's phase, and the children that are not being deleted.
    #[track_caller]
    pub fn has(&mut self, phase: SetPhase, children: &[ChildSummary]) -> &mut Self {
        let summary = |child: &Child| ChildSummary {
            serial: child.serial.to_stored(),
            zone: child.zone.clone(),
            on_demand: child.on_demand,
        };
        let kept: Vec<_> = self.children.values().filter(|child| !child.deleting).map(summary).collect();
        assert_eq!((&self.set["status"]["phase"], kept.as_slice()), (&json!(phase), children));
        self
    }

    #[track_caller]
    fn is_requeued_at(&mut self, seconds: i64) -> &mut Self {
        assert_eq!(self.requeue_at, Some(at(seconds)));
        self
    }

    #[track_caller]
    fn asks_to_read_since(&mut self, seconds: i64) -> &mut Self {
        assert_eq!(self.read_requests.iter().map(|request| request.since).max(), Some(at(seconds)));
        self
    }

    #[track_caller]
    pub fn status_has(&mut self, pointer: &str, value: impl Into<Value>) -> &mut Self {
        assert_eq!(self.set["status"].pointer(pointer).unwrap_or(&Value::Null), &value.into(), "{pointer}");
        self
    }

    /// Asserts which of `Reconciling` and `Stalled` holds, and why.
    #[track_caller]
    fn progress_is(&mut self, expected: &[(&str, Reason)]) -> &mut Self {
        let status: SetStatus = from_value(self.set["status"].clone()).unwrap();
        let shown = |kind| Some((kind, status.conditions.get(kind)?.reason.clone()));
        assert_eq!([RECONCILING, STALLED].into_iter().filter_map(shown).collect::<Vec<_>>(), expected);
        self
    }

    #[track_caller]
    pub fn message_contains(&mut self, part: &str) -> &mut Self {
        assert!(self.set["status"]["message"].as_str().unwrap().contains(part), "{}", self.set["status"]["message"]);
        self
    }
}
