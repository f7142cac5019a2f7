//! Builds a job from a file and options.

use std::{
    fs::File,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    str::FromStr,
};

use afloat_cli::input::{read_at_most, read_text};
use afloat_model::{
    document,
    hook::{Hooks, MAX_SCRIPT},
    ids::JobId,
    spec::{Helper, InputFile, JobSpec, MAX_COMMANDS_BYTES, MAX_FILE_BYTES, Ranges, command_lines},
    units::{Bounds, MIB, Size},
};
use anyhow::{Context, Result, anyhow, ensure};

use crate::args::{HookOptions, JobOptions};

const MAX_JOB_FILE: Size = Size(MIB);

pub fn spec(options: JobOptions) -> Result<JobSpec> {
    let mut spec = match &options.job_file {
        Some(path) => read_job_file(path).with_context(|| path.display().to_string())?,
        None => JobSpec::default(),
    };
    spec.name = options.name.or(spec.name);
    Bounds(spec.cpus, spec.max_cpus) = options.cpus.unwrap_or(Bounds(spec.cpus, spec.max_cpus));
    Bounds(spec.memory, spec.max_memory) = options.memory.unwrap_or(Bounds(spec.memory, spec.max_memory));
    spec.shrink_after = options.shrink_after.unwrap_or(spec.shrink_after);
    if options.image.is_some() {
        (spec.image, spec.image_digest) = (options.image, None);
    }
    spec.image_secret = options.image_secret.or(spec.image_secret);
    spec.entrypoint = options.entrypoint.or(spec.entrypoint);
    spec.mounts.extend(parse_unquoted("--mount", options.mount)?);
    spec.inputs.extend(parse_unquoted("--input", options.input)?);
    spec.outputs.extend(parse_unquoted("--output", options.output)?);
    let pairs = options.secret.iter().map(|text| text.split_once('=').unwrap_or((text, text)));
    spec.secrets.extend(pairs.map(|(variable, name)| (variable.into(), name.into())));
    spec.publish = options.publish.or(spec.publish);
    spec.idle_suspend = options.idle_suspend.or(spec.idle_suspend);
    spec.max_price = options.max_price.or(spec.max_price);
    spec.budget = options.budget.or(spec.budget);
    spec.time_limit = options.time_limit.or(spec.time_limit);
    spec.deadline = options.deadline.or(spec.deadline);
    spec.estimate = options.estimate.or(spec.estimate);
    spec.tags.extend(options.tag);
    spec.gpus = options.gpus.unwrap_or(spec.gpus.max(options.gpu_model.is_some().into()));
    spec.gpu_model = options.gpu_model.or(spec.gpu_model);
    spec.cooperative = options.cooperative.or(spec.cooperative);
    spec.save_timeout = options.save_timeout.unwrap_or(spec.save_timeout);
    spec.instance_types.extend(options.instance_type);
    spec.zones.extend(options.zone);
    spec.as_root |= options.as_root;
    spec.architecture = options.architecture.or(spec.architecture);
    spec.market = options.market.unwrap_or(spec.market);
    spec.disk = options.disk.unwrap_or(spec.disk);
    spec.env.extend(options.env);
    spec.checkpoint_every = options.checkpoint_every.unwrap_or(spec.checkpoint_every);
    spec.store = options.store.or(spec.store);
    spec.rerun &= !options.no_rerun;
    spec.output_limit = options.output_limit.unwrap_or(spec.output_limit);
    spec.process_limit = options.process_limit.unwrap_or(spec.process_limit);
    spec.stop_grace = options.stop_grace.unwrap_or(spec.stop_grace);
    spec.array = options.array.or(spec.array);
    spec.nodes = options.nodes.or(spec.nodes);
    spec.helpers.extend(options.helper.into_iter().map(|(name, command)| Helper {
        name,
        command,
        ..Helper::default()
    }));
    for (name, ready) in options.helper_ready {
        let helper = spec.helpers.iter_mut().find(|helper| helper.name == name);
        helper.with_context(|| format!("--helper-ready: there is no helper {name}"))?.ready = Some(ready);
    }
    spec.max_parallel = options.max_parallel.or(spec.max_parallel);
    spec.starts_per_second = options.starts_per_second.or(spec.starts_per_second);
    spec.retries = options.retries.unwrap_or(spec.retries);
    spec.pool = options.pool.or(spec.pool);
    spec.priority = options.priority.unwrap_or(spec.priority);
    spec.after.extend(options.after.into_iter().map(JobId));
    spec.after_any.extend(options.after_any.into_iter().map(JobId));
    spec.hooks = hooks(options.hooks, spec.hooks)?;
    spec.hooks.on_host |= options.hooks_on_host;
    if !options.command.is_empty() {
        (spec.command, spec.commands) = (options.command, Vec::new());
    }
    if let Some(path) = &options.commands {
        let lines =
            read_text(path, MAX_COMMANDS_BYTES).and_then(|text| command_lines(&text).map_err(|error| anyhow!(error)));
        (spec.commands, spec.command, spec.array) =
            (lines.with_context(|| format!("commands: {}", path.display()))?, Vec::new(), None);
    }

    // Paths in a job file start from the file's own folder, wherever the command is run.
    let folder = options.job_file.as_deref().and_then(Path::parent).unwrap_or(Path::new(""));
    let listed = spec.files.extract_if(.., |file| file.content.is_none()).map(|file| folder.join(file.name));
    let paths: Vec<PathBuf> = listed.chain(options.file).collect();
    let mut room = MAX_FILE_BYTES.0;
    for path in paths {
        spec.files.push(read_input(&path, &mut room).with_context(|| format!("files: {}", path.display()))?);
    }
    spec.validate()?;
    Ok(spec)
}

/// The command line's own parser would quote a bad value, and this one may hold keys by mistake.
fn parse_unquoted<T: FromStr<Err = String>>(option: &str, texts: Vec<String>) -> Result<Vec<T>> {
    texts.iter().map(|text| text.parse().map_err(|fault| anyhow!("{option}: {fault}"))).collect()
}

pub fn hooks(options: HookOptions, before: Hooks) -> Result<Hooks> {
    let read = |path: PathBuf| read_text(&path, MAX_SCRIPT).with_context(|| format!("hooks: {}", path.display()));
    Ok(Hooks {
        prolog: options.prolog.map(read).transpose()?.or(before.prolog),
        epilog: options.epilog.map(read).transpose()?.or(before.epilog),
        timeout: options.hook_timeout.unwrap_or(before.timeout),
        on_host: before.on_host,
    })
}

fn read_job_file(path: &Path) -> Result<JobSpec> {
    let text = read_text(path, MAX_JOB_FILE)?;
    let mut spec = document::parse(&text).map_err(|error| anyhow!(error))?;
    document::parse::<Ranges>(&text).map_err(|error| anyhow!(error))?.apply(&mut spec);
    Ok(spec)
}

fn read_input(path: &Path, room: &mut u64) -> Result<InputFile> {
    let file = File::open(path)?;
    let metadata = file.metadata()?;
    ensure!(!metadata.is_dir(), "this is a folder; name its files, or send an archive");
    let name = path.file_name().and_then(|name| name.to_str()).context("its name is not UTF-8")?;
    let bytes = read_at_most(file, *room)?
        .with_context(|| format!("a job's files may have at most {MAX_FILE_BYTES} together"))?;
    *room -= bytes.len() as u64;
    Ok(InputFile::new(name.to_owned(), &bytes, metadata.permissions().mode() & 0o111 != 0))
}
