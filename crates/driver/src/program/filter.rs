//! A quick, lock-free "no" to whether a range may overlap any region. Every `free` asks.

use std::ops::Range;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

const BUCKETS: u64 = 4096;
/// The sizes of a bucket, as powers of two: a page, a megabyte, and one of glibc's heaps.
const LEVELS: [u32; 3] = [12, 20, HEAP_BITS];
pub(super) const HEAP_BITS: u32 = 26;
/// A region goes on the first level where it spans no more buckets than this.
const MOST_PER_REGION: u64 = 256;
/// Past this many buckets, the lock is cheaper than looking.
const MOST_PER_QUESTION: u64 = 512;

struct Level {
    regions: AtomicU32,
    buckets: [AtomicU32; BUCKETS as usize],
}

impl Level {
    fn buckets(&self, range: &Range<u64>, bits: u32) -> impl Iterator<Item = &AtomicU32> {
        let first = range.start >> bits;
        (first..first + span(range, bits).min(BUCKETS))
            .map(|bucket| &self.buckets[(bucket % BUCKETS) as usize])
    }
}

#[inline(always)]
fn span(range: &Range<u64>, bits: u32) -> u64 {
    (range.end.saturating_sub(1).max(range.start) >> bits) - (range.start >> bits) + 1
}

pub(super) struct Filter {
    levels: Vec<Level>,
    /// Counts every region by the heap-sized stretch that it starts in.
    starts: Vec<AtomicU32>,
}

impl Default for Filter {
    fn default() -> Self {
        let level = |_| Level {
            regions: AtomicU32::new(0),
            buckets: [const { AtomicU32::new(0) }; BUCKETS as usize],
        };
        Self {
            levels: LEVELS.iter().map(level).collect(),
            starts: (0..BUCKETS).map(|_| AtomicU32::new(0)).collect(),
        }
    }
}

impl Filter {
    /// `change` is 1 to add a region and -1 to remove it. The caller holds a lock.
    pub fn count(&self, range: &Range<u64>, change: i32) {
        let index = LEVELS
            .iter()
            .position(|bits| span(range, *bits) <= MOST_PER_REGION)
            .unwrap_or(LEVELS.len() - 1);
        let level = &self.levels[index];
        for counter in level
            .buckets(range, LEVELS[index])
            .chain([&level.regions, self.start_counter(range.start)])
        {
            counter.store(counter.load(Relaxed).wrapping_add_signed(change), Relaxed);
        }
    }

    fn start_counter(&self, address: u64) -> &AtomicU32 {
        &self.starts[((address >> HEAP_BITS) % BUCKETS) as usize]
    }

    #[inline]
    pub fn may_overlap(&self, range: &Range<u64>) -> bool {
        self.levels.iter().zip(LEVELS).any(|(level, bits)| {
            level.regions.load(Relaxed) != 0
                && (span(range, bits) > MOST_PER_QUESTION
                    || level.buckets(range, bits).any(|bucket| bucket.load(Relaxed) != 0))
        })
    }

    pub fn may_start_in_heap_of(&self, address: u64) -> bool {
        self.start_counter(address).load(Relaxed) != 0
    }
}
