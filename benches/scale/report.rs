//! The figures beside their targets, as Markdown. A miss is marked, and is no error.

use anyhow::Result;

use crate::{
    Bench,
    api_restart::ApiRestart,
    chart,
    churn::Churn,
    finished_sweep::Reapplied,
    fleet::{Fleet, STEADY_POLLS},
    jobs::Jobs,
    large::{LargeSet, MEMORY_LIMIT},
    pools::{ENTRIES, HandOver, MOST_ENTRIES, PATCH_SECONDS, SLICES},
    probes::Percentiles,
    quota::{ChipQuotaLine, GoogleQuotaLine},
    rebuild::{self, POLLS_AT_REST, Rebuilt},
    rig::{PAGE, POLL, Traffic, ZONES},
    runs::{MOST_RUNS, Runs, TIMED_SLICES},
    sharing::{ManyQuotas, SLICE, SharedPools, TEAMS},
    storm::{CREATES_PER_MINUTE, REPLICAS, Storm},
    submit::{FILES, Packed, Submitted},
    sweep::{PARALLELISM, PoolAndNot, RUNS, Sweep},
};

/// A figure in words, and whether it meets its target.
type Cell = (String, bool);
/// What is measured, its target, and how to work it out.
type Row = (&'static str, &'static str, fn(&Fleet) -> Cell);

pub fn run(bench: &Bench) -> Result<()> {
    let names: Vec<_> =
        std::fs::read_dir(&bench.results)?.map(|entry| Ok(entry?.file_name())).collect::<Result<_>>()?;
    let names = names.iter().filter_map(|name| name.to_str()?.strip_suffix(".json"));
    let mut fleets: Vec<Fleet> =
        names.filter(|name| name.starts_with("fleet-")).map(|name| bench.load(name)).collect::<Result<_>>()?;
    fleets.sort_by_key(|fleet| fleet.objects);
    let storm: Option<Storm> = bench.load_if_present("storm")?;
    let churn: Option<Churn> = bench.load_if_present("churn")?;

    let columns = |cell: &dyn Fn(&Fleet) -> String| fleets.iter().map(cell).collect::<Vec<_>>().join(" | ");
    println!("| Objects | {} | Target |", columns(&|fleet| fleet.objects.to_string()));
    println!("|---|{}---|", "---|".repeat(fleets.len()));
    for (figure, target, cell) in TRAFFIC.iter().chain(TIME).chain(SIZE) {
        println!("| {figure} | {} | {target} |", columns(&|fleet| highlight_miss(cell(fleet))));
    }

    println!("\n| Figure | Result | Target |\n|---|---|---|");
    let sized = |objects| fleets.iter().find(|fleet| fleet.objects == objects);
    row("From 1,000 to 10,000 objects", sized(1000).zip(sized(10_000)).map(growth), "at most 10 times");
    row("Anonymous memory over an hour of churn", churn.as_ref().map(flatness), "flat: within 5%");
    row(&format!("{REPLICAS} replicas preempted together"), storm.as_ref().map(pace), "the limit, 60");
    row(
        "Another project's apply to its create, meanwhile",
        storm.as_ref().map(|it| apply(it.bystander)),
        "p99 under 250 ms",
    );

    let restart: Option<ApiRestart> = bench.load_if_present("api-restart")?;
    let in_five_seconds = |seconds: f64| (format!("{seconds:.1} s"), seconds < 5.0);
    let (withdrawn, watching) = restart.map(|it| (it.address_withdrawn, it.watch_current)).unzip();
    row("The API server's return to a lost address withdrawn", withdrawn.map(in_five_seconds), "under 5 s");
    row("The same to a new object seen", watching.map(in_five_seconds), "under 5 s");

    report_runs(bench)?;
    report_quotas(bench)?;
    report_sharing(bench)?;
    report_jobs(bench)?;
    report_rebuild(bench)?;
    report_bucket(bench)?;
    let large = bench.load_if_present("large")?.map(|LargeSet { apply, restart }| {
        (format!("{apply:.0} MiB; {restart:.0} MiB after a restart"), apply.max(restart) < MEMORY_LIMIT)
    });
    row("Memory at its peak, with a set of 1,000 that has 500 kB of metadata", large, "under the chart's 256 MiB");

    let path = bench.results.join("performance.svg");
    chart::draw(&path, &fleets, churn.as_ref())?;
    crate::progress(format_args!("the chart is {}", path.display()));
    Ok(())
}

fn row(figure: &str, cell: Option<Cell>, target: &str) {
    println!("| {figure} | {} | {target} |", cell.map_or("not run".into(), highlight_miss));
}

fn report_runs(bench: &Bench) -> Result<()> {
    let runs: Option<Runs> = bench.load_if_present("runs")?;
    let of_runs = |cell: fn(&Runs) -> Cell| runs.as_ref().map(cell);
    row(
        &format!("A run's success to its delete, at {TIMED_SLICES} slices"),
        of_runs(|it| (format!("{:.1} s", it.give_back.p99), it.give_back.p99 <= 3.0 * POLL.as_secs_f64())),
        "p99 within 3 polls",
    );
    row(
        &format!("Memory at its peak, with {MOST_RUNS} runs going"),
        of_runs(|it| (format!("{:.0} MiB", it.peak_memory), it.peak_memory < 50.0)),
        "under 50 MiB",
    );
    row(
        "Their reads of reports in the busiest minute",
        of_runs(|it| (it.most_reads_in_a_minute.to_string(), it.most_reads_in_a_minute <= 1200)),
        "at most 1,200",
    );
    row("Their writes at rest", of_runs(|it| (it.writes_at_rest.to_string(), it.writes_at_rest == 0.0)), "0");
    let sweep: Option<Sweep> = bench.load_if_present("sweep")?;
    let figure = format!("A sweep of {RUNS} runs, {PARALLELISM} at a time, a tenth preempted");
    row(&figure, sweep.as_ref().map(against_the_ideal), "1.15 times its ideal time");
    report_pools(bench)
}

fn report_pools(bench: &Bench) -> Result<()> {
    let both: Option<PoolAndNot> = bench.load_if_present("pool")?;
    let of_both = |cell: fn(&PoolAndNot) -> Cell| both.as_ref().map(cell);
    let against_its_ideal = |PoolAndNot { pool, .. }: &PoolAndNot| {
        let ratio = pool.seconds / pool.ideal_seconds;
        (format!("{:.0} s, {ratio:.2} times its ideal {:.0} s", pool.seconds, pool.ideal_seconds), ratio <= 1.2)
    };
    row(
        &format!("{RUNS} short runs on a pool of {PARALLELISM}, a tenth preempted"),
        of_both(against_its_ideal),
        "1.2 times its ideal time",
    );
    let speed_up = |PoolAndNot { pool, fresh }: &PoolAndNot| {
        let ratio = fresh.seconds / pool.seconds;
        (format!("{:.0} s, {ratio:.2} times as long", fresh.seconds), ratio >= 2.5)
    };
    row("The same without `pool`", of_both(speed_up), "at least 2.5 times as long");
    let shares = |PoolAndNot { pool, fresh }: &PoolAndNot| {
        (format!("{:.0}% ({:.0}%)", 100.0 * pool.share_in_scripts, 100.0 * fresh.share_in_scripts), true)
    };
    row("The share of held chip-time in their runs (without `pool`)", of_both(shares), "none");

    let hand_over: Option<HandOver> = bench.load_if_present("hand-over")?;
    let of_hand_over = |cell: fn(&HandOver) -> Cell| hand_over.as_ref().map(cell);
    row(
        &format!("A run's end to the next one's start on that TPU, at {SLICES} slices"),
        of_hand_over(|it| {
            (format!("{:.1} s", it.between_runs.p99), it.between_runs.p99 <= 2.0 * POLL.as_secs_f64() + PATCH_SECONDS)
        }),
        "p99 within 2 polls and the patch",
    );
    row(
        "A new Run to the patch call, on an idle TPU",
        of_hand_over(|it| (format!("{:.0} ms", 1000.0 * it.first_patch.p99), it.first_patch.p99 < 0.5)),
        "p99 under 500 ms",
    );
    let kilobytes = |bytes: usize| (format!("{:.0} kB", bytes as f64 / 1000.0), bytes <= 100_000);
    let figure = format!("Writes to the API server for each run of a sweep of {ENTRIES}");
    row(&figure, hand_over.as_ref().map(|it| kilobytes(it.bytes_per_run)), "at most 100 kB");
    row("The same without `pool`", bench.load_if_present("fresh-writes")?.map(kilobytes), "at most 100 kB");
    let peak = bench.load_if_present("large-sweep")?.map(|peak: f64| (format!("{peak:.0} MiB"), peak < 150.0));
    row(&format!("Memory at its peak, with a sweep of {MOST_ENTRIES}"), peak, "under 150 MiB");
    Ok(())
}

fn report_quotas(bench: &Bench) -> Result<()> {
    let ours: Option<ChipQuotaLine> = bench.load_if_present("chip-quota")?;
    let of_ours = |cell: fn(&ChipQuotaLine) -> Cell| ours.as_ref().map(cell);
    row(
        "Refused creates, with 1,000 requests behind a `ChipQuota` that fits 20",
        of_ours(|it| (it.refused_creates.to_string(), it.refused_creates == 0)),
        "0",
    );
    row("One of them confirmed gone to the next create", of_ours(|it| within_a_second(it.hand_over)), "p99 under 1 s");
    row(
        "Writes for each admission",
        of_ours(|it| (format!("{:.1}", it.writes_per_admission), it.writes_per_admission <= 3.0)),
        "at most 3",
    );
    row(
        "CPU at rest, with 10,000 waiting",
        of_ours(|it| (format!("{:.1}%", it.cpu_percent), it.cpu_percent < 5.0)),
        "under 5% of a core",
    );
    let googles: Option<GoogleQuotaLine> = bench.load_if_present("google-quota")?;
    let of_googles = |cell: fn(&GoogleQuotaLine) -> Cell| googles.as_ref().map(cell);
    row(
        "The least time between refused creates, with 1,000 behind Google's quota",
        of_googles(|it| {
            (format!("{:.1} s", it.closest_refusals_seconds), it.closest_refusals_seconds >= POLL.as_secs_f64())
        }),
        "a poll",
    );
    row(
        "Another zone's apply to its create, meanwhile",
        of_googles(|it| (format!("{:.2} s at most", it.other_zone.most), it.other_zone.most < 1.35)),
        "at most one turn of the rate limit (1.1 s) more than 250 ms",
    );
    Ok(())
}

fn report_sharing(bench: &Bench) -> Result<()> {
    let many: Option<ManyQuotas> = bench.load_if_present("many-quotas")?;
    row(
        &format!("CPU for each run, under {} quotas over {TEAMS} namespaces", 2 * TEAMS),
        many.as_ref().map(|it| (format!("{:.0} ms", it.cpu_seconds_per_run * 1000.0), it.cpu_seconds_per_run < 0.05)),
        "under 50 ms",
    );
    row(
        "CPU at rest there",
        many.map(|it| (format!("{:.1}%", it.cpu_percent_at_rest), it.cpu_percent_at_rest < 5.0)),
        "under 5% of a core",
    );
    let evictions: Option<Percentiles> = bench.load_if_present("evictions")?;
    row(
        "An owed request's apply to the patch or delete call for its victim",
        evictions.map(|it| (format!("{:.2} s", it.p99), it.p99 < POLL.as_secs_f64())),
        "p99 under a poll",
    );
    let pools: Option<SharedPools> = bench.load_if_present("shared-pools")?;
    row(
        "The part of a quota that three teams' pools hold",
        pools.as_ref().map(|it| (format!("{:.1}%", it.held_percent), it.held_percent > 95.0)),
        "over 95%",
    );
    row(
        "The furthest that a team is from its share",
        pools.map(|it| (format!("{} chips", it.furthest_from_share), it.furthest_from_share <= SLICE)),
        &format!("a slice, {SLICE} chips"),
    );
    Ok(())
}

fn report_jobs(bench: &Bench) -> Result<()> {
    let jobs: Option<Jobs> = bench.load_if_present("jobs")?;
    let memory = jobs.as_ref().map(|Jobs { memory: (before, after), .. }| {
        (format!("{before:.1} MiB, then {after:.1} MiB"), *after < before + 1.0)
    });
    row("Anonymous memory under `--jobs`, without and with 10,000 other Pods", memory, "within 1 MiB");
    row("A Job's end to the delete call", jobs.map(|it| within_a_second(it.give_back)), "p99 under 1 s");
    Ok(())
}

fn report_rebuild(bench: &Bench) -> Result<()> {
    let rebuilt: Option<Rebuilt> = bench.load_if_present("rebuild")?;
    let changes = rebuilt.as_ref().map(|it| (it.cloud_changes.to_string(), it.cloud_changes == 0.0));
    row("Cloud changes in the rebuild of a set of 1,000", changes, "0");
    let time = rebuilt.as_ref().map(|Rebuilt { seconds, floor_seconds, .. }| {
        (format!("{seconds:.1} s ({floor_seconds:.1} s)"), *seconds <= 1.5 * floor_seconds)
    });
    row("Its apply to Ready (a bare client that makes the same writes)", time, "1.5 times that");
    let reads = rebuilt.map(|Rebuilt { at_rest, .. }| {
        // Each poll lists the requests and the nodes, and the window can cut into one more.
        let pages = rebuild::REPLICAS.div_ceil(PAGE) as f64;
        let most = 2.0 * pages * f64::from(POLLS_AT_REST + 1) + pages;
        let reads = at_rest.lists + at_rest.gets;
        (format!("{reads:.0}"), reads <= most && at_rest.gets == 0.0 && at_rest.writes == 0.0)
    });
    row("Its reads in five minutes at rest", reads, "its zone's pages, and one list of all zones");
    Ok(())
}

fn report_bucket(bench: &Bench) -> Result<()> {
    let submitted: Option<Submitted> = bench.load_if_present("submit")?;
    let of_submitted = |cell: fn(&Submitted) -> Cell| submitted.as_ref().map(cell);
    row(
        &format!("`tpuq submit` of {FILES} files of 20 MiB in all to the first line, on an idle TPU"),
        of_submitted(|it| (format!("{:.1} s at most", it.first_line.most), it.first_line.most < 15.0)),
        "under 15 s",
    );
    row(
        "A script's line to `tpuq logs -f`",
        of_submitted(|it| (format!("{:.1} s at most", it.line_delay.most), it.line_delay.most <= 10.0)),
        "within 10 s",
    );
    row(
        "Storage calls in a minute of a quiet run",
        of_submitted(|it| (it.quiet_calls.to_string(), it.quiet_calls == 0)),
        "0",
    );
    row("Those of a busy worker", of_submitted(|it| (it.busy_calls.to_string(), it.busy_calls <= 12)), "at most 12");

    let packed: Option<[Packed; 2]> = bench.load_if_present("packing")?;
    let growth = |figure: fn(Packed) -> f64, unit: &str| {
        let [small, large] = packed?.map(figure);
        Some((format!("{small:.2} {unit}, then {large:.2} {unit} ({:.1} times)", large / small), large <= 10.0 * small))
    };
    row("The time to pack those files, and ten times as many", growth(|it| it.seconds, "s"), "at most 10 times");
    row("The memory for that", growth(|it| it.peak_memory, "MiB"), "at most 10 times");

    let reapplied = bench
        .load_if_present("finished-sweep")?
        .map(|Reapplied { creates, seconds }| (format!("{creates}; Completed after {seconds:.0} s"), creates == 0));
    row(&format!("Creates when a finished sweep of {ENTRIES} is applied to a new cluster"), reapplied, "0");
    Ok(())
}

fn within_a_second(latency: crate::probes::Percentiles) -> Cell {
    (format!("{:.0} ms", latency.p99 * 1000.0), latency.p99 < 1.0)
}

fn missed(text: &str) -> Cell {
    (text.into(), false)
}

fn highlight_miss((text, met): Cell) -> String {
    if met { text } else { format!("**{text}: missed**") }
}

const TRAFFIC: &[Row] = &[
    ("Cloud reads per poll", "list pages only", |it| {
        let (reads, pages) = (it.reads_per_poll(), 2 * ZONES * it.objects.div_ceil(ZONES * PAGE));
        // The window can cut into one more poll of a zone.
        (format!("{reads:.0}"), it.steady.gets == 0.0 && reads <= pages as f64 * 1.05)
    }),
    ("Writes and cloud changes at rest", "0", |it| expect_no_traffic(it.steady)),
    ("The same in an outage, once reported", "0", |it| expect_no_traffic(it.outage)),
    ("The same for a restart", "0", |it| expect_no_traffic(it.restart)),
    ("Writes per object to Ready, beyond one per change", "at most 3", |it| {
        let refused = it.mass_apply.refused_writes;
        let note = if refused == 0.0 { String::new() } else { format!(" (and {refused} refused in all)") };
        (format!("{}{note}", it.spare_writes), it.spare_writes <= 3)
    }),
    ("Events per object", "at most 4", |it| (it.events.to_string(), it.events <= 4)),
];

const TIME: &[Row] = &[
    ("Mass apply to all Ready (the floor)", "1.5 times the floor, plus activation and a poll", |it| {
        let Some(floor) = it.floor_seconds else { return missed("no floor") };
        let limit = floor * 1.5 + it.activation_seconds + POLL.as_secs_f64();
        (format!("{:.1} s ({floor:.1} s)", it.ready_seconds), it.ready_seconds <= limit)
    }),
    ("One apply to its create", "p99 under 250 ms", |it| apply(it.apply)),
    ("One cloud change to status", "p99 under 11 s", |it| within_a_poll(it.change.p99, 1.0)),
    ("One preemption to the next create", "p99 under 12 s", |it| within_a_poll(it.requeue.p99, 2.0)),
    ("Restart to serving (the bare cache's load)", "2 times that, plus a poll", |it| {
        let met = it.restart_seconds <= it.cache_seconds * 2.0 + POLL.as_secs_f64();
        (format!("{:.1} s ({:.1} s)", it.restart_seconds, it.cache_seconds), met)
    }),
];

const SIZE: &[Row] = &[
    ("Memory before the first object", "under 20 MiB", |it| (format!("{:.1} MiB", it.idle.peak), it.idle.peak < 20.0)),
    ("Memory at rest (the bare cache)", "under 40 MiB at 1,000; 2 times the cache at 10,000", |it| {
        memory(it, it.memory.now, it.cache.now)
    }),
    ("Memory at its peak (the bare cache)", "the same", |it| memory(it, it.peak_memory(), it.cache.peak)),
    ("CPU at rest", "under 5% of a core", |it| (format!("{:.1}%", it.cpu_percent), it.cpu_percent < 5.0)),
];

impl Fleet {
    pub fn reads_per_poll(&self) -> f64 {
        (self.steady.lists + self.steady.gets) / f64::from(STEADY_POLLS)
    }

    pub fn peak_memory(&self) -> f64 {
        self.memory.peak.max(self.outage_memory.peak)
    }
}

fn expect_no_traffic(traffic: Traffic) -> Cell {
    let count = traffic.writes + traffic.changes;
    (count.to_string(), count == 0.0)
}

fn apply(latency: crate::probes::Percentiles) -> Cell {
    (format!("{:.0} ms", latency.p99 * 1000.0), latency.p99 < 0.25)
}

fn within_a_poll(p99: f64, grace: f64) -> Cell {
    (format!("{p99:.1} s"), p99 < POLL.as_secs_f64() + grace)
}

fn memory(fleet: &Fleet, mib: f64, cache: f64) -> Cell {
    (format!("{mib:.0} MiB ({cache:.0} MiB)"), if fleet.objects <= 1000 { mib < 40.0 } else { mib <= cache * 2.0 })
}

fn growth((small, large): (&Fleet, &Fleet)) -> Cell {
    let figures: [fn(&Fleet) -> f64; 3] = [|it| it.ready_seconds, |it| it.restart_seconds, Fleet::peak_memory];
    let ratios @ [ready, restart, memory] = figures.map(|figure| figure(large) / figure(small));
    let text = format!("time to Ready {ready:.1} times, restart {restart:.1}, peak memory {memory:.1}");
    (text, ratios.iter().all(|ratio| *ratio <= 10.0))
}

/// Everything has been replaced once after 17 minutes.
fn flatness(churn: &Churn) -> Cell {
    let mean = |from: usize| churn.memory.iter().skip(from).take(10).sum::<f64>() / 10.0;
    let (early, late, count) = (mean(10), mean(50), churn.replacements);
    let text = format!("{early:.1} MiB in minutes 11 to 20, {late:.1} MiB in 51 to 60; {count} new requests");
    (text, late <= early * 1.05)
}

fn against_the_ideal(sweep: &Sweep) -> Cell {
    let ratio = sweep.seconds / sweep.ideal_seconds;
    (format!("{:.0} s, {ratio:.2} times its ideal {:.0} s", sweep.seconds, sweep.ideal_seconds), ratio <= 1.15)
}

fn pace(storm: &Storm) -> Cell {
    let (most, minutes) = (storm.busiest_minute, storm.recovery_seconds / 60.0);
    (format!("at most {most} creates in any minute; all made in {minutes:.1} minutes"), most <= CREATES_PER_MINUTE)
}
