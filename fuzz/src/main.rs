//! Feeds libFuzzer's input to the parser that `PARSER` names, and asserts what must hold for any input.
#![no_main]

use std::collections::HashSet;
use std::path::Path;
use std::sync::LazyLock;

use loopgate::domain::checks::protect::{Checks, Content};
use loopgate::domain::checks::{Scan, Scanner, headline, read_junit, without_noise};
use loopgate::domain::gate::{Places, Policy, check_rule, first_match};
use loopgate::domain::input::Format;
use loopgate::domain::queue::checklist;
use loopgate::domain::spec::Spec;
use loopgate::domain::time::Period;
use loopgate::hooks::agents::replay::check_replay;

static PARSER: LazyLock<String> = LazyLock::new(|| std::env::var("PARSER").expect("fuzz/run sets PARSER"));

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let text = &String::from_utf8_lossy(bytes);
    match PARSER.as_str() {
        "agent" => check_replay(text),
        "checklist" => tasks(text),
        "document" => document(text),
        "duration" => duration(text),
        "gate" => gate(text),
        "junit" => junit(bytes),
        "protect" => protect(text),
        "summary" => summary(bytes),
        other => panic!("there is no parser named {other}"),
    }
});

fn tasks(markdown: &str) {
    let markdown = markdown.replace('\r', "");
    let read = checklist::read(&markdown);
    assert_eq!(read, checklist::read(&markdown.replace('\n', "\r\n")), "line ends play no part");
    let Ok(batch) = read else { return };
    let ids: HashSet<_> = batch.tasks.iter().map(|task| &task.id).collect();
    assert!(ids.len() == batch.tasks.len() && batch.done.iter().all(|id| ids.contains(id)));
    let summaries: usize = batch.tasks.iter().flat_map(|task| &task.summary).map(String::len).sum();
    assert!(summaries <= 2 * markdown.len());
}

fn document(text: &str) {
    for format in [Format::Toml, Format::Json] {
        match format.read::<Spec>(text).and_then(Spec::freeze) {
            Ok(spec) => {
                let stored = serde_json::to_string(&spec).expect("a spec is JSON");
                let again = Format::Json.read::<Spec>(&stored).expect("a spec reads as it was stored");
                assert_eq!(serde_json::to_string(&again).expect("a spec is JSON"), stored);
            }
            Err(invalid) => assert!(!invalid.message.is_empty() && invalid.syntax_at.is_none_or(|at| at <= text.len())),
        }
    }
}

fn duration(text: &str) {
    let Ok(period) = text.parse::<Period>() else { return };
    let stored: Period = serde_json::from_value(serde_json::json!(period)).expect("a duration reads as it was stored");
    assert!(stored.0.abs_diff(period.0).as_micros() == 0);
    let shown: Period = period.to_string().parse().expect("a duration reads as it is shown");
    assert!(shown.0.abs_diff(period.0).as_secs() == 0);
}

fn gate(text: &str) {
    if check_rule(text).is_ok() {
        assert!(first_match(&[text.into()], text).is_some(), "a rule matches its own words");
    }
    let places = Places {
        workspace: "/home/me/app".into(),
        users_folder: Some("/home/me/app".into()),
        data: "/home/me/data".into(),
        home: Some("/home/me".into()),
        temp: vec!["/tmp".into()],
    };
    let policy = Policy { rules: Vec::new(), defaults: true, may_ship: false, places };
    let reason = |text: &str| policy.hold_reason(text, &policy.places.workspace);
    assert!(reason(text).is_none_or(|reason| !reason.is_empty()));
    // A shell runs each line before it reads the next.
    assert!(reason(&format!("git push\n{text}")).is_some(), "nothing that follows a push hides it");
}

fn junit(xml: &[u8]) {
    let Ok(report) = read_junit(xml) else { return };
    let cases = xml.windows(8).filter(|word| word == b"testcase").count() as u64;
    assert!(report.counts.ran() + report.counts.skipped <= cases && report.named_passes <= report.counts.passed);
}

/// The file as it was is the input less its middle third.
fn protect(now: &str) {
    let [from, to] = [1, 2].map(|thirds| now.floor_char_boundary(now.len() * thirds / 3));
    let start = [&now[..from], &now[to..]].concat();
    let checks = Checks::new([now.lines().next().unwrap_or_default(), "npm test"], &|_| None);
    for path in ["src/lib.rs", "Cargo.toml", "pyproject.toml", "package.json", "setup.cfg"].map(Path::new) {
        assert!(checks.original(path, Some(now), Some(now)).is_none_or(|same| same.content == Content::Start));
        if let Some(Content::Merged(merged)) = checks.original(path, Some(&start), Some(now)).map(|it| it.content) {
            assert!(merged.len() <= 200 * (now.len() + 10));
        }
    }
}

fn summary(output: &[u8]) {
    let scan = |output: &[u8], piece: usize| -> Scan {
        let mut scanner = Scanner::default();
        output.chunks(piece).for_each(|bytes| scanner.feed(0, bytes));
        scanner.feed(1, &output[..output.len() / 2]);
        scanner.finish()
    };
    // Now and then it is made long enough to be cut.
    let times = if output.len() % 32 == 1 { 20_000 / output.len().max(200) + 1 } else { 1 };
    let output = output.repeat(times);
    let whole = scan(&output, usize::MAX);
    assert_eq!(whole, scan(&output, 61), "how the output arrives plays no part");
    assert!(whole.detail.len() <= 16 * 1024 && whole.detail.contains(headline(&whole.detail)));
    assert!(without_noise(&whole.detail).len() <= whole.detail.len());
}
