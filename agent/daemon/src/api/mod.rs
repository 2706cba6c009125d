//! The HTTP API: on a Unix socket for the command line, and on TCP for those with a token.

mod access;
mod accounts;
mod agreements;
mod alerts;
mod caller;
mod compiler;
mod connections;
mod countering;
mod dashboard;
mod description;
mod failure;
mod files;
mod jobs;
mod partials;
mod policy;
mod pool;
mod recovery;
pub mod schema;
mod scraping;
mod signature;
mod streams;
mod submission;
mod task_results;
mod tasks;
mod view;
mod watches;
mod workflows;

use std::{fs, net::SocketAddr};

use axum::{
    Json, Router,
    extract::{DefaultBodyLimit, State},
    http::StatusCode,
    middleware,
    routing::get,
    serve::ListenerExt,
};
use tokio::{
    net::{TcpListener, UnixListener},
    sync::watch,
};
use utoipa_axum::{router::OpenApiRouter, routes};

pub(crate) use self::caller::Readiness;
pub use self::description::description;
use self::{
    caller::Api,
    connections::{LARGEST_DOCUMENT, admit, serve},
    failure::Failure,
};
use crate::{Error, StateFolder, error::Context};

/// Starts serving, and gives the TCP address that was really bound.
pub(crate) async fn listen(
    state: &StateFolder,
    http: Option<SocketAddr>,
    readiness: watch::Receiver<Readiness>,
) -> Result<Option<SocketAddr>, Error> {
    let router = router(Api::new(readiness));
    let mut bound = None;
    if let Some(address) = http {
        let failed = |error| Error::Listen { address, flag: "--http", error };
        let listener = TcpListener::bind(address).await.map_err(failed)?;
        bound = Some(listener.local_addr().map_err(failed)?);
        let listener = listener.tap_io(|stream| _ = stream.set_nodelay(true));
        tokio::spawn(serve(listener, router.clone(), |_| None));
    }
    // The folder is locked, so a socket that is there is a dead agent's.
    let socket = StateFolder::socket(state.path());
    let _ = fs::remove_file(&socket);
    let listener = sord_runner::short_path(&socket, |path| UnixListener::bind(path)).at(&socket)?;
    if state.is_service() {
        state.open_to_users().at(&socket)?;
    }
    tokio::spawn(serve(listener, router, |stream| Some(stream.peer_cred().ok()?.uid())));
    Ok(bound)
}

fn router(api: Api) -> Router {
    routes()
        .split_for_parts()
        .0
        .route_layer(middleware::from_fn_with_state(api.clone(), admit))
        .route("/openapi.json", get(async || Json(description())))
        .route("/healthz", get(async |State(api): State<Api>| api.agent_now().map(|_| "ok\n")))
        .route("/metrics", get(scraping::scrape))
        .route("/sd", get(scraping::discover))
        .merge(dashboard::routes())
        .fallback(async || {
            Failure::not_found("there is nothing at this path; /openapi.json lists what there is")
        })
        .method_not_allowed_fallback(async || {
            Failure::new(StatusCode::METHOD_NOT_ALLOWED, "this path takes another method")
        })
        .layer(DefaultBodyLimit::max(LARGEST_DOCUMENT))
        .with_state(api)
}

fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new()
        .routes(routes!(jobs::bid))
        .routes(routes!(jobs::submit, jobs::list))
        .routes(routes!(jobs::show))
        .routes(routes!(jobs::cancel))
        .routes(routes!(recovery::checkpoint))
        .routes(routes!(recovery::migrate))
        .routes(routes!(recovery::recover))
        .routes(routes!(agreements::template))
        .routes(routes!(agreements::weigh))
        .routes(routes!(agreements::offer))
        .routes(routes!(agreements::show))
        .routes(routes!(agreements::renegotiate))
        .routes(routes!(agreements::terminate))
        .routes(routes!(tasks::list, workflows::extend))
        .routes(routes!(tasks::rerun))
        .routes(routes!(tasks::superseded))
        .routes(routes!(jobs::apps))
        .routes(routes!(alerts::list))
        .routes(routes!(alerts::confirm))
        .routes(routes!(alerts::patterns))
        .routes(routes!(alerts::retract))
        .routes(routes!(alerts::resume))
        .routes(routes!(watches::start, watches::list))
        .routes(routes!(watches::stop))
        .routes(routes!(streams::logs))
        .routes(routes!(streams::feed))
        .routes(routes!(files::missing))
        .routes(routes!(files::upload))
        .routes(routes!(files::upload_bundle))
        .routes(routes!(files::list_inputs))
        .routes(routes!(files::list_files))
        .routes(routes!(files::download))
        .routes(routes!(files::download_bundle))
        .routes(routes!(files::collected))
        .routes(routes!(partials::list_partials))
        .routes(routes!(partials::read_partial))
        .routes(routes!(pool::status))
        .routes(routes!(pool::nodes))
        .routes(routes!(pool::overlay))
        .routes(routes!(pool::plan))
        .routes(routes!(pool::profile))
        .routes(routes!(pool::doctor))
        .routes(routes!(pool::drain))
        .routes(routes!(accounts::usage))
        .routes(routes!(accounts::records))
        .routes(routes!(accounts::audit))
        .routes(routes!(policy::show))
        .routes(routes!(policy::limit))
        .routes(routes!(policy::aggregator))
        .routes(routes!(policy::alerts))
        .routes(routes!(access::invite))
        .routes(routes!(access::revoke))
        .routes(routes!(access::create_token, access::list_tokens))
        .routes(routes!(access::revoke_token))
}
