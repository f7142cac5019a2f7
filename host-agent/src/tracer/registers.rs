//! A stopped thread's general registers, as far as system calls concern them.

use std::io;

use afloat_linux::sys::ptrace;
use nix::unistd::Pid;

/// Positions in the kernel's `user_regs_struct`.
struct Layout {
    words: usize,
    /// Where a program puts the call's number.
    number: usize,
    /// Where the kernel keeps it while the call lasts, if a tracer can see that.
    number_in_kernel: Option<usize>,
    arguments: [usize; 6],
    result: usize,
    stack: usize,
    next_instruction: usize,
}

const IS_X86: bool = cfg!(target_arch = "x86_64");
const X86: Layout = Layout {
    words: 27,
    number: 10,
    number_in_kernel: Some(15),
    arguments: [14, 13, 12, 7, 9, 8],
    result: 10,
    stack: 19,
    next_instruction: 16,
};
const ARM: Layout = Layout {
    words: 34,
    number: 8,
    number_in_kernel: None,
    arguments: [0, 1, 2, 3, 4, 5],
    result: 0,
    stack: 31,
    next_instruction: 32,
};
const LAYOUT: Layout = if IS_X86 { X86 } else { ARM };

/// The instruction that makes a system call.
pub const CALL_INSTRUCTION: &[u8] = if IS_X86 { &[0x0f, 0x05] } else { &[0x01, 0x00, 0x00, 0xd4] };

#[derive(Clone)]
pub struct Registers([u64; LAYOUT.words]);

impl Registers {
    pub fn read(thread: Pid) -> io::Result<Self> {
        let mut words = [0; LAYOUT.words];
        ptrace::read_registers(thread, &mut words).map(|()| Self(words))
    }

    pub fn write(mut self, thread: Pid) -> io::Result<()> {
        ptrace::write_registers(thread, &mut self.0)
    }

    /// The call from which the thread is returning. arm64 does not tell, and has wound an interrupted one back already.
    pub fn returning_from(&self) -> Option<i64> {
        LAYOUT.number_in_kernel.map(|position| self.0[position] as i64).filter(|number| *number >= 0)
    }

    pub fn winds_back_before_stopping() -> bool {
        LAYOUT.number_in_kernel.is_none()
    }

    /// The call that the thread would make next.
    pub fn number(&self) -> i64 {
        self.0[LAYOUT.number] as i64
    }

    pub fn arguments(&self) -> [u64; 6] {
        LAYOUT.arguments.map(|position| self.0[position])
    }

    pub fn set_arguments(&mut self, arguments: [u64; 6]) {
        for (position, argument) in LAYOUT.arguments.into_iter().zip(arguments) {
            self.0[position] = argument;
        }
    }

    pub fn result(&self) -> i64 {
        self.0[LAYOUT.result] as i64
    }

    pub fn stack(&self) -> u64 {
        self.0[LAYOUT.stack]
    }

    pub fn next_instruction(&self) -> u64 {
        self.0[LAYOUT.next_instruction]
    }

    /// From now on the kernel restarts no call by itself.
    fn go_to(&mut self, address: u64) {
        self.0[LAYOUT.next_instruction] = address;
        if let Some(position) = LAYOUT.number_in_kernel {
            self.0[position] = u64::MAX;
        }
    }

    /// Sets the thread before the call instruction at that address.
    pub fn before_call(mut self, address: u64, number: i64, arguments: [u64; 6]) -> Self {
        self.go_to(address);
        self.0[LAYOUT.number] = number as u64;
        self.set_arguments(arguments);
        self
    }

    /// Sets the thread after the call instruction at that address.
    pub fn after_call(mut self, address: u64, arguments: [u64; 6], result: i64) -> Self {
        self.go_to(address + CALL_INSTRUCTION.len() as u64);
        self.set_arguments(arguments);
        self.0[LAYOUT.result] = result as u64;
        self
    }
}
