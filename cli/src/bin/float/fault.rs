//! Errors and warnings, in the form that callers match.

use crate::output::defused;

const NOT_FOUND: u16 = 1002;
const INVALID: u16 = 1003;
const NO_TYPE_FITS: u16 = 8147;
/// For all that MMCloud's callers know no number for.
const OTHER: u16 = 1000;

#[derive(Debug, thiserror::Error)]
#[error("{text}")]
pub struct Fault {
    code: u16,
    text: String,
}

impl Fault {
    pub fn invalid(text: impl Into<String>) -> Self {
        Self { code: INVALID, text: text.into() }
    }

    pub fn not_found(text: String) -> Self {
        Self { code: NOT_FOUND, text }
    }

    pub fn no_type_fits(text: String) -> Self {
        Self { code: NO_TYPE_FITS, text }
    }

    pub fn of_usage(error: &clap::Error) -> Self {
        let text = error.render().to_string();
        let cause = text.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ");
        let cause = cause.split_whitespace().collect::<Vec<_>>().join(" ");
        Self::invalid(format!("{cause}. --help lists what is supported"))
    }
}

fn code_of(error: &anyhow::Error) -> u16 {
    match (error.downcast_ref::<Fault>(), error.downcast_ref()) {
        (Some(fault), _) => fault.code,
        (_, Some(afloat_client::Error::Problem(problem))) => match problem.status {
            404 => NOT_FOUND,
            422 if problem.detail.contains(": no instance type ") => NO_TYPE_FITS,
            400 | 413 | 422 => INVALID,
            _ => OTHER,
        },
        _ if error.is::<afloat_model::spec::Invalid>() => INVALID,
        _ => OTHER,
    }
}

pub fn report(error: &anyhow::Error) {
    eprintln!("Error: {} (code: {})", defused(&format!("{error:#}")), code_of(error));
}

pub fn warn(text: &str) {
    eprintln!("Warning: {}.", defused(text));
}
