/* Cases that are run only under `exec`. The Rust tests compare them with fixed answers, not with rxe. */

#include "edges.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/syscall.h>

static volatile int is_over;

static int transfer(struct ibv_send_wr wr)
{
	struct ibv_wc wc;

	NEED(!post(&a, &wr));
	while (!ibv_poll_cq(a.sends, 1, &wc))
		sched_yield();
	return wc.status;
}

static const struct { const char *name; int length; } WRITES[] = { { "4", 4 }, { "8", 8 }, { "3000", 3000 } };
static long changes, torn;

/* Each message is one byte, repeated. Its last word must be whole, and must not be ahead of its first byte. */
static void *count_torn_words(void *length)
{
	int size = (long)length < 8 ? 4 : 8;
	volatile char *end = b.buffer + (long)length - size;

	for (uint64_t word, last = 0; !is_over; last = word) {
		word = size == 4 ? *(volatile uint32_t *)end * 0x100000001 : *(volatile uint64_t *)end;
		changes += word != last;
		torn += word != (uint8_t)word * 0x0101010101010101 || (uint8_t)(*(volatile char *)b.buffer - word) == 255;
	}
	return NULL;
}

CASES(torn_writes, WRITES)
{
	struct ibv_sge sge;
	pthread_t watcher;

	pair(IBV_QPT_RC);
	memset(b.buffer, 0, BUFFER);
	pthread_create(&watcher, NULL, count_torn_words, (void *)(long)WRITES[row].length);
	for (int n = 1; n < 1000 || changes < 100; n++) {
		memset(a.buffer, n, WRITES[row].length);
		NEED(!transfer(request(IBV_WR_RDMA_WRITE, &sge, WRITES[row].length)));
	}
	is_over = 1;
	pthread_join(watcher, NULL);
	note("torn=%ld", torn);
}

static pid_t device_process(void)
{
	return atoi(basename(getenv("ROCKFALL_SOCKET")));
}

static long bytes_that_the_device_has_read(void)
{
	char path[64];
	long bytes = 0;
	FILE *file;

	sprintf(path, "/proc/%d/io", device_process());
	NEED((file = fopen(path, "r")) && fscanf(file, "rchar: %ld", &bytes) == 1 && !fclose(file));
	return bytes;
}

/* With these mappings, /proc/self/maps is half a megabyte long. */
CASE(registration_among_many_mappings)
{
	char on_the_stack[8];
	long before;

	for (int n = 0; n < 10000; n++)
		mmap(NULL, PAGE, n % 2 ? PROT_READ : PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	before = bytes_that_the_device_has_read();
	NEED(ibv_reg_mr(pd, on_the_stack, sizeof(on_the_stack), ALL));
	note("pages_read=%ld", (bytes_that_the_device_has_read() - before) / PAGE);
}

static long pages_mapped(void)
{
	FILE *file = fopen("/proc/self/statm", "r");
	long pages = 0;

	NEED(fscanf(file, "%ld", &pages) == 1 && !fclose(file));
	return pages;
}

/* Each region loses its memory in three parts, and is deregistered afterwards. */
CASE(stale_pages_are_released)
{
	long before = 0;

	for (int round = 0; round < 50; round++) {
		char *memory = map(3 << 20);
		struct ibv_mr *mr = ibv_reg_mr(pd, memory, 3 << 20, ALL);

		for (int part = 0; part < 3; part++)
			munmap(memory + (part << 20), 1 << 20);
		NEED(mr && !ibv_dereg_mr(mr));
		before = before ?: pages_mapped();
	}
	note("growth=%ld", pages_mapped() - before);
}

CASE(reallocated)
{
	char *block = memset(malloc(1 << 20), 'o', 1 << 20);
	struct ibv_send_wr wr;
	struct ibv_sge sge;
	struct ibv_mr *mr;

	pair(IBV_QPT_RC);
	NEED(mr = ibv_reg_mr(pd, block, 1 << 20, ALL));
	wr = request(IBV_WR_RDMA_WRITE, &sge, 1);
	wr.wr.rdma = (typeof(wr.wr.rdma)){ (uintptr_t)block, mr->rkey };
	block = realloc(block, 1 << 19);
	NEED(!transfer(wr));
	note("shrunk=%c", block[0]);
	block = realloc(block, 1 << 23);
	note("grown=%c%c", block[0], block[(1 << 19) - 1]);
	a.buffer[0] = 'x';
	NEED(!transfer(wr));
	note("then=%c", block[0]);
}

static void *move_again_and_again(void *start)
{
	for (char *memory = start; !is_over; changes++)
		memory = mremap(memory, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, map(PAGE));
	return NULL;
}

/* Each fetch-and-add reads and writes a page that another thread may be moving. */
CASE(additions_while_pages_move)
{
	struct ibv_send_wr wr;
	struct ibv_sge sge;
	struct ibv_mr *mr;
	pthread_t mover;
	long wrong = 0;

	pair(IBV_QPT_RC);
	NEED(mr = ibv_reg_mr(pd, map(PAGE), PAGE, ALL));
	wr = request(IBV_WR_ATOMIC_FETCH_AND_ADD, &sge, 8);
	wr.wr.atomic = (typeof(wr.wr.atomic)){ (uintptr_t)mr->addr, 1, 0, mr->rkey };
	pthread_create(&mover, NULL, move_again_and_again, mr->addr);
	for (uint64_t n = 0; n < 1000 || changes < 100; n++) {
		NEED(!transfer(wr));
		wrong += *(uint64_t *)a.buffer != n;
	}
	note("wrong=%ld", wrong);
}

/* Recovery as programs without the CM do it: both QPs are reset, and begin again at the same PSN. */
CASE(reset_qps)
{
	struct ibv_sge sge;

	pair(IBV_QPT_RC);
	for (int round = 0; round < 2; round++) {
		for (int n = 0; n < 10; n++)
			NEED(!transfer(request(IBV_WR_RDMA_WRITE, &sge, round ? 7000 : 5000)));
		NEED(!move(&a, IBV_QPS_RESET) && !move(&b, IBV_QPS_RESET));
		advance(&a, &b, IBV_QPS_RTS);
		advance(&b, &a, IBV_QPS_RTS);
	}
	note("done");
}

static void *open_and_go_on(void *main_thread)
{
	struct ibv_sge sge;

	pthread_join((pthread_t)main_thread, NULL);
	/* The shim must make a new connection. */
	for (int fd = 3; fd < 100; fd++)
		if (!getsockname(fd, &(struct sockaddr){}, &(socklen_t){ sizeof(struct sockaddr) }))
			close(fd);
	NEED((context = ibv_open_device(context->device)) && (pd = ibv_alloc_pd(context)));
	pair(IBV_QPT_RC);
	note("status=%d", transfer(request(IBV_WR_RDMA_WRITE, &sge, 8)));
	finish();
}

CASE(after_the_main_thread)
{
	pthread_create(&(pthread_t){ 0 }, NULL, open_and_go_on, (void *)pthread_self());
	pthread_exit(NULL);
}

/* So many objects that their list overflows a socket's buffer. */
CASE(many_regions)
{
	char *page = map(PAGE);

	for (int n = 0; n < 5000; n++)
		NEED(ibv_reg_mr(pd, page, PAGE, ALL));
	note("%d", system("rdma resource show mr > regions"));
}

static volatile pid_t waiter;
static volatile int has_returned;

static void *wait_for_an_event(void *channel)
{
	waiter = gettid();
	rdma_get_cm_event(channel, &(struct rdma_cm_event *){ NULL });
	has_returned = 1;
	return NULL;
}

/* Waits until the waiter thread sleeps in `call`, or in another system call if `is_in_it` is 0. */
static void await_the_waiter(long call, int is_in_it)
{
	for (long number = -1; !has_returned && (number < 0 || (number == call) != is_in_it); sched_yield()) {
		char path[64];
		FILE *file;

		sprintf(path, "/proc/self/task/%d/syscall", waiter);
		if ((file = fopen(path, "r"))) {
			if (fscanf(file, "%ld", &number) != 1)
				number = -1;
			fclose(file);
		}
	}
}

/* The device is stopped, so that the channel is closed before the call has its answer. */
CASE(channel_closed_during_a_wait)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();
	char stopped[99];

	sprintf(stopped, "while grep '^State' /proc/%d/task/*/status | grep -qv stopped; do :; done", device_process());
	NEED(channel && !kill(device_process(), SIGSTOP) && !system(stopped));
	pthread_create(&(pthread_t){ 0 }, NULL, wait_for_an_event, channel);
	await_the_waiter(SYS_recvmsg, 1);
	close(channel->fd);
	NEED(!kill(device_process(), SIGCONT));
	await_the_waiter(SYS_recvmsg, 0);
	note("returned=%d", has_returned);
}
