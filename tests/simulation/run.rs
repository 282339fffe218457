//! One run: rough weather, perhaps an outage, then calm, silence and the deletion of everything.

use std::{
    collections::BTreeSet,
    panic::{AssertUnwindSafe, catch_unwind},
    rc::Rc,
    task::{Context, Waker},
};

use kube::ResourceExt;

use super::{
    actors::{CHOSEN, Workload},
    backups::{Backup, Kind, Restore},
    exceptions::Exception,
    operator::{Process, Task},
    quotas::QUOTA,
    recovery_oracle::is_known_to_retain,
    truth::is_live,
    world::{LONGEST_OVERLAP, Leaders, POLL, SETTLE, Weather, World, timestamp},
};
use crate::api::{
    conditions::SYNCED,
    is_deleting,
    quota::ChipQuota,
    resource::{DeletionPolicy, QueuedResource},
    run::Run,
    run_status::RunPhase,
    set::QueuedResourceSet,
};

pub struct Passed {
    pub steps: u64,
    pub evictions: u64,
    pub exceptions: BTreeSet<Exception>,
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

struct Story {
    world: Rc<World>,
    processes: Vec<Running>,
    starts_at: i64,
    backups: Vec<Backup>,
    steps: u64,
    crashes: u32,
}

const MOST_STEPS: u64 = 60_000;
/// A kubelet backs off from a container that keeps crashing. This one allows many more quick restarts than a real one.
const QUICK_RESTARTS: u32 = 500;
const CRASH_BACK_OFF: i64 = 10_000;
const NEVER: i64 = i64::MAX;

pub fn run(seed: u64, traced: bool) -> Result<Passed, Failed> {
    let world = Rc::new(World::new(seed, traced));
    world.set_the_scene();
    let mut run =
        Story { world: world.clone(), processes: vec![], starts_at: 0, backups: vec![], steps: 0, crashes: 0 };
    // Caught, so that a panic names its seed as any other failure does.
    let result = catch_unwind(AssertUnwindSafe(|| run.tell())).unwrap_or_else(|_| Err("something panicked".into()));
    let trace = world.trace.take().unwrap_or_default();
    let evictions = world.oracle.try_borrow().map_or(0, |oracle| oracle.quota.evictions);
    match result {
        Ok(()) => Ok(Passed { steps: run.steps, evictions, exceptions: world.exceptions.take(), trace }),
        Err(broken) => Err(Failed { broken, trace }),
    }
}

impl Story {
    fn tell(&mut self) -> Result<(), String> {
        let world = self.world.clone();
        let workload = self.begin()?;
        if world.has_a_lending_quota() {
            self.claim_lent_chips(workload)?;
        }
        for _ in 0..=3 + world.up_to(10) {
            if world.has_runs() && world.chance(400) {
                self.await_a_script()?;
                if world.chance(300) {
                    world.delete_an_unread_tpu();
                }
            }
            self.pass(world.up_to(world.pick([300, 5000, 40_000]).unwrap()))?;
            let can_recover = !world.moves_project.get() && workload != Workload::Job;
            if can_recover && world.chance(400) {
                self.backups.push(world.back_up());
            }
            if can_recover && world.uses_the_bucket() && world.chance(200) {
                self.await_a_success()?;
                self.replace_the_cluster(&world.back_up())?;
            }
            match world.up_to(29) {
                0 => self.second_leader(),
                1..=3 if can_recover => self.replace_the_cluster(&world.back_up())?,
                8 | 9
                    if can_recover && workload == Workload::Resources && world.stored::<ChipQuota>(QUOTA).is_some() =>
                {
                    self.apply_new_work_to_a_new_cluster();
                }
                7 if can_recover && workload != Workload::Resources => self.move_to_a_new_cluster()?,
                4 | 5 => self.stop_the_operator(),
                6 => world.slow_down(),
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
        if world.has_runs() {
            world.log(|| "user: delete the Runs that have succeeded".into());
            world.delete_successes();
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
        world.judge_orphans();
        world.log(|| "user: delete everything".into());
        if workload == Workload::Job {
            world.delete_job();
            self.converge()?;
        }
        self.delete_everything()?;
        while world.apply_for_an_orphan() {
            self.converge()?;
            self.delete_everything()?;
        }
        // Nothing is left of a chosen ID that could prove whose it is.
        let orphan = world.orphans().into_iter().find(|(name, _)| name.id != CHOSEN);
        orphan.map_or(Ok(()), |(name, _)| Err(format!("no leak: no manifest takes {name} back")))
    }

    fn delete_everything(&mut self) -> Result<(), String> {
        let world = self.world.clone();
        world.all::<QueuedResourceSet>().iter().for_each(|set| world.delete(&**set));
        // A Run or a child that a person deletes is not retained.
        if world.oracle.borrow().recovery.retained.iter().any(|uid| world.by_uid(uid).is_some()) {
            self.converge()?;
        }
        world.all::<Run>().iter().for_each(|run| world.delete(&**run));
        world.all::<QueuedResource>().iter().for_each(|object| world.delete_by_hand(object));
        self.converge()?;
        world.judge_orphans();
        self.pass(0)
    }

    /// Applies the first objects.
    fn begin(&mut self) -> Result<Workload, String> {
        let world = self.world.clone();
        let workload = match world.up_to(99) {
            ..45 => Workload::Resources,
            45..88 => Workload::Sets(world.one_of([1, 1, 1, 2, 2, 3])),
            _ => Workload::Job,
        };
        if world.chance(350) && workload != Workload::Job {
            world.use_runs();
        }
        if world.chance(300) {
            world.edit_quota();
        }
        // A new set asks for nothing until the operator has led for this long.
        if workload != Workload::Resources && world.chance(900) {
            self.pass(SETTLE)?;
        }
        match workload {
            Workload::Resources => world.apply_resource(),
            Workload::Sets(count) => {
                (0..count).for_each(|index| world.apply_set(index));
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
                if world.chance(200) {
                    world.apply_set(1);
                }
            }
        }
        Ok(workload)
    }

    /// Others ask once the first objects hold the quota. Now and then the deletes that follow take hours.
    fn claim_lent_chips(&mut self, workload: Workload) -> Result<(), String> {
        let world = self.world.clone();
        self.pass(SETTLE + world.up_to(8 * POLL))?;
        let is_slow = world.chance(30);
        if is_slow {
            world.set_delete_time(7200.0);
        }
        match workload {
            Workload::Resources => (0..2).for_each(|_| world.apply_resource()),
            Workload::Sets(_) | Workload::Job => (1..=2).for_each(|index| world.apply_set(index)),
        }
        if is_slow {
            self.pass(15 * POLL)?;
            world.set_delete_time(2.0);
            while world
                .cloud
                .borrow()
                .requests
                .values()
                .any(|it| it.due > Some(timestamp(world.clock.get() + 10 * POLL)) && !is_live(it))
            {
                // The bound on steps is for a run of minutes.
                let steps = self.steps;
                self.pass(60 * POLL)?;
                self.steps = steps;
            }
        }
        Ok(())
    }

    /// Waits for a script to start or to end, if one soon does, since that is when most can go wrong.
    fn await_a_script(&mut self) -> Result<(), String> {
        let world = self.world.clone();
        let events = || world.cloud.borrow().journal.records().map(|it| 1 + u32::from(it.end.is_some())).sum::<u32>();
        let (before, deadline) = (events(), world.clock.get() + 15 * POLL);
        while events() == before && world.clock.get() < deadline {
            self.pass(3000)?;
        }
        Ok(())
    }

    /// Waits for a Run to show a success, if one soon does.
    fn await_a_success(&mut self) -> Result<(), String> {
        let (world, deadline) = (self.world.clone(), self.world.clock.get() + 30 * POLL);
        let has_one = || world.all::<Run>().iter().any(|run| run.phase() == Some(RunPhase::Succeeded));
        while !has_one() && world.clock.get() < deadline {
            self.pass(3000)?;
        }
        Ok(())
    }

    /// The next cluster gets a backup of any age, or none, and then the manifests of `last`.
    fn replace_the_cluster(&mut self, last: &Backup) -> Result<(), String> {
        let world = self.world.clone();
        self.lose_the_cluster();
        if world.chance(650) {
            let backup = world.pick(self.backups.iter().chain([last])).unwrap().clone();
            let how = Restore { has_status: world.chance(650), has_children: world.chance(650) };
            let is_slow = world.chance(300);
            let mut kinds = vec![Kind::Sets, Kind::Resources, Kind::Runs];
            while let Some(next) = world.pick(0..kinds.len()) {
                world.restore(&backup, kinds.remove(next), how);
                if is_slow {
                    self.pass(world.up_to(SETTLE))?;
                }
            }
        }
        world.apply_manifests(last);
        self.pass(world.one_of([0, SETTLE, 2 * SETTLE]))
    }

    /// No object tells the quota of the requests that the old cluster has left.
    fn apply_new_work_to_a_new_cluster(&mut self) {
        self.lose_the_cluster();
        self.world.apply_resource();
    }

    fn lose_the_cluster(&mut self) {
        self.world.lose_cluster();
        self.processes.clear();
        self.starts_at = self.world.clock.get() + self.world.up_to(20_000);
    }

    /// The old cluster is switched off once it is empty, or when its user has waited long enough.
    fn move_to_a_new_cluster(&mut self) -> Result<(), String> {
        let world = self.world.clone();
        let (last, deadline) = (world.back_up(), world.clock.get() + 10 * POLL);
        world.log(|| "user: delete every set with Retain".into());
        for set in world.all::<QueuedResourceSet>() {
            world.edit(&*set, |set| set.spec.deletion_policy = Some(DeletionPolicy::Retain));
        }
        while !world.all::<QueuedResource>().is_empty() && world.clock.get() < deadline {
            world
                .all::<QueuedResourceSet>()
                .iter()
                .filter(|set| is_known_to_retain(set))
                .for_each(|set| world.delete(&**set));
            world.collect_garbage();
            self.pass(3000)?;
        }
        self.replace_the_cluster(&last)
    }

    /// Much can happen while it is down, and Google may be slow to tell the next one.
    fn stop_the_operator(&mut self) {
        self.world.log(|| "operator: is down".into());
        self.processes.clear();
        self.starts_at = self.world.clock.get() + self.world.up_to(120_000);
        if self.world.chance(500) {
            self.world.slow_down();
        }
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
        let Some(quota) = self.world.stored::<ChipQuota>(QUOTA) else { return Ok(()) };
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
        for _ in 0..300 {
            self.world.collect_garbage();
            self.world.run_the_job();
            // Out of step with the polls, so that it does not always look while one is under way.
            self.pass(POLL + 137)?;
            self.world.all::<QueuedResourceSet>().iter().for_each(|set| self.world.answer_the_set(set));
            match self.unsettled() {
                Some(what) => unsettled = what,
                None => return Ok(()),
            }
        }
        Err(format!("convergence: {unsettled}"))
    }

    fn unsettled(&self) -> Option<String> {
        let world = &self.world;
        let cloud = world.cloud.borrow();
        let busy =
            self.processes.len() != 1 || !self.processes[0].tasks.is_empty() || !self.processes[0].process.is_current();
        if busy || !world.in_flight.borrow().is_empty() || cloud.requests.values().any(|it| it.due.is_some()) {
            return Some("something is still moving".into());
        }
        if let Some(what) = world.unsettled_job().or_else(|| world.unsettled_work()) {
            return Some(what);
        }
        let sets = world.all::<QueuedResourceSet>();
        let has_its_owner = |child: &QueuedResource| {
            child.owner_references().iter().all(|owner| sets.iter().any(|set| set.uid().as_ref() == Some(&owner.uid)))
        };
        if let Some(child) = world.all::<QueuedResource>().iter().find(|child| !has_its_owner(child)) {
            return Some(format!("{} has outlived its set", child.name_any()));
        }
        world.unsettled_resource().or_else(|| sets.iter().find_map(|set| world.unsettled_set(set)))
    }

    /// Lets time pass, and checks the promises after every step.
    fn pass(&mut self, span: i64) -> Result<(), String> {
        let world = self.world.clone();
        let end = world.clock.get() + span;
        world.judge_state();
        loop {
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
            let landing = world.in_flight.borrow().iter().map(|call| call.lands_at).min();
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
        let landing: Vec<_> = world.in_flight.borrow_mut().extract_if(.., |call| call.lands_at <= now).collect();
        for late in landing {
            world.land(&late.call, None, &late.sender);
        }
        if self.starts_at <= now {
            let project = if world.moves_project.get() && world.chance(500) { "q" } else { "p" };
            world.log(|| format!("operator: starts, with the default project {project}"));
            self.processes.push(Running { process: Process::start(world, project), tasks: vec![], dies_at: NEVER });
            self.starts_at = NEVER;
        }
        if let (Some(oldest), Some(newest)) = (self.processes.first(), self.processes.last()) {
            let [oldest_since, newest_since] = [oldest, newest].map(|it| it.process.policy.leader_since);
            world.leaders.set(Leaders { oldest_since, newest_since });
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
                    self.crashes += 1;
                    let back_off = if self.crashes > QUICK_RESTARTS { CRASH_BACK_OFF } else { 0 };
                    self.starts_at = now + back_off + world.delay(150_000);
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
