//! The job's script, and those for its hosts.

use std::path::Path;

use afloat_cli::input::read_text;
use afloat_model::{
    hook::{MAX_SCRIPT, executable},
    spec::{InputFile, MAX_FILE_BYTES, Source, Transfer},
    units::{KIB, Size, Span},
};
use anyhow::Result;

use super::Draft;
use crate::{args::SubmitOptions, fault::Fault};

/// Not in the working folder, which may be an image's, and lie under a volume.
const PLACE: &str = "/.float/job";
/// Scripts without a `#!` line are written for bash, which an image may lack.
const RUN_ANY: &str = r#"read -r first <"$0"; case $first in '#!'*) exec "$0" ;; esac
command -v bash >/dev/null && exec bash "$0"; exec sh "$0""#;
const HOST_HOOK: &str = include_str!("host_hook.sh");
const HOOK_TIMEOUT: Span = Span::seconds(3600);

pub enum Script {
    Text(String),
    InS3(Transfer),
}

/// It is the same however it was saved.
fn read(flag: &str, path: &Path, limit: Size) -> Result<String> {
    let text =
        read_text(path, limit).map_err(|error| Fault::invalid(format!("{flag} {}: {error:#}", path.display())))?;
    let script = executable(&text);
    let names_interpreter = text.trim_start_matches('\u{feff}').trim_start().starts_with("#!");
    Ok(if names_interpreter { script } else { script.split_once('\n').unwrap_or_default().1.into() })
}

impl Script {
    pub fn read(place: &str) -> Result<Self> {
        if !place.to_lowercase().starts_with("s3://") {
            return read("--job", place.as_ref(), MAX_FILE_BYTES).map(Self::Text);
        }
        let input = format!("{place}:{PLACE}").parse().map_err(|fault| Fault::invalid(format!("--job: {fault}")))?;
        Ok(Self::InS3(input))
    }
}

impl Draft {
    pub(super) fn add_script(&mut self, script: Script) {
        let is_program = match script {
            Script::Text(text) => {
                self.spec.files.push(InputFile::new(PLACE.into(), text.as_bytes(), true));
                text.starts_with("#!")
            }
            Script::InS3(mut input) => {
                let place = &mut input.place;
                let mounted = self.spec.mounts.iter().find_map(|mount| match &mount.source {
                    Source::S3(other) if other.bucket == place.bucket => Some(other.clone()),
                    _ => None,
                });
                match mounted {
                    Some(other) => {
                        (place.secret, place.endpoint, place.region) = (other.secret, other.endpoint, other.region)
                    }
                    None => place.secret = self.usual_keys(),
                }
                self.spec.inputs.push(input);
                false
            }
        };
        let runner = ["/bin/sh", "-c", RUN_ANY].into_iter().filter(|_| !is_program);
        self.spec.command = runner.chain([PLACE]).map(String::from).collect();
        self.spec.entrypoint = self.spec.image.as_ref().map(|_| String::new());
    }

    pub(super) fn add_hooks(&mut self, options: &SubmitOptions) -> Result<()> {
        let wrap = |flag, path: &Path| {
            let script = read(flag, path, Size(MAX_SCRIPT.0 - KIB))?;
            let script = if script.starts_with("#!") { script } else { format!("#!/bin/bash\n{script}") };
            let end = (0..).map(|it| format!("END_{it}")).find(|end| !script.contains(end)).unwrap_or_default();
            anyhow::Ok(format!("{HOST_HOOK}cat >\"$script\" <<'{end}'\n{script}\n{end}\n\"$script\"\n"))
        };
        let hooks = &mut self.spec.hooks;
        hooks.prolog = options.host_init.as_deref().map(|path| wrap("--hostInit", path)).transpose()?;
        hooks.epilog = options.host_terminate.as_deref().map(|path| wrap("--hostTerminate", path)).transpose()?;
        if hooks.prolog.is_some() || hooks.epilog.is_some() {
            (hooks.on_host, hooks.timeout) = (true, HOOK_TIMEOUT);
            self.warn("what --hostInit or --hostTerminate leaves running is ended with it");
        }
        Ok(())
    }
}
