//! Keeps our SIGBUS handler, once there is one, in front of the program's.

use std::ffi::c_int;

use libc::{SIGBUS, sighandler_t};
use softhca_driver::engine::bus_errors::exchange_action;

use super::{call, next};

#[unsafe(no_mangle)]
pub unsafe extern "C" fn sigaction(
    signal: c_int,
    new: *const libc::sigaction,
    old: *mut libc::sigaction,
) -> c_int {
    // SAFETY: this has the signature and contract of `sigaction`.
    unsafe {
        let Some(previous) =
            (signal == SIGBUS).then(|| exchange_action(new.as_ref().copied())).flatten()
        else {
            return call!(next!(sigaction).get(), signal: c_int, new: *const libc::sigaction, old: *mut libc::sigaction => c_int);
        };
        if let Some(old) = old.as_mut() {
            *old = previous;
        }
        0
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn signal(signal: c_int, handler: sighandler_t) -> sighandler_t {
    // SAFETY: this has the signature and contract of `signal`, and a zeroed action is valid.
    unsafe {
        let action = libc::sigaction {
            sa_sigaction: handler,
            sa_flags: libc::SA_RESTART,
            ..std::mem::zeroed()
        };
        match (signal == SIGBUS).then(|| exchange_action(Some(action))).flatten() {
            Some(previous) => previous.sa_sigaction,
            None => {
                call!(next!(signal).get(), signal: c_int, handler: sighandler_t => sighandler_t)
            }
        }
    }
}
