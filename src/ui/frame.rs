//! What every view shares: the layout, the headers, reading forms, and problems as pages.

use askama::Template;
use axum::extract::{FromRequest, Request};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{Html, IntoResponse, Response};
use serde::de::DeserializeOwned;

use super::{assets, sign_in};
use crate::api::auth::Caller;
use crate::api::extract::read_text;
use crate::api::problem::{self, Problem, Result};
use crate::domain::input::MAX_BYTES;
use crate::domain::token::Scope;
use crate::engine::Engine;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";
const MOST_COUNTED: u64 = 99;

pub type View = Result<Html<String>>;

#[derive(Clone, Copy, PartialEq)]
pub enum Section {
    Inbox,
    Runs,
    Queues,
    Wakes,
    Start,
    Account,
}

view!(
    "layout.html",
    #[derive(Default)]
    struct Layout<'a> {
        title: &'a str,
        content: String,
        version: &'static str,
        section: Option<Section>,
        viewer: Option<&'a str>,
        /// How many decisions wait, or nothing if none does.
        waiting: String,
        /// The stream that tells when to look again.
        live: Option<String>,
    }
);

impl Layout<'_> {
    /// Each link of the menu, and whether it leads here.
    fn menu(&self) -> [(&'static str, &'static str, bool); 5] {
        let links = [
            (Section::Inbox, "/", "Inbox"),
            (Section::Runs, "/ui/runs", "Runs"),
            (Section::Queues, "/ui/queues", "Queues"),
            (Section::Wakes, "/ui/wakes", "Wakes"),
            (Section::Start, "/ui/new", "New run"),
        ];
        links.map(|(section, path, name)| (path, name, self.section == Some(section)))
    }
}

pub fn render(template: &impl Template) -> Result<String> {
    Ok(template.render().map_err(anyhow::Error::from)?)
}

/// The layout around a view, for someone who is signed in.
pub struct Frame<'a>(Layout<'a>);

impl<'a> Frame<'a> {
    pub async fn new(engine: &Engine, caller: &'a Caller, section: Section) -> Result<Frame<'a>> {
        let may_read = caller.may(Scope::Read);
        let pending =
            if may_read { engine.store.read().await?.count_pending(MOST_COUNTED as usize + 1).await? } else { 0 };
        let waiting = match pending {
            0 => String::new(),
            1..=MOST_COUNTED => pending.to_string(),
            _ => format!("{MOST_COUNTED}+"),
        };
        let live = may_read.then(|| "/ui/live".into());
        Ok(Frame(Layout { section: Some(section), viewer: Some(&caller.name), waiting, live, ..Layout::default() }))
    }

    /// Updates the view on each event of this run too.
    pub fn following(self, id: &str) -> Self {
        Frame(Layout { live: Some(format!("/ui/live?run={id}")), ..self.0 })
    }

    /// For a view that is too dear to render on every change.
    pub fn still(self) -> Self {
        Frame(Layout { live: None, ..self.0 })
    }

    pub fn waiting(&self) -> &str {
        &self.0.waiting
    }

    pub fn show(self, title: &'a str, content: &impl Template) -> View {
        Ok(Html(render(&Layout { title, content: render(content)?, version: assets::version(), ..self.0 })?))
    }
}

/// A view with no menu.
pub fn bare(title: &str, content: &impl Template) -> View {
    Frame(Layout::default()).show(title, content)
}

view!(
    "problem.html",
    struct Trouble {
        problem: Problem,
    }
);

/// Adds the page's headers, and turns problems into pages, unless the script asked for them as JSON.
pub async fn dress(request: Request, next: Next) -> Response {
    let wants_json = request.headers().get(header::ACCEPT).is_some_and(|kinds| kinds == problem::CONTENT_TYPE);
    let mut response = next.run(request).await;
    if !wants_json && response.headers().get(header::CONTENT_TYPE).is_some_and(|kind| kind == problem::CONTENT_TYPE) {
        response = as_page(response).await.into_response();
    }
    let headers = response.headers_mut();
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        // `no-referrer` would also blank the `Origin` of forms.
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        headers.entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

async fn as_page(response: Response) -> Result<Response> {
    let (mut parts, body) = response.into_parts();
    let body = axum::body::to_bytes(body, 4 * MAX_BYTES).await.map_err(anyhow::Error::from)?;
    let problem: Problem = serde_json::from_slice(&body).map_err(anyhow::Error::from)?;
    let page = if parts.status == StatusCode::UNAUTHORIZED {
        sign_in::page(&problem)?
    } else {
        bare(&problem.title.clone(), &Trouble { problem })?
    };
    parts.headers.remove(header::CONTENT_TYPE);
    parts.headers.remove(header::CONTENT_LENGTH);
    Ok((parts, page).into_response())
}

/// A form's fields.
pub struct Form<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequest<S> for Form<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &S) -> Result<Self> {
        // Browsers send line ends as CRLF, which would end up in commands.
        let fields = read_text(request).await?.replace("%0D%0A", "%0A");
        let malformed = |error| Problem::new(StatusCode::BAD_REQUEST, "malformed_body", format!("{error}"));
        serde_urlencoded::from_str(&fields).map(Form).map_err(malformed)
    }
}

/// What was typed into a field, unless it was left blank.
pub fn filled(field: &str) -> Option<&str> {
    Some(field.trim()).filter(|typed| !typed.is_empty())
}
