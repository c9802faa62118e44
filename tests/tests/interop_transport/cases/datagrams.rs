//! UD, to one QP and to a group.

use std::net::IpAddr;

use crate::end::*;
use crate::roles::Roles;

const GRH: u32 = 40;

fn to(ip: IpAddr, qpn: u32) -> Datagram {
    Datagram {
        ip,
        qpn,
        qkey: QpSetup::QKEY,
        imm: None,
    }
}

fn send(a: &dyn QpEnd, to: Datagram, length: u32) {
    a.fill(0, length, length.into());
    a.send_to(to, a.sge(0, length));
    a.succeeds();
}

/// Checks the next datagram that `b` has, with the addresses that end its GRH.
fn expect(roles: &Roles, a: &dyn QpEnd, b: &dyn QpEnd, to: Datagram, length: u32) {
    let wc = b.succeeds();
    assert_eq!(
        (wc.byte_len, wc.imm, wc.src_qp, wc.grh),
        (GRH + length, to.imm, a.qpn(), true)
    );
    assert!(b.holds(GRH.into(), length, length.into()));
    let octets = |ip| match ip {
        IpAddr::V4(ip) => ip.octets().to_vec(),
        IpAddr::V6(ip) => ip.octets().to_vec(),
    };
    assert!(
        b.read(0, GRH)
            .ends_with(&[roles.requester.ip(), to.ip].map(octets).concat())
    );
}

pub(crate) fn ud(roles: &Roles) {
    let (a, b) = roles.pair(IbvQpType::Ud);
    for (length, imm) in [(1, None), (1023, Some(0x0102_0304)), (4096, None)] {
        let to = Datagram {
            imm,
            ..to(roles.responder.ip(), b.qpn())
        };
        b.receive(1, 0, GRH + length);
        send(&*a, to, length);
        expect(roles, &*a, &*b, to, length);
    }
}

pub(crate) fn wrong_qkey_or_above_the_mtu(roles: &Roles) {
    let (a, b) = roles.pair(IbvQpType::Ud);
    let to = to(roles.responder.ip(), b.qpn());
    b.receive(1, 0, 8192);
    send(&*a, Datagram { qkey: 5, ..to }, 10);
    send(&*a, to, 4097);
    send(&*a, to, 20);
    expect(roles, &*a, &*b, to, 20);
}

pub(crate) fn short_receive(roles: &Roles) {
    let (a, b) = roles.pair(IbvQpType::Ud);
    let to = to(roles.responder.ip(), b.qpn());
    b.receive(1, 0, GRH + 20);
    send(&*a, to, 21);
    send(&*a, to, 20);
    expect(roles, &*a, &*b, to, 20);
}

pub(crate) fn multicast(roles: &Roles) {
    // A group for each role, so that a sender is not also a member.
    let id = 3 + u8::from(roles.rxe_requests());
    let group = match roles.requester.ip() {
        IpAddr::V4(_) => IpAddr::from([239, 1, 2, id]),
        IpAddr::V6(_) => IpAddr::from([0xff0e, 0, 0, 0, 0, 0, 0x102, id.into()]),
    };
    let ((a, b), (_, c)) = (roles.pair(IbvQpType::Ud), roles.pair(IbvQpType::Ud));
    for member in [&b, &c] {
        member.attach(group);
        member.receive(1, 0, 1024);
    }
    let to = to(group, 0xff_ffff);
    send(&*a, to, 100);
    for member in [&b, &c] {
        expect(roles, &*a, &**member, to, 100);
    }
}
