//! One attempt on a cluster, as its agent follows it.
//!
//! A job is submitted again only once a listing has shown that the scheduler lacks it. Should it get
//! there twice all the same, only one deputy can claim it.

use std::{
    io,
    os::unix::fs::symlink,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use sord_profiles::Human;
use sord_protocol::{AttemptId, Ending, JobSpec};

use super::{
    Coupler, Listed, Shape, lock,
    post::{Mark, Post, Posting, Receipt, Tray},
};
use crate::{Event, Folder, Instruction, Runner};

const MOST_TRIES: u32 = 3;
/// A deputy that has not ended its job by then is ended by the scheduler.
const STOPPING: Duration = Duration::from_secs(20);

/// Its methods block.
#[derive(Debug)]
pub struct Errand {
    coupler: Arc<Coupler>,
    folder: Folder,
    post: Post,
    tag: String,
    shape: Shape,
    lost_after: Duration,
    /// Listings that were asked for before this say nothing of it.
    known_from: Instant,
    sending: Sending,
    /// When it was last known to be alive, and its deputy's last heartbeat.
    heard: (Instant, Option<SystemTime>),
    /// Whether the last listing had it as ended. Its files may be slower to tell.
    is_missed: bool,
    stopping: Option<(Instant, Ending)>,
    stirred: Instant,
}

#[derive(Debug, Clone, PartialEq)]
enum Sending {
    Due,
    /// So many tries have failed, the last for this reason, and may have reached the queue.
    InDoubt(u32, String),
    Done,
}

#[derive(Debug)]
pub struct News {
    pub standing: Standing,
    pub events: Vec<Event>,
    /// Until it is worth another look.
    pub pause: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    Unsent,
    Queued,
    Begun,
    /// The [`Runner`] can conclude it.
    Over,
}

impl Errand {
    /// For an attempt that is staged. Nothing is submitted before the first [`look`](Self::look).
    pub fn new(
        coupler: Arc<Coupler>,
        runner: &Runner,
        (attempt, spec): (AttemptId, &JobSpec),
        may_expose: bool,
    ) -> io::Result<Self> {
        let errand = Self::of(coupler, runner, (attempt, spec), Sending::Due);
        symlink(&errand.coupler.program, errand.folder.0.join("sord"))?;
        errand.post.create(&Posting {
            site: runner.site.clone(),
            attempt,
            spec: spec.clone(),
            may_expose,
        })?;
        Ok(errand)
    }

    /// One that an earlier agent began, unless it never got so far.
    pub fn adopt(
        coupler: Arc<Coupler>,
        runner: &Runner,
        job: (AttemptId, &JobSpec),
    ) -> Option<Self> {
        let mut errand = Self::of(coupler, runner, job, Sending::InDoubt(0, String::new()));
        if errand.post.marked(Mark::Sent).is_some() {
            errand.sending = Sending::Done;
        }
        errand.post.exists().then(|| errand.tell(Instruction::Watch))?;
        Some(errand)
    }

    fn of(
        coupler: Arc<Coupler>,
        runner: &Runner,
        (attempt, spec): (AttemptId, &JobSpec),
        sending: Sending,
    ) -> Self {
        let (folder, now) = (runner.folder(attempt), Instant::now());
        Self {
            tag: coupler.tag(attempt),
            coupler,
            post: Post::of(&folder),
            folder,
            shape: Shape::of_job(spec),
            lost_after: spec.lost_after,
            known_from: now,
            sending,
            heard: (now, None),
            is_missed: false,
            stopping: None,
            stirred: now,
        }
    }

    /// A stop that cannot be written is left to the scheduler.
    pub fn tell(&mut self, instruction: Instruction) {
        if let Instruction::Stop(ending) = &instruction {
            if self.stopping.is_some() {
                return;
            }
            self.stopping = Some((Instant::now(), ending.clone()));
            if self.post.mark(Mark::Claimed).unwrap_or(false) {
                self.give_up(ending.clone());
                return;
            }
        }
        let _ = self.post.send(Tray::Instructions, &instruction);
        self.stirred = Instant::now();
    }

    pub fn look(&mut self) -> News {
        let standing = self.advance();
        if standing == Standing::Over {
            self.coupler.stir();
        }
        News {
            standing,
            events: self.post.take(Tray::Events).unwrap_or_default(),
            pause: pause(self.stirred.elapsed()),
        }
    }

    /// For one that is over: why its machine could not confine it, if that is why it never ran.
    pub fn why_turned_down(&self) -> Option<String> {
        let why = self.post.why_turned_down()?;
        *lock(&self.coupler.unconfined) = Some((Instant::now(), why.clone()));
        Some(why)
    }

    fn advance(&mut self) -> Standing {
        if self.post.marked(Mark::Over).is_some() {
            return Standing::Over;
        }
        let heartbeat = self.post.marked(Mark::Claimed);
        if heartbeat != self.heard.1 {
            if self.heard.1.is_none() {
                self.stirred = Instant::now();
                self.coupler.stir();
            }
            (self.heard, self.sending) = ((Instant::now(), heartbeat), Sending::Done);
        }
        let ending = match (&self.sending, &self.stopping) {
            (_, Some((since, ending))) if since.elapsed() > STOPPING => Some(ending.clone()),
            (Sending::Due, _) => {
                self.submit(0);
                None
            }
            _ => self.check(),
        };
        match ending {
            Some(ending) => self.give_up(ending),
            None if heartbeat.is_some() => Standing::Begun,
            None if self.sending == Sending::Done => Standing::Queued,
            None => Standing::Unsent,
        }
    }

    fn submit(&mut self, failures: u32) {
        let submitted = {
            let _turn = lock(&self.coupler.submitting);
            self.coupler.scheduler.submit(
                &self.tag,
                &self.folder.0,
                self.coupler.fitted(self.shape),
            )
        };
        self.coupler.stir();
        self.known_from = Instant::now();
        match submitted {
            Ok(()) => self.note_sent(),
            Err(failure) => self.sending = Sending::InDoubt(failures + 1, failure.to_string()),
        }
    }

    /// Gives its ending if the scheduler has lost it, or has been silent for too long.
    fn check(&mut self) -> Option<Ending> {
        let kind = self.coupler.kind();
        let (at, listed) =
            self.coupler.look_up(&self.tag).filter(|(at, _)| *at > self.known_from)?;
        self.known_from = at;
        let state = match (listed, self.sending.clone()) {
            (Err(failure), _) if self.heard.0.elapsed() > self.lost_after => {
                return Some(Ending::Vanished(format!(
                    "nothing has been heard of it for {}, and {failure}",
                    Human(self.heard.0.elapsed())
                )));
            }
            (Err(_), _) => return None,
            (Ok(None), Sending::InDoubt(MOST_TRIES.., why)) => {
                return Some(Ending::CannotStart(why));
            }
            (Ok(None), Sending::InDoubt(failures, _)) => {
                self.submit(failures);
                return None;
            }
            (Ok(Some(Listed::Waiting)), _) if self.heard.1.is_some() => {
                format!("{kind} has evicted it")
            }
            (Ok(Some(Listed::Waiting | Listed::Running)), _) => {
                self.note_sent();
                (self.heard.0, self.is_missed) = (Instant::now(), false);
                return None;
            }
            (Ok(Some(Listed::Ended(state))), _) => format!("{kind} has it as {state}"),
            (Ok(None), _) => format!("{kind} no longer has it"),
        };
        self.note_sent();
        let hint = if self.heard.1.is_none() {
            ", and it never began; can the cluster's machines see the agent's state folder?"
        } else {
            ""
        };
        let ending =
            self.stopping.clone().map_or(Ending::Vanished(state + hint), |(_, ending)| ending);
        std::mem::replace(&mut self.is_missed, true).then_some(ending)
    }

    /// Without the mark, a restarted agent only looks before it concludes.
    fn note_sent(&mut self) {
        if std::mem::replace(&mut self.sending, Sending::Done) != Sending::Done {
            let _ = self.post.mark(Mark::Sent);
        }
    }

    /// Whatever the scheduler still has of it finds it claimed, or its folder gone.
    fn give_up(&mut self, ending: Ending) -> Standing {
        let _ = self.post.mark(Mark::Claimed);
        let _ = self.folder.record_unless_ended(ending).and_then(|()| self.post.mark(Mark::Over));
        let (coupler, tag) = (self.coupler.clone(), self.tag.clone());
        std::thread::spawn(move || {
            let _turn = lock(&coupler.submitting);
            coupler.scheduler.cancel(&tag).inspect(|()| coupler.stir())
        });
        Standing::Over
    }
}

impl Coupler {
    /// Leaves a feed for an attempt's deputy.
    pub fn feed(folder: &Folder, feed: &Instruction) -> io::Result<()> {
        Post::of(folder).send(Tray::Feeds, feed)
    }

    /// Whether the job still reads its input, once the feed at `offset` has been taken.
    pub fn receipt(folder: &Folder, offset: u64) -> Option<bool> {
        let receipts = Post::of(folder).take::<Receipt>(Tray::Fed).ok()?;
        receipts.into_iter().find_map(|(start, is_open)| (start == offset).then_some(is_open))
    }
}

/// Between looks at files in which nothing has changed for so long.
pub(super) fn pause(quiet: Duration) -> Duration {
    (quiet / 20).clamp(Duration::from_millis(20), Duration::from_millis(500))
}
