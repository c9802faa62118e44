//! Our agents against a umad agent, for which the kernel does RMPP.
//!
//! The agents use IPv6. Linux matches responses and RMPP ACKs by the GIDs in the GRH. On IPv4 the
//! GRH holds an IP header instead, so nothing ever matches.

use std::time::Duration;

use rockfall_device::cm::{Address, AgentId, GsiEvent, MadFailure, Message, Registration, Retry};
use rockfall_tests::rig::{OUR_IP6, PEER_IP6};
use rockfall_tests::verbs_peer::{MadAgent, MadRegistration, MadSend, TIMEOUT, pattern};
use rockfall_wire::Path;
use rockfall_wire::mad::{Class, MAD_LEN, Mad, MadStatus, Method, header, rmpp};

use crate::bench::*;

const TO_PEER6: Path = Path::new(OUR_IP6, PEER_IP6);
const HEADERS: usize = 40;
const SEGMENT: usize = 216;
/// No RMPP; then one segment, two, a whole window and one more, and many windows.
const LENGTHS: [Option<usize>; 6] = [
    None,
    Some(1),
    Some(SEGMENT + 1),
    Some(65 * SEGMENT),
    Some(65 * SEGMENT + 1),
    Some(50_000),
];

/// Many short tries: quick after a loss, and long enough in all for a slow guest.
const RETRY: Retry = Retry {
    timeout: Duration::from_millis(300),
    retries: 200,
};

fn vendor(oui: u32) -> Registration {
    Registration {
        class: Class(0x30),
        class_version: 1,
        oui,
        methods: vec![Method::GET, Method::SEND],
    }
}

fn to_us(message: &Message, timeout: Duration, retries: u32) -> MadSend {
    MadSend {
        to: OUR_IP6,
        bytes: [&message.headers.as_bytes()[..HEADERS], &message.data].concat(),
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
    /// Runs `check` between registering both and unregistering them.
    fn with(b: &mut CmBench, check: impl FnOnce(&mut CmBench, &Self)) {
        let vendor = vendor(b.number().into());
        let theirs = MadRegistration {
            class: vendor.class.0,
            oui: vendor.oui,
            methods: vendor.methods.iter().map(|method| method.0).collect(),
        };
        let agents = Self {
            ours: b.cm(|gsi, _| gsi.register(&vendor)),
            theirs: b.peer.mad_register(theirs).unwrap(),
            vendor,
        };
        check(b, &agents);
        b.peer.mad_unregister(agents.theirs).unwrap();
        b.gsi(|gsi, _| gsi.unregister(agents.ours));
    }

    /// A message that goes by RMPP if it has a length, and otherwise fills one MAD.
    fn message(&self, method: Method, len: Option<usize>) -> Message {
        let mut message = self.vendor.message(
            method,
            0x99,
            pattern(method.0.into(), len.unwrap_or(SEGMENT)),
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
    fn peer_sends(&self, b: &mut CmBench, message: &Message, timeout: Duration) {
        let send = to_us(message, timeout, RETRY.retries.into());
        b.peer.mad_send(self.theirs, send).unwrap();
    }

    /// The headers and the data of the peer's next message.
    fn peer_receives(&self, b: &mut CmBench) -> (Mad, Vec<u8>) {
        let received = b.peer.mad(self.theirs);
        assert_eq!((received.status, received.from), (0, OUR_IP6));
        let (headers, data) = received.bytes.split_at(HEADERS);
        (
            Mad::parse(&padded(headers, MAD_LEN)).unwrap(),
            data.to_vec(),
        )
    }

    fn our_event(&self, b: &mut CmBench) -> GsiEvent {
        b.event(|event| event.agent() == Some(self.ours))
    }

    fn we_receive(&self, b: &mut CmBench) -> (Address, Message) {
        match self.our_event(b) {
            GsiEvent::MadRequest { from, message, .. } => (from, message),
            other => panic!("expected a request, got {other}"),
        }
    }

    fn we_send(&self, b: &mut CmBench, to: Address, message: Message) -> GsiEvent {
        b.cm(|gsi, now| gsi.send(now, self.ours, to, message, RETRY));
        self.our_event(b)
    }
}

pub(crate) fn a_get_without_an_agent_is_refused(b: &mut CmBench) {
    AgentPair::with(b, |b, agents| {
        let set = agents.message(Method::SET, None);
        agents.peer_sends(b, &set, TIMEOUT);
        let (theirs, _) = agents.peer_receives(b);
        b.cm(|gsi, now| gsi.request(now, agents.ours, TO_PEER6, set, Retry::once(TIMEOUT)));
        let GsiEvent::MadResponse { message: ours, .. } = agents.our_event(b) else {
            panic!("the kernel did not answer");
        };
        for answer in [theirs, *ours.headers] {
            let expected = (Method::GET_RESP, MadStatus::UNSUPPORTED_METHOD_ATTRIBUTE);
            assert_eq!((answer.method(), answer.get(header::STATUS)), expected);
        }
    });
}

pub(crate) fn rxe_asks_and_we_respond(b: &mut CmBench) {
    AgentPair::with(b, |b, agents| {
        for (tid, (asked, answered)) in
            (1..).zip(LENGTHS.into_iter().zip(LENGTHS.into_iter().rev()))
        {
            let mut get = agents.message(Method::GET, asked);
            get.headers.set(header::TID, tid);
            agents.peer_sends(b, &get, TIMEOUT);
            let (from, request) = agents.we_receive(b);
            assert_eq!(
                (request.tid() as u32, &request.data),
                (tid as u32, &get.data)
            );
            let response = agents.response(request.tid(), answered);
            let sent = agents.we_send(b, from, response.clone());
            assert!(matches!(sent, GsiEvent::MadSent { .. }), "{sent}");
            let (headers, data) = agents.peer_receives(b);
            assert_eq!((headers.tid(), data), (request.tid(), response.data));
        }
    });
}

pub(crate) fn we_ask_and_rxe_responds(b: &mut CmBench) {
    AgentPair::with(b, |b, agents| {
        for (asked, answered) in LENGTHS.into_iter().zip(LENGTHS.into_iter().rev()) {
            let (get, retry) = (agents.message(Method::GET, asked), Retry::once(TIMEOUT));
            let tid = b.cm(|gsi, now| gsi.request(now, agents.ours, TO_PEER6, get.clone(), retry));
            let (headers, data) = agents.peer_receives(b);
            assert_eq!((headers.tid(), data), (tid, get.data));
            let response = agents.response(tid, answered);
            agents.peer_sends(b, &response, Duration::ZERO);
            let GsiEvent::MadResponse { message, .. } = agents.our_event(b) else {
                panic!("no response to a request of {asked:?} bytes");
            };
            assert_eq!((message.tid(), message.data), (tid, response.data));
        }
    });
}

pub(crate) fn transfers_survive_loss(b: &mut CmBench) {
    AgentPair::with(b, |b, agents| {
        let rules = ["in", "out"].map(|dir| {
            [
                format!("drop rmpp.data dir={dir} skip=30 count=2"),
                format!("drop rmpp.ack dir={dir} skip=1 count=1"),
            ]
            .map(|rule| b.rig.add_rule(&rule))
        });
        let message = agents.message(Method::SEND, Some(30_000));
        let sent = agents.we_send(b, TO_PEER6.into(), message.clone());
        assert!(matches!(sent, GsiEvent::MadSent { .. }), "{sent}");
        assert_eq!(agents.peer_receives(b).1, message.data);
        // With no timeout the kernel waits 2 s for each ACK. With one of 2 s or less, it adds the
        // clock to its deadline a second time after the first ACK, and never retries.
        agents.peer_sends(b, &message, Duration::ZERO);
        assert_eq!(agents.we_receive(b).1.data, message.data);
        assert_eq!(
            rules.map(|pair| pair.map(|rule| b.rig.hits(&rule))),
            [[2, 1]; 2]
        );
    });
}

pub(crate) fn rxe_obeys_our_rmpp_stop(b: &mut CmBench) {
    AgentPair::with(b, |b, agents| {
        let refused = b.rig.counter("rmpp_refused_limit");
        b.gsi(|gsi, _| gsi.limits_mut().rmpp_bytes = 1000);
        let mut message = agents.message(Method::SEND, Some(5000));
        // The kernel lets a transaction id be used again only once its transfer has ended.
        agents.peer_sends(b, &message, TIMEOUT);
        b.rig.wait("the STOP", |node, _| {
            let counters = node.counters();
            counters
                .iter()
                .any(|&(name, count)| name == "rmpp_refused_limit" && count > refused)
                .then_some(())
        });
        message.data.truncate(1000);
        let again = to_us(&message, Duration::ZERO, 0);
        let deadline = std::time::Instant::now() + TIMEOUT / 2;
        while let Err(error) = b.peer.mad_send(agents.theirs, again.clone()) {
            assert!(
                std::time::Instant::now() < deadline,
                "the transfer never ended: {error}"
            );
        }
        assert_eq!(agents.we_receive(b).1.data, message.data);
    });
}

pub(crate) fn rxe_aborts_a_bad_segment(b: &mut CmBench) {
    AgentPair::with(b, |b, agents| {
        b.rig.add_rule("set rmpp.data dir=out segment=5");
        let sent = agents.we_send(b, TO_PEER6.into(), agents.message(Method::SEND, Some(1000)));
        let failure = MadFailure::Refused(rmpp::Status::BAD_SEGMENT);
        assert!(
            matches!(sent, GsiEvent::MadFailed { failure: it, .. } if it == failure),
            "{sent}"
        );
    });
}
