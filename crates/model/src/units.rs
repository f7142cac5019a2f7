//! Sizes and durations, read as people type them.

use std::{fmt, ops::Add, str::FromStr, time::Duration};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use utoipa::ToSchema;

use crate::{
    Time,
    lenient::{deserialize_from_str, scalar_text},
};

pub const KIB: u64 = 1 << 10;
pub const MIB: u64 = 1 << 20;
pub const GIB: u64 = 1 << 30;
pub const TIB: u64 = 1 << 40;
const UNITS: [(u64, &str); 5] = [(TIB, "TiB"), (GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB"), (1, "B")];

/// A size. Every unit is binary: `4G`, `4GiB` and `4gb` are the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, ToSchema)]
#[schema(value_type = String, example = "4GiB")]
pub struct Size(pub u64);

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let invalid = || format!("`{text}` is not a size; write a number and a unit, such as 512M or 4G");
        let lower = text.trim().to_ascii_lowercase();
        let (number, unit) = lower.split_at(lower.find(|c: char| c.is_ascii_alphabetic()).ok_or_else(invalid)?);
        let number: f64 = number.trim().parse().map_err(|_| invalid())?;
        let factor = match unit {
            "b" => 1,
            "k" | "ki" | "kb" | "kib" => KIB,
            "m" | "mi" | "mb" | "mib" => MIB,
            "g" | "gi" | "gb" | "gib" => GIB,
            "t" | "ti" | "tb" | "tib" => TIB,
            _ => return Err(invalid()),
        };
        let bytes = (number * factor as f64).round();
        if (0.0..=(1u64 << 53) as f64).contains(&bytes) {
            Ok(Self(bytes as u64))
        } else {
            Err(format!("`{text}` is not a possible size"))
        }
    }
}

/// Rounded for people. The serialised form is exact.
impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (factor, unit) = UNITS.into_iter().find(|(factor, _)| self.0 >= *factor).unwrap_or((1, "B"));
        write!(f, "{} {unit}", (self.0 as f64 / factor as f64 * 10.0).round() / 10.0)
    }
}

impl Serialize for Size {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.exact())
    }
}

impl Size {
    pub fn exact(self) -> String {
        let exact = |(factor, _): &(u64, &str)| self.0 >= *factor && self.0.is_multiple_of(*factor);
        let (factor, unit) = UNITS.into_iter().find(exact).unwrap_or((1, "B"));
        format!("{}{unit}", self.0 / factor)
    }
}

/// A length of time, such as `90s` or `1h30m`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, ToSchema)]
#[schema(value_type = String, example = "1h30m")]
pub struct Span(pub Duration);

impl Span {
    /// Keeps every sum of a time and a span far from overflow.
    pub(crate) const LONGEST: Self = Self::seconds(366 * 86_400);

    pub const fn seconds(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }

    pub const fn millis(millis: u64) -> Self {
        Self(Duration::from_millis(millis))
    }
}

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let span = humantime::parse_duration(&text.trim().to_ascii_lowercase())
            .map(Self)
            .map_err(|_| format!("`{text}` is not a duration; write a number and a unit, such as 90s or 1h30m"))?;
        if span > Self::LONGEST { Err(format!("`{text}` is longer than a year")) } else { Ok(span) }
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&humantime::format_duration(self.0).to_string().replace(' ', ""))
    }
}

impl Serialize for Span {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl Add<Span> for Time {
    type Output = Time;

    fn add(self, span: Span) -> Time {
        self + span.0
    }
}

/// How often something happens, or `off`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ToSchema)]
#[schema(value_type = String, example = "5m")]
pub struct Interval(pub Option<Span>);

impl FromStr for Interval {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // YAML reads a bare `off` as false.
        if ["off", "false", "never"].contains(&text.trim().to_ascii_lowercase().as_str()) {
            return Ok(Self(None));
        }
        text.parse().map(|span| Self(Some(span))).map_err(|error| format!("{error}, or off"))
    }
}

impl fmt::Display for Interval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Some(span) => span.fmt(f),
            None => f.pad("off"),
        }
    }
}

impl Serialize for Interval {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// One value, or the least and the most: `4G..64G`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bounds<T>(pub T, pub Option<T>);

impl<T: FromStr<Err: fmt::Display>> FromStr for Bounds<T> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // The standard library's errors for numbers do not quote the text.
        let quoting =
            |text: &str, error: String| if error.contains('`') { error } else { format!("`{text}` is not a number") };
        let parse = |text: &str| text.trim().parse().map_err(|error: T::Err| quoting(text.trim(), error.to_string()));
        let (least, most) = text.split_once("..").map_or((text, None), |(least, most)| (least, Some(most)));
        Ok(Self(parse(least)?, most.map(parse).transpose()?))
    }
}

impl<'de, T: FromStr<Err: fmt::Display>> Deserialize<'de> for Bounds<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        scalar_text(input)?.parse().map_err(de::Error::custom)
    }
}

deserialize_from_str!(Size, Span, Interval);

/// A measured time for people: `0.42 s`, `12 s`, `3m20s`.
pub fn about(seconds: f64) -> String {
    match seconds {
        ..10.0 => format!("{seconds:.2} s"),
        ..120.0 => format!("{seconds:.0} s"),
        _ => Span::seconds(seconds.round() as u64).to_string(),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn sizes_are_binary_however_they_are_typed() {
        for text in ["4G", "4GiB", "4gb", "4 GB", " 4Gi ", "4096m", "4.0g"] {
            assert_eq!(text.parse(), Ok(Size(4 * GIB)), "{text}");
        }
        assert_eq!("1.5G".parse(), Ok(Size(1536 * MIB)));
    }

    #[test]
    fn impossible_sizes_are_refused() {
        for text in ["", "4", "G", "-1G", "4X", "1e99G", "nan", "infG", "1,5G", "99999999999T", "4é"] {
            assert!(text.parse::<Size>().unwrap_err().contains(text), "{text}");
        }
    }

    #[test]
    fn durations_are_read_as_typed() {
        for (text, seconds) in [("90s", 90), ("1h30m", 5400), ("1H 30M", 5400), ("5 min", 300), ("1.5h", 5400)] {
            assert_eq!(text.parse(), Ok(Span::seconds(seconds)), "{text}");
        }
        for text in ["90", "soon", "-5s", "900years"] {
            assert!(text.parse::<Span>().is_err(), "{text}");
        }
        assert_eq!("OFF".parse(), Ok(Interval(None)));
    }

    proptest! {
        #[test]
        fn stored_values_come_back_exactly(bytes in 0..1u64 << 53, millis in 0..366 * 86_400_000u64) {
            let value = (Size(bytes), Span::millis(millis));
            let json = serde_json::to_string(&value).unwrap();
            prop_assert_eq!(serde_json::from_str::<(Size, Span)>(&json).unwrap(), value);
        }
    }
}
