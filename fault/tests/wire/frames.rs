//! The frames of one connection between a peer, which opens it, and a device.

use std::net::{IpAddr, Ipv4Addr};

use rockfall_fault::Direction;
use rockfall_wire::mad::Mad;
use rockfall_wire::mad::cm::{self, Kind, PortSpace, ServiceId, rep, req};
use rockfall_wire::{
    Aeth, Bth, CommId, Envelope, Ethernet, Guid, Headers, Opcode, Packet, Path, Psn, Qpn, Syndrome,
};

pub(crate) const PEER: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1));
pub(crate) const DEVICE: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 2));

pub(crate) const SEND_FIRST: u8 = 0x00;
pub(crate) const SEND_MIDDLE: u8 = 0x01;
pub(crate) const SEND_LAST: u8 = 0x02;
pub(crate) const SEND_ONLY: u8 = 0x04;
pub(crate) const WRITE_ONLY: u8 = 0x0a;
pub(crate) const READ: u8 = 0x0c;
pub(crate) const RESPONSE_FIRST: u8 = 0x0d;
pub(crate) const RESPONSE_MIDDLE: u8 = 0x0e;
pub(crate) const RESPONSE_LAST: u8 = 0x0f;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct DirectedFrame(pub(crate) Direction, pub(crate) Vec<u8>);

impl DirectedFrame {
    pub(crate) fn new(direction: Direction, headers: Headers, payload: &[u8]) -> Self {
        let (from, to) = match direction {
            Direction::In => (PEER, DEVICE),
            Direction::Out => (DEVICE, PEER),
        };
        let path = Path::new(from, to);
        let envelope = Envelope::new(Ethernet::local_for(&path), &path, 0xc000);
        Self(
            direction,
            Packet {
                envelope,
                headers,
                payload,
            }
            .to_vec(),
        )
    }

    pub(crate) fn of_mad(direction: Direction, mad: &Mad) -> Self {
        Self::new(direction, Headers::mad(Psn::new(0)), mad.as_bytes())
    }

    pub(crate) fn packet(&self) -> Packet<'_> {
        Packet::parse(&self.1).unwrap()
    }

    pub(crate) fn mad(&self) -> Mad {
        Mad::parse(self.packet().payload).unwrap()
    }
}

/// Builds the frames of one connection. Packets are numbered from 1, as rules number them.
#[derive(Debug, Clone, Copy)]
pub(crate) struct TestConnection {
    pub(crate) peer_qp: Qpn,
    pub(crate) device_qp: Qpn,
    pub(crate) peer_id: CommId,
    pub(crate) device_id: CommId,
    pub(crate) first_psn: Psn,
    pub(crate) port: u16,
}

/// A connection whose PSNs wrap at the third packet.
pub(crate) const CONN: TestConnection = TestConnection::new(0);
pub(crate) const PEER_GUID: Guid = Guid(0x1122_3344_5566_7788);

impl TestConnection {
    pub(crate) const fn new(n: u32) -> Self {
        Self {
            peer_qp: Qpn::new(0x1_0000 + n),
            device_qp: Qpn::new(0x2_0000 + n),
            peer_id: CommId(0xa_0000 + n),
            device_id: CommId(0xb_0000 + n),
            first_psn: Psn::new(0xff_fffe + n * 100),
            port: 7000 + n as u16,
        }
    }

    pub(crate) fn psn(self, number: u32) -> Psn {
        self.first_psn + (number - 1)
    }

    pub(crate) fn req(self) -> DirectedFrame {
        let mad = (Kind::Req.message(7))
            .with(cm::LOCAL_COMM_ID, self.peer_id)
            .with(req::SERVICE_ID, ServiceId::new(PortSpace::TCP, self.port))
            .with(req::LOCAL_CA_GUID, PEER_GUID)
            .with(req::LOCAL_QPN, self.peer_qp);
        DirectedFrame::of_mad(Direction::In, &mad)
    }

    pub(crate) fn rep(self) -> DirectedFrame {
        let mad = (self.message(Direction::Out, Kind::Rep).mad())
            .with(rep::LOCAL_QPN, self.device_qp)
            .with(rep::STARTING_PSN, self.first_psn);
        DirectedFrame::of_mad(Direction::Out, &mad)
    }

    pub(crate) fn rtu(self) -> DirectedFrame {
        self.message(Direction::In, Kind::Rtu)
    }

    pub(crate) fn message(self, direction: Direction, kind: Kind) -> DirectedFrame {
        let (local, remote) = match direction {
            Direction::In => (self.peer_id, self.device_id),
            Direction::Out => (self.device_id, self.peer_id),
        };
        let mad = kind.message(7).with(cm::LOCAL_COMM_ID, local);
        DirectedFrame::of_mad(direction, &mad.with(cm::REMOTE_COMM_ID, remote))
    }

    /// A request from the peer. The last packet of a message asks for an ACK.
    pub(crate) fn request(self, opcode: u8, number: u32, payload: &[u8]) -> DirectedFrame {
        let opcode = Opcode::from_byte(opcode).unwrap();
        let bth = Bth {
            ack_req: opcode.position().ends(),
            ..Bth::new(opcode, self.device_qp, self.psn(number))
        };
        DirectedFrame::new(Direction::In, Headers::new(bth), payload)
    }

    pub(crate) fn send(self, number: u32) -> DirectedFrame {
        self.request(SEND_ONLY, number, &[number as u8; 16])
    }

    pub(crate) fn response(self, opcode: u8, number: u32) -> DirectedFrame {
        let bth = Bth::new(
            Opcode::from_byte(opcode).unwrap(),
            self.peer_qp,
            self.psn(number),
        );
        DirectedFrame::new(Direction::Out, Headers::new(bth), &[0; 256])
    }

    pub(crate) fn ack(self, number: u32) -> DirectedFrame {
        self.answer(Syndrome::ACK, number, number)
    }

    pub(crate) fn answer(self, syndrome: Syndrome, number: u32, msn: u32) -> DirectedFrame {
        let headers = Headers::acknowledge(self.peer_qp, self.psn(number), Aeth { syndrome, msn });
        DirectedFrame::new(Direction::Out, headers, &[])
    }
}
