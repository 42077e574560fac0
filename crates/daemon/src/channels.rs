//! The writing ends of programs' event pipes.

use std::collections::{HashMap, HashSet, VecDeque};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use softhca_adapter::{ChannelId, Notice, ObjectId};
use zerocopy::IntoBytes;

/// A pipe takes this many notices whole or not at all.
const NOTICES_PER_WRITE: usize = libc::PIPE_BUF / size_of::<Notice>();

struct Channel {
    /// Open for reading too, and non-blocking.
    pipe: OwnedFd,
    /// Notices that the pipe had no room for.
    overflow: VecDeque<Notice>,
    /// Destroyed objects that may still have notices in `overflow`.
    withdrawn: HashSet<ObjectId>,
}

impl Channel {
    /// Returns whether notices are still waiting.
    fn flush(&mut self) -> bool {
        while let Some(notice) = self.overflow.front() {
            if !self.withdrawn.contains(&notice.object)
                && rustix::io::write(&self.pipe, notice.as_bytes()).is_err()
            {
                return true;
            }
            self.overflow.pop_front();
        }
        self.withdrawn.clear();
        false
    }
}

#[derive(Default)]
pub struct Channels {
    open: HashMap<ChannelId, Channel>,
    congested: HashSet<ChannelId>,
    last_id: u32,
}

impl Channels {
    pub fn open(&mut self, pipe: OwnedFd) -> ChannelId {
        self.last_id = self.last_id.checked_add(1).unwrap_or(1);
        let id = ChannelId(self.last_id);
        self.open
            .insert(id, Channel { pipe, overflow: VecDeque::new(), withdrawn: HashSet::new() });
        id
    }

    pub fn close(&mut self, id: ChannelId) {
        self.open.remove(&id);
    }

    pub fn pipe(&self, id: ChannelId) -> Option<BorrowedFd<'_>> {
        self.open.get(&id).map(|channel| channel.pipe.as_fd())
    }

    pub fn post(&mut self, id: ChannelId, notice: Notice) {
        if let Some(channel) = self.open.get_mut(&id) {
            channel.withdrawn.remove(&notice.object);
            channel.overflow.push_back(notice);
            if channel.flush() {
                self.congested.insert(id);
            }
        }
    }

    /// Tries the pipes that were full. Returns whether any still is.
    pub fn retry(&mut self) -> bool {
        self.congested.retain(|id| self.open.get_mut(id).is_some_and(Channel::flush));
        !self.congested.is_empty()
    }

    /// Takes back the unread notices about a destroyed object, so that the descriptor is readable
    /// only when reading it gives an event.
    pub fn withdraw(&mut self, id: ChannelId, object: ObjectId) {
        let Some(channel) = self.open.get_mut(&id) else { return };
        let (mut kept, mut notices) =
            (Vec::<Notice>::new(), [Notice::default(); NOTICES_PER_WRITE]);
        while let Ok(bytes @ 1..) = rustix::io::read(&channel.pipe, notices.as_mut_bytes()) {
            kept.extend(
                notices[..bytes / size_of::<Notice>()]
                    .iter()
                    .copied()
                    .filter(|notice| notice.object != object),
            );
        }
        let written = kept
            .chunks(NOTICES_PER_WRITE)
            .take_while(|chunk| rustix::io::write(&channel.pipe, chunk.as_bytes()).is_ok())
            .count();
        kept.iter()
            .skip(written * NOTICES_PER_WRITE)
            .rev()
            .for_each(|notice| channel.overflow.push_front(*notice));
        channel.withdrawn.insert(object);
        if channel.flush() {
            self.congested.insert(id);
        }
    }
}
