//! Holding back whatever needs a broker's quote, until the advice for it has come.

use sord_profiles::Confidence;
use sord_trust::{NodeId, Standing};

use super::Parts;
use crate::{
    Advice, Ask, ConsultationId, Message, Provider, User,
    broker::{Broker, Consultation, Held},
    message::{Inquiry, Question, ToContractor},
    outbox::Context,
    query::Local,
};

impl Parts {
    /// Deals with `held` now, or else once there is advice on it.
    pub(super) fn consult_first(&mut self, cx: &mut Context<'_>, held: Held) {
        let asked = self.providers.broker.as_ref().and_then(|_| self.asked(cx.me, &held));
        let question =
            asked.as_ref().and_then(|(keeper, ask)| self.providers.question(cx.now, *keeper, ask));
        let unheld = match (asked.zip(question), &mut self.providers.broker) {
            (Some((asked, question)), Some(broker)) => {
                broker.consultations.begin(cx, asked, question, held)
            }
            _ => Some(held),
        };
        unheld.into_iter().for_each(|held| self.release(cx, held));
    }

    pub(super) fn advised(&mut self, cx: &mut Context<'_>, id: ConsultationId, advice: Advice) {
        let Some(broker) = &mut self.providers.broker else { return };
        let Some(mut consultation) = broker.consultations.take(id) else { return };
        let Consultation { keeper, ask, held, .. } = &mut consultation;
        if broker.is_premature(cx.now, ask, &advice) {
            return broker.consultations.park(id, consultation);
        }
        broker.consultations.in_hand = Some(advice.clone());
        // As on a machine, a batch is taken on any odds if not on those that it asks.
        if held.iter().any(is_a_batch)
            && ask.confidence > Confidence::ANY
            && broker.quote(cx.now, *keeper, ask).is_err()
        {
            broker.consultations.in_hand = None;
            ask.confidence = Confidence::ANY;
            return self.ask_again(cx, consultation);
        }
        self.conclude(cx, consultation, advice);
    }

    /// Asks for the advice that lines and parked questions lack, and gives up on any that is overdue.
    /// Says whether that has left anything to be seen to.
    pub(super) fn tend_consultations(&mut self, cx: &mut Context<'_>) -> bool {
        let Some(broker) = &mut self.providers.broker else { return false };
        if let Some(overdue) = broker.consultations.take_overdue(cx.now) {
            self.conclude(
                cx,
                overdue,
                Advice::unavailable("got no answer in time from those it asked"),
            );
            return true;
        }
        let stirred = broker.consultations.take_stirred();
        if !stirred.is_empty() {
            stirred.into_iter().for_each(|parked| self.ask_again(cx, parked));
            return true;
        }
        for (keeper, ask) in self.contractor.waitlist.asks() {
            if self.providers.broker.as_ref().is_some_and(|it| it.consultations.lacks(keeper, ask))
                && let Some(question) = self.providers.question(cx.now, keeper, ask)
                && let Some(broker) = &mut self.providers.broker
            {
                broker.consultations.begin(cx, (keeper, ask.clone()), question, Held::Line);
            }
        }
        false
    }

    fn ask_again(&mut self, cx: &mut Context<'_>, consultation: Consultation) {
        match self
            .providers
            .question(cx.now, consultation.keeper, &consultation.ask)
            .zip(self.providers.broker.as_mut())
        {
            Some((question, broker)) => broker.consultations.send(cx, consultation, question),
            None => consultation.held.into_iter().for_each(|held| self.release(cx, held)),
        }
    }

    fn conclude(&mut self, cx: &mut Context<'_>, consultation: Consultation, advice: Advice) {
        let Consultation { keeper, ask, held, .. } = consultation;
        if let Some(broker) = &mut self.providers.broker {
            broker.consultations.in_hand = Some(advice.clone());
            broker.consultations.remember(cx.now, keeper, ask, advice);
            broker.notice_advice();
        }
        let is_award =
            held.iter().any(|held| matches!(held, Held::Message(_, Message::Contractor(_))));
        held.into_iter().for_each(|held| self.release(cx, held));
        if let Some(Broker { consultations, .. }) = self.providers.broker.as_deref_mut() {
            consultations.in_hand = None;
            // Whether or not it was taken, room must not be offered again on what was known before.
            if is_award {
                consultations.forget();
            }
        }
    }

    fn release(&mut self, cx: &mut Context<'_>, held: Held) {
        match held {
            Held::Message(from, message) => self.receive(cx, &from, message),
            Held::Canvass(asker, ask, reach) => {
                self.queries.canvass(cx, local!(self), asker, ask, reach)
            }
            Held::Line => {}
        }
    }

    /// The quote that it will need, and for which keeper.
    fn asked(&self, me: NodeId, held: &Held) -> Option<(NodeId, Ask)> {
        let (from, message): (&Standing, _) = match held {
            Held::Message(from, message) => (from, message),
            Held::Canvass(_, ask, _) => return Some((me, ask.clone())),
            Held::Line => return None,
        };
        match message {
            Message::Query(Inquiry::Quote { ask, .. }) => Some((from.node, Ask::clone(ask))),
            Message::Query(Inquiry::Sweep { sweep, question })
                if let Question::Quote(ask) = &**question =>
            {
                (!self.queries.has_joined(*sweep)).then(|| (sweep.origin, Ask::clone(ask)))
            }
            Message::Contractor(ToContractor::Award(order)) => {
                let mut ask = order.ask();
                (ask.user, ask.needs.tasks) = (from.user.clone().map_or(ask.user, User), 0);
                Some((from.node, ask))
            }
            _ => None,
        }
    }
}

fn is_a_batch(held: &Held) -> bool {
    matches!(held, Held::Message(_, Message::Contractor(ToContractor::Award(order))) if order.spec.task.batch().is_some())
}
