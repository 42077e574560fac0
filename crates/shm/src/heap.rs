//! One sparse file that every process of a fabric maps: a fixed root, then segments that double in
//! size. A segment is mapped on first use and never unmapped, so a stale reference reads old
//! data and never faults.
#![allow(unsafe_code)]

use std::os::fd::OwnedFd;
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use rustix::io::{Errno, Result};
use rustix::mm::{self, Advice, MapFlags, ProtFlags};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::Span;

const SEGMENTS: usize = 16;
const ROOT_BYTES: u64 = 128 << 20;
const OFFSET_BITS: u32 = 28;

/// Where an allocation starts. Zero is no block.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(transparent)]
pub struct Block(u32);

impl Block {
    pub const NONE: Self = Self(0);
    pub const ALIGNMENT: usize = 64;
    /// The segments that hold blocks.
    pub const SEGMENTS: std::ops::Range<usize> = 1..SEGMENTS;

    pub fn new(segment: usize, offset: usize) -> Self {
        Self((segment as u32) << OFFSET_BITS | (offset / Self::ALIGNMENT) as u32)
    }

    #[inline(always)]
    pub fn segment(self) -> usize {
        (self.0 >> OFFSET_BITS) as usize
    }

    #[inline(always)]
    pub fn offset(self) -> usize {
        (self.0 & ((1 << OFFSET_BITS) - 1)) as usize * Self::ALIGNMENT
    }

    #[inline(always)]
    pub fn segment_bytes(segment: usize) -> usize {
        ((8 << 20) << segment).min(Self::ALIGNMENT << OFFSET_BITS)
    }

    pub fn file_offset(self) -> u64 {
        let before: usize = (1..self.segment()).map(Self::segment_bytes).sum();
        ROOT_BYTES + (before + self.offset()) as u64
    }
}

/// Yields the heap's file whenever a segment has to be mapped.
pub type HeapFile = Box<dyn Fn() -> Result<OwnedFd> + Send + Sync>;

pub struct Heap {
    segments: [AtomicPtr<u8>; SEGMENTS],
    file: HeapFile,
}

impl Heap {
    /// The size of a file that holds the root alone.
    pub const ROOT_BYTES: u64 = ROOT_BYTES;

    /// Maps the root, which has the type `R`.
    pub fn open<R: FromBytes + Sync>(file: HeapFile) -> Result<(Self, &'static R)> {
        const { assert!(size_of::<R>() as u64 <= ROOT_BYTES) };
        let root = map(&file()?, 0, size_of::<R>())?;
        // SAFETY: the mapping is never undone.
        let root = unsafe { Span::new(root, size_of::<R>()) }.at(0).ok_or(Errno::INVAL)?;
        Ok((Self { segments: Default::default(), file }, root))
    }

    /// The bytes from `block` to the end of its segment, if that can be mapped.
    #[inline(always)]
    pub fn span(&self, block: Block) -> Option<Span<'static>> {
        let segment = block.segment();
        let start = match NonNull::new(self.segments[segment].load(Acquire)) {
            Some(start) => start,
            None => self.map_segment(segment)?,
        };
        let length = Block::segment_bytes(segment);
        // SAFETY: a published mapping is never undone.
        unsafe { Span::new(start, length) }
            .part(block.offset(), length.checked_sub(block.offset())?)
    }

    #[cold]
    fn map_segment(&self, segment: usize) -> Option<NonNull<u8>> {
        if !Block::SEGMENTS.contains(&segment) {
            return None;
        }
        let length = Block::segment_bytes(segment);
        let ours = map(&(self.file)().ok()?, Block::new(segment, 0).file_offset(), length).ok()?;
        match self.segments[segment].compare_exchange(
            ptr::null_mut(),
            ours.as_ptr(),
            AcqRel,
            Acquire,
        ) {
            Ok(_) => Some(ours),
            Err(theirs) => {
                // SAFETY: another thread won, so nobody has seen our mapping.
                let _ = unsafe { mm::munmap(ours.as_ptr().cast(), length) };
                NonNull::new(theirs)
            }
        }
    }
}

fn map(file: &OwnedFd, offset: u64, length: usize) -> Result<NonNull<u8>> {
    // Touching a mapping past the end of its file is a signal.
    if (rustix::fs::fstat(file)?.st_size as u64) < offset + length as u64 {
        return Err(Errno::NOMEM);
    }
    let protection = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: the kernel picks a free address, and the advice only keeps it out of core dumps.
    unsafe {
        let start = mm::mmap(ptr::null_mut(), length, protection, MapFlags::SHARED, file, offset)?;
        let _ = mm::madvise(start, length, Advice::LinuxDontDump);
        NonNull::new(start.cast()).ok_or(Errno::NOMEM)
    }
}
