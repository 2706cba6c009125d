//! The process that a scheduler starts. It stands in for the agent on a machine of the cluster.

use std::{
    env, io,
    os::unix::net::UnixStream,
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::{Duration, Instant},
};

use sord_host::{Hardware, Root};
use sord_protocol::{Ending, Pace};

use super::{
    errand::pause,
    post::{Mark, Post, Posting, Receipt, Tray},
};
use crate::{Event, Folder, Instruction, Launched, Runner, frame};

/// The argument with which the `sord` binary calls [`deputise`].
pub const DEPUTY: &str = "deputy";
const HEARTBEAT: Duration = Duration::from_secs(10);

/// Runs the attempt in the current folder, unless that has been done or forbidden.
pub fn deputise() -> io::Result<()> {
    let folder = Folder(env::current_dir()?);
    let post = Post::of(&folder);
    if !post.mark(Mark::Claimed)? {
        return Ok(());
    }
    match launch(&folder, &post) {
        Ok(launched) => attend(launched, &post)?,
        Err(error) => folder.record_unless_ended(Ending::CannotStart(error.to_string()))?,
    }
    post.mark(Mark::Over).map(drop)
}

fn launch(folder: &Folder, post: &Post) -> io::Result<Launched> {
    let Posting { mut site, attempt, spec, may_expose } = post.posting()?;
    // The scheduler shows a job only the GPUs that it has given it.
    site.facts.gpus =
        if spec.needs.gpus > 0 { Hardware::detect(&Root::default())?.gpus } else { Vec::new() };
    let gpus: Vec<String> =
        site.facts.gpus.iter().take(spec.needs.gpus as usize).map(|gpu| gpu.uuid.clone()).collect();
    if gpus.len() < spec.needs.gpus as usize {
        return Err(io::Error::other(format!(
            "the cluster gave it {} of the {} GPUs that it asked for",
            gpus.len(),
            spec.needs.gpus
        )));
    }
    let runner = Runner::on_a_cluster(site, folder)?;
    if let Some(why) = runner.enforcement().unconfined.as_ref().filter(|_| !may_expose) {
        let why = format!("a machine of its cluster could not confine one: {why}");
        post.turn_down(&why)?;
        return Err(io::Error::other(why));
    }
    let launched =
        runner.launch(attempt, runner.staged(attempt, &spec), &spec, (&gpus, Pace::default()))?;
    if spec.task.stdin {
        let (supervisor, post) = (folder.connect()?, post.clone());
        thread::spawn(move || feed(&supervisor, &post));
    }
    Ok(launched)
}

/// Passes instructions one way and events the other, until the supervisor hangs up.
fn attend(Launched { mut child, mut connection, orders }: Launched, post: &Post) -> io::Result<()> {
    io::Write::write_all(&mut connection, &orders)?;
    let (events, (sender, hung_up)) = (connection.try_clone()?, mpsc::sync_channel::<()>(0));
    let (began, mut touched) = (Instant::now(), Instant::now());
    thread::scope(|scope| {
        scope.spawn(move || {
            while let Ok(bytes) = frame::read_bytes(&events) {
                let news = frame::from_cbor(&bytes)
                    .ok()
                    .filter(|event| !matches!(event, Event::Sample(_)));
                // Findings are in the record too, and an agent asks again for the rest.
                news.iter().for_each(|event| _ = post.send(Tray::Events, event));
            }
            drop(sender);
        });
        while hung_up.recv_timeout(pause(began.elapsed())) == Err(RecvTimeoutError::Timeout) {
            let instructions = match post.take(Tray::Instructions) {
                // Its folder is gone, so nobody wants it any more.
                Err(error) if error.kind() == io::ErrorKind::NotFound => {
                    vec![Instruction::Stop(Ending::Cancelled)]
                }
                taken => taken.unwrap_or_default(),
            };
            instructions.iter().for_each(|instruction| _ = frame::write(&connection, instruction));
            if touched.elapsed() >= HEARTBEAT && post.touch(Mark::Claimed).is_ok() {
                touched = Instant::now();
            }
        }
    });
    child.wait().map(drop)
}

/// It ends with the process.
fn feed(supervisor: &UnixStream, post: &Post) -> io::Result<()> {
    let mut fed = Instant::now();
    loop {
        for feed in post.take::<Instruction>(Tray::Feeds).unwrap_or_default() {
            let Instruction::Feed { offset, .. } = feed else { continue };
            frame::write(supervisor, &feed)?;
            let receipt: Receipt = (offset, matches!(frame::read(supervisor)?, Event::Fed(true)));
            post.send(Tray::Fed, &receipt)?;
            fed = Instant::now();
        }
        thread::sleep(pause(fed.elapsed()));
    }
}
