//! Start times, reservations, windows and caps on bandwidth.

use jiff::{Timestamp, ToSpan};
use rustix::process::Signal;

use crate::harness::{Lab, noise, number};

#[test]
fn a_reservation_outlives_restarts_pauses_a_filler_and_runs_its_owners_job() {
    let lab = Lab::new();
    let (mut a, mut b) = lab.pair("--cores 1");
    let booking = a.sord("reserve --start 8s --for 10m --memory 64MiB").text();
    let inside = a.sord("submit --booking").arg(&booking).script("sleep 1").text();
    let filler = a.sord("submit -- sleep 600").text();
    a.await_state(&filler, "running");
    for (node, flags) in [(&mut a, "--cores 0"), (&mut b, "--cores 1")] {
        node.stop(Signal::KILL);
        node.start(flags);
    }
    a.await_neighbours(1);
    a.sord("reserve --start 1m --for 1m").says(1, "COUNTER-OFFER");

    let job = a.sord("wait --json").arg(&inside).json();
    assert!(number(&job, "started_at") >= number(&a.job(&booking), "start_at") - 0.05, "{job}");
    a.await_state(&filler, "paused");
    a.sord("submit --cores 0.5 --memory 1GiB --booking")
        .arg(&booking)
        .script("true")
        .says(1, "the reservation's memory");
    a.sord("submit --booking").arg(&filler).script("true").says(2, "no reservation");

    a.sord("cancel").arg(&booking).exits(0);
    a.await_state(&filler, "running");
    a.sord("submit --booking").arg(&booking).script("true").says(1, "is over");
}

#[test]
fn a_job_starts_at_its_time() {
    let lab = Lab::new();
    let a = lab.found("a", "");
    let job = a.sord("run --json --start 2s -- true").json();
    assert!(number(&job, "started_at") >= number(&job, "submitted_at") + 1.5, "{job}");
    a.sord("run --start 1h --deadline 10m -- true").says(2, "not after the start");
}

#[test]
fn a_node_takes_work_only_for_its_windows() {
    let lab = Lab::new();
    let a = lab.found("a", "--cores 0");
    let [opens, closes] =
        [2, 4].map(|hours| (Timestamp::now() + hours.hours()).strftime("%H:%M").to_string());
    let night = lab.node("night").joined(&a.sord("invite").text()).through(&["env", "TZ=UTC"]);
    let _night = night.started(&format!("--window {opens}-{closes}"));
    a.await_neighbours(1);

    assert!(a.sord("bid").says(1, "").contains("is not on offer for another"));
    a.sord("bid --runtime 10m --deadline 1h").exits(1);
    let bid = &a.sord("bid --json --runtime 10m --deadline 5h").json()["bids"][0];
    assert!(number(bid, "finish_p50") > 7000.0, "{bid}");
    a.sord("reserve --start 150m --for 1h").exits(0);
    a.sord("reserve --start 230m --for 1h").says(1, "not on offer for all of that time");
}

#[test]
fn a_cap_on_bandwidth_holds_and_counts_in_the_bid() {
    let lab = Lab::new();
    let (a, _b) = lab.pair("--bandwidth 1MiB");
    lab.write("data", noise(3 << 20));
    let bid = &a.sord("bid --json --runtime 0.1s --deadline 1m -- cksum data").json()["bids"][0];
    let job = a.sord("run --json -- cksum data").json();

    assert!(number(bid, "finish_p50") > 3.0, "{bid}");
    assert!(number(&job, "ended_at") - number(&job, "submitted_at") > 2.5, "{job}");
}
