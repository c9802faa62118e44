/* What the cases share. Each runs in a process of its own, on a device that it has just opened. */

#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <rdma/rdma_cma.h>

#define COUNT(array) ((int)(sizeof(array) / sizeof(*(array))))

/* Ends a case that cannot continue, and records the reason as its observation. */
#define NEED(claim) ((claim) ? (void)0 : (note("cannot %s: %s", #claim, name_of(errno)), finish()))

/* Record a result. RETURNS is for a call that returns an errno, SETS for one that sets errno, MAKES for a pointer. */
#define RETURNS(call) note("%s", name_of(call))
#define SETS(call) note("%s", (errno = 0, (call)) ? name_of(errno) : "ok")
#define MAKES(call) note("%s", (errno = 0, (call)) ? "ok" : errno ? name_of(errno) : "null")

/* Defines a case, or one for each row of a table whose rows have a name. */
#define CASE(name) \
	static void name(int); \
	__attribute__((constructor)) static void add_##name(void) { add_case(name, 0, "%s", #name); } \
	static void name(int unused)
#define CASES(title, table) \
	static void title(int); \
	__attribute__((constructor)) static void add_##title(void) \
	{ \
		for (int row = 0; row < COUNT(table); row++) \
			add_case(title, row, "%s/%s", #title, table[row].name); \
	} \
	static void title(int row)

enum {
	PAGE = 4096,
	BUFFER = 4 * PAGE,
	QKEY = 0x1234,
	BAD_HANDLE = 0xdead,
	REMOTE = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC,
	ALL = IBV_ACCESS_LOCAL_WRITE | REMOTE,
};

/* A QP with CQs and memory of its own. */
struct end {
	struct ibv_qp *qp;
	struct ibv_cq *sends, *receives;
	struct ibv_mr *mr;
	char *buffer;
};

extern struct ibv_context *context;
extern struct ibv_pd *pd;
extern union ibv_gid gid;
extern struct end a, b;
/* The attributes that `advance` sets on a QP. A case may change them first. */
extern struct ibv_qp_attr settings;

void add_case(void (*run)(int), int row, const char *format, ...) __attribute__((format(printf, 3, 4)));
void note(const char *format, ...) __attribute__((format(printf, 1, 2)));
void finish(void) __attribute__((noreturn));
const char *name_of(int error);
int is_readable(int fd, int milliseconds);

char *map(size_t length);
struct ibv_ah_attr address(void);
struct ibv_qp_init_attr qp_wanted(struct end *end, enum ibv_qp_type type);
void create(struct end *end, enum ibv_qp_type type, struct ibv_srq *srq);
int mask_for(enum ibv_qp_type type, enum ibv_qp_state state);
int move(struct end *end, enum ibv_qp_state state);
/* Takes a QP from RESET to any state. */
void advance(struct end *end, struct end *peer, enum ibv_qp_state state);
void pair(enum ibv_qp_type type);
struct ibv_srq *create_srq(int depth);

/* A signalled request from the start of a's memory to the start of b's. */
struct ibv_send_wr request(enum ibv_wr_opcode opcode, struct ibv_sge *sge, uint32_t length);
int post(struct end *end, struct ibv_send_wr *wr);
int post_plain(enum ibv_wr_opcode opcode, uint32_t length);
int post_sge(struct end *end, uint64_t id, struct ibv_sge sge);
int post_receive(struct end *end, uint64_t id);
/* Waits for a completion, and gives the name of its status, or "nothing" after a timeout. */
const char *outcome(struct ibv_cq *cq);
/* Waits for that many of a's sends, and records every completion, event and state. */
void observe(int sends);
