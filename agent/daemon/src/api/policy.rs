//! Reading and changing the pool's policy.

use axum::Json;
use sord_accounting::{Allowance, Cap, Charter, Period};
use sord_profiles::AlertKind;
use sord_trust::{NodeId, Role};

use super::{
    access::{checked_name, must_speak_for_the_pool},
    caller::Caller,
    failure::{Document, Failure, Result},
    pool::{is_called, the_one},
    schema::{ActionChange, Aggregator, AggregatorChange, Limit, LimitChange, Policy},
};
use crate::bookkeeping::amend;

/// Show the pool's policy
#[utoipa::path(get, path = "/v1/policy", operation_id = "show_policy", responses((status = 200, body = Policy)))]
pub(super) async fn show(caller: Caller) -> Result<Json<Policy>> {
    let (charter, own) = (charter(&caller)?, caller.accountable());
    let board = caller.agent.accounts.board.borrow();
    let aggregator = |node: &NodeId| {
        let post = board.posts().find(|post| post.signer() == node.0);
        Aggregator {
            node_id: node.to_string(),
            node: post.map(|post| post.name.to_string()),
            working: post.is_some_and(|post| post.is_open),
        }
    };
    let users = charter.users.keys().filter(|user| own.as_ref().is_none_or(|own| own == *user));
    Ok(Json(Policy {
        version: charter.version,
        aggregators: charter.aggregators.iter().map(aggregator).collect(),
        alerts: AlertKind::ALL.map(|kind| (kind, charter.rules.action(kind))).into(),
        everyone: charter.everyone.into(),
        users: users.map(|user| (user.clone(), charter.allowance(user).into())).collect(),
    }))
}

/// Set limits for one user, or for everyone
#[utoipa::path(post, path = "/v1/policy/limits", request_body = LimitChange, responses((status = 200, body = Policy)))]
pub(super) async fn limit(
    caller: Caller,
    Document(change): Document<LimitChange>,
) -> Result<Json<Policy>> {
    let user = change.user.clone().map(checked_name).transpose()?;
    change_charter(caller, |charter| {
        let Some(user) = user else {
            charter.everyone = change.applied_to(charter.everyone)?;
            return Ok(format!("gave everyone {}", Limit::from(charter.everyone)));
        };
        match change.applied_to(charter.users.remove(&user).unwrap_or_default())? {
            own if own == Allowance::default() => {}
            _ if charter.users.len() >= Charter::MOST_USERS => {
                return Err(Failure::conflict(format_args!(
                    "at most {} users can have limits of their own",
                    Charter::MOST_USERS
                )));
            }
            own => _ = charter.users.insert(user.clone(), own),
        }
        Ok(format!("gave {user} {}", Limit::from(charter.allowance(&user))))
    })
    .await
}

/// Allow a node to aggregate, or forbid it
#[utoipa::path(post, path = "/v1/policy/aggregators", request_body = AggregatorChange, responses((status = 200, body = Policy)))]
pub(super) async fn aggregator(
    caller: Caller,
    Document(change): Document<AggregatorChange>,
) -> Result<Json<Policy>> {
    must_speak_for_the_pool(&caller)?;
    let node = match change.allowed {
        true => member(&caller, &change.node).await?,
        false => listed(&caller, &change.node).await?,
    };
    change_charter(caller, |charter| {
        let aggregators = &mut charter.aggregators;
        let _ = if change.allowed { aggregators.insert(node) } else { aggregators.remove(&node) };
        match aggregators.len() {
            1..=Charter::MOST_AGGREGATORS => Ok(format!(
                "{} {node:.8} to aggregate",
                if change.allowed { "allowed" } else { "forbade" }
            )),
            _ => Err(Failure::conflict(format_args!(
                "a pool has from 1 to {} aggregators",
                Charter::MOST_AGGREGATORS
            ))),
        }
    })
    .await
}

/// Say what follows a job's alert
#[utoipa::path(post, path = "/v1/policy/alerts", request_body = ActionChange, responses((status = 200, body = Policy)))]
pub(super) async fn alerts(
    caller: Caller,
    Document(ActionChange { kinds, action }): Document<ActionChange>,
) -> Result<Json<Policy>> {
    let is_named = |kind: &AlertKind| kinds.is_empty() || kinds.contains(kind);
    let kinds: Vec<AlertKind> = AlertKind::ALL.into_iter().filter(is_named).collect();
    change_charter(caller, |charter| {
        kinds.iter().for_each(|kind| charter.rules.set_action(*kind, action));
        let names: Vec<&str> = kinds.iter().map(|kind| kind.name()).collect();
        Ok(format!("chose to {action} jobs for {}", names.join(", ")))
    })
    .await
}

/// Has the pool's charter edited and signed. `edit` says what it did, to follow the admin's name.
pub(super) async fn change_charter(
    caller: Caller,
    edit: impl FnOnce(&mut Charter) -> Result<String>,
) -> Result<Json<Policy>> {
    must_speak_for_the_pool(&caller)?;
    let agent = caller.agent.clone();
    let _one_at_a_time = agent.accounts.amending.lock().await;
    let mut charter = charter(&caller)?;
    let change = edit(&mut charter)?;
    amend(&agent, charter, caller.user.clone(), change).await.map_err(Failure::internal)?;
    show(caller).await
}

impl LimitChange {
    fn applied_to(&self, before: Allowance) -> Result<Allowance> {
        if self.core_hours.is_some_and(|hours| !(0.0..=1e12).contains(&hours)) {
            return Err(Failure::invalid("core-hours must be from 0 to a trillion"));
        } else if self.period.is_some() && self.core_hours.is_none() {
            return Err(Failure::invalid("a period goes with a number of core-hours"));
        }
        let before = if self.reset { Allowance::default() } else { before };
        let period =
            self.period.or(before.core_hours.and_then(Cap::limit).map(|(_, period)| period));
        let hours = self.core_hours.map(|hours| Cap::At((hours, period.unwrap_or(Period::Month))));
        Ok(Allowance {
            cores: self
                .cores
                .map(Cap::At)
                .or(self.unlimited_cores.then_some(Cap::Unlimited))
                .or(before.cores),
            core_hours: hours
                .or(self.unlimited_core_hours.then_some(Cap::Unlimited))
                .or(before.core_hours),
        })
    }
}

pub(super) fn charter(caller: &Caller) -> Result<Charter> {
    let known =
        caller.agent.accounts.board.borrow().charter().map(|charter| Charter::clone(charter));
    known.ok_or_else(|| {
        Failure::conflict("this node has yet to hear the pool's policy from another")
    })
}

async fn member(caller: &Caller, name: &str) -> Result<NodeId> {
    let mut nodes = caller.agent.census().await;
    nodes.retain(|node| is_called(name, node.name.as_str(), &node.id.to_string()));
    match the_one(nodes, name)? {
        client if client.role == Role::Client => {
            Err(Failure::conflict("a client cannot aggregate"))
        }
        member => Ok(member.id),
    }
}

/// An aggregator may be long gone, so it is sought in the policy too.
async fn listed(caller: &Caller, name: &str) -> Result<NodeId> {
    let Json(Policy { mut aggregators, .. }) = show(caller.clone()).await?;
    aggregators.retain(|listed| {
        is_called(name, listed.node.as_deref().unwrap_or_default(), &listed.node_id)
    });
    match aggregators.is_empty() {
        true => member(caller, name).await,
        false => the_one(aggregators, name)?.node_id.parse().map_err(Failure::internal),
    }
}
