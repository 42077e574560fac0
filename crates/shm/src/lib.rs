//! Shared memory, and the queues in it.
//!
//! Any user of these structures may be stopped or killed at any instruction, so every claim names
//! its owner and can be taken back. All of them are valid, and empty, when zeroed.

#[cfg(not(loom))]
mod bitmap;
mod cell;
#[cfg(not(loom))]
mod heap;
mod lane;
mod lock;
mod pool;
mod ring;
mod section;
#[cfg(not(loom))]
mod span;
mod sync;
mod turn;
mod wheel;

#[cfg(not(loom))]
pub use bitmap::Bitmap;
pub use cell::{Line, Record, Word};
#[cfg(not(loom))]
pub use heap::{Block, Heap, HeapFile};
pub use lane::{Lane, LaneCursors};
pub use lock::{Lock, LockGuard};
pub use pool::{Pool, PoolCursors, PoolSlot};
pub use ring::{Claim, Full, Ring, RingCursors, Slot, Unread};
pub use section::{Section, Visit};
#[cfg(not(loom))]
pub use span::Span;
pub use sync::fence_after_rmw;
pub use turn::{Mark, Owner, Turn};
#[cfg(not(loom))]
pub use wheel::StridedWheel;
pub use wheel::Wheel;
