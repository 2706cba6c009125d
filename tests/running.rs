//! A job on another node behaves as it would here.

use std::{ffi::OsStr, os::unix::ffi::OsStrExt};

use rustix::process::Signal;

use crate::harness::{Lab, Running, eventually, noise, processes_with};

#[test]
fn the_exit_code_is_the_jobs_and_a_failure_is_put_in_words() {
    let lab = Lab::new();
    let (a, _b) = lab.pair("");
    assert!(a.sord("run").script("exit 3").exits(3).stderr.is_empty());
    a.sord("run").script("kill -SEGV $$").says(139, "segmentation fault");
    a.sord("run --time-limit 300ms -- sleep 600").says(143, "its time limit of 300ms");
    a.sord("run -- no-such-tool").says(125, "has no program no-such-tool");
    a.sord("run -- /opt/no/such/tool").says(127, "found no program `/opt/no/such/tool`");
    a.sord("run --memory 50MiB")
        .script("x=$(yes | head -c 300000000); sleep 600")
        .says(137, "exceeded its memory limit of 50 MiB");
}

#[test]
fn arguments_and_streams_arrive_byte_for_byte() {
    let lab = Lab::new();
    let (a, _b) = lab.pair("");
    let awkward: [&[u8]; 5] = [b"", b"two words", b"$HOME `x` \"'", b"--json", b"\xff\n\x1b"];
    let call = a.sord("run -- printf %s|");
    let printed = awkward.iter().fold(call, |call, arg| call.arg(OsStr::from_bytes(arg))).exits(0);
    assert_eq!(printed.stdout, awkward.map(|arg| [arg, b"|"].concat()).concat());

    let bytes = noise(5 << 20);
    let copied = a.sord("run -- tee /dev/stderr").stdin(bytes.clone()).exits(0);
    assert!(copied.stdout == bytes && copied.stderr == bytes);
    assert_eq!(a.sord("run -- wc -l").stdin("a\nb\nc\n").text(), "3");
}

#[test]
fn output_is_live_and_ctrl_c_is_passed_on() {
    let lab = Lab::new();
    let (a, _b) = lab.pair("");
    let script = "trap 'echo tidied; exit' TERM; read word; echo got $word; sleep 600 & wait";
    let mut run = a.sord("run").script(script).spawn();
    run.write_line("this");
    assert_eq!(run.read_line(), "got this");

    run.signal(Signal::INT);
    assert_eq!(run.read_line(), "tidied");
    assert_eq!(run.finish().status.code(), Some(125));
    assert_eq!(a.sord("jobs --json").json()[0]["state"], "cancelled");
}

#[test]
fn a_closed_pipe_ends_the_job() {
    let lab = Lab::new();
    let (a, _b) = lab.pair("");
    let mut run: Running = a.sord("run").script("while echo y; do sleep 0.05; done").spawn();
    assert_eq!(run.read_line(), "y");
    run.child.stdout = None;
    assert_eq!(run.finish().status.code(), Some(141));
    assert_eq!(a.sord("jobs --json").json()[0]["state"], "cancelled");
}

#[test]
fn a_stalled_follower_costs_no_memory_and_loses_no_byte() {
    let lab = Lab::new();
    let (a, b) = lab.pair("");
    let before = [a.peak_memory(), b.peak_memory()];
    let run = a.sord("run -- head -c 100000000 /dev/zero").spawn();
    eventually("the job ends", || a.sord("jobs --json").json()[0]["state"] == "succeeded");
    assert_eq!(run.finish().stdout.len(), 100_000_000);
    assert!(a.peak_memory() < before[0] + 30 && b.peak_memory() < before[1] + 30);
}

#[test]
fn nothing_of_a_job_survives_it() {
    let lab = Lab::new();
    let (a, _b) = lab.pair("");
    a.sord("run").script("(setsid sleep 600.25 &); exit 0").exits(0);
    assert_eq!(processes_with("600.25"), 0);

    let id = a.sord("submit").script("trap '' TERM; sleep 600.5 & wait").text();
    eventually("it sleeps", || processes_with("600.5") == 1);
    assert_eq!(a.sord("cancel").arg(&id).text(), format!("{id} cancelled"));
    assert_eq!(processes_with("600.5"), 0);
    a.sord("wait").arg(&id).says(125, "was cancelled");
}

#[test]
fn a_job_sees_only_the_variables_that_are_meant_for_it() {
    let lab = Lab::new();
    let (a, _b) = lab.pair("");
    let call = a.sord("run --env MODE=a=b --env COPIED -- env");
    let env = call.env("COPIED", "yes").env("USERS_SECRET", "x").text();
    let names: Vec<&str> = env.lines().map(|line| line.split('=').next().unwrap()).collect();
    let expected = "COPIED CUDA_VISIBLE_DEVICES HOME LANG MODE PATH PYTHONUNBUFFERED SORD_ATTEMPT \
                    SORD_CORES SORD_JOB SORD_NODE TMPDIR USER";
    assert_eq!(names.join(" "), expected);
    assert!(env.contains("MODE=a=b\n") && env.contains("COPIED=yes\n"));
}

#[test]
fn a_job_from_a_file_is_followed_by_its_id() {
    let lab = Lab::new();
    let (a, _b) = lab.pair("");
    lab.write(
        "job.toml",
        "command = ['sh', '-c', 'echo $GREETING; echo oops >&2; exit 4']\nname = 'first'\n\
         deadline = '1h'\nruntime = '1s'\nenv = { GREETING = 'hello' }\n",
    );
    let id = a.sord("submit job.toml --name second").text();
    assert_eq!(a.sord("logs -f").arg(&id).says(0, "oops"), "hello\n");
    a.sord("wait").arg(&id).exits(4);

    let job = a.job(&id);
    let fields =
        ["name", "state", "node", "exit_code", "deadline_met", "attempts"].map(|key| &job[key]);
    assert_eq!(serde_json::json!(fields), serde_json::json!(["second", "failed", "b", 4, true, 1]));
    assert!(a.sord("show").arg(&id).text().contains("it exited with code 4"));
    assert_eq!(a.sord("logs --json").arg(&id).json()["stderr"], "oops\n");
}

#[test]
fn wrong_usage_is_named() {
    let lab = Lab::new();
    let a = lab.found("a", "");
    for (line, code, words) in [
        ("run --runtime 90 -- true", 2, "write 90s or 90m"),
        ("run --memory 4 -- true", 2, "add a unit"),
        ("run --cores 0 -- true", 2, "cores must be more than zero"),
        ("run --require site -- true", 2, "is not a requirement"),
        ("run --input absent -- true", 2, "--input absent: No such file"),
        ("run --output ../x -- true", 2, "inside the job's folder"),
        ("run --env UNSET -- true", 2, "UNSET is not set here"),
        ("run", 2, "the job has no command"),
        ("submit absent.toml", 2, "absent.toml: No such file"),
        ("show ../status", 1, "you have no job"),
        ("profile nobody", 1, "no node answers to `nobody`"),
        ("status --state absent", 1, "no agent is running on absent"),
    ] {
        a.sord(line).says(code, words);
    }
    let document = a.sord("show --json absent").says(1, "");
    assert!(document.starts_with(r#"{"error":"you have no job"#), "{document}");
}

#[test]
fn a_job_that_leaves_thousands_of_processes_is_cleared_up_at_once() {
    let lab = Lab::new();
    let node = lab.found("a", "");
    // One look at the survivors for each of them would outlast the harness's patience.
    let script = "for i in $(seq 2500); do sleep 613 & done; echo started";
    assert_eq!(node.sord("run").script(script).text(), "started");
    assert_eq!(processes_with("613"), 0);
}
