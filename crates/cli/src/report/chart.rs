//! A line over time, in SVG.

use maud::{Markup, html};

const WIDTH: f64 = 520.0;
const HEIGHT: f64 = 220.0;
const LEFT: f64 = 48.0;
const RIGHT: f64 = WIDTH - 24.0;
const TOP: f64 = 12.0;
const BOTTOM: f64 = HEIGHT - 24.0;
const TIME_UNITS: [(f64, &str); 4] = [(86400.0, "d"), (3600.0, "h"), (60.0, "min"), (1.0, "s")];
const COUNT_UNITS: [(f64, &str); 4] = [(1e9, "G"), (1e6, "M"), (1e3, "k"), (1.0, "")];

/// `marks` are the moments of findings, with their ids.
pub fn chart(title: &str, points: Vec<(u64, f64)>, marks: &[(f64, &str)]) -> Markup {
    let end = points.last().map_or(0, |last| last.0).max(1) as f64;
    let highest = points.iter().map(|point| point.1).fold(1.0, f64::max);
    let top = (highest / step(highest)).ceil() * step(highest);
    let x = |seconds: f64| (LEFT + (RIGHT - LEFT) * (seconds / end).min(1.0)).round();
    let y = |value: f64| (BOTTOM - (BOTTOM - TOP) * value / top).round();
    let mut line = Vec::from_iter(points.iter().map(|&(seconds, value)| format!("{},{}", x(seconds as f64), y(value))));
    // A line needs two ends to be seen.
    line.extend(line.last().cloned());
    let (time_unit, time_name) = unit(end / 3.0, &TIME_UNITS);
    let (count_unit, count_name) = unit(step(highest), &COUNT_UNITS);
    html! {
        figure {
            figcaption { (title) @if !marks.is_empty() { span.quiet { ", with findings dashed" } } }
            svg viewBox={ "0 0 " (WIDTH) " " (HEIGHT) } role="img" aria-label=(title) {
                @for value in ticks(top, step(highest)) {
                    line x1=(LEFT) x2=(RIGHT) y1=(y(value)) y2=(y(value)) {}
                    text x=(LEFT - 6.0) y=(y(value) + 4.0) text-anchor="end" {
                        (value / count_unit) @if value > 0.0 { (count_name) }
                    }
                }
                @for time in ticks(end / time_unit, step(end / time_unit)) {
                    text x=(x(time * time_unit)) y=(HEIGHT - 6.0) text-anchor="middle" { (time) " " (time_name) }
                }
                @for &(seconds, id) in marks {
                    line.found x1=(x(seconds)) x2=(x(seconds)) y1=(TOP) y2=(BOTTOM) { title { (id) } }
                }
                polyline points=(line.join(" ")) {}
            }
        }
    }
}

/// The largest that `size` is at least one of.
fn unit(size: f64, units: &[(f64, &'static str); 4]) -> (f64, &'static str) {
    units.iter().copied().find(|&(unit, _)| size >= unit).unwrap_or(units[3])
}

/// A whole 1, 2 or 5 times a power of ten that cuts `range` into five parts at most.
fn step(range: f64) -> f64 {
    let power = 10f64.powf((range / 5.0).log10().floor().max(0.0));
    [1.0, 2.0, 5.0].into_iter().map(|digit| digit * power).find(|step| range / step <= 5.0).unwrap_or(10.0 * power)
}

fn ticks(range: f64, step: f64) -> impl Iterator<Item = f64> {
    (0..=5).map(move |index| f64::from(index) * step).take_while(move |&tick| tick <= range)
}
