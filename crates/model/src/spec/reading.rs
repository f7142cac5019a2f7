//! The forms in which people write a job's values.

use std::{collections::BTreeSet, fmt};

use serde::{Deserialize, Deserializer, de};

use super::{InputFile, JobSpec};
use crate::{
    ids::JobId,
    units::{Bounds, Size},
};

/// Whoever reads a [`JobSpec`] from a user reads this from the same text, for the upper ends of its ranges.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Ranges {
    pub cpus: Option<Bounds<f64>>,
    pub memory: Option<Bounds<Size>>,
}

impl Ranges {
    pub fn apply(self, spec: &mut JobSpec) {
        spec.max_cpus = self.cpus.and_then(|bounds| bounds.1).or(spec.max_cpus);
        spec.max_memory = self.memory.and_then(|bounds| bounds.1).or(spec.max_memory);
    }
}

pub(super) fn least<'de, D: Deserializer<'de>, T: std::str::FromStr<Err: fmt::Display>>(
    input: D,
) -> Result<T, D::Error> {
    Bounds::deserialize(input).map(|bounds| bounds.0)
}

pub(super) fn each<'de, D: Deserializer<'de>, T: std::str::FromStr<Err = String>>(
    input: D,
) -> Result<Vec<T>, D::Error> {
    let texts = input.deserialize_any(OneOrMany("one line of text, or a list of them", |text| vec![text.into()]))?;
    texts.iter().map(|text| text.parse().map_err(de::Error::custom)).collect()
}

/// The commands in a file that has one on each line. Empty lines and comments make no task.
pub fn command_lines(text: &str) -> Result<Vec<String>, String> {
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let lines = (1..).zip(text.split(['\n', '\r'])).map(|(number, line)| (number, line.trim()));
    let command = |(number, line): (usize, &str)| match line.chars().rev().take_while(|c| *c == '\\').count() % 2 {
        0 => Ok(line.to_owned()),
        _ => Err(format!("line {number} ends with a backslash; each command must be on one line")),
    };
    let commands = lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#')).map(command);
    commands
        .collect::<Result<Vec<_>, _>>()
        .and_then(|all| if all.is_empty() { Err("it has no command".into()) } else { Ok(all) })
}

/// A list, or one text that the function makes a list of. Blank text, or none, is an empty list.
struct OneOrMany(&'static str, fn(&str) -> Vec<String>);

impl<'de> de::Visitor<'de> for OneOrMany {
    type Value = Vec<String>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }

    fn visit_unit<E: de::Error>(self) -> Result<Vec<String>, E> {
        Ok(Vec::new())
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Vec<String>, E> {
        Ok(if text.trim().is_empty() { Vec::new() } else { self.1(text) })
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, items: A) -> Result<Vec<String>, A::Error> {
        Vec::deserialize(de::value::SeqAccessDeserializer::new(items))
    }
}

pub fn shell_command(line: &str) -> Vec<String> {
    ["/bin/sh", "-c", line].map(String::from).into()
}

pub(super) fn command<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<String>, D::Error> {
    input.deserialize_any(OneOrMany("a list of arguments, or one line for the shell", shell_command))
}

pub(super) fn job_ids<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<JobId>, D::Error> {
    let ids = input.deserialize_any(OneOrMany("a job's id, or a list of them", |id| vec![id.into()]))?;
    Ok(ids.iter().map(|id| JobId(id.trim().to_lowercase())).collect())
}

/// In order and each once, so that no job counts twice under a tag.
pub(super) fn tags<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<String>, D::Error> {
    let tags = input.deserialize_any(OneOrMany("a tag, or a list of tags", |tag| vec![tag.into()]))?;
    Ok(tags.iter().map(|tag| tag.trim().to_owned()).collect::<BTreeSet<_>>().into_iter().collect())
}

/// A job file lists paths, whose content the command line then reads.
pub(super) fn files<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<InputFile>, D::Error> {
    let entry = |value| match value {
        serde_json::Value::String(name) => Ok(InputFile { name, ..InputFile::default() }),
        other => serde_json::from_value(other).map_err(de::Error::custom),
    };
    Vec::deserialize(input)?.into_iter().map(entry).collect()
}

pub(super) fn names<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<String>, D::Error> {
    let names = input.deserialize_any(OneOrMany("a name, or a list of names", |name| vec![name.into()]))?;
    Ok(names.iter().map(|name| name.trim().to_lowercase()).collect())
}
