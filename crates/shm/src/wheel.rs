//! Slots that are indexed by an endless position. Their bounds are checked once, when the view is
//! made, as the data path goes through several for each message.
#![allow(unsafe_code)]

#[cfg(not(loom))]
pub use strided::StridedWheel;

pub struct Wheel<'a, T>(&'a [T]);

impl<T> Clone for Wheel<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Wheel<'_, T> {}

impl<'a, T> Wheel<'a, T> {
    /// `None` unless the number of slots is a power of two.
    #[inline(always)]
    pub fn new(slots: &'a [T]) -> Option<Self> {
        slots.len().is_power_of_two().then_some(Self(slots))
    }

    #[inline(always)]
    pub fn at(self, position: u32) -> &'a T {
        // SAFETY: the length is not zero, so the masked index is below it.
        unsafe { self.0.get_unchecked(position as usize & (self.0.len() - 1)) }
    }

    #[inline(always)]
    pub fn slots(self) -> &'a [T] {
        self.0
    }
}

#[cfg(not(loom))]
mod strided {
    use std::marker::PhantomData;
    use std::{ptr, slice};

    use zerocopy::FromBytes;

    use crate::Span;

    /// Each slot is an `H` followed by the same number of `T`s.
    pub struct StridedWheel<'a, H, T> {
        start: usize,
        mask: u32,
        stride: u32,
        tail_length: usize,
        slots: PhantomData<&'a (H, T)>,
    }

    impl<H, T> Clone for StridedWheel<'_, H, T> {
        fn clone(&self) -> Self {
            *self
        }
    }

    impl<H, T> Copy for StridedWheel<'_, H, T> {}

    impl<'a, H: FromBytes + Sync, T: FromBytes + Sync> StridedWheel<'a, H, T> {
        /// The size of a wheel of `count` slots, rounded up to a power of two.
        #[inline(always)]
        pub fn bytes(count: u32, tail_length: u32) -> usize {
            (count as usize).next_power_of_two().saturating_mul(Self::stride(tail_length))
        }

        #[inline(always)]
        fn stride(tail_length: u32) -> usize {
            size_of::<H>() + tail_length as usize * size_of::<T>()
        }

        #[inline(always)]
        pub fn new(span: Span<'a>, offset: usize, count: u32, tail_length: u32) -> Option<Self> {
            const {
                assert!(
                    size_of::<H>().is_multiple_of(align_of::<T>())
                        && size_of::<T>().is_multiple_of(align_of::<H>())
                )
            };
            let start = span.part(offset, Self::bytes(count, tail_length))?.address();
            let (mask, stride) = (
                count.checked_next_power_of_two()? - 1,
                Self::stride(tail_length).try_into().ok()?,
            );
            let is_aligned = start.is_multiple_of(align_of::<(H, T)>());
            is_aligned.then_some(Self {
                start,
                mask,
                stride,
                tail_length: tail_length as usize,
                slots: PhantomData,
            })
        }

        #[inline(always)]
        pub fn at(&self, position: u32) -> (&'a H, &'a [T]) {
            let head = ptr::with_exposed_provenance::<H>(
                self.start + (position & self.mask) as usize * self.stride as usize,
            );
            // SAFETY: `new` checked that every slot is in bounds and aligned, and every bit
            // pattern is valid for both types.
            unsafe { (&*head, slice::from_raw_parts(head.add(1).cast(), self.tail_length)) }
        }
    }
}
