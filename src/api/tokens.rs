//! `/tokens`: named, scoped credentials.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::auth::{Caller, random_token};
use super::extract::{Body, Paging, Path};
use super::problem::{Problem, Result};
use super::{Routes, Shared};
use crate::domain::text;
use crate::domain::token::{self, Scope, Token};
use crate::engine::{Error, now};
use crate::store::{Page, Window, retrying};

pub fn routes() -> Routes {
    routes![create_token, list_tokens, revoke_token]
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewToken {
    /// What the record will say of whoever uses it.
    name: String,
    scopes: Vec<Scope>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct IssuedToken {
    /// The secret. It is shown only this once.
    pub token: String,
    #[serde(flatten)]
    pub about: Token,
}

/// Create a token
#[utoipa::path(post, path = "/tokens", tag = "access", request_body = NewToken, responses((status = CREATED, description = "The token, with its secret.", body = IssuedToken)))]
async fn create_token(
    State(engine): Shared,
    caller: Caller,
    Body(NewToken { name, scopes }): Body<NewToken>,
) -> Result<(StatusCode, Json<IssuedToken>)> {
    caller.require(Scope::Admin)?;
    let (about, secret) = (Token::new(name, scopes, &caller.name, now())?, random_token("lg_")?);
    let adding = retrying(|| async {
        let mut tx = engine.store.begin().await?;
        let is_new = tx.add_token(&about, &token::digest(&secret)).await?;
        tx.commit().await.map(|()| is_new)
    });
    if !adding.await? {
        let detail = format!("there is a token named `{}`; revoke it first, or choose another name", about.name);
        return Err(Problem::new(StatusCode::CONFLICT, "token_exists", detail));
    }
    Ok((StatusCode::CREATED, Json(IssuedToken { token: secret, about })))
}

/// List tokens, without their secrets
#[utoipa::path(get, path = "/tokens", tag = "access", params(Paging), responses((status = OK, description = "A page of tokens.", body = Page<Token>)))]
async fn list_tokens(State(engine): Shared, caller: Caller, window: Window) -> Result<Json<Page<Token>>> {
    caller.require(Scope::Admin)?;
    Ok(Json(engine.store.read().await?.tokens(window).await?))
}

/// Revoke a token
///
/// Its open long polls and streams end too.
#[utoipa::path(delete, path = "/tokens/{name}", tag = "access", params(("name" = String, Path)), responses((status = NO_CONTENT, description = "It no longer works.")))]
async fn revoke_token(State(engine): Shared, caller: Caller, Path(name): Path<String>) -> Result<StatusCode> {
    caller.require(Scope::Admin)?;
    let deleting = retrying(|| async {
        let mut tx = engine.store.begin().await?;
        let existed = tx.delete_token(&name).await?;
        tx.commit().await.map(|()| existed)
    });
    if !deleting.await? {
        return Err(Error::NotFound(format!("token named `{}`", text::one_line(&name, 200))).into());
    }
    Ok(StatusCode::NO_CONTENT)
}
