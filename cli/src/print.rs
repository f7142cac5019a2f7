//! Tables for people, and JSON for scripts.

use std::{
    io::{self, Write},
    time::Duration,
};

use afloat_model::{Time, api::SecretValue, seconds_between, units::about};
use anyhow::Result;
use chrono::{Local, Utc};
use comfy_table::{Table, presets};
use indicatif::ProgressBar;
use serde::Serialize;

#[derive(clap::Args, Clone, Copy)]
pub struct Format {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

/// Users' and jobs' text must not be able to steer the terminal.
pub fn plain(text: &str) -> String {
    let shown = |c: char| if c.is_control() && c != '\n' { c.escape_default().to_string() } else { c.to_string() };
    text.chars().map(shown).collect()
}

pub fn line(text: &str) -> Result<()> {
    Ok(writeln!(io::stdout(), "{}", plain(text))?)
}

/// Exactly as it is, for a program to read.
pub fn secret(secret: &SecretValue) -> Result<()> {
    Ok(writeln!(io::stdout(), "{}", secret.value)?)
}

pub fn either(format: Format, value: &impl Serialize, for_people: impl FnOnce() -> String) -> Result<()> {
    if format.json {
        Ok(writeln!(io::stdout(), "{}", serde_json::to_string_pretty(value)?)?)
    } else {
        line(&for_people())
    }
}

pub fn table<const N: usize>(header: Option<[&str; N]>, rows: impl IntoIterator<Item = [String; N]>) -> String {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING);
    if let Some(header) = header {
        table.set_header(header);
    }
    table.add_rows(rows.into_iter().map(|row| row.map(|cell| plain(&cell).replace('\n', "\\n"))));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}

/// A label and its value on each line, without those that have none.
pub fn facts<const N: usize>(rows: [(&str, Option<String>); N]) -> String {
    table(None, rows.into_iter().filter_map(|(label, value)| Some([label.to_owned(), value?])))
}

pub fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "-".into(), |value| value.to_string())
}

pub fn moment(time: Time) -> String {
    time.with_timezone(&Local).format("%Y-%m-%d %H:%M:%S").to_string()
}

pub fn ago(time: Time) -> String {
    format!("{} ago", about(seconds_between(time, Utc::now())).replace(" s", "s"))
}

/// Drawn on stderr, and only when that is a terminal.
pub fn spinner(message: &str) -> ProgressBar {
    let spinner =
        ProgressBar::new_spinner().with_message(message.to_owned()).with_finish(indicatif::ProgressFinish::AndClear);
    spinner.enable_steady_tick(Duration::from_millis(100));
    spinner
}

/// The reader has seen enough, as `head` does.
pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(|it: &io::Error| it.kind() == io::ErrorKind::BrokenPipe)
}
