//! Files go to the job and come back, and none of the user's is destroyed.

use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
    process::Command,
    time::{Duration, UNIX_EPOCH},
};

use crate::harness::{Lab, noise, set_mode};

#[test]
fn two_hundred_megabytes_go_there_and_back_in_flat_memory() {
    let lab = Lab::new();
    let a = lab.found("a", "--label site=a");
    let b = lab.join(&a, "b", "--label site=b");
    let big = noise(200_000_000);
    lab.write("big.txt", &big);
    lab.write("pack.sh", "echo $SORD_NODE; gzip -1 <\"$1\" >out.gz; touch scratch\n");
    let before = [a.peak_memory(), b.peak_memory()];

    assert_eq!(a.sord("run --require site=b --output out.gz -- sh pack.sh big.txt").text(), "b");
    let unpacked = Command::new("gzip").arg("-dc").arg(lab.work("out.gz")).output().unwrap();
    assert!(unpacked.stdout == big);
    assert!(!lab.work("scratch").exists());
    let growth = [a.peak_memory() - before[0], b.peak_memory() - before[1]];
    assert!(growth.iter().all(|mebibytes| *mebibytes < 30), "{growth:?}");
}

#[test]
fn new_and_changed_files_come_back_with_their_modes() {
    let lab = Lab::new();
    let (a, _b) = lab.pair("");
    lab.write("notes", "old\n");
    lab.write_program(
        "tools/make.sh",
        "#!/bin/sh\necho new >>notes\nmkdir -p out/empty\ncp $0 out/copy\nln -s copy out/link",
    );
    a.sord("run -- tools/make.sh notes").exits(0);
    assert_eq!(lab.read("notes"), "old\nnew\n");
    assert_eq!(lab.read("out/link"), lab.read("tools/make.sh"));
    assert_eq!(lab.work("out/copy").metadata().unwrap().permissions().mode() & 0o777, 0o755);
    assert!(lab.work("out/empty").is_dir());
}

#[test]
fn a_local_file_that_was_not_sent_or_was_edited_is_never_overwritten() {
    let lab = Lab::new();
    let (a, _b) = lab.pair("");
    for name in ["unsent", "edited", "named"] {
        lab.write(name, "mine");
    }
    let script = "echo $SORD_JOB; read _; for f in unsent edited fresh; do echo theirs >$f; done";
    let mut run = a.sord("run --input edited").script(script).spawn();
    let id = run.read_line();
    lab.write("edited", "mine, edited");
    run.write_line("");

    let output = run.finish();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(
        said.contains("`unsent`") && said.contains("`edited`") && said.contains("sord fetch"),
        "{said}"
    );
    assert_eq!(
        ["unsent", "edited", "fresh"].map(|f| lab.read(f)),
        ["mine", "mine, edited", "theirs\n"]
    );

    assert_eq!(a.sord(&format!("fetch {id} rest")).text(), "edited\nfresh\nunsent");
    assert_eq!(lab.read("rest/unsent"), "theirs\n");
    a.sord("run --output named").script("echo theirs >named").exits(0);
    assert_eq!(lab.read("named"), "theirs\n");
}

#[test]
fn nothing_is_read_or_written_outside_the_two_folders() {
    let lab = Lab::new();
    let (a, _b) = lab.pair("");
    fs::create_dir(lab.path("outside")).unwrap();
    std::os::unix::fs::symlink("../outside", lab.work("door")).unwrap();
    let script = "ln -s /etc/passwd stolen; mkdir door; echo x >door/planted";
    let said = a.sord("run").script(script).output().stderr;
    assert!(String::from_utf8_lossy(&said).contains("leads out of the job's folder"));
    assert!(!lab.work("stolen").exists() && !lab.path("outside/planted").exists());
}

#[test]
fn only_what_is_asked_for_is_sent_and_a_failure_gets_the_hint() {
    let lab = Lab::new();
    let (a, _b) = lab.pair("");
    for name in ["data.csv", ".secret", "big.log"] {
        lab.write(name, "x");
    }
    lab.write(".gitignore", "*.log");
    a.sord("run").script("cat data.csv").says(1, "`--input .` sends the folder");
    assert_eq!(a.sord("run --input . -- ls -A").text(), "data.csv");
    a.sord("run --output absent -- true").says(1, "did not make its output `absent`");
}

#[test]
fn a_job_in_a_shared_folder_runs_there() {
    let lab = Lab::new();
    let (a, _b) = lab.pair(&format!("--share {}:rw", lab.path("work").display()));
    let _without_the_share = lab.join(&a, "c", "");
    lab.write("unnamed", "seen");
    set_mode(&lab.work("unnamed"), 0o644);
    let printed = a.sord("run").script("cp unnamed copy; echo $SORD_NODE $(pwd)").text();
    assert_eq!(printed, format!("b {}", lab.path("work").display()));
    assert_eq!(lab.read("copy"), "seen");
}

#[test]
fn folders_keep_their_modes_and_times_and_a_linked_one_is_no_obstacle() {
    let lab = Lab::new();
    let (a, _b) = lab.pair("");
    lab.write("tree/private/file", "x");
    set_mode(&lab.work("tree/private"), 0o750);
    let time = UNIX_EPOCH + Duration::from_secs(1_000_000);
    fs::File::open(lab.work("tree/private")).unwrap().set_modified(time).unwrap();
    assert_eq!(a.sord("run --input tree -- stat -c %a.%Y tree/private").text(), "750.1000000");

    symlink("tree/private", lab.work("linked")).unwrap();
    assert_eq!(a.sord("run -- cat linked/file").text(), "x");
    a.sord("run --output tree/private/made").script("echo y >tree/private/made").exits(0);
    assert_eq!(lab.read("tree/private/made"), "y\n");
}

#[test]
fn an_agents_state_is_never_sent() {
    let lab = Lab::new();
    let (a, _b) = lab.pair("");
    for folder in [a.state.clone(), a.state.join("pools")] {
        a.sord("run --input").arg(folder).arg("--").arg("true").says(2, "holds its keys");
    }
}

#[test]
fn one_path_that_is_too_long_loses_no_other_file() {
    let lab = Lab::new();
    let (a, _b) = lab.pair("");
    let script = "echo kept >good; for i in $(seq 30); do mkdir $NAME && cd -P $NAME; done";
    let name = format!("NAME={}", "n".repeat(200));
    a.sord("run --env").arg(name).script(script).says(1, "over 3072 bytes were left out");
    assert_eq!(lab.read("good"), "kept\n");
}

#[test]
#[ignore = "needs root or user namespaces"]
fn a_large_input_is_handed_on_to_the_next_job_only_if_the_last_left_it_alone() {
    let lab = Lab::new();
    let (a, _b) = lab.pair("");
    lab.write("data", noise(2 << 20));
    let look = |then: &str| {
        let script = format!("stat -c '%i %w' data; cksum data; {then}");
        let printed = a.sord("run --input data --output none").script(&script).text();
        printed.split_once('\n').map(|(file, sum)| (file.to_owned(), sum.to_owned())).unwrap()
    };
    let first = look("touch none");
    let tamper =
        "touch -r data none; echo x | dd of=data conv=notrunc status=none; touch -r none data";
    assert_eq!(look(tamper), first);
    let after = look("touch none");
    assert!(after.0 != first.0 && after.1 == first.1, "{first:?} {after:?}");
}
