//! Taking connections, and holding each caller to their [share](crate::fairness).

use std::{
    collections::VecDeque,
    num::NonZeroU32,
    sync::{Arc, OnceLock, Weak},
};

use axum::{
    Router,
    extract::{Request, State},
    http::{Method, StatusCode, header::CONTENT_LENGTH},
    middleware::Next,
    response::Response,
    serve::Listener,
};
use hyper::{server::conn::http1, service::Service};
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use tokio::task::AbortHandle;

use super::{
    caller::{Api, Caller, Connection, REQUESTS_A_SECOND},
    failure::{Failure, Result},
};
use crate::fairness::{Lane, Share};

/// Room for a list of the most files that a job may have. Uploads are streamed, and have no limit.
pub(super) const LARGEST_DOCUMENT: usize = 64 << 20;
/// Connections whose user is not known. The oldest makes way for a new one.
const MOST_STRANGERS: usize = 1024;

pub(super) async fn serve<L: Listener>(
    mut listener: L,
    router: Router,
    uid_of: impl Fn(&L::Io) -> Option<u32>,
) {
    let mut strangers: VecDeque<(Weak<Connection>, AbortHandle)> = VecDeque::new();
    loop {
        let (stream, _) = listener.accept().await;
        if strangers.len() >= MOST_STRANGERS {
            strangers.retain(|(it, _)| it.upgrade().is_some_and(|it| it.place.get().is_none()));
            let excess = (strangers.len() + 1).saturating_sub(MOST_STRANGERS);
            strangers.drain(..excess).for_each(|(_, task)| task.abort());
        }
        let connection = Arc::new(Connection { uid: uid_of(&stream), place: OnceLock::new() });
        let (stranger, routes) =
            (Arc::downgrade(&connection), TowerToHyperService::new(router.clone()));
        let service = hyper::service::service_fn(move |mut request: hyper::Request<_>| {
            request.extensions_mut().insert(connection.clone());
            routes.call(request)
        });
        let serving = http1::Builder::new().serve_connection(TokioIo::new(stream), service);
        // In a box, so that a handle on a task that has ended holds next to nothing.
        strangers.push_back((stranger, tokio::spawn(Box::pin(serving)).abort_handle()));
    }
}

/// Runs a request of the API in its caller's turn, or refuses it before its body is read.
pub(super) async fn admit(
    State(api): State<Api>,
    request: Request,
    next: Next,
) -> Result<Response> {
    let (mut parts, body) = request.into_parts();
    let caller = Caller::identify(&parts, &api).await?;
    let share = caller.share.clone();
    let too_many = |what: String| {
        Failure::new(
            StatusCode::TOO_MANY_REQUESTS,
            format_args!("{} is over the limit of {what}", caller.user),
        )
    };
    if let Some(Connection { place, .. }) =
        parts.extensions.get::<Arc<Connection>>().map(|it| &**it)
        && place.get().is_none()
    {
        let taken =
            share.place().ok_or_else(|| too_many(format!("{} connections", Share::PLACES)))?;
        place.get_or_init(|| (share.clone(), taken));
    }
    share
        .spend(NonZeroU32::MIN)
        .map_err(|_| too_many(format!("{REQUESTS_A_SECOND} requests a second")))?;
    parts.extensions.insert(caller);
    let request = Request::from_parts(parts, body);
    Ok(match lane_of(&request)? {
        Some(lane) => share.in_lane(lane, next.run(request)).await,
        None => next.run(request).await,
    })
}

/// Following a job takes none, since that is only waiting.
fn lane_of(request: &Request) -> Result<Option<Lane>> {
    /// For what reads a whole store, or asks the whole pool.
    const DEAR: u32 = Share::TURNS / 4;
    let path: Vec<&str> = request.uri().path().split('/').skip(2).collect();
    Ok(match (request.method(), &path[..]) {
        (&Method::GET, ["status"] | ["jobs", _] | ["jobs", _, "logs", _]) => None,
        (
            &Method::GET,
            ["overlay"] | ["nodes", _, "plan"] | ["jobs", _, "partial" | "partials"],
        ) => Some(Lane::Turns(1)),
        (&Method::GET, _) => Some(Lane::Turns(DEAR)),
        (&Method::PUT, ["files", _]) | (_, ["files"]) => Some(Lane::Transfer),
        (_, ["jobs", _, "stdin"]) => Some(Lane::Feed),
        _ => Some(Lane::Turns(turns_for_document(request)?)),
    })
}

/// The largest takes them all, so a user's documents together are bounded too.
fn turns_for_document(request: &Request) -> Result<u32> {
    let stated = request.headers().get(CONTENT_LENGTH);
    let length = stated.and_then(|length| length.to_str().ok()?.parse().ok());
    let is_empty = hyper::body::Body::is_end_stream(request.body());
    match length.unwrap_or(if is_empty { 0 } else { LARGEST_DOCUMENT }) {
        length @ ..=LARGEST_DOCUMENT => {
            Ok(1 + (length / (LARGEST_DOCUMENT / Share::TURNS as usize)) as u32)
        }
        length => Err(Failure::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format_args!("a document of {length} bytes is over the limit of 64 MiB"),
        )),
    }
}
