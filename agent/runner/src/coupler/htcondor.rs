//! HTCondor, through `condor_status`, `condor_submit`, `condor_q` and `condor_rm`.

use std::{collections::BTreeMap, fs, io, path::Path, time::Duration};

use sord_profiles::{Amount, Bytes, Cores};

use super::{
    DEPUTY, Failure, Listed, Scheduler, Shape, Survey,
    command::{command, must_find, run},
};

/// With nothing to go by, HTCondor would ask for as much as the program's size.
const USUAL_MEBIBYTES: u64 = 1024;

#[derive(Debug)]
pub(super) struct Htcondor {
    options: Vec<String>,
}

impl Htcondor {
    pub(super) fn new(options: &[String]) -> io::Result<Self> {
        must_find(&[
            "condor_submit",
            "condor_q",
            "condor_rm",
            "condor_status",
            "condor_config_val",
        ])?;
        Ok(Self { options: options.into() })
    }

    /// It has no path in it. Relative ones count from the folder in which it is submitted.
    fn description(&self, tag: &str, Shape { cores, mebibytes, gpus, .. }: Shape) -> String {
        let fixed = format!(
            "universe = vanilla\nexecutable = sord\narguments = {DEPUTY}\nerror = deputy.log\n\
             should_transfer_files = NO\nnotification = never\n+SordTag = \"{tag}\"\n\
             batch_name = sord\nrequest_cpus = {cores}"
        );
        let needs = [
            mebibytes.map(|size| format!("request_memory = {size}")),
            (gpus > 0).then(|| format!("request_gpus = {gpus}")),
        ];
        let lines = [format!("request_memory = {USUAL_MEBIBYTES}")]
            .into_iter()
            .chain(self.options.iter().cloned())
            .chain([fixed])
            .chain(needs.into_iter().flatten());
        lines.map(|line: String| line + "\n").collect::<String>() + "queue\n"
    }
}

impl Scheduler for Htcondor {
    fn survey(&self) -> Result<Survey, Failure> {
        let fields = ["Machine", "State", "Cpus", "Memory", "GPUs"];
        let said = run(command("condor_status").arg("-autoformat:t").args(fields))?;
        Ok(Survey { machines: machines(&said.stdout), minutes: None })
    }

    /// HTCondor would keep a job idle for ever that fits no slot.
    fn start(
        &self,
        Shape { cores, mebibytes, gpus, .. }: Shape,
    ) -> Result<Option<Duration>, Failure> {
        let has_own_default =
            self.options.iter().any(|it| it.to_lowercase().contains("request_memory"));
        let memory = mebibytes.unwrap_or(if has_own_default { 0 } else { USUAL_MEBIBYTES });
        let fits = format!(
            "TotalSlotCpus >= {cores} && TotalSlotMemory >= {memory} && (TotalSlotGPUs ?: 0) >= {gpus}"
        );
        let slots = run(command("condor_status").args([
            "-constraint",
            &fits,
            "-autoformat",
            "FileSystemDomain",
        ]))?;
        let own = run(command("condor_config_val").arg("FILESYSTEM_DOMAIN"))?;
        match slots
            .stdout
            .lines()
            .map(|domain| domain.trim().eq_ignore_ascii_case(own.stdout.trim()))
            .max()
        {
            Some(true) => Ok(None),
            Some(false) => Err(Failure::Refused(
                "no slot that it fits shares a file system with the login node".into(),
            )),
            None => Err(Failure::Refused("no slot is large enough".into())),
        }
    }

    fn submit(&self, tag: &str, folder: &Path, shape: Shape) -> Result<(), Failure> {
        const FILE: &str = "job.submit";
        fs::write(folder.join(FILE), self.description(tag, shape))
            .map_err(|error| Failure::Unknown(error.to_string()))?;
        run(command("condor_submit").args(["-terse", FILE]).current_dir(folder)).map(drop)
    }

    fn list(&self, prefix: &str) -> Result<Vec<(String, Listed)>, Failure> {
        let ours = format!("substr(SordTag, 0, {}) == \"{prefix}\"", prefix.len());
        let said = run(command("condor_q").args([
            "-constraint",
            &ours,
            "-autoformat:t",
            "SordTag",
            "JobStatus",
            "HoldReason",
        ]))?;
        Ok(said.stdout.lines().filter_map(job).collect())
    }

    fn cancel(&self, tag: &str) -> Result<(), Failure> {
        run(command("condor_rm").args(["-constraint", &format!("SordTag == \"{tag}\"")])).map(drop)
    }
}

/// A machine has what its slots have. A partitionable slot shows what has yet to be split off it.
fn machines(listing: &str) -> Vec<(Amount, Cores)> {
    let mut machines: BTreeMap<&str, (Amount, Cores)> = BTreeMap::new();
    for line in listing.lines() {
        let [name, state, cpus, memory, gpus] =
            *line.split('\t').map(str::trim).collect::<Vec<_>>()
        else {
            continue;
        };
        let cores = Cores::whole(cpus.parse::<u16>().unwrap_or(0).into());
        let slot = Amount {
            cores,
            memory: Bytes::mib(memory.parse::<u32>().unwrap_or(0).into()),
            gpus: gpus.parse().unwrap_or(0),
        };
        let (amount, idle) = machines.entry(name).or_default();
        *amount = [*amount, slot].into_iter().sum();
        *idle = *idle + if state == "Unclaimed" { cores } else { Cores::ZERO };
    }
    machines.into_values().collect()
}

/// A held job would wait for a person, and nobody is watching.
fn job(line: &str) -> Option<(String, Listed)> {
    let mut fields = line.splitn(3, '\t').map(str::trim);
    let (tag, status) = (fields.next()?, fields.next()?);
    let listed = match status {
        "3" => Listed::Ended("removed".into()),
        "4" => Listed::Ended("completed".into()),
        "5" => Listed::Ended(format!("held ({:.200})", fields.next().unwrap_or_default())),
        "1" => Listed::Waiting,
        _ => Listed::Running,
    };
    Some((tag.into(), listed))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_machine_has_what_its_slots_have() {
        let listing =
            "a\tUnclaimed\t6\t1000\tundefined\na\tClaimed\t2\t24\t1\nb\tOwner\t4\t512\t0\n";
        let amount =
            |cores, mib, gpus| Amount { cores: Cores::whole(cores), memory: Bytes::mib(mib), gpus };
        assert_eq!(
            machines(listing),
            [(amount(8, 1024, 1), Cores::whole(6)), (amount(4, 512, 0), Cores::ZERO)]
        );
    }

    #[test]
    fn a_held_job_has_ended_and_a_suspended_one_has_not() {
        assert_eq!(
            job("t\t5\tout of memory"),
            Some(("t".into(), Listed::Ended("held (out of memory)".into())))
        );
        assert_eq!(job("t\t7\tundefined"), Some(("t".into(), Listed::Running)));
    }
}
