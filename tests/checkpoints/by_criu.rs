//! Programs that know nothing of checkpoints, and real CRIU.

use std::{
    fs,
    process::Command,
    sync::OnceLock,
    time::{Duration, Instant},
};

use super::{COUNTER, assert_counted, await_checkpoint, await_output, checkpointed_jobs};
use crate::harness::{ALICE, Hosts, Lab, criu, eventually, number};

const RENDER: &str = "povray scene.pov -D +W520 +H390 +A0.05 +WT1 +FP";
const PIXELS: usize = 520 * 390 * 3;

/// The file's header holds the date.
fn pixels(lab: &Lab) -> Vec<u8> {
    let file = fs::read(lab.work("scene.ppm")).unwrap();
    fs::remove_file(lab.work("scene.ppm")).unwrap();
    file[file.len() - PIXELS..].into()
}

/// Has a render's host killed half-way, and then does what `recover` does.
fn render_through_a_failure(flags: &str, recover: impl Fn(&Hosts, &str)) {
    static UNDISTURBED: OnceLock<(Duration, Vec<u8>)> = OnceLock::new();
    let lab = Lab::alone();
    lab.write("scene.pov", include_str!("scene.pov"));
    let (time, expected) = UNDISTURBED.get_or_init(|| {
        let began = Instant::now();
        let render = Command::new("sh").args(["-c", RENDER]).current_dir(lab.work("")).output();
        assert!(render.unwrap().status.success(), "this test needs POV-Ray");
        (began.elapsed(), pixels(&lab))
    });

    let mut hosts = Hosts::with_criu(&lab, [None; 2]);
    let (runtime, deadline) = (time.as_secs() + 1, time.as_secs() * 3 + 15);
    let terms = format!("--checkpoint criu --runtime {runtime}s --deadline {deadline}s {flags}");
    let (began, id) =
        (Instant::now(), hosts.keeper.sord(&format!("submit {terms} -- {RENDER}")).text());
    await_checkpoint(&hosts.keeper, &id);
    eventually("it is half-way", || began.elapsed() > *time / 2);
    let first = hosts.kill_host_of(&id);
    recover(&hosts, &id);

    let job = hosts.keeper.sord("wait --json").arg(&id).json();
    assert!(job["deadline_met"] == true && job["attempts"] == 2 && job["node"] != first, "{job}");
    assert!(job["detail"].as_str().unwrap().contains("resumed from a checkpoint"), "{job}");
    hosts.keeper.sord("fetch").arg(&id).exits(0);
    assert!(pixels(&lab) == *expected);
    eventually("its checkpoints are deleted", || checkpointed_jobs(&hosts.keeper) == 0);
}

#[test]
#[ignore = "needs root, iproute2, CRIU 4 and POV-Ray"]
fn a_render_whose_host_is_killed_resumes_by_itself_in_time_and_with_the_same_pixels() {
    render_through_a_failure("--retries 1", |_, _| {});
}

#[test]
#[ignore = "needs root, iproute2, CRIU 4 and POV-Ray"]
fn a_render_that_is_lost_is_resumed_by_hand() {
    render_through_a_failure("--lost-after 4s", |hosts, id| {
        hosts.keeper.sord("wait").arg(id).says(125, "sord resume");
        hosts.keeper.sord("resume").arg(id).exits(0);
    });
}

#[test]
#[ignore = "needs root, iproute2 and CRIU 4"]
fn a_count_that_moves_five_times_between_root_and_a_user_has_no_gap_or_repeat() {
    let lab = Lab::new().open_to_other_users();
    let Hosts { keeper, .. } = &Hosts::with_criu(&lab, [None, Some(ALICE)]);
    lab.write("count.sh", COUNTER);
    let id = keeper.sord("submit --checkpoint criu -- sh count.sh 600").text();
    let follower = keeper.sord("logs -f").arg(&id).spawn();
    for _ in 0..5 {
        await_output(keeper, &id);
        let from = keeper.job(&id)["node"].clone();
        assert_ne!(keeper.sord("migrate --json").arg(&id).json()["node"], from);
    }

    assert_counted(&lab, keeper, &id, 600);
    assert_eq!(String::from_utf8(follower.finish().stdout).unwrap(), lab.read("counted"));
    assert_eq!(keeper.job(&id)["checkpoints"]["moves"], 5);
}

#[test]
#[ignore = "needs root, CRIU 4 and python3"]
fn a_restored_job_has_its_memory_files_and_clocks_and_no_more_rights_than_before() {
    let lab = Lab::new();
    let flags = format!("--checkpointer criu={}", criu().display());
    let (a, _b) = lab.pair(&flags);
    let _c = lab.join(&a, "c", &flags);
    a.await_neighbours(2);
    lab.write("data", "as it was sent");
    lab.write("changed", "as it was sent");
    let rights =
        r#"[l for l in open("/proc/self/status") if l.startswith(("Uid", "Gid", "Cap", "NoNew"))]"#;
    lab.write(
        "job.py",
        format!(
            "import os, time\n\
         before, began, secret = {rights}, time.monotonic(), os.urandom(8).hex()\n\
         places = ['changed', '/tmp/t', '/dev/shm/s', os.environ['HOME'] + '/h']\n\
         for place in places: open(place, 'w').write(secret)\n\
         os.symlink('data', 'link'); own = os.readlink('/proc/self/ns/time'); print('ready')\n\
         while os.readlink('/proc/self/ns/time') == own: time.sleep(0.05)\n\
         assert all(open(place).read() == secret for place in places) and os.path.islink('link')\n\
         assert open('data').read() == 'as it was sent' and 0 < time.monotonic() - began < 60\n\
         assert {rights} == before and 'CapPrm:\\t0000000000000000\\n' in before\n"
        ),
    );
    let id =
        a.sord("submit --checkpoint criu --memory 200MiB -- python3 job.py data changed").text();
    eventually("it is ready", || a.sord("logs").arg(&id).text() == "ready");
    let require =
        a.sord("checkpoint --json").arg(&id).json()["checkpoints"]["latest"]["require"].to_string();
    assert!(
        ["arch=", "kernel>=", "cpu.feature=", "file.edition=libc.so.6@"]
            .iter()
            .all(|it| require.contains(it)),
        "{require}"
    );

    a.sord("migrate").arg(&id).exits(0);
    a.sord("logs -f").arg(&id).says(0, "");
    assert_eq!(a.job(&id)["state"], "succeeded", "{}", a.sord("logs --json").arg(&id).text());
    a.sord("fetch").arg(&id).exits(0);
    assert_ne!(lab.read("changed"), "as it was sent");
}

#[test]
#[ignore = "needs root and CRIU 4"]
fn a_node_with_another_build_of_a_mapped_file_does_not_bid_for_the_checkpoint() {
    let lab = Lab::new();
    let flags = format!("--checkpointer criu={}", criu().display());
    let (a, _b) = lab.pair(&flags);
    let id = a.sord("submit --checkpoint criu -- sleep 600").text();
    a.await_state(&id, "running");
    a.sord("checkpoint").arg(&id).exits(0);

    let upgrade = format!(
        r#"cp /usr/bin/sleep {0} && mount --bind {0} /usr/bin/sleep && exec "$@""#,
        lab.path("sleep").display()
    );
    let other = lab.node("other").joined(&a.sord("invite").text());
    let _other = other.through(&["unshare", "--mount", "sh", "-c", &upgrade, "sh"]).started(&flags);
    a.await_neighbours(2);
    a.sord("migrate").arg(&id).arg("other").says(1, "has no file.edition sleep@");
    assert_eq!((&a.job(&id)["state"], &a.job(&id)["attempts"]), (&"running".into(), &1.into()));
}

#[test]
#[ignore = "needs root, CRIU 4 and python3"]
fn a_job_that_criu_cannot_save_goes_on_and_its_user_is_told_why() {
    let lab = Lab::new();
    let flags = format!("--checkpointer criu={}", criu().display());
    let (a, _b) = lab.pair(&flags);
    let _c = lab.join(&a, "c", &flags);
    a.await_neighbours(2);
    lab.write("job.py", "import socket, time\n\
        server = socket.create_server(('127.0.0.1', 0)); client = socket.create_connection(server.getsockname())\n\
        while True: print('x' * 30); time.sleep(0.05)\n");
    let id = a.sord("submit --checkpoint criu -- python3 job.py").text();
    await_output(&a, &id);

    a.sord("migrate").arg(&id).says(1, "CRIU says");
    await_output(&a, &id);
    assert!(a.job(&id)["warning"].is_string() && a.job(&id)["attempts"] == 1);
}

#[test]
#[ignore = "needs root, CRIU 4 and python3"]
fn only_what_has_changed_is_copied_again() {
    let lab = Lab::new();
    let (a, _b) = lab.pair(&format!("--checkpointer criu={}", criu().display()));
    lab.write(
        "job.py",
        "import os, time\nmemory = os.urandom(64 << 20)\nprint('ready')\ntime.sleep(600)\n",
    );
    let id = a.sord("submit --checkpoint criu --checkpoint-every 1h -- python3 job.py").text();
    eventually("it is ready", || a.sord("logs").arg(&id).text() == "ready");
    let pool = fs::read_dir(a.state.join("pools")).unwrap().next().unwrap().unwrap().path();
    let held = || -> u64 {
        fs::read_dir(pool.join("checkpoints").join(&id))
            .unwrap()
            .map(|it| it.unwrap().metadata().unwrap().len())
            .sum()
    };

    let size =
        number(&a.sord("checkpoint --json").arg(&id).json()["checkpoints"]["latest"], "size");
    let first = held();
    a.sord("checkpoint").arg(&id).exits(0);
    assert!(
        size > 64e6 && first > 64 << 20 && held() - first < 8 << 20,
        "{first}, then {}",
        held()
    );
}
