//! Values that another process may change at any time.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Deref;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::sync::{Acquire, AtomicU64, Release, SeqCst, prefetch_to_read, prefetch_to_write};

#[cfg(loom)]
use loom::cell::UnsafeCell;
#[cfg(not(loom))]
use std::cell::UnsafeCell;

/// Plain data that is only ever copied in or out, never borrowed. Some atomic beside it says whose
/// turn it is; a reader out of turn gets a mix of old and new bytes, which is still a valid `T`.
#[cfg_attr(not(loom), derive(FromBytes), repr(transparent))]
#[derive(Default)]
pub struct Record<T>(UnsafeCell<T>);

// SAFETY: no reference to the value escapes, and every bit pattern is a valid `T`.
unsafe impl<T: FromBytes + Copy> Sync for Record<T> {}

#[cfg(not(loom))]
impl<T: FromBytes + Copy> Record<T> {
    #[inline(always)]
    pub fn get(&self) -> T {
        // SAFETY: the pointer comes from a reference, and every bit pattern is a valid `T`.
        let value = unsafe { self.0.get().read() };
        // Keeps the compiler from reading again after a check. Unlike a volatile read, it lets
        // unused fields go unread.
        std::sync::atomic::compiler_fence(SeqCst);
        value
    }

    #[inline(always)]
    pub fn set(&self, value: T) {
        // SAFETY: the pointer comes from a reference, and nobody borrows the value.
        unsafe { self.0.get().write(value) }
    }
}

#[cfg(loom)]
impl<T: FromBytes + Copy> Record<T> {
    pub fn get(&self) -> T {
        // SAFETY: the model checker fails the test on any race.
        self.0.with(|value| unsafe { *value })
    }

    pub fn set(&self, value: T) {
        // SAFETY: the model checker fails the test on any race.
        self.0.with_mut(|place| unsafe { *place = value })
    }
}

impl<T> Record<T> {
    #[inline(always)]
    pub fn prefetch_to_read(&self) {
        prefetch_to_read(self);
    }

    #[inline(always)]
    pub fn prefetch_to_write(&self) {
        prefetch_to_write(self);
    }
}

/// An eight-byte struct that changes atomically as a whole.
#[cfg_attr(not(loom), derive(FromBytes))]
#[derive(Default)]
#[repr(transparent)]
pub struct Word<T>(AtomicU64, PhantomData<T>);

impl<T: FromBytes + IntoBytes + Immutable + Copy> Word<T> {
    #[inline(always)]
    fn pack(value: T) -> u64 {
        const { assert!(size_of::<T>() == 8) };
        let mut bits = 0u64;
        bits.as_mut_bytes().copy_from_slice(value.as_bytes());
        bits
    }

    #[inline(always)]
    fn unpack(bits: u64) -> T {
        let mut value = T::new_zeroed();
        value.as_mut_bytes().copy_from_slice(bits.as_bytes());
        value
    }

    #[inline(always)]
    pub fn load(&self) -> T {
        Self::unpack(self.0.load(Acquire))
    }

    #[inline(always)]
    pub fn store(&self, value: T) {
        self.0.store(Self::pack(value), Release);
    }

    #[inline(always)]
    pub fn swap(&self, value: T) -> T {
        Self::unpack(self.0.swap(Self::pack(value), SeqCst))
    }

    /// Stores `new` if the word still holds `current`.
    #[inline(always)]
    pub fn replace(&self, current: T, new: T) -> bool {
        self.0.compare_exchange(Self::pack(current), Self::pack(new), SeqCst, Acquire).is_ok()
    }

    /// Applies `change` atomically and returns the old value, unless `change` declines.
    #[inline(always)]
    pub fn update(&self, mut change: impl FnMut(T) -> Option<T>) -> Option<T> {
        loop {
            let current = self.load();
            if self.replace(current, change(current)?) {
                return Some(current);
            }
        }
    }
}

/// A value with a cache line to itself, so that its writer disturbs nobody else.
#[cfg_attr(not(loom), derive(FromBytes))]
#[derive(Default)]
#[repr(C, align(64))]
pub struct Line<T>(T);

impl<T> Deref for Line<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.0
    }
}
