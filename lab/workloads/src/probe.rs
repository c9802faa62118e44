//! `guest probe`: checks whether a new rdma_cm connection works. A run uses it after its last step.
//!
//! A port can be active with QP 1 in RTS and still send nothing, so only a connection proves that
//! it works.

use std::fs;
use std::net::{IpAddr, UdpSocket};
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::endpoint::QpEndpoint;
use super::rdma::{
    CallError, CmEventType, IbvSendWr, IbvWcStatus, RdmaConnParam, Result, SendOp, SysfsPort,
    VerbsSession,
};
use super::report;

/// How long the port may take to become active, and then how long connecting is tried.
const PHASE_TIMEOUT: Duration = Duration::from_secs(20);
/// How long one try waits for ESTABLISHED, and again for its SEND. There are several tries, because
/// one may fail on state that remains from the scenario, such as a stale connection.
const TRY_TIMEOUT: Duration = Duration::from_secs(10);
const RETRY_INTERVAL: Duration = Duration::from_millis(100);
const MESSAGE_SIZE: u32 = 64;

/// The arguments of `guest probe`.
#[derive(clap::Args)]
pub struct ProbeArguments {
    /// The interface of the port under test
    interface: String,
    /// The address of the port under test
    own: IpAddr,
    /// The address of an `accept` service [default: only look at the port]
    #[arg(requires = "port")]
    to: Option<IpAddr>,
    /// That service's port
    port: Option<u16>,
}

/// What `guest probe` prints, as JSON.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ProbeOutcome {
    /// The port is active, and the connection, if one was asked for, carried a message.
    Works,
    /// The port or its address was removed, or its interface is down, so nothing is expected of it.
    Absent(String),
    /// The port is there, and does not work.
    Broken(String),
    /// The probe cannot run on this machine.
    Untested(String),
}

impl ProbeArguments {
    pub(super) fn run(self) -> Result<()> {
        let outcome = self.probe().err().unwrap_or(ProbeOutcome::Works);
        report::line(serde_json::to_string(&outcome).map_err(CallError::other)?);
        Ok(())
    }

    fn probe(&self) -> Result<(), ProbeOutcome> {
        let port = self.active_port()?;
        let Some(to) = self.to.zip(self.port) else {
            return Ok(());
        };
        let untested = |error: CallError| ProbeOutcome::Untested(error.to_string());
        let mut session = VerbsSession::open(port).map_err(untested)?;
        let start = Instant::now();
        loop {
            match connect_and_send(&mut session, to) {
                Err(_) if start.elapsed() < PHASE_TIMEOUT => sleep(RETRY_INTERVAL),
                tried => return tried.map_err(|error| ProbeOutcome::Broken(error.to_string())),
            }
        }
    }

    /// Waits for the port to become active, which takes a moment after its carrier returns.
    fn active_port(&self) -> Result<SysfsPort, ProbeOutcome> {
        let Self { interface, own, .. } = self;
        let flags = fs::read_to_string(format!("/sys/class/net/{interface}/flags"));
        let flags = flags.map(|it| i32::from_str_radix(it.trim().trim_start_matches("0x"), 16));
        if matches!(flags, Ok(Ok(flags)) if flags & libc::IFF_UP == 0) {
            return Err(ProbeOutcome::Absent(format!("{interface} is set down")));
        }
        if UdpSocket::bind((*own, 0)).is_err() {
            return Err(ProbeOutcome::Absent(format!("the address {own} is gone")));
        }
        let start = Instant::now();
        loop {
            let why = match SysfsPort::with_address(*own) {
                Some(port) if port.is_active() => return Ok(port),
                Some(_) => "its port does not become active".to_owned(),
                None if SysfsPort::is_any_on(interface) => format!("its port has no GID for {own}"),
                None => return Err(ProbeOutcome::Absent("its RDMA device is gone".into())),
            };
            if start.elapsed() >= PHASE_TIMEOUT {
                return Err(ProbeOutcome::Broken(why));
            }
            sleep(RETRY_INTERVAL);
        }
    }
}

/// The objects remain until the process exits, since destroying them after a failure might block.
fn connect_and_send(session: &mut VerbsSession, to: (IpAddr, u16)) -> Result<()> {
    let id = session.cm_create_resolved_id(to.into(), None)?;
    let pd = session.alloc_pd()?;
    let endpoint = QpEndpoint::new(session, pd, id, MESSAGE_SIZE, 1)?;
    session.cm_connect(id, RdmaConnParam::default())?;
    session.cm_expect(id, CmEventType::Established, TRY_TIMEOUT)?;
    let message = [endpoint.mr.sge(0, MESSAGE_SIZE)];
    let request = IbvSendWr::new(1, SendOp::Send { imm: None }, &message);
    session.post_send(endpoint.qp, &request)?;
    let completion = session.poll_cq(endpoint.cq, 1, TRY_TIMEOUT)?.pop();
    match completion.map(|wc| wc.status) {
        Some(IbvWcStatus::Success) => session.cm_disconnect(id),
        Some(status) => Err(CallError::other(format!("its SEND ended in {status}"))),
        None => Err(CallError::other("its SEND did not complete")),
    }
}
