//! Who is calling, and whether they may.

use std::io::{ErrorKind, Write};
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;

use anyhow::Context;
use axum::body::{Body, HttpBody};
use axum::extract::{FromRequestParts, Request, State};
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use futures_util::StreamExt;
use subtle::ConstantTimeEq;

use super::problem::{Problem, Result};
use super::sessions;
use crate::domain::token::{self, Scope};
use crate::engine::Engine;
use crate::store::Sign;

#[derive(Debug, Clone)]
pub struct Caller {
    /// What the record says: a token's name, or `local:USER`.
    pub name: Arc<str>,
    pub scopes: Arc<[Scope]>,
}

impl Caller {
    pub fn admin(name: &str) -> Caller {
        Caller { name: name.into(), scopes: [Scope::Admin].into() }
    }

    pub fn may(&self, scope: Scope) -> bool {
        self.scopes.iter().any(|held| *held == scope || *held == Scope::Admin)
    }

    pub fn require(&self, scope: Scope) -> Result<()> {
        let refusal = || {
            Problem::new(StatusCode::FORBIDDEN, "missing_scope", format!("this needs a token with the scope `{scope}`"))
        };
        self.may(scope).then_some(()).ok_or_else(refusal)
    }
}

impl<S: Sync> FromRequestParts<S> for Caller {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        parts.extensions.get().cloned().ok_or_else(unauthorized)
    }
}

fn unauthorized() -> Problem {
    Problem::new(
        StatusCode::UNAUTHORIZED,
        "unauthorized",
        "send `Authorization: Bearer TOKEN`; `loopgate token` prints the token",
    )
}

/// What a server lets in.
pub struct Access {
    pub admin_token: String,
    /// Host names besides loopback's, in lower case and without a port.
    pub allowed_hosts: Vec<String>,
}

impl Access {
    /// Who holds the token with this [`token::digest`].
    pub async fn holder(&self, engine: &Engine, digest: &str) -> Result<Caller> {
        if digest.as_bytes().ct_eq(token::digest(&self.admin_token).as_bytes()).into() {
            return Ok(Caller::admin(token::ADMIN));
        }
        let token = engine.store.read().await?.token(digest).await?.ok_or_else(unauthorized)?;
        Ok(Caller { name: token.name.into(), scopes: token.scopes.into() })
    }

    fn knows_host(&self, authority: &Authority) -> bool {
        let host = authority.host().to_ascii_lowercase();
        let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
        host == "localhost" || address.is_ok_and(|address| address.is_loopback()) || self.allowed_hosts.contains(&host)
    }
}

fn bearer_digest(headers: &HeaderMap) -> Result<String> {
    let credentials = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let (_, secret) =
        credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).ok_or_else(unauthorized)?;
    Ok(token::digest(secret))
}

/// Lets a known token in, or a browser whose session stands for one. Revoking it also ends its long polls and streams.
pub async fn authenticate(
    State((access, engine)): State<(Arc<Access>, Arc<Engine>)>,
    mut request: Request,
    next: Next,
) -> Result<Response> {
    let (headers, is_safe) = (request.headers(), request.method().is_safe());
    let digest = match bearer_digest(headers) {
        Ok(digest) => digest,
        Err(refusal) => {
            let digest = sessions::token_of(&engine, headers).await?.ok_or(refusal)?;
            if !is_safe {
                sessions::require_own_origin(&engine, headers)?;
            }
            digest
        }
    };
    let caller = access.holder(&engine, &digest).await?;
    let is_revocable = *caller.name != *token::ADMIN;
    request.extensions_mut().insert(caller);
    if !is_revocable {
        return Ok(next.run(request).await);
    }
    let mut revoked = Box::pin(async move { engine.sight(Sign::TokenGone, &digest).await });
    let response = tokio::select! {
        biased;
        response = next.run(request) => response,
        () = &mut revoked => return Err(unauthorized()),
    };
    Ok(response.map(|body| match body.size_hint().exact() {
        Some(_) => body,
        None => Body::from_stream(body.into_data_stream().take_until(revoked)),
    }))
}

/// Stops DNS rebinding, by which a web page could reach a server on loopback.
pub async fn check_host(State(access): State<Arc<Access>>, request: Request, next: Next) -> Result<Response> {
    let host = request.headers().get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    if !host.is_some_and(|host| access.knows_host(&host)) {
        return Err(Problem::new(
            StatusCode::FORBIDDEN,
            "unknown_host",
            "this server does not answer to that Host; name it with `serve --allow-host`",
        ));
    }
    Ok(next.run(request).await)
}

/// A new credential: `prefix` and 256 random bits.
pub fn random_token(prefix: &str) -> anyhow::Result<String> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map_err(|error| anyhow::anyhow!("the system gives no random bytes: {error}"))?;
    Ok(format!("{prefix}{}", hex::encode(bytes)))
}

/// `LOOPGATE_TOKEN`, unless it is blank.
pub fn given_token() -> Option<String> {
    std::env::var("LOOPGATE_TOKEN").ok().map(|token| token.trim().to_owned()).filter(|token| !token.is_empty())
}

/// `LOOPGATE_TOKEN`, or else the token in the data folder, which is made on first use.
pub fn admin_token(data: &Path) -> anyhow::Result<String> {
    if let Some(token) = given_token() {
        return Ok(token);
    }
    let path = data.join("token");
    if !path.exists() {
        let mut draft = tempfile::NamedTempFile::new_in(data)?;
        writeln!(draft, "{}", random_token("lg_")?)?;
        draft.as_file().sync_all()?;
        // Of two processes that start together, the first one's token stands.
        if let Some(refused) =
            draft.persist_noclobber(&path).err().filter(|refused| refused.error.kind() != ErrorKind::AlreadyExists)
        {
            return Err(refused.error).with_context(|| format!("cannot write {}", path.display()));
        }
    }
    let token = std::fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
    anyhow::ensure!(!token.trim().is_empty(), "{} is empty; delete it to get a new token", path.display());
    Ok(token.trim().into())
}
