//! Which agent serves which class and method.

use std::collections::BTreeMap;
use std::fmt;

use rockfall_wire::mad::{Class, Mad, Method, header};
use rustc_hash::FxHashMap;

use super::Message;
use crate::GsiError;
use crate::error::{Result, check_at_most};

/// Names a registered agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct AgentId(pub(super) u64);

impl fmt::Display for AgentId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "MAD agent {}", self.0)
    }
}

/// What an agent sends and serves. Long messages go by RMPP, if the class supports RMPP.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Registration {
    /// The management class.
    pub class: Class,
    /// The class's version.
    pub class_version: u8,
    /// The vendor, in classes 0x30 to 0x4f. Other classes ignore it.
    pub oui: u32,
    /// The request methods that the agent serves. Responses to its own requests need no entry.
    pub methods: Vec<Method>,
}

impl Registration {
    /// A message of this class. Sending it fills in the transaction id.
    pub fn message(&self, method: Method, attribute: u16, data: Vec<u8>) -> Message {
        let mut headers = Mad::new(self.class, self.class_version, method, attribute, 0);
        if self.class.has_oui() {
            headers.set(header::OUI, self.oui);
        }
        Message {
            headers: Box::new(headers),
            data,
        }
    }
}

/// What identifies an agent's protocol: the class, its version and the vendor's OUI.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Protocol {
    class: Class,
    version: u8,
    oui: [u8; 3],
}

impl Protocol {
    fn new(class: Class, version: u8, oui: u32) -> Self {
        let [_, oui @ ..] = if class.has_oui() { oui } else { 0 }.to_be_bytes();
        Self {
            class,
            version,
            oui,
        }
    }

    pub(super) fn of(mad: &Mad) -> Self {
        Self::new(
            mad.class(),
            mad.get(header::CLASS_VERSION),
            mad.get(header::OUI),
        )
    }
}

#[derive(Debug, Default)]
pub(super) struct Registry {
    agents: BTreeMap<AgentId, Protocol>,
    methods: FxHashMap<(Protocol, Method), AgentId>,
}

impl Registry {
    pub(super) fn len(&self) -> usize {
        self.agents.len()
    }

    pub(super) fn add(&mut self, agent: AgentId, registration: &Registration) -> Result<()> {
        let &Registration {
            class,
            class_version,
            oui,
            ref methods,
        } = registration;
        if class == Class::CM || class.is_subnet_management() {
            return Err(GsiError::ReservedClass(class));
        }
        let protocol = Protocol::new(
            class,
            class_version,
            check_at_most("the OUI", oui, 0xff_ffff)?,
        );
        for &method in methods {
            if method.is_response() {
                return Err(GsiError::NotARequest(method));
            }
            if self.methods.contains_key(&(protocol, method)) {
                return Err(GsiError::MethodInUse(method));
            }
        }
        self.methods
            .extend(methods.iter().map(|&method| ((protocol, method), agent)));
        self.agents.insert(agent, protocol);
        Ok(())
    }

    pub(super) fn remove(&mut self, agent: AgentId) {
        self.agents.remove(&agent);
        self.methods.retain(|_, owner| *owner != agent);
    }

    /// The agent registered for the request's class, version, OUI and method.
    pub(super) fn server_of(&self, request: &Mad) -> Option<AgentId> {
        self.methods
            .get(&(Protocol::of(request), request.method()))
            .copied()
    }

    /// Checks that `agent` may send a message with these headers.
    pub(super) fn check(&self, agent: AgentId, headers: &Mad) -> Result<()> {
        match self.agents.get(&agent) {
            None => Err(GsiError::UnknownAgent),
            Some(&protocol) if protocol != Protocol::of(headers) => Err(GsiError::ForeignClass),
            Some(_) => Ok(()),
        }
    }
}
