//! The rdma_cm and umad calls of `verbs-peer`, with both ends of each exchange in one guest.

use std::net::IpAddr;
use std::time::Duration;

use rockfall_tests::verbs_peer::*;

const CONSUMER_REJECT: i32 = 28;

pub(crate) fn check(peer: &mut VerbsPeer, address: IpAddr, ipv6: IpAddr) {
    let listener = peer.listener(RdmaPortSpace::Tcp, (address, 18_000));
    connects_and_disconnects(peer, address);
    carries_ece_and_rejects(peer, address);
    peer.cm_destroy_id(listener).unwrap();
    resolves_a_datagram_service(peer, address);
    transfers_by_rmpp(peer, ipv6);
}

fn with_private_data(text: &[u8]) -> RdmaConnParam {
    RdmaConnParam {
        private_data: text.to_vec(),
        ..RdmaConnParam::default()
    }
}

fn connects_and_disconnects(peer: &mut VerbsPeer, address: IpAddr) {
    let active = peer.resolved(RdmaPortSpace::Tcp, (address, 18_000));
    peer.cm_endpoint(active, IbvQpType::Rc, 64);
    peer.cm_connect(active, with_private_data(b"hello"))
        .unwrap();
    let request = peer.cm_event(CmEventType::ConnectRequest);
    assert!(request.param.private_data.starts_with(b"hello"));
    assert_eq!(request.local, Some((address, 18_000).into()));
    peer.cm_endpoint(request.id, IbvQpType::Rc, 64);
    peer.cm_accept(request.id, with_private_data(b"welcome"))
        .unwrap();
    let reply = peer.cm_event(CmEventType::Established);
    assert_eq!(reply.id, active);
    assert!(reply.param.private_data.starts_with(b"welcome"));
    assert_eq!(peer.cm_event(CmEventType::Established).id, request.id);
    peer.cm_disconnect(active).unwrap();
    assert_eq!(peer.cm_event(CmEventType::Disconnected).id, request.id);
    peer.cm_disconnect(request.id).unwrap();
    assert_eq!(peer.cm_event(CmEventType::Disconnected).id, active);
}

fn carries_ece_and_rejects(peer: &mut VerbsPeer, address: IpAddr) {
    let active = peer.resolved(RdmaPortSpace::Tcp, (address, 18_000));
    let ece = IbvEce {
        vendor_id: 0x15b3,
        options: 0x55,
    };
    peer.cm_set_local_ece(active, ece).unwrap();
    let param = RdmaConnParam {
        qp_num: 0x1234,
        ..RdmaConnParam::default()
    };
    peer.cm_connect(active, param).unwrap();
    let request = peer.cm_event(CmEventType::ConnectRequest);
    assert_eq!(request.param.qp_num, 0x1234);
    assert_eq!(peer.cm_get_remote_ece(request.id).unwrap(), ece);
    peer.cm_reject(request.id, b"no".to_vec()).unwrap();
    let rejected = peer.cm_event(CmEventType::Rejected);
    assert_eq!((rejected.id, rejected.status), (active, CONSUMER_REJECT));
    assert!(rejected.param.private_data.starts_with(b"no"));
}

fn resolves_a_datagram_service(peer: &mut VerbsPeer, address: IpAddr) {
    peer.listener(RdmaPortSpace::Udp, (address, 18_001));
    let active = peer.resolved(RdmaPortSpace::Udp, (address, 18_001));
    peer.cm_endpoint(active, IbvQpType::Ud, 64);
    peer.cm_connect(active, RdmaConnParam::default()).unwrap();
    let request = peer.cm_event(CmEventType::ConnectRequest);
    let service = peer.cm_endpoint(request.id, IbvQpType::Ud, 64);
    peer.cm_accept(request.id, RdmaConnParam::default())
        .unwrap();
    let found = peer.cm_event(CmEventType::Established).ud.unwrap();
    assert_eq!((found.dest, found.qp_num), (address, service.qp.qpn));
}

fn transfers_by_rmpp(peer: &mut VerbsPeer, address: IpAddr) {
    const HEADERS_LEN: usize = 40;
    let registration = |methods: &[u8]| MadRegistration {
        class: 0x30,
        oui: 0x00_1405,
        methods: methods.to_vec(),
    };
    let receiver = peer.mad_register(registration(&[3])).unwrap();
    let sender = peer.mad_register(registration(&[])).unwrap();
    let mut bytes = vec![0; HEADERS_LEN];
    bytes[..4].copy_from_slice(&[1, 0x30, 1, 3]); // base version, class, its version, Send
    bytes[24..27].copy_from_slice(&[1, 1, 1]); // RMPP version, DATA, active
    bytes[37..].copy_from_slice(&[0x00, 0x14, 0x05]); // OUI
    bytes.extend(pattern(4, 5000));
    let mad = MadSend {
        to: address,
        bytes,
        timeout: Duration::ZERO,
        retries: 3,
    };
    peer.mad_send(sender, mad).unwrap();
    let received = peer.mad(receiver);
    assert_eq!((received.status, received.from), (0, address));
    assert_eq!(received.bytes[HEADERS_LEN..], pattern(4, 5000));
    peer.mad_unregister(receiver).unwrap();
    peer.mad_unregister(sender).unwrap();
}
