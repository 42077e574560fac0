//! Variables that only recent versions of glibc have.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::sync::atomic::AtomicU8;

/// # Safety
/// If the variable exists, it has the type `T`.
unsafe fn variable<T>(name: &CStr) -> Option<&'static T> {
    // SAFETY: the caller's promise. A failure is taken out of the program's `dlerror`.
    unsafe {
        let found = libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()).cast::<T>().as_ref();
        if found.is_none() {
            libc::dlerror();
        }
        found
    }
}

/// Non-zero until the process starts a thread. From 2.32 on.
pub(super) fn single_threaded_flag() -> &'static AtomicU8 {
    static UNKNOWN: AtomicU8 = AtomicU8::new(0);
    // SAFETY: it is documented as a `char`.
    unsafe { variable(c"__libc_single_threaded") }.unwrap_or(&UNKNOWN)
}

/// Where each thread's `struct rseq` lies from its thread pointer, if it is registered. From 2.35 on.
pub(super) fn rseq_offset() -> Option<isize> {
    // SAFETY: these are their documented types.
    let (size, offset) =
        unsafe { (variable::<u32>(c"__rseq_size")?, variable::<isize>(c"__rseq_offset")?) };
    (*size != 0).then_some(*offset)
}
