//! The library's own allocations: the program's `malloc`, then a reserve, as Rust aborts when an
//! allocation fails.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::UnsafeCell;
use std::ptr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use softhca_driver::program::watch::Inside;

const RESERVE_BYTES: usize = 1 << 20;
/// The reserve's state counts live blocks in multiples of this, and used bytes below it.
const ONE_BLOCK: usize = 1 << 32;
/// More than any call that creates an object allocates.
const HEADROOM_BYTES: usize = 32 << 10;

#[repr(C, align(4096))]
struct Allocator {
    reserve: UnsafeCell<[u8; RESERVE_BYTES]>,
    state: AtomicUsize,
}

// SAFETY: `state` hands each byte of the reserve to one owner at a time.
unsafe impl Sync for Allocator {}

#[global_allocator]
static ALLOCATOR: Allocator =
    Allocator { reserve: UnsafeCell::new([0; RESERVE_BYTES]), state: AtomicUsize::new(0) };

// SAFETY: blocks come from `System`, or are disjoint, aligned parts of the reserve.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's contract is the same.
        let block = unsafe { System.alloc(layout) };
        // Anything larger is asked for in a way that can fail.
        if !block.is_null() || layout.size() > 2 * HEADROOM_BYTES {
            return block;
        }
        let start = |state: usize| (state % ONE_BLOCK).next_multiple_of(layout.align());
        let claim = |state: usize| {
            Some(start(state) + layout.size())
                .filter(|end| *end <= RESERVE_BYTES)
                .map(|end| (state / ONE_BLOCK + 1) * ONE_BLOCK + end)
        };
        self.state.fetch_update(SeqCst, SeqCst, claim).map_or(ptr::null_mut(), |state| {
            self.reserve.get().cast::<u8>().wrapping_add(start(state))
        })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        if block.addr().wrapping_sub(self.reserve.get().addr()) < RESERVE_BYTES {
            let _ = self.state.fetch_update(SeqCst, SeqCst, |state| {
                Some(if state / ONE_BLOCK == 1 { 0 } else { state - ONE_BLOCK })
            });
            return;
        }
        let _inside = Inside::enter();
        // SAFETY: the block came from `System`.
        unsafe { System.dealloc(block, layout) }
    }
}

/// Whether the program has memory left for another object.
pub fn has_headroom() -> bool {
    let layout = Layout::new::<[u8; HEADROOM_BYTES]>();
    // SAFETY: the layout is not empty, and the block is freed as it was allocated.
    unsafe {
        let block = std::hint::black_box(System.alloc(layout));
        !block.is_null() && {
            ALLOCATOR.dealloc(block, layout);
            true
        }
    }
}
