//! A named loop: a spec that others may start with only a goal and an input, or that a schedule starts.

use croner::Cron;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::input::{Invalid, require};
use super::spec::Spec;
use super::spec::forms::TextOr;
use super::time::Time;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct LoopSettings {
    pub spec: Spec,
    /// A cron expression in UTC, or one with its time zone.
    #[schema(inline)]
    pub schedule: Option<TextOr<Schedule>>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Schedule {
    /// Five fields, or six with seconds first.
    pub cron: String,
    /// An IANA name such as `Europe/Berlin`. Default: UTC.
    #[serde(default = "utc", alias = "timezone", alias = "tz")]
    pub time_zone: String,
}

fn utc() -> String {
    "UTC".into()
}

impl Schedule {
    /// Its first firing after `now`, if it has one.
    fn next_after(&self, now: Time) -> Result<Option<Time>, Invalid> {
        let cron: Cron = self.cron.parse().map_err(|error| {
            Invalid::new("cron", format!(r#"{error}; write five fields, such as "30 2 * * MON-FRI""#))
        })?;
        let whole_second = Time(now.0 - now.0.rem_euclid(1000)).timestamp();
        let local = whole_second.in_tz(&self.time_zone).map_err(|_| {
            Invalid::new("time_zone", r#"is not a time zone that this machine knows, such as "Europe/Berlin""#)
        })?;
        Ok(cron.find_next_occurrence(&local, false).ok().map(|next| next.timestamp().into()))
    }
}

/// All that whoever starts a named loop may say.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, default)]
pub struct LoopStart {
    /// The run's id. Generated if absent.
    pub id: Option<String>,
    /// Default: the spec's.
    pub goal: Option<String>,
    /// Default: the spec's.
    pub input: Value,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct NamedLoop {
    pub name: String,
    /// With defaults filled in. The API masks its secrets.
    pub spec: Spec,
    pub schedule: Option<Schedule>,
    /// When the schedule next fires.
    pub next_at: Option<Time>,
    /// The run that the schedule last started.
    pub last_run: Option<String>,
    pub last_fired_at: Option<Time>,
    /// How many firings were skipped because the last run had not ended.
    pub skipped: u64,
}

impl NamedLoop {
    /// `earlier` is the loop that it replaces.
    pub fn new(name: &str, settings: LoopSettings, earlier: Option<NamedLoop>, now: Time) -> Result<Self, Invalid> {
        let LoopSettings { spec, schedule } = settings;
        require(spec.id.is_none(), "spec.id", "names one run, and a loop starts many; leave it out")?;
        let schedule = schedule.map(|schedule| match schedule {
            TextOr::Text(cron) => Schedule { cron, time_zone: utc() },
            TextOr::Table(schedule) => schedule,
        });
        let next_at = schedule.as_ref().map(|schedule| schedule.next_after(now).map_err(|e| e.under("schedule")));
        let next_at = next_at.transpose()?.flatten();
        require(schedule.is_none() || next_at.is_some(), "schedule.cron", "would never fire")?;
        Ok(match earlier {
            // A firing that is due must not be lost to a change of the spec.
            Some(earlier) if earlier.schedule == schedule => NamedLoop { spec, ..earlier },
            Some(earlier) => NamedLoop { spec, schedule, next_at, ..earlier },
            None => NamedLoop {
                name: name.into(),
                spec,
                schedule,
                next_at,
                last_run: None,
                last_fired_at: None,
                skipped: 0,
            },
        })
    }

    pub fn spec_for(&self, LoopStart { id, goal, input }: LoopStart) -> Spec {
        let mut spec = Spec { id, ..self.spec.clone() };
        spec.goal = goal.or(spec.goal);
        if !input.is_null() {
            spec.input = input;
        }
        spec.labels.insert("loop".into(), self.name.clone());
        spec
    }

    /// Uses up the firing that is due, and any that were missed. `run` is the one it starts, or `None` if it is skipped.
    pub fn fire(&mut self, run: Option<String>, now: Time) -> Result<(), Invalid> {
        self.next_at = self.schedule.as_ref().map_or(Ok(None), |schedule| schedule.next_after(now))?;
        match run {
            Some(run) => (self.last_run, self.last_fired_at) = (Some(run), Some(now)),
            None => self.skipped += 1,
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_daily_firing_happens_once_on_the_nights_when_clocks_change() {
        let at = |text: &str| Time::from(text.parse::<jiff::Timestamp>().unwrap());
        let schedule = Schedule { cron: "30 2 * * *".into(), time_zone: "Europe/Berlin".into() };
        let next = |after| schedule.next_after(at(after)).unwrap().unwrap();
        assert_eq!(next("2027-03-27T12:00:00Z"), at("2027-03-28T01:00:00Z"));
        assert_eq!(next("2027-10-30T12:00:00Z"), at("2027-10-31T00:30:00Z"));
        assert_eq!(next("2027-10-31T00:30:00.004Z"), at("2027-11-01T01:30:00Z"));
    }
}
