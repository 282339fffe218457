//! One run: rough weather, perhaps an outage, then calm, silence and the deletion of everything.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    rc::Rc,
    task::{Context, Waker},
};

use kube::ResourceExt;

use super::{
    actors::Workload,
    operator::{Process, Task},
    oracle::{is_usable, recorded},
    set_oracle::zones,
    world::{LONGEST_OVERLAP, POLL, Weather, World},
};
use crate::{
    api::{
        conditions::SYNCED, has_finalizer, is_deleting, quota::ChipQuota, reason::Reason, request::Tier,
        resource::QueuedResource, set::QueuedResourceSet, set_status::SetPhase, status::Phase,
    },
    set::child::Child,
};

pub struct Passed {
    pub steps: u64,
    pub trace: Vec<String>,
}

pub struct Failed {
    pub broken: String,
    pub trace: Vec<String>,
}

struct Running {
    process: Rc<Process>,
    tasks: Vec<(i64, Task)>,
    /// An old leader runs on until this.
    dies_at: i64,
}

struct Run {
    world: Rc<World>,
    processes: Vec<Running>,
    starts_at: i64,
    /// Whether each new process may have another default project.
    moves_project: bool,
    steps: u64,
}

const MOST_STEPS: u64 = 30_000;
const NEVER: i64 = i64::MAX;

pub fn run(seed: u64, traced: bool) -> Result<Passed, Failed> {
    let world = Rc::new(World::new(seed, traced));
    world.set_the_scene();
    let mut run =
        Run { world: world.clone(), processes: vec![], starts_at: 0, moves_project: world.chance(100), steps: 0 };
    // Caught, so that a panic names its seed as any other failure does.
    let result = catch_unwind(AssertUnwindSafe(|| run.story())).unwrap_or_else(|_| Err("something panicked".into()));
    let trace = world.trace.take().unwrap_or_default();
    match result {
        Ok(()) => Ok(Passed { steps: run.steps, trace }),
        Err(broken) => Err(Failed { broken, trace }),
    }
}

impl Run {
    fn story(&mut self) -> Result<(), String> {
        let world = self.world.clone();
        let workload = self.begin();
        for _ in 0..=3 + world.up_to(10) {
            self.pass(world.up_to(world.pick([300, 5000, 40_000]).unwrap()))?;
            match world.up_to(24) {
                0 => self.second_leader(),
                1 if !self.moves_project && workload != Workload::Job => {
                    world.restore();
                    self.processes.clear();
                    self.starts_at = world.clock.get() + world.up_to(20_000);
                }
                _ => world.act(workload),
            }
        }
        if world.chance(60) {
            self.outage()?;
        }
        world.calm_down();
        self.lift_quota()?;
        self.converge()?;
        // All that was not refused has come to rest. Now the rest has to follow.
        if world.api.borrow_mut().refusal.take().is_some() {
            world.log(|| "cluster: refuses no more".into());
            self.converge()?;
        }
        // What is blocked is looked at again only slowly, so its reason may be an old one.
        if world.all::<QueuedResource>().iter().any(|it| {
            it.spec.queued_resource_id.is_some()
                && (it.spec.management.is_some() || it.status.as_ref().is_some_and(|it| it.name.is_none()))
        }) {
            self.pass(31 * POLL)?;
            self.converge()?;
        }
        self.pass(2 * POLL)?;
        let activity = world.oracle.borrow().activity;
        self.pass(8 * POLL)?;
        if world.oracle.borrow().activity != activity {
            return Err("quiet: something was written while nothing changed".into());
        }
        world.log(|| "user: delete everything".into());
        if workload == Workload::Job {
            world.delete_job();
        } else {
            world.all::<QueuedResourceSet>().iter().for_each(|set| world.delete(&**set));
            world.all::<QueuedResource>().iter().for_each(|object| world.delete(&**object));
        }
        self.converge()
    }

    /// Applies the first objects.
    fn begin(&self) -> Workload {
        let world = &self.world;
        let workload = match world.up_to(99) {
            ..45 => Workload::Resources,
            45..88 => Workload::Set,
            _ => Workload::Job,
        };
        if world.chance(300) && workload != Workload::Job {
            world.use_runs();
        }
        if world.chance(300) {
            world.edit_quota();
        }
        match workload {
            Workload::Resources => world.apply_resource(),
            Workload::Set => {
                world.apply_set();
                if world.chance(400) {
                    world.sell_out();
                }
                if world.chance(250) {
                    world.refuse_children();
                }
            }
            Workload::Job => {
                world.apply_template();
                world.apply_job();
            }
        }
        workload
    }

    fn second_leader(&mut self) {
        let now = self.world.clock.get();
        self.world.log(|| "operator: a second leader".into());
        self.processes
            .iter_mut()
            .for_each(|old| old.dies_at = old.dies_at.min(now + self.world.up_to(LONGEST_OVERLAP)));
        self.starts_at = now;
    }

    /// While only Google is down, every object that tracks a request has to say so.
    fn outage(&mut self) -> Result<(), String> {
        self.world.weather.set(Weather { outage: true, ..Weather::default() });
        self.pass(36 * POLL)?;
        let silent = self.world.all::<QueuedResource>().into_iter().find(|object| {
            let tracks = object
                .status
                .as_ref()
                .filter(|it| it.state.is_some() && it.outcome.is_none() && !is_deleting(&**object));
            tracks.is_some_and(|status| !status.conditions.is_false(SYNCED))
        });
        silent.map_or(Ok(()), |object| Err(format!("no lie: {} does not report the outage", object.name_any())))
    }

    /// What still waits must lack room. Then the quota goes, so that everything can come to rest.
    fn lift_quota(&mut self) -> Result<(), String> {
        let Some(quota) = self.world.stored::<ChipQuota>("q") else { return Ok(()) };
        self.pass(20 * POLL)?;
        let mut in_vain = self.world.waiting_in_vain();
        for _ in 0..40 {
            if in_vain.is_empty() {
                self.world.log(|| "admin: delete the quota".into());
                self.world.delete(&*quota);
                return Ok(());
            }
            self.pass(POLL)?;
            let still = self.world.waiting_in_vain();
            in_vain.retain(|uid| still.contains(uid));
        }
        Err(format!("convergence: {in_vain:?} wait for a quota that has room"))
    }

    fn converge(&mut self) -> Result<(), String> {
        let mut unsettled = String::new();
        for _ in 0..200 {
            self.world.collect_garbage();
            self.world.run_the_job();
            // Out of step with the polls, so that it does not always look while one is under way.
            self.pass(POLL + 137)?;
            match self.unsettled() {
                Some(what) => unsettled = what,
                None => return Ok(()),
            }
        }
        Err(format!("convergence: {unsettled}"))
    }

    fn unsettled(&self) -> Option<String> {
        let world = &self.world;
        let (objects, sets) = (world.all::<QueuedResource>(), world.all::<QueuedResourceSet>());
        let cloud = world.cloud.borrow();
        let busy =
            self.processes.len() != 1 || !self.processes[0].tasks.is_empty() || !self.processes[0].process.is_current();
        if busy || !world.in_flight.borrow().is_empty() || cloud.requests.values().any(|it| it.due.is_some()) {
            return Some("something is still moving".into());
        }
        if let Some(what) = world.unsettled_job() {
            return Some(what);
        }
        let taken = cloud.requests.keys().any(|name| name.id.starts_with("chosen"));
        let settled = |object: &QueuedResource| {
            let Some(status) = object.status.as_ref().filter(|it| it.observed_generation == object.metadata.generation)
            else {
                return false;
            };
            let reason = status.conditions.reason();
            match status.phase {
                _ if is_deleting(object) => reason == Some(&Reason::OwnerUnknown) && taken,
                _ if status.outcome.is_some() => {
                    !has_finalizer(object)
                        || (taken
                            && status.conditions.get(SYNCED).is_some_and(|it| {
                                matches!(
                                    it.reason,
                                    Reason::OwnerUnknown | Reason::HeldByAnother | Reason::AnotherInstallation
                                )
                            }))
                }
                Some(Phase::Ready) => {
                    // Every script here ends, and its TPU has to be given back then.
                    let lasting = object.spec.run.is_none()
                        && object.spec.deadline(status.active_time).is_none()
                        && !status.conditions.is_false(SYNCED);
                    lasting && recorded(&cloud, status).is_some_and(|(_, it)| is_usable(it, world.now()))
                }
                _ if object.spec.active_until.is_some() => false,
                _ if reason == Some(&Reason::HeldByAnother) => objects
                    .iter()
                    .any(|other| other.claim().is_some_and(|it| it.queued_resource_id.as_str() == "chosen")),
                _ if reason == Some(&Reason::RequestNotFound) => self.moves_project || !taken,
                _ => matches!(reason, Some(Reason::IdTaken | Reason::AnotherInstallation)) && taken,
            }
        };
        if let Some(object) = objects.iter().find(|object| !settled(object)) {
            return Some(format!(
                "{} is {:?}",
                object.name_any(),
                object.status.as_ref().map(|it| (it.phase, &it.message))
            ));
        }
        let children: Vec<_> = objects.iter().filter_map(|object| Child::of(object)).collect();
        let Some(set) = sets.first() else {
            return children
                .iter()
                .find(|child| child.owner.is_some())
                .map(|child| format!("{} has outlived its set", child.name));
        };
        let status = set.status.clone().unwrap_or_default();
        let limited = set.spec.max_active_duration.is_some() || set.spec.active_until.is_some();
        let tier = set.spec.template.spec.request.tier.named();
        let is_refused_everywhere = |replica| {
            let has_ended_in = |zone: &String| {
                children
                    .iter()
                    .any(|child| child.replica == replica && child.zone == *zone && child.outcome().is_some())
            };
            let is_refused_in = |zone: &String| {
                world.refuses(replica, zone, tier)
                    || world.refuses(replica, zone, Some(Tier::OnDemand)) && has_ended_in(zone)
            };
            let zones = zones(&set.spec);
            zones.iter().any(is_refused_in) && zones.iter().all(|zone| is_refused_in(zone) || has_ended_in(zone))
        };
        let fits = |slot: &crate::api::set_status::ReplicaStatus| {
            let mut own = children.iter().filter(|child| child.replica == slot.replica);
            match slot.phase {
                Some(SetPhase::Ready) => !limited && own.next().is_some_and(Child::is_ready) && own.next().is_none(),
                // Only a replica that is refused wherever it has not failed for good may be left without a TPU.
                _ if slot.stop.is_none() && !set.spec.is_suspended() && is_refused_everywhere(slot.replica) => {
                    status.phase == Some(SetPhase::Degraded)
                }
                // Those that are refused keep their turns.
                Some(SetPhase::Waiting) if slot.waiting_since.is_none() && slot.stop.is_none() => {
                    let seekers = status.slots.iter().filter(|slot| slot.waiting_since.is_some()).count();
                    set.spec.parallelism.is_some_and(|limit| seekers >= limit.try_into().unwrap())
                }
                Some(SetPhase::Waiting) | None => false,
                _ if slot.stop.is_none() && !set.spec.is_suspended() => false,
                _ => {
                    own.all(|child| !child.may_hold_a_request())
                        && (set.spec.active_until.is_none() || slot.stop.is_some())
                }
            }
        };
        let strays = children.iter().any(|child| !status.slots.iter().any(|slot| slot.replica == child.replica));
        let current = status.observed_generation == set.metadata.generation && status.phase != Some(SetPhase::Waiting);
        let whole = current && !strays && status.slots.len() == set.spec.wanted() && status.slots.iter().all(fits);
        (!whole).then(|| format!("the set is {:?}: {:?}", status.phase, status.message))
    }

    /// Lets time pass, and checks the promises after every step.
    fn pass(&mut self, span: i64) -> Result<(), String> {
        let world = self.world.clone();
        let end = world.clock.get() + span;
        loop {
            world.record_run_ends();
            self.step();
            if let Some(broken) = world.oracle.borrow_mut().broken.take() {
                return Err(broken);
            }
            if self.steps > MOST_STEPS {
                return Err("quiet: the operator is spinning".into());
            }
            let each = self
                .processes
                .iter()
                .flat_map(|it| it.tasks.iter().map(|(at, _)| *at).chain([it.process.next_event(), it.dies_at]));
            let landing = world.in_flight.borrow().iter().map(|(at, ..)| *at).min();
            let next = each.chain(landing).fold(self.starts_at, i64::min).max(world.clock.get());
            world.clock.set(next.min(end));
            world.cloud.borrow_mut().advance(world.now());
            world.judge_state();
            if next > end {
                return Ok(());
            }
        }
    }

    fn step(&mut self) {
        let (world, now) = (&self.world, self.world.clock.get());
        self.steps += 1;
        let landing: Vec<_> = world.in_flight.borrow_mut().extract_if(.., |(at, ..)| *at <= now).collect();
        for (_, call, sender) in landing {
            world.land(&call, None, &sender);
        }
        if self.starts_at <= now {
            let project = if self.moves_project && world.chance(500) { "q" } else { "p" };
            world.log(|| format!("operator: starts, with the default project {project}"));
            self.processes.push(Running { process: Process::start(world, project), tasks: vec![], dies_at: NEVER });
            self.starts_at = NEVER;
        }
        if world.chance(300) {
            world.collect_garbage();
            world.run_the_job();
        }
        for running in &mut self.processes {
            let mut crashed = false;
            running.tasks.retain_mut(|(wake_at, task)| {
                if *wake_at > now || crashed {
                    return true;
                }
                world.wake_at.set(NEVER);
                let pending = task.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending();
                (*wake_at, crashed) = (world.wake_at.get(), world.crashed.take());
                pending
            });
            if crashed {
                world.log(|| "operator: crashes".into());
                if running.dies_at == NEVER {
                    self.starts_at = now + world.delay(150_000);
                }
                running.dies_at = now;
            }
        }
        self.processes.retain(|running| running.dies_at > now);
        for Running { process, tasks, .. } in &mut self.processes {
            process.tick(|task| tasks.push((now, task)));
        }
    }
}
