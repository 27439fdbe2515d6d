//! Runs each case beside its baseline. `docs/performance.md` has the method and the results.

mod cases;
mod engine_cases;
mod instructions;
mod pair;
mod peers;
mod perftest;
mod report;
mod service_cases;
mod tools;

use std::cell::LazyCell;
use std::cmp;

use clap::Parser;

use self::cases::{Case, Contender, Method};
use self::pair::Pair;
use self::report::{Outcome, Samples};

// The same program is our side of each case, so it brings the transport for one of them.
#[cfg(ucx_1_22)]
ucx_transport::register_before_main!(ucx_transport::window::WindowFabric);

/// Compares this crate with C, with UCX's defaults and with NIXL. It needs two idle cores.
#[derive(Parser)]
struct Arguments {
    /// Runs only the cases whose name contains one of these.
    filters: Vec<String>,
    /// Prints a line of JSON for each case.
    #[arg(long)]
    json: bool,
    /// How often each case starts new processes, whose memory lands differently.
    #[arg(long, default_value_t = 9, value_parser = clap::value_parser!(u16).range(1..))]
    launches: u16,
    /// How often each launch alternates between ours and the baseline.
    #[arg(long, default_value_t = 7, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() {
    if let Some(task) = peers::Task::from_arguments() {
        return peers::serve(&task);
    }
    let arguments = Arguments::parse();
    let is_chosen = |case: &Case| {
        arguments.filters.is_empty()
            || arguments.filters.iter().any(|part| case.name.contains(part))
    };
    let chosen = Vec::from_iter(cases::all().into_iter().filter(is_chosen));
    assert!(!chosen.is_empty(), "no case has any of {:?} in its name", arguments.filters);
    if !arguments.json {
        report::print_heading();
    }
    let lack_of_gpu = LazyCell::new(engine_cases::lack_of_gpu);
    for case in &chosen {
        if case.ours.needs_gpu() && lack_of_gpu.is_some() {
            eprintln!("{:48}did not run", case.name);
            continue;
        }
        let mut outcome = measure(case, case.baseline_name, &case.baseline, &arguments);
        if let Some((name, baseline)) = &case.second_baseline {
            let second = measure(case, name, baseline, &arguments);
            outcome = cmp::min_by(outcome, second, |a, b| a.ratio().total_cmp(&b.ratio()));
        }
        if arguments.json { outcome.print_json() } else { outcome.print_row() }
    }
    if chosen.iter().any(|case| case.ours.needs_gpu())
        && let Some(error) = &*lack_of_gpu
    {
        eprintln!("The GPU cases did not run: {error}");
    }
}

fn measure<'a>(
    case: &'a Case,
    baseline_name: &'static str,
    baseline: &Contender,
    arguments: &Arguments,
) -> Outcome<'a> {
    let contenders = [&case.ours, baseline];
    let mut samples = [Samples::default(), Samples::default()];
    match case.method {
        Method::Instructions => samples = contenders.map(instructions::count),
        Method::FirstRun => {
            for (contender, samples) in contenders.into_iter().zip(&mut samples) {
                for _ in 0..arguments.launches {
                    let mut pair = Pair::start(contender);
                    samples.values.push(case.unit.of(pair.run(1) / contender.size as f64));
                    samples.transport = pair.finish();
                }
            }
        }
        Method::Interleaved | Method::Percentile(_) => {
            for _ in 0..arguments.launches {
                let mut pairs = contenders.map(Pair::start);
                let mut turns = pairs.each_mut().map(|pair| match case.method {
                    Method::Percentile(count) => {
                        Box::new(move || pair.run(count)) as Box<dyn FnMut() -> f64>
                    }
                    _ => {
                        let count = pair.warm_up();
                        Box::new(move || pair.run(count) / count as f64)
                    }
                });
                for round in 0..usize::from(arguments.rounds) {
                    // Neither always goes first.
                    for side in [round % 2, 1 - round % 2] {
                        samples[side].values.push(case.unit.of(turns[side]()));
                    }
                }
                drop(turns);
                for (pair, samples) in pairs.into_iter().zip(&mut samples) {
                    samples.transport = pair.finish();
                }
            }
        }
    }
    let [ours, baseline] = samples;
    Outcome { case, ours, baseline, baseline_name, perftest: perftest::run(case) }
}
