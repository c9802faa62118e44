//! MADs into two CMs and their agents, in any state that calls can put them in.
//!
//! Neither CM may panic, or keep an object or a timer after its owner has destroyed all ids and
//! agents.

use std::time::Duration;

use rockfall_device::DeviceEvent;
use rockfall_device::cm::{
    self, AgentId, Answer, CmTimeout, CommId, ConnParam, Connect, GsiLimits, Message, PortSpace,
    Registration, RejectReason, Resolve, Retry, ServiceId,
};
use rockfall_wire::Qpn;
use rockfall_wire::mad::{Class, Method};

use crate::FuzzTarget;
use crate::pair::{NodePair, op, rule_step};
use crate::script::{self, Step};

/// This module's fuzz target.
pub const TARGET: FuzzTarget = FuzzTarget {
    name: "mads",
    body: |input| run(input).assert_nothing_is_left(),
    seeds,
    dictionary_files: &[],
};

/// A class without RMPP, the subnet administration class, and a vendor class.
const CLASSES: [Class; 3] = [Class(0x09), Class(0x03), Class(0x30)];
const METHODS: [Method; 4] = [Method::GET, Method::SET, Method::SEND, Method::TRAP];

/// The kinds of call. The next bytes choose the end, and then an agent or an id (counted back from
/// the latest). Further arguments are in brackets.
mod call {
    /// (Its QP, whether the RTU waits for a call, how many retries, private data.)
    pub(super) const CONNECT: u8 = 0;
    /// (Its QP, private data.)
    pub(super) const ACCEPT: u8 = 1;
    pub(super) const REJECT: u8 = 2;
    pub(super) const MRA: u8 = 3;
    pub(super) const ESTABLISH: u8 = 4;
    pub(super) const DISCONNECT: u8 = 5;
    pub(super) const DESTROY: u8 = 6;
    pub(super) const RESOLVE: u8 = 7;
    pub(super) const ANSWER: u8 = 8;
    /// (Which method, a word for the length.)
    pub(super) const SEND: u8 = 9;
    /// Responds to the latest request (a word for the length).
    pub(super) const RESPOND: u8 = 10;
    pub(super) const UNREGISTER: u8 = 11;
    pub(super) const COUNT: u8 = 12;
}

fn services() -> [ServiceId; 2] {
    [PortSpace::TCP, PortSpace::UDP].map(|space| ServiceId::new(space, 1))
}

fn registration(class: Class) -> Registration {
    Registration {
        class,
        class_version: 1,
        oui: 0x1405,
        methods: METHODS.to_vec(),
    }
}

/// The ids, agents and requests that the owner of one QP 1 knows.
struct MadEnd {
    agents: [AgentId; 3],
    ids: Vec<CommId>,
    request: Option<(AgentId, cm::Address, Message)>,
}

struct MadSession {
    pair: NodePair,
    ends: [MadEnd; 2],
    /// How many disconnects, REJs, SIDR replies and MAD responses were reported.
    successes: usize,
}

impl MadSession {
    fn new(first: &mut Step) -> Self {
        // The limits are low, so that a short input can reach them.
        let limits = GsiLimits {
            connections: 8,
            handshakes: 4,
            transactions: 4,
            rmpp_transfers: 2,
            rmpp_bytes: 32 << 10,
            queued_mads: 32,
            ..GsiLimits::default()
        };
        let mut pair = NodePair::new(first, limits);
        let ends = [0, 1].map(|end| {
            let gsi = pair.device(end).gsi();
            for service in services() {
                gsi.listen(service).unwrap();
            }
            MadEnd {
                agents: CLASSES.map(|class| gsi.register(&registration(class)).unwrap()),
                ids: Vec::new(),
                request: None,
            }
        });
        Self {
            pair,
            ends,
            successes: 0,
        }
    }

    /// Makes a call in whatever state the end is in. `None` if it is refused, which is no bug.
    fn call(&mut self, call: u8, step: &mut Step) -> Option<()> {
        let (at, which, now) = (step.index(2), step.index(6), self.pair.now);
        let (end, peer) = (&mut self.ends[at], self.pair.address(1 - at));
        let path = self.pair.device(at).path_to(peer).unwrap();
        let gsi = self.pair.device(at).gsi();
        let (id, class) = (end.ids.iter().nth_back(which).copied(), which % 3);
        let retry = Retry {
            timeout: Duration::from_secs(1),
            retries: 2,
        };
        let qpn = |step: &mut Step| Qpn::new(17 + u32::from(step.byte()));
        match call % call::COUNT {
            call::CONNECT => {
                let mut request = Connect::new(path, services()[0], qpn(step));
                (request.manual_rtu, request.timing.retries) = (step.flag(), step.byte());
                request.param.private_data = step.rest().to_vec();
                end.ids.push(gsi.connect(now, &request).ok()?);
            }
            call::ACCEPT => {
                let mut param = ConnParam::new(qpn(step));
                param.private_data = step.rest().to_vec();
                gsi.accept(now, id?, &param).ok()?;
            }
            call::REJECT => (gsi.reject(now, id?, RejectReason::CONSUMER, step.rest())).ok()?,
            call::MRA => gsi.mra(id?, CmTimeout::from_code(step.byte())).ok()?,
            call::ESTABLISH => gsi.establish(id?).ok()?,
            call::DISCONNECT => gsi.disconnect(now, id?).ok()?,
            call::DESTROY => gsi.destroy(now, id?),
            call::RESOLVE => {
                let request = Resolve::new(path, services()[1]);
                end.ids.push(gsi.resolve(now, &request).ok()?);
            }
            call::ANSWER => gsi.answer(id?, &Answer::new(qpn(step))).ok()?,
            call::SEND => {
                let (method, data) = (step.pick(&METHODS), vec![1; step.word().into()]);
                let message = registration(CLASSES[class]).message(method, 1, data);
                match method {
                    Method::SEND => gsi
                        .send(now, end.agents[class], path, message, retry)
                        .ok()?,
                    _ => gsi
                        .request(now, end.agents[class], path, message, retry)
                        .ok()?,
                };
            }
            call::RESPOND => {
                let (agent, from, request) = end.request.as_ref()?;
                let response = request.response(vec![2; step.word().into()]);
                gsi.send(now, *agent, *from, response, retry).ok()?;
            }
            _ => gsi.unregister(end.agents[class]),
        }
        Some(())
    }

    fn take_events(&mut self) {
        for (node, end) in self.pair.nodes.iter_mut().zip(&mut self.ends) {
            while let Some(event) = node.poll_unclaimed() {
                let DeviceEvent::Cm(event) = event else {
                    continue;
                };
                drop(event.to_string());
                match event {
                    cm::GsiEvent::Request(_) | cm::GsiEvent::Lookup(_) => {
                        end.ids.extend(event.id())
                    }
                    cm::GsiEvent::MadRequest {
                        agent,
                        from,
                        message,
                    } => end.request = Some((agent, from, message)),
                    cm::GsiEvent::Disconnected { .. }
                    | cm::GsiEvent::Rejected { .. }
                    | cm::GsiEvent::Resolved { .. }
                    | cm::GsiEvent::MadResponse { .. } => self.successes += 1,
                    _ => {}
                }
            }
        }
    }

    fn assert_nothing_is_left(mut self) {
        let now = self.pair.now;
        self.pair.nodes[0].faults_mut().clear(now);
        self.pair.wait(Duration::ZERO);
        self.take_events();
        for (node, end) in self.pair.nodes.iter_mut().zip(self.ends) {
            drop(node.outstanding());
            let gsi = node.device_mut().gsi();
            services().into_iter().for_each(|it| gsi.stop_listening(it));
            end.agents.into_iter().for_each(|it| gsi.unregister(it));
            end.ids.into_iter().for_each(|id| gsi.destroy(now, id));
        }
        for _ in 0..100 {
            if let Some(due) = self.pair.next_deadline() {
                self.pair.wait(due - self.pair.now);
                self.pair.deliver_frames(32);
            }
        }
        for node in &self.pair.nodes {
            assert_eq!(node.device().live_objects(), 0, "{:?}", node.outstanding());
        }
    }
}

fn run(input: &[u8]) -> MadSession {
    let mut steps = script::steps(input);
    let mut session = MadSession::new(&mut steps.next().unwrap());
    for mut step in steps {
        if let Some(call) = session.pair.perform(&mut step) {
            session.call(call, &mut step);
        }
        session.take_events();
    }
    session
}

fn seeds() -> Vec<Vec<u8>> {
    use call::*;
    let exchanges: [&[&[u8]]; 8] = [
        &[&[CONNECT, 1, 0, 0, 0, 3], &[ACCEPT, 0], &[DISCONNECT, 1]],
        &[
            &[CONNECT, 0, 0, 0, 1, 3],
            &[MRA, 1, 0, 22],
            &[ACCEPT, 1],
            &[ESTABLISH, 0],
            &[DESTROY, 1],
        ],
        &[&[CONNECT, 1, 0, 0, 0, 3], &[REJECT, 0]],
        &[&[RESOLVE, 1], &[ANSWER, 0]],
        &[&[SEND, 1, 0, 0, 0, 8], &[RESPOND, 0, 0, 0, 8]],
        &[&[SEND, 1, 1, 0, 0, 8], &[RESPOND, 0, 0, 2, 0]],
        &[&[SEND, 1, 2, 1, 2, 0], &[RESPOND, 0, 0, 2, 0]],
        &[
            &[SEND, 0, 2, 1, 1, 0],
            &[RESPOND, 1, 0, 0, 8],
            &[UNREGISTER, 1, 2],
        ],
    ];
    let rules = crate::rules::examples().filter(|rule| rule.contains(" cm"));
    let rules: Vec<_> = rules.map(rule_step).collect();
    let mut seeds = Vec::new();
    for (index, exchange) in exchanges.into_iter().enumerate() {
        let first = vec![index as u8];
        let (mut intact, mut damaged) = (vec![first.clone()], vec![first.clone()]);
        let mut forged = vec![first];
        for call in exchange {
            let call = [&[op::CALL + call[0]], &call[1..]].concat();
            let before = run(&script::join(&intact)).pair.delivered_as_steps().len();
            intact.extend([call.clone(), vec![op::DELIVER, 40]]);
            let after = run(&script::join(&intact)).pair.delivered_as_steps();
            forged.extend([std::slice::from_ref(&call), &after[before..]].concat());
            damaged.extend([call, vec![op::DAMAGE, 0, 0, 90, 0], vec![op::DELIVER, 40]]);
            damaged.extend([vec![op::REPEAT], vec![op::WAIT, 31]]);
        }
        assert!(
            run(&script::join(&intact)).successes > 0,
            "exchange {index}"
        );
        for rule in rules.iter().filter(|_| index == 0) {
            let steps = [&damaged[..1], std::slice::from_ref(rule), &damaged[1..]];
            seeds.push(script::join(&steps.concat()));
        }
        seeds.extend([intact, damaged, forged].map(|steps| script::join(&steps)));
    }
    seeds
}
