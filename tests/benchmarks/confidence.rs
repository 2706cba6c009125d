//! How stated confidence holds up on real jobs: `cargo bench --bench confidence`.
//!
//! Two one-core agents each have a processor to themselves, and a third only submits. Two people
//! run jobs with deadlines at once, a third keeps the nodes full of jobs without, and the owner of
//! one machine uses a third of it for half of the time. It needs gzip, xz, cc and python3.

#![cfg(test)]

#[path = "../harness/mod.rs"]
#[expect(dead_code, unused_imports, reason = "the tests use the rest of it")]
mod harness;

use std::{
    fmt::Write,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use harness::{Lab, Node, number, on_core};
use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};
use serde_json::Value;

const PEOPLE: u64 = 2;
const WARM_UP: usize = 20;
const JOBS: usize = 300;
const PRIMES: &str = "\
import sys
print(sum(all(n % d for d in range(2, int(n ** 0.5) + 1)) for n in range(2, int(sys.argv[1]))))
";

/// What was said of one job, and what happened.
struct Trial {
    program: String,
    promised: bool,
    on_time: bool,
    /// Its 90% bound, over the time from its submission to its end, and over its time running.
    margins: [f64; 2],
}

struct Person<'a> {
    lab: &'a Lab,
    keeper: &'a Node,
    name: u64,
    rng: Xoshiro256PlusPlus,
}

fn main() {
    let lab = Lab::alone();
    let keeper = lab.found("keeper", "--cores 0");
    let _nodes = [0, 1].map(|core| on_core(core, || lab.join(&keeper, &format!("n{core}"), "")));
    keeper.await_pool(&["keeper", "n0", "n1"]);
    lab.write("primes.py", PRIMES);
    lab.write("burn.sh", "i=0; while [ $i -lt $1 ]; do i=$((i + 1)); done");

    let done = AtomicBool::new(false);
    let trials: Vec<Trial> = thread::scope(|scope| {
        scope.spawn(|| on_core(0, || use_the_machine(&done)));
        (0..2).for_each(|_| _ = scope.spawn(|| fill(&keeper, &done)));
        let person = |name| Person {
            lab: &lab,
            keeper: &keeper,
            name,
            rng: SeedableRng::seed_from_u64(name),
        };
        let people: Vec<_> = (0..PEOPLE).map(person).map(|it| scope.spawn(|| it.work())).collect();
        let trials: Vec<_> = people.into_iter().map(|person| person.join()).collect();
        done.store(true, Relaxed);
        trials.into_iter().flat_map(Result::unwrap).collect()
    });

    println!("{:8} jobs  promised  on time  bound/turnaround  bound/running", "");
    for program in ["gzip", "xz", "cc", "python3", "sleep", "all"] {
        report(program, trials.iter().filter(|it| program == "all" || it.program == program));
    }
    println!("\n{}", keeper.sord("apps").text());
}

impl Person<'_> {
    fn work(mut self) -> Vec<Trial> {
        for _ in 0..WARM_UP {
            let command = self.next_command();
            self.keeper.sord(&format!("run --runtime 1s --deadline 1h {command}")).exits(0);
        }
        (0..JOBS / PEOPLE as usize).map(|_| self.trial()).collect()
    }

    /// A job that nobody will promise takes the best bid.
    fn trial(&mut self) -> Trial {
        let command = self.next_command();
        let quote = self.keeper.sord(&format!("bid --json --deadline 1h {command}")).json();
        let estimate = number(&quote["bids"][0], "finish_p50");
        let deadline = estimate * self.rng.random_range(1.0..3.0);
        let run = |flags| {
            self.keeper.sord(&format!("run --json --deadline {deadline}s {flags} {command}"))
        };
        let first = run("").output();
        let job: Value = match first.status.code() {
            Some(125) => run("--confidence 0").json(),
            _ => serde_json::from_slice(&first.stdout).unwrap(),
        };
        assert_eq!(job["state"], "succeeded", "{job}");
        let bound = job["promise"]["finish_p90"].as_f64();
        let bound = bound.unwrap_or_else(|| number(&quote["bids"][0], "finish_p90"));
        let turnaround = number(&job, "ended_at") - number(&job, "submitted_at");
        Trial {
            program: job["command"][0].as_str().unwrap().into(),
            promised: job["promise"]["confidence"].as_f64().is_some_and(|stated| stated >= 0.9),
            on_time: job["deadline_met"] == true,
            margins: [bound / turnaround, bound / number(&job, "active_seconds")],
        }
    }

    /// One of five applications, with a new input whose size varies sixfold.
    fn next_command(&mut self) -> String {
        let size = 6_f64.powf(self.rng.random());
        let (text, source) = (format!("text{}", self.name), format!("code{}.c", self.name));
        match self.rng.random_range(0..5) {
            0 => {
                self.write_text(&text, 3e6 * size);
                format!("--output {text}.gz -- gzip -9fk {text}")
            }
            1 => {
                self.write_text(&text, 6e5 * size);
                format!("--output {text}.xz -- xz -fk {text}")
            }
            2 => {
                self.write_source(&source, 60.0 * size);
                format!("-- cc -O2 -c {source} -o /dev/null")
            }
            3 => format!("-- python3 primes.py {:.0}", 1e5 * size.powf(0.75)),
            _ => format!("-- sleep {:.2}", 0.3 * size),
        }
    }

    fn write_text(&mut self, name: &str, bytes: f64) {
        let mut text = String::new();
        while text.len() < bytes as usize {
            write!(text, "{:x} ", self.rng.random_range(0..300_u32).pow(3)).unwrap();
        }
        self.lab.write(name, text);
    }

    fn write_source(&mut self, name: &str, functions: f64) {
        let function = |index| {
            let [a, b] = [(); 2].map(|()| self.rng.random_range(3..99));
            format!(
                "long f{index}(long *v, int n) {{ long s = 0; for (int i = 0; i < n; i++) \
                 for (int j = 0; j < i; j++) s += v[i] % {a} ? v[j] / {b} : s >> 3; return s; }}\n"
            )
        };
        self.lab.write(name, (0..functions as usize).map(function).collect::<String>());
    }
}

fn fill(keeper: &Node, done: &AtomicBool) {
    while !done.load(Relaxed) {
        keeper.sord("run -- sh burn.sh 1000000").exits(0);
    }
}

fn use_the_machine(done: &AtomicBool) {
    let started = Instant::now();
    while !done.load(Relaxed) {
        let (burst, is_there) = (Instant::now(), started.elapsed().as_secs() % 60 < 30);
        while is_there && burst.elapsed() < Duration::from_millis(10) {}
        thread::sleep(Duration::from_millis(20));
    }
}

fn report<'a>(name: &str, trials: impl Iterator<Item = &'a Trial> + Clone) {
    let (jobs, promised) = (trials.clone().count(), trials.clone().filter(|it| it.promised));
    let (kept, promised) = (promised.clone().filter(|it| it.on_time).count(), promised.count());
    let [turnaround, running] = [0, 1].map(|which| {
        let mut margins: Vec<f64> = trials.clone().map(|it| it.margins[which]).collect();
        *margins.select_nth_unstable_by(jobs / 2, f64::total_cmp).1
    });
    let percent = |part: usize, whole: usize| 100.0 * part as f64 / whole as f64;
    let (promised, kept) = (percent(promised, jobs), percent(kept, promised));
    println!("{name:8} {jobs:4} {promised:8.1}% {kept:7.1}% {turnaround:17.2} {running:14.2}");
}
