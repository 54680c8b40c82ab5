//! The stylesheet, the script and the icon.

use std::sync::LazyLock;

use axum::http::header;
use axum::routing::get;

use super::Routes;
use crate::domain::token::digest;

const FILES: [(&str, &str, &str); 3] = [
    ("/static/page.css", "text/css; charset=utf-8", include_str!("../../web/static/page.css")),
    ("/static/page.js", "text/javascript; charset=utf-8", include_str!("../../web/static/page.js")),
    ("/static/icon.svg", "image/svg+xml", include_str!("../../web/static/icon.svg")),
];

/// It goes into each file's address, so that browsers may keep a file until it changes.
pub fn version() -> &'static str {
    static VERSION: LazyLock<String> = LazyLock::new(|| digest(&FILES.map(|(.., content)| content).concat()));
    &VERSION[..12]
}

pub fn routes() -> Routes {
    FILES.into_iter().fold(Routes::new(), |routes, (path, kind, content)| {
        let headers = [(header::CONTENT_TYPE, kind), (header::CACHE_CONTROL, "public, max-age=86400")];
        routes.route(path, get(async move || (headers, content)))
    })
}
