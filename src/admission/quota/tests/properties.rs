//! What holds for any quotas, and any order of arrivals and ends.

use proptest::{collection::vec, prelude::*, sample::select};

use super::*;

#[derive(Clone, Debug)]
enum Change {
    Apply(Value),
    /// Ends or withdraws the object at this index.
    End(usize),
}

fn any_quotas() -> impl Strategy<Value = Vec<ChipQuota>> {
    let matches = [
        json!({}),
        json!({"zones": ["a"]}),
        json!({"namespaces": ["x"]}),
        json!({"namespaces": ["x", "y"], "tiers": ["Spot"]}),
    ];
    let spec = (0..40, select(matches.to_vec()), 1..4);
    vec(spec, 1..4).prop_map(|specs| {
        let named = |(index, (chips, wanted, weight)): (usize, _)| {
            quota(&index.to_string(), &json!({"chips": chips, "match": wanted, "weights": {"y": weight}}))
        };
        specs.into_iter().enumerate().map(named).collect()
    })
}

fn any_request() -> impl Strategy<Value = Value> {
    let parts = (select(vec!["x", "y", "z"]), select(vec![1, 4, 8, 16]), select(vec!["a", "b"]), 0..2, any::<bool>());
    parts.prop_map(|(namespace, chips, zone, priority, spot)| {
        let tier = if spot { json!({}) } else { json!({"spec": {"spot": null, "guaranteed": {}}}) };
        let object = with(request(&format!("{namespace}/"), chips), &tier);
        with(object, &json!({"spec": {"zone": zone, "priority": priority}}))
    })
}

fn any_changes() -> impl Strategy<Value = Vec<Change>> {
    vec(prop_oneof![3 => any_request().prop_map(Change::Apply), 2 => any::<usize>().prop_map(Change::End)], 0..40)
}

/// Written apart from the ledger's own matching.
fn counts_against(object: &QueuedResource, quota: &ChipQuota) -> bool {
    let wanted = json!(quota.spec.r#match);
    let allows = |field: &str, value: Value| wanted[field].as_array().is_none_or(|values| values.contains(&value));
    allows("zones", json!(object.spec.zone))
        && allows("namespaces", json!(object.namespace()))
        && allows("tiers", json!(object.tier()))
}

impl Lab {
    fn change(&mut self, change: &Change) -> Vec<String> {
        match change {
            Change::Apply(object) => {
                self.apply(with(object.clone(), &json!({"metadata": {"name": self.now.to_string()}})))
            }
            Change::End(index) => match self.objects.keys().nth(index % self.objects.len().max(1)).cloned() {
                Some(name) => self.end(&name),
                None => self,
            },
        };
        self.create()
    }

    fn holders(&self) -> impl Iterator<Item = (&String, &QueuedResource)> {
        self.objects.iter().filter(|(_, object)| object.intent().is_some())
    }

    fn used(&self, quota: &ChipQuota) -> u64 {
        self.holders().filter(|(_, it)| counts_against(it, quota)).map(|(_, it)| it.chips().unwrap()).sum()
    }

    fn fits(&self, object: &QueuedResource) -> bool {
        let mut quotas = self.quotas.iter().filter(|quota| counts_against(object, quota));
        quotas.all(|quota| self.used(quota) + object.chips().unwrap() <= quota.spec.limit())
    }
}

proptest! {
    #[test]
    fn no_quota_is_ever_passed(quotas in any_quotas(), changes in any_changes()) {
        let mut lab = Lab::under(quotas);
        for change in &changes {
            lab.change(change);
            for quota in &lab.quotas {
                prop_assert!(lab.used(quota) <= quota.spec.limit());
            }
        }
    }

    #[test]
    fn no_request_waits_that_fits_and_is_first_in_all_of_its_lines(quotas in any_quotas(), changes in any_changes()) {
        let mut lab = Lab::under(quotas);
        for change in &changes {
            lab.change(change);
            for object in lab.objects.values().filter(|object| object.intent().is_none() && lab.fits(object)) {
                let is_first = |quota: &ChipQuota| lab.ledger.report(&quota.name_any()).unwrap().line[0].name == object.name_any();
                prop_assert!(!lab.quotas.iter().filter(|quota| counts_against(object, quota)).all(is_first));
            }
        }
    }

    #[test]
    fn a_restart_at_any_time_changes_no_answer(quotas in any_quotas(), changes in any_changes()) {
        let (mut steady, mut restarted) = (Lab::under(quotas.clone()), Lab::under(quotas));
        for change in &changes {
            restarted.restart();
            prop_assert_eq!(restarted.create(), Vec::<String>::new());
            prop_assert_eq!(steady.change(change), restarted.change(change));
        }
    }

    /// Each request that ends is followed by a new one, so there is never a lull.
    #[test]
    fn in_one_quota_no_request_starves_among_equal_priorities(
        first in vec(any_request(), 1..12),
        later in vec(any_request(), 1..8),
        weight in 1..5,
    ) {
        let mut lab = Lab::under(vec![quota("q", &json!({"chips": 16, "weights": {"y": weight}}))]);
        let apply = |object: &Value| Change::Apply(with(object.clone(), &json!({"spec": {"priority": 0}})));
        let mut running: std::collections::VecDeque<_> = first.iter().flat_map(|it| lab.change(&apply(it))).collect();
        let watched: Vec<_> = lab.objects.keys().cloned().collect();
        for newcomer in later.iter().cycle().take(1000) {
            if !watched.iter().any(|name| lab.objects.contains_key(name)) {
                return Ok(());
            }
            running.extend(lab.change(&apply(newcomer)));
            let oldest = running.pop_front().unwrap();
            running.extend(lab.end(&oldest).create());
        }
        prop_assert!(false, "a request is still waiting");
    }
}
