//! Reading the accounts.

use std::ops::RangeInclusive;

use axum::{Json, http::StatusCode};
use serde::Deserialize;
use sord_accounting::{Filter, Findings, Kind, Moment};
use sord_trust::Role;
use utoipa::IntoParams;

use super::{
    caller::Caller,
    failure::{Failure, InQuery, Result},
    schema::{AuditFault, AuditReport, Checked, Records, Unchecked, UsageRow},
};
use crate::{
    accounts::{Answer, Question},
    bookkeeping::{Trouble, audit_pool, consult},
};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Selection {
    /// Seconds since 1970. The default is the beginning.
    since: Option<f64>,
    /// The first moment that is left out.
    until: Option<f64>,
    /// Only an admin on a member may name another user, or get everyone's by naming none.
    user: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Summing {
    /// `user`, which is the default, `node`, `app`, `day`, `week` or `month`.
    #[param(pattern = "^(user|node|app|day|week|month)$")]
    by: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Paging {
    /// One kind, or `ended` for `concluded`, `missed` and `lost`. The default is all.
    kind: Option<String>,
    /// The `next` of the page before.
    after: Option<String>,
}

/// Sum the pool's usage
#[utoipa::path(get, path = "/v1/usage", params(Selection, Summing), responses((status = 200, body = Vec<UsageRow>)))]
pub(super) async fn usage(
    caller: Caller,
    InQuery(selection): InQuery<Selection>,
    InQuery(summing): InQuery<Summing>,
) -> Result<Json<Vec<UsageRow>>> {
    let by = summing
        .by
        .as_deref()
        .unwrap_or("user")
        .parse()
        .map_err(|why| Failure::invalid(format_args!("by: {why}")))?;
    match consult(&caller.agent, &Question::Report(selection.filter(&caller)?, by)).await? {
        Answer::Report(rows) => Ok(Json(rows.into_iter().map(UsageRow::new).collect())),
        _ => Err(Trouble::Beside.into()),
    }
}

/// List the pool's records, a page at a time
#[utoipa::path(get, path = "/v1/records", params(Selection, Paging), responses((status = 200, body = Records)))]
pub(super) async fn records(
    caller: Caller,
    InQuery(selection): InQuery<Selection>,
    InQuery(paging): InQuery<Paging>,
) -> Result<Json<Records>> {
    let after = paging.after.map(|after| after.parse()).transpose();
    let after = after.map_err(|why| Failure::invalid(format_args!("after: {why}")))?;
    let question =
        Question::List(selection.filter(&caller)?, kinds(paging.kind.as_deref())?, after);
    match consult(&caller.agent, &question).await? {
        Answer::List(page) => Ok(Json(Records {
            records: page.records.into_iter().map(Into::into).collect(),
            next: page.next.map(|next| next.to_string()),
        })),
        _ => Err(Trouble::Beside.into()),
    }
}

/// Verify every chain and signature
///
/// It checks each node's ledger and each aggregator's books. A client checks only its own ledger.
#[utoipa::path(post, path = "/v1/audit", responses((status = 200, body = AuditReport)))]
pub(super) async fn audit(caller: Caller) -> Result<Json<AuditReport>> {
    caller.must_be_admin()?;
    let agent = caller.agent;
    let mut nodes = agent.census().await;
    nodes.retain(|node| agent.certificate.standing().role != Role::Client || node.id == agent.id());
    let Findings { checked, unchecked, faults } = audit_pool(&agent, nodes).await;
    Ok(Json(AuditReport {
        ok: faults.is_empty(),
        checked: checked.into_iter().map(|(store, records)| Checked { store, records }).collect(),
        unchecked: unchecked.into_iter().map(|(store, why)| Unchecked { store, why }).collect(),
        faults: faults.into_iter().map(AuditFault::new).collect(),
    }))
}

impl Selection {
    fn filter(self, caller: &Caller) -> Result<Filter> {
        let moment = |seconds: f64| (seconds * 1000.0).round() as Moment;
        let own = caller.accountable();
        if own.is_some() && self.user.is_some() && own != self.user {
            return Err(Failure::forbidden(
                "only an admin on a member may see another user's usage",
            ));
        } else if self.user.as_ref().is_some_and(|user| user.contains('\0')) {
            return Err(Failure::invalid("a user's name holds no NUL"));
        } else if [self.since, self.until].into_iter().flatten().any(f64::is_nan) {
            return Err(Failure::invalid("since and until are seconds since 1970"));
        } else if self.since.zip(self.until).is_some_and(|(since, until)| since > until) {
            return Err(Failure::invalid("since is later than until; swap them"));
        }
        Ok(Filter {
            since: self.since.map_or(0, moment),
            until: self.until.map_or(Moment::MAX, moment),
            user: own.or(self.user),
        })
    }
}

fn kinds(name: Option<&str>) -> Result<RangeInclusive<Kind>> {
    match name {
        None => Ok(Kind::Admitted..=Kind::Lost),
        Some("ended") => Ok(Kind::Concluded..=Kind::Lost),
        Some(name) => {
            let kind = serde_json::from_value(name.into())
                .map_err(|error| Failure::invalid(format_args!("kind: {error}")))?;
            Ok(kind..=kind)
        }
    }
}

impl From<Trouble> for Failure {
    fn from(trouble: Trouble) -> Self {
        Self::new(StatusCode::BAD_GATEWAY, trouble)
    }
}
