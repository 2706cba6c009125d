//! Slurm, through `sinfo`, `sbatch`, `squeue` and `scancel`.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
    process::Command,
    time::{Duration, SystemTime},
};

use sord_profiles::{Amount, Bytes, Cores, slurm_minutes};

use super::{
    DEPUTY, Failure, Listed, Scheduler, Shape, Survey,
    command::{command, must_find, run},
};

/// The states in which a job never runs again. Any that a later Slurm adds counts as alive.
const ENDED: [&str; 9] = [
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "TIMEOUT",
];
/// Parts of the reasons for which a job would wait until a person stepped in.
const FOR_EVER: [&str; 8] = [
    "Held",
    "held",
    "PerJob",
    "PartitionTimeLimit",
    "PartitionConfig",
    "BadConstraints",
    "InvalidAccount",
    "InvalidQOS",
];
/// How `sbatch` begins to say that it is the job, and not the controller, that is wrong.
const REFUSALS: [&str; 3] =
    ["allocation failure: ", "error: Invalid ", "sbatch: unrecognized option"];
/// And what it then says if it is the controller after all, or the moment.
const PASSING: [&str; 7] = [
    "Unable to contact",
    "timed out",
    "Zero Bytes",
    "temporarily",
    "not available (down",
    "nodes are busy",
    "MaxSubmit",
];

#[derive(Debug)]
pub(super) struct Slurm {
    options: Vec<String>,
    script: PathBuf,
}

impl Slurm {
    pub(super) fn new(options: &[String], home: &Path) -> io::Result<Self> {
        must_find(&["sbatch", "squeue", "scancel", "sinfo"])?;
        let script = home.join("job.sh");
        fs::write(
            &script,
            format!("#!/bin/sh\ncd \"$1\" && exec ./sord {DEPUTY} 2>>deputy.log\n"),
        )?;
        Ok(Self { options: options.into(), script })
    }

    /// The job's own needs come after the admin's options, and so replace them.
    fn sbatch(&self, Shape { cores, mebibytes, gpus, minutes }: Shape) -> Command {
        let mut sbatch = command("sbatch");
        // Slurm takes only one way of asking for memory.
        sbatch.args(
            self.options.iter().filter(|it| mebibytes.is_none() || !it.starts_with("--mem-per-")),
        );
        sbatch.args(["--nodes=1", "--ntasks=1", "--no-requeue", "--output=/dev/null", "--chdir=/"]);
        sbatch.arg(format!("--cpus-per-task={cores}"));
        sbatch.args(mebibytes.map(|size| format!("--mem={size}M")));
        sbatch.args((gpus > 0).then(|| format!("--gres=gpu:{gpus}")));
        sbatch.arg(format!("--time={}", minutes.unwrap_or(0)));
        sbatch
    }

    fn partitions(&self) -> Option<String> {
        self.option("--partition=")
            .map(String::from)
            .or_else(|| std::env::var("SBATCH_PARTITION").ok())
    }

    fn option(&self, flag: &str) -> Option<&str> {
        self.options.iter().rev().find_map(|it| it.strip_prefix(flag))
    }
}

impl Scheduler for Slurm {
    fn survey(&self) -> Result<Survey, Failure> {
        let (mut sinfo, partitions) = (command("sinfo"), self.partitions());
        sinfo.args(["--noheader", "--Node", "--format=%N|%P|%C|%m|%G|%l"]);
        sinfo.args(partitions.as_ref().map(|names| format!("--partition={names}")));
        let Survey { machines, minutes } = survey(&run(&mut sinfo)?.stdout, partitions.is_none());
        let chosen = self.option("--time=").and_then(slurm_minutes).filter(|minutes| *minutes > 0);
        Ok(Survey { machines, minutes: minutes.into_iter().chain(chosen).min() })
    }

    /// It is never given the deadline, since it accepts one that it cannot meet.
    fn start(&self, shape: Shape) -> Result<Option<Duration>, Failure> {
        let mut sbatch = self.sbatch(shape);
        sbatch.arg("--test-only").arg(&self.script).env("SLURM_TIME_FORMAT", "%s");
        let said = run(&mut sbatch)
            .map_err(|failure| refusal(&failure.to_string()).map_or(failure, Failure::Refused))?;
        let start = start(&said.stderr).ok_or_else(|| {
            Failure::Unknown(format!("`sbatch --test-only` gave no start: {:.200}", said.stderr))
        })?;
        Ok(Some(start.saturating_sub(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default())))
    }

    fn submit(&self, tag: &str, folder: &Path, shape: Shape) -> Result<(), Failure> {
        run(self.sbatch(shape).arg(format!("--job-name={tag}")).arg(&self.script).arg(folder))
            .map(drop)
    }

    fn list(&self, prefix: &str) -> Result<Vec<(String, Listed)>, Failure> {
        let said = run(command("squeue").args([
            "--noheader",
            "--all",
            "--states=all",
            "--format=%T|%r|%j",
            &own_user(),
        ]))?;
        Ok(jobs(&said.stdout, prefix))
    }

    fn cancel(&self, tag: &str) -> Result<(), Failure> {
        run(command("scancel").args([own_user(), format!("--name={tag}")])).map(drop)
    }
}

fn own_user() -> String {
    format!("--user={}", rustix::process::getuid().as_raw())
}

/// A machine is listed once for each of its partitions, of which the default has a star.
fn survey(listing: &str, is_of_the_default: bool) -> Survey {
    let machine = |line: &'_ str| {
        let [name, partition, cpus, memory, gres, limit] = *line.split('|').collect::<Vec<_>>()
        else {
            return None;
        };
        let cpus = cpus.split('/').map(|count| count.parse().ok()).collect::<Option<Vec<u16>>>()?;
        let [allocated, idle, _, _] = *cpus else { return None };
        let memory = Bytes::mib(memory.trim_end_matches('+').parse::<u32>().ok()?.into());
        let amount = Amount {
            cores: Cores::whole(u32::from(allocated) + u32::from(idle)),
            memory,
            gpus: gpus(gres),
        };
        let counts = amount.cores > Cores::ZERO && (partition.ends_with('*') || !is_of_the_default);
        counts.then(|| (name.to_owned(), (amount, Cores::whole(idle.into()), slurm_minutes(limit))))
    };
    let listed: Vec<_> = listing.lines().filter_map(machine).collect();
    let minutes = listed
        .iter()
        .filter_map(|(_, (.., minutes))| *minutes)
        .filter(|minutes| *minutes > 0)
        .min();
    let machines: BTreeMap<_, _> =
        listed.into_iter().map(|(name, (amount, idle, _))| (name, (amount, idle))).collect();
    Survey { machines: machines.into_values().collect(), minutes }
}

/// From such as `gpu:a100:4(S:0-1),mps:100`.
fn gpus(gres: &str) -> u32 {
    let count = |item: &str| {
        item.strip_prefix("gpu:")?.split('(').next()?.rsplit(':').next()?.parse::<u16>().ok()
    };
    gres.split(',').filter_map(count).map(u32::from).sum()
}

/// Since 1970, from `Job 7 to start at 1799389525 using 1 processors on nodes n1 in partition main`.
fn start(said: &str) -> Option<Duration> {
    said.split_once(" to start at ")?.1.split(' ').next()?.parse().ok().map(Duration::from_secs)
}

fn refusal(said: &str) -> Option<String> {
    let at = REFUSALS.iter().find_map(|words| said.find(words))?;
    let why = said[at..].split_once(": ")?.1;
    (!PASSING.iter().any(|words| said.contains(words))).then(|| why.into())
}

fn jobs(listing: &str, prefix: &str) -> Vec<(String, Listed)> {
    let job = |line: &str| {
        let [state, reason, name] = *line.splitn(3, '|').collect::<Vec<_>>() else { return None };
        let listed = match state {
            _ if ENDED.contains(&state) => Listed::Ended(state.into()),
            "PENDING" if FOR_EVER.iter().any(|words| reason.contains(words)) => {
                Listed::Ended(format!("unable to start ({reason})"))
            }
            "PENDING" => Listed::Waiting,
            _ => Listed::Running,
        };
        name.starts_with(prefix).then(|| (name.into(), listed))
    };
    listing.lines().filter_map(job).collect()
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn machines_count_once_and_only_while_in_service() {
        let listing = "n1|main*|2/6/0/8|64000|gpu:a100:4(S:0,1),gpu:2|2-00:00:00\nn1|long|2/6/0/8|64000|gpu:a100:4|infinite\n\
                       n2|main*|0/0/8/8|64000|(null)|infinite\nn3|long|0/4/0/4|8000|(null)|infinite\n";
        let first = (
            Amount { cores: Cores::whole(8), memory: Bytes::mib(64_000), gpus: 6 },
            Cores::whole(6),
        );
        assert_eq!(survey(listing, true), Survey { machines: vec![first], minutes: Some(2880) });
        assert_eq!(survey(listing, false).machines.len(), 2);
    }

    #[test]
    fn a_refusal_is_told_from_a_controller_that_is_down() {
        let said = |words| refusal(&format!("`sbatch` failed: allocation failure: {words}"));
        assert_eq!(
            said("Requested node configuration is not available").unwrap(),
            "Requested node configuration is not available"
        );
        assert_eq!(said("Unable to contact slurm controller (connect failure)"), None);
        assert_eq!(said("Required node not available (down, drained or reserved)"), None);
    }

    #[test]
    fn only_our_jobs_are_listed_and_an_unknown_state_is_alive() {
        let listing = "TIMEOUT|None|ours-1\nNOVEL|None|ours-2\nRUNNING|None|theirs|ours-3\nPENDING|Priority|ours-4\nPENDING|JobHeldAdmin|ours-5\n";
        let listed: Vec<_> = jobs(listing, "ours-").into_iter().map(|(_, listed)| listed).collect();
        let ended = |why: &str| Listed::Ended(why.into());
        assert_eq!(
            listed,
            [
                ended("TIMEOUT"),
                Listed::Running,
                Listed::Waiting,
                ended("unable to start (JobHeldAdmin)")
            ]
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(9), failure_persistence: None, ..Default::default() })]

        #[test]
        fn no_listing_has_more_idle_cores_than_cores(listing in "(n[0-2]\\|a\\*?\\|[0-9/]{0,6}(/[0-9]{1,6}){0,3}\\|[0-9+]{0,11}\\|(gpu:)?[0-9:,(]{0,9}\\|[0-9:-]{0,9}\n){0,4}") {
            prop_assert!(survey(&listing, false).machines.iter().all(|(amount, idle)| *idle <= amount.cores));
        }
    }
}
