//! The plan as it is shown.

use std::time::Duration;

use super::rig::{Rig, ask};
use crate::{Commitment, plan::Lever};

#[test]
fn a_paused_job_is_shown_to_go_on_when_the_urgent_one_ends() {
    let mut rig = Rig::new(1, Lever::Pauses);
    rig.book(ask(100.0, None), 100.0).unwrap();
    rig.run_for(10.0);
    rig.book(ask(20.0, Some(60.0)), 20.0).unwrap();
    rig.run_for(5.0);

    let [urgent, filler] = &rig.machine.timeline(rig.now).spans[..] else { panic!("two spans") };
    let seconds = |time: Option<Duration>| time.unwrap().as_secs_f64();
    assert_eq!((urgent.commitment, filler.commitment), (Commitment::Promise, Commitment::Filler));
    assert_eq!((seconds(urgent.start), seconds(urgent.due).round()), (0.0, 55.0));
    let [first, second] = [urgent, filler].map(|span| seconds(span.finish.map(|it| it.p50)));
    assert!((12.0..18.0).contains(&first) && (95.0..115.0).contains(&second), "{first} {second}");
    assert!((seconds(filler.start) - first).abs() < 3.0, "{filler:?}");
}
