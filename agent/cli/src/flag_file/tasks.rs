//! The `[tasks.NAME]` tables of a workflow's file.

use std::collections::HashMap;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Arg;
use sord_protocol::{Flaw, Graph, check_task_name, order};
use toml::de::{DeTable, DeValue};

use super::{Grammar, Lines, command, flags, nearest, scalar, values};

/// A value, with the line of its key.
pub(crate) type Placed<T> = (usize, T);

/// What differs from task to task has a field of its own. The other keys are flags, as for any job.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct FileTask {
    pub(crate) name: Placed<String>,
    pub(crate) command: Vec<String>,
    /// The places of the tasks that it follows, in ascending order.
    pub(crate) after: Placed<Vec<u32>>,
    pub(crate) inputs: Placed<Vec<String>>,
    pub(crate) outputs: Vec<String>,
    pub(crate) runtime: Option<Placed<String>>,
    pub(crate) is_service: bool,
    pub(crate) flags: Vec<Placed<String>>,
}

struct Reader<'a> {
    grammar: &'a Grammar<'a>,
    lines: &'a Lines,
    places: HashMap<&'a str, u32>,
    args: HashMap<&'a str, &'a Arg>,
}

/// In the order in which they are written. They have no cycle.
pub(super) fn read(
    tasks: &DeValue<'_>,
    grammar: &Grammar<'_>,
    (lines, line): (&Lines, usize),
) -> Result<Vec<FileTask>> {
    let tables = tasks.as_table().filter(|tables| (1..=Graph::MOST_TASKS).contains(&tables.len()));
    let hint = || {
        format!(
            "line {line}: write each task as a table [tasks.NAME], from one to {} of them",
            Graph::MOST_TASKS
        )
    };
    let mut tables: Vec<_> = tables.with_context(hint)?.iter().collect();
    tables.sort_by_key(|(name, _)| name.span().start);
    let places = tables.iter().map(|(name, _)| &**name.get_ref()).zip(0..).collect();
    let mut reader = Reader { grammar, lines, places, args: HashMap::new() };
    let mut tasks = Vec::with_capacity(tables.len());
    for (name, keys) in tables {
        let mut task = FileTask {
            name: (lines.at(name.span().start), name.get_ref().to_string()),
            ..FileTask::default()
        };
        check_task_name(&task.name.1).with_context(|| task.at(task.name.0))?;
        let keys = keys.get_ref().as_table().with_context(|| {
            format!("{}: write it as a table [tasks.NAME]", task.at(task.name.0))
        })?;
        reader.fill(&mut task, keys)?;
        tasks.push(task);
    }
    if let Err(cycle) = order(tasks.len(), |task| &tasks[task as usize].after.1) {
        let (first, names) =
            (&tasks[cycle[0] as usize], cycle.iter().map(|task| &tasks[*task as usize].name.1));
        bail!("{}: {}", first.at(first.after.0), Flaw::cycle(names));
    }
    Ok(tasks)
}

impl FileTask {
    /// The start of a message about one of its lines.
    pub(crate) fn at(&self, line: usize) -> String {
        format!("line {line}: task `{:.200}`", self.name.1.escape_debug().to_string())
    }
}

impl<'a> Reader<'a> {
    fn fill(&mut self, task: &mut FileTask, keys: &'a DeTable<'_>) -> Result<()> {
        for (key, value) in keys {
            let (line, key) = (self.lines.at(key.span().start), &**key.get_ref());
            let added = self.add(task, (line, key), value.get_ref());
            added.with_context(|| format!("{}: `{}`", task.at(line), key.escape_debug()))?;
        }
        ensure!(!task.command.is_empty(), "{}: it has no command", task.at(task.name.0));
        Ok(())
    }

    fn add(
        &mut self,
        task: &mut FileTask,
        (line, key): Placed<&'a str>,
        value: &DeValue<'_>,
    ) -> Result<()> {
        match key {
            "command" => task.command = command(value)?,
            "input" | "inputs" => {
                task.inputs = (line, [std::mem::take(&mut task.inputs.1), values(value)?].concat())
            }
            "output" | "outputs" => task.outputs.extend(values(value)?),
            "runtime" => task.runtime = Some((line, scalar(value)?)),
            "service" => task.is_service = value.as_bool().context("it takes true or false")?,
            "after" => {
                let mut after = values(value)?
                    .iter()
                    .map(|name| self.place(name))
                    .collect::<Result<Vec<_>>>()?;
                after.sort_unstable();
                task.after = (line, after);
            }
            "name" => bail!("a task is named by its table"),
            "price" | "penalty" | "state" => {
                bail!("that is for the whole workflow, so write it above the first task")
            }
            _ => {
                let arg = self
                    .args
                    .get(key)
                    .copied()
                    .map_or_else(|| self.grammar.arg(key, &["after", "service"]), Ok)?;
                self.args.insert(key, arg);
                task.flags.extend(flags(arg, value)?.into_iter().map(|flag| (line, flag)));
            }
        }
        Ok(())
    }

    fn place(&self, name: &str) -> Result<u32> {
        self.places.get(name).copied().ok_or_else(|| {
            let nearest = nearest(name, self.places.keys().copied());
            anyhow!(
                "there is no task `{:.200}`; the nearest is `{nearest}`",
                name.escape_debug().to_string()
            )
        })
    }
}
