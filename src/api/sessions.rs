//! Signing a browser in: one-time links, the sessions that they are traded for, and the cookie.

use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use serde::{Deserialize, Serialize};
use url::Url;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::auth::{Access, Caller, random_token};
use super::extract::Body;
use super::problem::{Problem, Result};
use super::{Routes, Shared};
use crate::domain::input::require;
use crate::domain::text;
use crate::domain::time::Time;
use crate::domain::token::{self, Scope};
use crate::engine::{Engine, Error, now};
use crate::store::Pass;

const COOKIE: &str = "loopgate_session";
/// 128 bits, which keeps a link on one line.
const SECRET_DIGITS: usize = 32;
const CODE_LIFE: Duration = Duration::from_secs(15 * 60);
const SESSION_LIFE: Duration = Duration::from_secs(30 * 24 * 3600);

pub fn routes() -> Routes {
    Routes::new().routes(routes!(create_link))
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, default)]
pub struct NewLink {
    /// The name of the token to sign in as. Default: the caller's own.
    pub token: Option<String>,
    /// The view to open, such as `/ui/runs/ID`. Default: the inbox.
    pub path: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct SignInLink {
    /// Its code is in the fragment, which reaches no log and no link preview.
    pub url: String,
    pub expires_at: Time,
}

/// Make a link that signs a browser in
///
/// It works once, within 15 minutes.
#[utoipa::path(post, path = "/sign-in-links", tag = "access", request_body = Option<NewLink>, responses((status = CREATED, description = "The link.", body = SignInLink)))]
async fn create_link(
    State(engine): Shared,
    caller: Caller,
    Body(asked): Body<NewLink>,
) -> Result<(StatusCode, Json<SignInLink>)> {
    caller.require(Scope::Admin)?;
    Ok((StatusCode::CREATED, Json(link(&engine, &caller, asked).await?)))
}

pub async fn link(engine: &Engine, caller: &Caller, asked: NewLink) -> Result<SignInLink> {
    let path = asked.path.as_deref().unwrap_or("/");
    require(is_view(path), "path", "must be `/`, or a path under `/ui/`").map_err(Error::from)?;
    let name = asked.token.as_deref().unwrap_or(&caller.name);
    // A command on the data folder need not know the server's own token, so the server fills that in.
    let token = if name == &*caller.name && (name == token::ADMIN || name.starts_with("local:")) {
        None
    } else {
        let digest = engine.store.read().await?.digest_of_token(name).await?;
        Some(digest.ok_or_else(|| Error::NotFound(format!("token named `{}`", text::one_line(name, 200))))?)
    };
    let (code, expires_at) = issue(engine, Pass::Code, token.as_deref(), CODE_LIFE).await?;
    Ok(SignInLink { url: format!("{}{path}#code={code}", engine.base_url()), expires_at })
}

/// Whether a browser that is sent to `path` stays on the page.
pub fn is_view(path: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_graphic() && !b"\\#".contains(&byte);
    path == "/" || path.starts_with("/ui/") && path.bytes().all(is_plain)
}

async fn issue(engine: &Engine, pass: Pass, token: Option<&str>, life: Duration) -> Result<(String, Time)> {
    let (secret, now) = (random_token("")?[..SECRET_DIGITS].to_owned(), now());
    let mut tx = engine.store.begin().await?;
    tx.add_pass(pass, &token::digest(&secret), token, now, now + life).await?;
    tx.commit().await?;
    Ok((secret, now + life))
}

async fn spend(engine: &Engine, pass: Pass, secret: &str) -> Result<Option<Option<String>>> {
    let mut tx = engine.store.begin().await?;
    let token = tx.take_pass(pass, &token::digest(secret), now()).await?;
    tx.commit().await?;
    Ok(token)
}

/// Spends a one-time code, and gives the digest of the token that it stands for.
pub async fn redeem(engine: &Engine, access: &Access, code: &str) -> Result<Option<String>> {
    let token = spend(engine, Pass::Code, code).await?;
    Ok(token.map(|token| token.unwrap_or_else(|| token::digest(&access.admin_token))))
}

/// Begins a session for the token with this digest, and gives its `Set-Cookie`.
pub async fn begin(engine: &Engine, token: &str, headers: &HeaderMap) -> Result<String> {
    let (secret, _) = issue(engine, Pass::Session, Some(token), SESSION_LIFE).await?;
    Ok(set_cookie(&secret, SESSION_LIFE, headers))
}

/// Ends this browser's session, and gives the `Set-Cookie` that clears it.
pub async fn end(engine: &Engine, headers: &HeaderMap) -> Result<String> {
    if let Some(secret) = cookie(headers) {
        spend(engine, Pass::Session, secret).await?;
    }
    Ok(set_cookie("", Duration::ZERO, headers))
}

/// `Lax`, so that a link in a notification opens signed in. [`require_own_origin`] stops what that lets through.
fn set_cookie(secret: &str, life: Duration, headers: &HeaderMap) -> String {
    let secure = if origin(headers).is_some_and(|origin| origin.scheme() == "https") { "; Secure" } else { "" };
    format!("{COOKIE}={secret}; Path=/; Max-Age={}; HttpOnly; SameSite=Lax{secure}", life.as_secs())
}

fn cookie(headers: &HeaderMap) -> Option<&str> {
    // As bytes, since other sites on this host may have set cookies that are not text.
    let pairs = headers.get_all(header::COOKIE).iter().flat_map(|line| line.as_bytes().split(|byte| *byte == b';'));
    pairs
        .filter_map(|pair| str::from_utf8(pair).ok())
        .find_map(|pair| pair.trim().strip_prefix(COOKIE)?.strip_prefix('='))
}

/// The digest of the token that this browser's session stands for.
pub async fn token_of(engine: &Engine, headers: &HeaderMap) -> Result<Option<String>> {
    let Some(secret) = cookie(headers) else { return Ok(None) };
    Ok(engine.store.read().await?.session_token(&token::digest(secret), now()).await?)
}

fn origin(headers: &HeaderMap) -> Option<Url> {
    headers.get(header::ORIGIN)?.to_str().ok()?.parse().ok()
}

/// Refuses a request that another site's page made. Behind a proxy the page's address is the public one, not `Host`.
pub fn require_own_origin(engine: &Engine, headers: &HeaderMap) -> Result<()> {
    let host = headers.get(header::HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
    let is_own = origin(headers).is_some_and(|origin| {
        let own = [format!("{}://{host}", origin.scheme()), engine.base_url().to_string()];
        own.iter().filter_map(|url| Url::parse(url).ok()).any(|url| url.origin() == origin.origin())
    });
    let detail = "a browser may change things only from loopgate's own page; behind a proxy, give `serve --public-url`";
    is_own.then_some(()).ok_or_else(|| Problem::new(StatusCode::FORBIDDEN, "foreign_origin", detail))
}
