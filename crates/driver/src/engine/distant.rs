//! Copying to and from memory that this process has not mapped, by system call.
//!
//! The local iovecs lie in shared memory behind the visit's guard. Once that is revoked the kernel
//! refuses the call, however long the thread was stopped before making it.
#![allow(unsafe_code)]

use std::ffi::c_long;
use std::io::Error;
use std::os::fd::AsRawFd;

use arrayvec::ArrayVec;
use softhca_adapter::{
    Backing, CopyError, Host, Memory, Nanos, ProcessId, ProcessInfo, Way, limits,
};

use super::{Engine, Run, Services, between, now};

/// How long a pid is trusted after its token was read. No pid is reused, and no new program gets
/// going after an exec, in that time.
const TRUSTED_FOR: Nanos = 100_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    Read,
    Write,
}

impl Direction {
    fn fault(self, is_distant: bool) -> CopyError {
        if is_distant == (self == Self::Write) {
            CopyError::DestinationFault
        } else {
            CopyError::SourceFault
        }
    }
}

/// What a thread knows about reaching one process by its pid.
#[derive(Clone, Copy)]
pub(super) struct Contact {
    token: u64,
    /// `None` if the pid does not lead there.
    trusted_until: Option<Nanos>,
}

impl Contact {
    pub const NONE: Self = Self { token: 0, trusted_until: None };
}

/// Makes a vectored system call, raw so that no sanitizer takes it for the program's own access.
fn system_call(
    number: c_long,
    target: i64,
    local: usize,
    count: usize,
    rest: [u64; 2],
) -> Result<u32, i32> {
    // SAFETY: the iovecs describe the adapter's own memory, or a region's that a visit has checked.
    match unsafe { libc::syscall(number, target, local, count, rest[0], rest[1], 0usize) } {
        -1 => Err(Error::last_os_error().raw_os_error().unwrap_or(libc::EIO)),
        moved => Ok(moved as u32),
    }
}

/// Reads up to eight bytes.
fn peek(pid: u32, address: u64, length: u64) -> Option<u64> {
    let mut value = 0u64;
    let (local, distant) =
        ([(&raw mut value).expose_provenance() as u64, length], [address, length]);
    let rest = [(&raw const distant).expose_provenance() as u64, 1];
    let moved = system_call(
        libc::SYS_process_vm_readv,
        pid.into(),
        (&raw const local).expose_provenance(),
        1,
        rest,
    );
    (moved == Ok(length as u32)).then_some(value)
}

impl<S: Services> Engine<'_, S> {
    /// Copies between `own` and `distant`. The bytes from `split` on move after the others.
    pub(super) fn copy_distant(
        &self,
        direction: Direction,
        own: &[Run],
        distant: Memory,
        length: u32,
        split: u32,
    ) -> Result<(), CopyError> {
        let process = self.fabric().process(distant.process).ok_or(CopyError::ProcessGone)?;
        let is_protected =
            distant.pieces(length).any(|piece| piece.backing() == Backing::PROTECTED);
        if !is_protected
            && self.ways().has(Way::ProcessVm)
            && self.is_pid_right(distant.process, &process)
        {
            if let Some(copied) = self.copy_by_pid(direction, own, distant, length, split, &process)
            {
                return copied;
            }
            self.contact(distant.process)
                .set(Contact { token: process.token, trusted_until: None });
        }
        self.copy_by_file(direction, own, distant, length, split)
    }

    fn contact(&self, process: ProcessId) -> &std::cell::Cell<Contact> {
        &self.memo.contacts[usize::from(process.0) % self.memo.contacts.len()]
    }

    fn is_pid_right(&self, id: ProcessId, process: &ProcessInfo) -> bool {
        let (contact, now) = (self.contact(id), now());
        match contact.get() {
            Contact { token, trusted_until }
                if token == process.token && trusted_until.is_none_or(|until| now < until) =>
            {
                trusted_until.is_some()
            }
            _ => {
                let is_right = peek(process.pid, process.token_address, 8) == Some(process.token);
                contact.set(Contact {
                    token: process.token,
                    trusted_until: is_right.then_some(now + TRUSTED_FOR),
                });
                is_right
            }
        }
    }

    /// Lists the bytes of `own` from `start` to `end` after the guard, and returns the count with it.
    fn list_own(&self, own: &[Run], start: u32, end: u32, split: u32) -> usize {
        let split = split.clamp(start, end);
        let runs = between(own, start, split).chain(between(own, split, end));
        1 + self
            .copier
            .iovecs
            .iter()
            .zip(runs)
            .map(|(iovec, run)| iovec.set([run.address, run.length.into()]))
            .count()
    }

    /// `None` if the pid no longer leads to the process.
    fn copy_by_pid(
        &self,
        direction: Direction,
        own: &[Run],
        distant: Memory,
        length: u32,
        split: u32,
        process: &ProcessInfo,
    ) -> Option<Result<(), CopyError>> {
        let mut iovecs = ArrayVec::<[u64; 2], { limits::SGES }>::new();
        iovecs.extend(distant.pieces(length).map(|piece| [piece.address(), piece.length().into()]));
        let number = if direction == Direction::Write {
            libc::SYS_process_vm_writev
        } else {
            libc::SYS_process_vm_readv
        };
        let (guard, count) =
            (self.copier.section.guard_address(), self.list_own(own, 0, length, split));
        let rest = [iovecs.as_ptr().expose_provenance() as u64, iovecs.len() as u64];
        let moved = match system_call(number, process.pid.into(), guard, count, rest) {
            Ok(moved) if moved == length => {
                self.copier.count(Way::ProcessVm, length);
                return Some(Ok(()));
            }
            Ok(moved) => moved,
            Err(libc::EFAULT) => 0,
            Err(libc::EINVAL | libc::ENOMEM) => return Some(Err(CopyError::Interrupted)),
            Err(_) => return None,
        };
        peek(process.pid, process.token_address, 8).filter(|token| *token == process.token)?;
        let next = distant.after(moved).pieces(1).next()?;
        Some(Err(direction.fault(peek(process.pid, next.address(), 1).is_none())))
    }

    fn copy_by_file(
        &self,
        direction: Direction,
        own: &[Run],
        distant: Memory,
        length: u32,
        split: u32,
    ) -> Result<(), CopyError> {
        let descriptor = self.reach.services.memory_file(distant.process)?;
        let file = descriptor.get().ok_or(CopyError::Interrupted)?;
        let number =
            if direction == Direction::Write { libc::SYS_pwritev } else { libc::SYS_preadv };
        let mut offset = 0;
        while let Some(piece) = distant.after(offset).pieces(length - offset).next() {
            let (guard, count) = (
                self.copier.section.guard_address(),
                self.list_own(own, offset, offset + piece.length(), split),
            );
            offset += match system_call(
                number,
                file.as_raw_fd().into(),
                guard,
                count,
                [piece.address(), 0],
            ) {
                Ok(0) => return Err(CopyError::ProcessGone),
                Ok(moved) => moved,
                Err(libc::EINVAL | libc::ENOMEM | libc::EINTR) => {
                    return Err(CopyError::Interrupted);
                }
                Err(errno) => return Err(direction.fault(errno != libc::EFAULT)),
            };
        }
        self.copier.count(Way::MemFile, length);
        Ok(())
    }
}
