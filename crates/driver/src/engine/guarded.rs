//! A memory copy that a revocation can cut short, even while its thread is stopped inside it.
//!
//! The copy is a restartable sequence: whenever the kernel has interrupted it, it resumes at the
//! test of its guard. It is also out of sight of sanitizers, as hardware's DMA is.
#![allow(unsafe_code)]

use std::arch::{asm, global_asm};
use std::num::NonZeroIsize;
use std::ops::Range;

use softhca_adapter::{CopyError, Section};

const REVOKED: u64 = 1;

// Arguments: to, from, guard, length, the thread's `rseq_cs` field. Returns 0, `REVOKED`,
// or the address that faulted. `rep movsb` keeps its place in registers, so a restart goes on.
global_asm!(
    ".pushsection .data.rel.ro.softhca_copy, \"aw\"",
    ".balign 32",
    "5: .long 0, 0",
    ".quad 2f, 3f - 2f, 4f",
    ".popsection",
    ".pushsection .text.softhca_copy, \"ax\"",
    ".globl softhca_copy, softhca_copy_return",
    ".hidden softhca_copy, softhca_copy_return",
    ".type softhca_copy, @function",
    ".balign 64",
    "softhca_copy:",
    ".cfi_startproc",
    "lea rax, [rip + 5b]",
    "mov [r8], rax",
    "2: cmp qword ptr [rdx], 0",
    "jne 7f",
    // One store for a whole word, which a poller must never see in part.
    "cmp rcx, 8",
    "jne 6f",
    "mov rax, [rsi]",
    "mov [rdi], rax",
    "3: xor eax, eax",
    "ret",
    "6: lea rax, [rip + 9f]",
    "mov [r8], rax",
    "8: cmp qword ptr [rdx], 0",
    "jne 7f",
    "rep movsb",
    "22: xor eax, eax",
    "ret",
    // glibc's signature, which the kernel wants before a restart address.
    ".byte 0x0f, 0xb9, 0x3d",
    ".long 0x53053053",
    "4: jmp softhca_copy",
    "7: mov eax, {revoked}",
    "softhca_copy_return:",
    "ret",
    ".cfi_endproc",
    ".size softhca_copy, . - softhca_copy",
    ".popsection",
    ".pushsection .data.rel.ro.softhca_copy, \"aw\"",
    ".balign 32",
    "9: .long 0, 0",
    ".quad 8b, 22b - 8b, 4b",
    ".popsection",
    revoked = const REVOKED,
);

unsafe extern "C" {
    fn softhca_copy();
    fn softhca_copy_return();
}

/// The copy's instructions. One that faults is left by putting the address in `rax` and going on
/// from the end of this range.
pub(super) fn instructions() -> Range<usize> {
    softhca_copy as *const () as usize..softhca_copy_return as *const () as usize
}

pub(super) struct GuardedCopy {
    /// Where `rseq_cs` lies from the thread pointer, if threads have restartable sequences.
    sequence_field: Option<NonZeroIsize>,
}

impl GuardedCopy {
    pub fn new() -> Self {
        const FIELD_OFFSET: isize = 8;
        Self {
            sequence_field: super::glibc::rseq_offset()
                .and_then(|area| NonZeroIsize::new(area + FIELD_OFFSET)),
        }
    }

    /// The addresses are the adapter's own memory, or a region's that a visit has checked.
    #[inline(always)]
    pub fn run(&self, section: &Section, to: u64, from: u64, length: u32) -> Result<(), CopyError> {
        let outcome = match self.sequence_field {
            Some(offset) => {
                run(section, to, from, length, thread_pointer().wrapping_add_signed(offset.get()))
            }
            None => run_unrevocably(section, to, from, length),
        };
        match outcome {
            0 => Ok(()),
            REVOKED => Err(CopyError::Interrupted),
            address if address.wrapping_sub(to) < length.into() => Err(CopyError::DestinationFault),
            _ => Err(CopyError::SourceFault),
        }
    }
}

#[inline(never)]
fn run_unrevocably(section: &Section, to: u64, from: u64, length: u32) -> u64 {
    let mut unused_field = 0u64;
    section
        .unrevocably(|| run(section, to, from, length, (&raw mut unused_field).expose_provenance()))
}

#[inline(always)]
fn thread_pointer() -> usize {
    let pointer;
    // SAFETY: the x86-64 ABI keeps the thread pointer at the start of the `fs` segment.
    unsafe {
        asm!("mov {}, fs:0", out(reg) pointer, options(nostack, preserves_flags, pure, readonly))
    };
    pointer
}

#[inline(always)]
fn run(section: &Section, to: u64, from: u64, length: u32, sequence_field: usize) -> u64 {
    let outcome;
    // SAFETY: the caller's ranges are ones that the adapter may touch, and the routine changes
    // only the registers named here.
    unsafe {
        asm!(
            "call {copy}",
            copy = sym softhca_copy,
            inout("rdi") to => _,
            inout("rsi") from => _,
            in("rdx") section.guard_address(),
            inout("rcx") u64::from(length) => _,
            in("r8") sequence_field,
            out("rax") outcome,
        );
    }
    outcome
}
