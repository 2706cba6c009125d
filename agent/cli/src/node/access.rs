//! Letting nodes into the pool and users into the API, and putting them out again.

use std::time::Duration;

use anyhow::Result;
use clap::{Args, Subcommand};
use sord_daemon::schema::{
    ApiToken, InvitationRequest, Invited, RevocationRequest, Revoked, Status, TokenRequest,
};
use sord_profiles::parse_duration;
use sord_trust::Role;
use ureq::http::Method;

use crate::{
    client::{Client, document, escaped, persist},
    console::{Console, moment},
    exit::Exit,
    table::{Table, or_dash},
};

#[derive(Debug, Args)]
pub(crate) struct InviteFlags {
    /// A member runs jobs and submits, a client only submits, and an admin also invites and revokes
    #[arg(long, value_name = "member|client|admin", default_value = "member")]
    role: Role,
    /// How long machines can join with it. Those that did stay
    #[arg(long, value_name = "DURATION", default_value = "7d", value_parser = parse_duration)]
    expires: Duration,
    /// Whom a client's jobs belong to
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// Leave addresses out, so that the pool is found by mDNS or --peer
    #[arg(long)]
    no_addresses: bool,
}

#[derive(Debug, Args)]
pub(crate) struct RevokeFlags {
    /// A node's name or id, or an invitation's id or token
    #[arg(value_name = "NODE|INVITATION")]
    target: String,
    /// With an invitation, also put out the nodes that joined with it
    #[arg(long)]
    members: bool,
}

#[derive(Debug, Subcommand)]
pub(crate) enum TokenAction {
    /// Print a new token. It is shown only once
    Create {
        /// Whom its jobs belong to. Only an admin may name someone else
        #[arg(long, value_name = "NAME")]
        user: Option<String>,
        /// How long it works [default: until it is revoked]
        #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
        expires: Option<Duration>,
    },
    /// List your tokens
    List,
    /// End a token
    Revoke {
        /// Its id, or the token itself
        id: String,
    },
}

pub(crate) fn invite(client: &Client, flags: InviteFlags, console: Console) -> Result<Exit> {
    let InviteFlags { role, expires, user, no_addresses } = flags;
    let request = InvitationRequest { role, expires: expires.as_secs_f64(), user, no_addresses };
    // It is typed, or pasted, straight after the agent has been started.
    persist(Duration::from_secs(2), || client.get::<Status>("status"))?;
    let invited: Invited = client.post("invitations", &request)?;
    console.print(&invited, || invited.token.clone())?;
    console.note(format_args!(
        "on each machine, run `sord join TOKEN` and then `sord agent`. It is a secret, and works \
         until {} or `sord revoke {}`",
        moment(invited.expires_at as f64),
        invited.invitation
    ));
    Ok(Exit::DONE)
}

pub(crate) fn revoke(client: &Client, flags: RevokeFlags, console: Console) -> Result<Exit> {
    let RevokeFlags { target, members } = flags;
    let target =
        target.parse().map_or(target, |token: sord_trust::Token| token.invitation.id().to_string());
    let revoked: Revoked = client.post("revocations", &RevocationRequest { target, members })?;
    console.print(&revoked, || {
        let nodes = revoked.nodes.iter().map(|node| format!("Revoked {node}.\n"));
        let closed = revoked.invitations.iter().map(|id| format!("Closed {id} to new joins.\n"));
        nodes.chain(closed).collect()
    })
}

pub(crate) fn token(client: &Client, action: TokenAction, console: Console) -> Result<Exit> {
    match action {
        TokenAction::Create { user, expires } => {
            let request =
                TokenRequest { user, expires: expires.map(|it| it.as_secs_f64()), oversees: false };
            let made: ApiToken = client.post("tokens", &request)?;
            console.print(&made, || made.token.clone().unwrap_or_default())
        }
        TokenAction::List => {
            let tokens: Vec<ApiToken> = client.get("tokens")?;
            let rows = tokens.iter().map(|token| {
                let jobs = if token.oversees { "everyone's" } else { "own" };
                let expires = or_dash(token.expires_at.map(|at| moment(at as f64)));
                [token.id.clone(), token.user.clone(), jobs.into(), expires]
            });
            console.print(&tokens, || {
                Table::new(["TOKEN", "USER", "JOBS", "EXPIRES"], rows).to_string()
            })
        }
        TokenAction::Revoke { id } => {
            let path = format!("tokens/{}", escaped(&id));
            let ended: ApiToken = document(client.open(Method::DELETE, &path, ())?)?;
            console.print(&ended, || format!("Revoked token {}.", ended.id))
        }
    }
}
