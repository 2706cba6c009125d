//! Timing whole commands in turn, and printing a row of the table.

use std::{
    fs,
    process::{Command, Stdio},
    time::Instant,
};

/// What a ratio to the peer is meant to be.
pub(crate) enum Target {
    AtMost(f64),
    None,
}

/// Seconds from a command's start to its exit. It must succeed.
pub(crate) fn time(command: &mut Command) -> f64 {
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    let start = Instant::now();
    let status = command.status().unwrap();
    let seconds = start.elapsed().as_secs_f64();
    assert!(status.success(), "{command:?}: {status}");
    seconds
}

/// The medians of several measures that take turns, each so many times in a row.
pub(crate) fn in_turn<const N: usize>(
    (rounds, in_a_row): (usize, usize),
    mut measures: [&mut dyn FnMut() -> f64; N],
) -> [f64; N] {
    let mut samples = [const { Vec::new() }; N];
    for _ in 0..rounds {
        for (measure, samples) in measures.iter_mut().zip(&mut samples) {
            samples.extend((0..in_a_row).map(|_| measure()));
        }
    }
    samples.map(|samples| quantile(samples, 0.5))
}

pub(crate) fn quantile(mut samples: Vec<f64>, level: f64) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[((samples.len() - 1) as f64 * level).round() as usize]
}

/// All that has been sent on loopback, with the IP headers.
pub(crate) fn bytes_sent() -> f64 {
    let table = fs::read_to_string("/proc/net/dev").unwrap();
    let counts = table.lines().find_map(|line| line.trim().strip_prefix("lo:")).unwrap();
    counts.split_whitespace().next().unwrap().parse().unwrap()
}

pub(crate) fn print_header() {
    println!("{:44} {:>12}  {:26} {:>12} {:>7}  target", "", "sord", "against", "", "ratio");
}

pub(crate) fn row(work: &str, unit: &str, ours: f64, (peer, theirs): (&str, f64), target: Target) {
    let ratio = ours / theirs;
    let verdict = match target {
        Target::AtMost(most) if ratio <= most => format!("{most:.3}"),
        Target::AtMost(most) => format!("{most:.3} MISSED"),
        Target::None => String::new(),
    };
    let [ours, theirs] =
        [ours, theirs].map(|value| format!("{value:.*} {unit}", if value < 100.0 { 2 } else { 0 }));
    println!("{work:44} {ours:>12}  {peer:26} {theirs:>12} {ratio:7.3}  {verdict}");
}
