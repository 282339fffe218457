//! The chart in `docs/performance.md`.

use std::path::Path;

use anyhow::Result;
use plotters::{coord::Shift, prelude::*};

use crate::{churn::Churn, fleet::Fleet};

const OURS: RGBColor = RGBColor(0, 98, 177);
const BASELINE: RGBColor = RGBColor(196, 104, 0);
const FONT: &str = "sans-serif";

type Line = (&'static str, Vec<(f64, f64)>);

pub fn draw(path: &Path, fleets: &[Fleet], churn: Option<&Churn>) -> Result<()> {
    let canvas = SVGBackend::new(path, (880, 560)).into_drawing_area();
    canvas.fill(&WHITE)?;
    let panels = canvas.split_evenly((2, 2));
    let series =
        |label, figure: fn(&Fleet) -> f64| (label, fleets.iter().map(|it| (it.objects as f64, figure(it))).collect());

    let reads = [
        series("tpuq", Fleet::reads_per_poll),
        series("a GET per request and node (arithmetic)", |it| it.objects as f64 * 2.0),
    ];
    panel(&panels[0], "Cloud reads per poll", "objects", &reads)?;
    let times = [
        series("tpuq", |it| it.ready_seconds),
        series("the same writes, bare", |it| it.floor_seconds.unwrap_or_default()),
    ];
    panel(&panels[1], "Mass apply to all Ready, s", "objects", &times)?;
    let memory = [series("tpuq", Fleet::peak_memory), series("a bare cache", |it| it.cache.peak)];
    panel(&panels[2], "Peak memory, MiB", "objects", &memory)?;
    let minutes = churn.iter().flat_map(|it| (1..).map(f64::from).zip(it.memory.iter().copied()));
    panel(&panels[3], "Anonymous memory in churn, MiB", "minutes", &[("tpuq", minutes.collect())])?;
    Ok(canvas.present()?)
}

fn panel(area: &DrawingArea<SVGBackend, Shift>, title: &str, across: &str, lines: &[Line]) -> Result<()> {
    let points = || lines.iter().flat_map(|(_, points)| points);
    let (width, height) = points().fold((1.0, 1.0), |(width, height), (x, y)| (x.max(width), y.max(height)));
    let mut chart = ChartBuilder::on(area)
        .caption(title, (FONT, 20))
        .margin(14)
        .margin_right(28)
        .x_label_area_size(38)
        .y_label_area_size(50)
        .build_cartesian_2d(0.0..width, 0.0..height * 1.3)?;
    let whole = |value: &f64| format!("{value:.0}");
    (chart.configure_mesh().disable_mesh().x_labels(7).y_labels(6).x_desc(across).label_style((FONT, 15)))
        .x_label_formatter(&whole)
        .y_label_formatter(&whole)
        .draw()?;
    for ((label, points), colour) in lines.iter().zip([OURS, BASELINE]) {
        let style = colour.filled().stroke_width(2);
        let dots = if points.len() < 10 { 3 } else { 0 };
        let series = chart.draw_series(LineSeries::new(points.iter().copied(), style).point_size(dots))?;
        series.label(*label).legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
    }
    Ok(chart.configure_series_labels().position(SeriesLabelPosition::UpperLeft).label_font((FONT, 15)).draw()?)
}
