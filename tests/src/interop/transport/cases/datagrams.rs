//! UD, to one QP and to a multicast group. `a` sends, and `b` receives.

use std::net::IpAddr;

use crate::interop::transport::end::*;
use crate::interop::transport::roles::Roles;

const GRH_LEN: u32 = 40;
const MULTICAST_QPN: u32 = 0xff_ffff;

fn datagram_to(ip: IpAddr, qpn: u32) -> Datagram {
    Datagram {
        ip,
        qpn,
        qkey: QpSetup::QKEY,
        imm: None,
    }
}

/// Sends a datagram whose pattern has its length as the seed.
fn send_pattern(a: &dyn QpEnd, to: Datagram, length: u32) {
    let seed = length.into();
    a.fill_pattern(0, length, seed);
    a.send_to(to, a.sge(0, length));
    a.expect_success();
}

/// Checks the next datagram that `b` receives: its completion, its data, and the source and
/// destination addresses, which are the last bytes of the GRH.
fn expect_datagram(roles: &Roles, a: &dyn QpEnd, b: &dyn QpEnd, to: Datagram, length: u32) {
    let wc = b.expect_success();
    assert_eq!(
        (wc.byte_len, wc.imm, wc.src_qp, wc.grh),
        (GRH_LEN + length, to.imm, a.qpn(), true)
    );
    let seed = length.into();
    assert!(b.holds_pattern(GRH_LEN.into(), length, seed));
    let octets = |ip| match ip {
        IpAddr::V4(ip) => ip.octets().to_vec(),
        IpAddr::V6(ip) => ip.octets().to_vec(),
    };
    assert!(
        b.read(0, GRH_LEN)
            .ends_with(&[roles.requester.ip(), to.ip].map(octets).concat())
    );
}

pub(crate) fn ud_delivers_data_and_addresses_up_to_the_mtu(roles: &Roles) {
    let (a, b) = roles.pair(IbvQpType::Ud);
    for (length, imm) in [(1, None), (1023, Some(0x0102_0304)), (4096, None)] {
        let to = Datagram {
            imm,
            ..datagram_to(roles.responder.ip(), b.qpn())
        };
        b.post_receive(WorkId(1), 0, GRH_LEN + length);
        send_pattern(&*a, to, length);
        expect_datagram(roles, &*a, &*b, to, length);
    }
}

pub(crate) fn a_wrong_qkey_or_a_length_above_the_mtu_is_dropped(roles: &Roles) {
    let (a, b) = roles.pair(IbvQpType::Ud);
    let to = datagram_to(roles.responder.ip(), b.qpn());
    b.post_receive(WorkId(1), 0, 8192);
    send_pattern(&*a, Datagram { qkey: 5, ..to }, 10);
    send_pattern(&*a, to, 4097);
    send_pattern(&*a, to, 20);
    expect_datagram(roles, &*a, &*b, to, 20);
}

pub(crate) fn one_too_long_for_the_receive_is_dropped_and_leaves_it_posted(roles: &Roles) {
    let (a, b) = roles.pair(IbvQpType::Ud);
    let to = datagram_to(roles.responder.ip(), b.qpn());
    b.post_receive(WorkId(1), 0, GRH_LEN + 20);
    send_pattern(&*a, to, 21);
    send_pattern(&*a, to, 20);
    expect_datagram(roles, &*a, &*b, to, 20);
}

pub(crate) fn multicast_reaches_every_attached_qp(roles: &Roles) {
    // The group depends on which port sends, since that port joined one in the other run.
    let last_byte = 3 + u8::from(roles.peer_is_requester());
    let group = match roles.requester.ip() {
        IpAddr::V4(_) => IpAddr::from([239, 1, 2, last_byte]),
        IpAddr::V6(_) => IpAddr::from([0xff0e, 0, 0, 0, 0, 0, 0x102, last_byte.into()]),
    };
    let ((a, b), (_, c)) = (roles.pair(IbvQpType::Ud), roles.pair(IbvQpType::Ud));
    for member in [&b, &c] {
        member.attach_mcast(group);
        member.post_receive(WorkId(1), 0, 1024);
    }
    let to = datagram_to(group, MULTICAST_QPN);
    send_pattern(&*a, to, 100);
    for member in [&b, &c] {
        expect_datagram(roles, &*a, &**member, to, 100);
    }
}
