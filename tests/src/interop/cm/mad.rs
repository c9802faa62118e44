//! Our agents against a umad agent, for which the kernel does RMPP.
//!
//! The agents use IPv6. Linux matches responses and RMPP ACKs by the GIDs in the GRH. On IPv4 the
//! GRH holds an IP header instead, so nothing ever matches.

use std::time::Duration;

use crate::rig::{OUR_IP6, PEER_IP6};
use crate::verbs_peer::{MadAgent, MadRegistration, MadSend, TIMEOUT, pattern};
use rockfall_device::cm::{Address, AgentId, GsiEvent, MadFailure, Message, Registration, Retry};
use rockfall_wire::Path;
use rockfall_wire::mad::{Class, MAD_LEN, Mad, MadStatus, Method, header, rmpp};

use super::bench::*;

const TO_PEER6: Path = Path::new(OUR_IP6, PEER_IP6);
const HEADERS_LEN: usize = 40;
const SEGMENT_LEN: usize = 216;
/// Data lengths. `None` is a single MAD without RMPP. The others need one segment, two segments,
/// exactly one window, one segment more than that, and many windows.
const LENGTHS: [Option<usize>; 6] = [
    None,
    Some(1),
    Some(SEGMENT_LEN + 1),
    Some(65 * SEGMENT_LEN),
    Some(65 * SEGMENT_LEN + 1),
    Some(50_000),
];

/// Many short tries: quick after a loss, and long enough in all for a slow guest.
const RETRY: Retry = Retry {
    timeout: Duration::from_millis(300),
    retries: 200,
};

fn vendor_registration(oui: u32) -> Registration {
    Registration {
        class: Class(0x30),
        class_version: 1,
        oui,
        methods: vec![Method::GET, Method::SEND],
    }
}

fn mad_send_to_us(message: &Message, timeout: Duration, retries: u32) -> MadSend {
    MadSend {
        to: OUR_IP6,
        bytes: [&message.headers.as_bytes()[..HEADERS_LEN], &message.data].concat(),
        timeout,
        retries,
    }
}

/// An agent on each end, registered with a vendor OUI that no other check uses.
struct AgentPair {
    vendor: Registration,
    ours: AgentId,
    theirs: MadAgent,
}

impl AgentPair {
    /// Registers both agents, runs `check`, and unregisters them.
    fn with(bench: &mut CmBench, check: impl FnOnce(&mut CmBench, &Self)) {
        let vendor = vendor_registration(bench.fresh_number().into());
        let theirs = MadRegistration {
            class: vendor.class.0,
            oui: vendor.oui,
            methods: vendor.methods.iter().map(|method| method.0).collect(),
        };
        let agents = Self {
            ours: bench.cm(|gsi, _| gsi.register(&vendor)),
            theirs: bench.peer.mad_register(theirs).unwrap(),
            vendor,
        };
        check(bench, &agents);
        bench.peer.mad_unregister(agents.theirs).unwrap();
        bench.gsi(|gsi, _| gsi.unregister(agents.ours));
    }

    /// An RMPP message with `len` bytes of data. With no `len`, a single full MAD without RMPP.
    fn message(&self, method: Method, len: Option<usize>) -> Message {
        let mut message = self.vendor.message(
            method,
            0x99,
            pattern(method.0.into(), len.unwrap_or(SEGMENT_LEN)),
        );
        if len.is_some() {
            message.headers.set(rmpp::ACTIVE, true);
        }
        message
    }

    fn response(&self, tid: u64, len: Option<usize>) -> Message {
        let mut message = self.message(Method::GET_RESP, len);
        message.headers.set(header::TID, tid);
        message
    }

    /// Sends from the peer's agent. If `timeout` is not zero, the kernel waits for a response.
    fn peer_sends(&self, bench: &mut CmBench, message: &Message, timeout: Duration) {
        let send = mad_send_to_us(message, timeout, RETRY.retries.into());
        bench.peer.mad_send(self.theirs, send).unwrap();
    }

    /// The headers and the data of the peer's next message.
    fn peer_receives(&self, bench: &mut CmBench) -> (Mad, Vec<u8>) {
        let received = bench.peer.mad(self.theirs);
        assert_eq!((received.status, received.from), (0, OUR_IP6));
        let (headers, data) = received.bytes.split_at(HEADERS_LEN);
        (
            Mad::parse(&padded(headers, MAD_LEN)).unwrap(),
            data.to_vec(),
        )
    }

    fn our_event(&self, bench: &mut CmBench) -> GsiEvent {
        bench.await_event(|event| event.agent() == Some(self.ours))
    }

    fn we_receive(&self, bench: &mut CmBench) -> (Address, Message) {
        match self.our_event(bench) {
            GsiEvent::MadRequest { from, message, .. } => (from, message),
            other => panic!("expected a request, got {other}"),
        }
    }

    fn we_send(&self, bench: &mut CmBench, to: Address, message: Message) -> GsiEvent {
        bench.cm(|gsi, now| gsi.send(now, self.ours, to, message, RETRY));
        self.our_event(bench)
    }
}

pub(crate) fn a_get_without_an_agent_is_refused(bench: &mut CmBench) {
    AgentPair::with(bench, |bench, agents| {
        let set = agents.message(Method::SET, None);
        agents.peer_sends(bench, &set, TIMEOUT);
        let (theirs, _) = agents.peer_receives(bench);
        bench.cm(|gsi, now| gsi.request(now, agents.ours, TO_PEER6, set, Retry::once(TIMEOUT)));
        let GsiEvent::MadResponse { message: ours, .. } = agents.our_event(bench) else {
            panic!("the kernel did not answer");
        };
        for answer in [theirs, *ours.headers] {
            let expected = (Method::GET_RESP, MadStatus::UNSUPPORTED_METHOD_ATTRIBUTE);
            assert_eq!((answer.method(), answer.get(header::STATUS)), expected);
        }
    });
}

pub(crate) fn linux_asks_and_we_respond(bench: &mut CmBench) {
    AgentPair::with(bench, |bench, agents| {
        for (tid, (request_len, response_len)) in
            (1..).zip(LENGTHS.into_iter().zip(LENGTHS.into_iter().rev()))
        {
            let mut get = agents.message(Method::GET, request_len);
            get.headers.set(header::TID, tid);
            agents.peer_sends(bench, &get, TIMEOUT);
            let (from, request) = agents.we_receive(bench);
            assert_eq!(
                (request.tid() as u32, &request.data),
                (tid as u32, &get.data)
            );
            let response = agents.response(request.tid(), response_len);
            let sent = agents.we_send(bench, from, response.clone());
            assert!(matches!(sent, GsiEvent::MadSent { .. }), "{sent}");
            let (headers, data) = agents.peer_receives(bench);
            assert_eq!((headers.tid(), data), (request.tid(), response.data));
        }
    });
}

pub(crate) fn we_ask_and_linux_responds(bench: &mut CmBench) {
    AgentPair::with(bench, |bench, agents| {
        for (request_len, response_len) in LENGTHS.into_iter().zip(LENGTHS.into_iter().rev()) {
            let (get, retry) = (
                agents.message(Method::GET, request_len),
                Retry::once(TIMEOUT),
            );
            let tid =
                bench.cm(|gsi, now| gsi.request(now, agents.ours, TO_PEER6, get.clone(), retry));
            let (headers, data) = agents.peer_receives(bench);
            assert_eq!((headers.tid(), data), (tid, get.data));
            let response = agents.response(tid, response_len);
            agents.peer_sends(bench, &response, Duration::ZERO);
            let GsiEvent::MadResponse { message, .. } = agents.our_event(bench) else {
                panic!("no response to a request of {request_len:?} bytes");
            };
            assert_eq!((message.tid(), message.data), (tid, response.data));
        }
    });
}

pub(crate) fn rmpp_survives_lost_segments_and_acks(bench: &mut CmBench) {
    AgentPair::with(bench, |bench, agents| {
        let rules = ["in", "out"].map(|dir| {
            [
                format!("drop rmpp.data dir={dir} skip=30 count=2"),
                format!("drop rmpp.ack dir={dir} skip=1 count=1"),
            ]
            .map(|rule| bench.ours.add_rule(&rule))
        });
        let message = agents.message(Method::SEND, Some(30_000));
        let sent = agents.we_send(bench, TO_PEER6.into(), message.clone());
        assert!(matches!(sent, GsiEvent::MadSent { .. }), "{sent}");
        assert_eq!(agents.peer_receives(bench).1, message.data);
        // With no timeout the kernel waits 2 s for each ACK. With one of 2 s or less, it adds the
        // clock to its deadline a second time after the first ACK, and never retries.
        agents.peer_sends(bench, &message, Duration::ZERO);
        assert_eq!(agents.we_receive(bench).1.data, message.data);
        assert_eq!(
            rules.map(|pair| pair.map(|rule| bench.ours.hits(&rule))),
            [[2, 1]; 2]
        );
    });
}

pub(crate) fn linux_obeys_our_rmpp_stop(bench: &mut CmBench) {
    AgentPair::with(bench, |bench, agents| {
        let refused = bench.ours.counter("rmpp_refused_limit");
        bench.gsi(|gsi, _| gsi.limits_mut().rmpp_bytes = 1000);
        let mut message = agents.message(Method::SEND, Some(5000));
        // The kernel lets a transaction id be used again only once its transfer has ended.
        agents.peer_sends(bench, &message, TIMEOUT);
        bench.ours.wait("the STOP", |node, _| {
            let counters = node.counters();
            counters
                .iter()
                .any(|&(name, count)| name == "rmpp_refused_limit" && count > refused)
                .then_some(())
        });
        message.data.truncate(1000);
        let again = mad_send_to_us(&message, Duration::ZERO, 0);
        let deadline = std::time::Instant::now() + TIMEOUT / 2;
        while let Err(error) = bench.peer.mad_send(agents.theirs, again.clone()) {
            assert!(
                std::time::Instant::now() < deadline,
                "the transfer never ended: {error}"
            );
        }
        assert_eq!(agents.we_receive(bench).1.data, message.data);
    });
}

pub(crate) fn linux_aborts_a_bad_segment(bench: &mut CmBench) {
    AgentPair::with(bench, |bench, agents| {
        bench.ours.add_rule("set rmpp.data dir=out segment=5");
        let sent = agents.we_send(
            bench,
            TO_PEER6.into(),
            agents.message(Method::SEND, Some(1000)),
        );
        let failure = MadFailure::Refused(rmpp::Status::BAD_SEGMENT);
        assert!(
            matches!(sent, GsiEvent::MadFailed { failure: it, .. } if it == failure),
            "{sent}"
        );
    });
}
