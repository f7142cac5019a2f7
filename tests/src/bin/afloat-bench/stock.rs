//! The baseline: the same CRIU, by itself, on the same program.

use std::{
    fs::{self, File},
    path::Path,
    process::{Command, Stdio},
    time::Instant,
};

use afloat_linux::{
    namespace::{isolate_mounts, mount_at, on_own_thread},
    process::run,
    tools,
};
use afloat_tests::{job_file, scratch_dir, until};
use anyhow::Result;
use nix::{
    mount::MsFlags,
    sys::signal::{Signal, kill},
    unistd::{Pid, syncfs},
};

use crate::rig::{evict, heap_arguments};

pub struct Stock {
    pub dump_and_sync: f64,
    pub cold_restore: f64,
}

pub fn measure(mib: u64, shape: &str) -> Result<Stock> {
    on_own_thread(|| {
        // Like ours, it gets to keep what it learns about the kernel.
        isolate_mounts()?;
        mount_at("tmpfs", Path::new("/run"), "tmpfs", MsFlags::empty(), "")?;
        run(tools::command("criu")?.args(["check", "--feature", "uffd"]))?;

        let dir = scratch_dir();
        let (log, images) = (dir.path().join("log"), dir.path().join("images"));
        fs::create_dir(&images)?;
        let mut python = Command::new("setsid");
        python.arg("/usr/bin/python3").args(heap_arguments(mib, shape)).current_dir(job_file(""));
        let mut python = python.stdin(Stdio::null()).stdout(File::create(&log)?).stderr(Stdio::null()).spawn()?;
        let pid = Pid::from_raw(python.id() as i32);
        until("the heap to be filled", || fs::read_to_string(&log).is_ok_and(|log| log.contains("step 0")));
        evict(dir.path());

        let criu =
            |verb: &str, options: &[&str]| run(tools::command("criu")?.arg(verb).arg("-D").arg(&images).args(options));
        let started = Instant::now();
        let dumped = criu("dump", &["-t", &pid.to_string()]).and_then(|_| Ok(syncfs(File::open(&images)?)?));
        let dump_and_sync = started.elapsed().as_secs_f64();
        python.kill().and_then(|()| python.wait())?;
        dumped?;

        evict(&images);
        let started = Instant::now();
        criu("restore", &["--restore-detached", "--restore-sibling"])?;
        let cold_restore = started.elapsed().as_secs_f64();
        kill(pid, Signal::SIGKILL)?;
        nix::sys::wait::waitpid(pid, None)?;
        drop(dir);
        nix::unistd::sync();
        Ok(Stock { dump_and_sync, cold_restore })
    })
}
