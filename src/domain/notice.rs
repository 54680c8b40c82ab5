//! A wake as it is pushed: itself, or a message that a person reads in Slack or ntfy.

use serde_json::{Value, json};

use super::checks::pattern;
use super::recipient::PushFormat;
use super::text;
use super::wake::Wake;

/// Slack refuses a section of more than 3,000 characters, and escaping lengthens text.
const SLACK_SECTION: usize = 2900;
/// ntfy turns a message of more than 4,096 bytes into an attachment.
const NTFY_MESSAGE: usize = 3000;

pub struct Push {
    pub headers: Vec<(&'static str, String)>,
    pub body: String,
}

pub fn push(wake: &Wake, format: PushFormat) -> Push {
    let as_json =
        |body: Value| Push { headers: vec![("content-type", "application/json".into())], body: body.to_string() };
    let Wake { id, kind, recipient, run_id, payload, status, created_at, .. } = wake;
    match format {
        PushFormat::Json => as_json(json!({
            "id": id, "kind": kind, "recipient": recipient, "run_id": run_id,
            "payload": payload, "status": status, "created_at": created_at,
        })),
        PushFormat::Slack => as_json(Notice::of(wake).for_slack()),
        PushFormat::Ntfy => Notice::of(wake).for_ntfy(),
    }
}

/// Why Slack or ntfy refused a push. Any other body is left out, since an error page may quote the URL.
pub fn refusal(format: PushFormat, body: &[u8]) -> Option<String> {
    match format {
        PushFormat::Json => None,
        PushFormat::Slack => Some(pattern!(r"^[a-z_]{1,64}$").find(str::from_utf8(body).ok()?)?.as_str().into()),
        PushFormat::Ntfy => {
            let error: Value = serde_json::from_slice(body).ok()?;
            // The advice that follows names ntfy's plans and pages.
            let cause = error["error"].as_str().filter(|_| error["code"].is_u64())?.split(';').next()?;
            Some(text::one_line(cause, 200))
        }
    }
}

struct Notice<'a> {
    /// One line of printable ASCII, so that it fits in a header.
    title: String,
    /// Untrusted, and never empty.
    paragraphs: Vec<String>,
    link: Option<&'a str>,
    needs_person: bool,
}

impl Notice<'_> {
    fn of(wake: &Wake) -> Notice<'_> {
        let payload = &wake.payload;
        let field = |name: &str| match &payload[name] {
            Value::Null => String::new(),
            value => text::of_value(value).into_owned(),
        };
        let who = match (&wake.run_id, payload["queue"].as_str()) {
            (Some(run), _) => format!("Run {run}"),
            (None, Some(queue)) => format!("Queue {queue}"),
            (None, None) => "loopgate".into(),
        };
        // A sender's own wake has no subject, so it cannot pass for loopgate's, or bring a link.
        let kind = wake.subject.as_ref().map(|_| wake.kind.as_str());
        let (title, mut paragraphs) = match kind {
            Some("decision_request") => (
                format!("{who} needs a decision: {}", field("key")),
                vec![field("goal"), field("reason"), field("action")],
            ),
            Some("loop_done") => {
                let spent = format!("Iterations: {}. Tokens: {}.", field("iterations"), field("tokens_used"));
                (format!("{who} ended: {}", field("status")), vec![field("reason"), spent])
            }
            Some("next_iteration") => (
                format!("{who} is ready for its next turn"),
                vec![format!("Iterations: {}.", field("after_iteration"))],
            ),
            _ => {
                let message = payload.get("text").unwrap_or(payload);
                (format!("{who}: {}", wake.kind), vec![text::of_value(message).into_owned()])
            }
        };
        paragraphs.retain(|paragraph| !paragraph.trim().is_empty());
        Notice {
            title: text::head(&title.replace(|c: char| !c.is_ascii_graphic(), " "), 250).into(),
            paragraphs,
            link: kind.and(payload["url"].as_str()),
            needs_person: kind == Some("decision_request"),
        }
    }

    fn for_slack(&self) -> Value {
        let plain = |text: &str| json!({"type": "section", "text": {"type": "plain_text", "text": slack_text(text), "emoji": false}});
        let mut blocks: Vec<Value> =
            std::iter::once(&self.title).chain(&self.paragraphs).map(|text| plain(text)).collect();
        if let Some(link) = self.link {
            let text =
                format!("<{}|{}>", slack_text(link), if self.needs_person { "Review and decide" } else { "Open" });
            blocks.push(json!({"type": "section", "text": {"type": "mrkdwn", "text": text, "verbatim": true}}));
        }
        let fallback = slack_text(format!("{} {}", self.title, self.link.unwrap_or_default()).trim_end());
        json!({"text": fallback, "blocks": blocks, "mrkdwn": false, "unfurl_links": false, "unfurl_media": false})
    }

    fn for_ntfy(&self) -> Push {
        let mut headers = vec![("content-type", "text/plain; charset=utf-8".into()), ("title", self.title.clone())];
        headers.extend(self.link.map(|link| ("click", link.into())));
        headers.extend(self.needs_person.then(|| ("priority", "high".into())));
        let message = self.paragraphs.join("\n\n");
        let body = format!("{}\n\n{}", text::clip(&message, NTFY_MESSAGE), self.link.unwrap_or_default());
        Push { headers, body: body.trim().into() }
    }
}

/// Slack reads `<…>` as a mention or a link.
fn slack_text(text: &str) -> String {
    let mut escaped = String::new();
    for c in text.chars() {
        match c {
            _ if escaped.len() >= SLACK_SECTION => return escaped + "…",
            '&' => escaped.push_str("&amp;"),
            '<' => escaped.push_str("&lt;"),
            '>' => escaped.push_str("&gt;"),
            _ => escaped.push(c),
        }
    }
    escaped
}
