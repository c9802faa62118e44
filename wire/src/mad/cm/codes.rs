//! The numeric codes in CM messages. Each type also preserves unknown values.

use std::fmt;
use std::time::Duration;

use crate::mad::field::values;

/// A five-bit CM time: nominally 4.096 us x 2^code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CmTimeout(u8);

impl CmTimeout {
    /// The largest code.
    pub const MAX: u8 = 31;

    /// The time with this code, or the longest if the code is above [`MAX`](Self::MAX).
    pub const fn from_code(code: u8) -> Self {
        Self(if code > Self::MAX { Self::MAX } else { code })
    }

    /// The code.
    pub const fn code(self) -> u8 {
        self.0
    }

    /// The time as Linux counts it: 2^(code - 8) ms, and at least 1 ms.
    pub const fn duration(self) -> Duration {
        Duration::from_millis(1 << self.0.saturating_sub(8))
    }
}

/// The message that a REJ or an MRA is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Subject(pub u8);

impl Subject {
    /// A REQ.
    pub const REQ: Self = Self(0);
    /// A REP.
    pub const REP: Self = Self(1);
    /// In a REJ, no message in particular. In an MRA, a LAP.
    pub const OTHER: Self = Self(2);
}

/// The QP type that a REQ asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TransportType(pub u8);

impl TransportType {
    /// Reliable connection.
    pub const RC: Self = Self(0);
    /// Unreliable connection.
    pub const UC: Self = Self(1);
}

/// Why a REJ was sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RejectReason(pub u16);

impl RejectReason {
    /// The rejecting end lacks the resources for the connection.
    pub const NO_RESOURCES: Self = Self(3);
    /// The sender gave up waiting. The additional information is its CA GUID.
    pub const TIMEOUT: Self = Self(4);
    /// The message names an id that does not exist.
    pub const INVALID_COMM_ID: Self = Self(6);
    /// Nothing listens on the service id.
    pub const INVALID_SERVICE_ID: Self = Self(8);
    /// The transport is not one that the receiver has.
    pub const INVALID_TRANSPORT_TYPE: Self = Self(9);
    /// The sender's QP is already in a connection.
    pub const STALE_CONNECTION: Self = Self(10);
    /// A GID in the REQ's path is not valid for the receiver.
    pub const INVALID_GID: Self = Self(12);
    /// The path MTU is not one that the receiver can use.
    pub const INVALID_MTU: Self = Self(26);
    /// The application rejected the connection.
    pub const CONSUMER: Self = Self(28);
    /// The CM class version is unknown.
    pub const INVALID_CLASS_VERSION: Self = Self(31);

    fn meaning(self) -> Option<&'static str> {
        Some(match self.0 {
            1 => "no QP available",
            3 => "no resources",
            4 => "timeout",
            5 => "unsupported request",
            6 => "invalid communication id",
            8 => "nothing listens on that service",
            9 => "invalid transport type",
            10 => "stale connection",
            12 => "invalid GID",
            26 => "invalid path MTU",
            27 => "too few responder resources",
            28 => "refused by the application",
            29 => "invalid RNR retry count",
            30 => "duplicate communication id",
            31 => "unsupported class version",
            35 => "unsupported vendor option",
            _ => return None,
        })
    }
}

impl fmt::Display for RejectReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "reason {}", self.0)?;
        self.meaning()
            .map_or(Ok(()), |meaning| write!(f, " ({meaning})"))
    }
}

/// The outcome that a SIDR REP reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SidrStatus(pub u8);

impl SidrStatus {
    /// The QPN and the Q_Key are valid.
    pub const SUCCESS: Self = Self(0);
    /// Nothing listens on the service id.
    pub const UNSUPPORTED: Self = Self(1);
    /// The application rejected the request.
    pub const REJECTED: Self = Self(2);
    /// No QP is available.
    pub const NO_QP: Self = Self(3);
    /// The CM class version is unknown.
    pub const UNSUPPORTED_VERSION: Self = Self(5);
}

/// The outcome that an APR reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AprStatus(pub u8);

impl AprStatus {
    /// The ids name no established connection.
    pub const INVALID_COMM_ID: Self = Self(1);
    /// The port has no alternate paths.
    pub const UNSUPPORTED: Self = Self(2);
}

values!(code: CmTimeout);
values!(wraps: Subject, TransportType, RejectReason, SidrStatus, AprStatus);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timeouts_are_counted_as_linux_counts_them() {
        let millis = |code| CmTimeout::from_code(code).duration().as_millis();
        assert_eq!(
            [0, 8, 9, 20, 31, 255].map(millis),
            [1, 1, 2, 4096, 1 << 23, 1 << 23]
        );
    }
}
