//! The files behind programs' shared mappings, kept so that peers can map them too.

use std::collections::HashMap;
use std::os::fd::OwnedFd;

use rustix::fs::OFlags;
use rustix::process::{Flock, FlockType, fcntl_getlk};
use softhca_adapter::{
    Backing, Fabric, Nanos, ProcessId, Refusal, WindowId, limits, refusal, require,
};
use softhca_driver::protocol::WindowPlace;
use softhca_driver::{Doing, reopen};

/// A program that registers a buffer for each message would otherwise have its peers map it anew
/// each time.
const LINGER: Nanos = 1_000_000_000;

type Key = (ProcessId, (u64, u64), WindowPlace);

struct Window {
    key: Key,
    file: OwnedFd,
    opens: u32,
    closed_at: Nanos,
}

#[derive(Default)]
pub struct Windows {
    by_id: HashMap<WindowId, Window>,
    by_key: HashMap<Key, WindowId>,
    last_id: u32,
    next_expiry: Option<Nanos>,
}

impl Windows {
    pub fn open(
        &mut self,
        fabric: &Fabric,
        process: ProcessId,
        place: WindowPlace,
        file: OwnedFd,
    ) -> Result<WindowId, Refusal> {
        let status = rustix::fs::fstat(&file).doing("look at a mapped file")?;
        let key = (process, (status.st_dev, status.st_ino), place);
        if !self.by_key.contains_key(&key) {
            let spare_descriptors = rustix::process::getrlimit(rustix::process::Resource::Nofile)
                .current
                .map_or(usize::MAX, |most| most as usize / 4);
            require!(
                self.by_id.len() < limits::WINDOWS.min(spare_descriptors),
                ENOMEM,
                "too many files are shared"
            );
            let id = loop {
                self.last_id = self.last_id.wrapping_add(1);
                let id = WindowId(self.last_id);
                if Backing::of_window(id).window().is_some() && fabric.open_window(id) {
                    break id;
                }
            };
            self.by_key.insert(key, id);
            self.by_id.insert(id, Window { key, file, opens: 0, closed_at: 0 });
        }
        let id = self.by_key[&key];
        self.by_id.entry(id).and_modify(|window| window.opens += 1);
        Ok(id)
    }

    pub fn close(&mut self, id: WindowId, now: Nanos) {
        if let Some(window) = self.by_id.get_mut(&id) {
            (window.opens, window.closed_at) = (window.opens.saturating_sub(1), now);
            self.next_expiry.get_or_insert(now + LINGER);
        }
    }

    /// The file, open for a peer to map.
    pub fn fetch(&self, id: WindowId) -> Result<(WindowPlace, OwnedFd), Refusal> {
        let window = self
            .by_id
            .get(&id)
            .ok_or_else(|| refusal!(ENOENT, "the mapping is no longer registered"))?;
        let file =
            reopen(&window.file, OFlags::RDWR | OFlags::NONBLOCK).doing("open a mapped file")?;
        // The peer closes this once it has mapped it, which would drop any lock of its own.
        let lock =
            fcntl_getlk(&file, &Flock::from(FlockType::WriteLock)).doing("look for locks")?;
        require!(lock.is_none(), EBUSY, "the mapped file is locked");
        Ok((window.key.2, file))
    }

    fn remove_where(&mut self, fabric: &Fabric, is_over: impl Fn(&Window) -> bool) {
        for (id, window) in self.by_id.extract_if(|_, window| is_over(window)) {
            self.by_key.remove(&window.key);
            fabric.close_window(id);
        }
        self.next_expiry = self
            .by_id
            .values()
            .filter(|window| window.opens == 0)
            .map(|window| window.closed_at + LINGER)
            .min();
    }

    pub fn remove_all_of(&mut self, fabric: &Fabric, process: ProcessId) {
        self.remove_where(fabric, |window| window.key.0 == process);
    }

    /// Forgets the windows that have lingered long enough. Returns when to call again.
    pub fn expire(&mut self, fabric: &Fabric, now: Nanos) -> Option<Nanos> {
        if self.next_expiry.is_some_and(|expiry| expiry <= now) {
            self.remove_where(fabric, |window| {
                window.opens == 0 && window.closed_at + LINGER / 2 <= now
            });
        }
        self.next_expiry
    }
}
