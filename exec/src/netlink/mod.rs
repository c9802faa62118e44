//! Answers the RDMA netlink queries of libibverbs, librdmacm and the `rdma` tool. It is read-only.

mod attributes;

use nix::errno::Errno;
use nix::net::if_::if_nametoindex;
use rockfall_abi::netlink::attribute::*;
use rockfall_abi::netlink::command::*;
use rockfall_abi::netlink::*;
use rockfall_fault::{Owner, PortId};
use zerocopy::{FromBytes, IntoBytes};

pub(crate) use self::attributes::Attributes;
use self::attributes::{find, find_number};
use crate::call::Core;
use crate::folder::{RXE_ABI, UCMA_ABI};
use crate::nic::{JobNic, JobNicId};
use crate::protocol::{UCMA_DEVICE, UVERBS_DEVICE};
use crate::ucma::Ucma;
use crate::uverbs::{Uverbs, capabilities, port_states};

const PORT: u32 = crate::port::NUMBER as u32;
/// The low bits of `nlmsg_type` are the command, and the remaining bits are the client.
const COMMAND_BITS: u32 = 10;
/// Netlink clients receive into a buffer of one page, which holds this many of the longest entries.
const ENTRIES_PER_MESSAGE: usize = 10;

/// The kinds of object that `rdma resource` lists. Each row has the name, the command that lists
/// the objects, and three attribute types: of the table, of one entry, and of an object's number.
const RESOURCES: [(&str, u16, [u16; 3]); 7] = [
    ("pd", RES_PD_GET, [RES_PD, RES_PD_ENTRY, RES_PDN]),
    ("cq", RES_CQ_GET, [RES_CQ, RES_CQ_ENTRY, RES_CQN]),
    ("qp", RES_QP_GET, [RES_QP, RES_QP_ENTRY, RES_LQPN]),
    (
        "cm_id",
        RES_CM_ID_GET,
        [RES_CM_ID, RES_CM_ID_ENTRY, RES_CM_IDN],
    ),
    ("mr", RES_MR_GET, [RES_MR, RES_MR_ENTRY, RES_MRN]),
    ("ctx", RES_CTX_GET, [RES_CTX, RES_CTX_ENTRY, RES_CTXN]),
    ("srq", RES_SRQ_GET, [RES_SRQ, RES_SRQ_ENTRY, RES_SRQN]),
];

/// The devices, as one job sees them.
pub(crate) struct Netlink<'a> {
    pub(crate) core: &'a mut Core,
    pub(crate) uverbs: &'a Uverbs,
    pub(crate) ucma: &'a Ucma,
    pub(crate) owner: Owner,
}

impl Netlink<'_> {
    /// Returns the reply datagrams for the first message in `datagram`.
    pub(crate) fn answer(&mut self, datagram: &[u8]) -> Vec<Vec<u8>> {
        let Ok((request, rest)) = nlmsghdr::read_from_prefix(datagram) else {
            return Vec::new();
        };
        let len = (request.nlmsg_len as usize).saturating_sub(size_of_val(&request));
        let is_dump = request.nlmsg_flags & flag::DUMP != 0;
        let bodies = match request.nlmsg_type >> COMMAND_BITS {
            client::NLDEV => {
                let command = request.nlmsg_type & ((1 << COMMAND_BITS) - 1);
                self.perform(command, &rest[..len.min(rest.len())], is_dump)
            }
            _ => Err(Errno::EINVAL),
        };
        let message = |nlmsg_type, nlmsg_flags, body: &[u8]| {
            let header = nlmsghdr {
                nlmsg_len: (size_of::<nlmsghdr>() + body.len()) as u32,
                nlmsg_type,
                nlmsg_flags,
                ..request
            };
            [header.as_bytes(), body].concat()
        };
        let outcome = |error| {
            message(
                message::ERROR,
                flag::CAPPED,
                nlmsgerr {
                    error,
                    msg: request,
                }
                .as_bytes(),
            )
        };
        let (flags, end) = match &bodies {
            Err(errno) => return vec![outcome(-(*errno as i32))],
            Ok(_) if is_dump => (
                flag::MULTI,
                Some(message(message::DONE, flag::MULTI, &[0; 4])),
            ),
            Ok(_) => (
                0,
                (request.nlmsg_flags & flag::ACK != 0).then(|| outcome(0)),
            ),
        };
        let bodies = bodies.into_iter().flatten();
        let messages = bodies.map(|body| message(request.nlmsg_type, flags, &body.0));
        messages.chain(end).collect()
    }

    fn perform(
        &mut self,
        command: u16,
        request: &[u8],
        is_dump: bool,
    ) -> Result<Vec<Attributes>, Errno> {
        let index = find_number(request, DEV_INDEX);
        let nics = self.core.jobs.nics(self.owner).iter();
        let present = nics.filter(|nic| nic.is_present());
        let lists_all = is_dump && matches!(command, GET | RES_GET);
        let chosen = present.filter(|nic| lists_all || Some(nic.index()) == index);
        let ids = Vec::from_iter(chosen.map(|nic| nic.id_in(self.owner)));
        let names_other_port =
            find_number(request, PORT_INDEX).is_some_and(|port| ![0, PORT].contains(&port));
        let body = match (command, find(request, CHARDEV_TYPE), ids.first()) {
            (SET | NEWLINK | DELLINK | SYS_SET, ..) => return Err(Errno::EPERM),
            // After a fork, registered pages stay with the parent, as they do from Linux 5.12.
            (SYS_GET, ..) => (Attributes::default().with(system::NETNS_MODE, 1_u8))
                .with(system::COPY_ON_FORK, 1_u8),
            (GET_CHARDEV, Some(b"rdma_cm\0"), _) => chardev("rdma_cm", UCMA_DEVICE, UCMA_ABI),
            (_, _, None) if !lists_all => return Err(Errno::EINVAL),
            (GET, ..) => {
                return ids
                    .iter()
                    .map(|&id| self.core.jobs.nic(id).map(device))
                    .collect();
            }
            (RES_GET, ..) => return ids.iter().map(|&id| self.summary(id)).collect(),
            (_, kind, Some(&id)) if !names_other_port => {
                let nic = self.core.jobs.nic(id)?;
                match (command, kind) {
                    (GET_CHARDEV, Some(b"uverbs\0")) => uverbs_device(nic),
                    (GET_CHARDEV, _) => return Err(Errno::ENOENT),
                    (PORT_GET, _) => self.port(nic),
                    // No QP is bound to a set of counters of its own.
                    (STAT_GET, _) if is_dump => return Ok(Vec::new()),
                    (STAT_GET, _) => self.counters(nic),
                    _ => return self.resources(id, command, request, is_dump),
                }
            }
            _ => return Err(Errno::EINVAL),
        };
        Ok(vec![body])
    }

    fn port(&self, nic: &JobNic) -> Attributes {
        let (state, physical) = port_states(self.core.is_port_active(nic));
        let port = (identity(nic).with(PORT_INDEX, PORT).with(PORT_STATE, state))
            .with(PORT_PHYS_STATE, physical);
        let interface = nic.port.main_interface().unwrap_or("lo");
        match if_nametoindex(interface) {
            Ok(index) => port.with(NDEV_INDEX, index).with_text(NDEV_NAME, interface),
            Err(_) => port,
        }
    }

    fn counters(&self, nic: &JobNic) -> Attributes {
        let counters = self.core.hardware_counters(nic).into_iter();
        let entries = counters.map(|(name, count)| {
            (Attributes::default().with_text(STAT_HWCOUNTER_ENTRY_NAME, name))
                .with(STAT_HWCOUNTER_ENTRY_VALUE, count)
        });
        (identity(nic).with(PORT_INDEX, PORT)).with_table(
            STAT_HWCOUNTERS,
            STAT_HWCOUNTER_ENTRY,
            entries,
        )
    }

    fn summary(&mut self, id: JobNicId) -> Result<Attributes, Errno> {
        let (head, port_id) = self.core.jobs.nic(id).map(|nic| (identity(nic), nic.id))?;
        let entries = RESOURCES.map(|(name, command, _)| {
            (Attributes::default().with_text(RES_SUMMARY_ENTRY_NAME, name)).with(
                RES_SUMMARY_ENTRY_CURR,
                self.list(port_id, command).len() as u64,
            )
        });
        Ok(head.with_table(RES_SUMMARY, RES_SUMMARY_ENTRY, entries))
    }

    /// Dumps all objects of one kind as tables, or returns the object that the request names.
    fn resources(
        &mut self,
        id: JobNicId,
        command: u16,
        request: &[u8],
        is_dump: bool,
    ) -> Result<Vec<Attributes>, Errno> {
        let (head, port_id) = self.core.jobs.nic(id).map(|nic| (identity(nic), nic.id))?;
        let kind = RESOURCES.into_iter().find(|kind| kind.1 == command);
        let (_, _, [table, entry, number]) = kind.ok_or(Errno::EOPNOTSUPP)?;
        let mut entries = self.list(port_id, command);
        if command == RES_CM_ID_GET && find_number(request, PORT_INDEX) == Some(PORT) {
            entries.retain(|id| find(&id.0, PORT_INDEX).is_some());
        }
        if is_dump {
            let tables = entries.chunks(ENTRIES_PER_MESSAGE);
            return Ok(tables
                .map(|some| head.clone().with_table(table, entry, some.to_vec()))
                .collect());
        }
        let named = find_number(request, number).ok_or(Errno::EINVAL)?;
        let found = (entries.into_iter()).find(|it| find_number(&it.0, number) == Some(named));
        Ok(vec![Attributes(
            [head.0, found.ok_or(Errno::ENOENT)?.0].concat(),
        )])
    }

    fn list(&mut self, port_id: PortId, command: u16) -> Vec<Attributes> {
        match command {
            RES_CM_ID_GET => self.ucma.list(port_id),
            _ => self.uverbs.list(self.core, port_id, command),
        }
    }
}

fn identity(nic: &JobNic) -> Attributes {
    (Attributes::default().with(DEV_INDEX, nic.index())).with_text(DEV_NAME, &nic.name())
}

fn device(nic: &JobNic) -> Attributes {
    const CHANNEL_ADAPTER: u8 = 1;
    (identity(nic).with(PORT_INDEX, PORT))
        .with(CAP_FLAGS, u64::from(capabilities()))
        .with(NODE_GUID, nic.guid.0)
        .with(SYS_IMAGE_GUID, nic.guid.0)
        .with(DEV_NODE_TYPE, CHANNEL_ADAPTER)
        .with_text(DEV_PROTOCOL, "roce")
}

fn uverbs_device(nic: &JobNic) -> Attributes {
    let numbers = (UVERBS_DEVICE.0, UVERBS_DEVICE.1 + nic.index());
    chardev(&format!("uverbs{}", nic.index()), numbers, RXE_ABI).with(UVERBS_DRIVER_ID, driver::RXE)
}

fn chardev(name: &str, (major, minor): (u32, u32), abi: u64) -> Attributes {
    (Attributes::default().with_text(CHARDEV_NAME, name))
        .with(CHARDEV, u64::from(major << 8 | minor))
        .with(CHARDEV_ABI, abi)
}
