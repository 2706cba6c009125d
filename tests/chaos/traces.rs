//! The lines that jobs append to one shared file as they start and end, and what they must show.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use serde_json::Value;

use crate::harness::{number, set_mode};

/// What `submit` said.
#[derive(Debug)]
pub(super) enum Answer {
    Taken {
        keeper: usize,
        id: String,
        retries: usize,
    },
    Refused,
    /// Its agent died in mid-call.
    Unknown,
}

pub(super) struct Traces(PathBuf);

#[derive(Debug, PartialEq)]
struct Line {
    is_start: bool,
    tag: usize,
    /// As `JOB.NUMBER`.
    attempt: String,
    node: String,
}

impl Traces {
    pub(super) fn in_folder(folder: &Path) -> Self {
        let file = folder.join("log");
        fs::write(&file, "").unwrap();
        set_mode(&file, 0o666);
        Self(file)
    }

    /// A job that prints its attempt.
    pub(super) fn script(&self, tag: usize) -> String {
        let note = |what| format!("echo {what} {tag} $attempt $SORD_NODE >>{}", self.0.display());
        let (start, end, seconds) = (note("start"), note("end"), [0.0, 0.1, 0.5][tag % 3]);
        format!(
            "attempt=$SORD_JOB.$SORD_ATTEMPT; {start}; [ -s data ] && sleep {seconds} && {end} && echo $attempt"
        )
    }

    /// Every job that was taken has ended, and started no more often than allowed. One that
    /// succeeded has the output of its last attempt, which ran to its end.
    pub(super) fn check_jobs(
        &self,
        answers: &[(usize, Answer)],
        jobs: &[Vec<Value>],
        log_of: impl Fn(usize, &str) -> String,
    ) -> String {
        let lines = self.lines();
        let mut tally: BTreeMap<String, usize> = BTreeMap::new();
        for (tag, answer) in answers {
            let starts: Vec<_> = lines.iter().filter(|it| it.tag == *tag && it.is_start).collect();
            let attempts: BTreeSet<_> = starts.iter().map(|line| &line.attempt).collect();
            assert_eq!(attempts.len(), starts.len(), "an attempt started twice: {starts:?}");
            let outcome = match answer {
                Answer::Refused => {
                    assert!(starts.is_empty(), "a job that was refused ran: {starts:?}");
                    "refused".into()
                }
                Answer::Unknown => "unanswered".into(),
                Answer::Taken { keeper, id, retries } => {
                    let job = jobs[*keeper].iter().find(|job| job["id"] == **id);
                    let job = job.unwrap_or_else(|| panic!("job {id} is gone"));
                    assert!(starts.len() <= 1 + retries, "{job} started as {starts:?}");
                    let state = job["state"].as_str().unwrap();
                    assert!(["succeeded", "lost"].contains(&state), "{job}");
                    if state == "succeeded" {
                        let last = format!("{id}.{}", job["attempts"]);
                        assert!(lines.iter().any(|it| !it.is_start && it.attempt == last), "{job}");
                        // Only a job that had several attempts could have another's output.
                        assert!(
                            (starts.len() == 1 && tag % 10 > 0) || log_of(*keeper, id) == last,
                            "{job}"
                        );
                    }
                    format!("{state}{}", if job["attempts"] != 1 { " after a retry" } else { "" })
                }
            };
            *tally.entry(outcome).or_default() += 1;
        }
        format!("{tally:?}")
    }

    /// An attempt that was stopped leaves no word of when, and is left out.
    pub(super) fn check_memory(&self, most_at_once: usize) {
        let lines = self.lines();
        let ended: BTreeSet<_> =
            lines.iter().filter(|it| !it.is_start).map(|it| &it.attempt).collect();
        let mut running: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
        for line in lines.iter().filter(|line| ended.contains(&line.attempt)) {
            let together = running.entry(&line.node).or_default();
            if line.is_start {
                together.insert(&line.attempt)
            } else {
                together.remove(&*line.attempt)
            };
            assert!(together.len() <= most_at_once, "{} ran {together:?}", line.node);
        }
        assert!(running.len() > 1);
    }

    /// Each attempt that ran is billed once, by its node, and no other is billed for any time.
    pub(super) fn check_accounts(&self, jobs: &[Vec<Value>], completions: &[Value], usage: &Value) {
        let lines = self.lines();
        let ran =
            lines.iter().filter(|it| it.is_start).map(|it| format!("{} {}", it.attempt, it.node));
        let ran: BTreeSet<String> = ran.collect();
        let name = |record: &Value| {
            let [job, node] = ["job", "node"].map(|key| record[key].as_str().unwrap());
            format!("{job}.{} {node}", record["attempt"])
        };
        // One that is stopped in its first moments has used a little, and left no trace.
        let billed =
            completions.iter().filter(|it| it["exit_code"].is_number() || ran.contains(&name(it)));
        let mut billed: Vec<String> = billed.map(name).collect();
        billed.sort();
        assert!(billed.iter().eq(&ran), "{} were billed, and {} ran", billed.len(), ran.len());

        let ids: BTreeSet<_> = jobs.iter().flatten().map(|job| job["id"].as_str()).collect();
        let counted: f64 = usage.as_array().unwrap().iter().map(|row| number(row, "jobs")).sum();
        assert_eq!(counted, ids.len() as f64);
    }

    fn lines(&self) -> Vec<Line> {
        let line = |line: &str| match line.split(' ').collect::<Vec<_>>()[..] {
            [what, tag, attempt, node] => Line {
                is_start: what == "start",
                tag: tag.parse().unwrap(),
                attempt: attempt.into(),
                node: node.into(),
            },
            _ => panic!("{line}"),
        };
        fs::read_to_string(&self.0).unwrap().lines().map(line).collect()
    }
}
