//! What a job, or another local user, cannot do; and that ordinary work still runs.

use std::{fs, os::unix::fs::chown};

use crate::harness::{ALICE, BOB, Lab, Node, eventually};

/// An agent that is root and one that is not, each with Landlock and without.
fn on_each_kind_of_node(test: impl Fn(&Lab, &Node, &Node)) {
    for (owner, flags) in
        [None, Some(ALICE)].into_iter().flat_map(|o| [(o, ""), (o, "--no-landlock")])
    {
        let lab = Lab::new().open_to_other_users();
        let a = lab.found("a", "--cores 0");
        let b = lab.node("b").owned_by(owner).joined(&a.sord("invite").text());
        let b = b.started(&format!("--http 127.0.0.1:0 {flags}"));
        assert!(b.sord("status --json").json()["unconfined"].is_null(), "{}", b.log());
        test(&lab, &a, &b);
    }
}

#[test]
#[ignore = "needs root, user namespaces and curl"]
fn a_job_cannot_reach_keys_homes_other_jobs_the_api_or_the_agent() {
    on_each_kind_of_node(|lab, a, b| {
        // Anyone on the machine could read this one.
        let diary = lab.path("home/diary");
        lab.write("../home/diary", "private");
        chown(&diary, Some(ALICE), None).unwrap();
        let other = a
            .sord("submit --cores 0.1")
            .script("echo x | tee neighbours-file /tmp/neighbours-file; sleep 600")
            .text();
        eventually("the other job has its files", || !a.sord("logs").arg(&other).text().is_empty());

        let pool = fs::read_dir(b.state.join("pools")).unwrap().next().unwrap().unwrap().path();
        assert!(
            pool.join("identity").exists()
                && pool.join(format!("attempts/{other}.1/work/neighbours-file")).exists()
        );
        let (state, pool, agent) = (b.state.display(), pool.display(), b.pid());
        let forbidden = [
            "[ $(id -u) = 0 ]".into(),
            format!("cat {pool}/identity"),
            format!("ls {state}"),
            format!("cat {}", diary.display()),
            "ls /root || ls /home".into(),
            "find / -name neighbours-file -not -path '/sys/*' -not -path '/usr/*' | grep .".into(),
            format!("curl --fail --unix-socket {state}/agent.sock http://sord/v1/status"),
            format!("curl --fail http://{}/v1/status", b.status("http")),
            format!("kill -0 {agent}"),
            "grep -l 'sleep.60[0]' /proc/*/cmdline".into(),
            "cat /proc/1/environ || ls /proc/1/fd/ || ls /proc/1/cwd/".into(),
            "touch /usr/x || touch /etc/x || touch /x".into(),
        ];
        assert_eq!(a.sord("run --cores 0.1 --require program=curl -- echo runs").text(), "runs");
        for deed in forbidden {
            let script = format!("({deed}) >/dev/null 2>&1 && echo possible || echo impossible");
            assert_eq!(a.sord("run --cores 0.1").script(&script).text(), "impossible", "{deed}");
        }

        a.sord("run --cores 0.1").script("kill -KILL -1; true").output();
        assert_eq!(a.job(&other)["state"], "running");
        b.sord("status").exits(0);
    });
}

#[test]
#[ignore = "needs root, user namespaces, python3, make and a C compiler"]
fn ordinary_work_runs_confined() {
    on_each_kind_of_node(|lab, a, _| {
        lab.write(
            "squares.py",
            "import multiprocessing, os, pathlib\n\
             pathlib.Path(os.environ['HOME'], '.cache').mkdir()\n\
             with multiprocessing.Pool(2) as pool:\n    print(sum(pool.map(abs, range(-100, 0))))\n",
        );
        assert_eq!(a.sord("run -- python3 squares.py").text(), "5050");

        lab.write("Makefile", "answer: main.o value.o\n\t$(CC) -o $@ $^\n");
        lab.write("main.c", "int value(void);\nint main(void) { return value(); }\n");
        lab.write("value.c", "int value(void) { return 42; }\n");
        a.sord("run --input . -- make -j2").exits(0);
        assert!(a.sord("run --input . -- make").text().contains("up to date"));
        a.sord("run -- ./answer").exits(42);

        assert_eq!(a.sord("run -- wc -l").stdin("line\n".repeat(100_000)).text(), "100000");
    });
}

#[test]
#[ignore = "needs root, to become other users"]
fn one_local_user_cannot_see_or_cancel_anothers_job() {
    let lab = Lab::new().open_to_other_users();
    let node = lab.found("service", "");
    let id = node.sord("submit -- sleep 600").by(ALICE).text();

    assert_eq!(node.sord("jobs --json").by(BOB).text(), "[]");
    for command in ["show", "logs", "wait", "cancel", "fetch"] {
        node.sord(command).arg(&id).by(BOB).says(1, "you have no job");
    }
    for command in ["invite", "drain", "revoke service", "token create --user root"] {
        node.sord(command).by(BOB).says(1, "only root or the agent's owner");
    }
    node.sord("authority export").by(BOB).says(1, "Permission denied");
    node.await_state(&id, "running");
    assert_eq!(node.sord("cancel").arg(&id).by(ALICE).text(), format!("{id} cancelled"));
}

#[test]
#[ignore = "needs root, to become other users"]
fn a_users_own_agent_is_closed_to_others_and_a_watchdog_holds_its_limits() {
    let lab = Lab::new().open_to_other_users();
    let node = lab.node("own").owned_by(Some(ALICE)).started("");
    node.sord("status").by(BOB).says(1, "is another user's");
    assert!(node.sord("profile").text().contains("memory by a watchdog"));
    node.sord("run --memory 100MiB")
        .script("x=$(yes | head -c 300000000); sleep 600")
        .says(137, "exceeded its memory limit of 100 MiB");
    node.sord("run --memory 20MiB").script("head -c 300M /dev/zero >/tmp/f; cksum /tmp/f").exits(0);
}

#[test]
#[ignore = "needs root"]
fn a_node_that_cannot_confine_runs_only_what_its_owner_submits_there() {
    let lab = Lab::new();
    let a = lab.found("a", "--cores 0");
    let b = lab.node("b").through(&["setpriv", "--bounding-set", "-sys_admin"]).wary();
    let b = b.joined(&a.sord("invite").text()).started("");
    a.await_neighbours(1);
    assert!(b.sord("status --json").json()["unconfined"].is_string());
    a.sord("run --deadline 1m -- true").says(125, "runs only its owner's jobs");
    b.sord("run -- true").says(0, "");
}
