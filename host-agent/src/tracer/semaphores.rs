//! What the kernel will add to System V semaphores when a process ends (`SEM_UNDO`). CRIU loses these adjustments.
//!
//! No call reads one. But `semop` fails with ERANGE when it would take one past its limit, so a search can find it, with
//! lists of operations that end in one that cannot succeed, and so change nothing.

use anyhow::Result;
use nix::libc;
use serde::{Deserialize, Serialize};

use super::puppet::Puppet;

/// Both for a semaphore's value and for an adjustment.
const LIMIT: i32 = i16::MAX as i32;
const SEM_UNDO: i16 = 0x1000;
const GETVAL: u64 = 12;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Semaphore {
    pub set: i32,
    pub number: u16,
}

/// Each with its flags.
type Operations = Vec<(i32, i16)>;

/// Those that change the adjustment by so much, and leave the value as it is.
fn shift(value: i32, mut by: i32) -> Operations {
    let mut operations = Vec::new();
    while by != 0 {
        let step = by.clamp(-LIMIT / 2, LIMIT / 2);
        let mut pair = [(step, 0), (-step, SEM_UNDO)];
        if !(0..=LIMIT).contains(&(value + step)) {
            pair.reverse();
        }
        operations.extend(pair);
        by -= step;
    }
    operations
}

impl Semaphore {
    fn value(self, puppet: &mut Puppet) -> Result<i32> {
        Ok(puppet.try_call(libc::SYS_semctl, &[self.set as u64, self.number.into(), GETVAL])? as i32)
    }

    /// Returns the arguments for `semop`.
    fn place(self, puppet: &Puppet, operations: &Operations) -> Result<[u64; 3]> {
        let words = operations.iter().flat_map(|(change, flags)| [self.number as i16, *change as i16, *flags]);
        let address = puppet.place(&words.flat_map(i16::to_ne_bytes).collect::<Vec<u8>>())?;
        Ok([self.set as u64, address, operations.len() as u64])
    }

    pub(super) fn find_adjustment(self, puppet: &mut Puppet) -> Result<i32> {
        let value = self.value(puppet)?;
        // The process may not use it.
        if value < 0 {
            return Ok(0);
        }
        let mut exceeds = |guess: i32| -> Result<bool> {
            let mut operations = shift(value, LIMIT - guess);
            operations.extend([(-LIMIT, libc::IPC_NOWAIT as i16); 2]);
            let arguments = self.place(puppet, &operations)?;
            Ok(puppet.try_call(libc::SYS_semop, &arguments)? == -i64::from(libc::ERANGE))
        };
        let (mut least, mut most) = match (exceeds(0)?, exceeds(-1)?) {
            (true, _) => (1, LIMIT),
            (false, true) => return Ok(0),
            // One that it may only read is refused in every case.
            (false, false) if !exceeds(-LIMIT - 2)? => return Ok(0),
            (false, false) => (-LIMIT - 1, -1),
        };
        while least < most {
            let middle = (least + most).div_euclid(2);
            if exceeds(middle)? {
                least = middle + 1;
            } else {
                most = middle;
            }
        }
        Ok(least)
    }

    /// For a process that has none.
    pub(super) fn set_adjustment(self, puppet: &mut Puppet, adjustment: i32) -> Result<()> {
        let operations = shift(self.value(puppet)?, adjustment);
        let arguments = self.place(puppet, &operations)?;
        puppet.call(libc::SYS_semop, &arguments).map(drop)
    }
}
