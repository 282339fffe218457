//! `QueuedResourceSet`.

mod adopt;
mod changes;
mod fallback;
mod garbage;
mod limits;
mod race;
mod rebuild;
mod refusals;
mod renewal;
mod requeue;
mod unconfirmed;
mod validation;

use serde_json::{Value, json};

use crate::rig::*;

/// Every set in these tests is named `s`.
impl Rig {
    #[track_caller]
    pub fn set_phase(&self, phase: &str) -> Value {
        let is_current = |it: &Value| it["status"]["observedGeneration"] == it["metadata"]["generation"];
        self.until(SET, "s", phase, |it| it["status"]["phase"] == phase && is_current(it))
    }

    pub fn edit_set(&self, spec: Value) {
        self.patch(SET, "s", Value::from_iter([("spec", spec)]));
    }

    /// Waits until the replica's current child has the phase and is none of `old`.
    #[track_caller]
    pub fn next_child(&self, replica: usize, phase: &str, old: &[&Value]) -> Value {
        until(&format!("replica {replica} to be {phase}"), || {
            let status = self.get(SET, "s").unwrap()["status"].clone();
            let child = status["slots"][replica]["current"].as_str().and_then(|name| self.get(QR, name));
            let is_new = |child: &Value| old.iter().all(|old| name(old) != name(child));
            child.filter(|child| child["status"]["phase"] == phase && is_new(child)).ok_or(format!("{status:#}"))
        })
    }

    /// Waits until exactly these children exist, and exactly their requests.
    #[track_caller]
    pub fn until_only(&self, children: &[&Value]) {
        let sorted = |mut texts: Vec<String>| {
            texts.sort();
            texts
        };
        let live = children.iter().filter(|child| child["status"].get("outcome").is_none());
        let wanted = (
            sorted(children.iter().map(|it| name(it).into()).collect()),
            sorted(live.map(|it| cloud_id(it).into()).collect()),
        );
        until("nothing to be left over", || {
            let names = sorted(self.list(QR).iter().map(|it| name(it).into()).collect());
            let actual = (names, sorted(self.cloud.requests().iter().map(|it| text(&it["id"]).into()).collect()));
            if actual == wanted { Ok(()) } else { Err(format!("{actual:?}")) }
        });
    }
}

pub fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

fn placements(zones: &[&str]) -> Value {
    zones.iter().map(|zone| json!({"zone": zone})).collect()
}
