//! The cursors of a ring of variable-sized records, with one writer and one reader at a time.

use crate::{Line, Mark, Owner, Turn, Word};

#[cfg_attr(not(loom), derive(zerocopy::FromBytes))]
#[derive(Default)]
#[repr(C)]
struct WriterSide {
    turn: Turn,
    freed_seen: Word<Mark>,
}

#[cfg_attr(not(loom), derive(zerocopy::FromBytes))]
#[derive(Default)]
#[repr(C)]
pub struct LaneCursors {
    writer: Line<WriterSide>,
    reader: Line<Turn>,
    freed: Line<Word<Mark>>,
}

/// Anyone may read records, but only the lane's keeper frees their room. A keeper that has gone
/// quiet thus leaves the lane full, which sends writers another way.
#[derive(Clone, Copy)]
pub struct Lane<'a> {
    cursors: &'a LaneCursors,
    lines: usize,
}

impl<'a> Lane<'a> {
    #[inline(always)]
    pub fn new(cursors: &'a LaneCursors, lines: usize) -> Self {
        Self { cursors, lines }
    }

    /// Its position is the end of the last whole record.
    #[inline(always)]
    pub fn writer(self) -> &'a Turn {
        &self.cursors.writer.turn
    }

    /// Its position is the start of the first unread record.
    #[inline(always)]
    pub fn reader(self) -> &'a Turn {
        &self.cursors.reader
    }

    /// Whether a writer may fill the lane up to `end`.
    #[inline(always)]
    pub fn has_room_to(self, end: Mark) -> bool {
        let fits = |freed: Mark| end.lines_after(freed) <= self.lines as i64;
        fits(self.cursors.writer.freed_seen.load()) || {
            let freed = self.freed();
            self.cursors.writer.freed_seen.store(freed);
            fits(freed)
        }
    }

    #[inline(always)]
    pub fn freed(self) -> Mark {
        self.cursors.freed.load()
    }

    /// For the keeper: frees the room of every record that has been read.
    #[inline(always)]
    pub fn free_read(self) {
        self.cursors.freed.store(self.reader().position());
    }

    /// Ends the turns of an owner that can no longer touch the records.
    pub fn take_away(self, owner: Owner) {
        self.writer().take_away(owner);
        self.reader().take_away(owner);
    }
}
