//! The header and MAD fields that have names: `set` writes them, and a scenario's checks read them.

use std::fmt;

use rockfall_wire::mad::cm::{self, dreq, lap, mra, rej, rep, req, sidr_rep, sidr_req};
use rockfall_wire::mad::{self, MAD_LEN, rmpp};
use rockfall_wire::{Envelope, Headers, Mtu, Psn, Qkey, Qpn, Rkey, Syndrome};

use crate::TrackedFrame;
use crate::kind::FrameKind::{self, *};
use crate::kind::Kinds;
use crate::rule::coded::{self, TimeCode};
use crate::rule::error::Problem;
use crate::rule::value;

/// The top bits of a NAK's syndrome. The code is in the other five.
pub(crate) const NAK_SYNDROME: u8 = 0x60;
const RNR_SYNDROME: u8 = 0x20;
const SYNDROME_LOW_BITS: u8 = 0x1f;

/// The form in which a rule gives a field's value.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Unit {
    /// A number of this many bits.
    Bits(u32),
    Time(TimeCode),
    Mtu,
    Reason,
    NakCode,
}

/// Returns a header field's old value, and writes the new one if given. `None` if it is absent.
type HeaderAccess = fn(&mut Envelope, &mut Headers, Option<u64>) -> Option<u64>;

#[derive(Debug)]
enum FieldLocation {
    Header(Kinds, HeaderAccess),
    /// The field's position in each kind of MAD that has it.
    Mad(&'static [(Kinds, mad::Field<u64>)]),
}

/// The header field `$place`. `$get` turns it into a number, and `$make` turns a number back.
macro_rules! header {
    ($kinds:expr, |$envelope:pat_param, $headers:pat_param| $place:expr, $get:expr, $make:expr) => {
        FieldLocation::Header($kinds, |$envelope, $headers, new| {
            let place = &mut $place;
            let old = $get(*place);
            if let Some(new) = new {
                *place = $make(new);
            }
            Some(u64::from(old))
        })
    };
}

macro_rules! number {
    ($kinds:expr, |$headers:ident| $place:expr) => {
        header!($kinds, |_, $headers| $place, |old| old, |new| new as _)
    };
}

macro_rules! flag {
    ($kinds:expr, |$headers:ident| $place:expr) => {
        header!($kinds, |_, $headers| $place, |old| old, |new| new != 0)
    };
}

/// The five low bits of the AETH syndrome. Writing them sets the three high bits from `$top`.
macro_rules! syndrome {
    ($kinds:expr, $top:expr) => {
        header!(
            $kinds,
            |_, h| h.aeth.as_mut()?.syndrome,
            |old: Syndrome| old.byte() & SYNDROME_LOW_BITS,
            |new| Syndrome::from_byte($top | new as u8)
        )
    };
}

macro_rules! mad {
    ($($($kind:ident)|+ => $field:expr),+) => {
        FieldLocation::Mad(&[$((Kinds::of(&[$($kind),+]), $field.raw())),+])
    };
}

const WITH_RKEY: Kinds = Kinds::of(&[RcWrite, RcRead, RcAtomic, RcFlush, Uc]);
const WITH_IMM: Kinds = Kinds::of(&[RcSend, RcWrite, Uc, Ud]);
const DATAGRAMS: Kinds = Kinds::MAD.with(Kinds::of(&[Ud]));
const CM_TIME: Unit = Unit::Time(TimeCode::Exponent);

#[rustfmt::skip]
static FIELDS: [(&str, Unit, FieldLocation); 40] = [
    ("dscp",       Unit::Bits(6),  FieldLocation::Header(Kinds::ROCE, dscp)),
    ("qpn",        Unit::Bits(24), header!(Kinds::ROCE, |_, h| h.bth.dest_qp, Qpn::get, |new| Qpn::new(new as u32))),
    ("psn",        Unit::Bits(24), header!(Kinds::ROCE, |_, h| h.bth.psn, Psn::get, |new| Psn::new(new as u32))),
    ("pkey",       Unit::Bits(16), number!(Kinds::ROCE, |h| h.bth.pkey)),
    ("ack-req",    Unit::Bits(1),  flag!(Kinds::ROCE, |h| h.bth.ack_req)),
    ("solicited",  Unit::Bits(1),  flag!(Kinds::ROCE, |h| h.bth.solicited)),
    ("mig-req",    Unit::Bits(1),  flag!(Kinds::ROCE, |h| h.bth.mig_req)),
    ("qkey",       Unit::Bits(32), header!(DATAGRAMS, |_, h| h.deth.as_mut()?.qkey, |old: Qkey| old.0, |new| Qkey(new as u32))),
    ("src-qp",     Unit::Bits(24), header!(DATAGRAMS, |_, h| h.deth.as_mut()?.src_qp, Qpn::get, |new| Qpn::new(new as u32))),
    ("addr",       Unit::Bits(64), number!(WITH_RKEY, |h| *target(h)?.0)),
    ("rkey",       Unit::Bits(32), number!(WITH_RKEY, |h| target(h)?.1.0)),
    ("length",     Unit::Bits(32), number!(WITH_RKEY, |h| h.reth.as_mut()?.len)),
    ("immediate",  Unit::Bits(32), number!(WITH_IMM, |h| *h.immediate.as_mut()?)),
    ("msn",        Unit::Bits(24), number!(Kinds::RC_RESPONSE, |h| h.aeth.as_mut()?.msn)),
    ("credits",    Unit::Bits(5),  syndrome!(Kinds::of(&[RcAck, RcReadResponse]), 0)),
    ("nak-code",   Unit::NakCode,  syndrome!(Kinds::of(&[RcNak]), NAK_SYNDROME)),
    ("rnr-timer",  Unit::Time(TimeCode::Rnr), syndrome!(Kinds::of(&[RcRnr]), RNR_SYNDROME)),

    ("local-comm-id",       Unit::Bits(32), FieldLocation::Mad(&[(Kinds::CM, cm::LOCAL_COMM_ID.raw())])),
    ("remote-comm-id",      Unit::Bits(32), mad!(CmMra | CmRej | CmRep | CmRtu | CmDreq | CmDrep | CmLap | CmApr => cm::REMOTE_COMM_ID)),
    ("service-id",          Unit::Bits(64), mad!(CmReq => req::SERVICE_ID, CmSidrReq => sidr_req::SERVICE_ID, CmSidrRep => sidr_rep::SERVICE_ID)),
    ("ca-guid",             Unit::Bits(64), mad!(CmReq => req::LOCAL_CA_GUID, CmRep => rep::LOCAL_CA_GUID)),
    ("local-qpn",           Unit::Bits(24), mad!(CmReq => req::LOCAL_QPN, CmRep => rep::LOCAL_QPN, CmSidrRep => sidr_rep::QPN)),
    ("remote-qpn",          Unit::Bits(24), mad!(CmDreq => dreq::REMOTE_QPN, CmLap => lap::REMOTE_QPN)),
    ("starting-psn",        Unit::Bits(24), mad!(CmReq => req::STARTING_PSN, CmRep => rep::STARTING_PSN)),
    ("mtu",                 Unit::Mtu,      mad!(CmReq => req::PATH_MTU)),
    ("responder-resources", Unit::Bits(8),  mad!(CmReq => req::RESPONDER_RESOURCES, CmRep => rep::RESPONDER_RESOURCES)),
    ("initiator-depth",     Unit::Bits(8),  mad!(CmReq => req::INITIATOR_DEPTH, CmRep => rep::INITIATOR_DEPTH)),
    ("flow-control",        Unit::Bits(1),  mad!(CmReq => req::FLOW_CONTROL, CmRep => rep::FLOW_CONTROL)),
    ("retry-count",         Unit::Bits(3),  mad!(CmReq => req::RETRY_COUNT)),
    ("rnr-retry-count",     Unit::Bits(3),  mad!(CmReq => req::RNR_RETRY_COUNT, CmRep => rep::RNR_RETRY_COUNT)),
    ("max-cm-retries",      Unit::Bits(4),  mad!(CmReq => req::MAX_CM_RETRIES)),
    ("ack-timeout",         Unit::Time(TimeCode::AckTimeout), mad!(CmReq => req::PRIMARY.ack_timeout)),
    ("local-cm-timeout",    CM_TIME,        mad!(CmReq => req::LOCAL_CM_RESPONSE_TIMEOUT)),
    ("remote-cm-timeout",   CM_TIME,        mad!(CmReq => req::REMOTE_CM_RESPONSE_TIMEOUT, CmLap => lap::REMOTE_CM_RESPONSE_TIMEOUT)),
    ("target-ack-delay",    CM_TIME,        mad!(CmRep => rep::TARGET_ACK_DELAY)),
    ("service-timeout",     CM_TIME,        mad!(CmMra => mra::SERVICE_TIMEOUT)),
    ("reason",              Unit::Reason,   mad!(CmRej => rej::REASON)),

    ("segment",     Unit::Bits(32), mad!(RmppData | RmppAck => rmpp::SEGMENT)),
    ("window",      Unit::Bits(32), mad!(RmppAck => rmpp::NEW_WINDOW_LAST)),
    ("rmpp-status", Unit::Bits(8),  mad!(RmppStop | RmppAbort => rmpp::STATUS)),
];

fn dscp(envelope: &mut Envelope, _: &mut Headers, new: Option<u64>) -> Option<u64> {
    let old = envelope.traffic_class >> 2;
    envelope.traffic_class = envelope.ecn().within(new.map_or(old, |new| new as u8) << 2);
    Some(old.into())
}

/// The address and key of a request, from whichever header holds them.
fn target(headers: &mut Headers) -> Option<(&mut u64, &mut Rkey)> {
    match (&mut headers.reth, &mut headers.atomic_eth) {
        (Some(reth), _) => Some((&mut reth.addr, &mut reth.rkey)),
        (_, Some(atomic)) => Some((&mut atomic.addr, &mut atomic.rkey)),
        _ => None,
    }
}

/// A header or MAD field, by the name that `set` knows it by.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct PacketField(usize);

impl PacketField {
    /// Every field.
    pub fn all() -> impl Iterator<Item = Self> {
        (0..FIELDS.len()).map(Self)
    }

    /// The field's key in a `set` rule.
    pub fn name(self) -> &'static str {
        FIELDS[self.0].0
    }

    /// Its value, if the frame has it. An MTU is in bytes, and a time is its code.
    pub fn read(self, frame: &TrackedFrame<'_>) -> Option<u64> {
        let mut packet = frame.packet.filter(|_| self.kinds().contains(frame.kind))?;
        let raw = match self.location() {
            FieldLocation::Header(_, access) => {
                access(&mut packet.envelope, &mut packet.headers, None)?
            }
            FieldLocation::Mad(_) => self
                .in_mad(frame.kind)?
                .read(packet.payload.try_into().ok()?),
        };
        Some(match self.unit() {
            Unit::Mtu => Mtu::from_code(raw as u8).map_or(0, |mtu| mtu.bytes() as u64),
            _ => raw,
        })
    }

    /// Writes a value from [`parse_value`](Self::parse_value), if the packet has the field.
    pub(crate) fn write(
        self,
        value: u64,
        kind: FrameKind,
        (envelope, headers, payload): (&mut Envelope, &mut Headers, &mut [u8]),
    ) {
        if let FieldLocation::Header(_, access) = self.location() {
            access(envelope, headers, Some(value));
        } else if let Some(field) = self.in_mad(kind)
            && let Ok(mad) = <&mut [u8; MAD_LEN]>::try_from(payload)
        {
            field.write(mad, value);
        }
    }

    pub(crate) fn parse_value(self, text: &str) -> Result<u64, Problem> {
        match self.unit() {
            Unit::Bits(bits) => value::number(0..=u64::MAX >> (64 - bits))(text),
            Unit::Time(code) => code.parse(text).map(u64::from),
            Unit::Mtu => coded::mtu(text).map(u64::from),
            Unit::Reason => coded::reason(text).map(u64::from),
            Unit::NakCode => coded::nak(text).map(u64::from),
        }
    }

    pub(crate) fn unit(self) -> Unit {
        FIELDS[self.0].1
    }

    /// The kinds of frame that may have it.
    pub(crate) fn kinds(self) -> Kinds {
        match self.location() {
            FieldLocation::Header(kinds, _) => *kinds,
            FieldLocation::Mad(places) => {
                (places.iter()).fold(Kinds::NONE, |all, place| all.with(place.0))
            }
        }
    }

    fn location(self) -> &'static FieldLocation {
        &FIELDS[self.0].2
    }

    fn in_mad(self, kind: FrameKind) -> Option<mad::Field<u64>> {
        let FieldLocation::Mad(places) = self.location() else {
            return None;
        };
        places
            .iter()
            .find(|(kinds, _)| kinds.contains(kind))
            .map(|&(_, field)| field)
    }
}

impl fmt::Debug for PacketField {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
