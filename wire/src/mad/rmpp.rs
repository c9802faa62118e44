//! The header of the reliable multi-packet protocol, which follows the common header in the
//! classes for which [`Class::has_rmpp`](super::Class::has_rmpp) holds. A field is given as its
//! byte, its first bit and its width in bits.

use super::field::values;
use super::{Area, Field, Mad};

/// The only version of the protocol.
pub const SUPPORTED_VERSION: u8 = 1;
/// The number of bytes after the RMPP header. As in [`PAYLOAD_LENGTH`], the class header counts.
pub const PAYLOAD_LEN: usize = 220;
/// The value of [`RESPONSE_TIME`] that means that no time is given.
pub const NO_RESPONSE_TIME: u8 = 0x1f;

/// The whole header. It is all zeros in a MAD that does not use RMPP.
pub const HEADER: Area = Area::new(24, 12);
/// The version of the protocol.
pub const VERSION: Field<u8> = Field::new(24, 0, 8);
/// What the packet is.
pub const TYPE: Field<Type> = Field::new(25, 0, 8);
/// The sender's response time, as a timeout code.
pub const RESPONSE_TIME: Field<u8> = Field::new(26, 0, 5);
/// Set on a transfer's last segment.
pub const LAST: Field<bool> = Field::new(26, 5, 1);
/// Set on a transfer's first segment.
pub const FIRST: Field<bool> = Field::new(26, 6, 1);
/// If clear, the MAD does not use RMPP, and its other RMPP fields are ignored.
pub const ACTIVE: Field<bool> = Field::new(26, 7, 1);
/// The reason for a STOP or an ABORT.
pub const STATUS: Field<Status> = Field::new(27, 0, 8);
/// In DATA, the segment's number, from 1. In an ACK, the last one received in order.
pub const SEGMENT: Field<u32> = Field::new(28, 0, 32);
/// In the first DATA packet, the whole transfer's length, or 0. In the last, that segment's length.
pub const PAYLOAD_LENGTH: Field<u32> = Field::new(32, 0, 32);
/// In an ACK, the last segment that may be sent.
pub const NEW_WINDOW_LAST: Field<u32> = Field::new(32, 0, 32);

/// The type of an RMPP packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Type(pub u8);

impl Type {
    /// A segment.
    pub const DATA: Self = Self(1);
    /// Acknowledges segments and opens the window.
    pub const ACK: Self = Self(2);
    /// The receiver has no room for the transfer.
    pub const STOP: Self = Self(3);
    /// Either end gives the transfer up.
    pub const ABORT: Self = Self(4);

    /// The type of `mad`, if it is part of a transfer.
    pub fn of(mad: &Mad) -> Option<Self> {
        (mad.class().has_rmpp() && mad.get(ACTIVE)).then(|| mad.get(TYPE))
    }
}

/// Why a transfer ended early.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status(pub u8);

impl Status {
    /// No error: the status of DATA and of an ACK.
    pub const NORMAL: Self = Self(0);
    /// The status of a STOP.
    pub const RESOURCES_EXHAUSTED: Self = Self(1);
    /// The transfer took too long.
    pub const TOTAL_TIME_TOO_LONG: Self = Self(118);
    /// The last segment and the payload length disagree.
    pub const BAD_LENGTH: Self = Self(119);
    /// The first flag and the segment number disagree.
    pub const BAD_SEGMENT: Self = Self(120);
    /// The type is unknown.
    pub const BAD_TYPE: Self = Self(121);
    /// An ACK's window ends before the segment it acknowledges.
    pub const WINDOW_TOO_SMALL: Self = Self(122);
    /// An ACK names a segment that cannot have been sent.
    pub const SEGMENT_TOO_BIG: Self = Self(123);
    /// The status does not suit the type.
    pub const ILLEGAL_STATUS: Self = Self(124);
    /// The version is unknown.
    pub const UNSUPPORTED_VERSION: Self = Self(125);
    /// The sender ran out of retries.
    pub const TOO_MANY_RETRIES: Self = Self(126);
    /// Any other reason.
    pub const UNSPECIFIED: Self = Self(127);
}

values!(wraps: Type, Status);
