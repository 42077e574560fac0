//! Verbs programs for what perftest does not show.

use serde::{Deserialize, Serialize};
use softhca_client::*;

use crate::limits::{Limit, gigabytes_per_second, pin, read_every_byte, time, touched};

/// As many messages are in flight as fit in this, within `DEPTHS`.
const WINDOW_BYTES: usize = 1 << 20;
const DEPTHS: (usize, usize) = (2, 256);
/// Buffers start this far into their blocks.
const MISALIGNMENT: [usize; 2] = [3, 13];

#[derive(Serialize, Deserialize)]
pub enum Workload {
    Limit(Limit),
    /// In GB/s.
    Stream(Stream),
    /// In µs, like the next.
    Registration,
    QpSetUp,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Sides {
    Threads,
    Processes,
}

/// Sends whose every byte the receiver reads, or writes to a target that only polls.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Stream {
    pub bytes: usize,
    pub sides: Sides,
    /// How much memory each side goes round, if more than it needs.
    pub footprint: usize,
    pub is_write: bool,
}

impl Workload {
    pub fn run(self) -> f64 {
        let end = || End::new(Shape::RC, touched(Buffer::private(1 << 20)));
        match self {
            Self::Limit(limit) => limit.run(),
            Self::Stream(stream) => stream.run(),
            Self::Registration => {
                let end = end();
                time(|_| end.domain.register(end.buffer).destroy()) * 1e6
            }
            Self::QpSetUp => {
                let end = end();
                let set_up = |_| {
                    let sibling = end.sibling();
                    sibling.connect(end.qp.number());
                    sibling.qp.destroy();
                };
                time(set_up) * 1e6
            }
        }
    }
}

impl Stream {
    fn depth(self) -> usize {
        (WINDOW_BYTES / self.bytes).clamp(DEPTHS.0, DEPTHS.1)
    }

    fn end(self, side: usize, slots: usize) -> End {
        pin(side);
        let length = slots * self.bytes;
        End::new(
            Shape::RC.deep(self.depth() as u32),
            touched(Buffer::heap(length + 64).part(MISALIGNMENT[side], length)),
        )
    }

    fn run(self) -> f64 {
        match self.sides {
            Sides::Threads => {
                let (near, far) = Line::pair();
                std::thread::scope(|scope| (scope.spawn(|| self.receive(&far)), self.send(&near)).1)
            }
            Sides::Processes => {
                let receiver = Peer::fork(|line| self.receive(line));
                (self.send(&receiver.line), receiver.join()).0
            }
        }
    }

    fn send(self, line: &Line) -> f64 {
        let slots = (self.footprint / self.bytes).max(1);
        let end = self.end(1, slots);
        let (remote, depth) = (end.meet(line).remote, self.depth());
        let opcode = if self.is_write { IBV_WR_RDMA_WRITE } else { IBV_WR_SEND };
        let seconds = time(|count| {
            end.qp.post(Work::new(
                opcode,
                &end.entry(count % slots * self.bytes, self.bytes),
                remote,
            ));
            if count + 1 >= depth {
                end.sent.succeed();
            }
        });
        // An empty message ends the stream.
        end.qp.post(Work::send(&[]));
        (0..depth).for_each(|_| _ = end.sent.succeed());
        gigabytes_per_second(self.bytes, seconds)
    }

    fn receive(self, line: &Line) {
        let slots = (self.footprint / self.bytes).max(self.depth());
        let end = self.end(0, slots);
        end.meet(line);
        let mut offsets = (0..slots).cycle().map(|slot| slot * self.bytes);
        let mut post = || {
            offsets.next().map(|offset| end.receive(offset as u64, &end.entry(offset, self.bytes)))
        };
        (0..self.depth()).for_each(|_| _ = post());
        let mut completions = [ibv_wc::default(); 16];
        loop {
            for completion in end.received.poll_into(&mut completions) {
                assert_eq!(completion.status, IBV_WC_SUCCESS);
                if completion.byte_len == 0 {
                    return;
                }
                end.buffer.part(completion.wr_id as usize, self.bytes).inspect(read_every_byte);
                post();
            }
        }
    }
}
