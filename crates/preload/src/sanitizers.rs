//! Keeping sanitizers' reports true in a program that preloads us.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::OnceLock;

/// AddressSanitizer refuses to start behind a preloaded library unless it is told this.
#[unsafe(no_mangle)]
pub extern "C" fn __asan_default_options() -> *const c_char {
    c"verify_asan_link_order=0".as_ptr()
}

type Annotation = unsafe extern "C" fn(file: *const c_char, line: c_int);
type Edge = unsafe extern "C" fn(address: usize);

struct ThreadSanitizer {
    begin_ignoring: Annotation,
    end_ignoring: Annotation,
    acquire: Edge,
    release: Edge,
}

static THREAD_SANITIZER: OnceLock<ThreadSanitizer> = OnceLock::new();

pub fn detect() -> Option<()> {
    // SAFETY: the names are those of ThreadSanitizer's interface, with these signatures.
    let found = unsafe {
        let find = |name: &CStr| {
            Some(libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr())).filter(|symbol| !symbol.is_null())
        };
        let Some(acquire) = find(c"__tsan_acquire") else {
            // The program must not find our failed lookup in its own `dlerror`.
            libc::dlerror();
            return None;
        };
        ThreadSanitizer {
            begin_ignoring: std::mem::transmute::<*mut c_void, Annotation>(find(
                c"AnnotateIgnoreWritesBegin",
            )?),
            end_ignoring: std::mem::transmute::<*mut c_void, Annotation>(find(
                c"AnnotateIgnoreWritesEnd",
            )?),
            acquire: std::mem::transmute::<*mut c_void, Edge>(acquire),
            release: std::mem::transmute::<*mut c_void, Edge>(find(c"__tsan_release")?),
        }
    };
    THREAD_SANITIZER.set(found).ok()
}

/// While this lives, ThreadSanitizer ignores the thread. It sees our calls to `memcpy` and
/// `malloc`, but not the locks around them.
pub struct Unseen(bool);

impl Unseen {
    #[inline(always)]
    pub fn begin() -> Self {
        // SAFETY: see `detect`.
        Self(if_present(|sanitizer| unsafe { (sanitizer.begin_ignoring)(c"".as_ptr(), 0) }))
    }
}

impl Drop for Unseen {
    #[inline(always)]
    fn drop(&mut self) {
        if self.0 {
            // SAFETY: see `detect`.
            if_present(|sanitizer| unsafe { (sanitizer.end_ignoring)(c"".as_ptr(), 0) });
        }
    }
}

#[inline(always)]
fn if_present(tell: impl FnOnce(&ThreadSanitizer)) -> bool {
    #[cold]
    #[inline(never)]
    fn aside(tell: impl FnOnce(&ThreadSanitizer)) {
        THREAD_SANITIZER.get().map(tell);
    }
    THREAD_SANITIZER.get().map(|_| aside(tell)).is_some()
}

/// Something that orders threads.
#[derive(Clone, Copy)]
pub struct Rendezvous(*const u8);

/// What is posted happens before the completions that follow from it.
pub const ADAPTER: Rendezvous = Rendezvous(&raw const ADAPTER_BYTE);
static ADAPTER_BYTE: u8 = 0;

impl Rendezvous {
    /// For a queue's lock, which the program holds across calls.
    pub fn of<T>(queue: *mut T) -> Self {
        Self(queue.cast())
    }
}

#[inline(always)]
pub fn release(at: Rendezvous) {
    // SAFETY: see `detect`.
    if_present(move |sanitizer| unsafe { (sanitizer.release)(at.0.addr()) });
}

#[inline(always)]
pub fn acquire(at: Rendezvous) {
    // SAFETY: see `detect`.
    if_present(move |sanitizer| unsafe { (sanitizer.acquire)(at.0.addr()) });
}
