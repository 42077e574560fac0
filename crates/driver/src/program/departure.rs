//! What a thread that has used the adapter does as it ends.
//!
//! It hangs on a pthread key, as programs make verbs calls from their own keys' destructors, which
//! run after those of thread-locals.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use super::{seat, watch};

/// glibc goes round the keys four times. Sanitizers take the last round for themselves.
const LAST_ROUND: usize = 3;
const NO_KEY: libc::pthread_key_t = u32::MAX;

static KEY: AtomicU32 = AtomicU32::new(NO_KEY);

/// If the program has used up all keys, the thread's seat comes free with the process.
pub(super) fn watch() {
    // SAFETY: the destructor takes any value, and an invalid key is only an error.
    unsafe {
        let mut new = NO_KEY;
        if KEY.load(Acquire) == NO_KEY
            && libc::pthread_key_create(&mut new, Some(depart)) == 0
            && KEY.compare_exchange(NO_KEY, new, AcqRel, Acquire).is_err()
        {
            libc::pthread_key_delete(new);
        }
        if libc::pthread_getspecific(KEY.load(Acquire)).is_null() {
            await_round(1);
        }
    }
}

fn await_round(round: usize) {
    // SAFETY: the value is only a number.
    unsafe { libc::pthread_setspecific(KEY.load(Acquire), ptr::without_provenance(round)) };
}

extern "C" fn depart(round: *mut c_void) {
    if round.addr() < LAST_ROUND {
        await_round(round.addr() + 1);
    } else if let Some(stack) = own_stack()
        && let Some(watcher) = watch::concerning(&stack)
    {
        watcher.before_thread_ends(stack);
    }
    seat::leave();
}

/// `None` for the main thread, whose stack stays.
fn own_stack() -> Option<Range<u64>> {
    let (mut attributes, mut start, mut length) = (MaybeUninit::uninit(), ptr::null_mut(), 0);
    // SAFETY: the first call fills the attributes in, and the last frees them.
    unsafe {
        if rustix::thread::gettid() == rustix::process::getpid()
            || libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr()) != 0
        {
            return None;
        }
        libc::pthread_attr_getstack(attributes.as_ptr(), &mut start, &mut length);
        libc::pthread_attr_destroy(attributes.as_mut_ptr());
    }
    Some(start.addr() as u64..(start.addr() + length) as u64)
}
