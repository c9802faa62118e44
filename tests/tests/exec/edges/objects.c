/* Making, changing and destroying objects: bad handles, sizes and states, and teardown in every order. */

#include "edges.h"

#include <stddef.h>

static const union ibv_gid GROUP = { .raw = { 0xff, 0x0e, [15] = 7 } };

CASE(bad_pd)
{
	struct ibv_qp_init_attr wanted = qp_wanted(&a, IBV_QPT_RC);
	struct ibv_ah_attr to = address();

	pd->handle = BAD_HANDLE;
	MAKES(ibv_reg_mr(pd, map(PAGE), PAGE, 0));
	MAKES(ibv_alloc_mw(pd, IBV_MW_TYPE_1));
	MAKES(ibv_create_ah(pd, &to));
	MAKES(ibv_create_srq(pd, &(struct ibv_srq_init_attr){ .attr = { 1, 1 } }));
	MAKES(ibv_create_qp(pd, &wanted));
	RETURNS(ibv_dealloc_pd(pd));
}

CASE(bad_cq)
{
	struct ibv_qp_init_attr wanted = qp_wanted(&a, IBV_QPT_RC);

	a.sends->handle = BAD_HANDLE;
	MAKES(ibv_create_qp(pd, &wanted));
	RETURNS(ibv_resize_cq(a.sends, 5));
	RETURNS(ibv_req_notify_cq(a.sends, 0));
	RETURNS(ibv_destroy_cq(a.sends));
}

CASE(bad_srq)
{
	struct ibv_qp_init_attr wanted = qp_wanted(&a, IBV_QPT_RC);

	(wanted.srq = create_srq(1))->handle = BAD_HANDLE;
	MAKES(ibv_create_qp(pd, &wanted));
	RETURNS(ibv_query_srq(wanted.srq, &(struct ibv_srq_attr){}));
	RETURNS(ibv_modify_srq(wanted.srq, &(struct ibv_srq_attr){}, IBV_SRQ_LIMIT));
	RETURNS(ibv_destroy_srq(wanted.srq));
}

CASE(bad_qp)
{
	pair(IBV_QPT_UD);
	a.qp->handle = BAD_HANDLE;
	RETURNS(ibv_query_qp(a.qp, &settings, IBV_QP_STATE, &(struct ibv_qp_init_attr){}));
	RETURNS(move(&a, IBV_QPS_ERR));
	RETURNS(post_plain(IBV_WR_SEND, 1));
	RETURNS(ibv_attach_mcast(a.qp, &GROUP, 0));
	RETURNS(ibv_detach_mcast(a.qp, &GROUP, 0));
	RETURNS(ibv_destroy_qp(a.qp));
}

CASE(bad_mr_mw_and_ah)
{
	struct ibv_mr *mr = ibv_reg_mr(pd, map(PAGE), PAGE, 0);
	struct ibv_mw *mw = ibv_alloc_mw(pd, IBV_MW_TYPE_1);
	struct ibv_ah_attr to = address();
	struct ibv_ah *ah = ibv_create_ah(pd, &to);

	mr->handle = mw->handle = ah->handle = BAD_HANDLE;
	RETURNS(ibv_dereg_mr(mr));
	RETURNS(ibv_dealloc_mw(mw));
	RETURNS(ibv_destroy_ah(ah));
}

CASE(handle_of_another_kind)
{
	create(&a, IBV_QPT_RC, NULL);
	a.mr->handle = pd->handle;
	RETURNS(ibv_dereg_mr(a.mr));
}

CASE(ports_and_tables)
{
	struct ibv_gid_entry entry;
	struct ibv_port_attr port;
	__be16 pkey;

	RETURNS(ibv_query_port(context, 0, &port));
	RETURNS(ibv_query_port(context, 2, &port));
	NEED(!ibv_query_port(context, 1, &port) && !ibv_query_pkey(context, 1, 0, &pkey));
	note("state=%d mtu=%d/%d layer=%d flags=%x caps=%x message=%x pkeys=%d pkey=%x", port.state, port.active_mtu,
	     port.max_mtu, port.link_layer, port.flags, port.port_cap_flags, port.max_msg_sz, port.pkey_tbl_len, pkey);
	note("%d", ibv_query_pkey(context, 1, 1, &pkey));
	note("%d", ibv_query_gid(context, 1, port.gid_tbl_len, &entry.gid));
	note("%d", ibv_query_gid(context, 1, port.gid_tbl_len - 1, &entry.gid));
	RETURNS(ibv_query_gid_ex(context, 1, port.gid_tbl_len - 1, &entry, 0));
	RETURNS(ibv_query_gid_ex(context, 1, 1, &entry, 0));
	note("type=%d interface=%d", entry.gid_type, entry.ndev_ifindex > 0);
}

CASE(fork_is_safe)
{
	note("%d index=%d", ibv_is_fork_initialized(), ibv_get_device_index(context->device) >= 0);
}

CASE(sizes_of_cqs)
{
	struct ibv_comp_channel stranger = { context, open("/dev/null", O_RDONLY) };
	struct ibv_device_attr device;
	struct ibv_cq *cq;

	NEED(!ibv_query_device(context, &device) && (cq = ibv_create_cq(context, 8, NULL, NULL, 0)));
	note("%d", cq->cqe);
	MAKES(ibv_create_cq(context, 0, NULL, NULL, 0));
	MAKES(ibv_create_cq(context, device.max_cqe + 1, NULL, NULL, 0));
	MAKES(ibv_create_cq(context, 1, NULL, NULL, context->num_comp_vectors));
	MAKES(ibv_create_cq(context, 1, NULL, NULL, context->num_comp_vectors - 1));
	MAKES(ibv_create_cq(context, 1, NULL, &stranger, 0));
	RETURNS(ibv_resize_cq(cq, 0));
	RETURNS(ibv_resize_cq(cq, device.max_cqe + 1));
	RETURNS(ibv_resize_cq(cq, 100));
	note("%d", cq->cqe);
}

CASE(extended_cqs)
{
	struct ibv_cq_init_attr_ex wanted = { .cqe = 1 };

	MAKES(ibv_create_cq_ex(context, &wanted));
	wanted.comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS;
	wanted.flags = IBV_CREATE_CQ_ATTR_SINGLE_THREADED;
	MAKES(ibv_create_cq_ex(context, &wanted));
	wanted.flags = IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN;
	MAKES(ibv_create_cq_ex(context, &wanted));
	MAKES(ibv_create_cq_ex(context, &(struct ibv_cq_init_attr_ex){ .cqe = 1, .wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP }));
}

static const struct { const char *name; enum ibv_qp_type type; struct ibv_qp_cap cap; } QPS[] = {
	{ "least", IBV_QPT_RC, {} }, { "rounded", IBV_QPT_RC, { 8, 100, 3, 3, 10 } }, { "inline", IBV_QPT_UD, { 1, 1, 1, 1, 100 } },
	{ "most-inline", IBV_QPT_RC, { 1, 1, 1, 1, 512 } }, { "too-much-inline", IBV_QPT_RC, { 1, 1, 1, 1, 513 } },
	{ "too-many-sends", IBV_QPT_RC, { 1 << 24, 1, 1, 1 } }, { "too-many-receives", IBV_QPT_RC, { 1, 1 << 24, 1, 1 } },
	{ "long-send-list", IBV_QPT_RC, { 1, 1, 33, 1 } }, { "long-receive-list", IBV_QPT_RC, { 1, 1, 1, 33 } },
	{ "raw", IBV_QPT_RAW_PACKET, { 1, 1, 1, 1 } }, { "no-type", 77, { 1, 1, 1, 1 } },
};

CASES(create_qp, QPS)
{
	struct ibv_qp_init_attr wanted = qp_wanted(&a, QPS[row].type);
	struct ibv_qp_cap *cap = &wanted.cap;

	*cap = QPS[row].cap;
	MAKES(a.qp = ibv_create_qp(pd, &wanted));
	for (int turn = 0; a.qp && turn < 2; turn++) {
		note("%d/%d/%d/%d/%d", cap->max_send_wr, cap->max_recv_wr, cap->max_send_sge, cap->max_recv_sge, cap->max_inline_data);
		NEED(!ibv_query_qp(a.qp, &settings, IBV_QP_CAP, &wanted));
	}
}

CASE(sizes_of_srqs)
{
	struct ibv_srq *srq = create_srq(4);
	struct ibv_srq_init_attr limited = { .attr = { 4, 0, 2 } };
	struct ibv_srq_attr attr;

	MAKES(ibv_create_srq(pd, &(struct ibv_srq_init_attr){ .attr = { 0, 1 } }));
	MAKES(ibv_create_srq(pd, &(struct ibv_srq_init_attr){ .attr = { 1 << 24, 1 } }));
	MAKES(ibv_create_srq(pd, &(struct ibv_srq_init_attr){ .attr = { 1, 33 } }));
	RETURNS(ibv_modify_srq(srq, &(struct ibv_srq_attr){ .srq_limit = 8 }, IBV_SRQ_LIMIT));
	RETURNS(ibv_modify_srq(srq, &(struct ibv_srq_attr){ .srq_limit = 7 }, IBV_SRQ_LIMIT));
	RETURNS(ibv_modify_srq(srq, &(struct ibv_srq_attr){ .max_wr = 0 }, IBV_SRQ_MAX_WR));
	RETURNS(ibv_modify_srq(srq, &(struct ibv_srq_attr){ .max_wr = 3 }, IBV_SRQ_MAX_WR));
	RETURNS(ibv_modify_srq(srq, &(struct ibv_srq_attr){ .max_wr = 20 }, IBV_SRQ_MAX_WR));
	for (int turn = 0; turn < 2; turn++, srq = ibv_create_srq(pd, &limited)) {
		NEED(srq && !ibv_query_srq(srq, &attr));
		note("%d/%d/%d", attr.max_wr, attr.max_sge, attr.srq_limit);
	}
}

CASE(address_handles)
{
	struct ibv_ah_attr to[6] = { address(), address(), address(), address(), address(), address() };
	struct ibv_port_attr port;

	NEED(!ibv_query_port(context, 1, &port));
	to[0].is_global = 0;
	to[1].port_num = 2;
	to[2].grh.sgid_index = port.gid_tbl_len - 1;
	to[3].grh.dgid = (union ibv_gid){};
	to[4].grh.sgid_index = 0;
	to[5].grh.hop_limit = 0;
	for (int n = 0; n < COUNT(to); n++)
		MAKES(ibv_create_ah(pd, &to[n]));
}

static const struct { const char *name; enum ibv_qp_state state; } STATES[] = {
	{ "reset", IBV_QPS_RESET }, { "init", IBV_QPS_INIT }, { "rtr", IBV_QPS_RTR }, { "rts", IBV_QPS_RTS },
	{ "sqd", IBV_QPS_SQD }, { "err", IBV_QPS_ERR },
};

/* Tries a transition to every state and to an invalid one, with no attribute and with the usual ones. */
CASES(transitions, STATES)
{
	for (int to = 0; to < 2 * 8; to++) {
		create(&a, IBV_QPT_RC, NULL);
		advance(&a, &a, STATES[row].state);
		settings.qp_state = to / 2;
		RETURNS(ibv_modify_qp(a.qp, &settings, to % 2 ? mask_for(IBV_QPT_RC, to / 2) : IBV_QP_STATE));
	}
}

static const struct { const char *name; enum ibv_qp_type type; enum ibv_qp_state from, to; } EDGES[] = {
#define EDGES_OF(name, type) \
	{ name "-init", type, IBV_QPS_RESET, IBV_QPS_INIT }, { name "-rtr", type, IBV_QPS_INIT, IBV_QPS_RTR }, \
	{ name "-rts", type, IBV_QPS_RTR, IBV_QPS_RTS }, { name "-init-again", type, IBV_QPS_INIT, IBV_QPS_INIT }, \
	{ name "-rts-again", type, IBV_QPS_RTS, IBV_QPS_RTS }, { name "-sqd", type, IBV_QPS_RTS, IBV_QPS_SQD }, \
	{ name "-sqd-again", type, IBV_QPS_SQD, IBV_QPS_SQD }, { name "-err", type, IBV_QPS_RTS, IBV_QPS_ERR }
	EDGES_OF("rc", IBV_QPT_RC), EDGES_OF("uc", IBV_QPT_UC), EDGES_OF("ud", IBV_QPT_UD),
};

/* Records each mask bit that can be toggled, from the transition's usual mask, without a failure. */
CASES(attributes, EDGES)
{
	int usual = EDGES[row].from == EDGES[row].to ? IBV_QP_STATE : mask_for(EDGES[row].type, EDGES[row].to);

	for (int bit = 1; bit <= 20; bit++) {
		create(&a, EDGES[row].type, NULL);
		advance(&a, &a, EDGES[row].from);
		settings.cur_qp_state = EDGES[row].from;
		settings.qp_state = EDGES[row].to;
		if (1 << bit != IBV_QP_ALT_PATH && !ibv_modify_qp(a.qp, &settings, usual ^ 1 << bit))
			note("%d", bit);
	}
}

#define VALUE(name, state, field, value) \
	{ name, IBV_QPS_##state, offsetof(struct ibv_qp_attr, field), sizeof(settings.field), value }
static const struct { const char *name; enum ibv_qp_state state; int offset, size; uint32_t value; } VALUES[] = {
	VALUE("usual", RTS, port_num, 1), VALUE("port-0", INIT, port_num, 0), VALUE("port-2", INIT, port_num, 2),
	VALUE("pkey-1", INIT, pkey_index, 1), VALUE("unknown-access", INIT, qp_access_flags, 1 << 15),
	VALUE("mtu-0", RTR, path_mtu, 0), VALUE("mtu-above-the-ports", RTR, path_mtu, IBV_MTU_4096), VALUE("mtu-6", RTR, path_mtu, 6),
	VALUE("wide-rq-psn", RTR, rq_psn, 0x1000005), VALUE("wide-qpn", RTR, dest_qp_num, 0x1000005),
	VALUE("peer-depth-3", RTR, max_dest_rd_atomic, 3), VALUE("peer-depth-129", RTR, max_dest_rd_atomic, 129),
	VALUE("rnr-timer-32", RTR, min_rnr_timer, 32), VALUE("no-grh", RTR, ah_attr.is_global, 0),
	VALUE("unused-gid", RTR, ah_attr.grh.sgid_index, 15), VALUE("path-port-2", RTR, ah_attr.port_num, 2),
	VALUE("hop-limit", RTR, ah_attr.grh.hop_limit, 1), VALUE("traffic-class", RTR, ah_attr.grh.traffic_class, 32),
	VALUE("wide-sq-psn", RTS, sq_psn, 0x1000005), VALUE("timeout-32", RTS, timeout, 32), VALUE("retries-8", RTS, retry_cnt, 8),
	VALUE("rnr-retries-8", RTS, rnr_retry, 8), VALUE("depth-3", RTS, max_rd_atomic, 3), VALUE("depth-129", RTS, max_rd_atomic, 129),
};

CASES(value, VALUES)
{
	struct ibv_qp_attr got;

	create(&a, IBV_QPT_RC, NULL);
	advance(&a, &a, VALUES[row].state - 1);
	settings.qp_state = VALUES[row].state;
	settings.dest_qp_num = 9;
	memcpy((char *)&settings + VALUES[row].offset, &VALUES[row].value, VALUES[row].size);
	RETURNS(errno = ibv_modify_qp(a.qp, &settings, mask_for(IBV_QPT_RC, settings.qp_state)));
	if (errno)
		return;
	NEED(!ibv_query_qp(a.qp, &got, IBV_QP_DEST_QPN * 2 - 1, &(struct ibv_qp_init_attr){}));
	note("state=%d port=%d pkey=%d access=%x mtu=%d psns=%x/%x depths=%d/%d timers=%d/%d retries=%d/%d hops=%d class=%d",
	     got.qp_state, got.port_num, got.pkey_index, got.qp_access_flags, got.path_mtu, got.rq_psn, got.sq_psn,
	     got.max_dest_rd_atomic, got.max_rd_atomic, got.min_rnr_timer, got.timeout, got.retry_cnt, got.rnr_retry,
	     got.ah_attr.grh.hop_limit, got.ah_attr.grh.traffic_class);
}

CASES(post_in, STATES)
{
	create(&a, IBV_QPT_RC, NULL);
	create(&b, IBV_QPT_RC, NULL);
	advance(&b, &a, IBV_QPS_RTS);
	advance(&a, &b, STATES[row].state);
	RETURNS(post_receive(&a, 10));
	RETURNS(post_plain(IBV_WR_RDMA_WRITE, 8));
	observe(0);
}

/* Posts work in each state, and then moves the QP to RTS or leaves it in ERR. */
CASES(post_early, STATES)
{
	create(&a, IBV_QPT_RC, NULL);
	create(&b, IBV_QPT_RC, NULL);
	advance(&b, &a, IBV_QPS_RTS);
	advance(&a, &b, STATES[row].state);
	post_receive(&a, 10);
	post_plain(IBV_WR_RDMA_WRITE, 8);
	for (settings.qp_state = STATES[row].state + 1; settings.qp_state <= IBV_QPS_RTS; settings.qp_state++)
		NEED(!ibv_modify_qp(a.qp, &settings, mask_for(IBV_QPT_RC, settings.qp_state)));
	move(&a, IBV_QPS_RTS);
	RETURNS(post_plain(IBV_WR_RDMA_WRITE, 8));
	observe(1);
}

CASE(receive_posted_after_the_flush)
{
	pair(IBV_QPT_RC);
	NEED(!post_receive(&a, 10) && !move(&a, IBV_QPS_ERR));
	observe(0);
	RETURNS(post_receive(&a, 11));
	observe(0);
}

/* The peer answers nothing, so both sends are outstanding. */
CASES(outstanding_work_and, STATES)
{
	create(&a, IBV_QPT_RC, NULL);
	create(&b, IBV_QPT_RC, NULL);
	advance(&a, &b, IBV_QPS_RTS);
	NEED(!post_receive(&a, 10) && !post_plain(IBV_WR_SEND, 8) && !post_plain(IBV_WR_RDMA_READ, 8));
	usleep(50000);
	RETURNS(move(&a, STATES[row].state));
	observe(0);
}

CASE(full_queues)
{
	int sends = 0, receives = 0;

	create(&a, IBV_QPT_RC, NULL);
	create(&b, IBV_QPT_RC, NULL);
	advance(&a, &b, IBV_QPS_RTS);
	while (!(errno = post_plain(IBV_WR_SEND, 8)))
		sends++;
	note("%d %s", sends, name_of(errno));
	while (!(errno = post_receive(&a, 10)))
		receives++;
	note("%d %s", receives, name_of(errno));
}

CASE(drained_with_notice)
{
	pair(IBV_QPT_RC);
	settings = (struct ibv_qp_attr){ .qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1 };
	RETURNS(ibv_modify_qp(a.qp, &settings, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY));
	observe(0);
}

CASE(cq_overrun)
{
	b.receives = ibv_create_cq(context, 1, NULL, NULL, 0);
	pair(IBV_QPT_UC);
	for (int n = 0; n < 3; n++)
		NEED(!post_receive(&b, 20 + n) && !post_plain(IBV_WR_SEND, 8));
	observe(3);
}

CASE(srq_limit_and_last_wqe)
{
	struct ibv_srq *srq = create_srq(7);
	struct ibv_srq_attr attr = { .srq_limit = 2 };

	create(&a, IBV_QPT_RC, NULL);
	create(&b, IBV_QPT_RC, srq);
	advance(&a, &b, IBV_QPS_RTS);
	advance(&b, &a, IBV_QPS_RTS);
	NEED(!post_receive(&b, 20) && !post_receive(&b, 21) && !post_receive(&b, 22) && !ibv_modify_srq(srq, &attr, IBV_SRQ_LIMIT));
	for (int n = 0; n < 2; n++) {
		NEED(!post_plain(IBV_WR_SEND, 8));
		observe(1);
	}
	NEED(!ibv_query_srq(srq, &attr) && !move(&b, IBV_QPS_ERR));
	note("limit=%d", attr.srq_limit);
	observe(0);
}

static const struct { const char *name; int armed[2], flags, fails; } NOTICES[] = {
	{ "unarmed", { -1, -1 } }, { "next", { 0, -1 } }, { "unsolicited", { 1, -1 } },
	{ "solicited", { 1, -1 }, IBV_SEND_SOLICITED }, { "widened", { 1, 0 } }, { "narrowed", { 0, 1 } },
	{ "failure", { 1, -1 }, 0, 1 },
};

CASES(notify, NOTICES)
{
	struct ibv_comp_channel *channel = ibv_create_comp_channel(context);
	struct ibv_cq *cq = b.receives = ibv_create_cq(context, 8, NULL, channel, 0);
	struct ibv_send_wr wr;
	struct ibv_sge sge;
	int events = 0;

	pair(IBV_QPT_RC);
	for (int n = 0; n < 2; n++)
		NEED(!post_receive(&b, 20) && (NOTICES[row].armed[n] < 0 || !ibv_req_notify_cq(cq, NOTICES[row].armed[n])));
	wr = request(IBV_WR_SEND, &sge, 8);
	wr.send_flags |= NOTICES[row].flags;
	NEED(NOTICES[row].fails ? !move(&b, IBV_QPS_ERR) : !post(&a, &wr) && !post(&a, &wr));
	note("%s", outcome(cq));
	note("%s", outcome(cq));
	while (is_readable(channel->fd, 50) && !ibv_get_cq_event(channel, &cq, &(void *){ NULL }))
		events++;
	note("events=%d", events);
}

CASE(multicast)
{
	create(&a, IBV_QPT_UD, NULL);
	create(&b, IBV_QPT_RC, NULL);
	RETURNS(ibv_attach_mcast(b.qp, &GROUP, 0));
	RETURNS(ibv_attach_mcast(a.qp, &(union ibv_gid){ .raw = { 0xfe, 0x80, [15] = 1 } }, 0));
	RETURNS(ibv_detach_mcast(a.qp, &GROUP, 0));
	RETURNS(ibv_attach_mcast(a.qp, &GROUP, 0));
	RETURNS(ibv_attach_mcast(a.qp, &GROUP, 0));
	RETURNS(ibv_destroy_qp(a.qp));
	RETURNS(ibv_detach_mcast(a.qp, &GROUP, 0));
	RETURNS(ibv_detach_mcast(a.qp, &GROUP, 0));
	RETURNS(ibv_destroy_qp(a.qp));
}

/* Destroys a PD, a CQ, an SRQ, a QP and a region in one of their 120 orders, and then what was refused. */
static void teardown(int order)
{
	struct ibv_srq *srq = create_srq(1);
	char remaining[] = "pcsqm", queue[64] = {};

	a.sends = a.receives = ibv_create_cq(context, 1, NULL, NULL, 0);
	create(&a, IBV_QPT_RC, srq);
	for (int n = 5; n; order /= n--) {
		queue[5 - n] = remaining[order % n];
		memmove(remaining + order % n, remaining + order % n + 1, n - order % n);
	}
	for (char *next = queue; *next && strlen(queue) < 60; next++) {
		errno = *next == 'p' ? ibv_dealloc_pd(pd) : *next == 'c' ? ibv_destroy_cq(a.sends) :
			*next == 's' ? ibv_destroy_srq(srq) : *next == 'q' ? ibv_destroy_qp(a.qp) : ibv_dereg_mr(a.mr);
		note("%c=%s", *next, name_of(errno));
		if (errno)
			queue[strlen(queue)] = *next;
	}
}

__attribute__((constructor)) static void add_teardown(void)
{
	for (int order = 0; order < 120; order++)
		add_case(teardown, order, "teardown/%03d", order);
}

CASE(pd_with_a_window_or_an_address)
{
	struct ibv_ah_attr to = address();
	struct ibv_ah *ah = ibv_create_ah(pd, &to);

	RETURNS(ibv_dealloc_pd(pd));
	NEED(!ibv_destroy_ah(ah) && ibv_alloc_mw(pd, IBV_MW_TYPE_2));
	RETURNS(ibv_dealloc_pd(pd));
}
