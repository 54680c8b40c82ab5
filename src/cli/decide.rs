//! `loopgate decisions` and `loopgate decide`.

use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};

use super::client::{Client, name};
use super::document::read_text;
use super::global::refuse_in_hook;
use super::{Global, question, summary, table, term, wording};
use crate::api::decisions::Decided;
use crate::domain::decision::{Answer, Choice, Decision};
use crate::domain::input::Format;
use crate::domain::run::Status;
use crate::domain::text::of_value;
use crate::engine::RunView;

/// Reads a run's id or `queues/NAME`, and gives its path in the API.
fn asker(text: &str) -> Result<String, String> {
    let (kind, rest) = text.strip_prefix("queues/").map_or(("runs", text), |queue| ("queues", queue));
    Ok(format!("/{kind}/{}", name(rest)?))
}

#[derive(Args)]
pub struct Decisions {
    /// Only those of this run, or of queues/NAME
    #[arg(value_parser = asker)]
    id: Option<String>,
    /// Those that are settled too, with who answered
    #[arg(long, short)]
    all: bool,
    /// Print them as JSON
    #[arg(long)]
    json: bool,
}

impl Decisions {
    pub async fn run(self, global: &Global) -> anyhow::Result<ExitCode> {
        let path =
            format!("{}/decisions{}", self.id.unwrap_or_default(), if self.all { "" } else { "?status=pending" });
        let decisions: Vec<Decision> = global.client().await?.list(&path, usize::MAX).await?;
        if self.json {
            term::json(&decisions)?;
        } else if decisions.is_empty() {
            tell!("Nothing waits for an answer.");
        } else {
            table::print(
                &["ID", "KEY", "KIND", "STATUS", "ASKED", "ABOUT"],
                decisions.iter().map(|decision| {
                    let is_plain =
                        decision.action.is_null() || decision.kind == crate::domain::decision::DecisionKind::Tamper;
                    let about = if is_plain { decision.reason.as_str().into() } else { of_value(&decision.action) };
                    let (asked, about) = (wording::ago(decision.created_at), table::cell(&about));
                    row![
                        question::asker(decision),
                        &decision.key,
                        decision.kind.as_str(),
                        question::standing(decision),
                        asked,
                        about
                    ]
                }),
            );
            if decisions.iter().any(Decision::is_pending) {
                tell!("\n`{}` shows one in full, with the commands that answer it.", global.command("show ID"));
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

#[derive(Args)]
pub struct Decide {
    /// A run's id, or queues/NAME
    #[arg(value_parser = asker)]
    id: String,
    /// The decision's key, such as gate-0
    #[arg(value_parser = name)]
    key: String,
    #[arg(value_parser = PossibleValuesParser::new(Choice::ALL.iter().map(|choice| choice.as_str())).try_map(|word| word.parse::<Choice>()))]
    answer: Choice,
    /// For edit and respond: text, or JSON where it replaces JSON; - reads stdin
    payload: Option<String>,
    /// Read PAYLOAD as JSON in any case
    #[arg(long, requires = "payload")]
    as_json: bool,
    /// Why, for the record
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,
    /// Print the decision as JSON
    #[arg(long)]
    json: bool,
}

impl Decide {
    pub async fn run(self, global: &Global) -> anyhow::Result<ExitCode> {
        refuse_in_hook("decide")?;
        let typed = match self.payload.as_deref() {
            Some("-") => Some(read_text(Path::new("-"))?.trim_end_matches(['\r', '\n']).into()),
            _ => self.payload,
        };
        let (client, path) = (global.client().await?, format!("{}/decisions/{}", self.id, self.key));
        let answer = match typed.as_deref().filter(|_| self.as_json) {
            Some(json) => Answer { decision: self.answer, payload: Arc::new(Format::Json.read(json)?), note: None },
            None => question::answer(&client.get(&path).await?, self.answer, typed.as_deref())?,
        };
        let decided: Decided = client.post(&path, &Answer { note: self.note, ..answer }).await?;
        if self.json {
            term::json(&decided)?;
        } else {
            term::out(question::outcome(&decided.decision));
        }
        if let Some(id) = &decided.decision.run_id {
            let run = once_taken_up(&client, id).await?;
            // A server is not in the way of a run that it will drive, only busy.
            let is_undriven =
                run.status == Status::Queued && (client.engine().is_some() || run.resume_command.is_some());
            match run.resume_command.as_ref().filter(|_| client.engine().is_none()) {
                _ if self.json => {}
                Some(command) if is_undriven => {
                    say!("Nothing drives this run now. On its machine, go on with:\n  {command}")
                }
                _ if is_undriven => {
                    say!("Nothing drives this run now. Go on with:\n  {}", global.command(&format!("resume {id}")))
                }
                _ => term::out(summary::headline(&run)),
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// The run, after whoever waits for the answer has had a moment to take it up.
async fn once_taken_up(client: &Client, id: &str) -> anyhow::Result<RunView> {
    let deadline = tokio::time::Instant::now() + Duration::from_millis(750);
    loop {
        let run: RunView = client.get(&format!("/runs/{id}")).await?;
        if run.status != Status::Queued || tokio::time::Instant::now() >= deadline {
            return Ok(run);
        }
        tokio::time::sleep(Duration::from_millis(25)).await;
    }
}
