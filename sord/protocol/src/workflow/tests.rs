use std::{collections::BTreeSet, sync::Arc};

use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

use sord_profiles::Confidence;

use super::*;
use crate::{JobSpec, User};

/// For each task, those that it follows.
fn edges() -> impl Strategy<Value = Vec<Vec<u32>>> {
    (1..12_u32).prop_flat_map(|tasks| vec(vec(0..tasks, 0..3), tasks as usize))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_graph_has_an_order_or_a_cycle(after in edges()) {
        match order(after.len(), |task| &after[task as usize]) {
            Ok(order) => {
                let place = |task: u32| order.iter().position(|it| *it == task).unwrap();
                for (task, earlier) in (0..).zip(&after) {
                    prop_assert!(earlier.iter().all(|earlier| place(*earlier) < place(task)));
                }
            }
            Err(cycle) => {
                prop_assert!(cycle.len() > 1 && cycle.first() == cycle.last());
                prop_assert!(cycle.array_windows().all(|[a, b]| after[*a as usize].contains(b)));
            }
        }
    }

    #[test]
    fn a_task_is_ready_exactly_when_all_that_it_follows_have_succeeded(
        after in edges(),
        changes in vec((any::<u32>(), 0..4_usize), 0..60),
    ) {
        let graph = Arc::new(acyclic(after));
        let mut course = Course::new(Arc::new(Appraisal::new(graph.clone(), |_| unreachable!())));
        for (task, stage) in changes {
            let stages = [Stage::Waiting, Stage::Out, Stage::Succeeded, Stage::Failed];
            course.set_stage(task % graph.tasks().end, stages[stage]);
            let is_ready = |task: &u32| {
                let mut earlier = graph.step(*task).after.iter();
                course.stage(*task) == Stage::Waiting && earlier.all(|it| course.stage(*it) == Stage::Succeeded)
            };
            let ready: BTreeSet<u32> = course.ready(0).collect();
            prop_assert_eq!(ready, graph.tasks().filter(is_ready).collect());
        }
    }
}

/// Each task keeps only the edges to earlier ones.
fn acyclic(after: Vec<Vec<u32>>) -> Graph {
    let step = |(task, mut after): (u32, Vec<u32>)| {
        after.retain(|earlier| *earlier < task);
        Step {
            name: format!("t{task}").into(),
            after,
            command: vec!["true".into()],
            ..Step::default()
        }
    };
    let spec = JobSpec {
        name: None,
        user: User("ada".into()),
        needs: Default::default(),
        task: Default::default(),
        signature: None,
        baseline: None,
        confidence: Confidence::DEFAULT,
        retries: 0,
        lost_after: JobSpec::DEFAULT_LOST_AFTER,
        stakes: Default::default(),
    };
    let (terms, steps) =
        (vec![Terms { spec, deadline: None }], (0..).zip(after).map(step).collect());
    Graph::of([Instalment { terms, steps }]).unwrap()
}
