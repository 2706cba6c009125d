//! An attempt that runs on a cluster.

use std::sync::Arc;

use sord_profiles::Front;
use sord_protocol::{Ending, Input, JobSpec, Process, Report};
use sord_runner::{Coupler, Errand, Event, Instruction, News, Standing};

use super::{Attempt, ended, heard};
use crate::agent::beyond::present_front;
use crate::blocking::blocking;

impl Attempt {
    pub(super) async fn couple(
        &mut self,
        coupler: Arc<Coupler>,
        spec: Arc<JobSpec>,
        is_new: bool,
    ) -> Report {
        let (agent, id, job) = (self.agent.clone(), self.id, spec.clone());
        let may_expose = agent.node.inspect(move |node| node.may_expose(id)).await;
        let begin = move || match is_new {
            true => Errand::new(coupler, &agent.runner, (id, &job), may_expose).map(Some),
            false => Ok(Errand::adopt(coupler, &agent.runner, (id, &job))),
        };
        match blocking(begin).await {
            Ok(Some(errand)) => {
                let errand = self.follow_errand(errand).await;
                if let Some(why) = blocking(move || errand.why_turned_down()).await {
                    return self.hand_back(why).await;
                }
            }
            Ok(None) => return Report::NeverStarted,
            Err(error) => {
                return ended(Ending::Vanished(format!(
                    "it could not be given to the cluster: {error}"
                )));
            }
        }
        self.conclude(spec).await
    }

    /// The node stops taking such jobs first, or this one might come straight back.
    async fn hand_back(&self, why: String) -> Report {
        tracing::warn!(%why, "the cluster is given only its own user's jobs for now");
        if let Some(front) = present_front(&self.agent).await {
            self.agent.node.input(Input::Front(Front { unconfined: Some(why), ..front })).await;
        }
        ended(Ending::Vacated)
    }

    /// Gives it back once it is over.
    async fn follow_errand(&mut self, mut errand: Errand) -> Errand {
        let (agent, id) = (self.agent.clone(), self.id);
        let (mut rules, mut known) = (agent.rules.subscribe(), Standing::Unsent);
        let patterns =
            |rules: &sord_profiles::Rules| Instruction::Patterns(rules.patterns().into());
        let mut next =
            Some(&*rules.borrow_and_update()).filter(|it| !it.patterns().is_empty()).map(patterns);
        loop {
            let (standing, events, pause);
            (errand, News { standing, events, pause }) = blocking(move || {
                next.into_iter().for_each(|instruction| errand.tell(instruction));
                let news = errand.look();
                (errand, news)
            })
            .await;
            if standing == Standing::Over {
                return errand;
            }
            for (step, report) in
                [(Standing::Queued, Report::Forwarded), (Standing::Begun, Report::Begun)]
            {
                if known < step && step <= standing {
                    agent.node.input(Input::Report(id, report)).await;
                }
            }
            known = known.max(standing);
            for input in events.into_iter().filter_map(|event: Event| heard(&agent, id, event)) {
                agent.node.input(input).await;
            }
            next = tokio::select! {
                () = tokio::time::sleep(pause) => None,
                Ok(()) = rules.changed() => Some(patterns(&rules.borrow())),
                Some(order) = self.orders.recv() => match order {
                    Process::Stop(ending) => Some(Instruction::Stop(ending)),
                    Process::Halt(halted) => Some(Instruction::Halt(halted)),
                    _ => None,
                },
            };
        }
    }
}
