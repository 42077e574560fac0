//! Unreliable datagrams.

use softhca_client::*;

use crate::support::*;

fn datagram<'a>(from: &End, gid_index: u8, to: &End, entries: &'a [ibv_sge]) -> Work<'a> {
    let ah = from.domain.try_ah(from.adapter.route(gid_index)).unwrap();
    Work { destination: Some((ah, to.qp.number(), QKEY)), ..Work::send(entries) }
}

scenarios! {
    fn a_datagram_follows_a_header_that_leads_back_to_its_sender() {
        let (a, b) = pair(Shape::UD);
        a.buffer.set(0, &pattern(1, 1024));
        for gid_index in 0..4 {
            b.receive(0, &b.entry(0, 1064));
            a.qp.post(datagram(&a, gid_index, &b, &a.entry(0, 1024)));
            let completion = b.received.succeed();
            assert_eq!((completion.byte_len, completion.src_qp, completion.wc_flags), (1064, a.qp.number(), IBV_WC_GRH));
            assert_eq!(b.buffer.part(40, 1024).bytes(), pattern(1, 1024));
            let (header, gid) = (b.buffer.part(0, 40).bytes(), a.adapter.route(gid_index).grh.dgid.bytes());
            match gid_index {
                // 20 of IP, 8 of UDP, 12 of BTH, 8 of DETH and 4 of ICRC.
                3 => assert_eq!(header[20..], [0x45, 0, 0x04, 0x34, 0, 0, 0x40, 0, 64, 17, 0x38, 0xb7, 127, 0, 0, 1, 127, 0, 0, 1]),
                1 => assert_eq!(header, [&[0x60, 0, 0, 0, 0x04, 0x20, 17, 64][..], &gid, &gid].concat()),
                _ => assert_eq!(header, [&[0x60, 0, 0, 0, 0x04, 0x18, 0x1b, 64][..], &gid, &gid].concat()),
            }
            let back = b.domain.try_reply_ah(&completion, b.buffer).unwrap();
            a.receive(0, &a.entry(PAGE, 40));
            b.qp.post(Work { destination: Some((back, completion.src_qp, QKEY)), ..Work::send(&[]) });
            assert_eq!(a.received.succeed().byte_len, 40);
        }
    }

    fn undeliverable_datagrams_vanish() {
        let (a, b) = pair(Shape::UD);
        let work = datagram(&a, 3, &b, &[]);
        let (ah, number, _) = work.destination.unwrap();
        a.qp.post(work);
        b.receive(0, &b.entry(0, 40));
        a.qp.post(Work { destination: Some((ah, number, QKEY + 1)), ..work });
        a.qp.post(Work { destination: Some((ah, number + 1000, QKEY)), ..work });
        (0..3).for_each(|_| _ = a.sent.succeed());
        assert_quiet(b.received);
        // With its top bit set, a request's Q_Key gives way to the QP's.
        a.qp.post(Work { destination: Some((ah, number, 1 << 31)), ..work });
        b.received.succeed();
    }

    fn a_receive_needs_room_for_the_header() {
        let (a, b) = pair(Shape::UD);
        b.receive(0, &b.entry(0, 1063));
        a.qp.post(datagram(&a, 3, &b, &a.entry(0, 1024)));
        assert_eq!([verdict(a.sent), verdict(b.received)], [(IBV_WC_SUCCESS, 0), (IBV_WC_LOC_LEN_ERR, RESPONDER | 0x03)]);
    }

    fn a_send_error_stops_sends_and_not_receives() {
        let (a, b) = pair(Shape::UD);
        a.receive(0, &a.entry(0, 40));
        a.qp.post(datagram(&a, 3, &b, &a.entry(0, 4097)));
        a.qp.post(datagram(&a, 3, &b, &[]));
        assert_eq!([verdict(a.sent), verdict(a.sent)], [(IBV_WC_LOC_LEN_ERR, 0x11), (IBV_WC_WR_FLUSH_ERR, 0)]);
        b.qp.post(datagram(&b, 3, &a, &[]));
        assert_eq!((a.received.wait().status, a.qp.state()), (IBV_WC_SUCCESS, IBV_QPS_SQE));
        a.qp.try_move_to(IBV_QPS_RTS).unwrap();
        a.qp.post(datagram(&a, 3, &b, &a.entry(0, 4096)));
        a.sent.succeed();
        a.qp.post(datagram(&b, 3, &b, &[]));
        assert_eq!(verdict(a.sent), (IBV_WC_LOC_QP_OP_ERR, 0x14));
        assert_eq!(b.qp.try_post(Work::send(&[])), Err(libc::EINVAL));
    }

    fn many_senders_fill_receives_in_order_and_whole() in EVERY_WAY {
        const SENDERS: u64 = 4;
        const EACH: u64 = 1000;
        const SLOT: usize = 40 + 4096;
        let length = |seed: u64| seed as usize * 37 % 4097;
        let shape = Shape { cq_depth: 4096, ..Shape::UD.deep(4096) };
        let b = End::new(shape, memory(4096 * SLOT));
        b.connect(0);
        (0..SENDERS * EACH).for_each(|id| b.receive(id, &b.entry(id as usize * SLOT, SLOT)));
        let number = b.qp.number();
        let send = |sender: u64| {
            let a = End::new(shape, Buffer::private(PAGE));
            a.connect(0);
            let destination = Some((a.domain.try_ah(a.adapter.route(1)).unwrap(), number, QKEY));
            for seed in sender * EACH..(sender + 1) * EACH {
                a.buffer.set(0, &pattern(seed, length(seed)));
                let entry = a.entry(0, length(seed));
                a.qp.post(Work { destination, opcode: IBV_WR_SEND_WITH_IMM, immediate: seed as u32, ..Work::send(&entry) });
                a.sent.succeed();
            }
        };
        let peers: Vec<Peer> = (0..SENDERS).map(|sender| Peer::fork(|_| send(sender))).collect();
        for id in 0..SENDERS * EACH {
            let completion = b.received.succeed();
            let seed = completion.immediate().into();
            assert_eq!((completion.wr_id, completion.byte_len as usize), (id, 40 + length(seed)));
            assert!(b.buffer.part(id as usize * SLOT + 40, length(seed)).bytes() == pattern(seed, length(seed)));
        }
        peers.into_iter().for_each(Peer::join);
    }
}
