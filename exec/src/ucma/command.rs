//! The commands of ucma, and how `write` encodes them. Those that name an address have two forms.

use nix::errno::Errno;
use rockfall_abi::ucma::{command::*, *};
use rockfall_device::cm::ConnectedQpType;
use rockfall_fault::{Verb, VerbCall};
use rockfall_wire::{Qpn, Service};
use zerocopy::{FromBytes, IntoBytes};

use super::address::UcmaAddress;
use super::id::UcmaHandle;
use super::multicast::JoinCommand;
use super::{Ucma, UcmaHandler};
use crate::call::{Core, Result, VerbsCall, read, read_short, require};

pub(crate) enum UcmaCommand {
    CreateId(rdma_ucm_create_id),
    DestroyId(rdma_ucm_destroy_id),
    SetOption(rdma_ucm_set_option),
    ResolveRoute(rdma_ucm_resolve_route),
    QueryRoute(rdma_ucm_query),
    Query(rdma_ucm_query),
    Listen(rdma_ucm_listen),
    Connect(rdma_ucm_connect),
    Accept(rdma_ucm_accept),
    Reject(rdma_ucm_reject),
    Notify(rdma_ucm_notify),
    Disconnect(rdma_ucm_disconnect),
    InitQpAttr(rdma_ucm_init_qp_attr),
    GetEvent(rdma_ucm_get_event),
    WriteEvent(WriteCmEvent),
    MigrateId(rdma_ucm_migrate_id),
    Leave(rdma_ucm_destroy_id),
    Bind(UcmaHandle, UcmaAddress),
    /// `rdma_resolve_addr`, with the source and then the destination.
    Resolve(UcmaHandle, UcmaAddress, UcmaAddress),
    ResolveService(UcmaHandle),
    Join(JoinCommand),
}

impl UcmaCommand {
    /// Reads what a program wrote. Also gives the length of its buffer for the response.
    pub(crate) fn decode(bytes: &[u8]) -> Result<(Self, usize)> {
        let (header, body) = rdma_ucm_cmd_hdr::read_from_prefix(bytes).or(Err(Errno::EINVAL))?;
        require(usize::from(header.in_bytes) <= body.len())?;
        let command = match header.cmd {
            CREATE_ID => Self::CreateId(read(body)?),
            DESTROY_ID => Self::DestroyId(read(body)?),
            SET_OPTION => Self::SetOption(read(body)?),
            RESOLVE_ROUTE => Self::ResolveRoute(read(body)?),
            QUERY_ROUTE => Self::QueryRoute(read(body)?),
            QUERY => Self::Query(read(body)?),
            LISTEN => Self::Listen(read(body)?),
            REJECT => Self::Reject(read(body)?),
            NOTIFY => Self::Notify(read(body)?),
            DISCONNECT => Self::Disconnect(read(body)?),
            INIT_QP_ATTR => Self::InitQpAttr(read(body)?),
            GET_EVENT => Self::GetEvent(read(body)?),
            WRITE_CM_EVENT => Self::WriteEvent(read(body)?),
            MIGRATE_ID => Self::MigrateId(read(body)?),
            LEAVE_MCAST => Self::Leave(read(body)?),
            CONNECT => Self::Connect(read_short(body, size_of::<rdma_ucm_ece>())?),
            ACCEPT => Self::Accept(read_short(body, size_of::<rdma_ucm_ece>())?),
            RESOLVE_IB_SERVICE => Self::ResolveService(read(body)?),
            number => Self::decode_addressed(number, body)?,
        };
        Ok((command, header.out.into()))
    }

    fn decode_addressed(number: u32, body: &[u8]) -> Result<Self> {
        let short = |address: sockaddr_in6| UcmaAddress::read(address.as_bytes());
        let long = |address: Storage| UcmaAddress::read(address.as_bytes());
        let join = |response, uid, id, group| {
            Self::Join(JoinCommand {
                response,
                uid,
                id,
                group,
            })
        };
        Ok(match number {
            BIND_IP => {
                let it: rdma_ucm_bind_ip = read(body)?;
                Self::Bind(it.id, short(it.addr)?)
            }
            BIND => {
                let it: rdma_ucm_bind = read(body)?;
                Self::Bind(it.id, long(it.addr)?)
            }
            RESOLVE_IP => {
                let it: rdma_ucm_resolve_ip = read(body)?;
                Self::Resolve(it.id, short(it.src_addr)?, short(it.dst_addr)?)
            }
            RESOLVE_ADDR => {
                let it: rdma_ucm_resolve_addr = read(body)?;
                Self::Resolve(it.id, long(it.src_addr)?, long(it.dst_addr)?)
            }
            JOIN_IP_MCAST => {
                let it: rdma_ucm_join_ip_mcast = read(body)?;
                join(it.response, it.uid, it.id, short(it.addr)?)
            }
            JOIN_MCAST => {
                // librdmacm attaches no QP for a send-only member, so the device treats both kinds
                // of join alike.
                const SEND_ONLY: u16 = 1;
                let it: rdma_ucm_join_mcast = read(body)?;
                require(it.join_flags <= SEND_ONLY)?;
                join(it.response, it.uid, it.id, long(it.addr)?)
            }
            _ => return Err(Errno::ENOSYS.into()),
        })
    }

    /// The verb by which rules match this command, if there is one.
    fn verb(&self) -> Option<Verb> {
        Some(match self {
            Self::CreateId(_) => Verb::CreateId,
            Self::ResolveRoute(_) => Verb::ResolveRoute,
            Self::Listen(_) => Verb::Listen,
            Self::Connect(_) => Verb::Connect,
            Self::Accept(_) => Verb::Accept,
            Self::Reject(_) => Verb::Reject,
            Self::Disconnect(_) => Verb::Disconnect,
            // librdmacm makes this bind itself at start-up, and does not report a failure.
            Self::Bind(_, UcmaAddress::AnyIb) => return None,
            Self::Bind(..) => Verb::BindAddr,
            Self::Resolve(..) => Verb::ResolveAddr,
            Self::Join(_) => Verb::JoinMulticast,
            _ => return None,
        })
    }

    /// The program's file descriptor that this command refers to.
    pub(crate) fn named_descriptor(&self) -> Option<i32> {
        match self {
            Self::MigrateId(command) => Some(command.fd),
            _ => None,
        }
    }
}

impl Ucma {
    /// The command as rules at the verbs match it, or `None` if it has no verb that they can name.
    pub(crate) fn describe(
        &mut self,
        core: &Core,
        call: &VerbsCall,
        command: &UcmaCommand,
    ) -> Option<VerbCall> {
        let mut described = VerbCall::from(command.verb()?);
        described.side = core.jobs.side(call.owner);
        let offered = |it: &rdma_ucm_conn_param| (it.valid != 0).then(|| Qpn::new(it.qp_num));
        let (handle, qpn) = match command {
            UcmaCommand::Connect(it) => (it.id, offered(&it.conn_param)),
            UcmaCommand::Accept(it) => (it.id, offered(&it.conn_param)),
            UcmaCommand::ResolveRoute(it) => (it.id, None),
            UcmaCommand::Listen(it) => (it.id, None),
            UcmaCommand::Reject(it) => (it.id, None),
            UcmaCommand::Disconnect(it) => (it.id, None),
            UcmaCommand::Join(it) => (it.id, None),
            UcmaCommand::Bind(id, _) | UcmaCommand::Resolve(id, ..) => (*id, None),
            _ => return Some(described),
        };
        let Ok(id) = self.ids.of(call, handle) else {
            return Some(described);
        };
        let ip = |address: UcmaAddress| Some(address.ip().ok()?.ip());
        let chosen = match *command {
            UcmaCommand::Bind(_, own) => ip(own).and_then(|ip| core.jobs.nic_at(call.owner, ip)),
            UcmaCommand::Resolve(_, from, to) => {
                let local = ip(from).filter(|ip| !ip.is_unspecified());
                ip(to).and_then(|to| Some(core.route(call.owner, local, to).ok()?.0))
            }
            _ => None,
        };
        described.nic = id.nic.or(chosen.map(|nic| nic.id.nic()));
        described.qpn = qpn.or(id.qpn);
        described.qp_type = Some(match id.qp_type {
            Some(ConnectedQpType::Rc) => Service::Rc,
            Some(_) => Service::Uc,
            None => Service::Ud,
        });
        Some(described)
    }

    pub(crate) fn handle(
        &mut self,
        core: &mut Core,
        call: &VerbsCall,
        command: UcmaCommand,
    ) -> Result {
        let mut handler = UcmaHandler {
            ucma: self,
            core,
            call,
        };
        match command {
            UcmaCommand::CreateId(it) => handler.create_id(it),
            UcmaCommand::DestroyId(it) => handler.destroy_id(it),
            UcmaCommand::SetOption(it) => handler.set_option(it),
            UcmaCommand::ResolveRoute(it) => handler.resolve_route(it),
            UcmaCommand::QueryRoute(it) => handler.query_route(it),
            UcmaCommand::Query(it) => handler.query(it),
            UcmaCommand::Listen(it) => handler.listen(it),
            UcmaCommand::Connect(it) => handler.connect(it),
            UcmaCommand::Accept(it) => handler.accept(it),
            UcmaCommand::Reject(it) => handler.reject(it),
            UcmaCommand::Notify(it) => handler.notify(it),
            UcmaCommand::Disconnect(it) => handler.disconnect(it),
            UcmaCommand::InitQpAttr(it) => handler.init_qp_attr(it),
            UcmaCommand::GetEvent(it) => handler.get_event(it),
            UcmaCommand::WriteEvent(it) => handler.write_event(it),
            UcmaCommand::MigrateId(it) => handler.migrate_id(it),
            UcmaCommand::Leave(it) => handler.leave_mcast(it),
            UcmaCommand::Bind(id, address) => handler.bind_any(id, address),
            UcmaCommand::Resolve(id, from, to) => handler.resolve(id, from, to),
            // Only InfiniBand has a subnet administrator to ask.
            UcmaCommand::ResolveService(id) => {
                self.ids.of(call, id).and(Err(Errno::EOPNOTSUPP.into()))
            }
            UcmaCommand::Join(it) => handler.join(it),
        }
    }
}
