//! gcloud's ways of writing lists, dictionaries, durations and times.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use crate::api::time::{DurationSpec, TimeSpec, after, whole_seconds};

pub type Dictionary = BTreeMap<String, String>;

#[derive(Clone)]
pub struct ListValue(pub Vec<String>);

/// `a,b`, or `^;^a;b` to choose the separator.
#[expect(clippy::unnecessary_wraps, reason = "a parser for clap")]
pub fn list(text: &str) -> Result<ListValue, String> {
    let (separator, items) = match text.strip_prefix('^').and_then(|rest| rest.split_once('^')) {
        Some((separator, items)) if !separator.is_empty() => (separator, items),
        _ => (",", text),
    };
    Ok(ListValue(items.split_terminator(separator).map(Into::into).collect()))
}

pub fn dictionary(text: &str) -> Result<Dictionary, String> {
    let entry = |item: &String| match item.split_once('=') {
        Some((key, value)) if !key.is_empty() => Ok((key.into(), value.into())),
        _ => Err(format!(
            "{item:?} is not KEY=VALUE; if a value has a comma, choose another separator, as in ^;^KEY=a,b"
        )),
    };
    list(text)?.0.iter().map(entry).collect()
}

/// `5h30m`, `1.5d`, `PT6H`, `P1W` and the like, in any case.
pub fn duration(text: &str) -> Result<DurationSpec, String> {
    parse_length(text)
        .and_then(DurationSpec::tidy)
        .ok_or_else(|| "write weeks, days, hours, minutes and seconds, such as 1d2h".into())
}

fn parse_length(text: &str) -> Option<SignedDuration> {
    let text = text.trim_start_matches('+').to_ascii_lowercase();
    // After a P, an M stands for months until there has been a T or an H.
    let mut in_date = text.starts_with('p');
    let mut seconds = None;
    for part in text.trim_start_matches('p').split_inclusive(char::is_alphabetic) {
        let (count, unit) = part.split_at_checked(part.len() - 1)?;
        in_date &= matches!(unit, "w" | "d" | "m");
        let unit_seconds = match unit {
            "t" if count.is_empty() => continue,
            "w" => 604_800.0,
            "d" => 86_400.0,
            "h" => 3600.0,
            "m" if !in_date => 60.0,
            "s" => 1.0,
            _ => return None,
        };
        let count: f64 = count.parse().ok()?;
        if count.is_sign_negative() {
            return None;
        }
        *seconds.get_or_insert(0.0) += count * unit_seconds;
    }
    SignedDuration::try_from_secs_f64((seconds? * 1000.0_f64).round() / 1000.0).ok()
}

/// A time that gcloud was given.
#[derive(Clone)]
pub enum TimeValue {
    At(Timestamp),
    FromNow(SignedDuration),
}

/// A time must have its offset. Without one, gcloud would use the time zone of whichever machine it ran on.
pub fn time(text: &str) -> Result<TimeValue, String> {
    let with_offset = match text.strip_suffix("UTC") {
        Some(time) => format!("{}Z", time.trim_end()),
        None => text.to_owned(),
    };
    if let Ok(time) = with_offset.parse() {
        return Ok(TimeValue::At(time));
    }
    if text.starts_with(['+', 'p', 'P'])
        && let Some(length) = parse_length(text)
    {
        return Ok(TimeValue::FromNow(length));
    }
    Err("write a time with its offset, such as 2030-05-02T07:00:00Z, or one from now, such as +6h".into())
}

impl TimeValue {
    pub fn resolve(&self, now: Timestamp) -> Result<TimeSpec, String> {
        let time = match *self {
            Self::At(time) => time,
            Self::FromNow(length) => after(whole_seconds(now), length),
        };
        time.to_string().parse()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_as_gcloud_reads_them() {
        let read = |text| duration(text).map(|span| span.to_string()).unwrap_or_default();
        let cases = [
            ("90s", "1m30s"),
            ("PT6H", "6h"),
            ("1.5h", "1h30m"),
            ("P1W", "7d"),
            ("p1dt30m", "1d30m"),
            ("1D30M", "1d30m"),
        ];
        for (given, written) in cases {
            assert_eq!(read(given), written, "{given}");
        }
        for refused in ["", "90", "P1M", "P1D2M", "1y", "-1h", "h", "1é", "1e9h", "infs", "99999d"] {
            assert_eq!(read(refused), "", "{refused}");
        }
    }
}
