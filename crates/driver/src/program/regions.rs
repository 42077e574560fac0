//! Registering and deregistering memory.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, Weak};

use softhca_adapter::{
    Access, Backing, Keys, Refusal, RegionInfo, WindowId, await_visitors, limits, refusal, require,
};

use super::mappings::{Mapping, Mappings};
use super::objects::Hold;
use super::watch::Watched;
use super::{Attachment, Domain};
use crate::engine::bus_errors;
use crate::protocol::{Request, WindowPlace};
use crate::{Doing, locked};

struct Slots {
    /// The longest unused first, so that a stale key stays wrong for as long as it can.
    free: VecDeque<u32>,
    in_use: u32,
    random: fastrand::Rng,
}

/// A shared file mapping of ours that the daemon hands to peers.
struct Window {
    attachment: &'static Attachment,
    id: WindowId,
    key: WindowKey,
}

type WindowKey = ((u64, u64), [u64; 3]);

impl Drop for Window {
    fn drop(&mut self) {
        if !self.attachment.is_inherited() {
            let mut windows = locked(&self.attachment.regions.windows);
            if windows.get(&self.key).is_some_and(|window| window.strong_count() == 0) {
                windows.remove(&self.key);
            }
            let _ = self.attachment.link().call::<()>(&Request::CloseWindow(self.id), &[]);
        }
    }
}

pub(super) struct Regions {
    slots: Mutex<Slots>,
    windows: Mutex<BTreeMap<WindowKey, Weak<Window>>>,
    mappings: Mappings,
}

impl Regions {
    pub fn new(seed: u64) -> Self {
        let slots =
            Slots { free: VecDeque::new(), in_use: 0, random: fastrand::Rng::with_seed(seed) };
        Self { slots: Mutex::new(slots), windows: Mutex::default(), mappings: Mappings::default() }
    }
}

impl Attachment {
    fn fresh_keys(&self) -> Result<Keys, Refusal> {
        let slots = &mut *locked(&self.regions.slots);
        require!(
            slots.in_use < limits::REGIONS,
            ENOMEM,
            "the process has {} regions already",
            limits::REGIONS
        );
        if slots.free.is_empty() {
            let room = slots.free.try_reserve((slots.in_use + limits::LEASE_SLOTS) as usize);
            require!(room.is_ok(), ENOMEM, "no memory is left for the table of regions");
            let (first, _) = self.link().call::<u32>(&Request::LeaseSlots, &[])?;
            slots.free.extend(first..first + limits::LEASE_SLOTS);
        }
        let slot = slots.free.pop_front().ok_or_else(|| refusal!(ENOMEM, "no key is free"))?;
        slots.in_use += 1;
        Ok(Keys::fresh(slot, self.fabric().region_in_slot(slot).keys(), |tags| {
            slots.random.u32(tags)
        }))
    }

    /// `None` leaves peers to reach the mapping by system call.
    fn window_for(&'static self, mapping: &Mapping) -> Option<Arc<Window>> {
        let Range { start: address, end } = mapping.addresses;
        let place = WindowPlace { address, length: end - address, offset: mapping.offset };
        let key = (mapping.file, [address, end, mapping.offset]);
        let mut windows = locked(&self.regions.windows);
        windows.get(&key).and_then(Weak::upgrade).or_else(|| {
            let (id, _) = self
                .link()
                .call(&Request::OpenWindow(place), &[mapping.open_memory_file()?.as_fd()])
                .ok()?;
            let window = Arc::new(Window { attachment: self, id, key });
            windows.insert(key, Arc::downgrade(&window));
            Some(window)
        })
    }

    /// The mappings under `addresses`, which hardware would have to pin for `access`.
    fn pinnable(&self, addresses: Range<u64>, access: Access) -> Result<Vec<Mapping>, Refusal> {
        let mappings = self
            .regions
            .mappings
            .covering(addresses.clone())
            .doing("read this process's mappings")?;
        let mappings =
            mappings.ok_or_else(|| refusal!(EFAULT, "not all of {addresses:#x?} is mapped"))?;
        let is_written = access.intersects(Access::LOCAL_WRITE | Access::MW_BIND);
        for mapping in &mappings {
            let (is_allowed, start) = (
                if is_written { mapping.is_writable } else { mapping.is_readable },
                mapping.addresses.start,
            );
            require!(is_allowed, EFAULT, "the mapping at {start:#x} does not allow {access:?}");
            let last = mapping.addresses.end.min(addresses.end) - 1;
            require!(
                mapping.file.1 == 0 || super::mappings::has_page(last),
                EFAULT,
                "the mapping at {start:#x} runs past the end of its file"
            );
        }
        Ok(mappings)
    }
}

/// Dropping it deregisters it: from then on, nothing touches its memory.
pub struct MemoryRegion {
    pub keys: Keys,
    attachment: &'static Attachment,
    watched: Watched,
    _window: Option<Arc<Window>>,
    _domain: Hold,
}

impl MemoryRegion {
    pub fn new(
        attachment: &'static Attachment,
        domain: &Domain,
        address: u64,
        length: u64,
        iova: u64,
        flags: u32,
    ) -> Result<Self, Refusal> {
        let access = Access::for_region(flags)?;
        require!(
            (1..=limits::REGION_BYTES).contains(&length),
            EINVAL,
            "a region cannot have {length} bytes"
        );
        let end = address.checked_add(length).filter(|_| iova.checked_add(length - 1).is_some());
        let addresses = address
            ..end.ok_or_else(|| refusal!(EINVAL, "the region wraps around the address space"))?;
        let page = rustix::param::page_size() as u64;
        require!(
            iova % page == address % page,
            EINVAL,
            "iova {iova:#x} and address {address:#x} lie at different offsets in their pages"
        );
        let mappings = attachment.pinnable(addresses.clone(), access)?;
        // A thread with a seat is watched as it ends, and the region may be on its stack.
        attachment.drive(|_| ())?;

        let is_shared = mappings.iter().all(|mapping| mapping.is_shared);
        let window = match &mappings[..] {
            [only] if is_shared => attachment.window_for(only),
            _ => None,
        };
        if mappings.iter().any(|mapping| mapping.is_shared) {
            bus_errors::catch();
        }
        let keys = attachment.fresh_keys()?;
        let info = RegionInfo {
            iova: if access.contains(Access::ZERO_BASED) { 0 } else { iova },
            address,
            length,
            domain: domain.id,
            backing: window
                .as_ref()
                .map_or(Backing::PRIVATE, |window| Backing::of_window(window.id)),
            access: access.bits(),
            process: attachment.reach.process,
        };
        attachment.fabric().region_in_slot(keys.slot()).publish(keys, info);
        let watched = Watched { addresses, slot: keys.slot(), is_shared };
        attachment.watch.add(watched.clone());
        Ok(Self { keys, attachment, watched, _window: window, _domain: domain.holds.add() })
    }
}

impl Drop for MemoryRegion {
    fn drop(&mut self) {
        let attachment = self.attachment;
        attachment.withdraw(|host| {
            let region = attachment.fabric().region_in_slot(self.keys.slot());
            region.begin_retiring();
            await_visitors(host, attachment.reach.process, None);
            if region.may_have_deferred_payloads() {
                attachment.place_arrivals(host);
            }
            attachment.watch.remove(&self.watched);
            region.clear();
            let mut slots = locked(&attachment.regions.slots);
            slots.free.push_back(self.keys.slot());
            slots.in_use -= 1;
        });
    }
}
