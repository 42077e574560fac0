//! What the adapter tells a program through a descriptor.

use serde::{Deserialize, Serialize};
use strum::FromRepr;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::ObjectId;

/// A completion channel, or a context's queue of asynchronous events. Never reused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, FromBytes, Serialize, Deserialize)]
#[repr(transparent)]
pub struct ChannelId(pub u32);

impl ChannelId {
    pub const NONE: Self = Self(0);
}

/// A QP's events come first, in the order of delivery: each is a bit in its status.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromRepr)]
#[repr(u32)]
pub enum Event {
    Established,
    SqDrained,
    QpRequestError,
    QpAccessError,
    QpFatal,
    LastWqeReached,
    CqError,
    SrqLimitReached,
    Completion,
}

impl Event {
    pub(crate) fn bit(self) -> u8 {
        1 << self as u32
    }

    pub(crate) fn in_bits(bits: u8) -> impl Iterator<Item = Self> {
        (0..u8::BITS).filter(move |bit| bits >> bit & 1 != 0).filter_map(Self::from_repr)
    }
}

/// An event as it travels through a channel.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Notice {
    pub object: ObjectId,
    event: u32,
}

impl Notice {
    pub fn new(object: ObjectId, event: Event) -> Self {
        Self { object, event: event as u32 }
    }

    pub fn event(self) -> Option<Event> {
        Event::from_repr(self.event)
    }
}
