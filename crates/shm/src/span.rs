//! A run of bytes that others may change, and checked views into it.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ptr::NonNull;

use zerocopy::FromBytes;

use crate::sync::{prefetch_to_read, prefetch_to_write};
use crate::{Record, Word};

/// Views are for types made of atomics and [`Record`]s.
#[derive(Clone, Copy)]
pub struct Span<'a> {
    start: NonNull<u8>,
    length: usize,
    memory: PhantomData<&'a ()>,
}

// SAFETY: a span hands out only `Sync` views and racy copies of plain bytes.
unsafe impl Send for Span<'_> {}
// SAFETY: as above.
unsafe impl Sync for Span<'_> {}

/// # Safety
/// Every byte of the type is in a cell, and any bit pattern is valid.
pub unsafe trait AllCells {}

// SAFETY: a record is one cell.
unsafe impl<T: FromBytes> AllCells for [Record<T>] {}
// SAFETY: a word is one atomic.
unsafe impl<T> AllCells for Word<T> {}

impl<'a> Span<'a> {
    /// # Safety
    /// The bytes must stay readable and writable for `'a`.
    #[inline(always)]
    pub(crate) unsafe fn new(start: NonNull<u8>, length: usize) -> Self {
        Self { start, length, memory: PhantomData }
    }

    /// The bytes of a shared value.
    #[inline(always)]
    pub fn of<T: AllCells + ?Sized>(value: &'a T) -> Self {
        // SAFETY: every byte of the value may be changed through a shared reference.
        unsafe { Self::new(NonNull::from(value).cast(), size_of_val(value)) }
    }

    #[inline(always)]
    pub fn address(self) -> usize {
        self.start.as_ptr().expose_provenance()
    }

    #[inline(always)]
    pub fn length(self) -> usize {
        self.length
    }

    #[inline(always)]
    pub fn part(self, offset: usize, length: usize) -> Option<Self> {
        (length <= self.length.checked_sub(offset)?)
            // SAFETY: the part lies within this span.
            .then(|| unsafe { Self::new(self.start.add(offset), length) })
    }

    #[inline(always)]
    pub fn slice<T: FromBytes + Sync>(self, offset: usize, count: usize) -> Option<&'a [T]> {
        let first = self.part(offset, count.checked_mul(size_of::<T>())?)?.start.cast::<T>();
        // SAFETY: it is in bounds and aligned, and every bit pattern is a valid `T`.
        first.is_aligned().then(|| unsafe { std::slice::from_raw_parts(first.as_ptr(), count) })
    }

    #[inline(always)]
    pub fn at<T: FromBytes + Sync>(self, offset: usize) -> Option<&'a T> {
        self.slice(offset, 1)?.first()
    }

    /// Copies `bytes` to `offset`, if they fit.
    #[inline(always)]
    pub fn write(self, offset: usize, bytes: &[u8]) -> Option<()> {
        let target = self.part(offset, bytes.len())?;
        // SAFETY: the target is in bounds, and no `&[u8]` is ever made of a span.
        unsafe { target.start.as_ptr().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        Some(())
    }

    /// Starts fetching every cache line, to write or to read.
    #[inline(always)]
    pub fn prefetch(self, is_to_write: bool) {
        for offset in (0..self.length).step_by(64) {
            let line = self.start.as_ptr().wrapping_add(offset);
            if is_to_write { prefetch_to_write(line) } else { prefetch_to_read(line) }
        }
    }

    pub fn zero(self) {
        // SAFETY: the whole span is writable.
        unsafe { self.start.write_bytes(0, self.length) }
    }
}
