//! Reports as text.

use std::{cmp::Reverse, fmt::Debug};

use anstyle::{AnsiColor, Style};
use jiff::Timestamp;

use super::{
    StatusReport,
    detail::{Detail, ReplicaRow},
    fleet::{ChipRow, Fleet, QuotaRow, SetRow},
    problems::Problem,
    render_runs::{chip_time, fleet_row, run_detail, runs_table},
    runs::SweepRow,
};
use crate::{
    api::{conditions::clip, quota::NamespaceUse},
    cli::{
        output,
        screen::{Screen, bar},
    },
};

/// In each part of the fleet's report, so that it stays one screen.
const MOST_ROWS: usize = 8;
pub const WIDEST_LIST: usize = 60;
pub const UNSEEN: &str = "The operator has not seen it yet.";
pub const PLAIN: Style = Style::new();
const GOOD: Style = AnsiColor::Green.on_default();
const COSTLY: Style = AnsiColor::Yellow.on_default();
const BAD: Style = AnsiColor::Red.on_default();

pub fn report(screen: &mut Screen, report: &StatusReport, now: Timestamp) {
    match report {
        StatusReport::Fleet(it) => fleet(screen, it, now),
        StatusReport::Detail(it) => detail(screen, it, now),
        StatusReport::Zones(it) => it.render(screen, now),
        StatusReport::Run(it) => run_detail(screen, it, now),
    }
}

fn fleet(screen: &mut Screen, fleet: &Fleet, now: Timestamp) {
    let name = |namespace: &str, object: &str| match fleet.namespace {
        Some(_) => object.to_owned(),
        None => format!("{namespace} {object}"),
    };
    let place = fleet.namespace.as_ref().map_or_else(|| "all namespaces".into(), |it| format!("the namespace {it}"));
    let held: u64 = fleet.chips.iter().map(|row| row.held).sum();
    let waiting: u64 = fleet.chips.iter().map(|row| row.waiting).sum();
    screen.heading(&format!("{held} chips held and {waiting} waiting in {place}"));
    abridged_table(screen, ["ZONE", "FAMILY", "TIER", "HELD", "WAITING"], &fleet.chips, chip_row);
    if let Some(wait) = &fleet.longest_wait {
        let (age, name) = (output::age(now.duration_since(wait.since)), name(&wait.namespace, &wait.object));
        screen.blank_line();
        screen
            .paragraph(PLAIN, &format!("Longest wait: {age}, {name}. {}", wait.message.as_deref().unwrap_or_default()));
    }
    abridged_table(screen, ["QUOTA", "USED", "CHIPS", "IN LINE", "NEXT", "HELD BY"], &fleet.quotas, quota_row);
    let shares = fleet.quotas.iter().flat_map(|quota| quota.namespaces.iter().map(move |share| (quota, share)));
    let mut shares: Vec<_> = shares.filter(|(_, it)| it.guaranteed.or(it.borrowed).or(it.evicting).is_some()).collect();
    shares.sort_by_key(|(_, it)| (fleet.namespace.as_ref() != Some(&it.name), it.evicting.is_none()));
    abridged_table(
        screen,
        ["QUOTA", "NAMESPACE", "GUARANTEED", "USED", "BORROWED", "BEING TAKEN BACK"],
        &shares,
        share_row,
    );
    abridged_table(screen, ["SET", "PHASE", "PROGRESS", "REPLICAS"], &fleet.sets, |set| {
        let (progress, counts) = progress(set);
        let phase = word(set.phase);
        (set_style(set), [name(&set.namespace, &set.object), phase, progress, counts])
    });
    abridged_table(screen, ["SWEEP", "PROGRESS", "RUNS"], &fleet.sweeps, |sweep| {
        let (progress, counts) = sweep_progress(sweep);
        (if sweep.failed > 0 { BAD } else { PLAIN }, [name(&sweep.namespace, &sweep.object), progress, counts])
    });
    abridged_table(screen, ["RUN", "PHASE", "POOL", "ATTEMPTS", "EXIT", "TIME"], &fleet.runs, |run| {
        fleet_row(name(&run.namespace, run.object.as_deref().unwrap_or_default()), run, now)
    });
    problems(screen, &fleet.problems, |problem| match &problem.namespace {
        Some(namespace) => name(namespace, &problem.object),
        None => problem.object.clone(),
    });
}

fn detail(screen: &mut Screen, detail: &Detail, now: Timestamp) {
    if let Some(set) = &detail.set {
        let (progress, counts) = progress(set);
        screen.heading(&format!("{}   {}   {progress}   {counts}", detail.object, word(set.phase)));
    } else if let Some(sweep) = &detail.sweep {
        let (progress, counts) = sweep_progress(sweep);
        screen.heading(&format!("{}   {progress}   {counts}", detail.object));
    } else {
        screen.heading(&detail.object);
    }
    if detail.problems.is_empty() && detail.sweep.is_none() {
        screen.paragraph(PLAIN, detail.message.as_deref().unwrap_or(UNSEEN));
    }
    runs_table(screen, &detail.runs, detail.sorted_by.as_deref(), now);
    if let Some(used) = detail.chip_seconds {
        screen.blank_line();
        screen.paragraph(PLAIN, &chip_time(used));
    }
    let header = ["REPLICA", "PHASE", "RESOURCE", "ZONE", "TYPE", "TIER", "REQUEUES", "RUN"];
    if detail.set.as_ref().is_some_and(|set| set.succeeded.is_some()) {
        // In a sweep, a replica is a run, and its TPUs' own numbers mean nothing to a user.
        abridged_table(screen, header, &detail.replicas, |row| {
            let (style, mut cells) = replica_row(row);
            cells[0].clear();
            (style, cells)
        });
    } else {
        screen.table(header, detail.replicas.iter().map(replica_row).collect());
    }
    problems(screen, &detail.problems, |problem| problem.object.clone());
}

pub fn problems(screen: &mut Screen, problems: &[Problem], name: impl Fn(&Problem) -> String) {
    screen.blank_line();
    if problems.is_empty() {
        return screen.paragraph(GOOD, "Nothing needs attention.");
    }
    screen.heading("Needs attention");
    for problem in problems.iter().take(MOST_ROWS) {
        screen.paragraph(BAD, &format!("{}: {}", name(problem), problem.reason));
        screen.indented(&problem.message);
    }
    note_the_rest(screen, problems.len());
}

fn abridged_table<T, const N: usize>(
    screen: &mut Screen,
    header: [&str; N],
    items: &[T],
    row: impl Fn(&T) -> (Style, [String; N]),
) {
    screen.table(header, items.iter().take(MOST_ROWS).map(row).collect());
    note_the_rest(screen, items.len());
}

fn note_the_rest(screen: &mut Screen, count: usize) {
    if count > MOST_ROWS {
        screen.line(&format!("and {} more; see -o json", count - MOST_ROWS));
    }
}

fn chip_row(row: &ChipRow) -> (Style, [String; 5]) {
    (PLAIN, [row.zone.clone(), row.family.to_string(), word(row.tier), row.held.to_string(), row.waiting.to_string()])
}

fn quota_row(quota: &QuotaRow) -> (Style, [String; 6]) {
    let used = if quota.chips == 0 { "forbidden".into() } else { bar(quota.used, quota.chips) };
    let chips = format!("{} of {}", quota.used, quota.chips);
    let next = quota.next.as_ref().map(|next| format!("{} qr/{}", next.namespace, next.name)).unwrap_or_default();
    let mut holders: Vec<_> = quota.namespaces.iter().filter(|it| it.used > 0).collect();
    holders.sort_by_key(|it| Reverse(it.used));
    let holders: Vec<_> = holders.iter().map(|it| format!("{} {}", it.name, it.used).trim_start().to_owned()).collect();
    (PLAIN, [quota.name.clone(), used, chips, quota.waiting.to_string(), next, clip(&holders.join(", "), WIDEST_LIST)])
}

fn share_row((quota, share): &(&QuotaRow, &NamespaceUse)) -> (Style, [String; 6]) {
    let [guaranteed, used, borrowed, evicting] = [share.guaranteed, Some(share.used), share.borrowed, share.evicting]
        .map(|chips| chips.unwrap_or_default().to_string());
    let style = if share.evicting.is_some() { COSTLY } else { PLAIN };
    (style, [quota.name.clone(), share.name.clone(), guaranteed, used, borrowed, evicting])
}

/// A bar, and the counts behind it. A sweep's bar fills as its runs end, and any other as its replicas become ready.
fn progress(set: &SetRow) -> (String, String) {
    let (all, ready) = (set.replicas, set.ready);
    let (done, lead) = match set.succeeded.zip(set.failed) {
        Some((succeeded, failed)) => (succeeded + failed, format!("{succeeded} of {all} succeeded")),
        None => (ready, format!("{ready} of {all} ready")),
    };
    let counts = [
        (set.failed.unwrap_or_default(), "failed"),
        (set.running.unwrap_or_default(), "running"),
        (set.pending.unwrap_or_default(), "pending"),
        (set.fallbacks, "on the on-demand fallback"),
        (set.outdated, "out of date"),
    ];
    (bar(done.into(), all.into()), with_counts(lead, &counts))
}

fn sweep_progress(sweep: &SweepRow) -> (String, String) {
    let lead = format!("{} of {} succeeded", sweep.succeeded, sweep.runs);
    let counts =
        [(sweep.failed, "failed"), (sweep.running, "running"), (sweep.pending, "pending"), (sweep.missing, "missing")];
    (bar((sweep.succeeded + sweep.failed).into(), sweep.runs.into()), with_counts(lead, &counts))
}

fn with_counts(lead: String, counts: &[(u32, &str)]) -> String {
    let others = counts.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{count} {what}"));
    std::iter::once(lead).chain(others).collect::<Vec<_>>().join(", ")
}

fn set_style(set: &SetRow) -> Style {
    match phase_style(&word(set.phase)) {
        BAD => BAD,
        _ if set.fallbacks > 0 => COSTLY,
        style => style,
    }
}

pub fn phase_style(phase: &str) -> Style {
    match phase {
        "Ready" | "Succeeded" | "Completed" => GOOD,
        "Degraded" | "Blocked" | "Unhealthy" | "RunFailed" | "Rejected" | "Failed" | "Expired" => BAD,
        _ => PLAIN,
    }
}

fn replica_row(row: &ReplicaRow) -> (Style, [String; 8]) {
    let text = |value: &Option<String>| value.clone().unwrap_or_default();
    let run = row.exit_code.map_or_else(|| word(row.run), |code| format!("exit {code}"));
    let cells = [
        row.replica.to_string(),
        text(&row.phase),
        text(&row.queued_resource),
        text(&row.zone),
        text(&row.accelerator_type),
        word(row.tier),
        row.requeues.to_string(),
        row.work.clone().unwrap_or(run),
    ];
    (phase_style(&cells[1]), cells)
}

/// The name of an enum's value, as in status.
pub fn word(value: Option<impl Debug>) -> String {
    value.map(|value| format!("{value:?}")).unwrap_or_default()
}
