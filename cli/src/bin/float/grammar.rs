//! The forms of values that several flags share.

use std::str::FromStr;

use afloat_model::units::{GIB, Size};
use anyhow::Result;

use crate::fault::Fault;

/// `N` or `MIN:MAX`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Range {
    pub least: f64,
    pub most: Option<f64>,
}

impl FromStr for Range {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let number = |text: &str| text.trim().parse().ok().filter(|it: &f64| it.is_finite() && *it > 0.0);
        let (least, most) = text.split_once(':').unwrap_or((text, text));
        let (least, most) = number(least).zip(number(most)).ok_or("write a number above 0, or MIN:MAX")?;
        (least <= most).then(|| Self { least, most: (most > least).then_some(most) }).ok_or("MIN is above MAX")
    }
}

pub fn gib(count: f64) -> Size {
    Size((count * GIB as f64) as u64)
}

/// The items of `[a,b]`, which may also come without its brackets.
pub fn items(text: &str) -> impl Iterator<Item = &str> {
    let inner = text.trim().trim_start_matches('[').trim_end_matches(']');
    inner.split(',').map(|item| item.trim().trim_matches(['"', '\''])).filter(|item| !item.is_empty())
}

/// One `key=value` of a flag's list.
pub struct Setting<'a> {
    flag: &'static str,
    /// In lower case.
    pub key: String,
    typed_key: &'a str,
    pub value: &'a str,
}

/// A key alone is `true`.
pub fn settings<'a>(flag: &'static str, text: &'a str) -> impl Iterator<Item = Setting<'a>> {
    items(text).map(move |item| {
        let (key, value) = item.split_once('=').unwrap_or((item, "true"));
        let value = value.trim().trim_matches(['"', '\'']);
        Setting { flag, key: key.trim().to_lowercase(), typed_key: key.trim(), value }
    })
}

impl Setting<'_> {
    pub fn parse<T: FromStr>(&self, form: &str) -> Result<T> {
        let refusal = |_| Fault::invalid(format!("{}: {} must be {form}", self.flag, self.typed_key));
        Ok(self.value.to_lowercase().parse().map_err(refusal)?)
    }

    pub fn is_on(&self) -> Result<bool> {
        self.parse("true or false")
    }

    pub fn name(&self) -> String {
        self.typed_key.into()
    }

    pub fn unknown(&self, known: &str) -> anyhow::Error {
        // What does not look like a key may be a piece of a secret.
        let is_word = self.key.len() < 20 && self.key.chars().all(|c| c.is_ascii_alphabetic() || c == '.');
        let name = if is_word { self.typed_key } else { "one of its options" };
        Fault::invalid(format!("{}: {name} is not supported. There are {known}", self.flag)).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_is_one_number_or_two() {
        assert_eq!("2".parse(), Ok(Range { least: 2.0, most: None }));
        assert_eq!("2:2".parse(), Ok(Range { least: 2.0, most: None }));
        assert_eq!(" 2 : 8".parse(), Ok(Range { least: 2.0, most: Some(8.0) }));
        for bad in ["", "8:2", "0", "-1", "2:", "inf", "1:2:3", "4G"] {
            assert!(bad.parse::<Range>().is_err(), "{bad}");
        }
    }

    #[test]
    fn keys_are_read_in_any_case_and_values_as_they_are() {
        let read = settings("--x", r#"[accessKey=A/b+c==, Mode = "rw",spotOnly,]"#).map(|it| (it.key, it.value));
        let expected = [("accesskey", "A/b+c=="), ("mode", "rw"), ("spotonly", "true")];
        assert_eq!(read.collect::<Vec<_>>(), expected.map(|(key, value)| (key.to_owned(), value)));
    }
}
