//! `host-agent gpu-check`: floats a CUDA program and a PyTorch training loop on this machine's GPUs.

use std::{
    fs,
    path::{Path, PathBuf},
    process::{Command, ExitCode},
    time::Instant,
};

use afloat_linux::process;
use afloat_model::{
    checkpoint::CheckpointInfo,
    host_view::is_in_system_folder,
    protocol::Directive,
    spec::{InputFile, JobSpec},
    units::{GIB, Interval, Size, about},
};
use anyhow::{Context, Result, anyhow, ensure};

use crate::{gpu::inventory::Inventory, requirements, self_test::SelfTest};

#[derive(clap::Args)]
pub struct Options {
    /// The folder with `cuda-job` and `train.py`
    #[arg(long, value_name = "FOLDER")]
    jobs: PathBuf,
    /// A Python that has PyTorch
    #[arg(long, default_value = "python3")]
    python: String,
    /// Leave out the PyTorch job
    #[arg(long)]
    no_pytorch: bool,
    /// The GPU memory that the CUDA job fills, in MiB
    #[arg(long, default_value_t = 1024)]
    mib: u32,
}

pub fn run(options: &Options) -> Result<ExitCode> {
    // Those for images and data are not needed.
    requirements::OF_MACHINE
        .iter()
        .filter(|(name, _)| *name != "programs")
        .try_for_each(|(_, check)| check().map(drop))?;
    let inventory = Inventory::take(None)?;
    let first = inventory.gpus.first().context("this machine has no NVIDIA GPU that jobs can use")?;
    println!("{} x {} with {}, driver {}", inventory.gpus.len(), first.model, first.memory, first.driver);
    let cuda =
        job(&options.jobs, "cuda-job", vec!["./cuda-job".into(), options.mib.to_string(), "40".into(), "2".into()]);
    // One stays free, so that the restore has another to go to.
    let cuda = cuda.map(|spec| JobSpec { gpus: if inventory.gpus.len() > 2 { 2 } else { 1 }, ..spec });
    let pytorch = (!options.no_pytorch).then(|| ("PyTorch", pytorch_job(options)));
    let mut has_passed = true;
    for (name, spec) in [("CUDA", cuda)].into_iter().chain(pytorch) {
        println!("\n{name}");
        let result = spec.and_then(|spec| SelfTest::run(spec, inventory.clone(), float));
        has_passed &= result.is_ok();
        println!("  {}", result.map_or_else(|error| format!("FAILED: {error:#}"), |()| "passed".into()));
    }
    Ok(if has_passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn job(folder: &Path, file: &str, command: Vec<String>) -> Result<JobSpec> {
    let content = fs::read(folder.join(file)).with_context(|| folder.join(file).display().to_string())?;
    let files = vec![InputFile::new(file.into(), &content, true)];
    Ok(JobSpec {
        command,
        files,
        gpus: 1,
        cpus: 4.0,
        memory: Size(8 * GIB),
        checkpoint_every: Interval(None),
        ..JobSpec::default()
    })
}

fn pytorch_job(options: &Options) -> Result<JobSpec> {
    let script =
        "import sys, torch; print(sys.executable, sys.prefix, sys.base_prefix, torch.__path__[0] + '/..', sep='\\n')";
    let places = process::run(Command::new(&options.python).args(["-c", script]))
        .context("PyTorch is not there; give --python, or --no-pytorch")?;
    let mut places = places.lines();
    let mut spec = job(&options.jobs, "train.py", vec![places.next().unwrap_or_default().into(), "train.py".into()])?;
    // A job sees only the system's folders, and an environment may lie in someone's home.
    let mut folders: Vec<PathBuf> = places.flat_map(fs::canonicalize).filter(|it| !is_in_system_folder(it)).collect();
    folders.sort();
    folders.dedup_by(|inner, outer| inner.starts_with(outer));
    for folder in folders {
        spec.mounts.push(format!("{0}:{0}", folder.display()).parse().map_err(|error: String| anyhow!(error))?);
    }
    Ok(spec)
}

fn timed<T>(step: &str, work: impl FnOnce() -> Result<T>, details: impl FnOnce(&T) -> String) -> Result<T> {
    let started = Instant::now();
    let result = work().with_context(|| step.to_owned())?;
    println!("{}", format!("  {step:<28}{:>8.2} s  {}", started.elapsed().as_secs_f64(), details(&result)).trim_end());
    Ok(result)
}

fn figures(info: &CheckpointInfo) -> String {
    let (size, on_gpus, written) = (Size(info.size_bytes), Size(info.gpu_bytes), Size(info.written_bytes));
    let (pause, moving) = (about(info.pause_seconds), about(info.gpu_seconds));
    format!("{size} with {on_gpus} from the GPU, {written} written; paused {pause}, of it {moving} in the driver")
}

/// Both jobs wait for that file after step 20.
fn run_to_the_end(test: &mut SelfTest) -> Result<()> {
    test.await_output("step 20 ")?;
    test.touch("/tmp/go")?;
    test.end(Directive::Run)
}

fn float(test: &mut SelfTest) -> Result<()> {
    let nothing = |_: &()| String::new();
    timed("undisturbed run", || test.begin(None).and_then(|()| run_to_the_end(test)), nothing)?;
    let expected = test.output()?;
    timed("start, and ten steps", || test.begin(None).and_then(|()| test.await_output("step 10 ")), nothing)?;
    let first = timed("checkpoint, and run on", || test.checkpoint(Directive::Run), figures)?;
    ensure!(first.gpu_bytes > 0, "the checkpoint holds nothing from the GPU");
    test.await_output("step 20 ")?;
    let last = timed("last checkpoint, and kill", || test.checkpoint(Directive::Park), figures)?;
    let before = test.output()?;

    let gpus = &mut test.orders.host.gpus.gpus;
    gpus.rotate_left(1);
    let step = if gpus.len() > 1 { "restore, on another GPU" } else { "restore, on the same GPU" };
    timed(step, || test.begin(Some(last.id)), nothing)?;
    timed("checkpoint again", || test.checkpoint(Directive::Run), figures)?;
    timed("the rest of the run", || run_to_the_end(test), nothing)?;
    let (output, [token, other]) =
        (test.output()?, [&before, &expected].map(|it| it.lines().next().unwrap_or_default()));
    let is_same = token != other && output == expected.replace(other, token);
    ensure!(is_same, "the job printed\n{output}\nand without a float\n{expected}");
    Ok(())
}
