//! Machines that are limited, stalled or overworked.

use std::{
    ffi::CString,
    fs::{self, File},
    os::fd::AsRawFd,
    thread,
    time::Duration,
};

use rustix::{
    mount::{MountFlags, UnmountFlags, mount, unmount},
    process::Signal,
};
use serde_json::json;

use crate::harness::{Api, Lab, eventually, number, on_core};

#[test]
fn a_node_offers_the_least_that_binds_it_and_says_which_that_is() {
    let lab = Lab::new();
    let a = on_core(0, || lab.found("a", "--cores 64 --memory 1GiB"));
    let facts = &a.sord("profile --json").json()["facts"];
    assert_eq!(facts["cores"], json!({ "offered": 1.0, "limited_by": "affinity or cpuset" }));
    assert_eq!(facts["memory"]["limited_by"], "--memory");
}

#[test]
fn a_job_for_which_no_node_has_the_memory_is_told_the_most_that_there_is() {
    let lab = Lab::new();
    let a = lab.found("a", "--memory 512MiB");
    let _b = lab.join(&a, "b", "--memory 998MiB");
    a.await_neighbours(1);
    a.sord("run --memory 1GiB -- true").says(125, "The most memory that a node offers is 998 MiB");
}

#[test]
fn file_cache_is_not_a_jobs_memory() {
    let lab = Lab::new();
    let a = lab.found("a", "");
    let script = "truncate -s 1G big; dd if=big of=/dev/null bs=20M status=none; sleep 0.3; rm big";
    for limit in ["--memory 100MiB", "", ""] {
        let job = a.sord(&format!("run --json {limit}")).script(script).json();
        assert!(number(&job, "peak_memory") < 30e6 && job["alerts"] == json!([]), "{job}");
    }
    assert!(number(&a.sord("apps --json").json()["apps"][0], "peak_memory") < 30e6);
}

#[test]
fn a_quiet_job_outlasts_the_thread_that_started_it() {
    let lab = Lab::new();
    let a = lab.found("a", "");
    // An idle thread of the agent's is retired after ten seconds.
    a.sord("run -- sleep 15").exits(0);
}

#[test]
fn a_node_whose_agent_or_disk_stalls_is_not_buried_and_its_job_goes_on() {
    let lab = Lab::new();
    let (a, b) = lab.pair("");
    let mut run = a.sord("run --lost-after 30s").script("echo ready; read word").spawn();
    assert_eq!(run.read_line(), "ready");
    let kind = || a.sord("status --json").json()["links"][0]["kind"].clone();

    b.signal(Signal::STOP);
    eventually("it is suspected", || kind() == "suspect");
    b.signal(Signal::CONT);
    eventually("it is cleared", || kind() == "near");

    let store = b.state.join("pools").join(b.status("pool")).join("store.sqlite");
    let lock = rusqlite::Connection::open(store).unwrap();
    lock.execute_batch("BEGIN EXCLUSIVE").unwrap();
    b.sord("undrain").exits(0);
    for _ in 0..20 {
        thread::sleep(Duration::from_millis(500));
        assert!(kind() == "near" && a.sord("jobs --json").json()[0]["state"] == "running");
    }
    drop(lock);
    run.write_line("end");
    assert_eq!(run.finish().status.code(), Some(0));
}

#[test]
fn a_node_that_is_killed_twenty_times_over_is_heard_each_time_and_leaves_no_ghost() {
    let lab = Lab::new();
    let (a, mut b) = lab.pair("");
    for _ in 0..20 {
        b.stop(Signal::KILL);
        b.start("");
        a.await_pool(&["a", "b"]);
        b.await_pool(&["a", "b"]);
    }
    let newcomer = lab.join(&a, "c", "");
    assert_eq!(newcomer.sord("nodes --json").json().as_array().unwrap().len(), 3);
    assert!(a.finding("identity").starts_with("ok"));
}

#[test]
#[ignore = "needs root and /dev/fuse, to mount a file system that hangs"]
fn a_mount_that_hangs_holds_up_no_bid_heartbeat_or_scrape_and_no_threads_pile_up() {
    let lab = Lab::new();
    let (a, b) = lab.pair("--http 127.0.0.1:0");
    let api = Api::of(&b);
    let threads = || fs::read_dir(format!("/proc/{}/task", b.pid())).unwrap().count();
    // Nothing ever reads this, so whatever touches the mount waits until it is closed.
    let server = File::options().read(true).write(true).open("/dev/fuse").unwrap();
    let options = format!("fd={},rootmode=40000,user_id=0,group_id=0", server.as_raw_fd());
    mount("hung", &b.state, "fuse", MountFlags::empty(), &*CString::new(options).unwrap()).unwrap();

    let observed = thread::scope(|scope| {
        let observe = scope.spawn(|| {
            let scrapes = [(); 40].map(|()| scope.spawn(|| api.get("/metrics")));
            let scraped = scrapes.map(|scrape| scrape.join().unwrap());
            thread::sleep(Duration::from_secs(8));
            (scraped, threads(), a.sord("bid --json").json(), a.sord("status --json").json())
        });
        observe.join()
    });
    drop(server);
    unmount(&b.state, UnmountFlags::DETACH).unwrap();
    let (scraped, threads, bids, status) = observed.unwrap();
    assert!(
        scraped.iter().all(|text| text.contains("sord_neighbours")) && threads < 12,
        "{threads}"
    );
    assert!(bids["bids"][0]["node"] == "b" && status["neighbours"] == 1);
}
