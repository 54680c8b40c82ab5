//! What a token may do.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use utoipa::ToSchema;

use super::input::{Invalid, check_name, require};
use super::time::Time;

/// What the record calls whoever holds the server's own token.
pub const ADMIN: &str = "admin";

words! {
    pub enum Scope {
        /// See runs, decisions, queues and their output.
        Read = "read",
        /// Start named loops, and follow the runs it started.
        Start = "start",
        /// Answer decisions, and pause, resume, cancel and guide runs.
        Decide = "decide",
        /// List, claim, confirm and send wakes.
        Wakes = "wakes",
        /// Act as a worker.
        Work = "work",
        /// Everything, which includes running any command.
        Admin = "admin",
    }
}

/// A token, without its secret.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Token {
    /// What the record says of whoever uses it.
    pub name: String,
    pub scopes: Vec<Scope>,
    pub created_by: String,
    pub created_at: Time,
}

impl Token {
    pub fn new(name: String, mut scopes: Vec<Scope>, by: &str, now: Time) -> Result<Token, Invalid> {
        // A name has no colon, so none reads as `local:USER`.
        check_name("name", &name)?;
        require(!name.eq_ignore_ascii_case(ADMIN), "name", "`admin` is the server's own token; choose another name")?;
        require(!scopes.is_empty(), "scopes", "give at least one of read, start, decide, wakes, work and admin")?;
        scopes.sort_unstable();
        scopes.dedup();
        Ok(Token { name, scopes, created_by: by.into(), created_at: now })
    }
}

/// What is stored in place of a token. Tokens are 256 random bits, so a slow hash would add nothing.
pub fn digest(secret: &str) -> String {
    hex::encode(Sha256::digest(secret.trim()))
}
