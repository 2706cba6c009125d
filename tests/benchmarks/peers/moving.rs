//! Checkpoints of a job with 256 MiB of memory, all of which keeps changing.

use std::{
    fs,
    path::Path,
    process::{Command, Stdio},
};

use crate::{
    harness::{Hosts, Lab, Node, criu, eventually, number},
    measure::{Target, in_turn, quantile, row, time},
    rivals::{Ssh, command, run as succeed},
};

const SUBMIT: &str = "submit --checkpoint criu";
const FOR_EVER: &str = "-- python3 churn.py 1000000";

pub(crate) fn run() {
    moves();
    recoveries();
}

fn lab() -> Lab {
    let lab = Lab::alone();
    lab.write("churn.py", include_str!("churn.py"));
    lab
}

/// From the command's start until the job runs again.
fn moves() {
    let lab = lab();
    let (Hosts { keeper, .. }, ssh) = (&Hosts::with_criu(&lab, [None; 2]), Ssh::start(&lab));
    let mut ours = || {
        let id = keeper.sord(&format!("{SUBMIT} --checkpoint-every 1h {FOR_EVER}")).text();
        await_work(keeper, &id);
        succeed(&mut command("sync"));
        let seconds = time(&mut keeper.sord("migrate").arg(&id).command);
        keeper.sord("cancel").arg(&id).exits(0);
        seconds
    };
    let mut by_scp = || bare_move(&lab, |from, to| ssh.copy(from, to));
    let mut by_cp = || {
        bare_move(&lab, |from, to| {
            let mut cp = command("cp -a");
            cp.arg(from).arg(to);
            cp
        })
    };
    let [ours, by_scp, by_cp] = in_turn((7, 1), [&mut ours, &mut by_scp, &mut by_cp]);
    row("a planned move", "s", ours, ("dump, scp, restore", by_scp), Target::AtMost(1.5));
    row("", "s", ours, ("dump, local cp, restore", by_cp), Target::AtMost(1.5));
}

fn bare_move(lab: &Lab, copy: impl Fn(&Path, &Path) -> Command) -> f64 {
    let (image, copied, output) = (lab.path("image"), lab.path("copied"), lab.work("output"));
    fs::create_dir(&image).unwrap();
    let mut job = command("setsid python3 churn.py 1000000");
    job.current_dir(lab.work("")).stdin(Stdio::null()).stderr(Stdio::null());
    let mut job = job.stdout(fs::File::create(&output).unwrap()).spawn().unwrap();
    eventually("it works", || output.metadata().unwrap().len() > 0);
    succeed(&mut command("sync"));

    let criu = |verb: &str, folder: &Path| {
        let mut criu = Command::new(criu());
        criu.args(verb.split(' ')).arg("--manage-cgroups=ignore").arg("-D").arg(folder);
        criu
    };
    let dumping = time(&mut criu(&format!("dump -t {}", job.id()), &image));
    job.wait().unwrap();
    let seconds =
        dumping + time(&mut copy(&image, &copied)) + time(&mut criu("restore -d", &copied));

    let restored = rustix::process::Pid::from_child(&job);
    rustix::process::kill_process(restored, rustix::process::Signal::KILL).unwrap();
    rustix::process::waitpid(Some(restored), rustix::process::WaitOptions::empty()).unwrap();
    [image, copied].iter().for_each(|folder| fs::remove_dir_all(folder).unwrap());
    seconds
}

/// From when the keeper gives the attempt up until it hears that the next is running.
fn recoveries() {
    let samples = (0..5).map(|_| {
        let lab = lab();
        let mut hosts = Hosts::with_criu(&lab, [None; 2]);
        let id =
            hosts.keeper.sord(&format!("{SUBMIT} --retries 1 --lost-after 4s {FOR_EVER}")).text();
        await_work(&hosts.keeper, &id);
        hosts.keeper.sord("checkpoint").arg(&id).exits(0);
        hosts.kill_host_of(&id);
        let at = |phase: &str| {
            let phases = hosts.keeper.sord("agreement --json").arg(&id).json()["phases"].clone();
            phases
                .as_array()
                .unwrap()
                .iter()
                .find(|it| it["phase"] == phase)
                .map(|it| number(it, "at"))
        };
        eventually("it is resumed", || at("resumed").is_some());
        at("resumed").unwrap() - at("lost").unwrap()
    });
    row(
        "running again after a failure, at worst",
        "s",
        quantile(samples.collect(), 1.0),
        ("the target", 5.0),
        Target::AtMost(1.0),
    );
}

/// The wall time of the same work, with checkpoints and without. A machine's speed drifts by more than they
/// cost, so each is also taken for a second of the job's own processor time.
pub(crate) fn cost() {
    let lab = lab();
    let Hosts { keeper, .. } = &Hosts::with_criu(&lab, [None; 2]);
    let mut sums = [[0.0; 2]; 2];
    for (submit, turn) in [SUBMIT, "submit", "submit", SUBMIT].into_iter().zip([0, 1, 1, 0]) {
        let id = keeper.sord(&format!("{submit} -- python3 churn.py 100")).text();
        sums[turn][0] += time(&mut keeper.sord("wait").arg(&id).command) / 2.0;
        sums[turn][1] +=
            keeper.sord("logs").arg(&id).text().lines().last().unwrap().parse::<f64>().unwrap()
                / 2.0;
    }
    let [[ours, our_cpu], [theirs, their_cpu]] = sums;
    row(
        "a job checkpointed at the default interval",
        "s",
        ours,
        ("the same with none", theirs),
        Target::None,
    );
    row(
        "  for 100 s of its own processor time",
        "s",
        100.0 * ours / our_cpu,
        ("the same with none", 100.0 * theirs / their_cpu),
        Target::AtMost(1.03),
    );
}

fn await_work(keeper: &Node, id: &str) {
    eventually("it works", || !keeper.sord("logs").arg(id).text().is_empty());
}
