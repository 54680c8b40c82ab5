//! `loopgate audit`.

use std::io::IsTerminal;
use std::process::ExitCode;

use clap::Args;
use futures_util::TryStreamExt;
use serde_json::Value;

use super::{Global, client, table, term};
use crate::domain::time::{Period, Time};
use crate::domain::{csv, text};
use crate::engine::now;

#[derive(Args)]
pub struct Audit {
    /// From this time on: a date (UTC), a timestamp, or how long ago, such as 30d
    #[arg(long, value_name = "WHEN", value_parser = moment)]
    since: Option<Time>,
    /// Up to this time
    #[arg(long, value_name = "WHEN", value_parser = moment)]
    until: Option<Time>,
    /// Print every field as CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    /// Print every field as JSON
    #[arg(long)]
    json: bool,
}

fn moment(text: &str) -> Result<Time, String> {
    let at = text.parse::<jiff::Timestamp>().or_else(|_| format!("{text}T00:00:00Z").parse()).map(Time::from);
    at.or_else(|_| text.parse::<Period>().map(|ago| Time(now().0 - (Time(0) + ago.0).0)))
        .map_err(|_| "write a date like 2027-01-31, a timestamp like 2027-01-31T09:00:00Z, or an age like 30d".into())
}

impl Audit {
    pub async fn run(self, global: &Global) -> anyhow::Result<ExitCode> {
        let client = global.client().await?;
        let path = format!("/audit?{}", serde_urlencoded::to_string([("since", self.since), ("until", self.until)])?);
        if self.csv {
            let mut chunks = client.stream(&path, csv::CONTENT_TYPE).await?;
            if std::io::stdout().is_terminal() {
                term::out(String::from_utf8_lossy(&client::whole(chunks).await?).replace("\r\n", "\n").trim_end());
            } else {
                while let Some(chunk) = chunks.try_next().await? {
                    term::raw(&chunk);
                }
            }
            return Ok(ExitCode::SUCCESS);
        }
        let entries: Vec<Value> = client.list(&path, usize::MAX).await?;
        if self.json {
            term::json(&entries)?;
        } else {
            table::print(
                &["DECIDED", "BY", "ANSWER", "ASKER", "KEY", "STATUS", "GOAL", "ACTION"],
                entries.iter().map(row),
            );
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn row(entry: &Value) -> Vec<term::Text> {
    let columns: [&[&str]; 8] = [
        &["decided_at"],
        &["decided_by"],
        &["decision"],
        &["run_id", "queue"],
        &["key"],
        &["status"],
        &["goal"],
        &["ran", "action", "reason"],
    ];
    let cell = |fields: &[&str]| {
        let first = fields.iter().map(|field| &entry[field]).find(|value| !value.is_null());
        table::cell(&first.map_or("-".into(), text::of_value))
    };
    columns.map(cell).into()
}
