//! `sord ui`.

use std::{
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    time::Duration,
};

use anyhow::{Context, Result};
use serde_json::json;
use sord_daemon::schema::{ApiToken, Status, TokenRequest};

use crate::{
    client::Client,
    console::{Console, moment},
    exit::Exit,
};

/// The token is in the fragment, which a browser sends to no server.
pub(crate) fn address(client: &Client, expires: Duration, console: Console) -> Result<Exit> {
    let Status { http, oversees, node, .. } = client.get("status")?;
    let http =
        http.context("this agent serves no dashboard, since it was started with --http off")?;
    let address = reachable(http.parse()?);
    let request = TokenRequest { user: None, expires: Some(expires.as_secs_f64()), oversees };
    let ApiToken { id, token, expires_at, .. } = client.post("tokens", &request)?;
    let url = format!("http://{address}/#token={}", token.unwrap_or_default());
    console
        .print(&json!({ "url": url, "token_id": id, "expires_at": expires_at }), || url.clone())?;
    console.note(format_args!(
        "it is a secret, and works until {} or `sord token revoke {id}`. From another machine, \
         first run `ssh -L {}:{address} {node}`",
        moment(expires_at.unwrap_or_default() as f64),
        address.port(),
    ));
    Ok(Exit::DONE)
}

fn reachable(listening: SocketAddr) -> SocketAddr {
    match listening {
        _ if !listening.ip().is_unspecified() => listening,
        SocketAddr::V4(_) => (Ipv4Addr::LOCALHOST, listening.port()).into(),
        SocketAddr::V6(_) => (Ipv6Addr::LOCALHOST, listening.port()).into(),
    }
}
