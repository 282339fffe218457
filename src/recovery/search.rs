//! The search of a set's zones. The set gets a child for each request that is proven to be its own, and asks for nothing in
//! a zone until that zone is done.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use jiff::SignedDuration;
use kube::ResourceExt;

use super::{
    inputs::Inputs,
    proof::{Finding, Findings},
};
use crate::{
    api::{
        IGNORE_LEFTOVERS_ANNOTATION,
        cloud_id::id_prefix,
        is_deleting,
        names::Zone,
        problem::Problem,
        reason::Reason,
        set::QueuedResourceSet,
        set_status::{RebuildStatus, SetStatus},
    },
    inventory::search::{UnheldRequest, ZoneSearch},
    set::{
        child::{Child, Serial, child_name},
        children::{ChildId, named},
        confirm::Confirmations,
        decide::Holds,
        template::NewChild,
    },
};

const PATIENCE_FOR_OTHER_ZONES: SignedDuration = SignedDuration::from_hours(1);
/// 2026-01-01, in Unix time.
const SERIAL_EPOCH: i64 = 1_767_225_600;
/// Above what most sets reach, and within what the search for a name that was cut tries.
const SEARCHABLE_SERIAL: i64 = 5000;

#[derive(Default)]
pub struct Search {
    /// As stored. `None` once the set has searched everywhere.
    stored: Option<RebuildStatus>,
    /// The children that status names.
    named: HashSet<ChildId>,
    /// An answer is on its way, which may change what the set needs.
    pub is_pending: bool,
    /// The children whose requests it is yet to hear of.
    awaited: HashSet<ChildId>,
    /// Live requests that may be this set's.
    unproven: Vec<UnheldRequest>,
    unreadable_zones: BTreeMap<String, Problem>,
    /// The replicas that have a request which cannot be taken back for now.
    held_replicas: BTreeMap<i32, Problem>,
    unfinished_zones: BTreeSet<String>,
    pub creations: Vec<NewChild>,
    /// Restored children that have no request, and have the name that a request needs.
    pub in_the_way: Vec<Arc<Child>>,
}

/// The set's own zones, and one that stands for all others, since the template may have had another zone.
fn all_zones(set: &QueuedResourceSet) -> Vec<Zone> {
    set.spec.zones().into_iter().cloned().chain([Zone::every()]).collect()
}

/// The zones that the inventory has to list for the set. A list from before a child has let go would not show its request.
pub fn unsearched_zones(set: &QueuedResourceSet, children: &[Arc<Child>]) -> Vec<Zone> {
    let new = RebuildStatus::default();
    let status = set.status.as_ref().filter(|status| status.phase.is_some());
    let Some(open) = status.map_or(Some(&new), |status| status.rebuild.as_ref()) else { return vec![] };
    if set.spec.unreadable.is_some() || is_deleting(set) || leaving_child(set, children).is_some() {
        return vec![];
    }
    all_zones(set).into_iter().filter(|zone| !open.searched_zones.contains(zone.as_str())).collect()
}

/// A child, of this set or of an earlier one, that is about to go and leave its request behind.
fn leaving_child<'a>(set: &QueuedResourceSet, children: &'a [Arc<Child>]) -> Option<&'a Arc<Child>> {
    let is_a_backups = |child: &Child| child.status.observed_uid.as_ref().is_some_and(|uid| uid != child.key.uid());
    // A restored child of another set is about to be given `Retain`.
    let leaves = |child: &Child| {
        if child.is_of_another_set_than(set) {
            child.retains || is_a_backups(child)
        } else {
            child.retains && child.deleting
        }
    };
    children.iter().find(|child| child.may_hold_a_request() && leaves(child))
}

/// Whether the set may yet get a TPU back that it has no child for. A zone that only a person can make readable, such as a mistyped
/// one, does not count.
pub fn may_find_more(findings: &Findings) -> bool {
    findings.iter().any(|(zone, search)| match search {
        ZoneSearch::Pending => true,
        ZoneSearch::Unreadable { problem, .. } => !problem.needs_a_person && !zone.is_every(),
        ZoneSearch::Listed { found, .. } => found.iter().any(|finding| !finding.request.is_dead),
    })
}

/// The name under which status records that this zone has been searched.
fn search_area(set: &QueuedResourceSet, zone: &str) -> String {
    if set.spec.zones().iter().any(|own| own.as_str() == zone) { zone.into() } else { Zone::every().to_string() }
}

impl Search {
    pub fn of(inputs: &Inputs, status: &SetStatus, findings: &Findings, confirm: &mut Confirmations) -> Self {
        let Some(stored) = &status.rebuild else { return Self::default() };
        let mut search = Self { stored: Some(stored.clone()), named: named(status).collect(), ..Self::default() };
        // The lists may be from before the child was known to leave.
        search.is_pending = leaving_child(inputs.set, inputs.children).is_some();
        // A child that was restored without status may have a TPU, which its rivals must not buy again.
        let has_yet_to_look = |child: &Child| child.status.phase.is_none() && child.status.unreadable.is_none();
        search.is_pending |= inputs.children.iter().any(|it| it.is_taken_back && it.is_live() && has_yet_to_look(it));
        let served: HashSet<_> = status.slots.iter().filter(|it| it.winner.is_some()).map(|it| it.replica).collect();
        for child in inputs.children {
            if search.is_named(child) || !search.covers(inputs.set, child) {
                continue;
            }
            if !is_known(child, stored, confirm) {
                search.wait_for_child(inputs, child);
            } else if served.contains(&child.replica) && child.is_running() && inputs.is_busy(child) {
                // Its replica has got another TPU meanwhile, so it would be deleted. It finishes its Run first.
                search.awaited.insert(child.id());
                search.unfinished_zones.insert(search_area(inputs.set, &child.zone));
            }
        }

        let children: HashMap<_, _> = inputs.children.iter().map(|it| (it.id(), it)).collect();
        let last_to_become_readable = findings.values().filter_map(ZoneSearch::readable_since).max();
        for zone in all_zones(inputs.set).into_iter().filter(|zone| !stored.searched_zones.contains(zone.as_str())) {
            match findings.get(&zone) {
                None | Some(ZoneSearch::Pending) => search.is_pending = true,
                Some(ZoneSearch::Unreadable { .. }) if zone.is_every() => search.try_other_zones_again(inputs),
                Some(ZoneSearch::Unreadable { tried_at, problem }) => {
                    // When an outage ends, this zone gets another try before the set buys in the first that answers.
                    search.is_pending |= Some(*tried_at) < last_to_become_readable;
                    search.unreadable_zones.insert(zone.to_string(), problem.clone());
                    search.unfinished_zones.insert(zone.to_string());
                }
                Some(ZoneSearch::Listed { found, has_gaps, .. }) => {
                    if *has_gaps && zone.is_every() {
                        search.try_other_zones_again(inputs);
                    }
                    for finding in found {
                        search.consider(inputs, finding, &children);
                    }
                }
            }
        }
        search
    }

    fn consider(&mut self, inputs: &Inputs, finding: &Finding, children: &HashMap<ChildId, &Arc<Child>>) {
        let Finding { request, child: new, .. } = finding;
        let zone = request.id.zone.as_str();
        match new.as_ref().map(|new| (new, children.get(&(new.replica, new.serial)))) {
            Some((new, None)) => {
                self.create(new, request.is_dead && finding.renamed().is_none());
                match inputs.refusal(new.serial) {
                    None => self.is_pending = true,
                    Some(_) if request.is_dead => {}
                    Some(refusal) => self.hold(new.replica, zone, refusal),
                }
            }
            // The child of that name is about to hold the request, or to go and free the name.
            Some((_, Some(child))) if self.awaited.contains(&child.id()) => {}
            Some((_, Some(child))) if self.is_about_to_go(inputs, child, request) => self.is_pending = true,
            Some((_, Some(child))) if child.reason() == Some(&Reason::Waiting) => {
                self.in_the_way.push(Arc::clone(child));
                self.is_pending = true;
            }
            Some((_, Some(child))) if child.zone == zone && !child.has_been_looked_up() => {
                self.is_pending |= !child.is_stuck();
                if let Some(outage) = child.problem().filter(|_| !request.is_dead && may_yet_claim(child, request)) {
                    self.hold(child.replica, zone, outage);
                }
            }
            _ if inputs.children.iter().any(|child| may_yet_claim(child, request)) => self.is_pending = true,
            Some((_, Some(child)))
                if !is_made_for(child, request)
                    && let Some(renamed) = finding.renamed() =>
            {
                return self.consider(inputs, &renamed, children);
            }
            // Only the hash proves the request, and that holds under no other name.
            Some((_, Some(child))) if has_failed_before(child, request) => {
                self.in_the_way.push(Arc::clone(child));
                self.is_pending = true;
            }
            _ if request.is_dead
                || inputs.set.annotations().get(IGNORE_LEFTOVERS_ANNOTATION).is_some_and(|it| it == "true") =>
            {
                return;
            }
            _ => self.unproven.push(request.clone()),
        }
        self.unfinished_zones.insert(search_area(inputs.set, zone));
    }

    /// Two requests can need one name. A dead one that can have no other name goes first, since its child frees it again.
    fn create(&mut self, new: &NewChild, goes_first: bool) {
        match self.creations.iter_mut().find(|it| (it.replica, it.serial) == (new.replica, new.serial)) {
            None => self.creations.push(new.clone()),
            Some(namesake) if goes_first => *namesake = new.clone(),
            Some(_) => {}
        }
    }

    fn is_named(&self, child: &Child) -> bool {
        self.named.contains(&child.id())
    }

    /// A child that has ended is deleted, unless it is the record of another request.
    fn is_about_to_go(&self, inputs: &Inputs, child: &Child, request: &UnheldRequest) -> bool {
        let is_a_record = (self.is_named(child) || child.has_done_its_job()) && !is_made_for(child, request);
        child.deleting || (self.covers(inputs.set, child) && !child.is_live() && !is_a_record)
    }

    /// The set asks for TPUs meanwhile. After this long, only the alert on orphans tells of a request in such a zone.
    fn try_other_zones_again(&mut self, inputs: &Inputs) {
        if inputs
            .set
            .creation_timestamp()
            .is_none_or(|created| inputs.now.duration_since(created.0) < PATIENCE_FOR_OTHER_ZONES)
        {
            self.unfinished_zones.insert(Zone::every().to_string());
        }
    }

    fn wait_for_child(&mut self, inputs: &Inputs, child: &Child) {
        self.awaited.insert(child.id());
        self.unfinished_zones.insert(search_area(inputs.set, &child.zone));
        match child.problem() {
            Some(problem) => self.hold(child.replica, &child.zone, problem),
            None => self.is_pending = true,
        }
    }

    fn hold(&mut self, replica: i32, zone: &str, problem: Problem) {
        let message = format!("does not ask while it may have a request in {zone}: {}", problem.message);
        self.held_replicas.insert(replica, Problem { message, ..problem });
    }

    /// Whether the child, if status does not name it, is one that this search has made or has found restored.
    pub fn covers(&self, set: &QueuedResourceSet, child: &Child) -> bool {
        self.stored.as_ref().is_some_and(|stored| {
            let is_from_before = if child.adopts.is_some() {
                stored.restored && child.has_been_looked_up()
            } else {
                stored.restored || child.takes_over.is_some()
            };
            is_from_before && !child.deleting && !stored.searched_zones.contains(&search_area(set, &child.zone))
        })
    }

    pub fn awaits(&self, child: &Child) -> bool {
        self.awaited.contains(&child.id())
    }

    pub fn is_after_a_restore(&self) -> bool {
        self.stored.as_ref().is_some_and(|stored| stored.restored)
    }

    pub fn allows_adopting(&self, set: &QueuedResourceSet) -> bool {
        !(self.is_pending || set.spec.is_suspended() || self.unreadable_zones.len() == set.spec.zones().len())
    }

    pub fn holds(&self, inputs: &Inputs, all_children: &[Arc<Child>]) -> Holds {
        let message = match leaving_child(inputs.set, all_children) {
            Some(child) => {
                format!("tpuq waits for qr/{} to go, and then takes back the request that it retains.", child.name)
            }
            None => "Before it asks for a TPU, tpuq looks for the requests of an earlier set of this name.".into(),
        };
        let pending = Problem::passing(Reason::Waiting, message);
        let unreadable = self.unreadable_zones.first_key_value();
        Holds {
            all: self.explain_unproven(inputs.set).or(self.is_pending.then_some(pending)),
            zones: self.unreadable_zones.clone(),
            replicas: self.held_replicas.clone(),
            lowest_serial: if self.unfinished_zones.is_empty() { None } else { beyond_old_serials(inputs) },
            remark: unreadable
                .map(|(zone, it)| format!("The zone {zone} cannot be read, and is not used: {}", it.message)),
        }
    }

    pub fn next_status(&self, set: &QueuedResourceSet) -> Option<RebuildStatus> {
        let mut next = self.stored.clone()?;
        // The list of all zones can show a request that its own zone's list had left out.
        next.searched_zones.retain(|zone| !self.unfinished_zones.contains(zone));
        if !self.is_pending {
            let zones = all_zones(set).into_iter().map(|zone| zone.to_string());
            next.searched_zones.extend(zones.filter(|zone| !self.unfinished_zones.contains(zone)));
        }
        (self.is_pending || !self.unfinished_zones.is_empty()).then_some(next)
    }

    fn explain_unproven(&self, set: &QueuedResourceSet) -> Option<Problem> {
        let UnheldRequest { id, create_time, .. } = self.unproven.first()?;
        let (zone, id) = (&id.zone, &id.queued_resource_id);
        let others = match self.unproven.len() - 1 {
            0 => String::new(),
            count => format!(" `tpuq orphans` lists {count} more."),
        };
        let entry = format!("{{zone: {zone}, queuedResourceId: {id}, createTime: \"{create_time}\"}}");
        let or_adopt = format!(", or add {entry} to spec.adopt, which needs the operator's allowAdoption");
        let message = format!(
            "The request {id} in {zone} is named like this set's, and nothing proves whose it is. It may be another \
             namespace's, so tpuq leaves it alone and asks for no TPU.{others} If it is this set's, apply the template that \
             it was made from{}. If not, give the set the annotation {IGNORE_LEFTOVERS_ANNOTATION}: \"true\".",
            if set.spec.takes_runs() { "" } else { &or_adopt }
        );
        Some(Problem::new(Reason::UnprovenRequest, message))
    }
}

/// Whether the operator knows what has become of the child's request. The status of a restored child is the backup's.
fn is_known(child: &Child, search: &RebuildStatus, confirm: &mut Confirmations) -> bool {
    if !search.restored {
        return child.has_been_looked_up();
    }
    (child.has_been_looked_up() || child.takes_over.is_none()) && confirm.by_this_leader(child)
}

fn is_made_for(child: &Child, request: &UnheldRequest) -> bool {
    child.zone == request.id.zone.as_str() && child.status.create_time.or(child.takes_over) == Some(request.create_time)
}

/// Whether the child is a backup's record of a failure, after which its replica has asked again.
fn has_failed_before(child: &Child, request: &UnheldRequest) -> bool {
    !child.has_done_its_job()
        && !is_made_for(child, request)
        && child.outcome().is_some_and(|outcome| outcome.time < request.create_time)
}

/// After a restore, a child is there before it has found its request, which nothing else may prove.
fn may_yet_claim(child: &Child, request: &UnheldRequest) -> bool {
    let is_looking = child.deleting || child.reason().is_none_or(|reason| *reason == Reason::CloudUnavailable);
    let bears_its_name =
        || request.id.queued_resource_id.as_str().starts_with(&format!("{}-tq", id_prefix(&child.name)));
    is_looking && !child.has_been_looked_up() && child.zone == request.id.zone.as_str() && bears_its_name()
}

/// A request that is still unseen needs its child's name, and so new children take serials that no earlier set has reached.
fn beyond_old_serials(inputs: &Inputs) -> Option<Serial> {
    let from_clock = Serial::from_stored(inputs.now.as_second() - SERIAL_EPOCH)?;
    let longest_name = child_name(&inputs.set.name_any(), 9999, from_clock);
    let id_shows_it = id_prefix(&longest_name).len() >= longest_name.len();
    if id_shows_it { Some(from_clock) } else { Serial::from_stored(SEARCHABLE_SERIAL) }
}
