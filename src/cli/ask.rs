//! Asking for a decision on the terminal.

use std::io::stdin;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::client::Client;
use super::global::refuse_in_hook;
use super::question::{self, Offer};
use super::term::{self, ACCENT, BAD, DIM, paint};
use crate::api::decisions::Decided;
use crate::domain::decision::{Choice, Decision};

const GLANCE: Duration = Duration::from_millis(40);
const LOOK_ELSEWHERE: Duration = Duration::from_millis(250);

/// Asks until the decision is settled, here or elsewhere. `false` means that the person left it for later.
pub async fn ask(client: &Client, decision: &Decision) -> anyhow::Result<bool> {
    refuse_in_hook("decide")?;
    discard_typed_ahead();
    let offers = question::offers(decision);
    question::describe(decision).into_iter().for_each(term::err);
    let menu = offers.iter().map(|offer| (letter(offer.choice), offer.choice.as_str(), offer.effect));
    for (letter, word, effect) in menu.chain([("l", "later", "leave the run paused")]) {
        term::err(paint(ACCENT.bold(), format!("    {letter}  ")) + format!("{word:<9}") + paint(DIM, effect));
    }
    loop {
        let typed = tokio::select! {
            typed = read_choice(&offers) => typed,
            () = settled_elsewhere(client, decision) => {
                tell!("");
                discard_typed_ahead();
                return Ok(true);
            }
        };
        let Some((choice, payload)) = typed else { return Ok(false) };
        let send = async {
            let answer = question::answer(decision, choice, payload.as_deref())?;
            client.post::<Decided>(&format!("/{}", decision.path()), &answer).await
        };
        match send.await {
            Ok(_) => return Ok(true),
            Err(error) => term::err(paint(BAD, format!("  {error:#}"))),
        }
    }
}

fn letter(choice: Choice) -> &'static str {
    match choice {
        Choice::Approve => "a",
        Choice::Edit => "e",
        Choice::Reject => "r",
        Choice::Respond => "s",
    }
}

/// `None` for later. An empty line chooses nothing.
async fn read_choice(offers: &[Offer]) -> Option<(Choice, Option<String>)> {
    let letters = offers.iter().map(|offer| letter(offer.choice)).collect::<Vec<_>>().join("/");
    loop {
        let line = read_line(&format!("[{letters}/l]")).await?;
        let (word, rest) = line.split_once(' ').unwrap_or((&line, ""));
        let word = word.to_lowercase();
        let word = match word.as_str() {
            "l" | "later" | "q" | "quit" if rest.is_empty() => return None,
            "y" | "yes" => "a",
            "n" | "no" => "r",
            other => other,
        };
        match offers.iter().find(|offer| word == letter(offer.choice) || word == offer.choice.as_str()) {
            // "yes but not on main" is no approval.
            Some(Offer { choice, payload: None, .. }) if rest.is_empty() => return Some((*choice, None)),
            Some(Offer { choice, payload: Some(what), .. }) => {
                let typed = if rest.is_empty() { read_line(&what.to_lowercase()).await? } else { rest.trim().into() };
                if !typed.is_empty() {
                    return Some((*choice, Some(typed)));
                }
            }
            _ => {}
        }
    }
}

/// `None` at the end of input. It never blocks in a read, so it can be dropped without losing a later line.
async fn read_line(prompt: &str) -> Option<String> {
    term::prompt(paint(ACCENT.bold(), format!("  {prompt} > ")));
    let (input, mut buffer, mut line) = (stdin(), [0; 4096], Vec::new());
    while line.last() != Some(&b'\n') {
        if poll(&mut [PollFd::new(&input, PollFlags::IN)], Some(&Timespec::default())).unwrap_or(0) == 0 {
            tokio::time::sleep(GLANCE).await;
        } else if let Ok(read @ 1..) = rustix::io::read(&input, &mut buffer) {
            line.extend_from_slice(&buffer[..read]);
        } else {
            tell!("");
            return None;
        }
    }
    Some(String::from_utf8_lossy(&line).trim().into())
}

/// What was typed before a question was shown is no answer to it.
fn discard_typed_ahead() {
    // SAFETY: it takes only a descriptor's number, and fails harmlessly on one that is no terminal.
    unsafe { libc::tcflush(libc::STDIN_FILENO, libc::TCIFLUSH) };
}

async fn settled_elsewhere(client: &Client, decision: &Decision) {
    let path = format!("/{}", decision.path());
    loop {
        match client.get::<Decision>(&path).await {
            Ok(decision) if !decision.is_pending() => return,
            Err(error) if !super::client::is_passing(&error) => return,
            _ => tokio::time::sleep(LOOK_ELSEWHERE).await,
        }
    }
}
