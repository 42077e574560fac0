//! Unpacking the library that this executable carries.

use std::fs;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use rustix::fs::{StatVfsMountFlags, statvfs};
use softhca_driver::{Home, private_directory, user_directory};

/// Holds a hash of the contents, and so names the build.
pub const NAME: &str = env!("LIBRARY_NAME");
const CONTENTS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/library.so"));

/// The loader only warns about a library that it cannot load, and the program would then run with
/// no adapter. So the place must be one that `LD_PRELOAD` can name and that may hold code.
pub fn unpack(home: &Home) -> Result<PathBuf> {
    private_directory(&home.run_directory())?;
    let places = [
        home.run_directory(),
        user_directory("/tmp"),
        user_directory("/var/tmp"),
        user_directory("/dev/shm"),
    ];
    let Some(place) = places.iter().find(|place| can_hold_library(place)) else {
        bail!(
            "none of {places:?} can hold a library; set SOFTHCA_DIR to a path with no spaces, on a mount without noexec"
        );
    };
    let path = place.join(NAME);
    if !fs::read(&path).is_ok_and(|found| found == CONTENTS) {
        let write = || -> Result<()> {
            let mut file = tempfile::NamedTempFile::new_in(place)?;
            file.write_all(CONTENTS)?;
            Ok(file.persist(&path).map(drop)?)
        };
        write().with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(path)
}

fn can_hold_library(place: &Path) -> bool {
    !place.as_os_str().as_bytes().iter().any(|byte| b" :$".contains(byte))
        && private_directory(place).is_ok()
        && statvfs(place).is_ok_and(|mount| !mount.f_flag.contains(StatVfsMountFlags::NOEXEC))
}
