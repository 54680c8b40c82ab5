//! Small facts that all processes share, such as the server's address.

use super::{Conn, Result, Store, Tx, retrying};

impl Store {
    /// In a transaction of its own.
    pub async fn put_setting(&self, name: &str, value: Option<&str>) -> Result<()> {
        let putting = retrying(|| async {
            let mut tx = self.begin().await?;
            tx.put_setting(name, value).await?;
            tx.commit().await
        });
        putting.await
    }
}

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
