//! The server side of PMI-1, by which the ranks of an MPICH program find each other.
//!
//! A rank sends a line of `key=value` words, and waits for a line in answer. What it puts before a barrier,
//! any rank can get after it.

use std::collections::BTreeMap;

use sord_protocol::{Arrival, Crew};

const LONGEST_KEY: usize = 64;
const LONGEST_VALUE: usize = 1024;

/// What one crew's ranks know.
#[derive(Debug)]
pub(super) struct Exchange {
    total: u32,
    known: BTreeMap<String, String>,
    /// What they have put themselves, and how much they may.
    own: String,
    quota: usize,
    /// The last barrier at which all of them have arrived, and the last that all crews have passed.
    arrived: u32,
    passed: u32,
}

/// Where one rank stands.
#[derive(Debug, Default)]
pub(super) struct Caller {
    /// The last barrier that it has come to.
    pub(super) entered: u32,
    is_held: bool,
    /// Whether it is between `MPI_Init` and `MPI_Finalize`.
    pub(super) uses_mpi: bool,
}

#[derive(Debug, PartialEq)]
pub(super) enum Call {
    Answer(String),

    Abort(u8),
    /// It is to be heard again when a barrier has been passed.
    Later,
}

impl Exchange {
    pub(super) fn new(crew: &Crew) -> Self {
        let known = [("PMI_process_mapping".into(), mapping(&crew.sizes))].into();
        let quota = crew.ranks().len() * Crew::ENTRIES_OF_A_RANK;
        Self { total: crew.total(), known, own: String::new(), quota, arrived: 0, passed: 0 }
    }

    pub(super) fn hear(&mut self, line: &str, caller: &mut Caller) -> Call {
        let field = |name: &str| {
            line.split_ascii_whitespace()
                .find_map(|word| word.strip_prefix(name)?.strip_prefix('='))
        };
        let answer = |text: &str| Call::Answer(format!("cmd={text}\n"));
        match field("cmd").unwrap_or_default() {
            "init" => {
                caller.uses_mpi = true;
                answer("response_to_init pmi_version=1 pmi_subversion=1 rc=0")
            }
            "finalize" => {
                caller.uses_mpi = false;
                answer("finalize_ack")
            }
            "barrier_in" => {
                caller.entered += u32::from(!caller.is_held);
                caller.is_held = caller.entered > self.passed;
                if caller.is_held { Call::Later } else { answer("barrier_out") }
            }
            "abort" => Call::Abort(
                field("exitcode")
                    .and_then(|code| code.parse::<i32>().ok())
                    .map_or(1, |code| code as u8),
            ),
            "get_maxes" => answer(&format!(
                "maxes kvsname_max=256 keylen_max={LONGEST_KEY} vallen_max={LONGEST_VALUE}"
            )),
            "get_appnum" => answer("appnum appnum=0"),
            "get_my_kvsname" => answer("my_kvsname kvsname=sord"),
            "get_universe_size" => answer(&format!("universe_size size={}", self.total)),
            "put" => {
                match field("key").zip(field("value")).filter(|(key, value)| self.put(key, value)) {
                    Some(_) => answer("put_result rc=0 msg=success"),
                    None => answer("put_result rc=-1 msg=over_the_limit"),
                }
            }
            "get" => match field("key").and_then(|key| self.known.get(key)) {
                Some(value) => answer(&format!("get_result rc=0 msg=success value={value}")),

                None => answer("get_result rc=-1 msg=key_not_found value=unknown"),
            },
            _ => answer("unsupported rc=-1 msg=not_supported_by_sord"),
        }
    }

    /// There is one if all its ranks have `entered` a barrier, and it has been let through the one before.
    pub(super) fn arrival(&mut self, entered: u32) -> Option<Arrival> {
        (entered > self.arrived && self.arrived == self.passed).then_some(())?;
        self.arrived += 1;
        Some(Arrival { barrier: self.arrived, entries: self.own.clone(), is_waiting: true })
    }

    pub(super) fn pass(&mut self, barrier: u32, entries: &str) {
        if barrier == self.arrived {
            let pairs = entries.lines().filter_map(|line| line.split_once(' '));
            self.known.extend(pairs.map(|(key, value)| (key.into(), value.into())));

            self.passed = barrier;
        }
    }

    fn put(&mut self, key: &str, value: &str) -> bool {
        let entry = format!("{key} {value}\n");
        let fits = self.own.len() + entry.len() <= self.quota;
        if fits {
            self.own += &entry;
            self.known.insert(key.into(), value.into());
        }
        fits
    }
}

/// Which ranks share memory: for each run of crews of one size, the first, how many, and that size.
fn mapping(sizes: &[u32]) -> String {
    let mut first = 0;
    let block = |run: &[u32]| {
        first += run.len();
        format!(",({},{},{})", first - run.len(), run.len(), run[0])
    };
    format!("(vector{})", sizes.chunk_by(|a, b| a == b).map(block).collect::<String>())
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn exchange(index: usize) -> Exchange {
        Exchange::new(&Crew { lead: 1.into(), index, sizes: vec![2, 2, 1], peers: Vec::new() })
    }

    fn get(exchange: &mut Exchange, key: &str, caller: &mut Caller) -> Call {
        exchange.hear(&format!("cmd=get kvsname=sord key={key}"), caller)
    }

    fn found(value: &str) -> Call {
        Call::Answer(format!("cmd=get_result rc=0 msg=success value={value}\n"))
    }

    #[test]
    fn what_one_crew_puts_another_gets_after_the_barrier() {
        let (mut first, mut last, mut rank) = (exchange(0), exchange(2), Caller::default());
        first.hear("cmd=put kvsname=sord key=card-0 value=a=b", &mut Caller::default());
        assert_eq!(last.hear("cmd=barrier_in", &mut rank), Call::Later);
        let entries =
            first.arrival(1).unwrap().entries + &last.arrival(rank.entered).unwrap().entries;
        last.pass(2, &entries);
        assert_eq!(last.hear("cmd=barrier_in", &mut rank), Call::Later);
        last.pass(1, &entries);
        assert_eq!(
            last.hear("cmd=barrier_in", &mut rank),
            Call::Answer("cmd=barrier_out\n".into())
        );
        assert_eq!(get(&mut last, "card-0", &mut rank), found("a=b"));
        assert_eq!(
            get(&mut last, "PMI_process_mapping", &mut rank),
            found("(vector,(0,2,2),(2,1,1))")
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(8), failure_persistence: None, cases: 32, ..Default::default() })]

        #[test]
        fn no_lines_make_a_crew_publish_more_than_its_quota(lines in prop::collection::vec("(cmd=(put|get|abort) key=[a-z=]{0,9} value=x{0,900}|\\PC{0,40})", 0..200)) {
            let mut exchange = exchange(2);
            lines.iter().for_each(|line| _ = exchange.hear(line, &mut Caller::default()));
            prop_assert!(exchange.arrival(1).unwrap().entries.len() <= Crew::ENTRIES_OF_A_RANK);
        }
    }
}
