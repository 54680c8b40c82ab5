//! Recipients' settings.

use super::sql::json;
use super::{Conn, Page, Result, Topic, Tx, Window};
use crate::domain::recipient::Recipient;
use crate::domain::time::Time;

impl Conn {
    pub async fn recipient(&mut self, name: &str) -> Result<Option<Recipient>> {
        self.one(sql!("SELECT body FROM recipients WHERE name = $1", name)).await?.map(|row| row.json(0)).transpose()
    }

    /// With their names, oldest first.
    pub async fn recipients(&mut self, window: Window) -> Result<Page<(String, Recipient)>> {
        let text = "SELECT pk, name, body FROM recipients WHERE pk > $1 ORDER BY pk LIMIT $2";
        let rows = self.all(sql!(text, window.after.unwrap_or(0), window.limit + 1)).await?;
        let found = rows.iter().map(|row| Ok((row.get(0)?, (row.get(1)?, row.json(2)?))));
        Ok(Page::of(found.collect::<Result<_>>()?, window.limit))
    }

    /// The names of those that have a URL.
    pub async fn pushed_recipients(&mut self) -> Result<Vec<String>> {
        self.all(sql!("SELECT name FROM recipients WHERE pushed = 1")).await?.iter().map(|row| row.get(0)).collect()
    }
}

impl Tx {
    /// Pushes that had failed are due again at once, since this may have mended them.
    pub async fn put_recipient(&mut self, name: &str, recipient: &Recipient, now: Time) -> Result<()> {
        let put = "INSERT INTO recipients (name, pushed, body) VALUES ($1, $2, $3) ON CONFLICT (name) DO UPDATE SET pushed = excluded.pushed, body = excluded.body";
        self.execute(sql!(put, name, i64::from(recipient.url.is_some()), json(recipient))).await?;
        let hasten =
            "UPDATE wakes SET next_push_at = $2 WHERE recipient = $1 AND status = 'undelivered' AND next_push_at > $2";
        self.execute(sql!(hasten, name, now)).await?;
        self.notify(Topic::Recipients);
        self.notify(Topic::Offers);
        Ok(())
    }

    /// Says whether there was one. Its wakes stay, to be pulled.
    pub async fn delete_recipient(&mut self, name: &str) -> Result<bool> {
        self.notify(Topic::Recipients);
        Ok(self.execute(sql!("DELETE FROM recipients WHERE name = $1", name)).await? > 0)
    }
}
