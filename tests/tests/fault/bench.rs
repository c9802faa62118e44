//! rxe and a rockfall device, which accept each other's connections.

use std::collections::BTreeMap;
use std::time::Instant;

use rockfall_apps as apps;
use rockfall_device::{AppId, AppOutcome, Node};
use rockfall_fault::RuleName;
use rockfall_tests::guest::{Process, TIMEOUT};
use rockfall_tests::rig::{OUR_IP, PEER_IP, Rig};
use rockfall_tests::verbs_peer::*;

pub(crate) type Case = fn(&mut FaultBench);

pub(crate) const PORT: u16 = 7471;
pub(crate) const SEND: SendOp = SendOp::Send { imm: None };
/// 67 ms, for cases that are about retransmission.
pub(crate) const SHORT_ACK_TIMEOUT: u8 = 14;
/// 69 s, for cases in which rxe must retransmit only after a NAK.
pub(crate) const LONG_ACK_TIMEOUT: u8 = 24;
/// The retry count that rxe treats as no limit.
pub(crate) const RETRY_FOR_EVER: u8 = 7;

pub(crate) struct FaultBench {
    pub(crate) peer: VerbsPeer,
    /// rxe's counters when the case began.
    counters_at_start: BTreeMap<String, u64>,
    listener: Process,
    listener_lines: Vec<String>,
    service: AppId,
    pub(crate) rig: Rig,
}

/// rxe's end of a connection to the device.
#[derive(Clone, Copy)]
pub(crate) struct RxeConnection {
    pub(crate) end: PeerEndpoint,
    /// The device's memory.
    pub(crate) remote: RemoteBuffer,
}

/// A client's options, from `key=value` words.
pub(crate) fn client_options(words: &str) -> Vec<(String, String)> {
    let pairs = words.split(' ').filter_map(|pair| pair.split_once('='));
    pairs
        .map(|(key, value)| (key.into(), value.into()))
        .collect()
}

impl FaultBench {
    pub(crate) fn boot(kernel: &str) -> Self {
        let rig = Rig::boot(kernel);
        let service = apps::service("accept", Some(PORT), &[]).unwrap();
        let service = (rig.driver.call(|node, now| node.start(now, service))).unwrap();
        let listener = rig.guest.spawn(["rockfall", "guest", "accept"]).unwrap();
        assert!(
            listener
                .read_line(TIMEOUT)
                .unwrap()
                .starts_with("listening")
        );
        Self {
            peer: VerbsPeer::start(&rig.guest),
            counters_at_start: BTreeMap::new(),
            listener,
            listener_lines: Vec::new(),
            service,
            rig,
        }
    }

    /// Runs a case, removes its rules, and asserts that each of them fired.
    pub(crate) fn run(&mut self, name: &str, case: Case) {
        println!("{name}");
        self.counters_at_start = self.peer.counters().unwrap();
        let start = Instant::now();
        case(self);
        self.rig.clear_rules();
        let unfired = |node: &mut Node, _| node.faults().never_fired().count();
        assert_eq!(self.rig.driver.call(unfired), 0, "a rule never fired");
        println!("    {:.2?}", start.elapsed());
    }

    /// How much one of rxe's counters has grown in this case.
    pub(crate) fn counter_growth(&mut self, name: &str) -> u64 {
        self.peer.counter(name) - self.counters_at_start[name]
    }

    /// Makes rxe send a REQ for a new RC QP. `ack_timeout` is the five-bit code.
    pub(crate) fn send_req(
        &mut self,
        port: u16,
        ack_timeout: u8,
        retry_count: u8,
    ) -> (CmId, PeerEndpoint) {
        let id = self.peer.resolved(RdmaPortSpace::Tcp, (OUR_IP, port));
        (self.peer.cm_set_ack_timeout(id, ack_timeout)).unwrap();
        let end = self.peer.cm_endpoint(id, IbvQpType::Rc, 1 << 17);
        let param = RdmaConnParam {
            retry_count,
            ..RdmaConnParam::default()
        };
        self.peer.cm_connect(id, param).unwrap();
        (id, end)
    }

    pub(crate) fn connect_with(&mut self, ack_timeout: u8, retry_count: u8) -> RxeConnection {
        let (_, end) = self.send_req(PORT, ack_timeout, retry_count);
        let reply_data = self
            .peer
            .cm_event(CmEventType::Established)
            .param
            .private_data;
        let remote = RemoteBuffer {
            addr: u64::from_be_bytes(reply_data[..8].try_into().unwrap()),
            rkey: u32::from_be_bytes(reply_data[8..12].try_into().unwrap()),
        };
        RxeConnection { end, remote }
    }

    /// A connection on which rxe retries for ever.
    pub(crate) fn connect(&mut self, ack_timeout: u8) -> RxeConnection {
        self.connect_with(ack_timeout, RETRY_FOR_EVER)
    }

    pub(crate) fn post(
        &mut self,
        RxeConnection { end, .. }: RxeConnection,
        op: SendOp,
        length: u32,
    ) {
        let request = IbvSendWr::new(0, op, &[end.mr.sge(0, length)]);
        self.peer.post_send(end.qp, request).unwrap();
    }

    /// Waits for rxe's next completion, which must have this status.
    #[track_caller]
    pub(crate) fn expect_completion(&mut self, on: RxeConnection, status: IbvWcStatus) {
        assert_eq!(self.peer.completion(on.end.cq).status, status);
    }

    /// Posts a request on rxe, which must complete with this status.
    #[track_caller]
    pub(crate) fn post_and_expect(
        &mut self,
        on: RxeConnection,
        op: SendOp,
        length: u32,
        status: IbvWcStatus,
    ) {
        self.post(on, op, length);
        self.expect_completion(on, status);
    }

    #[track_caller]
    pub(crate) fn add_rule(&self, rule: &str) -> RuleName {
        self.rig.add_rule(rule)
    }

    /// Makes rxe write a pattern to the device, and read it back.
    #[track_caller]
    pub(crate) fn write_and_read(&mut self, on: RxeConnection, length: u32) {
        let RxeConnection { end, remote } = on;
        let seed = end.qp.qpn.into();
        self.peer.fill_mr(end.mr, 0, length as usize, seed).unwrap();
        let write = SendOp::Write { remote, imm: None };
        self.post_and_expect(on, write, length, IbvWcStatus::Success);
        self.peer
            .fill_mr(end.mr, 0, length as usize, !seed)
            .unwrap();
        self.post_and_expect(on, SendOp::Read { remote }, length, IbvWcStatus::Success);
        assert!(self.peer.holds_pattern(end.mr, 0, length as usize, seed));
    }

    /// Runs the device's `traffic` client against rxe, with these `key=value` settings.
    pub(crate) fn run_traffic_client(&mut self, settings: &str) -> AppOutcome {
        let client = apps::client("traffic", None, &client_options(settings), PEER_IP).unwrap();
        let app = (self.rig.driver.call(|node, now| node.start(now, client))).unwrap();
        self.listener_lines.clear();
        let ends = |line: &String| line.contains("DISCONNECTED") || line.contains("REJECTED");
        while !self.listener_lines.last().is_some_and(ends) {
            self.listener_lines
                .push(self.listener.read_line(TIMEOUT).unwrap());
        }
        self.rig.wait("the client to end", |node, _| {
            Some(node.status(app).outcome).filter(|outcome| *outcome != AppOutcome::Running)
        })
    }

    /// Counts the lines that begin with `start` in the output of rxe's listener for the last
    /// [`run_traffic_client`](Self::run_traffic_client).
    pub(crate) fn count_listener_lines(&self, start: &str) -> usize {
        self.listener_lines
            .iter()
            .filter(|line| line.starts_with(start))
            .count()
    }

    /// A named count of the device's `accept` service, since the boot.
    pub(crate) fn service_count(&self, name: &str) -> u64 {
        let counts = self
            .rig
            .driver
            .call(|node, _| node.status(self.service).counts);
        counts.iter().find(|(it, _)| *it == name).unwrap().1
    }
}
