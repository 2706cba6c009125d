//! What the predictor learns from runs, told as the stories of a few applications.

use std::{collections::BTreeMap, path::Path, time::Duration};

use proptest::{collection::vec, option, prelude::*, test_runner::RngSeed};
use sord_profiles::{
    Basis, Bytes, Cores, CpuModel, End, Estimate, Files, Hint, Marks, Measure, Memo, MemoKey,
    Predictor, Run, Signature, Text, Usage,
};

/// A keeper's predictor, and its store.
#[derive(Default)]
struct Lab {
    predictor: Predictor,
    stored: BTreeMap<MemoKey, (u64, Memo)>,
    jobs: u64,
}

#[derive(Debug, Clone, Copy)]
struct Job {
    user: &'static str,
    input: Bytes,
    script: &'static str,
    hint: Option<Hint>,
    end: End,
    model: &'static str,
    memory: Bytes,
}

const JOB: Job = Job {
    user: "ada",
    input: Bytes::ZERO,
    script: "print(1)",
    hint: None,
    end: End::Finished,
    model: "zen",
    memory: Bytes::mib(100),
};

impl Files for Job {
    fn hash(&self, word: &Text) -> Option<[u8; 32]> {
        word.0.ends_with(b".py").then(|| blake3::hash(self.script.as_bytes()).into())
    }

    fn size(&self, _: &Path) -> Option<Bytes> {
        None
    }

    fn total(&self) -> Bytes {
        self.input
    }
}

impl Job {
    fn signature(&self, command: &str) -> Signature {
        let command: Vec<Text> = command.split(' ').map(Text::from).collect();
        Signature::of(&command, &[], self, Cores::ONE, self.hint).expect("it has a command")
    }
}

impl Lab {
    /// Runs a job that takes `seconds`, give or take 3%, and gives what was predicted for it.
    fn run(&mut self, job: Job, command: &str, seconds: f64) -> Estimate {
        self.jobs += 1;
        let (signature, now) = (job.signature(command), self.jobs as f64);
        let estimate = self.predictor.submit(now, job.user, self.jobs, &signature.traits);
        let cpu = Duration::from_secs_f64(seconds * (1.0 + 0.03 * (now * 2.4).sin()));
        let usage = Usage { cpu, peak_memory: job.memory, ..Usage::default() };
        let node = (Marks::REFERENCE, CpuModel::named(job.model));
        let measure = Measure::new(&usage, job.end, Cores::ONE, node);
        self.predictor.learn(job.user, Run::new(self.jobs, signature, measure, now), &estimate);
        while let Some((key, memo)) = self.predictor.poll_change() {
            match memo {
                Some(memo) => self.stored.insert(key, (self.jobs, *memo)),
                None => self.stored.remove(&key),
            };
        }
        estimate
    }

    fn repeat(&mut self, times: usize, job: Job, command: &str, seconds: f64) {
        (0..times).for_each(|_| _ = self.run(job, command, seconds));
    }

    fn estimate(&self, job: Job, command: &str) -> Estimate {
        self.predictor.estimate(self.jobs as f64, job.user, &job.signature(command).traits)
    }

    fn restart(&mut self) {
        let mut memos: Vec<_> = self.stored.values().cloned().collect();
        memos.sort_by_key(|(written, _)| *written);
        self.predictor = Predictor::restore(memos.into_iter().map(|(_, memo)| memo));
    }

    /// The median must be within 10% of `seconds`, and the 90% bound under `margin` times it.
    #[track_caller]
    fn expects(&self, job: Job, command: &str, seconds: f64, margin: f64) {
        let runtime = self.estimate(job, command).runtime;
        let (median, bound) = (runtime.quantile(0.5) / seconds, runtime.quantile(0.9) / seconds);
        assert!((0.9..1.1).contains(&median) && bound < margin, "{median:.2} and {bound:.2} times");
    }
}

fn declaring(seconds: f32) -> Job {
    Job { hint: Some(Hint::Expected(seconds)), ..JOB }
}

#[test]
fn another_application_is_no_history() {
    let mut lab = Lab::default();
    lab.repeat(20, JOB, "python3 a.py", 5.0);
    let other = Job { script: "print(2)", ..JOB };
    assert_eq!(lab.estimate(other, "python3 b.py").basis, Basis::Guess);
    assert_eq!(lab.estimate(declaring(60.0), "make").basis, Basis::Declared);
    lab.expects(declaring(60.0), "make", 60.0, 1.4);
}

#[test]
fn arguments_that_cannot_be_compared_make_no_promise() {
    let (mut lab, stranger) = (Lab::default(), Job { user: "bob", ..JOB });
    lab.repeat(6, JOB, "python3 nap.py 0.3", 0.3);
    let bound = |lab: &Lab, job, command| lab.estimate(job, command).runtime.quantile(0.9);
    assert!(bound(&lab, JOB, "python3 nap.py 0.3") < 1.0);
    assert!(bound(&lab, JOB, "python3 nap.py --hours 1") > 10.0);
    assert!(bound(&lab, stranger, "python3 nap.py 300") > 10.0);

    let mut lab = Lab::default();
    lab.repeat(6, JOB, "python3 mode.py quick", 0.3);
    let [own, theirs] = [JOB, stranger].map(|job| bound(&lab, job, "python3 mode.py full"));
    assert!(theirs > 0.9 * own, "{theirs} against {own}");
}

#[test]
fn margins_shrink_as_history_grows() {
    let mut lab = Lab::default();
    let bounds = [1, 9, 90].map(|runs| {
        lab.repeat(runs, JOB, "make", 10.0);
        [0.9, 0.99].map(|level| lab.estimate(JOB, "make").runtime.quantile(level))
    });
    assert!(
        bounds.is_sorted_by(|before, after| before[0] > after[0] && before[1] > after[1]),
        "{bounds:?}"
    );
    assert!(bounds[0][0] < 15.0 && bounds[2][0] < 11.0 && bounds[2][1] < 15.0, "{bounds:?}");
    assert_eq!(lab.estimate(JOB, "make").runs, 100);
}

#[test]
fn history_corrects_a_declared_time() {
    let mut lab = Lab::default();
    lab.repeat(3, declaring(60.0), "make", 2.0);
    lab.expects(declaring(60.0), "make", 2.0, 1.5);
    lab.expects(JOB, "make", 2.0, 1.5);
}

#[test]
fn a_declared_time_outweighs_runs_with_other_arguments_and_a_run_that_failed() {
    let mut lab = Lab::default();
    lab.repeat(3, JOB, "train --quick", 1.0);
    lab.run(Job { end: End::Failed, ..declaring(600.0) }, "train --full", 0.1);
    lab.expects(declaring(600.0), "train --full", 600.0, 1.5);
}

#[test]
fn growth_with_the_input_is_learned_and_carried_beyond_it() {
    for power in [0.0, 1.0, 2.0] {
        let mut lab = Lab::default();
        let sized = |mib| Job { input: Bytes::mib(mib), ..JOB };
        for mib in [2, 8, 4, 16, 3, 12, 6, 10] {
            lab.run(sized(mib), "xz data", (mib as f64).powf(power));
        }
        lab.expects(sized(7), "xz data", 7f64.powf(power), 1.5);
        lab.expects(sized(40), "xz data", 40f64.powf(power), 3.0);
        let learned = lab.predictor.profiles(9.0, None)[0].input_power.unwrap();
        assert!((f64::from(learned) - power).abs() < 0.1, "{learned}");
    }
}

#[test]
fn a_number_that_matters_is_told_from_a_seed() {
    let mut lab = Lab::default();
    for (steps, seed) in
        [(100, 7), (400, 912), (200, 3), (800, 55), (300, 4000), (500, 21), (150, 99)]
    {
        lab.run(JOB, &format!("walk --steps={steps} --seed {seed}"), f64::from(steps) / 100.0);
    }
    lab.expects(JOB, "walk --steps=650 --seed 123", 6.5, 1.5);
}

#[test]
fn a_stopped_run_counts_as_at_least_that_long() {
    let stopped = Job { end: End::Stopped, ..declaring(1.0) };
    let mut lab = Lab::default();
    lab.run(stopped, "make", 30.0);
    assert!(lab.estimate(stopped, "make").runtime.quantile(0.5) > 30.0);

    let mut lab = Lab::default();
    lab.repeat(3, JOB, "make", 60.0);
    lab.repeat(5, Job { end: End::Stopped, ..JOB }, "make", 1.0);
    lab.expects(JOB, "make", 60.0, 1.6);
}

#[test]
fn a_change_in_behaviour_is_followed_within_a_few_runs() {
    for (before, after) in [(10.0, 40.0), (40.0, 10.0)] {
        let mut lab = Lab::default();
        lab.repeat(200, JOB, "make", before);
        lab.repeat(3, JOB, "make", after);
        lab.expects(JOB, "make", after, 4.5);
        lab.repeat(5, JOB, "make", after);
        lab.expects(JOB, "make", after, 1.5);
    }
}

#[test]
fn an_edited_script_starts_from_its_earlier_runs() {
    let mut lab = Lab::default();
    lab.repeat(5, JOB, "python3 fit.py", 8.0);
    let edited = Job { script: "print(2)", ..JOB };
    assert_eq!(lab.estimate(edited, "python3 fit.py").basis, Basis::History);
    lab.expects(edited, "python3 fit.py", 8.0, 2.0);
}

#[test]
fn a_processor_that_suits_an_application_badly_is_corrected_for() {
    let mut lab = Lab::default();
    for _ in 0..6 {
        lab.run(Job { model: "zen", ..JOB }, "solve", 10.0);
        lab.run(Job { model: "atom", ..JOB }, "solve", 16.0);
    }
    let estimate = lab.estimate(JOB, "solve");
    let on = |model, level| {
        estimate.runtime.quantile(level) / estimate.fit(CpuModel::named(model)).rate(1.0)
    };
    assert_eq!([on("zen", 0.5), on("atom", 0.5)].map(f64::round), [10.0, 16.0]);
    assert!(on("zen", 0.9) < 14.0, "{}", on("zen", 0.9));
}

#[test]
fn memory_is_planned_a_little_above_the_recent_peak() {
    let mut lab = Lab::default();
    assert_eq!(lab.run(JOB, "make", 1.0).memory, None);
    assert_eq!(lab.estimate(JOB, "make").memory, Some(Bytes::mib(112)));
}

#[test]
fn another_user_gains_from_the_runs_and_cannot_probe_their_arguments() {
    let mut lab = Lab::default();
    lab.repeat(5, JOB, "python3 fit.py --key hunter", 8.0);
    let bob = Job { user: "bob", ..JOB };
    let right_guess = lab.estimate(bob, "python3 fit.py --key hunter");
    assert_eq!((right_guess.basis, right_guess.runs), (Basis::History, 5));
    assert_eq!(right_guess, lab.estimate(bob, "python3 fit.py --key other"));
    lab.expects(bob, "python3 fit.py", 8.0, 3.5);
    assert!(lab.predictor.profiles(9.0, Some("bob")).is_empty());
}

#[test]
fn a_restart_loses_nothing_and_a_sweep_pushes_out_no_other_profile() {
    let mut lab = Lab::default();
    lab.repeat(8, JOB, "make", 30.0);
    lab.repeat(3000, JOB, "sweep", 1.0);
    let before = [lab.estimate(JOB, "make"), lab.estimate(JOB, "sweep")];
    lab.restart();
    assert_eq!(before, [lab.estimate(JOB, "make"), lab.estimate(JOB, "sweep")]);
    assert_eq!(before.map(|estimate| estimate.runs), [8, 256]);
    assert!(lab.stored.len() < 300, "{}", lab.stored.len());
}

fn any_run() -> impl Strategy<Value = (Job, String, f64)> {
    let log_uniform = |low: f64, high: f64| (low.ln()..high.ln()).prop_map(f64::exp);
    let hint =
        (any::<bool>(), log_uniform(1e-3, 3e8)).prop_map(|(is_limit, seconds)| match is_limit {
            true => Hint::Limit(seconds as f32),
            false => Hint::Expected(seconds as f32),
        });
    let end = prop::sample::select(vec![End::Finished, End::Finished, End::Failed, End::Stopped]);
    let model = prop::sample::select(vec!["a", "b", "c", "d", "e"]);
    let job = (option::of(hint), end, log_uniform(1.0, 1e18), model).prop_map(
        |(hint, end, size, model)| Job {
            hint,
            end,
            model,
            input: Bytes(size as u64),
            memory: Bytes(size as u64),
            ..JOB
        },
    );
    (job, "(a|sh -c)( [0-9]{1,30}| 1e999| -x| 0){0,6}", log_uniform(1e-6, 1e10))
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::with_cases(200)
    })]

    #[test]
    fn any_history_gives_a_sound_estimate(runs in vec(any_run(), 1..60)) {
        let mut lab = Lab::default();
        for (job, command, seconds) in runs {
            let estimate = lab.run(job, &command, seconds);
            prop_assert!(estimate.is_sound() && estimate.typical > 0.0, "{estimate:?}");
        }
    }
}
