//! Has the job save its own state among its files, and stores only those. It says that it has by making a file, or by exiting.

mod listeners;
mod state_folder;

use std::time::{Duration, Instant, SystemTime};

use afloat_model::{checkpoint::OutputPosition, spec::SaveSignal, units::Span};
use afloat_snapshot::{Interrupt, catalog::Contents, write::Session};
use anyhow::{Result, anyhow, bail, ensure};
use nix::sys::signal::{Signal, kill};

use self::state_folder::StateFolder;
use super::{Capture, Ending, Pause, SaveFiles, Scene, Wrecked};
use crate::{
    keeper::{Stage, freezer::Frozen, memory::JobMemory, program::Program},
    process_state::FrozenJob,
};

/// The job may still be setting the mark's time.
const MARK_LIFE: Duration = Duration::from_secs(1);

pub struct Cooperative {
    signal: Signal,
    timeout: Span,
    /// When the program was last started.
    began: Instant,
    /// Until the job makes its mark.
    request: Option<Request>,
    marks: Marks,
}

struct Request {
    at: Instant,
    /// The state folder's last change before the signal.
    folder: Option<SystemTime>,
}

/// Those that the program has made since it was started.
enum Marks {
    None,
    /// It may be about to exit. `output` is that of the checkpoint, once there is one.
    One {
        at: Instant,
        output: Option<OutputPosition>,
    },
    /// So it does carry on after a save.
    Several {
        at: Instant,
    },
}

impl Cooperative {
    pub fn new(signal: SaveSignal, timeout: Span) -> Result<Self> {
        Ok(Self {
            signal: signal.to_string().parse()?,
            timeout,
            began: Instant::now(),
            request: None,
            marks: Marks::None,
        })
    }

    fn note_mark(&mut self) {
        let at = Instant::now();
        self.request = None;
        self.marks =
            if matches!(self.marks, Marks::None) { Marks::One { at, output: None } } else { Marks::Several { at } };
    }

    /// Notices a save that has ended late.
    fn look(&mut self, folder: &StateFolder) {
        if self.request.is_some() && folder.has_mark() {
            self.note_mark();
        }
    }

    fn ask(&mut self, scene: &Scene<'_>, folder: &StateFolder) -> Result<()> {
        let signal = self.signal;
        let listeners = listeners::find(&scene.stage.keeper.cgroups.job, scene.program.pid(), signal);
        ensure!(!listeners.is_empty(), "none of the job's processes handles {signal} yet");
        folder.remove_mark();
        let request = Request { at: Instant::now(), folder: folder.changed_at() };
        let reached = listeners.into_iter().filter(|pid| kill(*pid, signal).is_ok()).count();
        ensure!(reached > 0, "the job is ending");
        self.request = Some(request);
        Ok(())
    }

    /// The program may have exited.
    fn await_save(&mut self, scene: &Scene<'_>) -> Result<Frozen> {
        let freezer = &scene.stage.keeper.freezer;
        let folder = StateFolder::of(&scene.stage.sandbox)?;
        self.look(&folder);
        let watch = folder.watch()?;
        // A second signal could break into a save that is still under way.
        if self.request.is_none() {
            self.ask(scene, &folder)?;
        }
        let asked_at = Instant::now();
        while asked_at.elapsed() < self.timeout.0 {
            // One that is made by a rename or a link is seen only afterwards.
            let is_marked = folder.has_mark();
            let at_mark = watch.freeze_at_mark(freezer)?;
            if is_marked || at_mark.is_some() {
                self.note_mark();
                return at_mark.map_or_else(|| freezer.begin_freezing(), Ok);
            }
            ensure!(!(scene.abort)(), afloat_snapshot::Error::Interrupted);
            if scene.program.exit_code().is_some() {
                let ending = self.ending(scene.stage, scene.program, OutputPosition::default())?;
                ensure!(ending != Ending::Finished, "the job has ended");
                return freezer.begin_freezing();
            }
        }
        bail!(
            "within {} of {} (--save-timeout), the job has neither made the file $AFLOAT_SAVED nor exited",
            self.timeout,
            self.signal
        )
    }

    fn is_code_of_a_save(&self, code: i32) -> bool {
        code == 0 || code == 128 + self.signal as i32
    }

    fn ending_while_asked(
        &self,
        request: &Request,
        folder: &StateFolder,
        code: i32,
        at: Instant,
    ) -> Result<Ending, Wrecked> {
        let has_saved = request.folder != folder.changed_at();
        let has_ignored_it = code == 0 || at > request.at + self.timeout.0;
        let fault = match (has_saved, self.is_code_of_a_save(code)) {
            (false, _) if has_ignored_it => return Ok(Ending::Finished),
            (true, true) => return Ok(Ending::Saved),
            (false, true) => anyhow!("the job died of {}, and saved nothing in $AFLOAT_STATE_DIR", self.signal),
            (_, false) => anyhow!("the job exited with code {code} while it saved its state"),
        };
        Err(Wrecked::of(fault))
    }
}

impl Capture for Cooperative {
    fn memory(&self, _: &Stage<'_>) -> JobMemory {
        JobMemory::none()
    }

    fn pause(&mut self, scene: &Scene<'_>) -> Result<Pause> {
        let began = Instant::now();
        let frozen = self.await_save(scene)?;
        let frozen_at = Instant::now();
        frozen.complete()?;
        let job = FrozenJob::survey(&scene.stage.keeper.cgroups.job);
        Ok(Pause { frozen, job, frozen_at, preparing: frozen_at - began, gpu_bytes: 0 })
    }

    fn save(
        &mut self,
        scene: &Scene<'_>,
        pause: &Pause,
        session: &mut Session<'_>,
        save_files: SaveFiles<'_>,
    ) -> Result<Contents> {
        scene.stage.watch_mounts(|| scene.stage.sandbox.outside.mounts.flush(&pause.job))?;
        save_files(session)
    }

    fn look_out(&mut self, stage: &Stage<'_>, _: Interrupt<'_>) -> Result<Option<String>> {
        let folder = StateFolder::of(&stage.sandbox)?;
        self.look(&folder);
        if let Marks::One { at, .. } | Marks::Several { at } = self.marks
            && self.request.is_none()
            && at.elapsed() > MARK_LIFE
        {
            folder.remove_mark();
        }
        Ok(None)
    }

    fn note_commit(&mut self, position: OutputPosition) {
        if let Marks::One { output, .. } = &mut self.marks {
            *output = Some(position);
        }
    }

    /// An exit soon after the first mark cannot be told from the job's end. Taking it for that could call half a result
    /// a success, while starting again costs only the time since the save.
    fn ending(&self, stage: &Stage<'_>, program: &Program, output: OutputPosition) -> Result<Ending, Wrecked> {
        let Some((code, exited_at)) = program.exit_code().zip(program.exited_at()) else { return Ok(Ending::Finished) };
        let folder = StateFolder::of(&stage.sandbox).map_err(Wrecked::of)?;
        let may_have_quit = match self.marks {
            Marks::One { at, output } if self.is_code_of_a_save(code) && exited_at < at + self.timeout.0 => {
                Some(output)
            }
            _ => None,
        };
        let ending = self
            .request
            .as_ref()
            .map_or(Ok(Ending::Finished), |request| self.ending_while_asked(request, &folder, code, exited_at))?;
        Ok(match (ending, may_have_quit) {
            (Ending::Finished, Some(Some(saved))) if saved != output => Ending::RanPastSave,
            (Ending::Finished, Some(_)) => Ending::Saved,
            (other, _) => other,
        })
    }

    /// One that made a mark may just have been at its end, and gets the time to reach it.
    fn begin_anew(&mut self, stage: &Stage<'_>) -> Result<Duration> {
        StateFolder::of(&stage.sandbox)?.remove_mark();
        let peace = if matches!(self.marks, Marks::None) { Duration::ZERO } else { self.began.elapsed() };
        self.began = Instant::now();
        self.request = None;
        self.marks = Marks::None;
        Ok(peace)
    }

    fn saves_processes(&self) -> bool {
        false
    }
}
