//! Bringing inputs to another node, from the command's start until a job has had them.

use std::{fs, path::Path};

use crate::{
    harness::Lab,
    measure::{Target, bytes_sent, in_turn, row, time},
    rivals::{Ssh, command, run},
};

pub(crate) fn run_both() {
    compare("1 GiB", 1, 1 << 30);
    compare("10,000 files of 4 KiB", 10_000, 4 << 10);
}

fn compare(name: &str, files: usize, size: usize) {
    let lab = Lab::alone();
    let ((a, _b), ssh) = (lab.pair(""), Ssh::start(&lab));
    let (inputs, copy) = (lab.work("inputs"), lab.path("copy"));
    let (mut stage, mut scp) =
        (a.sord("run --input inputs -- true").command, ssh.copy(&inputs, &copy));
    let mut round = 0;
    let mut ours = || {
        round += 1;
        fill(&inputs, (files, size), round);
        time(&mut stage)
    };
    let mut theirs = || {
        run(&mut command("sync"));
        let seconds = time(&mut scp);
        fs::remove_dir_all(&copy).unwrap();
        seconds
    };
    let [ours, theirs] = in_turn((3, 1), [&mut ours, &mut theirs]);
    row(&format!("staging {name}"), "s", ours, ("scp -r", theirs), Target::AtMost(0.5));

    let before = bytes_sent();
    let [again] = in_turn((3, 1), [&mut || time(&mut stage)]);
    row("  when the node has them", "s", again, ("scp -r", theirs), Target::None);
    let sent = (bytes_sent() - before) / 3.0;
    row(
        "  sent then, for the job itself",
        "kB",
        sent / 1e3,
        ("their size", (files * size) as f64 / 1e3),
        Target::None,
    );
}

/// With bytes that no earlier round had, and on the disk.
fn fill(folder: &Path, (files, size): (usize, usize), round: u8) {
    let (mut noise, mut content) =
        (blake3::Hasher::new().update(&[round]).finalize_xof(), vec![0; size]);
    for file in 0..files {
        let path = folder.join(format!("{}/{file}", file / 100));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        noise.fill(&mut content);
        fs::write(path, &content).unwrap();
    }
    run(&mut command("sync"));
}
