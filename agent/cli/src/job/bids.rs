//! `sord bid`, and the reasons for a refusal.

use anyhow::Result;
use sord_daemon::schema::{Bids, Declined, JobRequest};
use sord_profiles::{Bytes, Confidence, Cores};

use super::{flags::JobFlags, workflow};
use crate::{
    client::Client,
    console::{Console, count, moment, span, unix_now},
    exit::Exit,
    table::{Table, or_dash},
};

pub(crate) fn ask(client: &Client, flags: JobFlags, console: Console) -> Result<Exit> {
    let mut draft = workflow::draft(client, flags)?;
    let request = draft.now()?;
    let answers: Bids = client.post("bids", request)?;
    console.print(&answers, || {
        let asked = format!("Asked {} for {}.\n", count(answers.asked, "node"), terms(request));
        let parts = [
            asked,
            offers(&answers, if request.ranks > 0 { "rank" } else { "task" }),
            mapping(&answers),
            copies(&answers),
            reasons(&answers),
        ];
        parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n")
    })?;
    Ok(if answers.bids.is_empty() { Exit::FAILED } else { Exit::DONE })
}

fn mapping(answers: &Bids) -> String {
    let rows = answers.mapping.iter().map(|it| {
        let [start, end, due] = [it.start, it.end, it.due].map(|time| or_dash(time.map(span)));
        [it.task.clone(), it.nodes.join(", "), start, end, due]
    });
    excerpt(["TASK", "NODE", "START", "END", "DUE"], rows)
}

fn copies(answers: &Bids) -> String {
    let rows = answers.copies.iter().map(|it| {
        let what = if it.from.is_some() { "outputs" } else { "inputs" };
        [
            format!("{what} of {}", it.task),
            it.from.clone().unwrap_or("here".into()),
            it.to.clone(),
            or_dash(it.size.map(Bytes)),
        ]
    });
    excerpt(["COPY", "FROM", "TO", "SIZE"], rows)
}

/// The first rows of a table, or nothing if it has none.
fn excerpt<const N: usize>(
    header: [&str; N],
    rows: impl ExactSizeIterator<Item = [String; N]>,
) -> String {
    const SHOWN: usize = 100;
    match rows.len() {
        0 => String::new(),
        1..=SHOWN => Table::new(header, rows).to_string(),
        all => format!(
            "{}… and {} more, which --json lists\n",
            Table::new(header, rows.take(SHOWN)),
            all - SHOWN
        ),
    }
}

/// Each reason for declining, once, with the nodes that gave it.
pub(crate) fn reasons(answers: &Bids) -> String {
    const NAMED: usize = 3;
    let mut groups: Vec<Vec<&Declined>> = Vec::new();
    for declined in &answers.declined {
        match groups.iter_mut().find(|group| group[0].detail == declined.detail) {
            Some(group) => group.push(declined),
            None => groups.push(vec![declined]),
        }
    }
    let rows = groups.iter().map(|group| {
        let names: Vec<&str> = group.iter().take(NAMED).map(|declined| &*declined.node).collect();
        let others = group.len() - names.len();
        let others = if others > 0 { format!(" and {others} more") } else { String::new() };
        [names.join(", ") + &others, group[0].reason.clone(), group[0].detail.clone()]
    });
    let table = Table::new(["DECLINED", "REASON", "DETAIL"], rows);
    match answers.earliest_finish.filter(|_| answers.bids.is_empty()) {
        _ if groups.is_empty() && answers.bids.is_empty() => "No member could be reached.\n".into(),
        _ if groups.is_empty() => String::new(),
        None if let Some(most) = answers.most_memory => {
            format!("{table}The most memory that a node offers is {}.\n", Bytes(most))
        }
        None => table.to_string(),
        Some(earliest) => format!(
            "{table}The earliest finish that a node would promise is in {}, at {}.\n",
            span(earliest),
            moment(unix_now() + earliest)
        ),
    }
}

/// The request as it was understood.
fn terms(request: &JobRequest) -> String {
    let confidence = request.confidence.unwrap_or(Confidence::DEFAULT);
    let due = |left| {
        format!("due in {} (at {}), {confidence} sure", span(left), moment(unix_now() + left))
    };
    let tasks =
        request.array.as_ref().map(|tasks| format!("{}, each of ", count(tasks.len(), "task")));
    let ranks = (request.ranks > 0).then(|| format!("{}, each of ", count(request.ranks, "rank")));
    let size = match request.tasks.len() {
        0 => {
            tasks.or(ranks).unwrap_or_default()
                + &count(request.cores.unwrap_or(Cores::ONE), "core")
        }
        tasks => format!("a workflow of {}", count(tasks, "task")),
    };
    let terms = [
        Some(size),
        request.memory.map(|memory| format!("{memory} of memory")),
        (request.gpus > 0).then(|| count(request.gpus, "GPU")),
        request.runtime.map(|runtime| format!("{} of run time", span(runtime))),
        request.start.map(|start| format!("starting at {}", moment(unix_now() + start))),
        request.deadline.map(due),
        request.checkpoint.as_ref().map(|by| format!("checkpointed by {by}")),
    ];
    terms.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

fn offers(answers: &Bids, piece: &str) -> String {
    if answers.bids.is_empty() {
        return String::new();
    }
    let header = ["BIDDER", "CONFIDENCE", "FINISH", "90% WITHIN", "MARKS", "UNSUBSCRIBED", "BASIS"];
    let rows = answers.bids.iter().map(|bid| {
        [
            bid.tasks.map_or(bid.node.clone(), |tasks| {
                format!("{} ({})", bid.node, count(tasks, piece))
            }),
            or_dash(bid.confidence.map(Confidence::of)),
            or_dash(bid.finish_p50.map(span)),
            or_dash(bid.finish_p90.map(span)),
            bid.marks.to_string(),
            format!("{:.0} core-s", bid.unsubscribed),
            if bid.runs > 0 {
                format!("{} of {}", bid.basis, count(bid.runs, "run"))
            } else {
                bid.basis.clone()
            },
        ]
    });
    Table::new(header, rows).to_string()
}
