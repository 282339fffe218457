//! `tpuq status --zones`: how each zone has treated each type and tier.

use std::collections::BTreeMap;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use serde::Serialize;
use serde_json::Value;

use super::{
    render::{PLAIN, word},
    results::{as_text, plain},
    source::ClusterObjects,
};
use crate::{
    api::request::Tier,
    cli::{output, screen::Screen},
    history::{
        estimate::{Estimate, quantile},
        record::{Ending, Record},
        stored::{History, NAME},
    },
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Zones {
    /// `None` for all.
    namespace: Option<String>,
    /// Where the earliest history begins. `None` if none is stored.
    since: Option<Timestamp>,
    /// Where the latest begins.
    complete_since: Option<Timestamp>,
    unreadable_lines: usize,
    #[serde(rename = "zones")]
    rows: Vec<ZoneRow>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct ZoneRow {
    zone: String,
    accelerator_type: String,
    tier: Option<Tier>,
    asked: usize,
    came: usize,
    waiting: usize,
    withdrawn: usize,
    refused: usize,
    median_wait_seconds: Option<i64>,
    median_wait_is: Option<Bound>,
    p90_wait_seconds: Option<i64>,
    p90_wait_is: Option<Bound>,
    longest_wait_seconds: i64,
    held_seconds: i64,
    median_life_seconds: Option<i64>,
    median_life_is: Option<Bound>,
    preempted: usize,
}

/// How the seconds beside it are to be read.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
enum Bound {
    About,
    MoreThan,
    Never,
}

impl Zones {
    pub fn of(objects: &ClusterObjects, namespace: Option<&str>, now: Timestamp) -> Self {
        let mut histories = BTreeMap::<_, History>::new();
        let mut unreadable_lines = 0;
        for config_map in &objects.histories {
            if let Some((history, unreadable)) = History::read(config_map) {
                histories.insert(config_map.namespace(), history);
                unreadable_lines += unreadable;
            }
        }
        for object in &objects.resources {
            // A request whose window has yet to open has told nothing about its zone.
            if let Some(record) = Record::of(object).filter(|it| it.came.or(it.ended).is_some() || it.is_waiting(now)) {
                histories.entry(object.namespace()).or_default().add(record);
            }
        }
        for history in histories.values_mut() {
            history.forget_old(now);
        }
        // A request that has moved to another namespace is in two histories.
        let mut all = History::default();
        let mut records: Vec<_> = histories.values().flat_map(History::records).cloned().collect();
        records.sort_by_key(|record| record.ended.unwrap_or(Timestamp::MAX));
        for record in records {
            all.add(record);
        }
        let mut seen_since = BTreeMap::new();
        for history in histories.values() {
            let since = history.since.unwrap_or(Timestamp::MIN);
            for record in history.records() {
                let earliest = seen_since.entry(&record.id).or_insert(since);
                *earliest = since.min(*earliest);
            }
        }

        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for record in all.records() {
            let group = groups.entry((&record.accelerator, record.tier, &record.zone)).or_default();
            group.push((record, seen_since[&record.id]));
        }
        let row = |((accelerator, tier, zone), records): ((&String, _, &String), Vec<_>)| ZoneRow {
            zone: zone.clone(),
            accelerator_type: accelerator.clone(),
            tier,
            ..ZoneRow::of(&records, now)
        };
        let beginnings = || histories.values().filter_map(|history| history.since);
        Self {
            namespace: namespace.map(Into::into),
            since: beginnings().min(),
            complete_since: beginnings().max(),
            unreadable_lines,
            rows: groups.into_iter().map(row).collect(),
        }
    }

    /// What changes only when something happens. The times change every second.
    pub fn counts(&self) -> String {
        let counts = |it: &ZoneRow| (it.zone.clone(), [it.asked, it.came, it.waiting, it.preempted]);
        format!("{:?}", self.rows.iter().map(counts).collect::<Vec<_>>())
    }

    pub fn render(&self, screen: &mut Screen, now: Timestamp) {
        let place = self.namespace.as_ref().map_or_else(|| "all namespaces".into(), |it| format!("the namespace {it}"));
        let ago = |time: Timestamp| format!("{time} ({} ago)", output::age(now.duration_since(time)));
        screen.heading(&format!("Requests in {place}"));
        let period = match self.since.zip(self.complete_since) {
            None => "No history is stored yet, so these are only the requests that still have an object.".into(),
            Some((first, last)) if first == last => format!("Those that are open, or have ended since {}.", ago(first)),
            Some((first, last)) => format!(
                "Those that are open, or have ended since {}. Every namespace is covered since {}.",
                ago(first),
                ago(last)
            ),
        };
        screen.paragraph(PLAIN, &period);
        let header = [
            "TYPE",
            "TIER",
            "ZONE",
            "CAME",
            "WAITING",
            "NEVER CAME",
            "MEDIAN WAIT",
            "LONGEST",
            "MEDIAN LIFE",
            "TAKEN BACK",
        ];
        screen.table(header, self.rows.iter().map(|row| (PLAIN, row.cells())).collect());
        screen.blank_line();
        let footnote = if self.rows.is_empty() {
            "There are none."
        } else {
            "Requests that never came are in the waits, and TPUs that were not taken back are in the lives. \
             \">\" means that fewer than half had come, or been taken back, by then."
        };
        screen.paragraph(PLAIN, footnote);
        if self.unreadable_lines > 0 {
            let count = self.unreadable_lines;
            screen
                .paragraph(PLAIN, &format!("Lines of the ConfigMap {NAME} that cannot be read are left out: {count}."));
        }
    }

    pub fn csv(&self) -> Result<String> {
        const COLUMNS: [&str; 19] = [
            "zone",
            "acceleratorType",
            "tier",
            "asked",
            "came",
            "waiting",
            "withdrawn",
            "refused",
            "medianWaitSeconds",
            "medianWaitIs",
            "p90WaitSeconds",
            "p90WaitIs",
            "longestWaitSeconds",
            "heldSeconds",
            "medianLifeSeconds",
            "medianLifeIs",
            "preempted",
            "since",
            "completeSince",
        ];
        let report = serde_json::to_value(self)?;
        let mut writer = csv::Writer::from_writer(Vec::new());
        writer.write_record(COLUMNS)?;
        for row in report["zones"].as_array().into_iter().flatten() {
            let cell = |column| match row.get(column).unwrap_or(&report[column]) {
                Value::Null => String::new(),
                value => as_text(plain(value)),
            };
            writer.write_record(COLUMNS.map(cell))?;
        }
        Ok(String::from_utf8(writer.into_inner()?)?)
    }
}

impl ZoneRow {
    /// Each record comes with the beginning of its history.
    fn of(records: &[(&Record, Timestamp)], now: Timestamp) -> Self {
        let count = |test: &dyn Fn(&Record) -> bool| records.iter().filter(|(record, _)| test(record)).count();
        let waits: Vec<_> = records.iter().filter_map(|(record, since)| record.wait(*since, now)).collect();
        let lives: Vec<_> = records.iter().filter_map(|(record, since)| record.life(*since, now)).collect();
        let (median_wait_seconds, median_wait_is) = split(quantile(&waits, 0.5));
        let (p90_wait_seconds, p90_wait_is) = split(quantile(&waits, 0.9));
        let (median_life_seconds, median_life_is) = split(quantile(&lives, 0.5));
        Self {
            asked: records.len(),
            came: lives.len(),
            waiting: count(&|it| it.is_waiting(now)),
            withdrawn: count(&|it| it.came.is_none() && it.ended.is_some() && it.ending != Some(Ending::Refused)),
            refused: count(&|it| it.ending == Some(Ending::Refused)),
            median_wait_seconds,
            median_wait_is,
            p90_wait_seconds,
            p90_wait_is,
            longest_wait_seconds: records.iter().map(|(it, _)| it.seconds_waited(now)).max().unwrap_or_default(),
            held_seconds: lives.iter().map(|life| life.seconds - life.unseen_seconds).sum(),
            median_life_seconds,
            median_life_is,
            preempted: count(&|it| it.ending == Some(Ending::Preempted)),
            ..Self::default()
        }
    }

    fn cells(&self) -> [String; 10] {
        let age = |seconds| output::age(SignedDuration::from_secs(seconds));
        let estimate = |seconds: Option<i64>, bound| match (seconds, bound) {
            (Some(seconds), Some(Bound::MoreThan)) => format!(">{}", age(seconds)),
            (Some(seconds), _) => age(seconds),
            (None, Some(Bound::Never)) => "never".into(),
            (None, _) => "-".into(),
        };
        let never_came = match self.refused {
            0 => self.withdrawn.to_string(),
            refused => format!("{} ({refused} refused)", self.withdrawn + refused),
        };
        let taken_back =
            if self.came == 0 { "-".into() } else { format!("{} in {}", self.preempted, age(self.held_seconds)) };
        [
            self.accelerator_type.clone(),
            word(self.tier),
            self.zone.clone(),
            format!("{} of {}", self.came, self.asked),
            self.waiting.to_string(),
            never_came,
            estimate(self.median_wait_seconds, self.median_wait_is),
            age(self.longest_wait_seconds),
            estimate(self.median_life_seconds, self.median_life_is),
            taken_back,
        ]
    }
}

fn split(estimate: Option<Estimate>) -> (Option<i64>, Option<Bound>) {
    match estimate {
        Some(Estimate::Seconds(seconds)) => (Some(seconds), Some(Bound::About)),
        Some(Estimate::MoreThan(seconds)) => (Some(seconds), Some(Bound::MoreThan)),
        Some(Estimate::Never) => (None, Some(Bound::Never)),
        None => (None, None),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use k8s_openapi::api::core::v1::ConfigMap;
    use serde_json::json;

    use super::*;
    use crate::history::tests::{at, outcome, request};

    #[test]
    fn tpus_that_outlived_the_beginning_of_the_history_do_not_flatter_their_zone() {
        let object = |id: &str, status: &Value| {
            let mut changes = json!({"status": {"intent": {"queuedResourceId": id}}});
            json_patch::merge(&mut changes["status"], status);
            Arc::new(request(&changes))
        };
        let old = json!({"activeTime": at(110)});
        let young = json!({"createTime": at(9100), "activeTime": at(9500), "outcome": outcome("Preempted", 9560)});
        let (mut history, mut config_map) = (History::default(), ConfigMap::default());
        (history.since, config_map.metadata.namespace) = (Some(at(9000)), Some("team".into()));
        history.write(&mut config_map).unwrap();
        let objects = ClusterObjects {
            resources: vec![object("a", &old), object("b", &old), object("c", &young)],
            histories: vec![Arc::new(config_map)],
            sets: vec![],
            runs: vec![],
            quotas: vec![],
        };
        let row = &Zones::of(&objects, None, at(10_000)).rows[0];
        assert_eq!((row.median_wait_seconds, row.median_life_seconds), (Some(400), Some(60)));
        assert_eq!((row.came, row.preempted, row.held_seconds), (3, 1, 2060));
    }
}
