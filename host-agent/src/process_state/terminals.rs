//! Pseudo-terminals. CRIU reads what is unread in one and writes it back, at a dump too, so it would be edited and echoed twice.

use anyhow::Result;
use rustix::termios::{LocalModes, OptionalActions, OutputModes, tcgetattr, tcsetattr};
use serde::{Deserialize, Serialize};

use super::{Descriptor, FrozenJob, descriptors::Place};

#[derive(Serialize, Deserialize)]
pub struct Terminal {
    master: Place,
    edits_output: bool,
    echoes: bool,
}

pub fn note(job: &FrozenJob) -> Result<Vec<Terminal>> {
    let note_one = |master: &Descriptor| {
        let settings = tcgetattr(master.borrow()?)?;
        Ok(Terminal {
            master: master.place,
            edits_output: settings.output_modes.contains(OutputModes::OPOST),
            echoes: settings.local_modes.contains(LocalModes::ECHO),
        })
    };
    job.leading_to("/dev/pts/ptmx").map(note_one).collect()
}

impl Terminal {
    pub fn mute(&self, job: &FrozenJob) -> Result<()> {
        Self { edits_output: false, echoes: false, ..*self }.restore(job)
    }

    pub fn restore(&self, job: &FrozenJob) -> Result<()> {
        let master = job.borrow(self.master)?;
        let mut settings = tcgetattr(&master)?;
        settings.output_modes.set(OutputModes::OPOST, self.edits_output);
        settings.local_modes.set(LocalModes::ECHO, self.echoes);
        Ok(tcsetattr(&master, OptionalActions::Now, &settings)?)
    }
}
