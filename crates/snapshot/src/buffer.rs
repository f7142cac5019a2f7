//! Page-aligned memory, as direct I/O needs, which goes back to the system when it is dropped.

use std::ops::{Deref, DerefMut};

use memmap2::{Advice, MmapMut};

use crate::{Error, Result};

pub struct Buffer(MmapMut);

impl Buffer {
    pub fn new(len: usize) -> Result<Self> {
        let memory = MmapMut::map_anon(len).map_err(|source| Error::Local { what: "no memory".into(), source })?;
        // Huge pages make filling and direct I/O cheaper, where the kernel has them.
        let _ = memory.advise(Advice::HugePage);
        Ok(Self(memory))
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}
