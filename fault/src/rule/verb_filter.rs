//! The keys that restrict a rule at the verbs, and the properties of a call that they test.

use std::ops::RangeInclusive;

use rockfall_wire::{Qpn, Service, keywords};

use super::error::RuleError;
use super::keys::RuleKeys;
use super::{Verb, value};
use crate::{HostEvent, Nic, PortName, Side};

keywords! {
    /// The key `opcode`: the `ibv_wr_opcode` of a send work request.
    #[derive(Debug, Clone, Copy, PartialEq, Eq)]
    pub enum WorkOpcode {
        Send = "send",
        SendWithImm = "send-imm",
        SendWithInvalidate = "send-inv",
        Write = "write",
        WriteWithImm = "write-imm",
        Read = "read",
        CompareSwap = "compare-swap",
        FetchAdd = "fetch-add",
        AtomicWrite = "atomic-write",
        Flush = "flush",
        BindMw = "bind-mw",
        LocalInvalidate = "local-inv",
    }
}

/// A set of [`WorkOpcode`]s.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct WorkOpcodes(u16);

impl WorkOpcodes {
    /// Every opcode.
    pub const ALL: Self = Self(u16::MAX);
}

impl FromIterator<WorkOpcode> for WorkOpcodes {
    fn from_iter<I: IntoIterator<Item = WorkOpcode>>(opcodes: I) -> Self {
        Self((opcodes.into_iter()).fold(0, |set, opcode| set | 1 << opcode as u16))
    }
}

/// A program's call, or one of its work requests.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct VerbCall {
    /// What is called.
    pub verb: Verb,
    /// The program's host.
    pub side: Side,
    /// The NIC. An rdma_cm id has none until it has an address.
    pub nic: Option<Nic>,
    /// The number of the QP that the call names.
    pub qpn: Option<Qpn>,
    /// The type of the QP that the call names or creates.
    pub qp_type: Option<Service>,
    /// The opcodes of the requests that are posted.
    pub opcodes: WorkOpcodes,
}

/// A call on side a, of which nothing else is known.
impl From<Verb> for VerbCall {
    fn from(verb: Verb) -> Self {
        Self {
            verb,
            side: Side::A,
            nic: None,
            qpn: None,
            qp_type: None,
            opcodes: WorkOpcodes::default(),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct VerbFilter {
    verb: Verb,
    side: Option<Side>,
    nic: Option<Nic>,
    qp: Option<RangeInclusive<u64>>,
    qp_type: Option<Service>,
    opcode: Option<WorkOpcode>,
}

impl VerbFilter {
    /// `raised` is the event of a `raise` rule. Its `side` and `nic` also select the calls.
    pub(super) fn take(
        keys: &mut RuleKeys,
        verb: Verb,
        raised: Option<HostEvent>,
    ) -> Result<Self, RuleError> {
        use Verb::*;
        const TYPES: [(&str, Service); 3] = [
            ("rc", Service::Rc),
            ("uc", Service::Uc),
            ("ud", Service::Ud),
        ];
        let (side, nic) = match raised {
            Some(event) => (event.side, event.nic.filter(|_| verb != CreateId)),
            None => (
                keys.take("side", value::side)?,
                keys.take("nic", value::nic)?,
            ),
        };
        let filter = Self {
            verb,
            side,
            nic,
            qp: keys.take("qp", value::range(0..=0xff_ffff))?,
            qp_type: keys.take("qp-type", value::word("a QP type", &TYPES))?,
            opcode: keys.take("opcode", value::word("an opcode", WorkOpcode::NAMED))?,
        };
        let names_qp = matches!(
            verb,
            ModifyQp | QueryQp | DestroyQp | AttachMcast | DetachMcast | PostSend | PostRecv
        ) || matches!(verb, Connect | Accept);
        let (key, why) = if nic.is_some() && verb == CreateId {
            ("nic", "a new id has no NIC yet")
        } else if filter.qp.is_some() && !names_qp {
            ("qp", "the call names no QP")
        } else if filter.qp_type.is_some() && !names_qp && verb != CreateQp {
            ("qp-type", "the call names no QP")
        } else if filter.opcode.is_some() && verb != PostSend {
            ("opcode", "only verb.post-send has an opcode")
        } else {
            return Ok(filter);
        };
        let problem = format!("`{key}` cannot apply to {verb}, as {why}; leave `{key}` out");
        Err(keys.blame_key(key, problem))
    }

    pub(crate) fn matches(&self, call: &VerbCall) -> bool {
        let qpn = call.qpn.map(|qpn| u64::from(qpn.get()));
        self.verb == call.verb
            && self.side.is_none_or(|side| side == call.side)
            && self.nic.is_none_or(|nic| Some(nic) == call.nic)
            && (self.qp.as_ref()).is_none_or(|range| qpn.is_some_and(|it| range.contains(&it)))
            && self.qp_type.is_none_or(|it| Some(it) == call.qp_type)
            && (self.opcode).is_none_or(|it| call.opcodes.0 >> it as u16 & 1 == 1)
    }

    pub(super) fn port_name(&self) -> PortName {
        PortName(self.side, self.nic)
    }
}
