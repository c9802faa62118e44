//! `guest connect-storm`: many connects without QPs, so that only the CM is loaded.

use std::net::IpAddr;

use nix::errno::Errno;

use super::rdma::{
    CallError, CmEvent, CmEventType, CmId, RdmaConnParam, RdmaPortSpace, Result, SysfsPort,
    VerbsSession,
};
use super::signals::{POLL_INTERVAL, ScenarioSignals};
use super::{DEFAULT_PORT, report};

/// How many ids may be resolving their address or route at once.
const MAX_RESOLVING: u32 = 64;
/// A connect claims this QP number plus its local port: far above the numbers of rxe's real QPs.
const QPN_BASE: u32 = 0x80_0000;

/// The arguments of `guest connect-storm`.
#[derive(clap::Args)]
pub struct StormArguments {
    /// The other side's address
    address: IpAddr,
    /// The other side's port
    #[arg(long, default_value_t = DEFAULT_PORT)]
    port: u16,
    /// How many connects to start; each takes a local port
    #[arg(long, default_value_t = 1000, value_name = "N")]
    count: u16,
}

#[derive(Default)]
struct StormCounts {
    created: u32,
    started: u32,
    established: u32,
    ended: u32,
}

impl StormArguments {
    pub(super) fn run(self) -> Result<()> {
        let mut signals = ScenarioSignals::listen()?;
        let mut session = VerbsSession::open(SysfsPort::towards(self.address)?)?;
        let (count, mut counts) = (u32::from(self.count), StormCounts::default());
        while counts.ended < count && !signals.was_told_to_end() {
            while counts.created < count.min(counts.started + MAX_RESOLVING) {
                let id = session.cm_create_id(RdmaPortSpace::Tcp)?;
                let to = (self.address, self.port).into();
                session
                    .cm_resolve_addr(id, to)
                    .map_err(explain_out_of_ports)?;
                counts.created += 1;
            }
            if let Some(event) = session.cm_get_event(POLL_INTERVAL)? {
                self.handle(&mut session, &event, &mut counts)?;
            }
        }
        report::line(format_args!(
            "done started={} established={} ended={}",
            counts.started, counts.established, counts.ended
        ));
        Ok(())
    }

    fn handle(
        &self,
        session: &mut VerbsSession,
        event: &CmEvent,
        counts: &mut StormCounts,
    ) -> Result<()> {
        match event.kind {
            CmEventType::AddrResolved => session.cm_resolve_route(event.id),
            CmEventType::RouteResolved => self.connect(session, event.id, counts),
            CmEventType::AddrError => {
                session.cm_resolve(event.id, (self.address, self.port).into())?;
                self.connect(session, event.id, counts)
            }
            CmEventType::ConnectResponse => {
                counts.established += u32::from(session.cm_establish(event.id).is_ok());
                Ok(())
            }
            CmEventType::RouteError | CmEventType::DeviceRemoval => {
                report::cm_event(event);
                Err(CallError::other(format!(
                    "cannot go on after {}",
                    event.kind
                )))
            }
            CmEventType::Rejected
            | CmEventType::Unreachable
            | CmEventType::ConnectError
            | CmEventType::Disconnected => {
                report::cm_event(event);
                counts.ended += 1;
                session.cm_destroy_id(event.id)
            }
            _ => Ok(()),
        }
    }

    fn connect(
        &self,
        session: &mut VerbsSession,
        id: CmId,
        counts: &mut StormCounts,
    ) -> Result<()> {
        // The local port is unique on this machine, so two storms never claim one QP number.
        let local_port = session.cm_local_port(id)?;
        let param = RdmaConnParam {
            qp_num: QPN_BASE + u32::from(local_port),
            ..RdmaConnParam::default()
        };
        session.cm_connect(id, param).map_err(|error| {
            CallError::other(format!(
                "{error}, after {} connects; each takes one of the device's address handles \
                 (max_ah in `ibv_devinfo -v`)",
                counts.started
            ))
        })?;
        counts.started += 1;
        if counts.started == u32::from(self.count) {
            report::line(format_args!("started count={}", counts.started));
        }
        Ok(())
    }
}

fn explain_out_of_ports(error: CallError) -> CallError {
    match error.errno() {
        Some(Errno::EADDRNOTAVAIL) => CallError::other(format!(
            "{error}; each connect takes a local port, so widen net.ipv4.ip_local_port_range"
        )),
        _ => error,
    }
}
