//! The figures, their targets, and the table that compares them.

use std::collections::HashMap;

use super::pairs::{BUFFER_BUDGET_MIB, Path};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Figure {
    Bulk,
    Requests,
    Connections,
    Median,
    Tail,
    CpuPerGigabyte,
    CpuPerRequest,
    IdleMemory,
    AtRest,
    LongPath,
    TailBesideBulk,
    TailBesideStalled,
    StalledMemory,
    StalledMemoryLongPath,
}

#[derive(Clone, Copy)]
enum Target {
    /// Times the best of these paths.
    AtLeast(f64, &'static [Path]),
    AtMost(f64, &'static [Path]),
    /// In the figure's own unit.
    Below(f64),
}

const PEERS: &[Path] = &[Path::Haproxy, Path::Nginx];
const DIRECT: &[Path] = &[Path::Direct];

const ROWS: [(Figure, &str, Target); 14] = {
    use {Figure::*, Target::*};
    [
        (Bulk, "bulk, one connection, Gbit/s", AtLeast(1.2, PEERS)),
        (Requests, "requests/s, 64 connections", AtLeast(1.4, PEERS)),
        (Connections, "new connections/s", AtLeast(0.5, DIRECT)),
        (Median, "latency p50, µs", AtMost(1.0, PEERS)),
        (Tail, "latency p99, µs", AtMost(1.0, PEERS)),
        (CpuPerGigabyte, "CPU s per GB", AtMost(0.7, PEERS)),
        (CpuPerRequest, "CPU µs per request", AtMost(0.5, PEERS)),
        (IdleMemory, "KiB per idle connection, one hop", Below(2.5)),
        (AtRest, "MiB at rest, in a pod", Below(12.0)),
        (LongPath, "50 ms round trip, Gbit/s", AtLeast(0.9, DIRECT)),
        (TailBesideBulk, "ping p99 beside bulk, µs", AtMost(1.0, PEERS)),
        (TailBesideStalled, "ping p99 beside 100 stalled readers, µs", AtMost(1.2, PEERS)),
        (StalledMemory, "MiB held by those readers", AtMost(2.0, PEERS)),
        (StalledMemoryLongPath, "the same at 50 ms, one hop", Below(BUFFER_BUDGET_MIB as f64)),
    ]
};

/// One value for each round.
#[derive(Default)]
pub struct Samples(HashMap<(Figure, Path), Vec<f64>>);

impl Samples {
    pub fn add(&mut self, figure: Figure, path: Path, value: f64) {
        self.0.entry((figure, path)).or_default().push(value);
    }

    /// A Markdown table of the figures that were measured.
    pub fn report(&self) -> String {
        let rows =
            ROWS.iter().filter_map(|(figure, name, target)| self.row(*figure, name, *target));
        let head = "| | farside | HAProxy | nginx | direct | ratio (range) | target | |\n\
                    |---|--:|--:|--:|--:|--:|---|---|\n";
        head.to_owned() + &rows.collect::<String>()
    }

    fn row(&self, figure: Figure, name: &str, target: Target) -> Option<String> {
        let of = |path: &Path| self.0.get(&(figure, *path));
        let ours = of(&Path::Farside)?;
        let by_median = |a: &&Vec<f64>, b: &&Vec<f64>| median(a).total_cmp(&median(b));
        let (ratio, target, met) = match target {
            Target::AtLeast(least, paths) => {
                let (ratio, text) = ratio(ours, paths.iter().filter_map(of).max_by(by_median)?);
                (text, format!("≥ {least:.1}"), ratio >= least)
            }
            Target::AtMost(most, paths) => {
                let (ratio, text) = ratio(ours, paths.iter().filter_map(of).min_by(by_median)?);
                (text, format!("≤ {most:.1}"), ratio <= most)
            }
            Target::Below(most) => (String::new(), format!("≤ {most}"), median(ours) <= most),
        };
        let values = [Path::Farside, Path::Haproxy, Path::Nginx, Path::Direct]
            .map(|path| of(&path).map(|values| show(median(values))).unwrap_or_default());
        let verdict = if met { "met" } else { "**missed**" };
        Some(format!("| {name} | {} | {ratio} | {target} | {verdict} |\n", values.join(" | ")))
    }
}

/// The median of each round's ratio: the machine's speed drifts more between rounds than within.
fn ratio(ours: &[f64], theirs: &[f64]) -> (f64, String) {
    let ratios: Vec<_> = ours.iter().zip(theirs).map(|(ours, theirs)| ours / theirs).collect();
    let [least, most] =
        [f64::min, f64::max].map(|pick| ratios.iter().copied().fold(f64::NAN, pick));
    let middle = median(&ratios);
    (middle, format!("{middle:.2} ({least:.2} to {most:.2})"))
}

fn median(values: &[f64]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[(sorted.len() - 1) / 2].midpoint(sorted[sorted.len() / 2])
}

fn show(value: f64) -> String {
    let decimals = if value < 10.0 { 2 } else { usize::from(value < 100.0) };
    format!("{value:.decimals$}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_figure_is_judged_against_the_better_peer() {
        let mut samples = Samples::default();
        for figure in [Figure::Bulk, Figure::Median] {
            for (path, value) in [(Path::Farside, 5.0), (Path::Haproxy, 4.0), (Path::Nginx, 10.0)] {
                samples.add(figure, path, value);
            }
        }
        samples.add(Figure::AtRest, Path::Farside, 11.0);
        let report = samples.report();
        let rows: Vec<_> = report.lines().skip(2).collect();
        assert!(rows[0].ends_with("| 0.50 (0.50 to 0.50) | ≥ 1.2 | **missed** |"), "{report}");
        assert!(rows[1].ends_with("| 1.25 (1.25 to 1.25) | ≤ 1.0 | **missed** |"), "{report}");
        assert!(rows[2].ends_with("| ≤ 12 | met |") && rows.len() == 3, "{report}");
    }
}
