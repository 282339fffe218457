//! Which requests that no object holds are this set's, and the child that takes each back.
//!
//! A request that today's template would make again gets an ordinary child. Any other that names the set gets a child that
//! adopts it, and that is out of date.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use kube::ResourceExt;

use super::hash::Prover;
use crate::{
    api::{
        cloud_id::{IdParts, id_prefix, label_value},
        names::{Installation, Zone},
        parent::Parent,
        request::Tier,
        set::QueuedResourceSet,
        status::Intent,
    },
    inventory::search::{UnheldRequest, ZoneSearch},
    set::{
        child::{Origin, Serial, child_name, parse_child_name},
        template::{NewChild, Variant, Variants},
    },
};

/// The revision of a child whose template is not known. No template has it.
const UNKNOWN_REVISION: &str = "earlier";
const SERIALS_TO_A_SPARE_NAME: i64 = 1000;

pub type Findings = BTreeMap<Zone, ZoneSearch<Finding>>;

/// A request that is named as the set's are.
#[derive(Clone, Debug)]
pub struct Finding {
    pub request: UnheldRequest,
    /// `None` if nothing proves whose it is.
    pub child: Option<NewChild>,
    /// A child that takes it back under any name. `None` if only the hash proves whose it is.
    adopter: Option<NewChild>,
}

impl Finding {
    /// The same request under another name, for when two earlier sets have each had a child of this one.
    pub fn renamed(&self) -> Option<Self> {
        let serial = Serial::from_stored(self.child.as_ref()?.serial.to_stored() + SERIALS_TO_A_SPARE_NAME)?;
        Some(Self { child: Some(NewChild { serial, ..self.adopter.clone()? }), ..self.clone() })
    }
}

/// The results so far for one version of the spec, since the proof by hash is costly.
#[derive(Default)]
pub struct Proofs {
    generation: Option<i64>,
    by_hash: HashMap<Intent, Option<NewChild>>,
}

/// What a request shows of the name of the child that made it.
#[derive(Clone, Copy)]
enum ShownName {
    Whole(i32, Serial),
    /// It has been cut short, and fits the set as far as it goes.
    Cut,
}

impl Proofs {
    /// `stands_outside` says whether the namespace has a `QueuedResource` of this name that is not the set's child.
    pub fn identify(
        &mut self,
        set: &QueuedResourceSet,
        installation: &Installation,
        searches: BTreeMap<Zone, ZoneSearch>,
        stands_outside: impl Fn(&str) -> bool,
    ) -> Findings {
        if searches.is_empty() || self.generation != set.metadata.generation {
            *self = Self { generation: set.metadata.generation, by_hash: HashMap::new() };
        }
        let mut identify = |requests: Vec<UnheldRequest>| {
            let is_anothers = |request: &UnheldRequest, name| match name {
                ShownName::Whole(replica, serial) if request.parent().is_none() => {
                    stands_outside(&child_name(&set.name_any(), replica, serial))
                }
                _ => false,
            };
            let mut named: Vec<_> = requests.into_iter().filter_map(|it| Some((shown_name(set, &it)?, it))).collect();
            named.retain(|(name, request)| !is_listed_for_adoption(set, request) && !is_anothers(request, *name));
            // The hash does not cover the zone, and the list of all zones mixes them.
            let zones: BTreeSet<_> = named.iter().map(|(_, request)| &request.id.zone).collect();
            for zone in zones {
                self.try_hashes(set, installation, zone, &named);
            }
            let finding = |(name, request): (ShownName, UnheldRequest)| {
                let taking_over = |child| NewChild { takes_over: Some(request.create_time), ..child };
                let adopter = outdated_child(set, &request, name).map(taking_over);
                let by_hash = self.by_hash.get(&request.id).cloned().flatten().map(taking_over);
                Finding { child: by_hash.or_else(|| adopter.clone()), adopter, request }
            };
            named.into_iter().map(finding).collect()
        };
        searches.into_iter().map(|(zone, search)| (zone, search.map(&mut identify))).collect()
    }

    fn try_hashes(
        &mut self,
        set: &QueuedResourceSet,
        installation: &Installation,
        zone: &Zone,
        named: &[(ShownName, UnheldRequest)],
    ) {
        let is_new = |request: &UnheldRequest| request.id.zone == *zone && !self.by_hash.contains_key(&request.id);
        let new: Vec<_> = named.iter().filter(|(_, request)| is_new(request)).collect();
        if new.is_empty() {
            return;
        }
        let prover = Prover { set, installation, variants: &Variants::of(&set.spec), zone: zone.as_str() };
        let cut: HashSet<_> =
            new.iter().filter(|(name, _)| matches!(name, ShownName::Cut)).map(|it| hash(&it.1)).collect();
        let mut found = if cut.is_empty() { HashMap::new() } else { prover.try_all_names(&cut) };
        for (name, request) in new {
            let child = match *name {
                ShownName::Whole(replica, serial) => prover.try_name(replica, serial, hash(request)),
                ShownName::Cut => found.remove(hash(request)),
            };
            self.by_hash.insert(request.id.clone(), child);
        }
    }
}

fn hash(request: &UnheldRequest) -> &str {
    IdParts::of(request.id.queued_resource_id.as_str()).map_or("", |id| id.hash)
}

fn is_listed_for_adoption(set: &QueuedResourceSet, request: &UnheldRequest) -> bool {
    let Intent { zone, queued_resource_id, .. } = &request.id;
    set.spec.adoptees().iter().any(|it| it.zone == *zone && it.queued_resource_id == *queued_resource_id)
}

/// `None` if the request is not named as this set's children are. Its metadata counts first, then its labels, then its ID.
fn shown_name(set: &QueuedResourceSet, request: &UnheldRequest) -> Option<ShownName> {
    let (set_name, id) = (set.name_any(), IdParts::of(request.id.queued_resource_id.as_str())?);
    let parent = request.parent();
    let namespace = parent.as_ref().map(|parent| &parent.namespace).or(request.namespace.as_ref());
    if namespace.is_some_and(|namespace| Some(namespace) != set.metadata.namespace.as_ref()) {
        return None;
    }
    let (shown, shorten): (&str, fn(&str) -> String) = match (&parent, &request.name) {
        (Some(parent), _) if parent.set != set_name => return None,
        (Some(parent), _) => (&parent.child, str::to_owned),
        (None, Some(label)) => (label, label_value),
        (None, None) => (id.prefix, id_prefix),
    };
    let stem = shorten(&set_name);
    let numbers = shown.strip_prefix(&stem)?;
    // A name that was cut shows the same with more digits at its end.
    let is_cut = shorten(&format!("{set_name}{numbers}{}", if numbers.is_empty() { "-0" } else { "0" })) == shown
        || shorten(&format!("{set_name}{numbers}-0")) == shown;
    if is_cut {
        return numbers.chars().all(|c| c == '-' || c.is_ascii_digit()).then_some(ShownName::Cut);
    }
    parse_child_name(&stem, shown).map(|(replica, serial)| ShownName::Whole(replica, serial))
}

/// An ID alone does not say which namespace made it, so this needs the request's metadata or its labels.
fn outdated_child(set: &QueuedResourceSet, request: &UnheldRequest, name: ShownName) -> Option<NewChild> {
    let ShownName::Whole(replica, serial) = name else { return None };
    let parent = match request.parent() {
        Some(parent) => parent,
        None if request.namespace.is_none() || request.name.is_none() => return None,
        None => Parent {
            is_fallback: request.tier == Some(Tier::OnDemand) && set.spec.falls_back(),
            has_agent: request.has_agent == Some(true) && set.spec.takes_runs(),
            ..Parent::default()
        },
    };
    let mut variant = Variant::adopting(&set.spec, request.id.zone.clone(), request.id.queued_resource_id.clone());
    variant.origin = if parent.is_fallback { Origin::Fallback } else { Origin::Placement };
    variant.spec.agent = parent.has_agent.then_some(true);
    (variant.spec.max_active_duration, variant.spec.active_until) = (parent.max_active_duration, parent.active_until);
    let (revision, variant, recovered) = (UNKNOWN_REVISION.into(), Arc::new(variant), Some(parent.has_script));
    Some(NewChild { replica, serial, revision, variant, takes_over: None, recovered })
}
