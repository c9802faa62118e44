//! Why a call was refused. A refused call changes nothing and sends nothing.

use rockfall_wire::CommId;
use rockfall_wire::mad::cm::ServiceId;
use rockfall_wire::mad::{Class, Method, TooLong};

use crate::service::ServiceName;

pub(crate) type Result<T, E = GsiError> = std::result::Result<T, E>;

/// Why a call was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum GsiError {
    /// The id has ended, or never existed.
    #[error("connection {:#010x} has ended, or never existed", .0.0)]
    UnknownId(CommId),
    /// The call is not valid in the id's state.
    #[error("cannot {call} connection {:#010x}, which {state}", id.0)]
    WrongState {
        /// The connection.
        id: CommId,
        /// The refused call.
        call: &'static str,
        /// The connection's state.
        state: &'static str,
    },
    /// The service has a listener already.
    #[error("{} has a listener already; choose another", ServiceName(*.0))]
    ServiceInUse(ServiceId),
    /// Private data, or the data of a class without RMPP, does not fit.
    #[error(transparent)]
    TooLong(#[from] TooLong),
    /// A number does not fit its field.
    #[error("{name} is {value}, but can be {max} at most")]
    OutOfRange {
        /// What the number is.
        name: &'static str,
        /// The number.
        value: u32,
        /// The largest that is allowed.
        max: u32,
    },
    /// The path joins an IPv4 address to an IPv6 address.
    #[error("a path needs two IPv4 addresses or two IPv6 addresses")]
    MixedFamilies,
    /// One of the [`GsiLimits`](crate::GsiLimits) is reached.
    #[error("the limit `{name}` of {limit} is reached; wait for some to end, or raise it")]
    Limit {
        /// The field of `GsiLimits`.
        name: &'static str,
        /// Its value.
        limit: usize,
    },
    /// The agent was unregistered, or lost in a reboot.
    #[error("that MAD agent is no longer registered")]
    UnknownAgent,
    /// The class is the CM's, or belongs to QP 0.
    #[error("class {:#04x} is not open to agents; vendors have 0x09 to 0x0f and 0x30 to 0x4f", .0.0)]
    ReservedClass(Class),
    /// Another agent serves the method.
    #[error("another agent of this class serves method {:#04x}; unregister it first", .0.0)]
    MethodInUse(Method),
    /// The method is a response, where a request is needed.
    #[error("method {:#04x} is a response, but this call needs a request's method", .0.0)]
    NotARequest(Method),
    /// The message is not of the agent's class, version and vendor.
    #[error("the message is not of the class, version and vendor that its agent registered")]
    ForeignClass,
    /// We are still sending an earlier response to this transaction.
    #[error("a response to transaction {0:#x} is still being sent")]
    TransactionInUse(u64),
}

/// Checks that `value` fits its field.
pub(crate) fn check_at_most<T: Copy + Into<u32>>(
    name: &'static str,
    value: T,
    max: u32,
) -> Result<T> {
    match value.into() {
        value if value > max => Err(GsiError::OutOfRange { name, value, max }),
        _ => Ok(value),
    }
}

/// Fails with [`GsiError::Limit`] once `used` has reached `limit`.
pub(crate) fn check_room_under(name: &'static str, limit: usize, used: usize) -> Result<()> {
    if used < limit {
        Ok(())
    } else {
        Err(GsiError::Limit { name, limit })
    }
}
