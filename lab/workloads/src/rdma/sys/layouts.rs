//! Has the C compiler compare our structures and constants with the installed headers.

use std::io::Write;
use std::mem::offset_of;
use std::process::{Command, Stdio};

use super::super::values::*;
use super::*;

const HEADERS: &str = "
#include <stddef.h>
#include <rdma/rdma_cma.h>
#include <rdma/ib_user_mad.h>
";

/// Pairs of a C expression and the value that the Rust declarations give it.
type CAssertions = Vec<(String, usize)>;

/// A field's path in C, which leaves out the unnamed unions.
fn c_path(fields: &[&str]) -> String {
    let named = fields.iter().filter(|field| !field.starts_with("anon"));
    named.copied().collect::<Vec<_>>().join(".")
}

macro_rules! offsets {
    ($($name:ident { $($($field:ident).+),* })*) => {
        vec![$($((
            format!("offsetof(struct {}, {})", stringify!($name), c_path(&[$(stringify!($field)),+])),
            offset_of!($name, $($field).+),
        ),)*)*]
    };
}

macro_rules! sizes {
    ($($name:ident),*) => {
        vec![$((format!("sizeof(struct {})", stringify!($name)), size_of::<$name>())),*]
    };
}

macro_rules! constants {
    ($($name:ident),*) => {
        vec![$((stringify!($name).to_owned(), $name as usize)),*]
    };
}

fn compile(assertions: CAssertions) -> Result<(), String> {
    let mut source = HEADERS.to_owned();
    for (expression, value) in assertions {
        source += &format!("_Static_assert({expression} == {value}, \"{expression}\");\n");
    }
    let mut compiler = Command::new("cc")
        .args(["-fsyntax-only", "-xc", "-"])
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .expect("this test needs a C compiler");
    let mut input = compiler.stdin.take().unwrap();
    input.write_all(source.as_bytes()).unwrap();
    drop(input);
    let output = compiler.wait_with_output().unwrap();
    let errors = String::from_utf8_lossy(&output.stderr).into_owned();
    output.status.success().then_some(()).ok_or(errors)
}

#[track_caller]
fn check(assertions: CAssertions) {
    if let Err(errors) = compile(assertions) {
        panic!("the headers (libibverbs-dev, librdmacm-dev) disagree:\n{errors}");
    }
}

#[test]
fn a_wrong_size_fails_to_compile_and_is_named() {
    let errors = compile(vec![("sizeof(struct ibv_sge)".to_owned(), 17)]).unwrap_err();
    assert!(errors.contains("sizeof(struct ibv_sge)"), "{errors}");
}

#[test]
fn fields_are_where_the_headers_have_them() {
    #[expect(non_camel_case_types)]
    type ibv_sge = IbvSge;
    check(offsets! {
        ibv_sge { addr, length, lkey }
        ibv_context_ops {
            alloc_mw, bind_mw, dealloc_mw, poll_cq, req_notify_cq, post_srq_recv, post_send,
            post_recv
        }
        ibv_async_event { element, event_type }
        ibv_mw_bind_info { mr, addr, length, mw_access_flags }
        ibv_mw_bind { wr_id, send_flags, bind_info }
        ibv_wc { wr_id, status, opcode, byte_len, anon1.imm_data, qp_num, src_qp, wc_flags }
        ibv_srq_attr { max_wr, max_sge, srq_limit }
        ibv_srq_init_attr { srq_context, attr }
        ibv_global_route { dgid, flow_label, sgid_index, hop_limit, traffic_class }
        ibv_ah_attr { grh, dlid, sl, src_path_bits, static_rate, is_global, port_num }
        ibv_qp_cap { max_send_wr, max_recv_wr, max_send_sge, max_recv_sge, max_inline_data }
        ibv_qp_init_attr { qp_context, send_cq, recv_cq, srq, cap, qp_type, sq_sig_all }
        ibv_qp_attr {
            qp_state, path_mtu, qkey, rq_psn, sq_psn, dest_qp_num, qp_access_flags, ah_attr,
            en_sqd_async_notify, sq_draining, max_rd_atomic, max_dest_rd_atomic, min_rnr_timer,
            port_num, timeout, retry_cnt, rnr_retry
        }
        ibv_recv_wr { wr_id, next, sg_list, num_sge }
        ibv_send_wr {
            wr_id, next, sg_list, num_sge, opcode, send_flags, anon1.imm_data, wr, qp_type,
            wr.rdma.remote_addr, wr.rdma.rkey, wr.atomic.remote_addr, wr.atomic.compare_add,
            wr.atomic.swap, wr.atomic.rkey, wr.ud.ah, wr.ud.remote_qpn, wr.ud.remote_qkey,
            anon2.bind_mw, anon2.bind_mw.mw, anon2.bind_mw.rkey, anon2.bind_mw.bind_info
        }
        rdma_addr { anon1.src_storage, anon2.dst_storage }
        rdma_route { addr }
        rdma_conn_param {
            private_data, private_data_len, responder_resources, initiator_depth, flow_control,
            retry_count, rnr_retry_count, srq, qp_num
        }
        rdma_ud_param { private_data, private_data_len, ah_attr, qp_num, qkey }
        rdma_cm_event { id, listen_id, event, status, param }
        ibv_ece { vendor_id, options, comp_mask }
        ib_user_mad_reg_req2 {
            id, qpn, mgmt_class, mgmt_class_version, res, flags, method_mask, oui, rmpp_version
        }
        ib_user_mad_hdr {
            id, status, timeout_ms, retries, length, qpn, qkey, lid, sl, path_bits, grh_present,
            gid_index, hop_limit, traffic_class, gid, flow_label, pkey_index, reserved
        }
        ibv_context { device, ops, cmd_fd, async_fd }
        ibv_mr { lkey, rkey }
        ibv_mw { rkey }
        ibv_comp_channel { fd }
        ibv_cq { channel, cqe }
        ibv_qp { handle, qp_num, state, qp_type }
        rdma_event_channel { fd }
        rdma_cm_id { verbs, context, qp, route, ps }
    });
}

#[test]
fn whole_structures_have_the_headers_sizes() {
    check(sizes! {
        ibv_context_ops, ibv_async_event, ibv_mw_bind_info, ibv_mw_bind, ibv_wc, ibv_srq_attr,
        ibv_srq_init_attr, ibv_global_route, ibv_ah_attr, ibv_qp_cap, ibv_qp_init_attr, ibv_qp_attr,
        ibv_recv_wr, ibv_send_wr, rdma_addr, rdma_route, rdma_conn_param, rdma_ud_param,
        rdma_cm_event, ibv_ece, ib_user_mad_reg_req2, ib_user_mad_hdr
    });
}

#[test]
fn constants_have_the_headers_values() {
    check(constants! {
        IBV_QP_STATE, IBV_QP_EN_SQD_ASYNC_NOTIFY, IBV_QP_ACCESS_FLAGS, IBV_QP_PKEY_INDEX,
        IBV_QP_PORT, IBV_QP_QKEY, IBV_QP_AV, IBV_QP_PATH_MTU, IBV_QP_TIMEOUT, IBV_QP_RETRY_CNT,
        IBV_QP_RNR_RETRY, IBV_QP_RQ_PSN, IBV_QP_MAX_QP_RD_ATOMIC, IBV_QP_MIN_RNR_TIMER,
        IBV_QP_SQ_PSN, IBV_QP_MAX_DEST_RD_ATOMIC, IBV_QP_DEST_QPN, IBV_SRQ_MAX_WR, IBV_SRQ_LIMIT,
        IBV_WC_GRH, IBV_WC_WITH_IMM, IBV_WC_WITH_INV, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE_WITH_IMM,
        IBV_WR_SEND, IBV_WR_SEND_WITH_IMM, IBV_WR_RDMA_READ, IBV_WR_ATOMIC_CMP_AND_SWP,
        IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WR_LOCAL_INV, IBV_WR_BIND_MW, IBV_WR_SEND_WITH_INV,
        RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, RDMA_OPTION_ID_ACK_TIMEOUT,
        RDMA_IOCTL_MAGIC
    });
}

#[test]
fn enumerations_and_flags_have_the_headers_values() {
    let access = IbvAccess::all().iter_names();
    let access = access.map(|(name, flag)| (format!("IBV_ACCESS_{name}"), flag.bits()));
    let send = IbvSendFlags::all().iter_names();
    let send = send.map(|(name, flag)| (format!("IBV_SEND_{name}"), flag.bits()));
    let enumerations = [
        AsyncEventType::constants(),
        CmEventType::constants(),
        RdmaPortSpace::constants(),
        IbvQpState::constants(),
        IbvQpType::constants(),
        IbvWcOpcode::constants(),
        IbvWcStatus::constants(),
    ];
    // FLUSH is newer than Debian 12's headers. Its values are checked by using them on rxe.
    let is_flush = |name: &str| name == "IBV_WC_FLUSH" || name.starts_with("IBV_ACCESS_FLUSH");
    let assertions = enumerations.into_iter().flatten().chain(access).chain(send);
    let assertions = assertions.filter(|(name, _)| !is_flush(name));
    check(
        assertions
            .map(|(name, value)| (name, value as usize))
            .collect(),
    );
}
