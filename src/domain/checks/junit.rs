//! JUnit XML. Its dialects agree on little but `testcase`, so the totals are counted, never read.

use std::io::BufRead;

use quick_xml::Reader;
use quick_xml::errors::IllFormedError;
use quick_xml::events::{BytesStart, Event};

use super::report::{TestReport, Verdict};
use crate::domain::call::{CallEnd, Outcome};

impl Outcome {
    /// Takes a verify's tests from its JUnit reports. One that cannot be read shows nothing, and so is no pass.
    pub fn add_reports(&mut self, reports: Result<Option<TestReport>, String>) {
        let CallEnd::Replied(reply) = &mut self.end else { return };
        let reply = std::sync::Arc::make_mut(reply);
        let passed = reply.goal_met == Some(true);
        match reports {
            Ok(Some(report)) => reply.tests = Some(report.into()),
            Ok(None) if passed => self.warnings.push("verify passed, but wrote no report that `junit` names".into()),
            Err(error) if passed => (reply.goal_met, reply.detail) = (Some(false), Some(error.into())),
            Ok(None) | Err(_) => {}
        }
    }
}

/// The tests in one report.
pub fn read_junit(xml: impl BufRead) -> Result<TestReport, quick_xml::Error> {
    let mut reader = Reader::from_reader(xml);
    reader.config_mut().expand_empty_elements = true;
    let (mut report, mut buffer) = (TestReport::default(), Vec::new());
    let (mut case, mut open) = (None, 0_usize);
    loop {
        let event = reader.read_event_into(&mut buffer)?;
        open = (open + usize::from(matches!(event, Event::Start(_))))
            .saturating_sub(matches!(event, Event::End(_)).into());
        match event {
            Event::Start(tag) => match (tag.local_name().as_ref(), &mut case) {
                ("testcase", _) => case = Some((case_name(&tag)?, Verdict::Passed)),
                ("failure" | "error", Some((_, verdict))) => *verdict = Verdict::Failed,
                ("skipped", Some((_, verdict))) => *verdict = Verdict::Skipped,
                _ => {}
            },
            Event::End(tag) if tag.local_name().as_ref() == "testcase" => {
                if let Some((name, verdict)) = case.take() {
                    report.counts.add(verdict, 1);
                    if let Some(name) = name {
                        report.name(verdict, &name);
                    }
                }
            }
            // The runner was cut short, and the tests that are missing may have failed.
            Event::Eof if open > 0 => return Err(IllFormedError::MissingEndTag("testsuite".into()).into()),
            Event::Eof => return Ok(report),
            _ => {}
        }
        buffer.clear();
    }
}

/// `None` for what stands in for a file that did not load: it is gone once the file is repaired.
fn case_name(tag: &BytesStart<'_>) -> Result<Option<String>, quick_xml::Error> {
    let attribute = |key: &str| -> Result<Option<String>, quick_xml::Error> {
        let Some(found) = tag.try_get_attribute(key)? else { return Ok(None) };
        Ok(Some(found.normalized_value(quick_xml::XmlVersion::Implicit1_0)?.into_owned()))
    };
    let name = attribute("name")?.unwrap_or_default();
    Ok(match attribute("classname")? {
        Some(class) if class.is_empty() || (class == name && class.contains('.')) => None,
        Some(class) => Some(format!("{class}::{name}")),
        None => Some(name),
    })
}
