//! Frames into connected devices that have work of every kind under way.
//!
//! Besides not panicking, a device must never touch memory that the peer was not given.

use std::net::SocketAddr;

use rockfall_apps as apps;
use rockfall_device::cm::{self, CommId, ConnParam};
use rockfall_device::verbs::{
    Access, Bind, Cq, Destination, FlushScope, Memory, MemoryFault, Mr, Mw, MwType, QpAttr, QpInit,
    QpState, QpType, Remote, SendFlags, SendWr, Srq, SrqAttr, Transport, WcStatus, WrOperation,
};
use rockfall_device::{Device, DeviceEvent};
use rockfall_wire::{Psn, Qkey, Qpn};

use crate::FuzzTarget;
use crate::pair::{NodePair, op, rule_step};
use crate::script::{self, Step};

/// This module's fuzz target.
pub const TARGET: FuzzTarget = FuzzTarget {
    name: "frames",
    body: |input| drop(run(input)),
    seeds,
    dictionary_files: &[],
};

const PORT: u16 = 1;
const QKEY: Qkey = Qkey(0x1111_1111);
const REGION_BYTES: u16 = 8192;
/// Close to the wrap, so that PSNs wrap early and a forged PSN of 0 is near the expected one.
const FIRST_PSN: u32 = 0xff_fffe;
/// Each end's QPs. The second has an SRQ.
const QP_TYPES: [QpType; 4] = [QpType::Rc, QpType::Rc, QpType::Uc, QpType::Ud];
const UD_QP_INDEX: usize = 3;
const OPERATION_COUNT: u8 = 12;

/// The kinds of call. The next bytes choose the end and the QP. Further arguments are in brackets.
mod call {
    /// A send (which operation, words for the length and the offset, the flags).
    pub(super) const POST: u8 = 0;
    /// A receive (a word for the length).
    pub(super) const RECEIVE: u8 = 1;
    /// A change of state (to which).
    pub(super) const MODIFY: u8 = 2;
    pub(super) const DISCONNECT: u8 = 3;
    /// An rping client, and its server at the other end (a word for the size).
    pub(super) const RPING: u8 = 4;
    pub(super) const COUNT: u8 = 5;
}

/// Registered memory that no request or access right covers. Any access is a bug.
struct Forbidden;

impl Memory for Forbidden {
    fn size(&self) -> u64 {
        REGION_BYTES.into()
    }

    fn read(&self, _: u64, _: &mut [u8]) -> Result<(), MemoryFault> {
        panic!("forbidden memory was read");
    }

    fn write(&mut self, _: u64, _: &[u8]) -> Result<(), MemoryFault> {
        panic!("forbidden memory was written");
    }
}

struct VerbsEnd {
    cq: Cq,
    srq: Srq,
    region: Mr,
    window: Mw,
    qps: [Qpn; 4],
    ids: Vec<CommId>,
}

impl VerbsEnd {
    fn new(verbs: &mut Transport) -> Self {
        let (pd, other_pd) = (verbs.alloc_pd().unwrap(), verbs.alloc_pd().unwrap());
        let all = Access::all() - Access::FLUSH_PERSISTENT - Access::ZERO_BASED;
        let region = verbs.reg_mr(pd, vec![7; REGION_BYTES.into()], all).unwrap();
        verbs.reg_mr(pd, Forbidden, Access::LOCAL_WRITE).unwrap();
        verbs.reg_mr(other_pd, Forbidden, all).unwrap();
        let cq = verbs.create_cq(64).unwrap();
        let srq = verbs.create_srq(pd, SrqAttr::new(16, 2)).unwrap();
        let qps = std::array::from_fn(|index| {
            let mut init = QpInit::new(QP_TYPES[index], pd, cq);
            init.srq = (index == 1).then_some(srq);
            let qpn = verbs.create_qp(init).unwrap();
            match index {
                UD_QP_INDEX => verbs.activate_ud_qp(qpn, QKEY).unwrap(),
                _ => verbs.modify_qp(qpn, &QpAttr::init(all)).unwrap(),
            }
            qpn
        });
        Self {
            cq,
            srq,
            region,
            window: verbs.alloc_mw(pd, MwType::Two).unwrap(),
            qps,
            ids: Vec::new(),
        }
    }

    fn post(&self, device: &mut Device, qp: usize, peer: Destination, step: &mut Step) {
        let (kind, length, offset) = (step.byte(), step.word(), step.word());
        // Both ends made the same objects, so they have the same keys.
        let (region, window_key) = (self.region, self.window.rkey(1));
        let remote = Remote {
            addr: region.addr() + u64::from(offset),
            rkey: [region.rkey(), window_key][usize::from(kind / OPERATION_COUNT % 2)],
        };
        let operation = match kind % OPERATION_COUNT {
            0 => WrOperation::Send,
            1 => WrOperation::SendWithImm(1),
            2 => WrOperation::Write(remote),
            3 => WrOperation::WriteWithImm(remote, 1),
            4 => WrOperation::Read(remote),
            5 => WrOperation::FetchAdd { remote, add: 1 },
            6 => WrOperation::CompareSwap {
                remote,
                compare: 0,
                swap: 1,
            },
            7 => WrOperation::AtomicWrite(remote, [1; 8]),
            8 => WrOperation::Flush {
                remote,
                scope: FlushScope::Range(length.into()),
                placement: Access::FLUSH_GLOBAL,
            },
            9 => WrOperation::BindMw(Bind {
                mw: self.window,
                tag: 1,
                lkey: region.lkey(),
                addr: remote.addr,
                length: length.into(),
                access: Access::REMOTE_READ | Access::REMOTE_WRITE | Access::REMOTE_ATOMIC,
            }),
            10 => WrOperation::LocalInvalidate(window_key),
            _ => WrOperation::SendWithInvalidate(window_key),
        };
        let data = [region.sge(0, length.into())];
        let has_data = !(7..=10).contains(&(kind % OPERATION_COUNT)); // AtomicWrite..Invalidate
        let mut request = SendWr::new(0, operation, &data[..has_data.into()]);
        request.flags ^= SendFlags::from_bits_truncate(step.byte().into());
        request.destination = (qp == UD_QP_INDEX).then_some(peer);
        let _ = device.verbs().post_send(self.qps[qp], &request);
    }
}

struct FrameSession {
    pair: NodePair,
    ends: [VerbsEnd; 2],
    successes: usize,
}

impl FrameSession {
    fn connect(first: &mut Step) -> Self {
        let mut pair = NodePair::new(first, cm::GsiLimits::default());
        let mut ends = [0, 1].map(|end| VerbsEnd::new(pair.device(end).verbs()));
        pair.device(0).listen(PORT).unwrap();
        let (listener, now) = (SocketAddr::new(pair.address(0), PORT), pair.now);
        for &qpn in &ends[1].qps[..UD_QP_INDEX] {
            let mut request = pair.device(1).request_to(listener, qpn).unwrap();
            request.param.starting_psn = Some(Psn::new(FIRST_PSN));
            (ends[1].ids).push(pair.device(1).connect(now, &request).unwrap());
        }
        pair.deliver_frames(16);
        while let Some(DeviceEvent::Cm(cm::GsiEvent::Request(request))) =
            pair.nodes[0].poll_unclaimed()
        {
            let mut param = ConnParam::new(request.peer.qpn);
            param.starting_psn = Some(Psn::new(FIRST_PSN));
            pair.device(0).accept(now, request.id, &param).unwrap();
            ends[0].ids.push(request.id);
        }
        pair.deliver_frames(16);
        Self {
            pair,
            ends,
            successes: 0,
        }
    }

    fn call(&mut self, call: u8, step: &mut Step) {
        let (at, qp, now) = (step.index(2), step.index(QP_TYPES.len()), self.pair.now);
        let (end, peer) = (&self.ends[at], self.pair.address(1 - at));
        let device = self.pair.device(at);
        match call % call::COUNT {
            call::POST => {
                let peer = Destination {
                    path: device.path_to(peer).unwrap(),
                    qpn: end.qps[UD_QP_INDEX],
                    qkey: QKEY,
                };
                end.post(device, qp, peer, step);
            }
            call::RECEIVE => {
                let halves = [end.region.sge(0, u32::from(step.word() / 2)); 2];
                let _ = match qp {
                    1 => device.verbs().post_srq_recv(end.srq, 0, &halves),
                    _ => device.verbs().post_recv(end.qps[qp], 0, &halves),
                };
            }
            call::MODIFY => {
                let state =
                    step.pick(&[QpState::Sqd, QpState::Rts, QpState::Error, QpState::Reset]);
                let _ = device.verbs().modify_qp(end.qps[qp], &state.into());
            }
            call::DISCONNECT => drop(device.disconnect(now, end.ids[qp % UD_QP_INDEX])),
            _ => {
                let options = [("size", step.word() % 4096), ("count", 2)];
                let options = options.map(|(key, value)| (key.to_owned(), value.to_string()));
                let server = apps::service("rping", None, &[]).unwrap();
                let _ = self.pair.nodes[1 - at].start(now, server);
                if let Ok(client) = apps::client("rping", None, &options, peer) {
                    let _ = self.pair.nodes[at].start(now, client);
                }
            }
        }
    }
}

fn run(input: &[u8]) -> FrameSession {
    let mut steps = script::steps(input);
    let mut session = FrameSession::connect(&mut steps.next().unwrap());
    for mut step in steps {
        if let Some(call) = session.pair.perform(&mut step) {
            session.call(call, &mut step);
        }
        for (node, end) in session.pair.nodes.iter_mut().zip(&session.ends) {
            while let Ok(Some(completion)) = node.device_mut().verbs().poll_cq(end.cq) {
                session.successes += usize::from(completion.status == WcStatus::Success);
            }
        }
    }
    session
}

/// The steps that post a receive at one end and a request at the other. The request is known to
/// succeed.
fn steps_for_work(from: u8, qp: u8, operation: u8) -> Vec<Vec<u8>> {
    let length: u16 = match (usize::from(qp), operation) {
        (UD_QP_INDEX, _) => 100,
        (_, 5..=7) => 8,
        _ => 2100,
    };
    let [high, low] = length.to_be_bytes();
    vec![
        vec![op::CALL + call::RECEIVE, 1 - from, qp, 16, 0],
        vec![
            op::CALL + call::POST,
            from,
            qp,
            operation,
            high,
            low,
            0,
            0,
            0,
        ],
    ]
}

/// An input that adds the rules, and then makes traffic of most kinds in both directions, with time
/// for retransmissions.
pub(crate) fn traffic_under_rules<'a>(rules: impl Iterator<Item = &'a str>) -> Vec<u8> {
    let drain = [vec![op::DELIVER, 60], vec![op::WAIT, 30]];
    let mut steps = vec![vec![]];
    steps.extend(rules.map(rule_step));
    for (from, qp, operation) in [
        (1, 0, 0),
        (1, 0, 2),
        (1, 0, 4),
        (0, 1, 5),
        (1, 2, 0),
        (1, UD_QP_INDEX as u8, 0),
    ] {
        steps.extend(steps_for_work(from, qp, operation));
    }
    steps.extend(drain.clone());
    steps.push(vec![op::CALL + call::RPING, 1, 0, 0, 64]);
    steps.push(vec![op::CALL + call::DISCONNECT, 1, 2]);
    steps.extend([&drain[..], &[vec![op::RELEASE_OR_REMOVE]], &drain].concat());
    script::join(&steps)
}

fn seeds() -> Vec<Vec<u8>> {
    let kinds = (0..10).map(|operation| (0, operation));
    let kinds = kinds.chain([(1, 0), (2, 0), (2, 3), (UD_QP_INDEX as u8, 1)]);
    let mut seeds = Vec::new();
    for (qp, operation) in kinds {
        let opening = [
            vec![vec![operation, qp, qp]],
            steps_for_work(1, qp, operation),
        ]
        .concat();
        let with = |steps: &[Vec<u8>]| script::join(&[&opening, steps].concat());
        let undamaged = with(&[vec![op::DELIVER, 20]]);
        let ran = run(&undamaged);
        assert!(ran.successes > 0, "operation {operation} on QP {qp}");
        let handshakes = run(&with(&[])).pair.delivered_as_steps().len();
        seeds.push(with(&ran.pair.delivered_as_steps()[handshakes..]));
        seeds.push(with(&[
            vec![op::DAMAGE, 0, 0, 42, 0],
            vec![op::DELIVER, 20],
        ]));
        seeds.push(with(&[
            vec![op::LOSE],
            vec![op::WAIT, 30],
            vec![op::DELIVER, 20],
        ]));
        seeds.push(undamaged);
    }
    for is_ipv6 in [0, 1] {
        let handshakes = run(&[is_ipv6]).pair.delivered_as_steps();
        seeds.push(script::join(&[&[vec![is_ipv6]], &handshakes[..3]].concat()));
    }
    seeds.push(script::join(&[vec![], vec![op::CALL + call::MODIFY]]));
    seeds.extend(crate::rules::examples().map(|rule| traffic_under_rules([rule].into_iter())));
    seeds
}
