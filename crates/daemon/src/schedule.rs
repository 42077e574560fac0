//! When each waiting QP is next due a turn.

use std::collections::{BTreeSet, HashMap};

use softhca_adapter::{Nanos, ObjectId};

#[derive(Default)]
pub struct Schedule {
    by_time: BTreeSet<(Nanos, ObjectId)>,
    by_qp: HashMap<ObjectId, Nanos>,
}

impl Schedule {
    pub fn set(&mut self, qp: ObjectId, due: Option<Nanos>) {
        if let Some(old) = self.by_qp.remove(&qp) {
            self.by_time.remove(&(old, qp));
        }
        if let Some(due) = due {
            self.by_qp.insert(qp, due);
            self.by_time.insert((due, qp));
        }
    }

    pub fn next_due(&self) -> Option<Nanos> {
        self.by_time.first().map(|(due, _)| *due)
    }

    pub fn take_due(&mut self, now: Nanos) -> Option<ObjectId> {
        let (_, qp) = *self.by_time.first().filter(|(due, _)| *due <= now)?;
        self.set(qp, None);
        Some(qp)
    }
}
