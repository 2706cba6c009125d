//! What a node has promised, beside what its processors have really been doing.

use std::{
    collections::VecDeque,
    io,
    sync::{Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use serde::{Deserialize, Serialize};
use sord_profiles::Cores;
use sord_protocol::Timeline;
use sord_trust::NodeId;

use crate::{
    agent::Agent,
    net::{Opening, framing, framing::Channel},
};

const REMEMBERED: Duration = Duration::from_secs(300);
const PATIENCE: Duration = Duration::from_secs(4);

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Outlook {
    pub(crate) timeline: Timeline,
    /// Oldest first.
    pub(crate) spots: Vec<Spot>,
}

/// The cores that were busy, so many seconds ago.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Spot {
    pub(crate) ago: f32,
    pub(crate) jobs: f32,
    pub(crate) outside: f32,
}

/// The latest readings: when, the processor time of all jobs so far, and the outside load.
#[derive(Debug, Default)]
pub(crate) struct SpotLoad(Mutex<VecDeque<(Instant, Duration, Cores)>>);

impl SpotLoad {
    pub(crate) fn note(&self, jobs: Duration, outside: Cores) {
        let mut readings = self.readings();
        while readings.pop_front_if(|(at, ..)| at.elapsed() > REMEMBERED).is_some() {}
        readings.push_back((Instant::now(), jobs, outside));
    }

    fn spots(&self) -> Vec<Spot> {
        let mut readings = self.readings();
        let pairs = readings.make_contiguous().array_windows();
        let spots = pairs.map(|[(before, earlier, _), (at, jobs, outside)]| Spot {
            ago: at.elapsed().as_secs_f32(),
            jobs: jobs.saturating_sub(*earlier).div_duration_f32(*at - *before),
            outside: outside.get() as f32,
        });
        spots.collect()
    }

    fn readings(&self) -> MutexGuard<'_, VecDeque<(Instant, Duration, Cores)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(crate) async fn fetch(agent: &Agent, node: NodeId) -> io::Result<Outlook> {
    let ask = async { framing::receive(&mut agent.reach(node, &Opening::Plan).await?).await };
    tokio::time::timeout(PATIENCE, ask).await?
}

pub(crate) async fn serve(agent: &Agent, viewer: NodeId, channel: &mut Channel) -> io::Result<()> {
    let clock = agent.clock;
    let timeline = agent.node.inspect(move |node| node.timeline(clock.now(), viewer)).await;
    let spots = agent.spot_load.as_ref().map_or_default(SpotLoad::spots);
    framing::send(channel, &Outlook { timeline, spots }).await
}
