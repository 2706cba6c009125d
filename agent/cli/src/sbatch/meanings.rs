//! What each of `sbatch`'s options means, and the flags that say the same.

use anyhow::{Context, Result, bail, ensure};
use sord_profiles::slurm_minutes;
use sord_protocol::{Sbatch, TaskSet};

use super::directives::Directive;

/// The options that are known here, with their letters. As for `sbatch`, a long one may be cut short.
const OPTIONS: [(&str, &str); 25] = [
    ("time", "t"),
    ("cpus-per-task", "c"),
    ("ntasks", "n"),
    ("ntasks-per-node", ""),
    ("tasks-per-node", ""),
    ("nodes", "N"),
    ("mem", ""),
    ("mem-per-cpu", ""),
    ("gres", ""),
    ("gpus", "G"),
    ("gpus-per-node", ""),
    ("gpus-per-task", ""),
    ("array", "a"),
    ("job-name", "J"),
    ("output", "o"),
    ("error", "e"),
    ("open-mode", ""),
    ("chdir", "D"),
    ("export", ""),
    ("no-requeue", ""),
    ("dependency", "d"),
    ("hold", "H"),
    ("begin", "b"),
    ("input", "i"),
    ("test-only", ""),
];

/// What a script's directives add up to. A later one replaces an earlier one.
#[derive(Debug, Default)]
pub(super) struct Wishes {
    minutes: Option<u64>,
    cpus_per_task: Option<u32>,
    tasks: Option<u32>,
    tasks_per_node: Option<u32>,
    memory: Option<(u64, Per)>,
    gpus: Option<(u32, Per, Option<String>)>,
    array: Option<String>,
    name: Option<String>,
    chdir: Option<String>,
    exported: Vec<String>,
    sbatch: Sbatch,
    unhonoured: Vec<String>,
    /// Those without which the script would do harm, or give another result.
    fatal: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Per {
    Job,
    Task,
    Cpu,
}

/// What becomes of a directive that can be read.
enum Fate {
    Honoured,
    Ignored(&'static str),
    Fatal(&'static str),
}

impl Wishes {
    pub(super) fn take(&mut self, directive: &Directive) -> Result<()> {
        let fate =
            self.apply(known(&directive.option).unwrap_or_default(), directive.value.as_deref());
        match fate.with_context(|| directive.to_string())? {
            Fate::Honoured => {}
            Fate::Ignored(why) => self.unhonoured.push(format!("{directive} {why}")),
            Fate::Fatal(why) => self.fatal.push(format!("{directive} cannot be honoured: {why}")),
        }
        Ok(())
    }

    /// A script runs once, on one node, with the cores of all its tasks.
    pub(super) fn settle(
        self,
        file_name: &str,
        remarks: &mut Vec<String>,
    ) -> Result<(Vec<String>, Sbatch)> {
        if !self.fatal.is_empty() {
            bail!("{}", [self.fatal, self.unhonoured].concat().join("\n"));
        }
        remarks.splice(..0, self.unhonoured);
        let tasks = self.tasks.or(self.tasks_per_node).unwrap_or(1);
        let cores = tasks.saturating_mul(self.cpus_per_task.unwrap_or(1));
        let times = |per| match per {
            Per::Job => 1,
            Per::Task => tasks,
            Per::Cpu => cores,
        };
        let name = self.name.unwrap_or(file_name.into());
        let mut flags = vec![format!("--cores={cores}"), format!("--name={name}")];
        flags.extend(self.minutes.map(|minutes| format!("--time-limit={minutes}m")));
        flags.extend(
            self.memory.map(|(size, per)| {
                format!("--memory={}MiB", size.saturating_mul(times(per).into()))
            }),
        );
        if let Some((count, per, model)) = self.gpus {
            flags.push(format!("--gpus={}", count.saturating_mul(times(per))));
            flags.extend(model.map(|model| format!("--require=gpu.model={model}")));
        }
        flags.extend(self.array.as_ref().map(|tasks| format!("--array={tasks}")));
        flags.extend(self.chdir.map(|folder| format!("--chdir={folder}")));

        let array = self.array.and_then(|tasks| tasks.parse::<TaskSet>().ok());
        let numbers = [
            ("CPUS_ON_NODE", Some(cores.into())),
            ("JOB_CPUS_PER_NODE", Some(cores.into())),
            ("JOB_NUM_NODES", Some(1)),
            ("NNODES", Some(1)),
            ("TASKS_PER_NODE", Some(tasks.into())),
            ("CPUS_PER_TASK", self.cpus_per_task.map(u64::from)),
            ("NTASKS", self.tasks.or(self.tasks_per_node).map(u64::from)),
            ("MEM_PER_NODE", self.memory.filter(|it| it.1 == Per::Job).map(|it| it.0)),
            ("MEM_PER_CPU", self.memory.filter(|it| it.1 == Per::Cpu).map(|it| it.0)),
            ("ARRAY_TASK_COUNT", array.as_ref().map(|it| it.len().into())),
            ("ARRAY_TASK_MIN", array.as_ref().and_then(|it| it.iter().next()).map(u64::from)),
            ("ARRAY_TASK_MAX", array.as_ref().and_then(|it| it.iter().last()).map(u64::from)),
        ];
        let variables =
            numbers.into_iter().filter_map(|(key, value)| Some(format!("SLURM_{key}={}", value?)));
        let variables =
            self.exported.into_iter().chain(variables).chain([format!("SLURM_JOB_NAME={name}")]);
        flags.extend(variables.map(|variable| format!("--env={variable}")));
        Ok((flags, self.sbatch))
    }

    fn apply(&mut self, option: &str, value: Option<&str>) -> Result<Fate> {
        let text = || value.filter(|it| !it.is_empty()).context("it needs a value");
        match option {
            "time" => {
                self.minutes = Some(
                    slurm_minutes(text()?)
                        .context("write minutes, M:S, H:M:S, D-H, D-H:M or D-H:M:S")?,
                )
                .filter(|it| *it > 0)
            }
            "cpus-per-task" => self.cpus_per_task = Some(count(text()?)?),
            "ntasks" => self.tasks = Some(count(text()?)?),
            "ntasks-per-node" | "tasks-per-node" => self.tasks_per_node = Some(count(text()?)?),
            "nodes" if count(text()?.split('-').next().unwrap_or_default())? == 1 => {}
            "nodes" => {
                return Ok(Fate::Fatal(
                    "a script runs on one node; submit an MPI program itself, with --ranks",
                ));
            }
            "mem" | "mem-per-cpu" => {
                let size = mebibytes(text()?)
                    .context("write a whole number of MiB, or one that ends in K, M, G or T")?;
                self.memory =
                    (size > 0).then_some((size, if option == "mem" { Per::Job } else { Per::Cpu }));
                if size == 0 {
                    return Ok(Fate::Ignored(
                        "is not honoured: the job gets no limit, and no node's whole memory",
                    ));
                }
            }
            "gres" => return self.gres(text()?),
            "gpus" | "gpus-per-node" => self.gpus = Some(gpus(text()?, Per::Job)?),
            "gpus-per-task" => self.gpus = Some(gpus(text()?, Per::Task)?),
            "array" => {
                let (tasks, most) = text()?
                    .split_once('%')
                    .map_or((text()?, None), |(tasks, most)| (tasks, Some(most)));
                self.array = Some(tasks.parse::<TaskSet>().map(|_| tasks.into())?);
                if most.is_some() {
                    return Ok(Fate::Ignored(
                        "is honoured but for its %: as many tasks run at once as there is room for",
                    ));
                }
            }
            "job-name" => self.name = Some(text()?.into()),
            "output" => self.sbatch.output = Some(text()?.into()),
            "error" => self.sbatch.error = Some(text()?.into()),
            "open-mode" => self.sbatch.appends = text()?.starts_with(['a', 'A']),
            "chdir" => {
                self.chdir = Some(text()?).filter(|it| !matches!(*it, "." | "./")).map(String::from)
            }
            "export" => return Ok(self.export(text()?)),
            "no-requeue" => {}
            "dependency" => return Ok(Fate::Fatal("a workflow file says which job follows which")),
            "hold" | "test-only" => {
                return Ok(Fate::Fatal("the job would run; `sord bid` only asks"));
            }
            "begin" => return Ok(Fate::Fatal("give --start on the command line in its place")),
            "input" => return Ok(Fate::Fatal("have the script redirect its own input")),
            _ => return Ok(Fate::Ignored("is not honoured")),
        }
        Ok(Fate::Honoured)
    }

    fn gres(&mut self, list: &str) -> Result<Fate> {
        let mut fate = Fate::Honoured;
        for item in list.split(',').map(|item| item.strip_prefix("gres:").unwrap_or(item)) {
            match item.split_once(':').unwrap_or((item, "1")) {
                ("gpu", wanted) => self.gpus = Some(gpus(wanted, Per::Job)?),
                _ if item.eq_ignore_ascii_case("none") => self.gpus = None,
                _ => fate = Fate::Ignored("is honoured only for GPUs"),
            }
        }
        Ok(fate)
    }

    /// A variable with no value is copied from here, if it is set.
    fn export(&mut self, list: &str) -> Fate {
        let is_keyword =
            |item: &&str| ["ALL", "NONE", "NIL"].iter().any(|it| item.eq_ignore_ascii_case(it));
        let has_value = |item: &&str| item.contains('=') || std::env::var_os(item).is_some();
        self.exported = list
            .split(',')
            .filter(|item| !is_keyword(item) && has_value(item))
            .map(String::from)
            .collect();
        match list.split(',').any(|item| item.eq_ignore_ascii_case("ALL")) {
            true => Fate::Ignored(
                "is honoured but for ALL: only the variables that are named leave this machine",
            ),
            false => Fate::Honoured,
        }
    }
}

fn known(option: &str) -> Option<&'static str> {
    let mut names = OPTIONS.iter().map(|(name, _)| *name);
    let Some(long) = option.strip_prefix("--") else {
        return OPTIONS
            .iter()
            .find(|(_, letter)| !letter.is_empty() && **letter == option[1..])
            .map(|it| it.0);
    };
    let begun: Vec<_> =
        names.clone().filter(|name| long.len() >= 3 && name.starts_with(long)).collect();
    names.find(|name| *name == long).or(if let [only] = *begun { Some(only) } else { None })
}

fn count(text: &str) -> Result<u32> {
    let count = text.parse().unwrap_or(0);
    ensure!(count > 0, "write a whole number above zero");
    Ok(count)
}

/// From `2`, `a100` or `a100:2`.
fn gpus(text: &str, per: Per) -> Result<(u32, Per, Option<String>)> {
    let (model, count) = match text.split_once(':') {
        Some((model, count)) => (Some(model), count),
        None if text.parse::<u32>().is_ok() => (None, text),
        None => (Some(text), "1"),
    };
    Ok((
        count.parse().context("write a number of GPUs, or TYPE:NUMBER")?,
        per,
        model.map(String::from),
    ))
}

fn mebibytes(text: &str) -> Option<u64> {
    let (number, unit) =
        text.split_at(text.find(|it: char| !it.is_ascii_digit()).unwrap_or(text.len()));
    let number = u64::from(number.parse::<u32>().ok()?);
    match &*unit.to_ascii_uppercase() {
        "K" | "KB" => Some(number.div_ceil(1024)),
        "" | "M" | "MB" => Some(number),
        "G" | "GB" => Some(number << 10),
        "T" | "TB" => Some(number << 20),
        _ => None,
    }
}
