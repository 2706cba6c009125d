//! Letting nodes into the pool and users into the API, and putting them out again.

use axum::{Json, http::StatusCode};
use data_encoding::HEXLOWER;
use sord_protocol::Sighting;
use sord_trust::{InvitationId, NodeId, Revocation, Role};

use super::{
    caller::{Caller, Rights, token_key},
    failure::{Document, Failure, InPath, Result},
    pool::{is_called, the_one},
    schema::{ApiToken, InvitationRequest, Invited, RevocationRequest, Revoked, TokenRequest},
    submission::duration,
};
use crate::{
    blocking::blocking,
    clock::unix_now,
    net::Route,
    random::{new_key, random},
    store::Shelf,
};

/// Invite a node
#[utoipa::path(post, path = "/v1/invitations", request_body = InvitationRequest, responses((status = 201, body = Invited)))]
pub(super) async fn invite(
    caller: Caller,
    Document(request): Document<InvitationRequest>,
) -> Result<(StatusCode, Json<Invited>)> {
    must_speak_for_the_pool(&caller)?;
    if request.user.is_some() && request.role != Role::Client {
        return Err(Failure::invalid(
            "only a client's invitation names a user: members vouch for their own",
        ));
    }
    let user = request.user.map(checked_name).transpose()?;
    let lifetime = duration("expires", Some(request.expires))?.unwrap_or_default();
    let expires_at = (unix_now() + lifetime).as_secs();
    let agent = caller.agent;
    let addresses = match request.no_addresses {
        true => Vec::new(),
        false => {
            // With two neighbours' addresses, the token works while this node is off.
            let others = agent.node.inspect(|node| {
                let members = node
                    .neighbours()
                    .into_iter()
                    .filter(|n| n.card.role != Role::Client && !n.suspect);
                members
                    .filter_map(|n| Route::decode(node.addresses_of(n.id).first()?)?.direct())
                    .take(2)
                    .collect::<Vec<_>>()
            });
            let others = others.await;
            agent.gate.state().addresses.iter().copied().chain(others).collect()
        }
    };
    let token = agent.gate.signatory(&agent.certificate).invite(
        new_key(),
        request.role,
        user,
        expires_at,
        addresses,
    );
    let invitation = token.invitation.id().to_string();
    tracing::info!(invitation, role = %request.role, "made an invitation");
    Ok((StatusCode::CREATED, Json(Invited { token: token.reveal(), invitation, expires_at })))
}

/// Revoke a node or an invitation, for good
///
/// Revoking a node also closes its invitation to new joins.
#[utoipa::path(post, path = "/v1/revocations", request_body = RevocationRequest, responses((status = 200, body = Revoked)))]
pub(super) async fn revoke(
    caller: Caller,
    Document(request): Document<RevocationRequest>,
) -> Result<Json<Revoked>> {
    must_speak_for_the_pool(&caller)?;
    let agent = caller.agent;
    let known = agent.census().await;
    let mut revocation = revocation_of(&request, &known)?;
    if revocation.nodes.contains(&agent.certificate.standing().node) {
        return Err(Failure::conflict("a node cannot revoke itself; do it from another admin's"));
    }
    revocation.spare(known.iter().map(|sighting| &sighting.lineage));
    let name = |id: &NodeId| {
        known.iter().find(|s| s.id == *id).map_or(id.to_string(), |s| s.name.to_string())
    };
    let revoked = Revoked {
        nodes: revocation.nodes.iter().map(name).collect(),
        invitations: revocation.invitations.iter().map(ToString::to_string).collect(),
    };
    let notice = agent.gate.signatory(&agent.certificate).decree(revocation);
    agent.gate.learn(std::slice::from_ref(&notice));
    blocking(move || agent.store.put_notice(&notice)).await?;
    Ok(Json(revoked))
}

/// Make a bearer token for the API over TCP
#[utoipa::path(post, path = "/v1/tokens", request_body = TokenRequest, responses((status = 201, body = ApiToken)))]
pub(super) async fn create_token(
    caller: Caller,
    Document(request): Document<TokenRequest>,
) -> Result<(StatusCode, Json<ApiToken>)> {
    if caller.by_token {
        return Err(Failure::forbidden(
            "a token cannot make another, or revoking it would end nothing",
        ));
    }
    let user = request.user.map_or(Ok(caller.user.0.clone()), checked_name)?;
    if user != caller.user.0 || request.oversees {
        caller.must_be_admin()?;
    }
    let token = format!("sordapi1{}", HEXLOWER.encode(&random::<24>()));
    let key = token_key(&token);
    let expires_at = duration("expires", request.expires)?
        .map(|it| (unix_now() + it).as_secs_f64().ceil() as u64);
    let stored = ApiToken {
        id: key[..12].to_owned(),
        user,
        expires_at,
        oversees: request.oversees,
        token: None,
    };
    let made = ApiToken { token: Some(token), ..stored.clone() };
    let store = caller.agent.store.clone();
    blocking(move || {
        let all = store.all::<(String, ApiToken)>(Shelf::Tokens)?;
        for (expired, _) in all.iter().filter(|(_, token)| token.has_expired()) {
            store.put(Shelf::Tokens, expired, None::<&()>)?;
        }
        store.put(Shelf::Tokens, &key, Some(&(&key, stored)))
    })
    .await?;
    Ok((StatusCode::CREATED, Json(made)))
}

/// List the caller's tokens
#[utoipa::path(get, path = "/v1/tokens", responses((status = 200, body = Vec<ApiToken>)))]
pub(super) async fn list_tokens(caller: Caller) -> Result<Json<Vec<ApiToken>>> {
    Ok(Json(tokens(&caller).await?.into_iter().map(|(_, token)| token).collect()))
}

/// Revoke a token
#[utoipa::path(delete, path = "/v1/tokens/{id}", params(("id" = String, Path)), responses((status = 200, body = ApiToken)))]
pub(super) async fn revoke_token(
    caller: Caller,
    InPath(id): InPath<String>,
) -> Result<Json<ApiToken>> {
    let found = tokens(&caller)
        .await?
        .into_iter()
        .find(|(key, token)| token.id == id || *key == token_key(&id));
    let (key, token) = found.ok_or_else(|| {
        Failure::not_found("you have no such token; `sord token list` lists them")
    })?;
    blocking(move || caller.agent.store.put(Shelf::Tokens, &key, None::<&()>)).await?;
    Ok(Json(token))
}

async fn tokens(caller: &Caller) -> Result<Vec<(String, ApiToken)>> {
    let store = caller.agent.store.clone();
    let mut tokens = blocking(move || store.all::<(String, ApiToken)>(Shelf::Tokens)).await?;
    tokens.retain(|(_, token)| {
        !token.has_expired() && (caller.rights == Rights::Admin || token.user == caller.user.0)
    });
    Ok(tokens)
}

fn revocation_of(request: &RevocationRequest, known: &[Sighting]) -> Result<Revocation> {
    let target = request.target.trim();
    let mut revocation = Revocation::default();
    if let Ok(invitation) = target.parse::<InvitationId>() {
        revocation.invitations.insert(invitation);
        let members =
            known.iter().filter(|node| request.members && node.lineage.invitation == invitation);
        revocation.nodes.extend(members.map(|node| node.id));
        return Ok(revocation);
    }
    let is_meant = |node: &&Sighting| is_called(target, node.name.as_str(), &node.id.to_string());
    match (known.iter().filter(is_meant).collect::<Vec<_>>(), target.parse::<NodeId>()) {
        (found, Ok(id)) if found.is_empty() => _ = revocation.nodes.insert(id),
        (found, _) => {
            let node = the_one(found, target)?;
            revocation.nodes.insert(node.id);
            revocation.invitations.insert(node.lineage.invitation);
        }
    }
    Ok(revocation)
}

pub(super) fn must_speak_for_the_pool(caller: &Caller) -> Result<()> {
    caller.must_be_admin()?;
    let agent = &caller.agent;
    agent.gate.is_admin(&agent.certificate).then_some(()).ok_or_else(|| {
        let role = agent.certificate.standing().role;
        Failure::forbidden(format_args!(
            "this node is a {role}; only the founder and admins may do this"
        ))
    })
}

pub(super) fn checked_name(name: String) -> Result<String> {
    let fits = (1..=64).contains(&name.len())
        && !name.contains(|c: char| c.is_control() || c.is_whitespace());
    fits.then_some(name)
        .ok_or_else(|| Failure::invalid("a user's name is 1 to 64 bytes, with no spaces"))
}
