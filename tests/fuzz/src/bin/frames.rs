//! A member and a client send a node whatever they like. It must not panic, hang or spin.

#![no_main]

use std::{collections::VecDeque, sync::LazyLock, time::Duration};

use sord_fuzz::{Arrival, extremes, pool, seeds};
use sord_protocol::{
    Config, Ending, Input, Message, Node, Outbox, Output, Process, Report, Stored, Time, Tuning,
};

static CONFIGS: LazyLock<Vec<Config>> =
    LazyLock::new(|| pool().hosts.iter().map(|host| host.config(Tuning::default())).collect());

struct Driver {
    node: Node,
    now: Time,
    outbox: Outbox,
    /// The latest that the node has sent. They are random, so no input could guess one.
    serial: [u8; 8],
}

libfuzzer_sys::fuzz_target!(init: seeds::sow(seeds::frames()), |input: &[u8]| {
    let (now, mut outbox) = (Time::ZERO + Duration::from_secs(1_000_000), Outbox::default());
    let node = Node::new(now, CONFIGS[0].clone(), Stored::default(), &mut outbox);
    let mut driver = Driver { node, now, outbox, serial: [0; 8] };
    for peer in &CONFIGS[1..] {
        driver
            .handle(Input::Connected { standing: peer.certificate.standing(), addresses: vec![] });
    }
    for Arrival { from, pause, frame } in Arrival::all(input) {
        driver.wait(pause);
        let mut frame = frame.to_vec();
        if let Some(serial) = serial_in(&mut frame) {
            *serial = driver.serial;
        }
        if let Ok(message) = cbor4ii::serde::from_slice::<Message>(&frame) {
            let from = CONFIGS[from].certificate.standing().node;
            driver.handle(Input::Message { from, message });
        }
    }
    driver.wait(Duration::from_secs(10));
});

libfuzzer_sys::fuzz_mutator!(|bytes: &mut [u8], size: usize, most: usize, seed: u32| {
    let strained = seed.is_multiple_of(2).then(|| extremes::mutate(&bytes[..size], seed));
    match strained.flatten().filter(|input| input.len() <= most) {
        Some(input) => {
            bytes[..input.len()].copy_from_slice(&input);
            input.len()
        }
        None => libfuzzer_sys::fuzzer_mutate(bytes, size, most),
    }
});

impl Driver {
    fn wait(&mut self, pause: Duration) {
        let end = self.now + pause;
        while self.node.next_wake() <= end {
            self.now = self.now.max(self.node.next_wake());
            self.handle(Input::Wake);
        }
        self.now = end;
    }

    /// The disk and the files never fail, and a job runs until it is stopped.
    fn handle(&mut self, input: Input) {
        let mut inputs = VecDeque::from([input]);
        while let Some(input) = inputs.pop_front() {
            self.node.handle(self.now, input, &mut self.outbox);
            while let Some(output) = self.outbox.pop() {
                if let Output::Send { message, .. } = &output {
                    let frame = cbor4ii::serde::to_vec(Vec::new(), message);
                    let mut frame = frame.expect("whatever a node sends can be encoded");
                    self.serial = serial_in(&mut frame).map_or(self.serial, |serial| *serial);
                }
                inputs.extend(answer(output));
            }
        }
    }
}

fn serial_in(frame: &mut [u8]) -> Option<&mut [u8; 8]> {
    const KEY: &[u8] = b"serial\x1b";
    let key = frame.windows(KEY.len()).position(|bytes| bytes == KEY)?;
    frame[key + KEY.len()..].first_chunk_mut()
}

fn answer(output: Output) -> Option<Input> {
    Some(match output {
        Output::Store(seq, _) => Input::Durable(seq),
        Output::Collect { attempt, .. } => Input::Collected(attempt, Ok(())),
        Output::Fetch { job, from, .. } => Input::Fetched { job, from, whole: true },
        Output::Process(attempt, Process::Stage { .. }) => Input::Report(attempt, Report::Staged),
        Output::Process(attempt, Process::Stop(ending)) => Input::Report(attempt, ended(ending)),
        _ => return None,
    })
}

fn ended(ending: Ending) -> Report {
    Report::Ended { outcome: Box::new(ending.into()), ago: Duration::ZERO }
}
