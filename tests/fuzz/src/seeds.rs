//! Sound inputs for each target to start from.

use std::{
    fs,
    net::{Ipv4Addr, Ipv6Addr},
    path::Path,
    time::Duration,
};

use sord_profiles::{Confidence, Estimate};
use sord_protocol::{Digest, JobSpec, Needs, Request, Task, User};
use sord_sim::world::Sent;
use sord_trust::{Role, SecretKey, Signatory};

use crate::{Arrival, pool};

const REQUIREMENTS: &str = "arch=x86_64 memory>=16GiB gpu.memory>40G cpu.feature=avx2 cores<=2.5 \
                            program=python3 library=libc.so.6 node!=lab-3 site=paris glibc>=2.31";
const JOB_FILE: &str = r#"command = ["fit", 3.10]
deadline = 2031-01-01T17:00:00Z
confidence = 0.9
runtime = "1h 30m"
time-limit = "1.5h"
cores = 0.5
memory = "4 GiB"
retries = 2
require = ["memory>=1G"]
input = ["a"]
[env]
MODE = "x"
"#;

/// Into the folder that the fuzzer is about to read.
pub fn sow(seeds: Vec<Vec<u8>>) {
    let folder = Path::new("corpus");
    fs::create_dir_all(folder).expect("the fuzzer runs in a folder of its own");
    for (number, seed) in seeds.iter().enumerate() {
        fs::write(folder.join(format!("seed-{number}")), seed).expect("the folder is writable");
    }
}

pub fn requirements() -> Vec<Vec<u8>> {
    REQUIREMENTS.split(' ').map(Vec::from).collect()
}

pub fn job_files() -> Vec<Vec<u8>> {
    let workflow = include_str!("../../../docs/examples/diamond/diamond.toml");
    let others = [JOB_FILE, workflow, "deadline = '17:00'", "deadline = '10m'"];
    JOB_FILE.lines().chain(others).map(Vec::from).collect()
}

/// What the first node hears as each node gets jobs: whole, and frame by frame.
pub fn frames() -> Vec<Vec<u8>> {
    let mut inputs = Vec::new();
    for (submitter, jobs) in [(0, 3), (1, 1), (1, 4), (2, 1), (2, 4)] {
        let mut world = pool();
        // The client must take the first node as its steward.
        world.request(1, Request::Drain(submitter == 2));
        world.run_for(Duration::from_secs(1));
        world.request(submitter, Request::Census);
        for job in 0..jobs {
            let runtime = Duration::from_secs(2);
            world.hand_in(submitter, spec(runtime), (job % 2 == 0).then_some(runtime * 9), runtime);
        }
        world.run_for(Duration::from_secs(4));
        let heard: Vec<&Sent> = world.network.log.iter().filter(|sent| sent.to == 0).collect();
        let frames = heard.iter().zip(heard.iter().take(1).chain(&heard)).map(|(sent, before)| {
            Arrival { from: sent.from, pause: sent.at.since(before.at), frame: &sent.bytes }.bytes()
        });
        let frames: Vec<Vec<u8>> = frames.collect();
        inputs.push(frames.concat());
        inputs.extend(frames);
    }
    inputs
}

fn spec(runtime: Duration) -> JobSpec {
    JobSpec {
        name: Some("fit".into()),
        user: User("guest".into()),
        needs: Needs { estimate: Some(Estimate::declared(runtime).into()), ..Needs::default() },
        task: Task { inputs: Some(Digest([0; 32])), ..Task::default() },
        signature: None,
        baseline: None,
        confidence: Confidence::DEFAULT,
        retries: 1,
        lost_after: runtime * 5,
        stakes: Default::default(),
    }
}

pub fn tokens() -> Vec<Vec<u8>> {
    let (authority, secret) = (SecretKey::from_seed([1; 32]), SecretKey::from_seed([2; 32]));
    let addresses = vec![(Ipv4Addr::LOCALHOST, 7673).into(), (Ipv6Addr::LOCALHOST, 7673).into()];
    let user = Some("guest".into());
    let token = Signatory::Authority(&authority).invite(secret, Role::Client, user, 1, addresses);
    let body = cbor4ii::serde::to_vec(Vec::new(), &token).expect("plain data encodes into memory");
    vec![token.reveal().into(), body]
}
