/* Two QPs, a and b, and ways to say what has happened to them. */

#include "edges.h"

/* How long to wait for a required event, and for an optional one. */
enum { TIMEOUT_MS = 4000, QUIET_MS = 60 };

struct ibv_context *context;
struct ibv_pd *pd;
union ibv_gid gid;
struct end a, b;
/* With no ACK timeout, a slow machine sends nothing twice. */
struct ibv_qp_attr settings = {
	.port_num = 1, .qp_access_flags = ALL, .qkey = QKEY, .path_mtu = IBV_MTU_1024, .rq_psn = 100, .sq_psn = 100,
	.max_dest_rd_atomic = 4, .max_rd_atomic = 4, .min_rnr_timer = 1, .retry_cnt = 1, .rnr_retry = 1,
};

static const char *const STATUSES[] = {
	"SUCCESS", "LOC_LEN", "LOC_QP_OP", "LOC_EEC_OP", "LOC_PROT", "FLUSH", "MW_BIND", "BAD_RESP", "LOC_ACCESS",
	"REM_INV_REQ", "REM_ACCESS", "REM_OP", "RETRY_EXC", "RNR_RETRY_EXC",
};
static const char *const STATES[] = { "RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR" };
static const char *const EVENTS[] = {
	"CQ_ERR", "QP_FATAL", "QP_REQ_ERR", "QP_ACCESS_ERR", "COMM_EST", "SQ_DRAINED", "PATH_MIG", "PATH_MIG_ERR",
	"DEVICE_FATAL", "PORT_ACTIVE", "PORT_ERR", "LID_CHANGE", "PKEY_CHANGE", "SM_CHANGE", "SRQ_ERR", "SRQ_LIMIT",
	"LAST_WQE",
};
#define NAME(names, index) ((int)(index) < COUNT(names) ? names[index] : "other")

char *map(size_t length)
{
	return mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

struct ibv_ah_attr address(void)
{
	return (struct ibv_ah_attr){ .is_global = 1, .port_num = 1, .grh = { gid, .sgid_index = 1, .hop_limit = 64 } };
}

struct ibv_qp_init_attr qp_wanted(struct end *end, enum ibv_qp_type type)
{
	NEED(end->sends = end->sends ?: ibv_create_cq(context, 31, NULL, NULL, 0));
	NEED(end->receives = end->receives ?: ibv_create_cq(context, 31, NULL, NULL, 0));
	return (struct ibv_qp_init_attr){
		.send_cq = end->sends, .recv_cq = end->receives, .qp_type = type, .cap = { 7, 7, 2, 2, 64 },
	};
}

void create(struct end *end, enum ibv_qp_type type, struct ibv_srq *srq)
{
	struct ibv_qp_init_attr wanted = qp_wanted(end, type);

	wanted.srq = srq;
	NEED(end->qp = ibv_create_qp(pd, &wanted));
	if (end->mr)
		return;
	end->buffer = memset(map(BUFFER), end == &a ? 'a' : 'b', BUFFER);
	NEED(end->mr = ibv_reg_mr(pd, end->buffer, BUFFER, ALL | IBV_ACCESS_MW_BIND));
}

int mask_for(enum ibv_qp_type type, enum ibv_qp_state state)
{
	int peer = type == IBV_QPT_UD ? 0 : IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
	int reliable = type == IBV_QPT_RC ? ~0 : 0;

	switch (state) {
	case IBV_QPS_INIT:
		return IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | (peer ? IBV_QP_ACCESS_FLAGS : IBV_QP_QKEY);
	case IBV_QPS_RTR:
		return IBV_QP_STATE | peer | (reliable & (IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
	case IBV_QPS_RTS:
		return IBV_QP_STATE | IBV_QP_SQ_PSN |
		       (reliable & (IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC));
	default:
		return IBV_QP_STATE;
	}
}

int move(struct end *end, enum ibv_qp_state state)
{
	return ibv_modify_qp(end->qp, &(struct ibv_qp_attr){ .qp_state = state }, IBV_QP_STATE);
}

/* rxe drains a send queue in the background, and refuses to modify the QP until it is done. */
static void wait_until_drained(struct end *end)
{
	struct ibv_qp_attr attr;

	for (int waited_ms = 0;; waited_ms++) {
		NEED(waited_ms < 10000 && !ibv_query_qp(end->qp, &attr, IBV_QP_STATE, &(struct ibv_qp_init_attr){}));
		if (!attr.sq_draining)
			return;
		usleep(1000);
	}
}

void advance(struct end *end, struct end *peer, enum ibv_qp_state state)
{
	settings.ah_attr = address();
	settings.dest_qp_num = peer->qp->qp_num;
	for (settings.qp_state = IBV_QPS_INIT; settings.qp_state <= IBV_QPS_RTS; settings.qp_state++)
		if (settings.qp_state <= state)
			NEED(!(errno = ibv_modify_qp(end->qp, &settings, mask_for(end->qp->qp_type, settings.qp_state))));
	if (state > IBV_QPS_RTS)
		NEED(!(errno = move(end, state)));
	if (state == IBV_QPS_SQD)
		wait_until_drained(end);
}

void pair(enum ibv_qp_type type)
{
	create(&a, type, NULL);
	create(&b, type, NULL);
	advance(&a, &b, IBV_QPS_RTS);
	advance(&b, &a, IBV_QPS_RTS);
}

struct ibv_srq *create_srq(int depth)
{
	struct ibv_srq *srq = ibv_create_srq(pd, &(struct ibv_srq_init_attr){ .attr = { depth, 2 } });

	NEED(srq);
	return srq;
}

struct ibv_send_wr request(enum ibv_wr_opcode opcode, struct ibv_sge *sge, uint32_t length)
{
	static uint64_t id;
	struct ibv_send_wr wr = {
		.wr_id = ++id, .sg_list = sge, .num_sge = 1, .opcode = opcode, .send_flags = IBV_SEND_SIGNALED,
		.imm_data = htobe32(77), .wr.rdma = { (uintptr_t)b.buffer, b.mr->rkey },
	};
	struct ibv_ah_attr to = address();

	*sge = (struct ibv_sge){ (uintptr_t)a.buffer, length, a.mr->lkey };
	if (a.qp->qp_type == IBV_QPT_UD)
		wr.wr.ud = (typeof(wr.wr.ud)){ ibv_create_ah(pd, &to), b.qp->qp_num, QKEY };
	else if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD || opcode == IBV_WR_ATOMIC_CMP_AND_SWP)
		wr.wr.atomic = (typeof(wr.wr.atomic)){ (uintptr_t)b.buffer, 1, 2, b.mr->rkey };
	return wr;
}

int post(struct end *end, struct ibv_send_wr *wr)
{
	struct ibv_send_wr *bad;

	return ibv_post_send(end->qp, wr, &bad);
}

int post_plain(enum ibv_wr_opcode opcode, uint32_t length)
{
	struct ibv_sge sge;
	struct ibv_send_wr wr = request(opcode, &sge, length);

	return post(&a, &wr);
}

int post_sge(struct end *end, uint64_t id, struct ibv_sge sge)
{
	struct ibv_recv_wr *bad, wr = { .wr_id = id, .sg_list = &sge, .num_sge = 1 };

	return end->qp->srq ? ibv_post_srq_recv(end->qp->srq, &wr, &bad) : ibv_post_recv(end->qp, &wr, &bad);
}

int post_receive(struct end *end, uint64_t id)
{
	return post_sge(end, id, (struct ibv_sge){ (uintptr_t)end->buffer, BUFFER, end->mr->lkey });
}

static int next_completion(struct ibv_cq *cq, struct ibv_wc *wc, int milliseconds)
{
	while (ibv_poll_cq(cq, 1, wc) != 1) {
		if ((milliseconds -= 2) < 0)
			return 0;
		usleep(2000);
	}
	return 1;
}

const char *outcome(struct ibv_cq *cq)
{
	struct ibv_wc wc;

	return next_completion(cq, &wc, TIMEOUT_MS) ? NAME(STATUSES, wc.status) : "nothing";
}

static const char *whose(uint32_t qpn)
{
	return a.qp && qpn == a.qp->qp_num ? "a" : b.qp && qpn == b.qp->qp_num ? "b" : qpn ? "other" : "0";
}

/* Fields that are 0 are left out. */
static void note_completion(const char *queue, struct ibv_wc *wc)
{
	const struct { const char *name; unsigned value; } fields[] = {
		{ "op", wc->opcode }, { "len", wc->byte_len }, { "flags", wc->wc_flags }, { "vendor", wc->vendor_err },
		{ "imm", wc->wc_flags & IBV_WC_WITH_IMM ? be32toh(wc->imm_data) : !!wc->invalidated_rkey },
		{ "pkey", wc->pkey_index }, { "slid", wc->slid }, { "sl", wc->sl }, { "bits", wc->dlid_path_bits },
	};

	note("%s.%s#%d=%s", whose(wc->qp_num), queue, (int)wc->wr_id, NAME(STATUSES, wc->status));
	for (int n = 0; n < COUNT(fields); n++)
		if (fields[n].value)
			note("%s=%u", fields[n].name, fields[n].value);
	if (wc->src_qp)
		note("from=%s", whose(wc->src_qp));
}

/* The events of one object are ordered. The events of different objects are not. */
static void note_events(void)
{
	struct ibv_async_event events[16];
	int count = 0;

	while (count < COUNT(events) && is_readable(context->async_fd, 0) && !ibv_get_async_event(context, &events[count]))
		ibv_ack_async_event(&events[count++]);
	for (int turn = 0; turn < 3; turn++)
		for (struct ibv_async_event *event = events; event < events + count; event++)
			if (turn == (event->element.qp == a.qp ? 1 : event->element.qp == b.qp ? 2 : 0))
				note("%s!%s", (const char *[]){ "", "a", "b" }[turn], NAME(EVENTS, event->event_type));
}

void observe(int sends)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;
	struct ibv_wc wc;

	while (sends-- && next_completion(a.sends, &wc, TIMEOUT_MS))
		note_completion("send", &wc);
	/* A pause and a call let the device finish its work, if the device is a process. */
	for (int pause = 0; pause < 2; pause++) {
		usleep(QUIET_MS * 1000 / 2);
		ibv_query_port(context, 1, &(struct ibv_port_attr){});
	}
	for (struct end **end = (struct end *[]){ &a, &b, NULL }; *end; end++) {
		while ((*end)->sends && next_completion((*end)->sends, &wc, 0))
			note_completion("send", &wc);
		while ((*end)->receives && next_completion((*end)->receives, &wc, 0))
			note_completion("recv", &wc);
		if ((*end)->qp && !ibv_query_qp((*end)->qp, &attr, IBV_QP_STATE, &init))
			note("%s=%s", *end == &a ? "a" : "b", NAME(STATES, attr.qp_state));
	}
	note_events();
}
