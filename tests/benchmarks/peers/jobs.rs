//! What running a job on another node costs.

use std::{thread, time::Duration};

use crate::{
    harness::{Campus, Lab},
    measure::{Target, in_turn, row, time},
    rivals::command,
};

pub(crate) fn latency() {
    let lab = Lab::alone();
    let ((a, _b), slurm) = (lab.pair(""), Campus::here().slurm(&lab, ""));
    let (mut run, mut srun) = (a.sord("run -- true").command, slurm.command("srun true"));
    for (name, pause, turns) in [("from idle", 300, (30, 1)), ("back to back", 0, (6, 30))] {
        let after_a_pause = |command: &mut _| {
            thread::sleep(Duration::from_millis(pause));
            time(command) * 1e3
        };
        let [ours, theirs] =
            in_turn(turns, [&mut || after_a_pause(&mut run), &mut || after_a_pause(&mut srun)]);
        row(
            &format!("sord run -- true, {name}"),
            "ms",
            ours,
            ("srun true", theirs),
            Target::AtMost(0.15),
        );
    }
}

pub(crate) fn throughput() {
    let lab = Lab::alone();
    let (a, _b) = lab.pair("--cores 2");
    lab.write("numbers", (1..=5000).map(|number| format!("{number}\n")).collect::<String>());
    let mut array = a.sord("run --array 1-5000 -- true").command;
    let mut xargs = command("xargs -P2 -n1 -a");
    xargs.arg(lab.work("numbers")).arg("/bin/true");
    let [ours, theirs] = in_turn((5, 1), [&mut || time(&mut array), &mut || time(&mut xargs)]);
    row("an array of 5,000 true", "s", ours, ("xargs -P2", theirs), Target::AtMost(1.0));
}

pub(crate) fn overhead() {
    const LOOP: &str = "BEGIN { for (i = 0; i < 1e8; i++) sum += i }";
    let lab = Lab::alone();
    let (a, _b) = lab.pair("");
    let (mut job, mut bare) = (a.sord("run -- awk").arg(LOOP).command, command("awk"));
    bare.arg(LOOP);
    let [ours, theirs] = in_turn((9, 1), [&mut || time(&mut job), &mut || time(&mut bare)]);
    row("a CPU-bound job", "s", ours, ("the same, bare", theirs), Target::AtMost(1.01));
}
