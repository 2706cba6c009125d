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

/// A task, with the names of those that it follows.
pub(super) struct Written(FileTask, Vec<String>);

struct Reader<'a> {
    grammar: &'a Grammar<'a>,
    lines: &'a Lines,
    args: HashMap<&'a str, &'a Arg>,
}

/// Cuts a long text before lines that seem to begin a task. A part's syntax tree stays in a processor's
/// cache, whereas the whole's would take forty times the memory of its text.
pub(super) fn cut(mut text: &str) -> Vec<&str> {
    const LEAST: usize = 32 << 10;
    let mut parts = Vec::new();
    while let from = text.ceil_char_boundary(LEAST)
        && let Some(further) = text[from..].find("\n[tasks.")
    {
        let part;
        (part, text) = text.split_at(from + further + 1);
        parts.push(part);
    }
    parts.push(text);
    parts
}

/// In the order in which they are written.
pub(super) fn read(
    tasks: &DeValue<'_>,
    grammar: &Grammar<'_>,
    (lines, line): (&Lines, usize),
) -> Result<Vec<Written>> {
    let tables = tasks.as_table().filter(|tables| !tables.is_empty());
    let hint = || format!("line {line}: write each task as a table [tasks.NAME], and at least one");
    let mut tables: Vec<_> = tables.with_context(hint)?.iter().collect();
    tables.sort_by_key(|(name, _)| name.span().start);
    let mut reader = Reader { grammar, lines, args: HashMap::new() };
    let mut tasks = Vec::with_capacity(tables.len());
    for (name, keys) in tables {
        let task = FileTask {
            name: (lines.at(name.span().start), name.get_ref().to_string()),
            ..FileTask::default()
        };
        check_task_name(&task.name.1).with_context(|| task.at(task.name.0))?;
        let keys = keys.get_ref().as_table().with_context(|| {
            format!("{}: write it as a table [tasks.NAME]", task.at(task.name.0))
        })?;
        tasks.push(reader.fill(task, keys)?);
    }
    Ok(tasks)
}

/// Finds the tasks that each one follows. They have no cycle.
pub(super) fn link(parts: Vec<Vec<Written>>) -> Result<Vec<FileTask>> {
    let all = || parts.iter().flatten().map(|Written(task, _)| task);
    if let Some(task) = all().nth(Graph::MOST_TASKS) {
        bail!("{}: a workflow has at most {} tasks", task.at(task.name.0), Graph::MOST_TASKS);
    }
    let places: HashMap<&str, u32> = all().map(|task| &*task.name.1).zip(0..).collect();
    ensure!(places.len() == all().count(), "two tasks have one name");
    let follow = |Written(task, names): &Written| {
        let after: Result<Vec<u32>> = names.iter().map(|name| place(&places, name)).collect();
        after.with_context(|| format!("{}: `after`", task.at(task.after.0)))
    };
    let found = parts.iter().flatten().map(follow).collect::<Result<Vec<_>>>()?;
    let mut tasks = Vec::with_capacity(places.len());
    for (Written(mut task, _), after) in parts.into_iter().flatten().zip(found) {
        task.after.1 = after;
        task.after.1.sort_unstable();
        tasks.push(task);
    }
    if let Err(cycle) = order(tasks.len(), |task| &tasks[task as usize].after.1) {
        let (first, names) =
            (&tasks[cycle[0] as usize], cycle.iter().map(|task| &tasks[*task as usize].name.1));
        bail!("{}: {}", first.at(first.after.0), Flaw::cycle(names));
    }
    Ok(tasks)
}

fn place(places: &HashMap<&str, u32>, name: &str) -> Result<u32> {
    places.get(name).copied().ok_or_else(|| {
        let nearest = nearest(name, places.keys().copied());
        anyhow!(
            "there is no task `{:.200}`; the nearest is `{nearest}`",
            name.escape_debug().to_string()
        )
    })
}

impl FileTask {
    /// The start of a message about one of its lines.
    pub(crate) fn at(&self, line: usize) -> String {
        format!("line {line}: task `{:.200}`", self.name.1.escape_debug().to_string())
    }
}

impl<'a> Reader<'a> {
    fn fill(&mut self, task: FileTask, keys: &'a DeTable<'_>) -> Result<Written> {
        let mut written = Written(task, Vec::new());
        for (key, value) in keys {
            let (line, key) = (self.lines.at(key.span().start), &**key.get_ref());
            let added = self.add(&mut written, (line, key), value.get_ref());
            added.with_context(|| format!("{}: `{}`", written.0.at(line), key.escape_debug()))?;
        }
        let Written(task, _) = &written;
        ensure!(!task.command.is_empty(), "{}: it has no command", task.at(task.name.0));
        Ok(written)
    }

    fn add(
        &mut self,
        Written(task, after): &mut Written,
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
            "after" => (task.after.0, *after) = (line, values(value)?),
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
}
