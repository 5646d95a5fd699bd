//! Charts of a queue's history, as SVG that stretches. A line stops where nothing is known.

use std::fmt::Write as _;

use maud::{Markup, html};

use super::format::{decimal, span};
use super::parts::figure;
use crate::figures::history::{MAX_GAP_MS, Measure, Point};

pub const WINDOWS_MINUTES: [i64; 3] = [5, 15, 60];
const WIDTH: f64 = 600.0;
const HEIGHT: f64 = 100.0;
/// How many stretches of a chart tell their values to a pointer.
const SLICES: usize = 60;

pub struct Series {
    pub label: &'static str,
    pub measure: Measure,
    /// For its colour.
    pub class: &'static str,
}

/// The points of the last minutes.
pub struct Window<'a> {
    points: &'a [Point],
    end_ms: i64,
    pub minutes: i64,
}

impl<'a> Window<'a> {
    /// Unless one is asked for, it is the shortest that has all the points.
    pub fn new(points: &'a [Point], minutes: Option<i64>) -> Self {
        let end_ms = points.last().map_or(0, |it| it.unix_ms);
        let known_ms = points.first().map_or(0, |it| end_ms - it.unix_ms);
        let fitting = WINDOWS_MINUTES.into_iter().find(|it| it * 60_000 >= known_ms);
        let minutes = minutes.filter(|it| WINDOWS_MINUTES.contains(it)).or(fitting).unwrap_or(60);
        // One earlier point lets a line begin at the edge.
        let first = points.partition_point(|it| end_ms - it.unix_ms > minutes * 60_000);
        Self { points: &points[first.saturating_sub(1)..], end_ms, minutes }
    }

    pub fn chart(&self, title: &str, series: &[Series]) -> Markup {
        let scale = series[0].measure;
        let peak = series.iter().map(|it| self.peak(it.measure)).fold(0.0, f64::max);
        let top = ceiling(scale, peak);
        let present = |it: &Series| Some(value(it.measure, self.points.last()?.get(it.measure)?));
        let gaps = gaps(&self.runs(scale));
        html! {
            figure.card.chart {
                figcaption {
                    h3 { (title) }
                    @for it in series {
                        span.key {
                            @if series.len() > 1 { i class=(it.class) {} (it.label) }
                            b { (figure(present(it))) }
                        }
                    }
                }
                div.plot {
                    div.scale aria-hidden="true" {
                        @for part in [1.0, 0.5, 0.0] { span { (value(scale, top * part)) } }
                    }
                    svg role="img" aria-label={ (title) ", at most " (value(scale, peak)) } {
                        @for (from, to) in gaps {
                            rect.gap x=(percent(from)) width=(percent(to - from)) height="100%" {}
                            @if to - from > WIDTH / 5.0 {
                                text x=(percent((from + to) / 2.0)) y="32%" { "No data" }
                            }
                        }
                        svg viewBox="0 0 600 100" preserveAspectRatio="none" {
                            path.grid d="M0 0H600M0 50H600M0 100H600" {}
                            @for it in series { (self.lines(it, top, series.len() == 1)) }
                            (self.slices(series))
                        }
                    }
                    div.axis aria-hidden="true" {
                        span { (self.minutes) " min ago" } span { "now" }
                    }
                }
            }
        }
    }

    pub fn sparkline(&self, series: &Series) -> Markup {
        html! {
            svg.spark viewBox="0 0 600 100" preserveAspectRatio="none" aria-hidden="true" {
                (self.lines(series, self.peak(series.measure).max(1.0) * 1.1, true))
            }
        }
    }

    fn peak(&self, measure: Measure) -> f64 {
        self.points.iter().filter_map(|it| it.get(measure)).fold(0.0, f64::max)
    }

    fn x(&self, point: &Point) -> f64 {
        let ago = (self.end_ms - point.unix_ms) as f64 / (self.minutes * 60_000) as f64;
        WIDTH * (1.0 - ago).max(0.0)
    }

    /// The stretches in which the measure is known, as places and values.
    fn runs(&self, measure: Measure) -> Vec<Vec<(f64, f64)>> {
        let close = self.points.chunk_by(|a, b| b.unix_ms - a.unix_ms <= MAX_GAP_MS);
        let known = close.flat_map(|run| run.split(move |it| it.get(measure).is_none()));
        let place = |point: &Point| Some((self.x(point), point.get(measure)?));
        known.filter(|it| !it.is_empty()).map(|it| it.iter().filter_map(place).collect()).collect()
    }

    fn lines(&self, series: &Series, top: f64, is_filled: bool) -> Markup {
        let (mut line, mut area) = (String::new(), String::new());
        for run in self.runs(series.measure) {
            let mut places = String::new();
            for (x, value) in &run {
                let _ = write!(places, " {x:.1} {:.1}", HEIGHT * (1.0 - value / top));
            }
            // The last step makes a dot of a lone point.
            let _ = write!(line, "M{places}h0");
            let _ = write!(area, "M{:.1} {HEIGHT}{places}V{HEIGHT}z", run[0].0);
        }
        html! {
            g class=(series.class) {
                @if is_filled { path.area d=(area) {} }
                path.line d=(line) {}
            }
        }
    }

    fn slices(&self, series: &[Series]) -> Markup {
        let width = WIDTH / SLICES as f64;
        let slice = |point: &Point| ((self.x(point) / width) as usize).min(SLICES - 1);
        let points = self.points.chunk_by(|a, b| slice(a) == slice(b)).filter_map(<[_]>::last);
        html! {
            @for point in points {
                rect.slice x=(slice(point) as f64 * width) width=(width) height=(HEIGHT) {
                    title {
                        (span(self.end_ms - point.unix_ms)) " ago"
                        @for it in series {
                            "\n" (it.label) ": "
                            (point.get(it.measure).map_or(
                                "unknown".into(), |v| value(it.measure, v)
                            ))
                        }
                    }
                }
            }
        }
    }
}

fn percent(x: f64) -> String {
    format!("{:.1}%", x * 100.0 / WIDTH)
}

fn value(measure: Measure, value: f64) -> String {
    match measure {
        Measure::OldestSeconds => span((value * 1000.0) as i64),
        _ => decimal(value),
    }
}

/// A round number at or above the peak, whose half is round too.
fn ceiling(measure: Measure, peak: f64) -> f64 {
    let unit = match measure {
        Measure::OldestSeconds => [86_400.0, 3_600.0, 60.0].into_iter().find(|it| peak > *it),
        _ => None,
    };
    let peak = (peak / unit.unwrap_or(1.0)).max(2.0);
    let power = 10_f64.powf(peak.log10().floor());
    let mut steps = [1.0, 2.0, 4.0, 6.0, 8.0].into_iter().map(|it| it * power);
    steps.find(|it| *it >= peak).unwrap_or(10.0 * power) * unit.unwrap_or(1.0)
}

/// What lies between the runs.
fn gaps(runs: &[Vec<(f64, f64)>]) -> Vec<(f64, f64)> {
    let starts = [0.0].into_iter().chain(runs.iter().map(|run| run[run.len() - 1].0));
    let ends = runs.iter().map(|run| run[0].0).chain([WIDTH]);
    starts.zip(ends).filter(|(from, to)| to > from).collect()
}

#[cfg(test)]
mod tests {
    use guichet_admin::proto::{GroupQueues, QueueFigures};

    use super::*;
    use crate::figures::history::History;

    #[test]
    fn a_line_stops_at_an_unknown_figure_and_where_nothing_was_read() {
        let mut history = History::default();
        let readings = [(0, true), (1, true), (2, false), (3, true), (9, true), (10, true)];
        let points = readings.map(|(minute, is_known)| {
            let total = is_known.then(QueueFigures::default);
            history.record(&[GroupQueues { total, ..Default::default() }], minute * 60_000)[0]
        });
        let window = Window::new(&points, None);
        assert_eq!(window.minutes, 15);
        let minute = |x: f64| (x / 40.0).round() as i64 - 5;
        let gaps = gaps(&window.runs(Measure::Backlog)).into_iter();
        let gaps: Vec<_> = gaps.map(|(from, to)| (minute(from), minute(to))).collect();
        assert_eq!(gaps, [(-5, 0), (1, 3), (3, 9)]);
    }

    #[test]
    fn a_scale_ends_at_a_round_number() {
        let tops = [0.0, 3.0, 1_000.0, 8_001.0].map(|it| ceiling(Measure::Backlog, it));
        assert_eq!(tops, [2.0, 4.0, 1_000.0, 10_000.0]);
        assert_eq!(ceiling(Measure::OldestSeconds, 200.0), 240.0);
    }
}
