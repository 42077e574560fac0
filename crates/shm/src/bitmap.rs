//! A set of numbers that many add to and one takes from.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use zerocopy::FromBytes;

/// Holds numbers below `GROUPS * 4096`.
#[derive(FromBytes)]
#[repr(C)]
pub struct Bitmap<const GROUPS: usize> {
    summaries: [AtomicU64; GROUPS],
    leaves: [[AtomicU64; 64]; GROUPS],
}

impl<const GROUPS: usize> Bitmap<GROUPS> {
    /// Returns whether the number is new to the set.
    pub fn insert(&self, number: usize) -> bool {
        let (group, leaf) = (number / 4096, number / 64 % 64);
        // Both levels, always: whoever set the leaf may have died before the summary.
        group < GROUPS
            && set(&self.leaves[group][leaf], number % 64) | set(&self.summaries[group], leaf)
    }

    pub fn is_empty(&self) -> bool {
        self.summaries.iter().all(|summary| summary.load(SeqCst) == 0)
    }

    pub fn take(&self, mut each: impl FnMut(usize)) {
        for (group, summary) in self.summaries.iter().enumerate() {
            for leaf in take_bits(summary) {
                for bit in take_bits(&self.leaves[group][leaf]) {
                    each(group * 4096 + leaf * 64 + bit);
                }
            }
        }
    }
}

fn set(word: &AtomicU64, bit: usize) -> bool {
    let mask = 1 << bit;
    word.load(SeqCst) & mask == 0 && word.fetch_or(mask, SeqCst) & mask == 0
}

fn take_bits(word: &AtomicU64) -> impl Iterator<Item = usize> {
    let mut bits = if word.load(SeqCst) == 0 { 0 } else { word.swap(0, SeqCst) };
    std::iter::from_fn(move || {
        let bit = (bits != 0).then(|| bits.trailing_zeros() as usize)?;
        bits &= bits - 1;
        Some(bit)
    })
}
