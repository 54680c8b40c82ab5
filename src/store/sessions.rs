//! The page's sessions and one-time codes, kept as digests.

use super::{Conn, Result, Tx};
use crate::domain::time::Time;

#[derive(Debug, Clone, Copy)]
pub enum Pass {
    Code,
    Session,
}

impl Pass {
    fn as_str(self) -> &'static str {
        match self {
            Pass::Code => "code",
            Pass::Session => "session",
        }
    }
}

impl Conn {
    /// The digest of the token that a session stands for.
    pub async fn session_token(&mut self, digest: &str, now: Time) -> Result<Option<String>> {
        let query = "SELECT token FROM passes WHERE digest = $1 AND kind = $2 AND expires_at > $3";
        self.one(sql!(query, digest, Pass::Session.as_str(), now)).await?.map(|row| row.get(0)).transpose()
    }

    pub async fn digest_of_token(&mut self, name: &str) -> Result<Option<String>> {
        self.one(sql!("SELECT digest FROM tokens WHERE name = $1", name)).await?.map(|row| row.get(0)).transpose()
    }
}

impl Tx {
    /// It also drops the passes that have expired.
    pub async fn add_pass(
        &mut self,
        pass: Pass,
        digest: &str,
        token: Option<&str>,
        now: Time,
        end: Time,
    ) -> Result<()> {
        self.execute(sql!("DELETE FROM passes WHERE expires_at <= $1", now)).await?;
        let text = "INSERT INTO passes (digest, kind, token, expires_at) VALUES ($1, $2, $3, $4)";
        self.execute(sql!(text, digest, pass.as_str(), token, end)).await.map(drop)
    }

    /// Removes a pass that is still good, and gives its `token`. Of two takers, only one gets it.
    pub async fn take_pass(&mut self, pass: Pass, digest: &str, now: Time) -> Result<Option<Option<String>>> {
        let text = "DELETE FROM passes WHERE digest = $1 AND kind = $2 AND expires_at > $3 RETURNING token";
        self.one(sql!(text, digest, pass.as_str(), now)).await?.map(|row| row.get(0)).transpose()
    }
}
