/* Memory regions, the pages that back them, and memory windows. */

#include "edges.h"

#include <pthread.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <sys/wait.h>

static const struct { const char *name; long offset; size_t length; int access; } REGIONS[] = {
	{ "empty", 0, 0, ALL }, { "empty-within-a-page", 100, 0, ALL }, { "one-byte", 100, 1, ALL },
	{ "no-access", 0, PAGE, 0 }, { "zero-based", 0, PAGE, ALL | IBV_ACCESS_ZERO_BASED },
	{ "remote-write-alone", 0, PAGE, IBV_ACCESS_REMOTE_WRITE }, { "atomic-alone", 0, PAGE, IBV_ACCESS_REMOTE_ATOMIC },
	{ "unknown-flag", 0, PAGE, 1 << 15 }, { "optional-flag", 0, PAGE, IBV_ACCESS_RELAXED_ORDERING },
	{ "huge-pages", 0, PAGE, IBV_ACCESS_HUGETLB }, { "on-demand", 0, PAGE, IBV_ACCESS_ON_DEMAND },
	{ "flush-global", 0, PAGE, 1 << 8 }, { "flush-persistent", 0, PAGE, 1 << 9 }, { "wraps", 0, -1, ALL },
	{ "read-only", PAGE, PAGE, IBV_ACCESS_REMOTE_READ }, { "read-only-written", PAGE, PAGE, ALL },
	{ "read-only-bound", PAGE, PAGE, IBV_ACCESS_MW_BIND }, { "into-read-only", 0, PAGE + 1, ALL },
	{ "no-rights", 2 * PAGE, PAGE, 0 }, { "unmapped", 3 * PAGE, PAGE, 0 }, { "empty-unmapped", 3 * PAGE + 1, 0, 0 },
};

/* The first four pages are, in order: writable, read-only, inaccessible and unmapped. */
CASES(reg_mr, REGIONS)
{
	char *pages = map(5 * PAGE);

	mprotect(pages + PAGE, PAGE, PROT_READ);
	mprotect(pages + 2 * PAGE, PAGE, PROT_NONE);
	munmap(pages + 3 * PAGE, PAGE);
	MAKES(ibv_reg_mr(pd, pages + REGIONS[row].offset, REGIONS[row].length, REGIONS[row].access));
}

static const char *write_to(uint64_t addr, uint32_t rkey)
{
	struct ibv_sge sge;
	struct ibv_send_wr wr = request(IBV_WR_RDMA_WRITE, &sge, 8);

	wr.wr.rdma = (typeof(wr.wr.rdma)){ addr, rkey };
	NEED(!post(&a, &wr));
	return outcome(a.sends);
}

static const struct { const char *name; uint64_t iova; int access, by_offset; } IOVAS[] = {
	{ "zero", 0, 0, 1 }, { "zero-by-address", 0, 0, 0 }, { "unaligned", 8, 0, 1 }, { "wraps", -(uint64_t)PAGE, 0, 1 },
	{ "zero-based-by-offset", 1, IBV_ACCESS_ZERO_BASED, 1 }, { "zero-based-by-address", 1, IBV_ACCESS_ZERO_BASED, 0 },
};

CASES(iova, IOVAS)
{
	struct ibv_mr *mr;

	pair(IBV_QPT_RC);
	mr = ibv_reg_mr_iova2(pd, b.buffer, BUFFER, IOVAS[row].access ? (uintptr_t)b.buffer : IOVAS[row].iova,
			      ALL | IOVAS[row].access);
	NEED(mr);
	note("%s", write_to(IOVAS[row].by_offset ? 0 : (uintptr_t)b.buffer, mr->rkey));
	note("%c", b.buffer[0]);
}

CASE(write_to_an_empty_region)
{
	struct ibv_mr *mr;

	pair(IBV_QPT_RC);
	NEED(mr = ibv_reg_mr(pd, b.buffer + 8, 0, ALL));
	note("%s", write_to((uintptr_t)b.buffer + 8, mr->rkey));
}

CASE(rereg_mr)
{
	create(&a, IBV_QPT_RC, NULL);
	SETS(ibv_rereg_mr(a.mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, IBV_ACCESS_LOCAL_WRITE));
}

enum loss { UNMAP, REPLACE, COVER, PART, FILE_OVER, MOVE, SHRINK, DISCARD, PROTECT, FREE, TRIM, SHARED, FORK, RAW, DETACH };
static const struct { const char *name; } LOSSES[] = {
	{ "unmapped" }, { "replaced" }, { "covered" }, { "partly-covered" }, { "covered-by-a-file" }, { "moved" },
	{ "shrunk" }, { "discarded" }, { "protected" }, { "freed" }, { "trimmed" }, { "shared" }, { "forked" },
	{ "replaced-by-syscall" }, { "detached" },
};

/* Registered memory is taken away. Two bytes are read and two written, in its first and last pages. */
CASES(pinned, LOSSES)
{
	int rights = PROT_READ | PROT_WRITE, fixed = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
	int file = memfd_create("file", 0), size = row == FREE ? 1 << 20 : row == TRIM ? 100000 : BUFFER;
	char *old, *now, *below = NULL;
	struct ibv_mr *mr;

	pair(IBV_QPT_RC);
	NEED(!ftruncate(file, size));
	for (int n = 0; row == TRIM && n < 4; n++)
		below = memcpy(malloc(size), &below, sizeof(below));
	old = row == FREE || row == TRIM ? malloc(size) : row == SHARED ? mmap(NULL, size, rights, MAP_SHARED, file, 0) : map(size);
	if (row == DETACH) {
		int segment = shmget(IPC_PRIVATE, size, 0600);

		old = shmat(segment, NULL, 0);
		shmctl(segment, IPC_RMID, NULL);
	}
	NEED(mr = ibv_reg_mr(pd, now = memset(old, 'o', size), size, ALL));
	switch (row) {
	case UNMAP: munmap(old, size), now = NULL; break;
	case REPLACE: munmap(old, size); /* falls through */
	case COVER: mmap(old, size, rights, fixed, -1, 0); break;
	case PART: mmap(old + size - PAGE, PAGE, rights, fixed, -1, 0); break;
	case FILE_OVER: mmap(old, size, rights, MAP_SHARED | MAP_FIXED, file, 0); break;
	case MOVE: now = mremap(old, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, map(size)); break;
	case SHRINK: mremap(old, size, PAGE, 0), mmap(old + PAGE, size - PAGE, rights, fixed, -1, 0); break;
	case DISCARD: madvise(old, size, MADV_DONTNEED); break;
	case PROTECT: mprotect(old, size, PROT_READ); break;
	case FREE: free(mr->addr), now = calloc(1, size); break;
	case TRIM:
		free(mr->addr);
		for (char *next; below; below = next)
			memcpy(&next, below, sizeof(next)), free(below);
		now = NULL;
		break;
	case SHARED: munmap(old, size), now = mmap(map(2 * size) + size, size, rights, MAP_SHARED | MAP_FIXED, file, 0); break;
	case RAW: syscall(SYS_munmap, old, size), syscall(SYS_mmap, old, size, rights, fixed, -1, 0L); break;
	case DETACH: shmdt(old), mmap(old, size, rights, fixed, -1, 0); break;
	case FORK:
		if (!fork())
			_exit(munmap(old, size));
		wait(NULL);
	}
	for (int at = 64; at < size; at += size - 128) {
		struct ibv_sge sge;
		struct ibv_send_wr wr = request(IBV_WR_RDMA_READ, &sge, 1);

		wr.wr.rdma = (typeof(wr.wr.rdma)){ (uintptr_t)mr->addr + at, mr->rkey };
		NEED(!post(&a, &wr));
		note("read=%s", outcome(a.sends));
		note("%c", a.buffer[0] ?: '0');
		a.buffer[0] = 'w';
		note("write=%s", write_to(wr.wr.rdma.remote_addr, mr->rkey));
		note("%c", now ? now[at] ?: '0' : '-');
	}
	RETURNS(ibv_dereg_mr(mr));
}

static void *register_own_stack(void *unused)
{
	char pages[2 * PAGE];

	return ibv_reg_mr(pd, pages + -(uintptr_t)pages % PAGE, PAGE, ALL);
}

/* glibc unmaps so large a stack at once, and by a call that no preloaded library sees. */
CASE(file_over_an_ended_threads_stack)
{
	int file = memfd_create("file", 0);
	pthread_attr_t large;
	struct ibv_mr *mr;
	pthread_t thread;

	pair(IBV_QPT_RC);
	NEED(!ftruncate(file, PAGE) && !pthread_attr_init(&large) && !pthread_attr_setstacksize(&large, 64 << 20));
	NEED(!pthread_create(&thread, &large, register_own_stack, NULL) && !pthread_join(thread, (void **)&mr) && mr);
	NEED(mmap(mr->addr, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0) == mr->addr);
	note("write=%s", write_to((uintptr_t)mr->addr, mr->rkey));
	note("%c", *(char *)mr->addr ?: '0');
}

static struct ibv_mw *window(enum ibv_mw_type type)
{
	struct ibv_mw *mw;

	pair(IBV_QPT_RC);
	NEED(mw = ibv_alloc_mw(pd, type));
	return mw;
}

static struct ibv_mw_bind_info first_page(void)
{
	return (struct ibv_mw_bind_info){ b.mr, (uintptr_t)b.buffer, PAGE, REMOTE };
}

static void bind_by(struct end *end, struct ibv_mw *mw, struct ibv_mw_bind_info info)
{
	struct ibv_send_wr wr = {
		.opcode = IBV_WR_BIND_MW, .send_flags = IBV_SEND_SIGNALED, .bind_mw = { mw, ibv_inc_rkey(mw->rkey), info },
	};

	errno = mw->type == IBV_MW_TYPE_1 ? ibv_bind_mw(end->qp, mw, &(struct ibv_mw_bind){ 0, IBV_SEND_SIGNALED, info }) :
					    post(end, &wr);
	note("bind=%s", errno ? name_of(errno) : outcome(end->sends));
	mw->rkey = wr.bind_mw.rkey;
}

static void invalidate_by(struct end *end, uint32_t rkey)
{
	struct ibv_send_wr wr = { .opcode = IBV_WR_LOCAL_INV, .send_flags = IBV_SEND_SIGNALED, .invalidate_rkey = rkey };

	NEED(!post(end, &wr));
	note("invalidate=%s", outcome(end->sends));
}

static void send_invalidating(uint32_t rkey)
{
	struct ibv_sge sge;
	struct ibv_send_wr wr = request(IBV_WR_SEND_WITH_INV, &sge, 8);

	wr.invalidate_rkey = rkey;
	NEED(!post_receive(&b, 20) && !post(&a, &wr));
	observe(1);
}

enum step {
	END, BIND, BIND_BY_A, BIND_EMPTY, BIND_BEYOND, BIND_ZERO_BASED, BIND_READ_ONLY, BIND_UNBINDABLE, BIND_UNWRITABLE,
	BIND_OTHER_PD, BIND_STALE_KEY, USE, USE_BEYOND, USE_OFFSET, USE_OLD_KEY, INVALIDATE, INVALIDATE_BY_A,
	INVALIDATE_REGION, SEND_INVALIDATE, SEND_INVALIDATE_REGION, DEALLOC, DEREG, DESTROY_QP, RESET_QP, NEW_PAIR,
};
/* No case invalidates an unbound window: Linux 6.12 would panic in rxe_invalidate_mw. */
static const struct { const char *name; enum step steps[7]; } WINDOWS[] = {
	{ "unbound", { USE } }, { "bound", { BIND, USE, USE_BEYOND } }, { "by-the-other-qp", { BIND_BY_A, USE } },
	{ "empty", { BIND_EMPTY, USE } }, { "bound-then-empty", { BIND, BIND_EMPTY, DEREG } }, { "beyond", { BIND_BEYOND } },
	{ "zero-based", { BIND_ZERO_BASED, USE_OFFSET } }, { "read-only", { BIND_READ_ONLY, USE } },
	{ "unbindable-region", { BIND_UNBINDABLE } }, { "unwritable-region", { BIND_UNWRITABLE } },
	{ "other-pd", { BIND_OTHER_PD } }, { "stale-key", { BIND_STALE_KEY } }, { "twice", { BIND, BIND, USE_OLD_KEY } },
	{ "invalidated", { BIND, INVALIDATE, USE } },
	{ "invalidated-by-the-other-qp", { BIND, INVALIDATE_BY_A, USE } },
	{ "invalidated-and-bound-again", { BIND, INVALIDATE, BIND, USE, USE_OLD_KEY } },
	{ "region-invalidated", { INVALIDATE_REGION } }, { "invalidated-by-the-peer", { BIND, SEND_INVALIDATE, USE } },
	{ "invalidated-by-the-peer-of-another-qp", { BIND_BY_A, SEND_INVALIDATE } },
	{ "region-invalidated-by-the-peer", { SEND_INVALIDATE_REGION } },
	{ "deallocated", { BIND, DEALLOC, USE, DEREG } }, { "region-deregistered", { BIND, DEREG, USE } },
	{ "qp-destroyed", { BIND, DESTROY_QP, DEREG, DEALLOC } },
	{ "qp-destroyed-and-used", { BIND, DESTROY_QP, NEW_PAIR, USE } },
	{ "qp-destroyed-and-bound-again", { BIND, DESTROY_QP, NEW_PAIR, BIND } },
	{ "qp-destroyed-and-invalidated", { BIND, DESTROY_QP, NEW_PAIR, INVALIDATE, BIND, USE } },
	{ "qp-reset", { BIND, RESET_QP, USE } },
};

static void take_steps(enum ibv_mw_type type, const enum step *step)
{
	struct ibv_mw *mw = window(type);
	uint32_t rkey = mw->rkey;

	for (; *step; step++) {
		struct ibv_mw_bind_info info = first_page();

		switch (*step) {
		case BIND_EMPTY: info.length = 0; break;
		case BIND_BEYOND: info.length = BUFFER + 1; break;
		case BIND_ZERO_BASED: info.mw_access_flags |= IBV_ACCESS_ZERO_BASED; break;
		case BIND_READ_ONLY: info.mw_access_flags = IBV_ACCESS_REMOTE_READ; break;
		case BIND_UNBINDABLE: info.mr = ibv_reg_mr(pd, b.buffer, PAGE, ALL); break;
		case BIND_UNWRITABLE: info.mr = ibv_reg_mr(pd, b.buffer, PAGE, IBV_ACCESS_MW_BIND); break;
		case BIND_OTHER_PD: info.mr = ibv_reg_mr(ibv_alloc_pd(context), b.buffer, PAGE, ALL | IBV_ACCESS_MW_BIND); break;
		case BIND_STALE_KEY: mw->rkey ^= 0x10; break;
		case USE: note("use=%s", write_to(info.addr, rkey)); break;
		case USE_BEYOND: note("beyond=%s", write_to(info.addr + PAGE, rkey)); break;
		case USE_OFFSET: note("offset=%s", write_to(8, rkey)); break;
		case USE_OLD_KEY: note("old=%s", write_to(info.addr, (rkey & ~255) | (uint8_t)(rkey - 1))); break;
		case INVALIDATE: invalidate_by(&b, rkey); break;
		case INVALIDATE_BY_A: invalidate_by(&a, rkey); break;
		case INVALIDATE_REGION: invalidate_by(&b, b.mr->rkey); break;
		case SEND_INVALIDATE: send_invalidating(rkey); break;
		case SEND_INVALIDATE_REGION: send_invalidating(b.mr->rkey); break;
		case DEALLOC: note("dealloc=%s", name_of(ibv_dealloc_mw(mw))); break;
		case DEREG: note("dereg=%s", name_of(ibv_dereg_mr(b.mr))); break;
		case DESTROY_QP: note("destroy=%s", name_of(errno = ibv_destroy_qp(b.qp))), b.qp = errno ? b.qp : NULL; break;
		case RESET_QP: move(&b, IBV_QPS_RESET), advance(&b, &a, IBV_QPS_RTS); break;
		case NEW_PAIR: pair(IBV_QPT_RC); break;
		default: break;
		}
		if (*step < USE) {
			bind_by(*step == BIND_BY_A ? &a : &b, mw, info);
			rkey = mw->rkey;
		}
		/* A request to a QP that has failed would never end. */
		if (b.qp && !ibv_query_qp(b.qp, &(struct ibv_qp_attr){}, IBV_QP_STATE, &(struct ibv_qp_init_attr){}) &&
		    b.qp->state == IBV_QPS_ERR)
			return note("b=ERR");
	}
}

CASES(window1, WINDOWS)
{
	take_steps(IBV_MW_TYPE_1, WINDOWS[row].steps);
}

CASES(window2, WINDOWS)
{
	take_steps(IBV_MW_TYPE_2, WINDOWS[row].steps);
}

CASE(window_of_no_type)
{
	MAKES(ibv_alloc_mw(pd, 3));
}
