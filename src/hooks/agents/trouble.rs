//! Tells a usage limit from a login error, a billing error and any other failure.

use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::report::Failure;
use crate::domain::checks::pattern;
use crate::domain::text;
use crate::domain::time::{Period, Time};

#[derive(Debug, PartialEq)]
pub enum Trouble {
    Limit { until: Option<Time>, said: String },
    Login(String),
    Billing(String),
    Budget,
    Other(String),
}

impl Trouble {
    /// `zone` is the one in which the agent tells the time.
    pub fn of(failure: Failure, now: Timestamp, zone: &TimeZone) -> Trouble {
        let Failure { said, status, resets, over_budget, .. } = failure;
        let status = status.or_else(|| pattern!(r"status:? (\d{3})\b").captures(&said)?[1].parse().ok());
        let until = resets.or_else(|| reset_named_in(&said, now, zone));
        let limit = pattern!(r"(?i)(usage|rate|session|weekly|hour) limit|hit your limit|too many requests");
        let billing = pattern!(r"(?i)credit balance|billing|insufficient.(quota|funds|credits|balance)|out of credits");
        let login = pattern!(
            r"(?i)not logged in|/login|log ?in again|sign in again|api[ -]key (is missing|not valid)|invalid api[ -]key|missing environment variable|refresh token"
        );
        let line = text::one_line(&said, 500);
        match status {
            _ if over_budget => Trouble::Budget,
            Some(401 | 403) => Trouble::Login(line),
            // A limit's message may offer to sell more; a reset shows that waiting will do.
            _ if status == Some(402) || (billing.is_match(&said) && until.is_none()) => Trouble::Billing(line),
            _ if status == Some(429) || limit.is_match(&said) => Trouble::Limit { until, said: line },
            _ if login.is_match(&said) => Trouble::Login(line),
            _ => Trouble::Other(said),
        }
    }
}

/// "try again in 2 hours 5 minutes", "try again at 2:55 PM" or "try again at Jan 3rd, 2027 2:55 PM".
fn reset_named_in(said: &str, now: Timestamp, zone: &TimeZone) -> Option<Time> {
    let after = pattern!(r"(?i)(?:again in|retry in|reset after) ((?:\d+(?:\.\d+)? ?(?:ms|[dhms][a-z]*),? ?)+)");
    if let Some(found) = after.captures(said) {
        let Period(wait) = found[1].trim_end_matches([',', ' ']).parse().ok()?;
        return Some(Time::from(now) + wait);
    }
    let at = pattern!(r"(?i)again at (?:([a-z]{3}) (\d+)[a-z]*, (\d{4}) )?(\d+:\d\d) ?([AP]M)").captures(said)?;
    let time = jiff::civil::Time::strptime("%I:%M %p", format!("{} {}", &at[4], &at[5])).ok()?;
    // The seconds are not told, so the reset is surely past only when that minute is.
    let on = |date: jiff::civil::Date| {
        Some(Time::from(zone.to_timestamp(date.to_datetime(time)).ok()?) + Duration::from_secs(60))
    };
    match at.get(1) {
        Some(month) => {
            on(jiff::civil::Date::strptime("%b %d %Y", format!("{} {} {}", month.as_str(), &at[2], &at[3])).ok()?)
        }
        None => {
            let today = zone.to_datetime(now).date();
            on(today).filter(|reset| *reset > Time::from(now)).or_else(|| on(today.tomorrow().ok()?))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn trouble(said: &str, status: Option<u64>) -> Trouble {
        let failure = Failure { said: said.into(), status, ..Failure::default() };
        Trouble::of(failure, "2027-01-02T12:00:00Z".parse().unwrap(), &TimeZone::fixed(jiff::tz::offset(2)))
    }

    #[test]
    fn a_reset_is_read_from_prose_in_local_time() {
        for (words, reset) in [
            ("try again at 2:55 PM.", "2027-01-02T12:56:00.000Z"),
            ("try again at 9:05 AM.", "2027-01-03T07:06:00.000Z"),
            ("try again at Jan 5th, 2027 2:55 PM.", "2027-01-05T12:56:00.000Z"),
            ("try again in 1 day 2 hours 5 minutes.", "2027-01-03T14:05:00.000Z"),
            ("check your billing details. Please retry in 34.5s.", "2027-01-02T12:00:34.500Z"),
            ("Your quota will reset after 2h3m4s.", "2027-01-02T14:03:04.000Z"),
        ] {
            let Trouble::Limit { until: Some(until), .. } = trouble(words, Some(429)) else { panic!("{words}") };
            assert_eq!(until.to_string(), reset, "{words}");
        }
    }

    #[test]
    fn only_what_a_person_must_mend_is_a_login_or_billing_error() {
        assert!(matches!(trouble("Quota exceeded. Check your plan and billing details.", None), Trouble::Billing(_)));
        assert!(matches!(trouble("Your credit balance is too low", Some(400)), Trouble::Billing(_)));
        assert!(matches!(trouble("Not logged in · Please run /login", None), Trouble::Login(_)));
        assert!(matches!(trouble("Missing environment variable: `KEY`.", None), Trouble::Login(_)));
        assert!(matches!(trouble("Internal server error", Some(500)), Trouble::Other(_)));
        assert!(matches!(trouble("prompt is too long", Some(400)), Trouble::Other(_)));
    }
}
