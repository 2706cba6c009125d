//! The dashboard's files, which are in the binary. They hold no data, so they need no token.

use axum::{Router, http::header, response::IntoResponse, routing::get};

use super::{
    caller::Api,
    failure::{Failure, InPath, Result},
};

/// Nothing is loaded from elsewhere or sent there, no string can be parsed as markup, and no other
/// site can frame the page.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! files {
    ($($name:literal)*) => { &[$(($name, include_str!(concat!("../../dashboard/", $name)))),*] };
}

const FILES: &[(&str, &str)] = files![
    "alerts.js" "api.js" "confidence.js" "dom.js" "files.js" "form.js" "format.js" "graph.js"
    "icon.svg" "job.js" "jobs.js" "layout.js" "log.js" "main.js" "map.js" "pool.js" "preview.js"
    "refresh.js" "style.css" "submit.js" "timeline.js" "usage.js" "widgets.js"
];

pub(super) fn routes() -> Router<Api> {
    let page =
        async || respond("text/html; charset=utf-8", include_str!("../../dashboard/index.html"));
    Router::new().route("/", get(page)).route("/ui/{name}", get(file))
}

async fn file(InPath(name): InPath<String>) -> Result<impl IntoResponse> {
    let found = FILES.iter().find(|(known, _)| *known == name);
    let (_, content) = found.ok_or_else(|| Failure::not_found("the dashboard has no such file"))?;
    let kind = match name.rsplit('.').next() {
        Some("css") => "text/css",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript",
    };
    Ok(respond(kind, content))
}

fn respond(kind: &'static str, content: &'static str) -> impl IntoResponse {
    let headers = [
        (header::CONTENT_TYPE, kind),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        // An upgrade must not leave a browser with files of two versions.
        (header::CACHE_CONTROL, "no-cache"),
    ];
    (headers, content)
}
