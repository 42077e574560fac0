//! This process's mappings of the files behind other processes' regions.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::ptr;
use std::sync::{PoisonError, RwLock, RwLockReadGuard};

use rustix::mm::{self, Advice, MapFlags, ProtFlags};
use softhca_adapter::{Extent, Fabric, WindowId};

use super::{Run, Runs, Services};
use crate::protocol::WindowPlace;

/// The rest of the kernel's 65,530 mappings belong to the program.
const MOST_MAPPINGS: usize = 4096;

pub(super) struct Mapping {
    address: u64,
    owners: WindowPlace,
}

impl Mapping {
    fn new(file: &OwnedFd, owners: WindowPlace) -> Option<Self> {
        let (length, protection) = (owners.length as usize, ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: the kernel picks a free address, and the advice only keeps the mapping out of
        // core dumps and child processes.
        unsafe {
            let start = mm::mmap(
                ptr::null_mut(),
                length,
                protection,
                MapFlags::SHARED | MapFlags::NORESERVE,
                file,
                owners.offset,
            )
            .ok()?;
            let _ = mm::madvise(start, length, Advice::LinuxDontDump);
            let _ = mm::madvise(start, length, Advice::LinuxDontFork);
            Some(Self { address: start.expose_provenance() as u64, owners })
        }
    }

    #[inline(always)]
    fn run(&self, extent: Extent) -> Option<Run> {
        let (offset, length) =
            (extent.address().checked_sub(self.owners.address)?, extent.length());
        (offset + u64::from(length) <= self.owners.length)
            .then_some(Run { address: self.address + offset, length })
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: a copy holds the table's read lock, so none is using the mapping.
        let _ = unsafe {
            mm::munmap(
                ptr::with_exposed_provenance_mut(self.address as usize),
                self.owners.length as usize,
            )
        };
    }
}

/// `None` for a window that could not be mapped.
type Table = BTreeMap<u32, Option<Mapping>>;

#[derive(Default)]
pub(super) struct Windows(RwLock<Table>);

impl Windows {
    /// Fills `runs` with our addresses for `pieces`. They hold while the result lives.
    #[inline(always)]
    pub fn translate<'a>(
        &self,
        fabric: &Fabric,
        services: &impl Services,
        pieces: impl Iterator<Item = Extent<'a>> + Clone,
        runs: &mut Runs,
    ) -> Option<RwLockReadGuard<'_, Table>> {
        'again: loop {
            let table = self.0.read().unwrap_or_else(PoisonError::into_inner);
            runs.clear();
            for piece in pieces.clone() {
                let window = piece.backing().window()?;
                let Some(mapping) = table.get(&window.0) else {
                    drop(table);
                    self.map(fabric, services, window)?;
                    continue 'again;
                };
                runs.push(mapping.as_ref()?.run(piece)?);
            }
            return Some(table);
        }
    }

    #[cold]
    fn map(&self, fabric: &Fabric, services: &impl Services, window: WindowId) -> Option<()> {
        self.prune(fabric);
        let mut table = self.0.write().unwrap_or_else(PoisonError::into_inner);
        let has_room = table.len() < MOST_MAPPINGS;
        table.entry(window.0).or_insert_with(|| {
            let (file, owners) = has_room.then(|| services.window_file(window))??;
            Mapping::new(&file, owners)
        });
        fabric.is_window_open(window).then_some(())
    }

    pub fn prune(&self, fabric: &Fabric) {
        let is_open = |id: &u32| fabric.is_window_open(WindowId(*id));
        if !self.0.read().unwrap_or_else(PoisonError::into_inner).keys().all(is_open) {
            self.0.write().unwrap_or_else(PoisonError::into_inner).retain(|id, _| is_open(id));
        }
    }
}
