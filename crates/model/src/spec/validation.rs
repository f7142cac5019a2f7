//! The limits on a job, and how a fault is told.

use std::{collections::BTreeSet, fmt};

use super::{JobSpec, MAX_COMMANDS_BYTES, MAX_FILE_BYTES, MAX_FILES, MAX_TASKS, StoreKind};
use crate::{
    host_view::is_in_system_folder,
    units::{GIB, KIB, MIB, Size, Span, TIB},
};

const MAX_DEPENDENCIES: usize = 100;
const MAX_PATTERNS: usize = 100;
/// Linux refuses a longer argument or variable.
const MAX_STRING_BYTES: Size = Size(127 * KIB);
const MAX_COMMAND_AND_ENV_BYTES: Size = Size(512 * KIB);
const MAX_NAME_CHARS: usize = 200;
const MAX_TAGS: usize = 50;

/// A refusal that names the field at fault.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{field}: {message}")]
pub struct Invalid {
    pub field: &'static str,
    pub message: String,
}

pub fn invalid(field: &'static str, message: impl Into<String>) -> Invalid {
    Invalid { field, message: message.into() }
}

pub(crate) fn within<T: PartialOrd + fmt::Display>(
    field: &'static str,
    value: T,
    least: T,
    most: T,
) -> Result<(), Invalid> {
    if value >= least && value <= most {
        Ok(())
    } else {
        Err(invalid(field, format!("{value} is not possible; it must be from {least} to {most}")))
    }
}

impl JobSpec {
    pub fn validate(&self) -> Result<(), Invalid> {
        self.name.iter().try_for_each(|name| validate_label("name", name))?;
        self.tags.iter().try_for_each(|tag| validate_label("tags", tag))?;
        if self.tags.len() > MAX_TAGS || self.tags.iter().any(|tag| tag.trim().is_empty()) {
            return Err(invalid("tags", format!("a job takes at most {MAX_TAGS} tags, and none may be empty")));
        }
        self.validate_size()?;
        within("disk", self.disk, Size(32 * MIB), Size(8 * TIB))?;
        within("output_limit", self.output_limit, Size(KIB), Size(16 * GIB))?;
        within("process_limit", self.process_limit, 16, 1_000_000)?;
        within("stop_grace", self.stop_grace, Span::seconds(0), Span::seconds(3600))?;
        if let Some(every) = self.checkpoint_every.0 {
            within("checkpoint_every", every, Span::seconds(1), Span::seconds(7 * 86_400))?;
        }
        self.validate_files()?;
        self.validate_surroundings()?;
        self.validate_scheduling()?;
        self.validate_needs()?;
        self.validate_capture()?;
        self.validate_nodes()?;
        self.hooks.validate()?;
        if self.commands.is_empty() { self.validate_command() } else { self.validate_commands() }
    }

    pub fn validate_size(&self) -> Result<(), Invalid> {
        within("cpus", self.cpus, 0.05, 1024.0)?;
        within("memory", self.memory, Size(16 * MIB), Size(32 * TIB))
    }

    fn validate_scheduling(&self) -> Result<(), Invalid> {
        self.array.map_or(Ok(()), |tasks| within("array", tasks, 1, MAX_TASKS))?;
        self.max_parallel.map_or(Ok(()), |tasks| within("max_parallel", tasks, 1, MAX_TASKS))?;
        self.starts_per_second.map_or(Ok(()), |rate| within("starts_per_second", rate, 0.001, 10_000.0))?;
        within("retries", self.retries, 0, 100)?;
        within("priority", self.priority, -100, 100)?;
        if self.after.len() + self.after_any.len() > MAX_DEPENDENCIES {
            return Err(invalid("after", format!("a job can wait for at most {MAX_DEPENDENCIES} others")));
        }
        for (field, patterns) in [("instance_types", &self.instance_types), ("zones", &self.zones)] {
            patterns.iter().try_for_each(|pattern| validate_label(field, pattern))?;
            if patterns.len() > MAX_PATTERNS {
                return Err(invalid(field, format!("at most {MAX_PATTERNS} are possible; a * stands for any text")));
            }
            if self.pool.is_some() && !patterns.is_empty() {
                return Err(invalid(field, "a pool chooses its own instances"));
            }
        }
        if self.pool.is_some() && self.store == Some(StoreKind::Volume) {
            return Err(invalid("store", "a pool's hosts are shared, and take no volumes; choose s3 or shared"));
        }
        Ok(())
    }

    fn validate_commands(&self) -> Result<(), Invalid> {
        let (lines, bytes) = (self.commands.len(), self.commands.iter().map(String::len).sum::<usize>());
        if !self.command.is_empty() || self.array.is_some_and(|tasks| tasks as usize != lines) {
            return Err(invalid(
                "commands",
                "makes the array and its commands, so give neither `command` nor `array` too",
            ));
        }
        if lines > MAX_TASKS as usize || bytes as u64 > MAX_COMMANDS_BYTES.0 {
            return Err(invalid(
                "commands",
                format!("at most {MAX_TASKS} are possible, of {MAX_COMMANDS_BYTES} together"),
            ));
        }
        for (index, line) in self.commands.iter().enumerate() {
            let blank = line.trim().is_empty().then(|| invalid("commands", "is empty"));
            let fault = blank.or_else(|| validate_string("commands", line).err());
            fault
                .map_or(Ok(()), |fault| Err(invalid("commands", format!("that of task {index} {}", fault.message))))?;
        }
        Ok(())
    }

    fn validate_command(&self) -> Result<(), Invalid> {
        if self.image.is_some() {
            return self
                .command
                .iter()
                .chain(&self.entrypoint)
                .try_for_each(|argument| validate_string("command", argument));
        }
        let program = self.command.first().filter(|program| !program.trim().is_empty());
        let program = program.ok_or_else(|| invalid("command", "is missing; say which program to run"))?;
        self.command.iter().try_for_each(|argument| validate_string("command", argument))?;
        let variables = self.env.iter().flat_map(|(name, value)| [name, value]);
        // The kernel also spends a pointer and a terminator on each string.
        let total: usize = self.command.iter().chain(variables).map(|text| text.len() + 9).sum();
        if total as u64 > MAX_COMMAND_AND_ENV_BYTES.0 {
            return Err(invalid("command", format!("with env, it is larger than {MAX_COMMAND_AND_ENV_BYTES}")));
        }
        let Some(name) = self.program_in_work_dir() else { return Ok(()) };
        match self.files.iter().find(|file| file.name == name) {
            Some(file) if file.executable => validate_script(program, &file.bytes()?),
            Some(_) => Err(invalid("command", format!("`{program}` is not executable; run chmod +x on it"))),
            None if !self.inputs.is_empty() || !self.mounts.is_empty() => Ok(()),
            None => Err(invalid("command", format!("`{program}` is not among the job's files; add it with --file"))),
        }
    }

    fn validate_files(&self) -> Result<(), Invalid> {
        if self.files.len() > MAX_FILES {
            return Err(invalid("files", format!("a job takes at most {MAX_FILES} files")));
        }
        let (mut names, mut total) = (BTreeSet::new(), 0);
        for file in &self.files {
            let name = file.name.as_str();
            if name.starts_with('/') && name.len() <= 255 {
                self.validate_own_place("files", name)?;
                if self.image.is_none() && is_in_system_folder(name.as_ref()) {
                    return Err(invalid("files", format!("{name} lies in one of the host's folders")));
                }
            } else if ["", ".", ".."].contains(&name) || name.len() > 255 || name.contains(['/', '\0']) {
                return Err(invalid("files", format!("{name:?} is not a plain file name")));
            }
            if !names.insert(name) {
                return Err(invalid("files", format!("two files are named `{name}`")));
            }
            total += file.bytes()?.len() as u64;
        }
        if total > MAX_FILE_BYTES.0 {
            return Err(invalid("files", format!("together they are larger than {MAX_FILE_BYTES}")));
        }
        Ok(())
    }
}

/// The job's files arrive unchanged, and Linux would answer these with a baffling "not found".
fn validate_script(program: &str, bytes: &[u8]) -> Result<(), Invalid> {
    let first_line = bytes.split(|byte| *byte == b'\n').next().unwrap_or_default();
    let fault = if first_line.starts_with("\u{feff}#!".as_bytes()) {
        "begins with a byte order mark; save it without one"
    } else if first_line.starts_with(b"#!") && first_line.contains(&b'\r') {
        "has CRLF or CR line ends; save it with LF"
    } else {
        return Ok(());
    };
    Err(invalid("command", format!("`{program}` cannot be run: it {fault}")))
}

pub fn validate_label(field: &'static str, text: &str) -> Result<(), Invalid> {
    if text.chars().count() > MAX_NAME_CHARS || text.chars().any(char::is_control) {
        return Err(invalid(field, format!("must be one line of at most {MAX_NAME_CHARS} characters")));
    }
    Ok(())
}

pub(super) fn validate_string(field: &'static str, text: &str) -> Result<(), Invalid> {
    if text.contains('\0') {
        Err(invalid(field, "holds a NUL character"))
    } else if text.len() as u64 > MAX_STRING_BYTES.0 {
        Err(invalid(field, format!("holds a value longer than {MAX_STRING_BYTES}")))
    } else {
        Ok(())
    }
}
