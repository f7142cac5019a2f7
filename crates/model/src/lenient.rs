//! Reads values whether or not they are quoted, and in any letter case.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Deserializer, de};

/// Reads any scalar as text, so that `memory: 4` gets the parser's advice and not a type error.
pub(crate) fn scalar_text<'de, D: Deserializer<'de>>(input: D) -> Result<String, D::Error> {
    Ok(match serde_json::Value::deserialize(input)? {
        serde_json::Value::String(text) => text,
        other => other.to_string(),
    })
}

/// For `#[serde(deserialize_with)]`: a number or a truth value, in quotes or not.
pub(crate) fn plain_value<'de, D: Deserializer<'de>, T: FromStr<Err: fmt::Display>>(input: D) -> Result<T, D::Error> {
    let text = scalar_text(input)?;
    text.trim()
        .to_lowercase()
        .parse()
        .map_err(|error| de::Error::custom(format!("`{text}` cannot be used here: {error}")))
}

pub(crate) fn optional_value<'de, D: Deserializer<'de>, T: FromStr<Err: fmt::Display>>(
    input: D,
) -> Result<Option<T>, D::Error> {
    let value = Option::<serde_json::Value>::deserialize(input)?;
    value.map(plain_value).transpose().map_err(de::Error::custom)
}

macro_rules! deserialize_from_str {
    ($($name:ty),*) => {$(
        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                $crate::lenient::scalar_text(input)?.parse().map_err(serde::de::Error::custom)
            }
        }
    )*};
}
pub(crate) use deserialize_from_str;

/// Prints an enum as its first word, and reads any of its words in any letter case, with `-` or `_`.
macro_rules! words {
    ($name:ident, $what:literal, $($variant:ident = $word:literal $(| $other:literal)*),*) => {
        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(match self { $(Self::$variant => $word),* })
            }
        }

        impl std::str::FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                let is = |word: &str| word.replace('-', "_").eq_ignore_ascii_case(&text.trim().replace('-', "_"));
                $(if is($word) $(|| is($other))* { return Ok(Self::$variant); })*
                let choices = [$($word),*];
                let (last, others) = (choices[choices.len() - 1], choices[..choices.len() - 1].join(", "));
                Err(format!("`{text}` is not {}; choose {others} or {last}", $what))
            }
        }

        $crate::lenient::deserialize_from_str!($name);
    };
}
pub(crate) use words;
