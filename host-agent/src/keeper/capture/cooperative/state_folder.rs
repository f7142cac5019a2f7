//! The folder in which a cooperative job saves its state, and the mark with which it says that it has.

use std::{
    fs::{self, File},
    os::fd::AsFd,
    path::{Path, PathBuf},
    sync::Arc,
    time::SystemTime,
};

use afloat_model::spec::STATE_DIR;
use anyhow::{Context, Result};
use nix::{
    fcntl::OFlag,
    poll::{PollFd, PollFlags, poll},
    sys::fanotify::{EventFFlags, Fanotify, FanotifyResponse, InitFlags, MarkFlags, MaskFlags, Response},
    unistd::{UnlinkatFlags, unlinkat},
};

use crate::{
    keeper::freezer::{Freezer, Frozen},
    sandbox::{Confined, SAVED_MARK, Sandbox, name_of},
};

const LOOK_MILLIS: u8 = 10;

pub struct StateFolder(Confined);

impl StateFolder {
    pub fn of(sandbox: &Sandbox<'_>) -> Result<Self> {
        sandbox.root().map(Self)
    }

    pub fn has_mark(&self) -> bool {
        self.0.open(&Path::new(STATE_DIR).join(SAVED_MARK), OFlag::O_PATH | OFlag::O_NOFOLLOW).is_ok()
    }

    pub fn remove_mark(&self) {
        let folder = self.0.open(STATE_DIR.as_ref(), OFlag::O_PATH | OFlag::O_DIRECTORY);
        let _ = folder.and_then(|folder| unlinkat(folder, SAVED_MARK, UnlinkatFlags::NoRemoveDir));
    }

    /// Of anything in it.
    pub fn changed_at(&self) -> Option<SystemTime> {
        let changed_at = |(path, _): (PathBuf, _)| {
            let entry = self.0.open(&Path::new(STATE_DIR).join(path), OFlag::O_PATH | OFlag::O_NOFOLLOW).ok()?;
            File::from(entry).metadata().ok()?.modified().ok()
        };
        self.0.walk(STATE_DIR.as_ref()).ok()?.into_iter().filter_map(changed_at).max()
    }

    pub fn watch(&self) -> Result<MarkWatch> {
        let watch = || {
            let group = Fanotify::init(
                InitFlags::FAN_CLASS_CONTENT | InitFlags::FAN_CLOEXEC,
                EventFFlags::O_RDONLY | EventFFlags::O_CLOEXEC,
            )?;
            let folder = self.0.open(STATE_DIR.as_ref(), OFlag::O_RDONLY | OFlag::O_DIRECTORY)?;
            group.mark(
                MarkFlags::FAN_MARK_ADD,
                MaskFlags::FAN_OPEN_PERM | MaskFlags::FAN_EVENT_ON_CHILD,
                folder,
                None::<&str>,
            )?;
            anyhow::Ok(MarkWatch(group))
        };
        watch().context("cannot watch $AFLOAT_STATE_DIR")
    }
}

/// While this exists, whoever opens a file in the folder waits for [`MarkWatch::freeze_at_mark`].
pub struct MarkWatch(Fanotify);

impl MarkWatch {
    /// Freezes the job within the very call that makes the mark, so that it does and prints nothing after its save.
    /// None if no such call has come in a moment.
    pub fn freeze_at_mark(&self, freezer: &Arc<Freezer>) -> Result<Option<Frozen>> {
        if !poll(&mut [PollFd::new(self.0.as_fd(), PollFlags::POLLIN)], LOOK_MILLIS).is_ok_and(|ready| ready > 0) {
            return Ok(None);
        }
        let mut frozen = None;
        for event in self.0.read_events()? {
            let Some(file) = event.fd() else { continue };
            if fs::read_link(name_of(&file))?.ends_with(SAVED_MARK) {
                frozen = Some(freezer.begin_freezing()?);
            }
            // It may have been killed meanwhile.
            let _ = self.0.write_response(FanotifyResponse::new(file, Response::FAN_ALLOW));
        }
        Ok(frozen)
    }
}
