//! Instants and durations as users write and read them.

use std::fmt;
use std::ops::Add;
use std::str::FromStr;
use std::time::Duration;

use serde::de::{self, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use utoipa::ToSchema;

/// An instant: milliseconds since 1970 in the store, RFC 3339 text elsewhere.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, ToSchema)]
#[schema(value_type = String, format = DateTime)]
pub struct Time(pub i64);

impl Time {
    /// How long after `earlier` this is; zero if it is not.
    pub fn since(self, earlier: Time) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0).max(0).unsigned_abs())
    }

    pub fn timestamp(self) -> jiff::Timestamp {
        jiff::Timestamp::from_millisecond(self.0).unwrap_or(jiff::Timestamp::MAX)
    }
}

impl From<jiff::Timestamp> for Time {
    fn from(timestamp: jiff::Timestamp) -> Self {
        Time(timestamp.as_millisecond())
    }
}

impl Add<Duration> for Time {
    type Output = Time;

    fn add(self, duration: Duration) -> Time {
        Time(self.0.saturating_add(i64::try_from(duration.as_millis()).unwrap_or(i64::MAX)))
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.3}", self.timestamp())
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        jiff::Timestamp::deserialize(deserializer).map(Time::from)
    }
}

/// A duration: seconds, or text such as `"90s"`, `"1h 30m"` or `"7d"`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Period(pub Duration);

schema_of!(Period as PeriodShape);

/// Seconds, or text such as "90s", "1h 30m" or "7d".
#[derive(ToSchema)]
#[serde(untagged)]
pub enum PeriodShape {
    Seconds(f64),
    Text(String),
}

impl Period {
    /// Ten years: long enough for any use, and safe to add to any clock.
    const LONGEST_SECONDS: f64 = 10.0 * 366.0 * 86_400.0;

    pub const fn seconds(seconds: u64) -> Self {
        Period(Duration::from_secs(seconds))
    }

    fn from_seconds(seconds: f64) -> Result<Self, String> {
        if (0.0..=Self::LONGEST_SECONDS).contains(&seconds) {
            Ok(Period(Duration::from_secs_f64(seconds)))
        } else {
            Err(format!("a duration must be between 0 and ten years, not {seconds} seconds"))
        }
    }
}

impl FromStr for Period {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let seconds = text.parse().or_else(|_| {
            let days = jiff::SpanRelativeTo::days_are_24_hours();
            let span: jiff::Span = text.parse()?;
            span.to_duration(days).map(|duration| duration.as_secs_f64())
        });
        Self::from_seconds(seconds.map_err(|_: jiff::Error| {
            format!("{text:?} is not a duration; write seconds, or text like \"90s\", \"1h 30m\" or \"7d\"")
        })?)
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let whole = self.0.as_secs();
        match whole {
            0 if self.0.is_zero() => write!(f, "0s"),
            0 => write!(f, "{}ms", self.0.as_millis()),
            1..60 => write!(f, "{}s", (self.0.as_secs_f64() * 10.0).round() / 10.0),
            _ => write!(f, "{:#}", jiff::SignedDuration::from_secs(whole.cast_signed())),
        }
    }
}

impl Serialize for Period {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0.subsec_nanos() {
            0 => serializer.serialize_u64(self.0.as_secs()),
            _ => serializer.serialize_f64(self.0.as_nanos() as f64 / 1e9),
        }
    }
}

impl<'de> Deserialize<'de> for Period {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct SecondsOrText;

        impl Visitor<'_> for SecondsOrText {
            type Value = Period;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("seconds, or text like \"90s\" or \"1h 30m\"")
            }

            fn visit_f64<E: de::Error>(self, seconds: f64) -> Result<Period, E> {
                Period::from_seconds(seconds).map_err(E::custom)
            }

            fn visit_i64<E: de::Error>(self, seconds: i64) -> Result<Period, E> {
                self.visit_f64(seconds as f64)
            }

            fn visit_u64<E: de::Error>(self, seconds: u64) -> Result<Period, E> {
                self.visit_f64(seconds as f64)
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Period, E> {
                text.parse().map_err(E::custom)
            }
        }

        deserializer.deserialize_any(SecondsOrText)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_read_as_people_write_them() {
        for (text, seconds) in [("90s", 90), ("1h 30m", 5400), ("7d", 604_800), (" 15 ", 15), ("2 hours", 7200)] {
            assert_eq!(text.parse(), Ok(Period::seconds(seconds)), "{text}");
        }
        for text in ["soon", "-5s", "-1", "NaN", "inf", "1e300", "1 month", ""] {
            assert!(text.parse::<Period>().is_err(), "{text}");
        }
    }

    #[test]
    fn durations_print_briefly() {
        let printed = [250, 1500, 5_400_000].map(|ms| Period(Duration::from_millis(ms)).to_string());
        assert_eq!(printed, ["250ms", "1.5s", "1h 30m"]);
    }
}
