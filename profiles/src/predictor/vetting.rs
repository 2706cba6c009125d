//! Keeping runs that misbehaved out of an application's profile.

use super::{Memo, MemoKey, Predictor};
use crate::{Baseline, Behaviour, End, Judgement, Run, Traits};

/// Whose conduct is kept, for each user.
pub(super) const MOST_APPLICATIONS: usize = 48;

impl Predictor {
    /// There is none until enough runs like the job have finished.
    pub fn baseline(&self, user: &str, job: &Traits) -> Option<Baseline> {
        self.users.get(user)?.conduct.get(&job.application?)?.baseline(job)
    }

    /// Takes in how a run behaved, and says whether it is fit to [`learn`](Self::learn) from.
    pub fn vet(&mut self, name: &str, run: &Run, behaviour: &Behaviour) -> bool {
        // A run that was cut short shows too little of what is normal.
        let finished = run.traits().application.filter(|_| run.measure.end == End::Finished);
        let Some(application) = finished else { return behaviour.judgement == Judgement::Normal };
        let known = &mut self.user(name).conduct;
        let conduct = known.entry(application).or_default();
        let is_normal = conduct.learn(run.traits(), behaviour);
        conduct.last_ended = run.ended;
        let memo = Memo::Conduct(name.into(), application, conduct.clone());

        let stalest = known.iter().min_by(|a, b| a.1.last_ended.total_cmp(&b.1.last_ended));
        let dropped = stalest.map(|(id, _)| *id).filter(|_| known.len() > MOST_APPLICATIONS);
        known.retain(|id, _| Some(*id) != dropped);
        self.changes.push_back(memo.stored());
        self.changes.extend(dropped.map(|id| (MemoKey::Conduct(name.into(), id), None)));
        is_normal
    }
}
