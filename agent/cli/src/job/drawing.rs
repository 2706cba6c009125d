//! A workflow's graph, drawn with each task's state.

use std::fmt::Write;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use renderdag::{Ancestor, GraphRowRenderer, Renderer};
use sord_daemon::schema::Task;
use sord_profiles::Text;

use super::{look_up, tasks};
use crate::{client::Client, console::Console, exit::Exit};

/// Text gives each edge that is under way a column of its own.
const MOST_IN_TEXT: usize = 500;

#[derive(Debug, Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Drawing {
    Text,
    Dot,
}

pub(crate) fn draw(client: &Client, id: &str, how: Drawing, console: Console) -> Result<Exit> {
    let job = look_up(client, id)?;
    ensure!(job.workflow.is_some(), "job {} is not a workflow, so it has no graph", job.id);
    let tasks = tasks::all(client, &job, "")?;
    let is_readable = how == Drawing::Dot || console.json || tasks.len() <= MOST_IN_TEXT;
    ensure!(
        is_readable,
        "it has over {MOST_IN_TEXT} tasks; --graph=dot draws any number, for Graphviz"
    );
    console.print(&tasks, || if how == Drawing::Dot { dot(&tasks) } else { text(&tasks) })
}

fn text(tasks: &[Task]) -> String {
    let mut followers = vec![Vec::new(); tasks.len()];
    for task in tasks {
        task.after.iter().for_each(|earlier| followers[*earlier as usize].push(task.task));
    }
    let mut renderer = GraphRowRenderer::new().output().with_min_row_height(1).build_box_drawing();
    let row = |number: u32| {
        let task = &tasks[number as usize];
        let place = task
            .node
            .as_deref()
            .map(|node| format!(" on {}", Text::from(node)))
            .unwrap_or_default();
        let label = format!("{}: {}{place}", name(task), task.state);
        renderer.next_row(
            number,
            followers[number as usize].iter().copied().map(Ancestor::Parent).collect(),
            look(task).0.into(),
            label,
        )
    };
    let order = sord_protocol::order(tasks.len(), |task| &tasks[task as usize].after);
    order.unwrap_or_default().into_iter().map(row).collect()
}

fn dot(tasks: &[Task]) -> String {
    let mut graph = String::from("digraph {\n  node [shape=box, style=\"rounded,filled\"];\n");
    for task @ Task { task: number, state, after, .. } in tasks {
        let _ = writeln!(
            graph,
            "  {number} [label={:?}, fillcolor={}];",
            format!("{}\n{state}", name(task)),
            look(task).1
        );
        after.iter().for_each(|earlier| _ = writeln!(graph, "  {earlier} -> {number};"));
    }
    graph + "}"
}

fn name(task: &Task) -> Text {
    task.name.as_deref().unwrap_or_default().into()
}

/// Its mark in text, and its colour.
fn look(task: &Task) -> (&'static str, &'static str) {
    match &*task.state {
        "succeeded" => ("●", "palegreen"),
        "running" | "paused" | "unreachable" => ("◐", "lightskyblue"),
        "failed" | "lost" => ("×", "salmon"),
        _ => ("○", "white"),
    }
}
