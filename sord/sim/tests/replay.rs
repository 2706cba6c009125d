//! Reading logs, and predicting from them without looking ahead.

use std::io::Write;

use proptest::{collection::vec, prelude::*, test_runner::RngSeed};
use sord_sim::{
    predict::Replay,
    swf::{self, Entry},
};

/// The seconds since the last submission, the wait, the run time and the user.
type Row = (u32, u32, u32, u32);

fn text(rows: &[Row]) -> String {
    let mut submitted = 0;
    let line = |(number, (gap, wait, runtime, user)): (usize, &Row)| {
        submitted += gap;
        format!("{number} {submitted} {wait} {runtime} 1 -1 -1 1 600 -1 1 {user} 1 -1 1 -1 -1 -1\n")
    };
    rows.iter().enumerate().map(line).collect()
}

fn read(text: &str) -> Result<Vec<Entry>, String> {
    swf::read(text.as_bytes()).map_err(|error| error.to_string())
}

fn predictions(log: &[Entry]) -> Vec<(f64, f64)> {
    Replay::new(log).map(|prediction| (prediction.estimate, prediction.bound)).collect()
}

#[test]
fn a_log_reads_the_same_however_it_was_saved() {
    let clean = text(&[(0, 0, 10, 1), (5, 2, 30, 2)]);
    for saved in [
        format!("\u{feff}; Computer: café\n\n{clean}"),
        clean.replace('\n', "\r\n"),
        clean.replace(' ', "\t"),
        clean.replace('\n', " ; a remark\n  "),
        clean.trim_end().into(),
    ] {
        assert_eq!(read(&saved), read(&clean), "{saved}");
    }
}

#[test]
fn damage_is_named_with_its_line() {
    let good = text(&[(0, 0, 10, 1)]);
    for (bad, error) in [
        ("1 2 3".into(), "line 3: has 3 fields"),
        (good.replace("10", "ten"), "line 3: the run time is `ten`, which is not a number"),
        (good.replace("10", "nan"), "line 3: the run time is `nan`"),
        (good.replace("600", "1e99"), "line 3: the requested time is over the limit"),
        (good.trim().to_owned() + " " + &good, "line 3: has 36 fields"),
        ("7".repeat(100_000), "line 3: is longer than the limit"),
    ] {
        let found = read(&format!("; header\n{good}{bad}")).unwrap_err();
        assert!(found.starts_with(error), "{found}");
    }
    assert_eq!(read("; only a header\n"), Err("it holds no jobs".into()));
}

#[test]
fn a_compressed_log_that_was_cut_short_is_an_error() {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    encoder.write_all(text(&[(7, 0, 10, 1); 5000]).as_bytes()).unwrap();
    let bytes = encoder.finish().unwrap();
    let file = tempfile::Builder::new().suffix(".swf.gz").tempfile().unwrap();
    std::fs::write(&file, &bytes).unwrap();
    assert_eq!(swf::open(file.path()).unwrap().len(), 5000);

    std::fs::write(&file, &bytes[..bytes.len() / 2]).unwrap();
    let error = swf::open(file.path()).unwrap_err().to_string();
    assert!(error.starts_with("line ") && error.contains("cannot be read"), "{error}");
}

#[test]
fn a_run_is_known_from_the_moment_that_it_ends() {
    let second = |gap| predictions(&read(&text(&[(0, 10, 20, 1), (gap, 0, 20, 1)])).unwrap())[1].0;
    assert_eq!(second(30).round(), 20.0);
    assert_ne!(second(29).round(), 20.0);
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::with_cases(100)
    })]

    /// All that was still to come when some job was submitted is changed: later rows, the waits of
    /// jobs that had not started, and the run times of those that had not ended.
    #[test]
    fn replay_never_looks_ahead(
        rows in vec((0..40_u32, 0..100_u32, 0..300_u32, 0..3_u32), 2..120),
        cut in any::<prop::sample::Index>(),
        delay in 1..500_u32,
    ) {
        let log = read(&text(&rows)).unwrap();
        let last = cut.index(log.len());
        let (now, delay) = (log[last].submitted, f64::from(delay));
        let mut changed = log.clone();
        for (position, entry) in changed.iter_mut().enumerate() {
            let started = entry.submitted + entry.wait;
            if position >= last || started > now {
                (entry.wait, entry.runtime) = (entry.wait + delay, Some(delay));
            } else if let Some(runtime) = entry.runtime.filter(|runtime| started + runtime > now) {
                entry.runtime = Some(runtime + delay);
            }
            entry.request.user += i64::from(position > last);
        }
        prop_assert_eq!(&predictions(&log)[..=last], &predictions(&changed)[..=last]);
    }

    #[test]
    fn any_text_is_read_or_refused(text in "([-0-9.e]{1,4}[ \t]){0,20}[;a-z\n\u{feff}]{0,3}") {
        if let Ok(log) = read(&text) {
            prop_assert!(predictions(&log).iter().all(|(_, bound)| bound.is_finite()));
        }
    }
}
