//! The BTH opcode: its service, operation and place in a message, and so which headers follow.
//!
//! `row` decodes the RC opcodes. UC and UD use a subset of the same rows.

use std::fmt;

use crate::keywords;

keywords! {
    /// The transport service that an opcode belongs to.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    pub enum Service {
        /// Reliable connection.
        Rc = "RC",
        /// Unreliable connection.
        Uc = "UC",
        /// Unreliable datagram.
        Ud = "UD",
        /// Congestion notification.
        Cnp = "CNP",
    }
}

keywords! {
    /// What a packet asks for, or answers.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    pub enum Operation {
        /// SEND.
        Send = "SEND",
        /// RDMA WRITE.
        Write = "WRITE",
        /// The request of an RDMA READ.
        Read = "READ",
        /// The data of an RDMA READ, or the answer to a FLUSH or an ATOMIC WRITE.
        ReadResponse = "READ response",
        /// An ACK, a NAK or an RNR NAK.
        Acknowledge = "ACK",
        /// The answer to a compare-and-swap or a fetch-and-add.
        AtomicAcknowledge = "atomic ACK",
        /// Compare and swap.
        CompareSwap = "compare-swap",
        /// Fetch and add.
        FetchAdd = "fetch-add",
        /// FLUSH.
        Flush = "FLUSH",
        /// ATOMIC WRITE.
        AtomicWrite = "ATOMIC WRITE",
        /// Congestion notification.
        Cnp = "CNP",
    }
}

/// A packet's place in its message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Position {
    /// The first of several.
    First,
    /// Neither first nor last.
    Middle,
    /// The last of several.
    Last,
    /// The whole message.
    Only,
}

impl Position {
    /// The place of a packet that starts its message, ends it, does both or does neither.
    pub const fn of(starts: bool, ends: bool) -> Self {
        match (starts, ends) {
            (true, true) => Self::Only,
            (true, false) => Self::First,
            (false, true) => Self::Last,
            (false, false) => Self::Middle,
        }
    }

    /// First or Only.
    pub const fn starts(self) -> bool {
        matches!(self, Self::First | Self::Only)
    }

    /// Last or Only.
    pub const fn ends(self) -> bool {
        matches!(self, Self::Last | Self::Only)
    }
}

/// What the last packet of a message may carry beside the data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Extra {
    /// Nothing.
    None,
    /// Immediate data.
    Immediate,
    /// A key to invalidate.
    Invalidate,
}

type Row = (Operation, Position, Extra);

/// The row for the low five bits of an RC opcode.
const fn row(low: u8) -> Option<Row> {
    use Operation::*;
    use Position::*;
    let (operation, position) = match low {
        0x00 => (Send, First),
        0x01 => (Send, Middle),
        0x02 | 0x03 | 0x16 => (Send, Last),
        0x04 | 0x05 | 0x17 => (Send, Only),
        0x06 => (Write, First),
        0x07 => (Write, Middle),
        0x08 | 0x09 => (Write, Last),
        0x0a | 0x0b => (Write, Only),
        0x0c => (Read, Only),
        0x0d => (ReadResponse, First),
        0x0e => (ReadResponse, Middle),
        0x0f => (ReadResponse, Last),
        0x10 => (ReadResponse, Only),
        0x11 => (Acknowledge, Only),
        0x12 => (AtomicAcknowledge, Only),
        0x13 => (CompareSwap, Only),
        0x14 => (FetchAdd, Only),
        0x1c => (Flush, Only),
        0x1d => (AtomicWrite, Only),
        _ => return None,
    };
    let extra = match low {
        0x03 | 0x05 | 0x09 | 0x0b => Extra::Immediate,
        0x16 | 0x17 => Extra::Invalidate,
        _ => Extra::None,
    };
    Some((operation, position, extra))
}

/// An opcode that RoCEv2 defines for RC, UC or UD, or the CNP.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Opcode {
    byte: u8,
    service: Service,
    operation: Operation,
    position: Position,
    extra: Extra,
}

static BY_BYTE: [Option<Opcode>; 256] = {
    let (mut table, mut byte) = ([None; 256], 0);
    while byte < table.len() {
        table[byte] = Opcode::decode(byte as u8);
        byte += 1;
    }
    table
};

static BY_PROPERTIES: [Option<Opcode>; 1 << 10] = {
    let (mut table, mut byte) = ([None; 1 << 10], 0);
    while byte < BY_BYTE.len() {
        if let Some(it) = BY_BYTE[byte] {
            let slot =
                &mut table[properties_index(it.service, it.operation, it.position, it.extra)];
            assert!(slot.replace(it).is_none(), "two opcodes share a place");
        }
        byte += 1;
    }
    table
};

const fn properties_index(
    service: Service,
    operation: Operation,
    position: Position,
    extra: Extra,
) -> usize {
    (service as usize) << 8 | (operation as usize) << 4 | (position as usize) << 2 | extra as usize
}

impl Opcode {
    /// An RC ACK or NAK.
    pub const ACKNOWLEDGE: Self = Self::from_byte(0x11).unwrap();
    /// A UD SEND, as every MAD is.
    pub const UD_SEND: Self = Self::from_byte(0x64).unwrap();
    /// A congestion notification.
    pub const CNP: Self = Self::from_byte(0x81).unwrap();

    /// The opcode of that number, if there is one.
    #[inline]
    pub const fn from_byte(byte: u8) -> Option<Self> {
        BY_BYTE[byte as usize]
    }

    const fn decode(byte: u8) -> Option<Self> {
        let (service, row) = match byte {
            0x00..=0x1f => (Service::Rc, row(byte)),
            0x20..=0x2b => (Service::Uc, row(byte - 0x20)),
            0x64..=0x65 => (Service::Ud, row(byte - 0x60)),
            0x81 => (
                Service::Cnp,
                Some((Operation::Cnp, Position::Only, Extra::None)),
            ),
            _ => return None,
        };
        let Some((operation, position, extra)) = row else {
            return None;
        };
        Some(Self {
            byte,
            service,
            operation,
            position,
            extra,
        })
    }

    /// The opcode with those properties, if the service has one.
    #[inline]
    pub fn find(
        service: Service,
        operation: Operation,
        position: Position,
        extra: Extra,
    ) -> Option<Self> {
        BY_PROPERTIES[properties_index(service, operation, position, extra)]
    }

    /// The number.
    pub const fn byte(self) -> u8 {
        self.byte
    }

    /// The service.
    pub const fn service(self) -> Service {
        self.service
    }

    /// The operation.
    pub const fn operation(self) -> Operation {
        self.operation
    }

    /// The packet's place in its message.
    pub const fn position(self) -> Position {
        self.position
    }

    /// What the packet carries beside the data.
    pub const fn extra(self) -> Extra {
        self.extra
    }

    /// Whether a responder sends it, in answer to a request.
    pub const fn is_response(self) -> bool {
        use Operation::*;
        matches!(
            self.operation,
            ReadResponse | Acknowledge | AtomicAcknowledge
        )
    }

    /// Whether a requester sends it. A CNP is neither a request nor a response.
    pub const fn is_request(self) -> bool {
        !self.is_response() && !matches!(self.operation, Operation::Cnp)
    }

    pub(crate) const fn has_deth(self) -> bool {
        matches!(self.service, Service::Ud)
    }

    pub(crate) const fn has_feth(self) -> bool {
        matches!(self.operation, Operation::Flush)
    }

    pub(crate) const fn has_reth(self) -> bool {
        use Operation::*;
        matches!(self.operation, Write | Read | Flush | AtomicWrite) && self.position.starts()
    }

    pub(crate) const fn has_atomic_eth(self) -> bool {
        matches!(self.operation, Operation::CompareSwap | Operation::FetchAdd)
    }

    pub(crate) const fn has_aeth(self) -> bool {
        self.is_response() && !matches!(self.position, Position::Middle)
    }

    pub(crate) const fn has_atomic_ack(self) -> bool {
        matches!(self.operation, Operation::AtomicAcknowledge)
    }
}

impl fmt::Debug for Opcode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{:?}{:?}{:?}",
            self.service, self.operation, self.position
        )?;
        match self.extra {
            Extra::None => Ok(()),
            extra => write!(f, "With{extra:?}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_opcode_is_found_by_its_properties() {
        let all: Vec<_> = (0..=255).filter_map(Opcode::from_byte).collect();
        let count = |service| all.iter().filter(|it| it.service == service).count();
        assert_eq!(
            [Service::Rc, Service::Uc, Service::Ud, Service::Cnp].map(count),
            [25, 12, 2, 1]
        );
        for it in all {
            let found = Opcode::find(it.service, it.operation, it.position, it.extra);
            assert_eq!(found, Some(it));
        }
    }

    #[test]
    fn uc_has_no_read_and_ud_has_no_write() {
        let only =
            |service, operation| Opcode::find(service, operation, Position::Only, Extra::None);
        assert_eq!(only(Service::Uc, Operation::Read), None);
        assert_eq!(only(Service::Ud, Operation::Write), None);
    }
}
