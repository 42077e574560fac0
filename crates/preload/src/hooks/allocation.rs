//! Watches glibc's allocator, which unmaps and trims memory without passing the mapping hooks.
//! Other allocators do pass them.

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::ptr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use softhca_driver::program::watch::{self, Effect, Watcher, pages};

use super::mappings::watched;
use super::{Next, call, next};
use crate::library::{object_at, on_load};
use crate::sanitizers::Unseen;

/// Smaller blocks go to a cache when they are freed, and release no heap.
const CACHED_BYTES: u64 = 1024;

static IS_GLIBC: AtomicBool = AtomicBool::new(false);
on_load!(IS_GLIBC.store(
    object_at(next_free().get()) == object_at(libc::gnu_get_libc_version as *const c_void),
    Relaxed
));

/// With huge pages, glibc gives its thread heaps a size that we do not know.
static HAS_PLAIN_HEAPS: AtomicBool = AtomicBool::new(false);
on_load!(HAS_PLAIN_HEAPS.store(
    !std::env::var("GLIBC_TUNABLES").is_ok_and(|tunables| tunables.contains("malloc.hugetlb")),
    Relaxed
));

fn next_free() -> &'static Next {
    next!(free)
}

/// A block of glibc's, as its header describes it.
struct Chunk {
    bytes: Range<u64>,
    has_own_mapping: bool,
    is_in_thread_heap: bool,
}

impl Chunk {
    /// # Safety
    /// `block` is null or a live block from `malloc`.
    #[inline(always)]
    unsafe fn watched(block: *mut c_void) -> Option<(Watcher, Self)> {
        const HEADER_BYTES: u64 = 16;
        let watcher = watch::any().filter(|_| IS_GLIBC.load(Relaxed) && !block.is_null())?;
        // SAFETY: the word before each of glibc's blocks holds its size and three flags.
        let header = unsafe { block.cast::<u64>().sub(1).read() };
        let start = block.addr() as u64;
        let bytes = start..start.saturating_add(header & !7).saturating_sub(HEADER_BYTES);
        Some((
            watcher,
            Self { bytes, has_own_mapping: header & 2 != 0, is_in_thread_heap: header & 4 != 0 },
        ))
    }

    /// Runs `release`, which returns where the block is afterwards and how many bytes it has.
    #[inline(always)]
    fn release(
        self,
        watcher: Watcher,
        release: impl FnOnce() -> (*mut c_void, usize),
    ) -> *mut c_void {
        let Range { start, end } = self.bytes;
        if self.has_own_mapping {
            let mapping = pages(start, end - start);
            let effect = |(block, length): (*mut c_void, usize)| match block.addr() as u64 {
                0 if length != 0 => Effect::None,
                same if same == start => {
                    // SAFETY: the block is live.
                    let kept = unsafe { libc::malloc_usable_size(block) } as u64;
                    Effect::Unmapped(pages(start, kept).end..mapping.end)
                }
                _ => Effect::Unmapped(mapping.clone()),
            };
            return watched(mapping.clone(), release, effect).0;
        }
        if let Some(watcher) = watch::concerning(&self.bytes) {
            let _unseen = Unseen::begin();
            watcher.before_reuse(self.bytes);
        }
        let (block, _) = release();
        match self.is_in_thread_heap {
            true if end - start > CACHED_BYTES && HAS_PLAIN_HEAPS.load(Relaxed) => {
                watcher.after_heap_free(start)
            }
            true => {}
            false => watcher.after_trim(),
        }
        block
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn free(block: *mut c_void) {
    static IS_LOOKING_UP: AtomicBool = AtomicBool::new(false);
    // If the lookup itself frees something, that is leaked.
    let Some(next) = next_free()
        .if_found()
        .or_else(|| (!IS_LOOKING_UP.swap(true, SeqCst)).then(|| next_free().get()))
    else {
        return;
    };
    // SAFETY: this has the signature and contract of `free`.
    unsafe {
        let Some((watcher, chunk)) = Chunk::watched(block) else {
            return call!(next, block: *mut c_void => ());
        };
        chunk.release(watcher, || {
            call!(next, block: *mut c_void => ());
            (ptr::null_mut(), 0)
        });
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn realloc(block: *mut c_void, length: usize) -> *mut c_void {
    let next = next!(realloc).get();
    // SAFETY: this has the signature and contract of `realloc`.
    unsafe {
        let resize = || call!(next, block: *mut c_void, length: usize => *mut c_void);
        match Chunk::watched(block) {
            Some((watcher, chunk)) => chunk.release(watcher, || (resize(), length)),
            None => resize(),
        }
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn malloc_trim(kept: usize) -> c_int {
    // SAFETY: this has the signature and contract of `malloc_trim`.
    let trimmed = unsafe { call!(next!(malloc_trim).get(), kept: usize => c_int) };
    watch::any().inspect(|watcher| watcher.after_trim());
    trimmed
}
