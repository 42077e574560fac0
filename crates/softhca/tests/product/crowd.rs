//! Several senders that share a receiver's CQ, its channel, its receives and an atomic's word.

use std::time::Duration;

use softhca_client::*;

use crate::support::*;

pub const SHARING: &[&str] = &["", "UD=1", "UD=1 OWN_QUEUE=1"];

/// A receiver, a bystander in its process, and other processes that send to it without pause.
pub struct Crowd {
    receiver: End,
    bystander: End,
    /// For atomics, which datagram QPs lack.
    adder: End,
    outstanding: std::collections::VecDeque<u64>,
}

pub struct Pest {
    pub peer: Peer,
    qps: [Qp; 2],
}

const RECEIVES: u64 = 64;
const SLOT: usize = 70_000;

impl Crowd {
    fn shape() -> Shape {
        Shape {
            has_srq: !is_set("OWN_QUEUE"),
            has_channel: true,
            ..if is_set("UD") { Shape::UD } else { Shape::RC }
        }
    }

    pub fn new() -> Self {
        let receiver = End::new(Self::shape(), Buffer::private(RECEIVES as usize * SLOT));
        let (bystander, adder) = (
            End::new(Self::shape(), Buffer::private(PAGE)),
            End::new(Shape::RC, Buffer::private(PAGE)),
        );
        receiver.connect(bystander.qp.number());
        bystander.connect(receiver.qp.number());
        adder.connect(adder.qp.number());
        let mut crowd = Self { receiver, bystander, adder, outstanding: Default::default() };
        (0..RECEIVES).for_each(|id| crowd.post(id));
        crowd
    }

    fn post(&mut self, id: u64) {
        self.receiver.receive(id, &self.receiver.entry(id as usize * SLOT, SLOT));
        self.outstanding.push_back(id);
    }

    fn addressed<'a>(from: &End, to: u32, entries: &'a [ibv_sge]) -> Work<'a> {
        let destination =
            is_set("UD").then(|| (from.domain.try_ah(from.adapter.route(3)).unwrap(), to, QKEY));
        Work { destination, ..Work::send(entries) }
    }

    pub fn add_pest(&mut self) -> Pest {
        let target = self.receiver.qp.number();
        let peer = Peer::fork(|line| {
            let (a, adder) = (
                End::new(Self::shape(), Buffer::private(SLOT)),
                End::new(Shape::RC, Buffer::private(PAGE)),
            );
            a.meet(line);
            let word = adder.meet(line).remote;
            a.buffer.fill(0x5a);
            let entries =
                [8, 300, if is_set("UD") { 4096 } else { SLOT }].map(|length| a.entry(0, length));
            for work in
                entries.each_ref().map(|entry| Self::addressed(&a, target, entry)).iter().cycle()
            {
                a.qp.try_post_list(&[*work; 8]).unwrap();
                adder.qp.post(Work::add(&adder.entry(0, 8), word, 1));
                [a.sent; 8].into_iter().chain([adder.sent]).for_each(|cq| _ = cq.succeed());
            }
        });
        let qps = [self.receiver, self.adder]
            .map(|end| end.sibling())
            .map(|end| (end.meet(&peer.line), end.qp).1);
        Pest { peer, qps }
    }

    /// Kills the pest, and takes its QPs down as a careful server does.
    pub fn remove(&mut self, pest: Pest) {
        pest.peer.kill();
        for qp in pest.qps {
            qp.try_move_to(IBV_QPS_ERR).unwrap();
        }
        if self.receiver.srq.is_some() {
            assert_eq!(
                self.receiver.adapter.event(),
                (IBV_EVENT_QP_LAST_WQE_REACHED, pest.qps[0].0.addr())
            );
        }
        while self.serve_one().is_some() {}
        pest.qps.into_iter().for_each(Qp::destroy);
    }

    /// Checks one message and posts its receive again. Returns its length.
    fn serve_one(&mut self) -> Option<usize> {
        let completion = self.receiver.received.poll()?;
        let position = self
            .outstanding
            .iter()
            .position(|id| *id == completion.wr_id)
            .expect("a receive completed twice");
        assert!(position == 0 || self.receiver.srq.is_some(), "receives completed out of order");
        self.outstanding.remove(position);
        let header = if is_set("UD") { 40 } else { 0 };
        let length = if completion.status == IBV_WC_WR_FLUSH_ERR {
            1
        } else {
            completion.byte_len as usize - header
        };
        let message = self.receiver.buffer.part(completion.wr_id as usize * SLOT + header, length);
        assert!(
            completion.status == IBV_WC_WR_FLUSH_ERR
                || completion.status == IBV_WC_SUCCESS && message.is_all(0x5a),
            "a torn message"
        );
        message.fill(0);
        self.post(completion.wr_id);
        Some(length)
    }

    pub fn serve_for(&mut self, round: u64) {
        let until = std::time::Instant::now()
            + Duration::from_micros(fastrand::Rng::with_seed(round).u64(0..600));
        while std::time::Instant::now() < until {
            self.serve_one();
        }
    }

    pub fn check_that_a_bystander_gets_through(&mut self) {
        while self.serve_one().is_some() {}
        let (adder, channel) = (self.adder, self.receiver.channel.unwrap());
        adder.qp.post(Work::add(&adder.entry(8, 8), adder.region.remote(), 1));
        adder.sent.succeed();
        self.receiver.received.arm(false);
        let work = Self::addressed(&self.bystander, self.receiver.qp.number(), &[]);
        self.bystander.qp.post(work);
        assert!(channel.has_event(LONG));
        channel.try_event().unwrap().acknowledge(1);
        let mut has_arrived = false;
        eventually(|| {
            has_arrived |= std::iter::from_fn(|| self.serve_one()).any(|length| length == 0);
            // A datagram is dropped if others have taken every receive.
            self.bystander
                .sent
                .poll()
                .inspect(|sent| assert_eq!(sent.status, IBV_WC_SUCCESS))
                .filter(|_| !has_arrived && is_set("UD"))
                .inspect(|_| self.bystander.qp.post(work));
            has_arrived
        });
    }

    pub fn check_that_every_receive_is_there(&mut self) {
        while self.serve_one().is_some() || self.bystander.sent.poll().is_some() {}
        let work = Self::addressed(&self.bystander, self.receiver.qp.number(), &[]);
        for _ in 0..RECEIVES {
            self.bystander.qp.post(work);
            self.bystander.sent.succeed();
        }
        let mut ids: Vec<u64> =
            (0..RECEIVES).map(|_| self.receiver.received.succeed().wr_id).collect();
        ids.sort();
        assert!(ids.into_iter().eq(0..RECEIVES));
    }
}
