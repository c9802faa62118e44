//! The calls that a test can make in a guest, and the `verbs-peer` program that makes them there.
//!
//! Each request is one line of JSON on the program's standard input, such as `{"alloc_pd":{}}`. The
//! reply is one line on its standard output: `{"Ok":...}` or `{"Err":...}`.

use std::collections::BTreeMap;
use std::io::{self, BufRead, Write};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use rockfall_workloads::rdma::*;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{TIMEOUT, VerbsPeer};

/// Defines a request and a `VerbsPeer` method for each listed method of `VerbsSession`.
macro_rules! calls {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {
        #[derive(Serialize, Deserialize)]
        #[expect(non_camel_case_types, reason = "each variant has its method's name")]
        enum PeerRequest {
            $($name { $($argument: $type),* },)*
        }

        impl PeerRequest {
            fn perform(self, session: &mut VerbsSession) -> serde_json::Result<String> {
                match self {
                    $(Self::$name { $($argument),* } => {
                        let result: Result<$result> = session.$name($($argument),*);
                        serde_json::to_string(&result)
                    })*
                }
            }
        }

        impl VerbsPeer {
            $(
                #[doc = concat!("Calls [`VerbsSession::", stringify!($name), "`] in the guest.")]
                pub fn $name(&mut self, $($argument: $type),*) -> Result<$result> {
                    self.call(&PeerRequest::$name { $($argument),* })
                }
            )*
        }
    };
}

calls! {
    fn alloc_pd() -> IbvPd;
    fn dealloc_pd(pd: IbvPd) -> ();
    fn reg_mr(pd: IbvPd, length: usize, access: IbvAccess) -> IbvMr;
    fn dereg_mr(mr: IbvMr) -> ();
    fn write_mr(mr: IbvMr, offset: usize, bytes: Vec<u8>) -> ();
    fn read_mr(mr: IbvMr, offset: usize, length: usize) -> Vec<u8>;
    fn fill_mr(mr: IbvMr, offset: usize, length: usize, seed: u64) -> ();
    fn digest_mr(mr: IbvMr, offset: usize, length: usize) -> u32;
    fn alloc_mw(pd: IbvPd, mw_type: IbvMwType) -> IbvMw;
    fn bind_mw(qp: IbvQp, mw: IbvMw, wr_id: u64, bind: MwBind) -> u32;
    fn dealloc_mw(mw: IbvMw) -> ();

    fn create_cq(entries: u32) -> IbvCq;
    fn resize_cq(cq: IbvCq, entries: u32) -> u32;
    fn destroy_cq(cq: IbvCq) -> ();
    fn poll_cq(cq: IbvCq, count: usize, timeout: Duration) -> Vec<IbvWc>;
    fn req_notify_cq(cq: IbvCq, solicited_only: bool) -> ();
    fn get_cq_event(cq: IbvCq, timeout: Duration) -> bool;
    fn get_async_event(timeout: Duration) -> Option<AsyncEvent>;

    fn create_srq(pd: IbvPd, max_wr: u32) -> IbvSrq;
    fn set_srq_limit(srq: IbvSrq, srq_limit: u32) -> ();
    fn srq_limit(srq: IbvSrq) -> u32;
    fn destroy_srq(srq: IbvSrq) -> ();

    fn create_qp(init: IbvQpInit) -> IbvQp;
    fn set_qp_state(qp: IbvQp, state: IbvQpState) -> ();
    fn set_qp_access(qp: IbvQp, access: IbvAccess) -> ();
    fn set_up_qp(qp: IbvQp, setup: QpSetup) -> ();
    fn query_qp(qp: IbvQp) -> (IbvQpState, QpSetup);
    fn destroy_qp(qp: IbvQp) -> ();
    fn create_ah(pd: IbvPd, dest: IpAddr) -> IbvAh;
    fn attach_mcast(qp: IbvQp, group: IpAddr) -> ();
    fn detach_mcast(qp: IbvQp, group: IpAddr) -> ();

    fn post_sends(qp: IbvQp, requests: Vec<IbvSendWr>) -> ();
    fn post_recv(qp: IbvQp, wr_id: u64, sg_list: Vec<IbvSge>) -> ();
    fn post_srq_recv(srq: IbvSrq, wr_id: u64, sg_list: Vec<IbvSge>) -> ();

    fn counters() -> BTreeMap<String, u64>;

    fn cm_create_id(port_space: RdmaPortSpace) -> CmId;
    fn cm_destroy_id(id: CmId) -> ();
    fn cm_set_ack_timeout(id: CmId, code: u8) -> ();
    fn cm_bind(id: CmId, address: SocketAddr) -> ();
    fn cm_listen(id: CmId, backlog: u16) -> ();
    fn cm_resolve(id: CmId, to: SocketAddr) -> ();
    fn cm_create_qp(id: CmId, init: IbvQpInit) -> IbvQp;
    fn cm_connect(id: CmId, param: RdmaConnParam) -> ();
    fn cm_accept(id: CmId, param: RdmaConnParam) -> ();
    fn cm_reject(id: CmId, private_data: Vec<u8>) -> ();
    fn cm_establish(id: CmId) -> ();
    fn cm_notify_established(id: CmId) -> ();
    fn cm_disconnect(id: CmId) -> ();
    fn cm_set_local_ece(id: CmId, ece: IbvEce) -> ();
    fn cm_get_remote_ece(id: CmId) -> IbvEce;
    fn cm_get_event(timeout: Duration) -> Option<CmEvent>;

    fn mad_register(registration: MadRegistration) -> MadAgent;
    fn mad_unregister(agent: MadAgent) -> ();
    fn mad_send(agent: MadAgent, mad: MadSend) -> ();
    fn mad_recv(agent: MadAgent, timeout: Duration) -> Option<MadReceived>;
}

impl VerbsPeer {
    fn call<T: DeserializeOwned>(&mut self, request: &PeerRequest) -> Result<T> {
        let request = serde_json::to_string(request).map_err(CallError::other)?;
        let sent = self.0.write(format!("{request}\n"));
        let reply = sent.and_then(|()| self.0.read_line(TIMEOUT + crate::guest::TIMEOUT));
        let reply = reply
            .map_err(|error| CallError::other(format!("no answer to {request:.200}: {error}")))?;
        serde_json::from_str(&reply)
            .map_err(|error| CallError::other(format!("cannot read {reply:.200}: {error}")))?
    }
}

/// Serves the requests on standard input, on the named RDMA device or else on the first.
pub fn serve(device: Option<&str>) -> Result<()> {
    let mut session = VerbsSession::on_device(device)?;
    let mut output = io::stdout().lock();
    for line in io::stdin().lock().lines() {
        let reply = match serde_json::from_str::<PeerRequest>(&line.map_err(CallError::other)?) {
            Ok(request) => request.perform(&mut session),
            Err(error) => serde_json::to_string(&Err::<(), _>(CallError::other(error))),
        };
        let reply = reply.map_err(CallError::other)? + "\n";
        output
            .write_all(reply.as_bytes())
            .map_err(CallError::other)?;
    }
    Ok(())
}
