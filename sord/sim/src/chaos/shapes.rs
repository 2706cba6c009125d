//! Making a storm's jobs into workflows and MPI jobs.

use std::{sync::Arc, time::Duration};

use rand::{Rng, RngExt};
use sord_profiles::Bytes;
use sord_protocol::{Graph, Instalment, JobSpec, Needs, Step, Task, TaskRole, Terms};

use crate::world::World;

/// The places of a workflow's terms.
const PLAIN: usize = 0;

const RANKS: usize = 1;

pub(super) const SERVICE: usize = 2;

/// Makes a job stand for a graph whose tasks have its retries. The first may be a service.
pub(super) fn workflow(world: &mut World, whole: &mut JobSpec, rng: &mut impl Rng) -> Arc<Graph> {
    (whole.needs, whole.task) = Default::default();
    let needs = [
        Needs::default(),
        Needs { ranks: 3, ..Needs::default() },
        Needs { role: Some(TaskRole::Service), cores: Needs::SLIVER, ..Needs::default() },
    ];
    let terms =
        needs.map(|needs| Terms { spec: JobSpec { needs, ..whole.clone() }, deadline: None });
    let (mut steps, mut truths) = (Vec::new(), Vec::new());
    for task in 0..rng.random_range(2..9) {
        let runtime = Duration::from_millis(rng.random_range(1..30) * 100);
        let terms = match task {
            0 if rng.random_ratio(1, 3) => SERVICE,
            _ if rng.random_ratio(1, 8) => RANKS,
            _ => PLAIN,
        };
        steps.push(Step {
            name: format!("t{task}").into(),
            after: (0..task).filter(|_| task == 1 || rng.random_ratio(1, 3)).collect(),
            terms,
            outputs: Vec::from_iter((terms != SERVICE).then(|| "out".into())),
            runtime: Some(runtime),
            ..Step::default()
        });
        let lifetime = if terms == SERVICE { Duration::from_hours(24) } else { runtime };
        truths.push((lifetime, Bytes::mib(rng.random_range(0..50))));
    }
    let mut tasks = Instalment { terms: terms.into(), steps };
    world.script(&mut tasks, truths);
    Arc::new(Graph::of([tasks]).expect("each task follows only earlier ones"))
}

pub(super) fn give_ranks(spec: &mut JobSpec, rng: &mut impl Rng) {
    let estimate = spec.needs.estimate.take();
    spec.needs = Needs { ranks: rng.random_range(1..7), estimate, ..Needs::default() };
    spec.task = Task::default();
}
