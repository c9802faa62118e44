//! The verbs that `fail`, `complete`, `delay` and `raise` can match, and the faults at them.

use rockfall_wire::keywords;

use super::error::{Problem, RuleError};
use super::keys::{MATCH, RuleKeys};
use super::{Action, value};
use crate::DelayedCall;

keywords! {
    /// A call of libibverbs or librdmacm that a rule can name.
    #[derive(Debug, Clone, Copy, PartialEq, Eq)]
    #[non_exhaustive]
    pub enum Verb {
        OpenDevice = "verb.open-device",
        QueryDevice = "verb.query-device",
        QueryPort = "verb.query-port",
        AllocPd = "verb.alloc-pd",
        DeallocPd = "verb.dealloc-pd",
        RegMr = "verb.reg-mr",
        DeregMr = "verb.dereg-mr",
        AllocMw = "verb.alloc-mw",
        DeallocMw = "verb.dealloc-mw",
        CreateCompChannel = "verb.create-comp-channel",
        CreateCq = "verb.create-cq",
        ResizeCq = "verb.resize-cq",
        ReqNotifyCq = "verb.req-notify-cq",
        DestroyCq = "verb.destroy-cq",
        CreateQp = "verb.create-qp",
        ModifyQp = "verb.modify-qp",
        QueryQp = "verb.query-qp",
        DestroyQp = "verb.destroy-qp",
        CreateSrq = "verb.create-srq",
        ModifySrq = "verb.modify-srq",
        QuerySrq = "verb.query-srq",
        DestroySrq = "verb.destroy-srq",
        CreateAh = "verb.create-ah",
        DestroyAh = "verb.destroy-ah",
        AttachMcast = "verb.attach-mcast",
        DetachMcast = "verb.detach-mcast",
        PostSend = "verb.post-send",
        PostRecv = "verb.post-recv",
        CreateId = "verb.create-id",
        BindAddr = "verb.bind-addr",
        ResolveAddr = "verb.resolve-addr",
        ResolveRoute = "verb.resolve-route",
        Listen = "verb.listen",
        Connect = "verb.connect",
        Accept = "verb.accept",
        Reject = "verb.reject",
        Disconnect = "verb.disconnect",
        JoinMulticast = "verb.join-multicast",
    }
}

const ERRNOS: [(&str, i32); 18] = [
    ("EPERM", 1),
    ("ENOENT", 2),
    ("EINTR", 4),
    ("EIO", 5),
    ("EAGAIN", 11),
    ("ENOMEM", 12),
    ("EACCES", 13),
    ("EFAULT", 14),
    ("EBUSY", 16),
    ("ENODEV", 19),
    ("EINVAL", 22),
    ("EMFILE", 24),
    ("ENOSPC", 28),
    ("EOPNOTSUPP", 95),
    ("EADDRINUSE", 98),
    ("EADDRNOTAVAIL", 99),
    ("ENETUNREACH", 101),
    ("ETIMEDOUT", ETIMEDOUT),
];

/// The failures of `enum ibv_wc_status` that RC, UC and UD can have.
const STATUSES: [(&str, u8); 16] = [
    ("local-length", 1),
    ("local-qp-operation", 2),
    ("local-protection", 4),
    ("flushed", 5),
    ("mw-bind", 6),
    ("bad-response", 7),
    ("local-access", 8),
    ("remote-invalid-request", 9),
    ("remote-access", 10),
    ("remote-operation", 11),
    ("retry-exceeded", 12),
    ("rnr-retry-exceeded", 13),
    ("remote-abort", 16),
    ("fatal", 19),
    ("response-timeout", 20),
    ("general", 21),
];

keywords! {
    /// An rdma_cm event that takes the place of `ADDR_RESOLVED` or `ROUTE_RESOLVED`.
    #[derive(Debug, Clone, Copy, PartialEq, Eq)]
    pub enum ImposedCmEvent {
        AddrError = "addr-error",
        RouteError = "route-error",
        AddrChange = "addr-change",
    }
}

const ETIMEDOUT: i32 = 110;

/// What a rule does to a call or to a work request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum VerbFault {
    /// The call does nothing, and returns this errno, as Linux numbers it.
    Fail(i32),
    /// The request completes with this `ibv_wc_status`.
    Complete(u8),
    /// The call succeeds but resolves nothing. Its `rdma_cm_id` gets this event and errno (or 0).
    CmEvent(ImposedCmEvent, i32),
    /// The call waits while [`Faults::is_delayed`](crate::Faults::is_delayed) returns true.
    Delay(DelayedCall),
}

impl VerbFault {
    pub(super) fn take(action: Action, keys: &mut RuleKeys) -> Result<Self, RuleError> {
        use ImposedCmEvent::{AddrChange, AddrError, RouteError};
        let errno = value::word("an errno that a verb returns", &ERRNOS);
        let error = match keys.text(MATCH) {
            Some(verb) if verb == Verb::ResolveAddr.name() => Some(AddrError),
            Some(verb) if verb == Verb::ResolveRoute.name() => Some(RouteError),
            _ => None,
        };
        Ok(match (action, error) {
            (Action::Fail, _) => Self::Fail(keys.require("errno", "ENOMEM", errno)?),
            (_, Some(error)) => {
                let events = [error, AddrChange].map(|event| (event.name(), event));
                let event = value::word("an event of this verb", &events);
                match keys.require("event", error.name(), event)? {
                    AddrChange => Self::CmEvent(AddrChange, 0),
                    _ => Self::CmEvent(error, keys.take("errno", errno)?.unwrap_or(ETIMEDOUT)),
                }
            }
            _ => {
                let status = value::word("a completion status", &STATUSES);
                Self::Complete(keys.require("status", "retry-exceeded", status)?)
            }
        })
    }
}

/// Whether the rule's MATCH is a verb, or has to be one.
pub(super) fn is_at_the_verbs(keys: &RuleKeys, action: Action) -> bool {
    match action {
        Action::Fail | Action::Complete => true,
        Action::Raise | Action::Delay => keys.text(MATCH).is_some_and(|it| it.starts_with("verb.")),
        _ => false,
    }
}

/// The verb that triggers a rule that is [at the verbs](is_at_the_verbs).
pub(super) fn take_verb(keys: &mut RuleKeys, action: Action) -> Result<Verb, RuleError> {
    let parse = |text: &str| check_pair(action, value::word("a verb", Verb::NAMED)(text)?);
    match action {
        Action::Complete => keys.require(MATCH, "verb.post-send", parse),
        _ => keys.require(MATCH, "verb.create-qp", parse),
    }
}

fn check_pair(action: Action, verb: Verb) -> Result<Verb, Problem> {
    match (action, verb) {
        (Action::Complete, Verb::PostSend | Verb::PostRecv) => Ok(verb),
        (Action::Complete, Verb::ResolveAddr | Verb::ResolveRoute) => Ok(verb),
        (Action::Complete, _) => Err("only verb.post-send and verb.post-recv complete with a \
            status, and verb.resolve-addr and verb.resolve-route with an event; use `fail`"
            .into()),
        (_, Verb::PostRecv) => Err("posting a receive never calls the device; \
            use `complete verb.post-recv status=...`"
            .into()),
        _ => Ok(verb),
    }
}
