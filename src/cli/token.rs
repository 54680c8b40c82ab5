//! `loopgate token`.

use std::process::ExitCode;

use clap::{Args, Subcommand};
use serde_json::json;

use super::global::refuse_in_hook;
use super::{Global, client, table, term};
use crate::api::auth;
use crate::api::tokens::IssuedToken;
use crate::domain::token::{Scope, Token};

#[derive(Args)]
pub struct Tokens {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(Subcommand)]
enum Action {
    /// Make a named token, and print it this once
    Create {
        /// What the record will say of whoever uses it
        #[arg(value_parser = client::name)]
        name: String,
        /// read, start, decide, wakes, work or admin; several with commas
        #[arg(long = "scope", alias = "scopes", required = true, value_delimiter = ',', value_name = "SCOPE")]
        scopes: Vec<Scope>,
    },
    /// List the named tokens
    #[command(alias = "list")]
    Ls {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// End a named token at once
    Revoke {
        #[arg(value_parser = client::name)]
        name: String,
    },
}

impl Tokens {
    pub async fn run(self, global: &Global) -> anyhow::Result<ExitCode> {
        refuse_in_hook("token")?;
        match self.action {
            // Not through `--url`: `LOOPGATE_TOKEN=$(loopgate token)` must work with LOOPGATE_URL set.
            None => {
                let data = global.data()?;
                crate::hooks::logs::create_private(&data)?;
                term::out(auth::admin_token(&data)?);
            }
            Some(Action::Create { name, scopes }) => {
                let asked = json!({"name": name, "scopes": scopes});
                term::out(global.client().await?.post::<IssuedToken>("/tokens", &asked).await?.token);
                tell!(
                    "Keep it now: it is not shown again. `{}` ends it.",
                    global.command(&format!("token revoke {name}"))
                );
            }
            Some(Action::Ls { json }) => {
                let tokens: Vec<Token> = global.client().await?.list("/tokens", usize::MAX).await?;
                if json {
                    term::json(&tokens)?;
                } else {
                    table::print(&["NAME", "SCOPES", "CREATED", "BY"], tokens.into_iter().map(row));
                }
            }
            Some(Action::Revoke { name }) => {
                global.client().await?.delete(&format!("/tokens/{name}")).await?;
                tell!("Revoked {name}.");
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn row(Token { name, scopes, created_by, created_at }: Token) -> Vec<term::Text> {
    let scopes: Vec<&str> = scopes.into_iter().map(Scope::as_str).collect();
    row![name, scopes.join(","), created_at.to_string(), created_by]
}
