//! Turns SIGBUS inside our copy, as from a mapped file that shrank, into an error. Every other
//! SIGBUS goes to whatever the program chose for it.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::sync::Mutex;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI32, AtomicUsize};
use std::{mem, ptr};

use libc::{SA_RESETHAND, SA_SIGINFO, SIG_DFL, SIG_IGN, SIGBUS, sigaction, siginfo_t, ucontext_t};

use super::guarded;
use crate::locked;

unsafe extern "C" {
    /// glibc's own name for `sigaction`, which nobody interposes.
    fn __sigaction(signal: c_int, action: *const sigaction, old: *mut sigaction) -> c_int;
}

/// The program's action, once ours stands in front of it.
static PROGRAMS_ACTION: Mutex<Option<sigaction>> = Mutex::new(None);
// The parts of it that the handler needs, which can take no lock.
static HANDLER: AtomicUsize = AtomicUsize::new(SIG_DFL);
static FLAGS: AtomicI32 = AtomicI32::new(0);

/// Puts our handler in front. False if this thread blocks the signal, so that it would be fatal.
pub fn catch() -> bool {
    let mut programs = locked(&PROGRAMS_ACTION);
    // SAFETY: both structs are plain data that the calls fill in.
    unsafe {
        if programs.is_none() {
            let mut current = mem::zeroed();
            __sigaction(SIGBUS, ptr::null(), &mut current);
            *programs = Some(stand_before(current));
        }
        let mut blocked = mem::zeroed();
        libc::pthread_sigmask(libc::SIG_BLOCK, ptr::null(), &mut blocked);
        libc::sigismember(&blocked, SIGBUS) == 0
    }
}

/// Serves the program's `sigaction` for SIGBUS. `None` while our handler is not in the way.
pub fn exchange_action(new: Option<sigaction>) -> Option<sigaction> {
    let mut programs = locked(&PROGRAMS_ACTION);
    let old = sigaction { sa_sigaction: HANDLER.load(SeqCst), ..(*programs)? };
    if let Some(new) = new {
        *programs = Some(stand_before(new));
    }
    Some(old)
}

fn stand_before(programs: sigaction) -> sigaction {
    FLAGS.store(programs.sa_flags, SeqCst);
    HANDLER.store(programs.sa_sigaction, SeqCst);
    let sa_flags = programs.sa_flags & !SA_RESETHAND | SA_SIGINFO;
    let ours = sigaction { sa_sigaction: handle as *const () as usize, sa_flags, ..programs };
    // SAFETY: `handle` has the signature that `SA_SIGINFO` calls for.
    unsafe { __sigaction(SIGBUS, &ours, ptr::null_mut()) };
    programs
}

unsafe extern "C-unwind" fn handle(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes valid structs, and the program's handler has the type that its
    // flags say.
    unsafe {
        let registers = &mut (*context.cast::<ucontext_t>()).uc_mcontext.gregs;
        let (is_fault, copy) = ((*info).si_code > 0, guarded::instructions());
        if is_fault && copy.contains(&(registers[libc::REG_RIP as usize] as usize)) {
            registers[libc::REG_RAX as usize] = (*info).si_addr() as i64;
            registers[libc::REG_RIP as usize] = copy.end as i64;
            return;
        }
        let flags = FLAGS.load(SeqCst);
        match if flags & SA_RESETHAND != 0 {
            HANDLER.swap(SIG_DFL, SeqCst)
        } else {
            HANDLER.load(SeqCst)
        } {
            SIG_IGN if !is_fault => {}
            SIG_IGN | SIG_DFL => {
                __sigaction(SIGBUS, &mem::zeroed(), ptr::null_mut());
                // A fault happens again by itself when the handler returns.
                if !is_fault {
                    libc::raise(SIGBUS);
                }
            }
            handler => mem::transmute::<
                usize,
                extern "C-unwind" fn(c_int, *mut siginfo_t, *mut c_void),
            >(handler)(signal, info, context),
        }
    }
}
