//! A random number that only this program image holds: a child of any kind of fork sees zero.
#![allow(unsafe_code)]

use std::ptr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rustix::mm::{self, Advice, MapFlags, ProtFlags};
use rustix::rand::{GetRandomFlags, getrandom};
use zerocopy::IntoBytes;

#[derive(Clone, Copy)]
pub(super) struct Token(&'static AtomicU64);

impl Token {
    pub fn new() -> rustix::io::Result<Self> {
        let mut value = 0u64;
        getrandom(value.as_mut_bytes(), GetRandomFlags::empty())?;
        // SAFETY: the page is ours alone, zeroed, and never unmapped.
        let word = unsafe {
            let length = rustix::param::page_size();
            let page = mm::mmap_anonymous(
                ptr::null_mut(),
                length,
                ProtFlags::READ | ProtFlags::WRITE,
                MapFlags::PRIVATE,
            )?;
            // Where the kernel lacks this, the fork handler still erases it.
            let _ = mm::madvise(page, length, Advice::LinuxWipeOnFork);
            AtomicU64::from_ptr(page.cast())
        };
        word.store(value | 1, Relaxed);
        Ok(Self(word))
    }

    /// Zero in a forked child.
    #[inline(always)]
    pub fn value(self) -> u64 {
        self.0.load(Relaxed)
    }

    pub fn address(self) -> u64 {
        self.0.as_ptr().expose_provenance() as u64
    }

    pub fn erase(self) {
        self.0.store(0, Relaxed);
    }
}

/// Has `handler` run in the child of every `fork`.
pub(super) fn after_fork(handler: extern "C" fn()) {
    // SAFETY: the handler lives as long as this library, which is never unloaded.
    unsafe { libc::pthread_atfork(None, None, Some(handler)) };
}

/// A place for a reference that lives for ever, read and replaced without a lock.
pub(super) struct Current<T>(std::sync::atomic::AtomicPtr<T>);

impl<T: Sync> Current<T> {
    pub const fn none() -> Self {
        Self(std::sync::atomic::AtomicPtr::new(ptr::null_mut()))
    }

    #[inline(always)]
    pub fn get(&self) -> Option<&'static T> {
        // SAFETY: only `'static` references are ever stored.
        unsafe { self.0.load(std::sync::atomic::Ordering::Acquire).as_ref() }
    }

    /// Stores `new` if the place still holds `old`.
    pub fn replace(&self, old: Option<&'static T>, new: &'static T) -> bool {
        use std::sync::atomic::Ordering::SeqCst;
        let old = old.map_or(ptr::null(), ptr::from_ref).cast_mut();
        self.0.compare_exchange(old, ptr::from_ref(new).cast_mut(), SeqCst, SeqCst).is_ok()
    }
}
