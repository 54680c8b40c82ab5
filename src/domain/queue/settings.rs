//! What a person says a queue is.

use std::num::{NonZeroU32, NonZeroU64};

use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::domain::input::{Invalid, require};
use crate::domain::spec::forms::{FlagOr, OrOff};
use crate::domain::spec::{Hook, Spec};
use crate::domain::time::{Period, Time};

words! {
    #[derive(Default)]
    pub enum Mode {
        /// Nothing starts until a person answers a `discovery` decision.
        #[default]
        Propose = "propose",
        /// The best ready task starts by itself.
        Auto = "auto",
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = QueueSettings)]
pub struct Settings {
    /// What each task runs as. Its `goal` becomes guidance for every task.
    pub spec: Spec,
    #[serde(default)]
    pub mode: Mode,
    /// How many tasks run at once. Default: 1.
    #[serde(default = "one")]
    #[schema(minimum = 1, maximum = 1000)]
    pub concurrency: usize,
    /// How often a task may fail before it is parked, or `false` for no limit. Default: 3.
    #[serde(default = "three")]
    #[schema(value_type = FlagOr<u32>, inline)]
    pub max_attempts: OrOff<NonZeroU32>,
    /// How long a task that failed waits. Default: 30 s.
    #[serde(default = "half_a_minute")]
    pub retry_after: Period,
    /// How many runs it starts in all, retries included.
    #[schema(value_type = Option<u64>, minimum = 1)]
    pub max_tasks: Option<NonZeroU64>,
    /// Tokens for all its tasks together.
    #[schema(value_type = Option<u64>, minimum = 1)]
    pub token_budget: Option<NonZeroU64>,
    /// US dollars for all its tasks together.
    pub cost_budget: Option<f64>,
    /// When it stops: the next "07:00" in the machine's time zone, an RFC 3339 time, or a duration such as "8h".
    pub until: Option<String>,
    /// Supplies tasks, as `{"tasks": […]}`. Ids that the queue knows are ignored.
    pub discover: Option<Hook>,
    /// How often `discover` is called, besides each time the queue runs dry. Default: 5 min.
    #[serde(default = "five_minutes")]
    pub discover_every: Period,
}

fn one() -> usize {
    1
}

fn three() -> OrOff<NonZeroU32> {
    OrOff::On(NonZeroU32::MIN.saturating_add(2))
}

fn half_a_minute() -> Period {
    Period::seconds(30)
}

fn five_minutes() -> Period {
    Period::seconds(300)
}

impl Settings {
    /// Checks all but the spec's own fields.
    pub fn validate(&self) -> Result<(), Invalid> {
        require(self.spec.id.is_none(), "spec.id", "names one run, and a queue starts many; leave it out")?;
        require((1..=1000).contains(&self.concurrency), "concurrency", "must be between 1 and 1000")?;
        require(self.cost_budget.is_none_or(|usd| usd > 0.0), "cost_budget", "must be above 0")?;
        require(self.discover_every >= Period::seconds(1), "discover_every", "must be at least 1 s")?;
        self.discover.iter().try_for_each(|hook| hook.validate().map_err(|fault| fault.under("discover")))
    }

    /// When `until` next comes.
    pub fn ends_at(&self, now: Time, zone: &TimeZone) -> Result<Option<Time>, Invalid> {
        let fault = || Invalid::new("until", r#"write a time such as "07:00" or "2027-01-31T07:00:00Z", or "8h""#);
        self.until.as_deref().map(|until| end_time(until.trim(), now, zone).ok_or_else(fault)).transpose()
    }

    /// As those who can read the queue may see it.
    pub fn masked(&self) -> Settings {
        let mut settings = Settings { spec: self.spec.masked(), ..self.clone() };
        settings.discover.iter_mut().for_each(Hook::mask);
        settings
    }
}

fn end_time(until: &str, now: Time, zone: &TimeZone) -> Option<Time> {
    if let Ok(instant) = until.parse::<jiff::Timestamp>() {
        return Some(instant.into());
    }
    let formats = ["%H:%M", "%H:%M:%S", "%I%p", "%I:%M%p", "%I %p", "%I:%M %p"];
    let Some(clock) = formats.iter().find_map(|format| jiff::civil::Time::strptime(format, until).ok()) else {
        // A bare "7" could be an hour of the day as well as seconds.
        return until.parse::<Period>().ok().filter(|_| until.parse::<f64>().is_err()).map(|period| now + period.0);
    };
    let today = zone.to_datetime(now.timestamp()).date();
    let on = |day: jiff::civil::Date| zone.to_timestamp(day.to_datetime(clock)).ok().map(Time::from);
    on(today).filter(|end| *end > now).or_else(|| on(today.tomorrow().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_end_time_is_the_next_one_on_the_local_clock() {
        let at = |text: &str| Time::from(text.parse::<jiff::Timestamp>().unwrap());
        // The clocks go forward in this night.
        let (evening, berlin) = (at("2027-03-27T21:00:00Z"), TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap());
        for until in ["07:00", "7:00", "7am", "8h", "2027-03-28T07:00:00+02:00"] {
            assert_eq!(end_time(until, evening, &berlin), Some(at("2027-03-28T05:00:00Z")), "{until}");
        }
        assert_eq!(end_time("23:30", evening, &berlin), Some(at("2027-03-27T22:30:00Z")));
        for until in ["7", "25:00", "dawn", ""] {
            assert_eq!(end_time(until, evening, &berlin), None, "{until}");
        }
    }
}
