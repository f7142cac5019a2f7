//! What a multi-node job asks for.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Invalid, JobSpec, invalid, validation::validate_string, within};
use crate::units::Span;

const MOST_NODES: u32 = 64;
const MOST_HELPERS: usize = 4;

/// A process beside each rank. It is started anew on every host, and is in no checkpoint.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Helper {
    pub name: String,
    /// A line of shell that keeps running.
    pub command: String,
    /// A line of shell that exits with 0 once the helper is ready. The rank waits for that.
    pub ready: Option<String>,
    pub ready_timeout: Span,
}

impl Default for Helper {
    fn default() -> Self {
        Self { name: String::new(), command: String::new(), ready: None, ready_timeout: Span::seconds(60) }
    }
}

/// A key with nothing after it is an empty list.
pub(super) fn list<'de, D: serde::Deserializer<'de>>(input: D) -> Result<Vec<Helper>, D::Error> {
    Option::deserialize(input).map(Option::unwrap_or_default)
}

impl JobSpec {
    /// Of an array or a multi-node job.
    pub fn task_count(&self) -> Option<u32> {
        self.array.or(self.nodes)
    }

    /// What one of its tasks is called.
    pub fn task_noun(&self) -> &'static str {
        if self.nodes.is_some() { "rank" } else { "task" }
    }

    pub(super) fn validate_nodes(&self) -> Result<(), Invalid> {
        let Some(nodes) = self.nodes else {
            return if self.helpers.is_empty() {
                Ok(())
            } else {
                Err(invalid("helpers", "are for the ranks of a job with --nodes"))
            };
        };
        within("nodes", nodes, 1, MOST_NODES)?;
        let clashes = [
            (self.array.is_some() || !self.commands.is_empty(), "an array"),
            (self.pool.is_some(), "a pool, since each rank needs an instance to itself"),
            (self.retries > 0, "retries"),
            (
                self.max_parallel.is_some() || self.starts_per_second.is_some(),
                "a cap on starts, since its ranks start together",
            ),
            (self.deadline.is_some(), "a deadline"),
            (self.publish.is_some(), "a published port"),
        ];
        if let Some((_, what)) = clashes.iter().find(|(is_given, _)| *is_given) {
            return Err(invalid("nodes", format!("a multi-node job cannot have {what}")));
        }
        let names: BTreeSet<&str> = self.helpers.iter().map(|helper| helper.name.as_str()).collect();
        if self.helpers.len() > MOST_HELPERS || names.len() < self.helpers.len() {
            return Err(invalid(
                "helpers",
                format!("a rank takes at most {MOST_HELPERS}, each with a name of its own"),
            ));
        }
        self.helpers.iter().try_for_each(|Helper { name, command, ready, ready_timeout }| {
            if !(1..=40).contains(&name.len()) || !name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)) {
                return Err(invalid("helpers", format!("{name:?} is not a name of 1 to 40 letters, digits, - and _")));
            }
            if command.trim().is_empty() {
                return Err(invalid("helpers", format!("{name} has no command")));
            }
            ready.iter().chain([command]).try_for_each(|line| validate_string("helpers", line))?;
            within("helpers", *ready_timeout, Span::seconds(1), Span::seconds(3600))
        })
    }

    /// What waiting for its helpers can add to a start.
    pub fn helper_allowance(&self) -> Span {
        let each = |helper: &Helper| (helper.ready_timeout.0 + self.stop_grace.0) * crate::protocol::HELPER_TRIES;
        Span(self.helpers.iter().map(each).max().unwrap_or_default())
    }
}
