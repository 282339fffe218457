//! The order of a line, and who is next. Pure: the ledger supplies the use and the contenders.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use jiff::Timestamp;

use super::class::Class;
use crate::api::{key::ObjectKey, quota::ChipQuotaSpec};

/// A place among the requests of one namespace. The lowest goes first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    pub priority: Reverse<i32>,
    /// Of the object, or of its set.
    pub created: Timestamp,
    pub name: NumberedName,
    pub replica: u32,
    /// Of the object itself. It tells the placements of one replica apart, by their serials.
    pub name_length: usize,
    pub key: ObjectKey,
}

/// Kubernetes keeps whole seconds, so names settle the order within one. This puts `run-9` before `run-10`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct NumberedName {
    stem: Arc<str>,
    number: Option<u64>,
}

impl NumberedName {
    pub fn new(name: &str) -> Self {
        let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
        Self { stem: stem.into(), number: name[stem.len()..].parse().ok() }
    }
}

/// A request that waits, and has no other of its class before it.
#[derive(Clone, Debug)]
pub struct Contender {
    pub class: Arc<Class>,
    pub rank: Rank,
    pub chips: u64,
    /// When its own object was made. Between namespaces this breaks a tie, so that an old set cannot win them all.
    pub asked: Timestamp,
    /// False while its zone has yet to be counted. It keeps its place meanwhile.
    pub is_ready: bool,
}

/// The chips that each namespace holds of one quota.
#[derive(Clone, Debug, Default)]
pub struct Shares(pub BTreeMap<String, u64>);

impl Shares {
    pub fn add(&mut self, namespace: &str, chips: u64) {
        *self.0.entry(namespace.into()).or_default() += chips;
    }

    pub fn total(&self) -> u64 {
        self.0.values().sum()
    }

    /// In millionths of a chip.
    fn use_for_weight(&self, namespace: &str, quota: &ChipQuotaSpec) -> u64 {
        self.0.get(namespace).map_or(0, |chips| chips.saturating_mul(1_000_000) / quota.weight(namespace))
    }
}

/// The namespace that has the turn comes first, and then the others by their use for their weight.
pub fn arrange<'a>(
    contenders: impl IntoIterator<Item = &'a Contender>,
    quota: &ChipQuotaSpec,
    shares: &Shares,
    turn: Option<&str>,
) -> Vec<&'a Contender> {
    let mut by_namespace = BTreeMap::<&str, Vec<&Contender>>::new();
    for contender in contenders {
        by_namespace.entry(&contender.class.namespace).or_default().push(contender);
    }
    let mut namespaces: Vec<_> = by_namespace.into_iter().collect();
    for (_, own) in &mut namespaces {
        own.sort_by_key(|contender| &contender.rank);
    }
    namespaces.sort_by_key(|(name, own)| (turn != Some(name), shares.use_for_weight(name, quota), own[0].asked));
    namespaces.into_iter().flat_map(|(_, own)| own).collect()
}

/// The contenders for one quota, in order.
pub struct Line<'a> {
    /// `None` for a quota of Google's, whose room shows only in a try.
    pub room: Option<u64>,
    pub contenders: Vec<&'a Contender>,
}

impl<'a> Line<'a> {
    /// The first that the quota has no room for, and all behind it. One that another quota holds back is no obstacle.
    fn held_back(&self) -> impl Iterator<Item = &&'a Contender> {
        let passes = |contender: &Contender| self.room.is_none_or(|room| contender.chips <= room && contender.is_ready);
        self.contenders.iter().skip_while(move |contender| passes(contender))
    }
}

/// The one to admit now. `contenders` has those that are in no line too.
pub fn next<'a>(contenders: &'a [Contender], lines: &[Line]) -> Option<&'a Contender> {
    let is = |first: &Contender, second: &Contender| first.rank.key == second.rank.key;
    let held_back: Vec<_> = lines.iter().flat_map(Line::held_back).collect();
    let mut free: Vec<_> = contenders.iter().filter(|it| !held_back.iter().any(|held| is(held, it))).collect();
    free.sort_by_key(|contender| &contender.rank);

    let leads = |contender: &Contender, line: &Line| {
        let first_free = line.contenders.iter().find(|other| free.iter().any(|free| is(free, other)));
        !line.contenders.iter().any(|other| is(other, contender))
            || first_free.is_some_and(|first| is(first, contender))
    };
    // Lines can disagree on the order. The weights of a ChipQuota then count for more than Google's line, which has none.
    let leads_all = free.iter().find(|it| lines.iter().all(|line| leads(it, line)));
    let leads_quotas = || free.iter().find(|it| lines.iter().all(|line| line.room.is_none() || leads(it, line)));
    leads_all.or_else(leads_quotas).or(free.first()).copied()
}
