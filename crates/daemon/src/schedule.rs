//! When each waiting QP, or CQ with payloads, is next due a turn.

use std::collections::{BTreeSet, HashMap};

use softhca_adapter::{Nanos, ObjectId};

#[derive(Default)]
pub struct Schedule {
    by_time: BTreeSet<(Nanos, ObjectId)>,
    by_object: HashMap<ObjectId, Nanos>,
}

impl Schedule {
    pub fn set(&mut self, id: ObjectId, due: Option<Nanos>) {
        if let Some(old) = self.by_object.remove(&id) {
            self.by_time.remove(&(old, id));
        }
        if let Some(due) = due {
            self.by_object.insert(id, due);
            self.by_time.insert((due, id));
        }
    }

    pub fn next_due(&self) -> Option<Nanos> {
        self.by_time.first().map(|(due, _)| *due)
    }

    pub fn take_due(&mut self, now: Nanos) -> Option<ObjectId> {
        let (_, id) = *self.by_time.first().filter(|(due, _)| *due <= now)?;
        self.set(id, None);
        Some(id)
    }
}
