//! Files in a state folder that a disk has damaged.

use std::{
    fs,
    path::{Path, PathBuf},
};

use rustix::process::Signal;

use crate::harness::{Lab, Node, eventually, noise, processes_with};

const DAMAGES: [fn(&mut Vec<u8>); 3] = [
    Vec::clear,
    |bytes| bytes.truncate(bytes.len() / 2),
    |bytes| bytes.iter_mut().take(4096).for_each(|byte| *byte = 0),
];

/// Gives what it held.
fn spoil(path: &Path, damage: fn(&mut Vec<u8>)) -> Vec<u8> {
    let whole = fs::read(path).unwrap();
    let mut bytes = whole.clone();
    damage(&mut bytes);
    fs::write(path, bytes).unwrap();
    whole
}

fn pool_folder(node: &Node) -> PathBuf {
    node.state.join("pools").join(node.status("pool"))
}

/// Its pool has only one user.
fn cached(node: &Node, content: &[u8]) -> PathBuf {
    let mut users = fs::read_dir(pool_folder(node).join("files")).unwrap();
    users.next().unwrap().unwrap().path().join(blake3::hash(content).to_string())
}

#[test]
fn a_damaged_state_file_is_named_and_brings_neither_a_new_identity_nor_a_second_run() {
    let lab = Lab::new();
    let mut a = lab.found("a", "");
    let (id, pool) = (a.status("node_id"), pool_folder(&a));
    for damage in DAMAGES {
        let job = a.sord("submit -- sleep 600.125").text();
        eventually("it runs", || processes_with("600.125") == 1);
        a.stop(Signal::TERM);

        for vital in [pool.join("identity"), pool.join("authority.key"), a.state.join("pool")] {
            let whole = spoil(&vital, damage);
            a.agent_command("").says(1, &format!("{} is damaged", vital.display()));
            fs::write(vital, whole).unwrap();
        }
        let stores = ["store.sqlite", "accounts.sqlite"].map(|name| pool.join(name));
        let caches = ["marks.json", "clock", "port"].map(|name| a.state.join(name));
        stores
            .iter()
            .chain(&caches)
            .filter(|path| path.exists())
            .for_each(|path| drop(spoil(path, damage)));
        a.start("");
        assert_eq!(a.status("node_id"), id);
        assert!(a.finding("store").contains("a damaged store was set aside"), "{}", a.log());
        a.sord("show").arg(&job).says(1, "you have no job");
        eventually("its process is ended", || processes_with("600.125") == 0);
        a.sord("run -- true").exits(0);
        eventually("the books work", || a.sord("usage").output().status.success());
    }
}

#[test]
fn a_store_that_has_lost_its_latest_writes_keeps_its_history_and_runs_nothing_again() {
    let lab = Lab::new();
    let mut a = lab.found("a", "--cores 1");
    let log = pool_folder(&a).join("store.sqlite-wal");
    let past = a.sord("run --json -- true").json()["id"].as_str().unwrap().to_owned();
    a.sord("drain").exits(0);
    let job = a.sord("submit -- true").text();
    let while_it_waited = fs::metadata(&log).unwrap().len();
    a.sord("undrain").exits(0);
    a.sord("wait").arg(&job).exits(0);
    a.stop(Signal::KILL);
    fs::File::options().write(true).open(log).unwrap().set_len(while_it_waited).unwrap();

    a.start("--cores 1");
    assert!(a.log().contains("it has lost its latest writes"));
    assert!(a.finding("store").contains("a damaged store was set aside"));
    a.sord("show").arg(&job).says(1, "you have no job");
    assert_eq!(a.job(&past)["state"], "succeeded");

    let next = a.sord("submit -- true").text();
    a.stop(Signal::KILL);
    a.start("--cores 1");
    assert_eq!(a.job(&next)["state"], "queued");
}

#[test]
fn a_damaged_copy_of_an_input_is_replaced() {
    let lab = Lab::new();
    let (a, b) = lab.pair("");
    lab.write("data", noise(100_000));
    let sum = a.sord("run -- cksum data").text();
    for damage in DAMAGES {
        for node in [&a, &b] {
            spoil(&cached(node, &noise(100_000)), damage);
        }
        assert_eq!(a.sord("run -- cksum data").text(), sum);
    }
}

#[test]
fn a_result_that_was_damaged_at_the_steward_is_named_and_costs_no_other_file() {
    let lab = Lab::new();
    let (member, worker) = lab.pair("");
    worker.sord("drain").exits(0);
    let mut laptop = lab.client(&member, "laptop");
    let job = laptop
        .sord("submit")
        .script("echo 1 >spoilt; echo 2 >gone; echo 3 >sound; echo end")
        .text();
    laptop.stop(Signal::KILL);
    worker.sord("undrain").exits(0);
    member.await_state(&job, "succeeded");
    spoil(&cached(&member, b"1\n"), DAMAGES[2]);
    spoil(&pool_folder(&member).join("results").join(&job).join("stdout"), DAMAGES[1]);
    fs::remove_file(cached(&member, b"2\n")).unwrap();

    laptop.start("");
    laptop.sord("wait").arg(&job).exits(0);
    assert_eq!(laptop.sord("logs").arg(&job).text(), "en??");
    for name in ["spoilt", "gone"] {
        laptop.sord("fetch").arg(&job).says(1, &format!("`{name}`: a disk has damaged it"));
        assert!(!lab.work(name).exists());
    }
    assert_eq!(lab.read("sound"), "3\n");
}
