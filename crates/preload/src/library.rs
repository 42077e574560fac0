//! What the library learns as it loads, before the program can change its environment.

use std::ffi::{CStr, c_void};
use std::sync::{LazyLock, Once};

use softhca_adapter::Refusal;
use softhca_driver::program::{Attachment, Settings};
use softhca_driver::say;

/// Runs a function when the library has loaded. Other libraries' constructors may run earlier.
macro_rules! on_load {
    ($body:expr) => {
        const _: () = {
            extern "C" fn run() {
                $body;
            }
            #[used]
            #[unsafe(link_section = ".init_array")]
            static CONSTRUCTOR: extern "C" fn() = run;
        };
    };
}
pub(crate) use on_load;

on_load!({
    crate::sanitizers::detect();
    LazyLock::force(&SETTINGS);
});

/// The file of the loaded object that holds `address`.
pub fn object_at(address: *const c_void) -> Option<&'static CStr> {
    // SAFETY: on success the name belongs to the loader, and neither libc nor we are ever unloaded.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(address, &mut info) != 0).then(|| CStr::from_ptr(info.dli_fname))
    }
}

pub fn path() -> &'static CStr {
    object_at(path as *const c_void).unwrap_or_default()
}

/// The file is named after its contents, so its name tells builds apart.
pub static SETTINGS: LazyLock<Result<Settings, Refusal>> = LazyLock::new(|| {
    Settings::from_environment(
        path().to_string_lossy().rsplit('/').next().unwrap_or_default().to_owned(),
    )
});

/// An errno alone would leave the user guessing why there is no adapter.
pub fn attachment() -> Result<&'static Attachment, Refusal> {
    static EXPLAINED: Once = Once::new();
    let settings = SETTINGS
        .as_ref()
        .map_err(|refusal| Refusal::new(refusal.errno(), format_args!("{refusal}")));
    settings
        .and_then(Attachment::ensure)
        .inspect_err(|refusal| EXPLAINED.call_once(|| say(format_args!("no adapter: {refusal}"))))
}
