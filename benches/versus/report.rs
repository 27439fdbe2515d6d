//! Medians, verdicts and printing.

use serde_json::json;

use crate::cases::{Case, Target};

#[derive(Default)]
pub struct Samples {
    pub values: Vec<f64>,
    pub transport: String,
}

impl Samples {
    fn quartile(&self, quarters: usize) -> f64 {
        let mut values = self.values.clone();
        values.sort_by(f64::total_cmp);
        values[(values.len() - 1) * quarters / 4]
    }

    fn median(&self) -> f64 {
        self.quartile(2)
    }

    /// Half the range of the middle half, as a share of the median.
    fn spread(&self) -> f64 {
        (self.quartile(3) - self.quartile(1)) / 2.0 / self.median()
    }

    fn text(&self) -> String {
        format!("{} ±{:2.0}%", digits(self.median()), 100.0 * self.spread())
    }
}

/// Three significant digits, or all before the point.
fn digits(value: f64) -> String {
    format!("{value:.*}", (2.0 - value.abs().log10().floor()).clamp(0.0, 4.0) as usize)
}

pub struct Outcome<'a> {
    pub case: &'a Case,
    pub ours: Samples,
    pub baseline: Samples,
    pub baseline_name: &'static str,
    pub perftest: Option<f64>,
}

pub fn print_heading() {
    println!("UCX {}; medians, ± half their interquartile range", ucx::Version::loaded());
    let titles = [
        "case",
        "ours",
        "baseline",
        "perftest",
        "unit",
        "ratio",
        "target",
        "met",
        "against; transports",
    ];
    print_cells(titles.map(String::from));
}

fn print_cells([case, ours, baseline, perftest, unit, ratio, target, met, notes]: [String; 9]) {
    println!(
        "{case:48}{ours:>12}{baseline:>13}{perftest:>9} {unit:6}{ratio:>12} {target:8}{met:4} {notes}"
    );
}

impl Outcome<'_> {
    /// Each of our rounds over the baseline's next to it, so that the machine's shifts cancel out.
    fn ratios(&self) -> Samples {
        let rounds = self.ours.values.iter().zip(&self.baseline.values);
        Samples {
            values: rounds.map(|(ours, theirs)| ours / theirs).collect(),
            ..Samples::default()
        }
    }

    pub fn ratio(&self) -> f64 {
        self.ratios().median()
    }

    fn added(&self) -> f64 {
        self.ours.median() - self.baseline.median()
    }

    /// The target in words, and whether it was met.
    fn verdict(&self) -> Option<(String, bool)> {
        match self.case.target {
            Target::AtMost(most) => Some((format!("<= {most}"), self.ratio() <= most)),
            Target::AtLeast(least) => Some((format!(">= {least}"), self.ratio() >= least)),
            Target::AddsAtMost(most) => Some((format!("<= +{most}"), self.added() <= most)),
            Target::Reaches(least) => {
                Some((format!("{least} {}", self.case.unit.name()), self.ours.median() >= least))
            }
            Target::None => None,
        }
    }

    pub fn print_row(&self) {
        let (target, met) = self.verdict().unzip();
        print_cells([
            self.case.name.clone(),
            self.ours.text(),
            self.baseline.text(),
            self.perftest.map(digits).unwrap_or_default(),
            self.case.unit.name().to_owned(),
            match self.case.target {
                Target::AddsAtMost(_) => format!("{:+.0}", self.added()),
                _ => format!("{:.3} ±{:2.0}%", self.ratio(), 100.0 * self.ratios().spread()),
            },
            target.unwrap_or_default(),
            met.map_or("", |met| if met { "yes" } else { "NO" }).to_owned(),
            format!(
                "{}; {} / {}",
                self.baseline_name, self.ours.transport, self.baseline.transport
            ),
        ]);
    }

    pub fn print_json(&self) {
        let (target, met) = self.verdict().unzip();
        let line = json!({
            "case": self.case.name,
            "ours": self.ours.median(),
            "baseline": self.baseline.median(),
            "ratio": self.ratio(),
            "target": target,
            "met": met,
            "unit": self.case.unit.name(),
            "against": self.baseline_name,
            "spread": [self.ours.spread(), self.baseline.spread(), self.ratios().spread()],
            "transports": [self.ours.transport, self.baseline.transport],
            "perftest": self.perftest,
        });
        println!("{line}");
    }
}
