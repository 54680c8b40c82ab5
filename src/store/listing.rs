//! Listing runs. A list walks the index of its rarest condition, so that a page costs the same at any size.

use super::runs::{COLUMNS, TABLES};
use super::sql::Sql;
use super::{Conn, Page, Result, RunKey, StoredRun, Window};
use crate::domain::run::Status;

#[derive(Debug, Clone, Default)]
pub struct RunFilter {
    /// Any of these; all if empty.
    pub statuses: Vec<Status>,
    /// All of these, each as `name=value`.
    pub labels: Vec<String>,
    /// Part of the id or the goal.
    pub search: Option<String>,
}

/// Which runs a query walks, newest first.
#[derive(Clone, Copy, PartialEq)]
enum Walk<'f> {
    All,
    Status(Status),
    Label(&'f String),
    /// Those whose titles have all these trigrams.
    Titles(&'f String),
    /// Those that the index of titles lacks as yet.
    Newest,
}

impl Conn {
    /// Newest first.
    pub async fn runs(&mut self, filter: &RunFilter, window: Window) -> Result<Page<StoredRun>> {
        // One query for each status, so that each reads an index in order.
        let mut statuses: Vec<Option<Status>> =
            Status::ALL.iter().copied().filter(|status| filter.statuses.contains(status)).map(Some).collect();
        statuses.resize(statuses.len().max(1), None);
        // PostgreSQL has no index of trigrams without an extension.
        let trigrams = filter.search.as_deref().filter(|_| !self.is_postgres()).and_then(trigram_query);
        let mut rows = Vec::new();
        for status in statuses {
            let labels = filter.labels.iter().map(Walk::Label);
            let walks = labels.chain(status.map(Walk::Status)).chain(trigrams.iter().map(Walk::Titles));
            let walk = self.shortest(walks.collect()).await?;
            // In this order, a run that joins the index meanwhile is found twice and not missed.
            for walk in matches!(walk, Walk::Titles(_)).then_some(Walk::Newest).into_iter().chain([walk]) {
                for row in self.all(filter.query(walk, status, window)).await? {
                    rows.push((row.get::<RunKey>(0)?, row));
                }
            }
        }
        rows.sort_unstable_by_key(|(key, _)| -key);
        rows.dedup_by_key(|(key, _)| *key);
        let Page { items: rows, next } = Page::of(rows, window.limit);
        let mut items = Vec::with_capacity(rows.len());
        for row in &rows {
            items.push(self.complete(row).await?);
        }
        Ok(Page { items, next })
    }

    /// Counts stop early, so this costs the same at any size.
    async fn shortest<'f>(&mut self, mut walks: Vec<Walk<'f>>) -> Result<Walk<'f>> {
        if walks.len() < 2 {
            return Ok(walks.pop().unwrap_or(Walk::All));
        }
        let mut counted = Vec::new();
        for walk in walks {
            let mut query = sql!("SELECT COUNT(*) FROM (SELECT 1 FROM ");
            match walk {
                Walk::Status(status) => query.push("runs WHERE status = ?", params![status.as_str()]),
                Walk::Label(label) => query.push("run_labels WHERE label = ?", params![label]),
                Walk::Titles(trigrams) => query.push("run_titles WHERE run_titles MATCH ?", params![trigrams]),
                Walk::All | Walk::Newest => query.push("runs", []),
            };
            query.push(" LIMIT 2000) AS few", []);
            counted.push((self.number(query).await?, walk));
        }
        Ok(counted.into_iter().min_by_key(|(count, _)| *count).map_or(Walk::All, |(_, walk)| walk))
    }
}

impl RunFilter {
    fn query<'a>(&'a self, walk: Walk<'a>, status: Option<Status>, window: Window) -> Sql<'a> {
        let (from, key) = match walk {
            Walk::All | Walk::Status(_) | Walk::Newest => ("", "pk"),
            Walk::Label(_) => ("run_labels walked CROSS JOIN", "walked.run"),
            Walk::Titles(_) => ("run_titles CROSS JOIN", "run_titles.rowid"),
        };
        let before = window.after.unwrap_or(i64::MAX);
        let mut query = sql!(format!("SELECT {COLUMNS} FROM {from} {TABLES} WHERE {key} < $1"), before);
        match walk {
            Walk::All | Walk::Status(_) => &mut query,
            Walk::Newest => query.push(" AND pk > (SELECT last FROM titles_indexed)", []),
            Walk::Label(label) => query.push(" AND pk = walked.run AND walked.label = ?", params![label]),
            Walk::Titles(trigrams) => {
                query.push(" AND pk = run_titles.rowid AND run_titles MATCH ?", params![trigrams])
            }
        };
        for label in self.labels.iter().filter(|label| walk != Walk::Label(label)) {
            query
                .push(" AND EXISTS (SELECT 1 FROM run_labels WHERE label = ? AND run_labels.run = pk)", params![label]);
        }
        if let Some(status) = status {
            query.push(" AND status = ?", params![status.as_str()]);
        }
        if let Some(search) = &self.search {
            let literal = search.to_lowercase().replace('\\', r"\\").replace('%', r"\%").replace('_', r"\_");
            query.push(r" AND runs.title LIKE ? ESCAPE '\'", params![format!("%{literal}%")]);
        }
        query.push(&format!(" ORDER BY {key} DESC LIMIT ?"), params![window.limit + 1]);
        query
    }
}

/// An FTS5 query that every title holding `search` matches. `None` if the text is too short to have one.
fn trigram_query(search: &str) -> Option<String> {
    const ENOUGH: usize = 64;

    let characters: Vec<char> = search.to_lowercase().chars().take(ENOUGH).collect();
    let trigrams = characters.windows(3).filter(|three| !three.contains(&'\0'));
    let quoted: Vec<String> =
        trigrams.map(|three| format!("\"{}\"", String::from_iter(three).replace('"', "\"\""))).collect();
    (!quoted.is_empty()).then(|| quoted.join(" "))
}
