//! Scripts that run before and after a task.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    lenient::plain_value,
    spec::{Invalid, invalid},
    units::{KIB, Size, Span},
};

pub const MAX_SCRIPT: Size = Size(64 * KIB);
const LONGEST: Span = Span::seconds(3600);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Hooks {
    /// A script. If it fails, the task tries another host.
    pub prolog: Option<String>,
    /// A script. Its failure is a warning, and leaves the task's result as it is.
    pub epilog: Option<String>,
    /// For each of the two.
    pub timeout: Span,
    /// Run them as root on the host, at every arrival and departure, and not in the sandbox. Only an admin may.
    /// A pool's always are.
    #[serde(deserialize_with = "plain_value")]
    pub on_host: bool,
}

impl Default for Hooks {
    fn default() -> Self {
        Self { prolog: None, epilog: None, timeout: Span::seconds(300), on_host: false }
    }
}

impl Hooks {
    pub fn validate(&self) -> Result<(), Invalid> {
        for (name, script) in [("prolog", &self.prolog), ("epilog", &self.epilog)] {
            if script.as_ref().is_some_and(|it| it.len() as u64 > MAX_SCRIPT.0 || it.contains('\0')) {
                return Err(invalid("hooks", format!("the {name} must be text of at most {MAX_SCRIPT}")));
            }
        }
        if !(Span::seconds(1)..=LONGEST).contains(&self.timeout) {
            return Err(invalid("hooks", format!("the timeout must be from 1s to {LONGEST}")));
        }
        Ok(())
    }

    /// The longest that they can add to one step of an attempt.
    pub fn allowance(&self) -> Span {
        if self.prolog.is_some() || self.epilog.is_some() { self.timeout } else { Span::default() }
    }
}

/// The file that runs a script, however it was saved, and whether or not it names an interpreter.
pub fn executable(script: &str) -> String {
    // Among lines that end in LF, a lone CR is the script's own text.
    let line_end = if script.contains('\n') { "\r\n" } else { "\r" };
    let script = script.trim_start_matches('\u{feff}').replace(line_end, "\n");
    if script.trim_start().starts_with("#!") { script.trim_start().into() } else { format!("#!/bin/sh\n{script}") }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_script_runs_the_same_however_it_is_saved() {
        for saved in ["\u{feff}#!/bin/sh\r\ntrue\r\n", "#!/bin/sh\rtrue\r", "\n#!/bin/sh\ntrue\n", "true\n"] {
            assert_eq!(super::executable(saved), "#!/bin/sh\ntrue\n");
        }
        assert_eq!(super::executable("tr -d '\r'\n"), "#!/bin/sh\ntr -d '\r'\n");
    }
}
