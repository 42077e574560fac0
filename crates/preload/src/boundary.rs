//! What happens on the way into and out of every call, and C's ways of reporting failure.

use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;

use softhca_adapter::Refusal;

use crate::{allocator, sanitizers};

/// A call's result, or its errno.
pub type Returned<T> = Result<T, c_int>;

unsafe extern "C" {
    fn pthread_setcancelstate(state: c_int, old: *mut c_int) -> c_int;
}

/// For the data path, which has no cancellation points.
#[inline(always)]
pub fn fast<T>(work: impl FnOnce() -> Result<T, Refusal>) -> Returned<T> {
    let _unseen = sanitizers::Unseen::begin();
    match catch_unwind(AssertUnwindSafe(work)) {
        Ok(result) => result.map_err(|refusal| refusal.errno()),
        Err(_) => Err(libc::EIO),
    }
}

/// For everything else. A cancellation must not unwind through it.
pub fn control<T>(work: impl FnOnce() -> Result<T, Refusal>) -> Returned<T> {
    const DISABLED: c_int = 1;
    let mut state = 0;
    // SAFETY: this only sets a flag of the calling thread.
    unsafe { pthread_setcancelstate(DISABLED, &mut state) };
    sanitizers::release(sanitizers::ADAPTER);
    let result = fast(work);
    sanitizers::acquire(sanitizers::ADAPTER);
    // SAFETY: as above.
    unsafe { pthread_setcancelstate(state, ptr::null_mut()) };
    result
}

/// For calls that return a new object, or null and an errno.
pub fn create<T>(work: impl FnOnce() -> Result<*mut T, Refusal>) -> *mut T {
    let created = if allocator::has_headroom() { control(work) } else { Err(libc::ENOMEM) };
    created.unwrap_or_else(null_with)
}

#[cold]
pub fn set_errno(errno: c_int) -> c_int {
    // SAFETY: this is the calling thread's own errno.
    unsafe { *libc::__errno_location() = errno };
    errno
}

pub fn null_with<T>(errno: c_int) -> *mut T {
    set_errno(errno);
    ptr::null_mut()
}

/// For calls that return zero or an errno. Some programs read `errno` all the same.
#[inline(always)]
pub fn zero_or_errno(returned: Returned<()>) -> c_int {
    returned.map_or_else(set_errno, |()| 0)
}

/// For calls that return -1 and set `errno`.
#[inline(always)]
pub fn or_minus_one(returned: Returned<c_int>) -> c_int {
    returned.unwrap_or_else(|errno| {
        set_errno(errno);
        -1
    })
}
