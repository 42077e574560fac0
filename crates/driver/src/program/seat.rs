//! A thread's place in the fabric, taken when it first needs one.
#![allow(unsafe_code)]

use std::arch::{asm, global_asm};
use std::cell::Cell;
use std::ptr;

use softhca_adapter::{Copier, CopierId, Refusal, limits, refusal};

use super::{Attachment, departure};
use crate::engine::Memo;

#[derive(Clone, Copy)]
pub(super) struct Seat {
    attachment: &'static Attachment,
    pub copier_id: CopierId,
    pub copier: &'static Copier,
}

struct Thread {
    seat: Cell<Option<Seat>>,
    memo: Memo,
}

thread_local!(static THREAD: Thread = const { Thread { seat: Cell::new(None), memo: Memo::new() } });

// Holds the address of `THREAD`. In a library, Rust calls into the loader for each use of a
// thread-local, while this one takes two loads.
global_asm!(
    ".pushsection .tbss.softhca_thread, \"awT\", @nobits",
    ".globl softhca_thread",
    ".hidden softhca_thread",
    ".type softhca_thread, @tls_object",
    ".balign 8",
    "softhca_thread: .zero 8",
    ".popsection",
);

/// This thread's seat in `attachment`, and what the thread remembers.
#[inline(always)]
pub(super) fn of<'a>(attachment: &'static Attachment) -> Result<(Seat, &'a Memo), Refusal> {
    // SAFETY: the word is null or this thread's `THREAD`, which has no destructor and so lasts as
    // long as the thread. `Memo` is not `Sync`, so the reference cannot leave the thread.
    let thread: Option<&Thread> = unsafe {
        let address: usize;
        asm!("mov {0}, [rip + softhca_thread@gottpoff]", "mov {0}, fs:[{0}]", out(reg) address, options(nostack, preserves_flags, readonly));
        ptr::with_exposed_provenance::<Thread>(address).as_ref()
    };
    if let Some(thread) = thread
        && let Some(seat) = thread.seat.get()
        && ptr::eq(seat.attachment, attachment)
    {
        return Ok((seat, &thread.memo));
    }
    take(attachment)
}

#[cold]
fn take<'a>(attachment: &'static Attachment) -> Result<(Seat, &'a Memo), Refusal> {
    // SAFETY: as in `of`, and the word is this thread's own.
    let thread = unsafe {
        let address = THREAD.with(ptr::from_ref);
        asm!("mov {0}, [rip + softhca_thread@gottpoff]", "mov fs:[{0}], {1}", out(reg) _, in(reg) address.expose_provenance(), options(nostack, preserves_flags));
        &*address
    };
    thread.leave_seat();
    thread.memo.forget();
    let seat = Seat::claim(attachment, limits::THREADS)
        .ok_or_else(|| refusal!(ENOMEM, "{} threads use the fabric already", limits::THREADS))?;
    departure::watch();
    thread.seat.set(Some(seat));
    Ok((seat, &thread.memo))
}

/// Gives the thread's seat back.
pub(super) fn leave() {
    THREAD.with(Thread::leave_seat);
}

impl Seat {
    fn claim(attachment: &'static Attachment, among: usize) -> Option<Self> {
        let thread = rustix::thread::gettid().as_raw_pid() as u32;
        let (copier_id, copier) =
            attachment.fabric().claim_copier(attachment.reach.process, thread, among)?;
        Some(Self { attachment, copier_id, copier })
    }

    /// A spare one, which its borrowers soon release.
    pub fn borrow(attachment: &'static Attachment) -> Self {
        loop {
            match Self::claim(attachment, limits::COPIERS) {
                Some(seat) => return seat,
                None => std::thread::yield_now(),
            }
        }
    }
}

impl Thread {
    fn leave_seat(&self) {
        if let Some(seat) = self.seat.take().filter(|seat| !seat.attachment.is_inherited()) {
            seat.copier.release();
        }
    }
}
