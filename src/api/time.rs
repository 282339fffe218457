//! Durations and times as users write them. Both keep their text, which the cloud ID is a hash of.

use std::{borrow::Cow, fmt, str::FromStr};

use jiff::{SignedDuration, Timestamp};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use super::rules::rule;

const DURATION_FIX: &str = "write a duration in days, hours, minutes and seconds, such as 90s, 5h30m or 1d2h";
const TIME_FIX: &str = "write an RFC 3339 time with its offset, such as 2030-05-02T07:00:00Z";

/// A length of time: `90s`, `5h30m`, `1d2h`, `3.5s`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct DurationSpec {
    text: Box<str>,
    value: SignedDuration,
}

impl DurationSpec {
    pub fn get(&self) -> SignedDuration {
        self.value
    }

    /// As a person would write it. `None` if it is negative, or longer than can be written.
    pub fn tidy(value: SignedDuration) -> Option<Self> {
        let total = u64::try_from(value.as_secs()).ok()?;
        let parts = [(total / 86_400, "d"), (total / 3600 % 24, "h"), (total / 60 % 60, "m")];
        let mut text: Vec<_> =
            parts.iter().filter(|(count, _)| *count > 0).map(|(count, unit)| format!("{count}{unit}")).collect();
        let rest = value - SignedDuration::from_mins(value.as_mins());
        if !rest.is_zero() || text.is_empty() {
            text.push(seconds_text(rest));
        }
        text.concat().parse().ok()
    }

    /// Google's spelling: seconds only.
    pub fn in_seconds(&self) -> Self {
        Self { text: seconds_text(self.value).into(), value: self.value }
    }
}

fn seconds_text(value: SignedDuration) -> String {
    let fraction = format!(".{:09}", value.subsec_nanos());
    format!("{}{}s", value.as_secs(), fraction.trim_end_matches('0').trim_end_matches('.'))
}

impl FromStr for DurationSpec {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let value = parse_duration(text).ok_or_else(|| format!("{text:?} is not valid; {DURATION_FIX}"))?;
        Ok(Self { text: text.into(), value })
    }
}

/// Not jiff's parser: a day is always 24 hours here, and exactly the CRD's grammar must pass.
fn parse_duration(text: &str) -> Option<SignedDuration> {
    let digits = |text: &str, most: usize| {
        (text.len() <= most && text.bytes().all(|b| b.is_ascii_digit())).then(|| text.parse::<i64>().ok())?
    };
    let mut rest = text;
    let mut total = SignedDuration::ZERO;
    for (unit, seconds, most) in [('d', 86_400, 4), ('h', 3600, 5), ('m', 60, 7)] {
        if let Some((count, tail)) = rest.split_once(unit) {
            total += SignedDuration::from_secs(digits(count, most)? * seconds);
            rest = tail;
        }
    }
    if !rest.is_empty() {
        let seconds = rest.strip_suffix('s')?;
        let (whole, fraction) = seconds.split_once('.').unwrap_or((seconds, "0"));
        digits(fraction, 9)?;
        total += SignedDuration::from_secs(digits(whole, 9)?);
        total += SignedDuration::from_nanos(digits(&format!("{fraction:0<9}"), 9)?);
    }
    (!text.is_empty()).then_some(total)
}

impl JsonSchema for DurationSpec {
    fn schema_name() -> Cow<'static, str> {
        "Duration".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let pattern = "^([0-9]{1,4}d)?([0-9]{1,5}h)?([0-9]{1,7}m)?([0-9]{1,9}([.][0-9]{1,9})?s)?$";
        let check = rule(format!("self != '' && self.matches('{pattern}')"), DURATION_FIX);
        json_schema!({"type": "string", "maxLength": 40, "x-kubernetes-validations": [check]})
    }
}

/// A point in time, in RFC 3339.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct TimeSpec {
    text: Box<str>,
    value: Timestamp,
}

impl TimeSpec {
    pub fn get(&self) -> Timestamp {
        self.value
    }
}

impl FromStr for TimeSpec {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let value = text.parse().map_err(|_| format!("{text:?} is not valid; {TIME_FIX}"))?;
        Ok(Self { text: text.into(), value })
    }
}

impl JsonSchema for TimeSpec {
    fn schema_name() -> Cow<'static, str> {
        "Time".into()
    }

    // Not `format: date-time`: it admits values on which CEL then fails, and that would block every
    // later write to the object. The call to `timestamp` refuses days that do not exist.
    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let pattern = "^(19|2[0-9])[0-9]{2}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-5][0-9]([.][0-9]{1,9})?\
                       (Z|[+-]([01][0-9]|2[0-3]):[0-5][0-9])$";
        let check = rule(format!("self.matches('{pattern}') && timestamp(self).getFullYear() > 0"), TIME_FIX);
        json_schema!({"type": "string", "maxLength": 40, "x-kubernetes-validations": [check]})
    }
}

macro_rules! as_written {
    ($name:ident) => {
        impl TryFrom<String> for $name {
            type Error = String;

            fn try_from(text: String) -> Result<Self, String> {
                text.parse()
            }
        }

        impl From<$name> for String {
            fn from(value: $name) -> String {
                value.text.into()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&self.text)
            }
        }
    };
}
as_written!(DurationSpec);
as_written!(TimeSpec);

/// `time + span`, stopping at the end of time: adding with `+` would panic there.
pub fn after(time: Timestamp, span: SignedDuration) -> Timestamp {
    time.checked_add(span).unwrap_or(if span.is_negative() { Timestamp::MIN } else { Timestamp::MAX })
}

/// The earliest of the times that are set.
pub fn earliest(times: impl IntoIterator<Item = Option<Timestamp>>) -> Option<Timestamp> {
    times.into_iter().flatten().min()
}

/// `time` as status shows it: in whole seconds, rounded down.
pub fn whole_seconds(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}

/// How long to sleep for `time`. At most an hour: timers do not follow the wall clock, and cannot reach a date years away.
pub fn time_until(time: Timestamp, now: Timestamp) -> std::time::Duration {
    time.duration_since(now).clamp(SignedDuration::ZERO, SignedDuration::from_hours(1)).unsigned_abs()
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn durations_are_sent_in_seconds() {
        let cases = [
            ("90s", "90s"),
            ("5h30m", "19800s"),
            ("1d2h", "93600s"),
            ("3.5s", "3.5s"),
            ("1m0.000000001s", "60.000000001s"),
            ("0s", "0s"),
            ("100s", "100s"),
        ];
        for (written, sent) in cases {
            assert_eq!(written.parse::<DurationSpec>().unwrap().in_seconds().to_string(), sent);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 10_000,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn any_duration_keeps_its_length_in_googles_spelling(
            days in 0..=9999_i64,
            hours in 0..=9999_i64,
            minutes in 0..=999_999_i64,
            seconds in 0..=99_999_i64,
            nanos in 0..=999_999_999_i64,
        ) {
            let written: DurationSpec = format!("{days}d{hours}h{minutes}m{seconds}.{nanos:09}s").parse().unwrap();
            let whole = SignedDuration::from_secs(((days * 24 + hours) * 60 + minutes) * 60 + seconds);
            let sent: DurationSpec = written.in_seconds().to_string().parse().unwrap();
            prop_assert_eq!(sent.get(), whole + SignedDuration::from_nanos(nanos));
        }
    }

    #[test]
    fn other_spellings_of_a_duration_are_refused() {
        for text in ["", "90", "s", "1.5h", "30m5h", "-1s", "+1s", "1 h", "1ms", "1.s", "1w", "99999d"] {
            assert!(text.parse::<DurationSpec>().unwrap_err().contains("5h30m"), "{text}");
        }
    }
}
