//! False alerts in normal runs of real programs, from their very first.
//!
//! Three people share a node that offers two cores, so jobs queue and crowd each other. Inputs vary
//! thirtyfold in size and also in kind, and flags vary too.

use std::{fmt::Write, thread};

use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus, seq::IndexedRandom};

use crate::harness::{Lab, Node, noise, number};

const PEOPLE: u64 = 3;
const RUNS_EACH: usize = 100;
const COUNT_WORDS: &str = "\
import collections, json, sys
counts = collections.Counter(open(sys.argv[1], errors='replace').read().split())
print(len(json.dumps(counts)), counts.most_common(3))
";
const PRIMES: &str = "\
import multiprocessing, sys
def is_prime(n): return all(n % d for d in range(2, int(n ** 0.5) + 1))
with multiprocessing.Pool(int(sys.argv[2])) as pool:
    print(sum(pool.map(is_prime, range(2, int(sys.argv[1])))))
";

struct Person<'a> {
    lab: &'a Lab,
    name: u64,
    rng: Xoshiro256PlusPlus,
}

pub(crate) fn run() {
    let lab = Lab::alone();
    let (keeper, _node) = lab.pair("--cores 2");
    lab.write("words.py", COUNT_WORDS);
    lab.write("primes.py", PRIMES);
    let seed: u64 = std::env::var("SEED").map_or(1, |seed| seed.parse().unwrap());
    thread::scope(|scope| {
        for name in 0..PEOPLE {
            let rng = SeedableRng::seed_from_u64(seed * PEOPLE + name);
            let (person, keeper) = (Person { lab: &lab, name, rng }, &keeper);
            scope.spawn(move || person.work(keeper));
        }
    });

    let jobs = keeper.sord("jobs --all --json").json();
    let jobs = jobs.as_array().unwrap();
    let mut times: Vec<f64> = jobs.iter().map(|job| number(job, "active_seconds")).collect();
    times.sort_by(f64::total_cmp);
    let mut false_alerts = 0;
    for job in jobs {
        for alert in job["alerts"].as_array().unwrap() {
            println!("{}: {}", job["command"], alert["detail"]);
            false_alerts += 1;
        }
    }
    let (runs, median, longest) = (jobs.len(), times[jobs.len() / 2], times[jobs.len() - 1]);
    println!("{false_alerts} false alerts in {runs} runs (median {median} s, longest {longest} s)");
}

impl Person<'_> {
    fn work(mut self, keeper: &Node) {
        for _ in 0..RUNS_EACH {
            keeper.sord(&format!("run -- {}", self.next_command())).exits(0);
        }
    }

    fn next_command(&mut self) -> String {
        let size = 30_f64.powf(self.rng.random());
        match self.rng.random_range(0..6) {
            0 => {
                let flags = self.one_of(&["-c -O0", "-c -O2", "-shared -fPIC -O1"]);
                format!("cc {flags} {} -o /tmp/out", self.source(20.0 * size))
            }
            1 => format!(
                "xz -c {} {}",
                self.one_of(&["-1", "-6", "-9", "-T2"]),
                self.data(2e5 * size)
            ),
            2 => {
                let flags = self.one_of(&["", "-r", "-n", "-u"]);
                format!("sort {flags} -o /tmp/out {}", self.data(6e5 * size))
            }
            3 => format!("python3 words.py {}", self.data(4e5 * size)),
            4 => format!("python3 primes.py {:.0} {}", 3e4 * size, self.one_of(&["1", "2", "4"])),
            _ => {
                let script = format!("pipe{}.sh", self.name);
                self.lab.write(&script, "sort \"$1\" | uniq -c | sort -n | xz -1 | cksum");
                format!("sh {script} {}", self.data(4e5 * size))
            }
        }
    }

    fn one_of(&mut self, choices: &[&'static str]) -> &'static str {
        choices.choose(&mut self.rng).unwrap()
    }

    /// Noise, or lines of words from a small or a large vocabulary.
    fn data(&mut self, bytes: f64) -> String {
        let name = format!("data{}", self.name);
        let Some(vocabulary) = *[None, Some(300), Some(1 << 30)].choose(&mut self.rng).unwrap()
        else {
            self.lab.write(&name, noise(bytes as usize));
            return name;
        };
        let mut text = String::new();
        while text.len() < bytes as usize {
            let [a, b, c] = [(); 3].map(|()| self.rng.random_range(0..vocabulary) * 7919_u64);
            writeln!(text, "{a} {b:x} {c:o}").unwrap();
        }
        self.lab.write(&name, text);
        name
    }

    fn source(&mut self, functions: f64) -> String {
        let name = format!("code{}.c", self.name);
        let function = |index| {
            let [a, b] = [(); 2].map(|()| self.rng.random_range(3..99));
            format!(
                "long f{index}(long *v, int n) {{ long s = 0; for (int i = 0; i < n; i++) \
                 for (int j = 0; j < i; j++) s += v[i] % {a} ? v[j] / {b} : s >> 3; return s; }}\n"
            )
        };
        self.lab.write(&name, (0..functions as usize).map(function).collect::<String>());
        name
    }
}
