//! Checkpoints of a job with 256 MiB of memory, all of which keeps changing.

use std::{
    fs,
    path::Path,
    process::{Command, Stdio},
    time::Instant,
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
    cost();
}

fn lab() -> Lab {
    let lab = Lab::alone();
    lab.write("churn.py", include_str!("churn.py"));
    lab
}

/// From the command's start until the job runs again. The bare job is out of the way meanwhile, and this one
/// is then.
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

/// The wall time of the same work, with checkpoints and without.
fn cost() {
    let lab = lab();
    let Hosts { keeper, .. } = &Hosts::with_criu(&lab, [None; 2]);
    let wall_time = |submit: &str| {
        let (began, id) =
            (Instant::now(), keeper.sord(&format!("{submit} -- python3 churn.py 200")).text());
        time(&mut keeper.sord("wait").arg(&id).command);
        began.elapsed().as_secs_f64()
    };
    let [ours, theirs] = in_turn((3, 1), [&mut || wall_time(SUBMIT), &mut || wall_time("submit")]);
    row(
        "a job checkpointed at the default interval",
        "s",
        ours,
        ("the same with none", theirs),
        Target::AtMost(1.03),
    );
}

fn await_work(keeper: &Node, id: &str) {
    eventually("it works", || !keeper.sord("logs").arg(id).text().is_empty());
}
