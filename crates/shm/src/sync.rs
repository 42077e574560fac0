//! The atomics that the queues are built on: the machine's, or the model checker's.
#![allow(unsafe_code)]

#[cfg(loom)]
pub(crate) use loom::sync::atomic::{AtomicU32, AtomicU64, fence};
pub(crate) use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
#[cfg(not(loom))]
pub(crate) use std::sync::atomic::{AtomicU32, AtomicU64, fence};

/// Orders a sequentially consistent read-modify-write before every later load.
#[inline(always)]
pub fn fence_after_rmw() {
    // On x86 the locked instruction was that fence already.
    if cfg!(all(target_arch = "x86_64", not(loom))) {
        std::sync::atomic::compiler_fence(SeqCst);
    } else {
        fence(SeqCst);
    }
}

/// Starts fetching the cache line of `value` for writing.
#[inline(always)]
pub(crate) fn prefetch_to_write<T>(value: *const T) {
    // SAFETY: a prefetch has no effect that a program can observe.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) value, options(nostack, preserves_flags, readonly))
    };
}

/// Starts fetching the cache line of `value` for reading.
#[inline(always)]
pub(crate) fn prefetch_to_read<T>(value: *const T) {
    // SAFETY: a prefetch has no effect that a program can observe.
    unsafe {
        std::arch::asm!("prefetcht0 [{}]", in(reg) value, options(nostack, preserves_flags, readonly))
    };
}
