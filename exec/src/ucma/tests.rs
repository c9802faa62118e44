//! Cases that librdmacm's programs seldom reach: full queues, and handles that a program was never
//! given.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use memmap2::MmapMut;
use rockfall_abi::ucma::command::*;
use rockfall_abi::ucma::*;
use rockfall_abi::uverbs::cm_event::{ADDR_ERROR, CONNECT_REQUEST, REJECTED, ROUTE_RESOLVED};
use rockfall_device::cm::PortSpace;
use rockfall_device::{DeviceConfig, DeviceEvent};
use rockfall_fault::Owner;
use rockfall_wire::Batch;
use zerocopy::{FromZeros, Immutable, IntoBytes};

use super::*;
use crate::call::{Core, ReplyData, Result, VerbsCall};
use crate::pipe::{Inode, MAX_EVENTS};
use crate::process::VerbsProcess;
use crate::{Adapter, AdapterPort, JobOptions};

/// The first job of an adapter.
const OWNER: Owner = Owner(1);
const SERVICE: &str = "192.0.2.1:7471";
/// Time for one repeat of a REQ.
const REQ_REPEAT: Duration = Duration::from_secs(5);

/// One job on a device with no link. This process stands in for its programs.
struct UcmaFixture {
    core: Core,
    ucma: Ucma,
    process: Arc<VerbsProcess>,
    /// Every response is written here.
    response: MmapMut,
    readers: Vec<OwnedFd>,
}

fn address(text: &str) -> sockaddr_in6 {
    address::sockaddr(text.parse().unwrap())
}

impl UcmaFixture {
    fn new() -> Self {
        let port = AdapterPort::on_link(&["192.0.2.1/24".parse().unwrap()]);
        let mut adapter = Adapter::new(
            DeviceConfig::new(port.addresses()[0]),
            port,
            Default::default(),
        )
        .unwrap();
        adapter.admit(Instant::ZERO, JobOptions::default()).unwrap();
        Self {
            core: adapter.core,
            ucma: adapter.ucma,
            process: Arc::new(VerbsProcess::ourselves()),
            response: MmapMut::map_anon(4096).unwrap(),
            readers: Vec::new(),
        }
    }

    fn open(&mut self) -> Inode {
        let reader = self.ucma.open_channel(&mut self.core, OWNER).unwrap();
        let channel = Inode::of(&reader).unwrap();
        self.readers.push(reader);
        channel
    }

    fn response(&self) -> u64 {
        self.response.as_ptr() as u64
    }

    fn call(&mut self, file: Inode, number: u32, body: impl IntoBytes + Immutable) -> Result {
        let header = rdma_ucm_cmd_hdr {
            cmd: number,
            ..Default::default()
        };
        let (command, _) = UcmaCommand::decode(&[header.as_bytes(), body.as_bytes()].concat())?;
        let call = VerbsCall {
            owner: OWNER,
            process: self.process.clone(),
            file,
            room: self.response.len(),
            passed_fd: None,
            is_probed: false,
            imposed: None,
            reply_data: ReplyData::Nothing,
        };
        self.ucma.handle(&mut self.core, &call, command)
    }

    fn create(&mut self, channel: Inode) -> UcmaHandle {
        let create = rdma_ucm_create_id {
            uid: 1,
            response: self.response(),
            ps: PortSpace::TCP.0,
            ..Default::default()
        };
        self.call(channel, CREATE_ID, create).unwrap();
        let mut id: UcmaHandle = 0;
        (self.process.read(self.response(), id.as_mut_bytes())).unwrap();
        id
    }

    fn destroy(&mut self, channel: Inode, id: UcmaHandle) -> Result {
        let destroy = rdma_ucm_destroy_id {
            response: self.response(),
            id,
            reserved: 0,
        };
        self.call(channel, DESTROY_ID, destroy)
    }

    fn listen(&mut self, channel: Inode, backlog: u32) -> UcmaHandle {
        let id = self.create(channel);
        let bind = rdma_ucm_bind_ip {
            addr: address(SERVICE),
            id,
            ..Default::default()
        };
        self.call(channel, BIND_IP, bind).unwrap();
        (self.call(channel, LISTEN, rdma_ucm_listen { id, backlog })).unwrap();
        id
    }

    fn resolve(&mut self, channel: Inode, id: UcmaHandle, to: &str) {
        let resolve = rdma_ucm_resolve_ip {
            dst_addr: address(to),
            id,
            ..Default::default()
        };
        self.call(channel, RESOLVE_IP, resolve).unwrap();
    }

    /// Sends a REQ from a new id, and lets it arrive.
    fn connect(&mut self, channel: Inode) -> UcmaHandle {
        let id = self.create(channel);
        self.resolve(channel, id, SERVICE);
        let route = rdma_ucm_resolve_route { id, timeout_ms: 0 };
        self.call(channel, RESOLVE_ROUTE, route).unwrap();
        assert_eq!(self.events(channel).last(), Some(&ROUTE_RESOLVED));
        let mut connect = rdma_ucm_connect::default();
        (connect.id, connect.conn_param.qp_num) = (id, 100 + id);
        connect.conn_param.valid = 1;
        self.call(channel, CONNECT, connect).unwrap();
        self.advance(Duration::ZERO);
        id
    }

    fn advance(&mut self, time: Duration) {
        let core = &mut self.core;
        core.now += time;
        core.node.handle_timeout(core.now);
        while core.node.wants_transmit() {
            (core.node).poll_transmit(core.now, &mut Batch::new(8), &mut core.jobs);
            while let Some(DeviceEvent::Cm(event)) = core.node.poll_unclaimed() {
                self.ucma.handle_event(core, event);
            }
        }
    }

    /// Reads all of a channel's events, and gives their types.
    fn events(&mut self, channel: Inode) -> Vec<u32> {
        let (response, mut event) = (self.response(), rdma_ucm_event_resp::new_zeroed());
        let next = || {
            (self.call(channel, GET_EVENT, rdma_ucm_get_event { response })).ok()?;
            self.process.read(response, event.as_mut_bytes()).unwrap();
            Some(event.event)
        };
        std::iter::from_fn(next).collect()
    }
}

#[test]
fn a_request_beyond_the_backlog_is_not_rejected_and_its_repeat_is_taken() {
    let mut fixture = UcmaFixture::new();
    let (server, client) = (fixture.open(), fixture.open());
    fixture.listen(server, 2);
    for _ in 0..3 {
        fixture.connect(client);
    }
    assert_eq!(fixture.events(server), [CONNECT_REQUEST; 2]);
    fixture.advance(REQ_REPEAT);
    assert_eq!(fixture.events(server), [CONNECT_REQUEST]);
    assert_eq!(fixture.events(client), [0; 0]);
}

#[test]
fn a_full_channel_loses_events_but_no_request() {
    let mut fixture = UcmaFixture::new();
    let (server, client) = (fixture.open(), fixture.open());
    fixture.listen(server, 1);
    let id = fixture.create(server);
    for _ in 0..=MAX_EVENTS {
        fixture.resolve(server, id, "[2001:db8::2]:7471");
    }
    fixture.connect(client);
    assert!(fixture.events(server) == vec![ADDR_ERROR; 65_536]);
    fixture.advance(REQ_REPEAT);
    assert_eq!(fixture.events(server), [CONNECT_REQUEST]);
}

#[test]
fn destroying_a_listener_spares_an_id_that_reuses_its_unread_requests_handle() {
    let mut fixture = UcmaFixture::new();
    let (server, client) = (fixture.open(), fixture.open());
    let listener = fixture.listen(server, 1);
    let request = fixture.connect(client) + 1;
    fixture.destroy(server, request).unwrap();
    assert_eq!(fixture.create(client), request);
    fixture.destroy(server, listener).unwrap();
    assert_eq!(fixture.destroy(client, request), Ok(()));
}

#[test]
fn at_most_4096_requests_wait_for_a_program_to_listen_again() {
    let mut fixture = UcmaFixture::new();
    let (server, client) = (fixture.open(), fixture.open());
    let listener = fixture.listen(server, 1);
    fixture.connect(client);
    assert_eq!(fixture.events(server), [CONNECT_REQUEST]);
    fixture.destroy(server, listener).unwrap();
    for _ in 0..4096 {
        fixture.connect(client);
    }
    assert_eq!(fixture.events(client), [0; 0]);
    fixture.connect(client);
    assert_eq!(fixture.events(client), [REJECTED]);
}
