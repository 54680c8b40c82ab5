//! Reflexion and optimize.

mod episodes;
mod examples;
mod lessons;
mod optimize;

use serde_json::Value;

use crate::support::Api;

/// The payloads of a run's events of one kind.
fn events(api: &Api, id: &str, kind: &str) -> Vec<Value> {
    let all = api.items(&format!("/runs/{id}/events?limit=1000"));
    all.into_iter().filter(|event| event["kind"] == kind).map(|event| event["payload"].clone()).collect()
}

/// One field of each item.
fn each(items: &[Value], field: &str) -> Value {
    items.iter().map(|item| item[field].clone()).collect()
}
