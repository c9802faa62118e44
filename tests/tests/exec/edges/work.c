/* Every operation on every type of QP, with one thing wrong. A SEND follows, and each QP has a spare receive. */

#include "edges.h"

#include <malloc.h>

enum variant {
	NONE, EMPTY, EMPTY_BAD_KEYS, NO_SGE, LONG, INLINE, UNSIGNALLED, BAD_LKEY, UNSIGNALLED_BAD_LKEY, LOCAL_RANGE,
	LOCAL_PD, LOCAL_READ_ONLY, BAD_RKEY, REMOTE_RANGE, REMOTE_PD, REGION_FORBIDS, QP_FORBIDS, DEREGISTERED,
	NO_RECEIVE, SHORT_RECEIVE, RECEIVE_BAD_LKEY, RECEIVE_READ_ONLY, PEER_FAILED, PEER_IN_INIT, PEER_IN_RTR,
	NO_DEPTH, NO_PEER_DEPTH, WIDE, BAD_QKEY, OWN_QKEY, AH_DESTROYED, AH_PD, SRQ, SRQ_SHORT, SRQ_BAD_RKEY,
};

enum { SEND = 1, SEND_IMM = 2, WRITE = 4, WRITE_IMM = 8, READ = 16, ADD = 32, SWAP = 64 };
enum { RC = 1, UC = 2, UD = 4, ANY = 127, ONE_SIDED = WRITE | WRITE_IMM | READ | ADD };

static const struct { const char *name; enum ibv_wr_opcode opcode; } OPERATIONS[] = {
	{ "send", IBV_WR_SEND }, { "send-imm", IBV_WR_SEND_WITH_IMM }, { "write", IBV_WR_RDMA_WRITE },
	{ "write-imm", IBV_WR_RDMA_WRITE_WITH_IMM }, { "read", IBV_WR_RDMA_READ },
	{ "add", IBV_WR_ATOMIC_FETCH_AND_ADD }, { "swap", IBV_WR_ATOMIC_CMP_AND_SWP },
};
static const struct { const char *name; enum ibv_qp_type type; } TYPES[] = {
	{ "rc", IBV_QPT_RC }, { "uc", IBV_QPT_UC }, { "ud", IBV_QPT_UD },
};
static const struct { const char *name; int types, operations; } VARIANTS[] = {
	[NONE] = { "plain", ANY, ANY },
	[EMPTY] = { "empty", ANY, SEND | WRITE | WRITE_IMM | READ },
	[EMPTY_BAD_KEYS] = { "empty-with-bad-keys", RC, SEND | WRITE | READ },
	[NO_SGE] = { "no-sge", RC, SEND | WRITE | READ },
	[LONG] = { "long", ANY, SEND | WRITE_IMM | READ },
	[INLINE] = { "inline", ANY, SEND | WRITE },
	[UNSIGNALLED] = { "unsignalled", ANY, SEND },
	[BAD_LKEY] = { "bad-lkey", ANY, SEND | ONE_SIDED },
	[UNSIGNALLED_BAD_LKEY] = { "unsignalled-bad-lkey", ANY, SEND },
	[LOCAL_RANGE] = { "local-range", RC, SEND | READ },
	[LOCAL_PD] = { "local-pd", RC, SEND | READ },
	[LOCAL_READ_ONLY] = { "local-read-only", RC, SEND | READ | ADD },
	[BAD_RKEY] = { "bad-rkey", RC | UC, ONE_SIDED },
	[REMOTE_RANGE] = { "remote-range", RC | UC, ONE_SIDED },
	[REMOTE_PD] = { "remote-pd", RC, ONE_SIDED },
	[REGION_FORBIDS] = { "region-forbids", RC | UC, ONE_SIDED },
	[QP_FORBIDS] = { "qp-forbids", RC | UC, SEND | ONE_SIDED },
	[DEREGISTERED] = { "deregistered", RC, SEND | WRITE | READ },
	[NO_RECEIVE] = { "no-receive", ANY, SEND | WRITE_IMM },
	[SHORT_RECEIVE] = { "short-receive", ANY, SEND | WRITE_IMM },
	[RECEIVE_BAD_LKEY] = { "receive-bad-lkey", ANY, SEND | WRITE_IMM },
	[RECEIVE_READ_ONLY] = { "receive-read-only", ANY, SEND },
	[PEER_FAILED] = { "peer-failed", ANY, SEND | READ },
	[PEER_IN_INIT] = { "peer-in-init", ANY, SEND },
	[PEER_IN_RTR] = { "peer-in-rtr", ANY, SEND | READ },
	[NO_DEPTH] = { "no-depth", RC, READ },
	[NO_PEER_DEPTH] = { "no-peer-depth", RC, READ | ADD },
	[WIDE] = { "wide", RC, ADD },
	[BAD_QKEY] = { "bad-qkey", UD, SEND },
	[OWN_QKEY] = { "own-qkey", UD, SEND },
	[AH_DESTROYED] = { "ah-destroyed", UD, SEND },
	[AH_PD] = { "ah-pd", UD, SEND },
	[SRQ] = { "srq", ANY, SEND | WRITE_IMM },
	[SRQ_SHORT] = { "srq-short-receive", ANY, SEND },
	[SRQ_BAD_RKEY] = { "srq-bad-rkey", RC | UC, WRITE | WRITE_IMM },
};

static struct ibv_mr *register_again(struct end *end, struct ibv_pd *domain, int access)
{
	struct ibv_mr *mr = ibv_reg_mr(domain, end->buffer, BUFFER, access);

	NEED(mr);
	return mr;
}

/* Destroys an address handle, and returns a copy of the provider's structure. */
static struct ibv_ah *destroyed(struct ibv_ah *ah)
{
	struct ibv_ah *copy = memcpy(malloc(malloc_usable_size(ah)), ah, malloc_usable_size(ah));

	NEED(!ibv_destroy_ah(ah));
	return copy;
}

static void connect_both(enum ibv_qp_type type, enum variant variant)
{
	create(&a, type, NULL);
	create(&b, type, variant >= SRQ ? create_srq(7) : NULL);
	settings.timeout = variant == PEER_FAILED || variant == PEER_IN_INIT ? 10 : 0;
	settings.max_rd_atomic = variant == NO_DEPTH ? 0 : 4;
	advance(&a, &b, IBV_QPS_RTS);
	settings.qp_access_flags = variant == QP_FORBIDS ? 0 : ALL;
	settings.max_dest_rd_atomic = variant == NO_PEER_DEPTH ? 0 : 4;
	advance(&b, &a, variant == PEER_IN_INIT ? IBV_QPS_INIT : variant == PEER_IN_RTR ? IBV_QPS_RTR : IBV_QPS_RTS);
}

static void work(int row)
{
	enum ibv_wr_opcode opcode = OPERATIONS[row % 8].opcode;
	int is_atomic = 1 << row % 8 & (ADD | SWAP);
	struct ibv_ah_attr to = address();
	enum variant variant = row / 32;
	struct ibv_sge sge, next_sge, room;
	struct ibv_send_wr wr, next;

	connect_both(TYPES[row / 8 % 4].type, variant);
	wr = request(opcode, &sge, is_atomic ? 8 : 32);
	next = request(IBV_WR_SEND, &next_sge, 0);
	/* Without the fence, the SEND would race with the failure of a READ. */
	next.send_flags |= IBV_SEND_FENCE;
	room = (struct ibv_sge){ (uintptr_t)b.buffer, BUFFER, b.mr->lkey };
	uint32_t *rkey = is_atomic ? &wr.wr.atomic.rkey : &wr.wr.rdma.rkey;

	switch (variant) {
	case EMPTY: sge.length = 0; break;
	case EMPTY_BAD_KEYS: sge.length = sge.lkey = *rkey = 0; break;
	case NO_SGE: wr.num_sge = 0; break;
	case LONG: sge.length = 9000; break;
	case INLINE: wr.send_flags |= IBV_SEND_INLINE, sge.lkey = 0; break;
	case UNSIGNALLED: wr.send_flags = 0; break;
	case UNSIGNALLED_BAD_LKEY: wr.send_flags = 0, sge.lkey ^= 1; break;
	case BAD_LKEY: sge.lkey ^= 1; break;
	case LOCAL_RANGE: sge.addr += BUFFER - 4; break;
	case LOCAL_PD: sge.lkey = register_again(&a, ibv_alloc_pd(context), ALL)->lkey; break;
	case LOCAL_READ_ONLY: sge.lkey = register_again(&a, pd, 0)->lkey; break;
	case BAD_RKEY: case SRQ_BAD_RKEY: *rkey ^= 1; break;
	case REMOTE_RANGE: wr.wr.rdma.remote_addr += BUFFER; break;
	case REMOTE_PD: *rkey = register_again(&b, ibv_alloc_pd(context), ALL)->rkey; break;
	case REGION_FORBIDS: *rkey = register_again(&b, pd, IBV_ACCESS_LOCAL_WRITE)->rkey; break;
	case SHORT_RECEIVE: case SRQ_SHORT: room.length = 16; break;
	case RECEIVE_BAD_LKEY: room.lkey ^= 1; break;
	case RECEIVE_READ_ONLY: room.lkey = register_again(&b, pd, 0)->lkey; break;
	case WIDE: sge.length = 16; break;
	case BAD_QKEY: wr.wr.ud.remote_qkey++; break;
	case OWN_QKEY: wr.wr.ud.remote_qkey = 1u << 31; break;
	case AH_PD: wr.wr.ud.ah = ibv_create_ah(ibv_alloc_pd(context), &to); break;
	case AH_DESTROYED: wr.wr.ud.ah = destroyed(wr.wr.ud.ah); break;
	default: break;
	}
	NEED(!post_receive(&a, 10));
	if (variant != NO_RECEIVE)
		NEED(!post_sge(&b, 20, room) && !post_receive(&b, 21));
	if (variant == DEREGISTERED)
		NEED(!ibv_dereg_mr(b.mr));
	if (variant == PEER_FAILED)
		NEED(!move(&b, IBV_QPS_ERR));
	wr.next = &next;
	RETURNS(post(&a, &wr));
	observe(variant == NO_DEPTH ? 0 : variant == UNSIGNALLED ? 1 : 2);
	note("data=%c%c", a.buffer[0], b.buffer[a.qp->qp_type == IBV_QPT_UD ? 40 : 0]);
}

__attribute__((constructor)) static void add_work(void)
{
	for (int variant = 0; variant < COUNT(VARIANTS); variant++)
		for (int type = 0; type < COUNT(TYPES); type++)
			for (int op = 0; op < COUNT(OPERATIONS); op++) {
				int has = (const int[]){ ANY, SEND | SEND_IMM | WRITE | WRITE_IMM, SEND | SEND_IMM }[type];

				/* An operation that the type lacks is tried once. */
				if (VARIANTS[variant].types & 1 << type && VARIANTS[variant].operations & (variant ? has : ANY) & 1 << op)
					add_case(work, variant * 32 + type * 8 + op, "%s/%s/%s", TYPES[type].name,
						 OPERATIONS[op].name, VARIANTS[variant].name);
			}
}
