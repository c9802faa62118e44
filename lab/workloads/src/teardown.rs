//! `guest teardown`: tries to destroy a CQ in use, and then destroys its QP with packets in flight.

use std::net::IpAddr;
use std::time::Duration;

use rockfall_clock::duration;

use super::endpoint::{QpEndpoint, small_qp};
use super::rdma::{
    CallError, CmEventType, IbvAccess, IbvPd, IbvQpType, IbvSendWr, QpSetup, RdmaConnParam, Result,
    SendOp, SysfsPort, VerbsSession,
};
use super::signals::ScenarioSignals;
use super::{DEFAULT_PORT, report};

/// How long to wait for the connection. The CM's own retries end sooner.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(120);
/// The code for an ACK timeout of 67 ms, the same as in `ibv_rc_pingpong`.
const ACK_TIMEOUT_CODE: u8 = 14;
/// The destination QP of datagrams. It need not exist, because a sender gets no reply.
const UNUSED_QPN: u32 = 0xff_fffe;

/// The arguments of `guest teardown`.
#[derive(clap::Args)]
pub struct TeardownArguments {
    /// Where the sends go
    address: IpAddr,
    /// The QP's type; an RC QP connects first
    #[arg(long, value_enum, default_value_t = TeardownQpType::Ud)]
    qp: TeardownQpType,
    /// The port that an RC QP connects to
    #[arg(long, default_value_t = DEFAULT_PORT)]
    port: u16,
    /// How many sends to post
    #[arg(long, default_value_t = 1500, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    count: u16,
    /// Their size
    #[arg(long, default_value_t = 1024, value_name = "BYTES")]
    size: u32,
    /// Tear down when all have completed, or when none has for this long
    #[arg(long = "patience", default_value = "2s", value_name = "DURATION", value_parser = duration::parse)]
    timeout: Duration,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum TeardownQpType {
    Ud,
    Rc,
}

impl TeardownArguments {
    pub(super) fn run(self) -> Result<()> {
        let mut signals = ScenarioSignals::listen()?;
        let mut session = VerbsSession::open(SysfsPort::towards(self.address)?)?;
        let pd = session.alloc_pd()?;
        let (endpoint, op) = match self.qp {
            TeardownQpType::Ud => self.ud_endpoint(&mut session, pd)?,
            TeardownQpType::Rc => self.rc_endpoint(&mut session, pd)?,
        };
        report::line(format_args!("ready qpn={}", endpoint.qp.qpn));
        if signals.wait_to_go() {
            self.send(&mut session, &endpoint, op)?;
        }
        let QpEndpoint { cq, qp, .. } = endpoint;
        if report::timed("ibv_destroy_cq", || session.destroy_cq(cq)).is_ok() {
            return Err(CallError::other("the CQ was destroyed under its QP"));
        }
        report::timed("ibv_destroy_qp", || session.destroy_qp(qp))?;
        report::timed("ibv_destroy_cq", || session.destroy_cq(cq))
    }

    fn ud_endpoint(&self, session: &mut VerbsSession, pd: IbvPd) -> Result<(QpEndpoint, SendOp)> {
        let cq = session.create_cq(self.count.into())?;
        let mr = session.reg_mr(pd, self.size.max(1) as usize, IbvAccess::LOCAL_WRITE)?;
        let qp = session.create_qp(small_qp(IbvQpType::Ud, pd, cq, self.count.into()))?;
        session.set_up_qp(qp, QpSetup::new(self.address, UNUSED_QPN))?;
        let op = SendOp::SendTo {
            ah: session.create_ah(pd, self.address)?,
            qpn: UNUSED_QPN,
            qkey: QpSetup::QKEY,
            imm: None,
        };
        Ok((QpEndpoint { cq, mr, qp }, op))
    }

    fn rc_endpoint(&self, session: &mut VerbsSession, pd: IbvPd) -> Result<(QpEndpoint, SendOp)> {
        let id = session
            .cm_create_resolved_id((self.address, self.port).into(), Some(ACK_TIMEOUT_CODE))?;
        let endpoint = QpEndpoint::new(session, pd, id, self.size, self.count.into())?;
        session.cm_connect(id, RdmaConnParam::default())?;
        report::cm_event(&session.cm_expect(id, CmEventType::Established, CONNECT_TIMEOUT)?);
        Ok((endpoint, SendOp::Send { imm: None }))
    }

    fn send(&self, session: &mut VerbsSession, endpoint: &QpEndpoint, op: SendOp) -> Result<()> {
        let data = [endpoint.mr.sge(0, self.size)];
        for number in 1..=self.count {
            session.post_send(endpoint.qp, &IbvSendWr::new(number.into(), op, &data))?;
        }
        let mut completed = 0;
        while completed < self.count && !session.poll_cq(endpoint.cq, 1, self.timeout)?.is_empty() {
            completed += 1;
        }
        report::line(format_args!(
            "sent posted={} completed={completed}",
            self.count
        ));
        Ok(())
    }
}
