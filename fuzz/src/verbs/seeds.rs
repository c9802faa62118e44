//! The commands of correct programs. Each step is executed while it is recorded, and must succeed.

use std::mem::offset_of;
use std::os::unix::fs::FileExt;

use rockfall_abi::rxe::*;
use rockfall_abi::ucma::{self, *};
use rockfall_abi::uverbs::{command::*, qp_mask::*, *};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::program::{FAKE_BASE, Program, op};
use crate::script;

const RESPONSE: u64 = FAKE_BASE;
const BUFFER: u64 = FAKE_BASE + 4096;
const GID: [u8; 16] = [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 192, 0, 2, 1];
/// The first object of each kind has this handle.
const FIRST: u32 = 1;

/// A structure that is zero but for the fields given.
macro_rules! with {
    ($name:ident { $($fields:tt)* }) => { $name { $($fields)*, ..Default::default() } };
}

struct SeedRecorder {
    program: Program,
    steps: Vec<Vec<u8>>,
}

impl SeedRecorder {
    fn seed(scenario: impl FnOnce(&mut Self)) -> Vec<u8> {
        let mut recording = Self {
            program: Program::start(),
            steps: Vec::new(),
        };
        scenario(&mut recording);
        script::join(&recording.steps)
    }

    #[track_caller]
    fn step<T: FromBytes>(&mut self, parts: &[&[u8]]) -> T {
        let step = parts.concat();
        let was_done = self.program.run(&mut script::steps(&step).next().unwrap());
        assert!(was_done, "{step:x?}");
        self.steps.push(step);
        T::read_from_prefix(&self.program.response()).unwrap().0
    }

    #[track_caller]
    fn uverbs<T: FromBytes>(&mut self, command: u32, body: impl IntoBytes + Immutable) -> T {
        let header = with!(ib_uverbs_cmd_hdr {
            command,
            out_words: 128
        });
        // Only the command that creates a CQ names another file: the completion channel, which is
        // opened after the context's pipe.
        let named = if command == CREATE_CQ { 2 } else { 0 };
        self.step(&[&[op::UVERBS, named], header.as_bytes(), body.as_bytes()])
    }

    #[track_caller]
    fn ucma<T: FromBytes>(&mut self, cmd: u32, body: impl IntoBytes + Immutable) -> T {
        let header = with!(rdma_ucm_cmd_hdr { cmd, out: 512 });
        self.step(&[&[op::UCMA, 1, 1], header.as_bytes(), body.as_bytes()])
    }

    /// Makes a context, a PD, a channel, a CQ and a region. Gives the CQ's ring and the region's key.
    fn open(&mut self) -> (mminfo, u32) {
        let response = RESPONSE;
        for command in [GET_CONTEXT, QUERY_DEVICE, ALLOC_PD, CREATE_COMP_CHANNEL] {
            self.uverbs::<()>(command, response);
        }
        let cq = with!(ib_uverbs_create_cq { response, cqe: 7 });
        let [_, offset] = self.uverbs::<[u64; 2]>(CREATE_CQ, cq);
        self.uverbs::<()>(REQ_NOTIFY_CQ, [FIRST, 0]);
        let region = ib_uverbs_reg_mr {
            response,
            start: BUFFER,
            length: 8192,
            hca_va: BUFFER,
            pd_handle: FIRST,
            access_flags: 0x1f,
        };
        let region: ib_uverbs_reg_mr_resp = self.uverbs(REG_MR, region);
        (with!(mminfo { offset }), region.lkey)
    }

    /// Makes a QP in RTS that is connected to itself, and returns its rings.
    fn looped_qp(&mut self, qp_type: u8) -> rxe_create_qp_resp {
        let qp = with!(ib_uverbs_create_qp {
            response: RESPONSE,
            pd_handle: FIRST,
            send_cq_handle: FIRST,
            recv_cq_handle: FIRST,
            max_send_wr: 3,
            max_recv_wr: 3,
            max_send_sge: 1,
            max_recv_sge: 1,
            sq_sig_all: 1,
            qp_type
        });
        let created: [u8; 64] = self.uverbs(CREATE_QP, qp);
        let (qp, rings) = ib_uverbs_create_qp_resp::read_from_prefix(&created).unwrap();
        let path = AV | PATH_MTU | DEST_QPN | RQ_PSN;
        let masks = match qp_type {
            qp_type::UD => [PORT | PKEY_INDEX | QKEY, 0, SQ_PSN],
            qp_type::UC => [PORT | PKEY_INDEX | ACCESS_FLAGS, path, SQ_PSN],
            _ => [
                PORT | PKEY_INDEX | ACCESS_FLAGS,
                path | MAX_DEST_RD_ATOMIC | MIN_RNR_TIMER,
                SQ_PSN | TIMEOUT | RETRY_CNT | RNR_RETRY | MAX_QP_RD_ATOMIC,
            ],
        };
        for (qp_state, mask) in (1..).zip(masks) {
            let change = with!(ib_uverbs_modify_qp {
                dest: with!(ib_uverbs_qp_dest {
                    dgid: GID,
                    sgid_index: 1,
                    is_global: 1,
                    port_num: 1
                }),
                qp_handle: FIRST,
                attr_mask: STATE | mask,
                qp_state,
                dest_qp_num: qp.qpn,
                qp_access_flags: 0xf,
                path_mtu: 3,
                max_rd_atomic: 1,
                max_dest_rd_atomic: 1,
                port_num: 1,
                timeout: 14,
                retry_cnt: 1,
                rnr_retry: 1
            });
            self.uverbs::<()>(MODIFY_QP, change);
        }
        rxe_create_qp_resp::read_from_bytes(rings).unwrap()
    }

    /// Fills a ring's first slot, and posts it.
    fn post(&mut self, ring: mminfo, request: &[u8], buffer: rxe_sge) {
        let at = |offset: usize| {
            let [high, low] = (offset as u16).to_be_bytes();
            [op::RING, (ring.offset / 4096) as u8, high, low]
        };
        self.step::<()>(&[&at(size_of::<rxe_queue_buf>()), request, buffer.as_bytes()]);
        let producer = at(offset_of!(rxe_queue_buf, producer_index));
        self.step::<()>(&[&producer, 1u32.as_bytes()]);
    }

    fn transfer(&mut self, qp_type: u8, opcode: u32) {
        let (cq, lkey) = self.open();
        let rings = self.looped_qp(qp_type);
        let buffer = |length| rxe_sge {
            addr: BUFFER,
            length,
            lkey,
        };
        let dma = with!(rxe_dma_info { num_sge: 1 });
        self.post(
            rings.rq_mi,
            with!(rxe_recv_wqe { dma }).as_bytes(),
            buffer(4096),
        );
        let mut send = with!(rxe_send_wqe {
            wr: with!(rxe_send_wr { opcode }),
            dma
        });
        let mut remote = [BUFFER, lkey.into(), 0, lkey.into()];
        if qp_type == qp_type::UD {
            let grh = with!(ib_uverbs_global_route {
                dgid: GID,
                sgid_index: 1
            });
            let attr = with!(ib_uverbs_ah_attr {
                grh,
                is_global: 1,
                port_num: 1
            });
            let handle = with!(ib_uverbs_create_ah {
                response: RESPONSE,
                pd_handle: FIRST,
                attr
            });
            self.uverbs::<()>(CREATE_AH, handle);
            remote = [17, u64::from(FIRST) << 32, 0, 0];
        }
        send.wr.wr[..32].copy_from_slice(remote.as_bytes());
        self.post(rings.sq_mi, send.as_bytes(), buffer(8));
        let doorbell = with!(ib_uverbs_post_send {
            response: RESPONSE,
            qp_handle: FIRST
        });
        self.uverbs::<()>(POST_SEND, doorbell);

        let mut completion = ib_uverbs_wc::default();
        let first_slot = cq.offset + size_of::<rxe_queue_buf>() as u64;
        (self
            .program
            .rings()
            .read_exact_at(completion.as_mut_bytes(), first_slot))
        .unwrap();
        assert_eq!((completion.qp_num, completion.status), (17, 0));
        self.step::<()>(&[&[op::FILE, 2, 0]]);
        for command in [QUERY_QP, DESTROY_QP, DESTROY_CQ] {
            self.uverbs::<()>(command, [RESPONSE, FIRST.into()]);
        }
    }

    fn other_objects(&mut self) {
        self.open();
        let pair = |low: u32, high: u32| u64::from(high) << 32 | u64::from(low);
        self.uverbs::<()>(QUERY_PORT, [RESPONSE, 1]);
        self.uverbs::<()>(QUERY_DEVICE | FLAG_EXTENDED, [RESPONSE, 0, 0]);
        self.uverbs::<()>(RESIZE_CQ, [RESPONSE, pair(FIRST, 100)]);
        self.uverbs::<()>(ALLOC_MW, [RESPONSE, pair(FIRST, 2)]);
        self.uverbs::<()>(CREATE_SRQ, [RESPONSE, 0, pair(FIRST, 7), pair(1, 0)]);
        self.uverbs::<()>(MODIFY_SRQ, [pair(FIRST, 3), pair(15, 1), RESPONSE]);
        self.looped_qp(qp_type::UD);
        let mut gid = GID;
        gid[12] = 239;
        for command in [ATTACH_MCAST, DETACH_MCAST] {
            self.uverbs::<()>(
                command,
                with!(ib_uverbs_attach_mcast {
                    gid,
                    qp_handle: FIRST
                }),
            );
        }
        for command in [QUERY_SRQ, DESTROY_SRQ, DESTROY_QP] {
            self.uverbs::<()>(command, [RESPONSE, FIRST.into()]);
        }
        for command in [DEALLOC_MW, DEREG_MR, DEALLOC_PD] {
            self.uverbs::<()>(command, FIRST);
        }
    }

    fn connection(&mut self, ps: u16) {
        use ucma::command::*;
        let response = RESPONSE;
        self.step::<()>(&[&[op::OPEN]]);
        let [listener, id] = [1, 2].map(|uid| {
            self.ucma::<u32>(CREATE_ID, with!(rdma_ucm_create_id { uid, response, ps }))
        });
        let addr = with!(sockaddr_in6 {
            sin6_family: 2,
            sin6_port: [1, 1],
            sin6_flowinfo: [192, 0, 2, 1]
        });
        self.ucma::<()>(
            SET_OPTION,
            with!(rdma_ucm_set_option {
                optval: BUFFER,
                id,
                optlen: 1
            }),
        );
        self.ucma::<()>(BIND_IP, with!(rdma_ucm_bind_ip { addr, id: listener }));
        self.ucma::<()>(LISTEN, [listener, 1]);
        self.resolve(id, addr);
        self.ucma::<()>(RESOLVE_ROUTE, [id, 0]);
        self.ucma::<()>(QUERY_ROUTE, with!(rdma_ucm_query { response, id }));
        let conn_param = |qp_num| with!(rdma_ucm_conn_param { qp_num, valid: 1 });
        self.ucma::<()>(
            CONNECT,
            with!(rdma_ucm_connect {
                conn_param: conn_param(17),
                id
            }),
        );
        let [.., request] = [(); 3].map(|()| self.ucma::<rdma_ucm_event_resp>(GET_EVENT, response));
        assert_eq!(request.event, cm_event::CONNECT_REQUEST);
        let accept = with!(rdma_ucm_accept {
            uid: 3,
            conn_param: conn_param(18),
            id: request.id
        });
        self.ucma::<()>(ACCEPT, accept);
        self.ucma::<()>(GET_EVENT, response);
        if ps == TCP {
            self.ucma::<()>(
                INIT_QP_ATTR,
                rdma_ucm_init_qp_attr {
                    response,
                    id,
                    qp_state: 2,
                },
            );
            self.ucma::<()>(ACCEPT, with!(rdma_ucm_accept { id }));
            self.ucma::<()>(DISCONNECT, id);
        } else {
            self.ucma::<()>(MIGRATE_ID, with!(rdma_ucm_migrate_id { response, id }));
        }
        self.step::<()>(&[&[op::WAIT, 32]]);
        self.ucma::<()>(DESTROY_ID, with!(rdma_ucm_destroy_id { response, id }));
    }

    fn resolve(&mut self, id: u32, dst_addr: sockaddr_in6) {
        let body = with!(rdma_ucm_resolve_ip { dst_addr, id });
        self.ucma::<()>(ucma::command::RESOLVE_IP, body);
    }

    fn multicast(&mut self) {
        use ucma::command::*;
        let response = RESPONSE;
        self.step::<()>(&[&[op::OPEN]]);
        let id = self.ucma(
            CREATE_ID,
            with!(rdma_ucm_create_id {
                uid: 1,
                response,
                ps: UDP
            }),
        );
        let addr = with!(sockaddr_in6 {
            sin6_family: 2,
            sin6_flowinfo: [239, 0, 0, 1]
        });
        self.resolve(id, addr);
        let id = self.ucma(
            JOIN_IP_MCAST,
            with!(rdma_ucm_join_ip_mcast { response, addr, id }),
        );
        self.ucma::<()>(LEAVE_MCAST, with!(rdma_ucm_destroy_id { response, id }));
    }
}

/// rdma_cm's port spaces.
const TCP: u16 = 0x0106;
const UDP: u16 = 0x0111;

pub(super) fn all() -> Vec<Vec<u8>> {
    let reliable = (opcode::RDMA_WRITE..=opcode::ATOMIC_FETCH_AND_ADD).map(|it| (qp_type::RC, it));
    let transfers = reliable.chain([(qp_type::UC, opcode::SEND), (qp_type::UD, opcode::SEND)]);
    let mut seeds: Vec<_> = transfers
        .map(|(qp_type, opcode)| SeedRecorder::seed(|it| it.transfer(qp_type, opcode)))
        .collect();
    seeds.extend([TCP, UDP].map(|space| SeedRecorder::seed(|it| it.connection(space))));
    seeds.extend([SeedRecorder::other_objects, SeedRecorder::multicast].map(SeedRecorder::seed));
    for rule in [
        "fail verb.post-send errno=ENOMEM",
        "complete verb.post-recv status=local-length",
        "raise verb.post-send event=device-fatal",
        "raise verb.accept event=device-removal",
        "raise verb.post-send event=gid-change opcode=send",
        "raise verb.accept event=reboot",
        "drop cm.rep",
    ] {
        let rule = [&[op::RULE], rule.as_bytes()].concat();
        seeds.extend([2, 9].map(|seed| script::join(&[rule.clone(), seeds[seed].clone()])));
    }
    seeds
}
