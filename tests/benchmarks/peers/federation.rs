//! What a gateway adds to a bid and to a job, and a coupler to a job.

use std::{thread, time::Duration};

use crate::{
    harness::{Campus, Lab},
    measure::{Target, in_turn, row, time},
};

/// Each pool has one member beside its gateway, so each level adds one hop and one crossing.
pub(crate) fn nesting() {
    const DEPTH: usize = 3;
    let lab = Lab::alone();
    let mut askers = vec![lab.found("top", "--cores 0")];
    for level in 1..=DEPTH {
        let (name, policy) =
            (format!("level-{level}"), "publish = 'totals'\n[[lend]]\nusers = ['*']");
        askers.push(lab.gateway(lab.node(&name), (&askers[level - 1], &name), policy, "--cores 0"));
    }
    let _worker = lab.join(&askers[DEPTH], "worker", "");
    askers[DEPTH].await_neighbours(1);
    for (line, most) in [("bid --runtime 1s --deadline 10m", Some(1.0)), ("run -- true", None)] {
        let [mut deep, mut near, mut flat] =
            [0, DEPTH - 1, DEPTH].map(|level| askers[level].sord(line).command);
        let [deep, near, flat] = in_turn(
            (20, 15),
            [&mut || time(&mut deep), &mut || time(&mut near), &mut || time(&mut flat)],
        )
        .map(|it| it * 1e3);
        for (levels, ours) in [(1, near), (DEPTH, deep)] {
            let target =
                most.map_or(Target::None, |most| Target::AtMost(1.0 + most * levels as f64 / flat));
            row(
                &format!("{line:.3} through {levels} gateways"),
                "ms",
                ours,
                ("through none", flat),
                target,
            );
        }
    }
}

/// Slurm starts batch jobs on a timer, so the pauses are uneven.
pub(crate) fn coupler() {
    let lab = Lab::alone();
    let (slurm, keeper) = (Campus::here().slurm(&lab, ""), lab.found("keeper", "--cores 0"));
    let _coupler = slurm.login_node(lab.node("coupler"), &keeper, &[]).started("--cluster slurm");
    keeper.await_neighbours(1);
    for program in ["true", "sleep 5"] {
        let (mut ours, mut theirs) = (
            keeper.sord(&format!("run -- {program}")).command,
            slurm.command("sbatch --wait --output=/dev/null --wrap"),
        );
        theirs.arg(program);
        let scattered = |command: &mut _| {
            thread::sleep(Duration::from_millis(u64::from(
                std::time::UNIX_EPOCH.elapsed().unwrap().subsec_nanos() % 3000,
            )));
            time(command)
        };
        let [ours, theirs] =
            in_turn((9, 1), [&mut || scattered(&mut ours), &mut || scattered(&mut theirs)]);
        row(
            &format!("{program} through the coupler"),
            "s",
            ours,
            ("sbatch --wait", theirs),
            Target::AtMost(1.0 + 1.0 / theirs),
        );
    }
    let (mut bid, mut test) = (
        keeper.sord("bid --runtime 1s --deadline 1h").command,
        slurm.command("sbatch --test-only --wrap true"),
    );
    let [ours, theirs] =
        in_turn((10, 10), [&mut || time(&mut bid) * 1e3, &mut || time(&mut test) * 1e3]);
    row("a bid from the coupler", "ms", ours, ("sbatch --test-only", theirs), Target::None);
}
