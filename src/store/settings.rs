//! Small facts that all processes share, such as the server's address.

use super::{Conn, Result, Tx};

impl Conn {
    pub async fn setting(&mut self, name: &str) -> Result<Option<String>> {
        self.one(sql!("SELECT value FROM settings WHERE name = $1", name)).await?.map(|row| row.get(0)).transpose()
    }
}

impl Tx {
    /// `None` removes it.
    pub async fn put_setting(&mut self, name: &str, value: Option<&str>) -> Result<()> {
        let statement = match value {
            Some(value) => sql!(
                "INSERT INTO settings (name, value) VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET value = excluded.value",
                name,
                value
            ),
            None => sql!("DELETE FROM settings WHERE name = $1", name),
        };
        self.execute(statement).await.map(drop)
    }
}
