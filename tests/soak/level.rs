//! Whether a node's use of resources has levelled off.

use ucx_test_support::{IS_EMULATED, Usage};

/// With fewer, warming up cannot be told from leaking.
const FEWEST_SAMPLES: usize = if IS_EMULATED { 12 } else { 40 };

/// Compares the medians of the second and the last quarter of the samples.
pub fn check(node: usize, samples: &[Usage]) {
    if samples.len() < FEWEST_SAMPLES {
        return println!("node {node}: the run is too short to judge its use of resources");
    }
    let quarter = samples.len() / 4;
    let is_level = |name: &str, slack: usize, measure: fn(&Usage) -> usize| {
        let medians = [0, 1, 2, 3].map(|index| {
            let mut values =
                Vec::from_iter(samples[index * quarter..][..quarter].iter().map(measure));
            values.sort();
            values[quarter / 2]
        });
        println!("node {node}: {name} by quarter: {medians:?}");
        medians[3] <= medians[1] + slack
    };
    let verdicts = [
        is_level("descriptors", 8, |usage| usage.descriptors),
        is_level("threads", 3, |usage| usage.threads),
        is_level("mappings", 40, |usage| usage.mappings),
        is_level("resident MiB", 12, |usage| usage.resident_bytes >> 20),
        is_level("pinned MiB", 4, |usage| usage.pinned_bytes >> 20),
    ];
    assert!(!verdicts.contains(&false), "node {node} uses more and more");
}
