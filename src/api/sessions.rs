//! Signing a browser in: one-time links, and the sessions that they are traded for.
//!
//! A session has two halves, and neither works alone. Browsers send the cookie to every port of a host, and so to any
//! other server there. The key is in the page's own storage, which only its port can read, and its script sends it.

use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use serde::{Deserialize, Serialize};
use url::Url;
use utoipa::ToSchema;

use super::auth::{Access, Caller, random_token};
use super::extract::Body;
use super::problem::{Problem, Result};
use super::{Routes, Shared};
use crate::domain::input::require;
use crate::domain::text;
use crate::domain::time::Time;
use crate::domain::token::{self, Scope};
use crate::engine::{Engine, Error, now};
use crate::store::{Pass, retrying};

const COOKIE: &str = "loopgate_session";
const KEY_HEADER: &str = "loopgate-session-key";
/// 128 bits, which keeps a link on one line.
const SECRET_DIGITS: usize = 32;
const CODE_LIFE: Duration = Duration::from_secs(15 * 60);
const SESSION_LIFE: Duration = Duration::from_secs(30 * 24 * 3600);

pub fn routes() -> Routes {
    routes![create_link]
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
    let code = new_secret()?;
    let expires_at = issue(engine, Pass::Code, &code, token.as_deref(), CODE_LIFE).await?;
    Ok(SignInLink { url: format!("{}{path}#code={code}", engine.base_url()), expires_at })
}

/// Whether a browser that is sent to `path` stays on the page.
fn is_view(path: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_graphic() && !b"\\#".contains(&byte);
    path == "/" || path.starts_with("/ui/") && path.bytes().all(is_plain)
}

fn new_secret() -> Result<String> {
    Ok(random_token("")?[..SECRET_DIGITS].into())
}

/// Gives the time at which it expires.
async fn issue(engine: &Engine, pass: Pass, secret: &str, token: Option<&str>, life: Duration) -> Result<Time> {
    let adding = retrying(|| async {
        let (mut tx, now) = (engine.store.begin().await?, now());
        tx.add_pass(pass, &token::digest(secret), token, now, now + life).await?;
        tx.commit().await.map(|()| now + life)
    });
    Ok(adding.await?)
}

async fn spend(engine: &Engine, pass: Pass, secret: &str) -> Result<Option<Option<String>>> {
    let taking = retrying(|| async {
        let mut tx = engine.store.begin().await?;
        let token = tx.take_pass(pass, &token::digest(secret), now()).await?;
        tx.commit().await.map(|()| token)
    });
    Ok(taking.await?)
}

/// Spends a one-time code, and gives the digest of the token that it stands for.
pub async fn redeem(engine: &Engine, access: &Access, code: &str) -> Result<Option<String>> {
    let token = spend(engine, Pass::Code, code).await?;
    Ok(token.map(|token| token.unwrap_or_else(|| token::digest(&access.admin_token))))
}

/// Begins a session for the token with this digest, and gives its `Set-Cookie` and its key.
pub async fn begin(engine: &Engine, token: &str, headers: &HeaderMap) -> Result<(String, String)> {
    // A loopgate on another port shares the cookie, and would lose its session if that changed.
    let is_ours = |cookie: &&str| cookie.len() == SECRET_DIGITS && cookie.bytes().all(|byte| byte.is_ascii_hexdigit());
    let cookie = cookie(headers).filter(is_ours).map_or_else(new_secret, |cookie| Ok(cookie.into()))?;
    let key = new_secret()?;
    issue(engine, Pass::Session, &joined(&cookie, &key), Some(token), SESSION_LIFE).await?;
    let secure = if origin(headers).is_some_and(|origin| origin.scheme() == "https") { "; Secure" } else { "" };
    let life = SESSION_LIFE.as_secs();
    Ok((format!("{COOKIE}={cookie}; Path=/; Max-Age={life}; HttpOnly; SameSite=Lax{secure}"), key))
}

/// Ends this browser's session.
pub async fn end(engine: &Engine, headers: &HeaderMap) -> Result<()> {
    if let Some(secret) = secret(headers) {
        spend(engine, Pass::Session, &secret).await?;
    }
    Ok(())
}

fn joined(cookie: &str, key: &str) -> String {
    format!("{cookie}.{key}")
}

fn secret(headers: &HeaderMap) -> Option<String> {
    Some(joined(cookie(headers)?, headers.get(KEY_HEADER)?.to_str().ok()?))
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
    let Some(secret) = secret(headers) else { return Ok(None) };
    Ok(engine.store.read().await?.session_token(&token::digest(&secret), now()).await?)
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
