//! This process's mappings of the files behind other processes' regions.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::ptr;
use std::sync::Mutex;

use rustix::mm::{self, Advice, MapFlags, ProtFlags};
use softhca_adapter::{CopierId, Extent, Fabric, ProcessId, Visit, WindowId};

use super::copying::Run;
use super::{Engine, Services};
use crate::locked;
use crate::protocol::WindowPlace;

/// The rest of the kernel's 65,530 mappings belong to the program.
const MOST_MAPPINGS: usize = 4096;

/// Where a window is in this process.
#[derive(Clone, Copy)]
pub(super) struct View {
    pub id: WindowId,
    address: u64,
    owners: WindowPlace,
}

impl View {
    #[inline(always)]
    pub fn run(&self, extent: Extent) -> Option<Run> {
        let (offset, length) =
            (extent.address().checked_sub(self.owners.address)?, extent.length());
        (offset + u64::from(length) <= self.owners.length)
            .then_some(Run { address: self.address + offset, length })
    }
}

struct Mapping(View);

impl Mapping {
    fn new(id: WindowId, file: &OwnedFd, owners: WindowPlace) -> Option<Self> {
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
            Some(Self(View { id, address: start.expose_provenance() as u64, owners }))
        }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: every visit that could have been copying through it has ended.
        let _ = unsafe {
            mm::munmap(
                ptr::with_exposed_provenance_mut(self.0.address as usize),
                self.0.owners.length as usize,
            )
        };
    }
}

#[derive(Default)]
struct Table {
    /// `None` for a window that could not be mapped.
    open: BTreeMap<u32, Option<Mapping>>,
    /// Each stays mapped until these visits have ended.
    closed: Vec<(Mapping, Vec<(CopierId, Visit)>)>,
}

#[derive(Default)]
pub(super) struct Windows(Mutex<Table>);

impl Windows {
    pub fn view(&self, engine: &Engine<impl Services>, id: WindowId) -> Option<View> {
        if let Some(known) = locked(&self.0).open.get(&id.0) {
            return known.as_ref().map(|mapping| mapping.0);
        }
        self.prune(engine.reach.fabric, engine.reach.process);
        let open = &mut locked(&self.0).open;
        let has_room = open.len() < MOST_MAPPINGS;
        let mapping = open.entry(id.0).or_insert_with(|| {
            let (file, owners) = has_room.then(|| engine.reach.services.window_file(id))??;
            Mapping::new(id, &file, owners)
        });
        mapping.as_ref().map(|mapping| mapping.0)
    }

    pub fn prune(&self, fabric: &Fabric, process: ProcessId) {
        let Table { open, closed } = &mut *locked(&self.0);
        let newly_closed = open
            .extract_if(.., |id, _| !fabric.is_window_open(WindowId(*id)))
            .filter_map(|(_, mapping)| mapping);
        closed.extend(newly_closed.map(|mapping| (mapping, fabric.visits_to(process).collect())));
        closed.retain(|(_, visits)| {
            visits.iter().any(|(copier, visit)| fabric.is_visit_open(*copier, *visit))
        });
    }
}
