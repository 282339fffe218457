//! One attempt: placements join, twins follow a timeout, and the first that is Ready wins.

use std::sync::Arc;

use jiff::Timestamp;

use super::{Tally, replica::Replica};
use crate::{
    api::{
        conditions::{SYNCED, Summary},
        request::Tier,
        resource::{QueuedResource, QueuedResourceSpec},
        set::OnTimeout,
        set_status::{Race, Stop, StopReason},
        status::OutcomeReason,
        time::after,
    },
    set::child::Child,
};

/// The two lines in which requests join.
#[derive(Clone, Copy, PartialEq)]
enum Line {
    Placements,
    Twins,
}

impl Line {
    fn of(self, race: &mut Race) -> (&mut Vec<i64>, &mut Option<Timestamp>) {
        match self {
            Self::Placements => (&mut race.entrants, &mut race.join_time),
            Self::Twins => (&mut race.twins, &mut race.twin_time),
        }
    }
}

impl<'a> Replica<'a> {
    fn blueprint(&self, line: Line, index: usize) -> Option<&'a QueuedResourceSpec> {
        let blueprints = &self.context.blueprints;
        if line == Line::Placements { blueprints.placements.get(index) } else { blueprints.twins.get(index)?.as_ref() }
    }

    /// The children that status names and that do not exist.
    pub fn missing(&self) -> impl Iterator<Item = QueuedResource> {
        let lines = self.slot.race.iter().flat_map(|it| [(Line::Placements, &it.entrants), (Line::Twins, &it.twins)]);
        let all = lines.flat_map(|(line, serials)| serials.iter().enumerate().map(move |(at, it)| (line, at, *it)));
        all.filter(|(.., serial)| *serial != 0 && self.child(*serial).is_none()).filter_map(|(line, index, serial)| {
            let spec = self.blueprint(line, index)?;
            Some(self.context.blueprints.child(self.context.set, self.slot.replica, serial, spec))
        })
    }

    /// Gives a child that exists already the place in the race that it fits, so that no second request
    /// is made for the same zone and kind of tier.
    pub fn enter_late(&mut self, child: &Child) {
        let mut race = self.slot.race.take().unwrap_or_default();
        let count = self.context.blueprints.placements.len();
        let places = [Line::Placements, Line::Twins].into_iter().flat_map(|line| (0..count).map(move |at| (line, at)));
        let fitting = places.filter_map(|(line, index)| {
            let spec = self
                .blueprint(line, index)
                .filter(|it| it.zone.as_ref().is_some_and(|it| it.as_str() == child.zone))?;
            let same_price = (spec.request.tier.named() == Some(Tier::OnDemand)) == child.on_demand;
            let free = line.of(&mut race).0.get(index).is_none_or(|serial| *serial == 0);
            // An on-demand request is a twin only if twins are wanted.
            (free && (line == Line::Placements || (same_price && self.falls_back()))).then_some((
                !same_price,
                line,
                index,
            ))
        });
        match fitting.min_by_key(|(differs, ..)| *differs) {
            Some((_, line, index)) => set(line.of(&mut race).0, index, child.serial),
            None => race.others.push(child.serial),
        }
        race.join_time.get_or_insert(self.context.now);
        self.slot.race = Some(race);
    }

    /// After an edit, what Google has accepted stays, and all else starts again from the new template.
    pub fn follow_edit(&mut self) {
        if self.slot.winner.is_some() || self.slot.stop.is_some() {
            return;
        }
        self.drop_unwanted_twins();
        let kept: Vec<_> = self.named().filter(|child| child.is_accepted() || has_done_its_job(child)).collect();
        if kept.is_empty() {
            return self.start_over();
        }
        if let Some(race) = &mut self.slot.race {
            (race.entrants, race.twins, race.others) = Default::default();
        }
        for child in kept {
            self.enter_late(child);
        }
    }

    /// A job may start, end and delete its TPU before it is ever seen Ready. That is a win too, or the
    /// job would run again elsewhere.
    pub fn pick_winner(&mut self, tally: &mut Tally) {
        if self.slot.race.is_none() {
            return;
        }
        self.drop_unwanted_twins();
        let won = self.named().find(|child| has_done_its_job(child)).or_else(|| self.named().find(|it| it.is_ready()));
        let Some(winner) = won else { return };
        let losers = self.named().filter(|child| child.is_live() && child.serial != winner.serial).count();
        let slot = &mut self.slot;
        (slot.winner, slot.race) = (Some(winner.serial), None);
        (slot.waiting_since, slot.retry_time, slot.failures, slot.updating) = (None, None, None, None);
        let rest = if losers == 0 { String::new() } else { format!(" Its other requests ({losers}) are deleted.") };
        self.tell(tally, false, "Won", &format!("has its TPU: {} in {}.{rest}", winner.name, winner.zone));
    }

    /// Moves a replica that has no winner towards one.
    pub fn compete(&mut self, tally: &mut Tally) {
        if self.slot.winner.is_some() {
            return;
        }
        // Recreate means that the old TPU is gone before the new one is asked for.
        if self.slot.updating == Some(true) && self.slot.race.is_none() && self.children.iter().any(|it| it.may_hold())
        {
            return;
        }
        let now = self.context.now;
        self.slot.waiting_since.get_or_insert(now);
        let timeout = self.timeout_to_act_on();
        let timed_out = timeout.is_some_and(|time| time <= now);
        timeout.filter(|_| !timed_out).into_iter().for_each(|time| tally.wake(time));
        if timed_out && !self.falls_back() {
            return self.time_out(tally);
        }
        if let Some(retry) = self.slot.retry_time.filter(|retry| *retry > now) {
            return tally.wake(retry);
        }
        self.slot.retry_time = None;
        self.retry_the_failed(Line::Placements, tally);
        self.retry_the_failed(Line::Twins, tally);
        let mut race = self.slot.race.take().unwrap_or_default();
        self.forget_the_deleted(&mut race);
        self.join(&mut race, Line::Placements, tally);
        if timed_out {
            self.join(&mut race, Line::Twins, tally);
        }
        self.slot.race = Some(race);
        if let Some(child) = self.last_word() {
            self.conclude(child, false, tally);
            if self.slot.stop.is_none() {
                self.compete(tally);
            }
        }
    }

    /// With the fallback edited away, the consent to the on-demand price is gone too.
    fn drop_unwanted_twins(&mut self) {
        if let (false, Some(race)) = (self.falls_back(), &mut self.slot.race) {
            (race.twins, race.twin_time) = (vec![], None);
        }
    }

    /// A request that someone deletes frees its place, to be asked for again under a new name.
    fn forget_the_deleted(&self, race: &mut Race) {
        race.others.retain(|serial| self.child(*serial).is_some());
        race.retain(|serial| !self.child(serial).is_some_and(|child| child.deleting));
    }

    fn join(&self, race: &mut Race, line: Line, tally: &mut Tally) {
        let now = self.context.now;
        for index in 0..self.context.blueprints.placements.len() {
            let rivals: Vec<_> = match line {
                Line::Placements => race.entrants.iter().chain(&race.others).copied().collect(),
                Line::Twins => race.twins.clone(),
            };
            let (serials, last_join) = line.of(race);
            let Some(spec) = self.blueprint(line, index).filter(|_| serials.get(index).is_none_or(|it| *it == 0))
            else {
                continue;
            };
            let has_hope = |serial: &i64| *serial != 0 && self.child(*serial).is_none_or(|child| !child.is_refused());
            if rivals.iter().any(has_hope) {
                let Some(stagger) = self.context.set.spec.stagger.as_ref().map(crate::api::time::DurationSpec::get)
                else {
                    return;
                };
                // A race is entered at once. Otherwise each placement has its head start inside the window.
                let start = last_join.max(&mut self.window_opens()).unwrap_or(now);
                let due = if stagger.is_zero() { now } else { after(start, stagger) };
                if due > now {
                    return tally.wake(due);
                }
            }
            tally.last_serial += 1;
            set(serials, index, tally.last_serial);
            *last_join = Some(now);
            let zone = spec.zone.as_ref().map(ToString::to_string).unwrap_or_default();
            if line == Line::Twins {
                self.tell(
                    tally,
                    true,
                    "FallingBack",
                    &format!("has waited out wait.timeout, and asks for on-demand in {zone}."),
                );
            } else if rivals.iter().any(|serial| *serial != 0) {
                self.tell(tally, false, "Joined", &format!("also asks in {zone}."));
            }
        }
    }

    /// The child whose outcome is the attempt's, once no request is left that could win.
    fn last_word(&self) -> Option<&'a Arc<Child>> {
        let race = self.slot.race.as_ref()?;
        let children: Option<Vec<_>> = race.serials().map(|serial| self.child(serial)).collect();
        let children = children.filter(|all| all.iter().all(|child| !child.is_live() || child.is_blocked()))?;
        let ending = |child: &Child| child.outcome().map(|outcome| outcome.reason);
        let requeued =
            children.iter().find(|child| ending(child).is_some_and(|it| self.context.set.spec.requeues_on(it)));
        // A blocked request may clear by itself, so it keeps an attempt open that would otherwise stop.
        requeued.or_else(|| children.first().filter(|_| !children.iter().any(|child| child.is_blocked()))).copied()
    }

    fn falls_back(&self) -> bool {
        self.context.set.spec.timeout().is_some_and(|(_, action)| action == OnTimeout::FallBackToOnDemand)
    }

    fn window_opens(&self) -> Option<Timestamp> {
        let policy = self.context.set.spec.template.spec.request.queueing_policy.as_ref()?;
        let start = policy.valid_interval.as_ref().and_then(|interval| interval.start_time.as_ref());
        let fixed = policy.valid_after_time.as_ref().or(start).map(crate::api::time::TimeSpec::get);
        fixed.or_else(|| Some(after(self.slot.waiting_since?, policy.valid_after_duration.as_ref()?.get())))
    }

    pub fn timeout_at(&self) -> Option<Timestamp> {
        let (timeout, _) = self.context.set.spec.timeout()?;
        let since = self.slot.waiting_since?;
        Some(after(self.window_opens().map_or(since, |opens| opens.max(since)), timeout.get()))
    }

    /// A request that looks queued may have been Ready for hours, if the operator was away or Google
    /// cannot be read. Neither a cancellation nor the on-demand price may follow from that.
    fn timeout_to_act_on(&self) -> Option<Timestamp> {
        let timeout = self.timeout_at()?;
        let mut accepted = self.named().filter(|child| child.is_accepted()).peekable();
        if accepted.peek().is_none() {
            return Some(timeout);
        }
        let readable = accepted.all(|child| !child.status.conditions.is_false(SYNCED));
        // Google being unreadable in one zone is no reason to give up a fallback that has begun.
        let begun = self.slot.race.as_ref().is_some_and(|race| race.twin_time.is_some()) && self.falls_back();
        (readable || begun).then(|| timeout.max(self.context.policy.informed_at()))
    }

    /// While a rival stays queued the attempt goes on, perhaps for days. A request of it that failed
    /// then frees its place after a back-off, once all in its line have had their turn.
    fn retry_the_failed(&mut self, line: Line, tally: &mut Tally) {
        let Some(race) = &self.slot.race else { return };
        let serials = if line == Line::Placements { &race.entrants } else { &race.twins };
        let mut places = (0..self.context.blueprints.placements.len()).filter(|at| self.blueprint(line, *at).is_some());
        if !places.all(|at| serials.get(at).is_some_and(|serial| *serial != 0))
            || !self.named().any(|it| it.is_accepted())
        {
            return;
        }
        for child in serials.iter().filter_map(|serial| self.child(*serial)).collect::<Vec<_>>() {
            let Some(outcome) = child.outcome().filter(|it| self.bar_to_requeue(it.reason).is_none()) else { continue };
            let due = after(outcome.time, self.back_off());
            if due > self.context.now {
                tally.wake(due);
                continue;
            }
            self.slot.race.iter_mut().for_each(|race| race.retain(|serial| serial != child.serial));
            self.count_requeue(tally);
            self.count_failure();
            self.note_outcome(outcome.reason, &outcome.message, outcome.time);
            self.tell(
                tally,
                true,
                "Requeued",
                &format!("asks again in {}: {} ended as {:?}.", child.zone, child.name, outcome.reason),
            );
        }
    }

    fn time_out(&mut self, tally: &mut Tally) {
        let Some((timeout, _)) = self.context.set.spec.timeout() else { return };
        let message =
            format!("No TPU was Ready within wait.timeout ({timeout}). Raise it, or edit the template, to go on.");
        self.note_outcome(OutcomeReason::Expired, &message, self.context.now);
        self.stop(
            Stop { reason: StopReason::TimedOut, record: None, timeout_seconds: Some(timeout.get().as_secs()) },
            tally,
        );
    }
}

fn has_done_its_job(child: &Child) -> bool {
    let may_have_run = child.outcome().filter(|outcome| outcome.while_queued.is_none());
    !child.deleting && may_have_run.is_some_and(|outcome| outcome.reason.phase().summary() == Summary::Complete)
}

fn set(serials: &mut Vec<i64>, index: usize, serial: i64) {
    serials.resize(serials.len().max(index + 1), 0);
    serials[index] = serial;
}
