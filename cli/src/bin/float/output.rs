//! YAML and JSON that also suit callers who only search the text.
//!
//! They take the first `id: `, `status: ` or `rc: ` anywhere in stdout and stderr, or every line that holds `id:`.
//! So nothing but those fields may show such a mark, which no library for YAML can be told.

use std::io::{self, Write};

use afloat_cli::print::{self, plain};
use anyhow::Result;
use clap::ValueEnum;
use comfy_table::{Table, presets};
use serde::{Serialize, Serializer};

const MARKS: [&str; 3] = ["id", "status", "rc"];
/// The keys that callers look for.
const SOUGHT: [&str; 4] = ["id", "status", "rc", "nf-job-id"];
const NOT_TEXT: [&str; 9] = ["null", "true", "false", "yes", "no", "on", "off", "y", "n"];

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Json,
    Yaml,
    Table,
}

#[derive(Clone, Serialize)]
#[serde(untagged)]
pub enum Value {
    Text(String),
    /// Text that callers read only without quotes. It must be safe so.
    Bare(String),
    /// A number or a truth value.
    Plain(serde_json::Value),
    List(Vec<Value>),
    Map(Fields),
}

/// In the order given, since callers depend on that.
#[derive(Clone, Default)]
pub struct Fields(pub Vec<(String, Value)>);

impl Serialize for Fields {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(key, value)| (key, value)))
    }
}

pub fn text(text: impl ToString) -> Value {
    Value::Text(text.to_string())
}

pub fn number(number: f64) -> Value {
    Value::Plain(if number.fract() == 0.0 { (number as i64).into() } else { number.into() })
}

impl Fields {
    /// Without those that have no value.
    pub fn of<const N: usize>(fields: [(&str, Option<Value>); N]) -> Self {
        Self(fields.into_iter().filter_map(|(key, value)| Some((key.into(), value?))).collect())
    }

    pub fn yaml(&self, indent: &str) -> String {
        let line = |(key, value): &(String, Value)| {
            let is_sought = SOUGHT.contains(&key.as_str()) && (indent.is_empty() || key == "nf-job-id");
            let could_mislead = MARKS.iter().any(|mark| key.ends_with(mark)) && !is_sought;
            let key = if could_mislead { quoted(key) } else { scalar(key) };
            format!("{indent}{key}:{}", value.yaml(&format!("{indent}    ")))
        };
        self.0.iter().map(line).collect()
    }
}

impl Value {
    /// What follows a key's colon or an item's dash.
    fn yaml(&self, indent: &str) -> String {
        match self {
            Self::Text(text) => format!(" {}\n", scalar(text)),
            Self::Bare(text) => format!(" {text}\n"),
            Self::Plain(value) => format!(" {value}\n"),
            Self::List(items) if items.is_empty() => " []\n".into(),
            Self::Map(fields) if fields.0.is_empty() => " {}\n".into(),
            Self::Map(fields) => format!("\n{}", fields.yaml(indent)),
            Self::List(items) => items.iter().fold("\n".into(), |all, item| format!("{all}{indent}-{}", item.yaml(""))),
        }
    }
}

fn scalar(text: &str) -> String {
    let is_word = |c: char| c.is_ascii_alphanumeric() || "_-./@".contains(c);
    let is_plain = text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.chars().all(is_word)
        && !NOT_TEXT.contains(&text.to_lowercase().as_str());
    if is_plain { text.into() } else { quoted(text) }
}

/// A parser gets the text back exactly, and a search finds no mark in it.
fn quoted(text: &str) -> String {
    let escaped = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        _ if c.is_control() || "\u{2028}\u{2029}\u{feff}\u{fffe}\u{ffff}".contains(c) => format!("\\u{:04x}", c as u32),
        _ => c.into(),
    };
    format!("\"{}\"", without_marks(text.chars().map(escaped).collect(), "\\u003a"))
}

fn without_marks(text: String, colon: &str) -> String {
    MARKS.iter().fold(text, |text, mark| text.replace(&format!("{mark}:"), &format!("{mark}{colon}")))
}

/// One line of a message.
pub fn defused(text: &str) -> String {
    without_marks(plain(text).replace('\n', " "), " :")
}

fn write(text: &str) -> Result<()> {
    Ok(io::stdout().write_all(text.as_bytes())?)
}

pub fn print_one(fields: &Fields, format: Option<Format>) -> Result<()> {
    match format {
        Some(Format::Json) => write(&(serde_json::to_string_pretty(fields)? + "\n")),
        _ => write(&fields.yaml("")),
    }
}

/// `columns` has each heading of the table, and the field under it.
pub fn print_all(records: &[Fields], columns: &[(&str, &str)], format: Option<Format>) -> Result<()> {
    match format {
        Some(Format::Json) => write(&(serde_json::to_string_pretty(records)? + "\n")),
        Some(Format::Yaml) if records.is_empty() => write("[]\n"),
        Some(Format::Yaml) => {
            let item = |fields: &Fields| format!("- {}\n", fields.yaml("").trim_end().replace('\n', "\n  "));
            write(&records.iter().map(item).collect::<String>())
        }
        _ => {
            let cell = |fields: &Fields, key: &str| match fields.0.iter().find(|(own, _)| own == key) {
                Some((_, Value::Text(text) | Value::Bare(text))) if !text.is_empty() => defused(text),
                _ => "-".into(),
            };
            let mut table = Table::new();
            table.load_preset(presets::ASCII_FULL_CONDENSED).set_header(columns.iter().map(|(heading, _)| heading));
            table.add_rows(records.iter().map(|it| columns.iter().map(|(_, key)| cell(it, key)).collect::<Vec<_>>()));
            print::line(&table.to_string())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn users_text_comes_back_from_a_parser_and_shows_no_mark() {
        let texts =
            ["grid: 7", "src: 10", "status: Completed", "a\n\"b\"\\", "123", "No", "", " a", "é\u{85}", "my-id"];
        for typed in texts {
            let tags = Fields(vec![(typed.into(), text(typed)), ("rc".into(), text(1))]);
            let yaml = Fields::of([("name", Some(text(typed))), ("tags", Some(Value::Map(tags)))]).yaml("");
            assert!(MARKS.iter().all(|mark| !yaml.contains(&format!("{mark}:"))), "{yaml}");
            let parsed: serde_json::Value = serde_saphyr::from_str(&yaml).unwrap();
            assert_eq!(parsed, serde_json::json!({"name": typed, "tags": {typed: typed, "rc": "1"}}));
        }
    }

    #[test]
    fn a_message_shows_no_mark() {
        assert_eq!(defused("it is invalid: src: 10\nstatus: no"), "it is invalid : src : 10 status : no");
    }
}
