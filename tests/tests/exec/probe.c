/* A verbs program for the calls that no stock program makes. It connects two RC QPs to each other. */

#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <rdma/ib_user_verbs.h>
#include <rdma/rdma_cma.h>

#define CHECK(claim) \
	((claim) ? (void)0 : (printf("line %d: %s (%m)\n", __LINE__, #claim), exit(1)))

enum { PAGE = 4096, WRITABLE = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE };

static struct ibv_context *context;
static struct ibv_pd *pd;
static struct ibv_comp_channel *channel;
static struct ibv_cq *send_cq, *recv_cq;
static struct ibv_qp *sender, *receiver;
static struct ibv_mr *source, *target;

static struct ibv_mr *region(void)
{
	void *page = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct ibv_mr *mr = ibv_reg_mr(pd, page, PAGE, WRITABLE);

	CHECK(mr);
	return mr;
}

static struct ibv_qp *create_qp(struct ibv_srq *srq)
{
	struct ibv_qp_init_attr init = {
		.send_cq = send_cq, .recv_cq = recv_cq, .srq = srq, .qp_type = IBV_QPT_RC,
		.cap = { 15, 15, 2, 2, 64 },
	};
	struct ibv_qp *qp = ibv_create_qp(pd, &init);

	CHECK(qp);
	return qp;
}

static void connect_qp(struct ibv_qp *qp, struct ibv_qp *peer)
{
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_INIT, .port_num = 1, .qp_access_flags = WRITABLE,
		.path_mtu = IBV_MTU_1024, .dest_qp_num = peer->qp_num, .min_rnr_timer = 12, .rnr_retry = 7,
		.ah_attr = { .is_global = 1, .port_num = 1, .grh.sgid_index = 1 },
	};

	CHECK(!ibv_query_gid(context, 1, 1, &attr.ah_attr.grh.dgid));
	CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
	attr.qp_state = IBV_QPS_RTR;
	CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
			     IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
	/* With no ACK timeout, a slow machine sends nothing twice. */
	attr.qp_state = IBV_QPS_RTS;
	CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
			     IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC));
}

static void create_pair(int depth, struct ibv_srq *srq)
{
	CHECK(send_cq = ibv_create_cq(context, 64, NULL, NULL, 0));
	CHECK(recv_cq = ibv_create_cq(context, depth, NULL, channel, 0));
	sender = create_qp(NULL);
	receiver = create_qp(srq);
	connect_qp(sender, receiver);
	connect_qp(receiver, sender);
}

static void set_up(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);

	CHECK(devices && devices[0] && (context = ibv_open_device(devices[0])));
	ibv_free_device_list(devices);
	CHECK((pd = ibv_alloc_pd(context)) && (channel = ibv_create_comp_channel(context)));
	source = region();
	target = region();
	create_pair(64, NULL);
}

static int post_send(uint64_t id, enum ibv_wr_opcode opcode, unsigned flags)
{
	struct ibv_sge sge = { (uintptr_t)source->addr, 32, source->lkey };
	struct ibv_send_wr *bad, wr = {
		.wr_id = id, .sg_list = &sge, .num_sge = 1, .opcode = opcode, .send_flags = flags,
		.imm_data = htobe32(id), .wr.rdma = { (uintptr_t)target->addr, target->rkey },
	};

	return ibv_post_send(sender, &wr, &bad);
}

static int post_recv(uint64_t id)
{
	struct ibv_sge sge = { (uintptr_t)target->addr, PAGE, target->lkey };
	struct ibv_recv_wr *bad, wr = { .wr_id = id, .sg_list = &sge, .num_sge = 1 };

	return receiver->srq ? ibv_post_srq_recv(receiver->srq, &wr, &bad) : ibv_post_recv(receiver, &wr, &bad);
}

static struct ibv_wc completion(struct ibv_cq *cq)
{
	struct ibv_wc wc;

	while (!ibv_poll_cq(cq, 1, &wc))
		usleep(100);
	return wc;
}

static enum ibv_wc_status transfer(enum ibv_wr_opcode opcode, unsigned flags)
{
	CHECK(!post_send(7, opcode, flags | IBV_SEND_SIGNALED));
	return completion(send_cq).status;
}

static int is_readable(int fd)
{
	return poll(&(struct pollfd){ fd, POLLIN }, 1, 0);
}

static enum ibv_event_type event(void)
{
	struct ibv_async_event event;

	CHECK(!ibv_get_async_event(context, &event));
	ibv_ack_async_event(&event);
	printf("event: %s\n", ibv_event_type_str(event.event_type));
	return event.event_type;
}

/* Sends, and then says what state everything is in. */
static void send_and_report(int count)
{
	struct ibv_qp_init_attr init;
	struct ibv_port_attr port;
	struct ibv_qp_attr attr;
	struct ibv_wc wc[64];
	int devices;

	for (int n = 1; n <= count; n++) {
		post_recv(n);
		if ((errno = post_send(n, IBV_WR_SEND, IBV_SEND_SIGNALED)))
			printf("send %d: post: %m\n", n);
		else
			printf("send %d: %s\n", n, ibv_wc_status_str(completion(send_cq).status));
	}
	printf("received %d\n", ibv_poll_cq(recv_cq, 64, wc));
	while (is_readable(context->async_fd))
		event();
	if (!ibv_query_qp(sender, &attr, IBV_QP_STATE, &init))
		printf("qp: %s\n", attr.qp_state == IBV_QPS_ERR ? "ERR" : "sound");
	if (!ibv_query_port(context, 1, &port))
		printf("port: %s\n", port.state == IBV_PORT_ACTIVE ? "active" : "down");
	ibv_free_device_list(ibv_get_device_list(&devices));
	printf("devices: %d\n", devices);
	printf("alloc: %s\n", strerror((pd = ibv_alloc_pd(context)) ? 0 : errno));
	printf("destroy: %s\n", strerror(ibv_destroy_qp(sender)));
}

static void unsignalled_sends_free_their_slots(void)
{
	for (int round = 0; round < 3; round++) {
		for (int n = 0; n < 9; n++)
			CHECK(!post_send(n, IBV_WR_RDMA_WRITE, 0));
		CHECK(!post_send(99, IBV_WR_RDMA_WRITE, IBV_SEND_SIGNALED));
		CHECK(completion(send_cq).wr_id == 99);
	}
}

static void only_a_solicited_receive_wakes(void)
{
	struct ibv_wc wc;

	CHECK(!post_recv(1) && !post_recv(2) && !ibv_req_notify_cq(recv_cq, 1));
	strcpy(source->addr, "inline");
	CHECK(!transfer(IBV_WR_SEND_WITH_IMM, IBV_SEND_INLINE) && !is_readable(channel->fd));
	CHECK(!transfer(IBV_WR_SEND, IBV_SEND_SOLICITED) && is_readable(channel->fd));
	/* A CQ keeps its completions when it is resized. */
	CHECK(ibv_resize_cq(recv_cq, 1) == EINVAL && !ibv_resize_cq(recv_cq, 500) && recv_cq->cqe >= 500);
	wc = completion(recv_cq);
	CHECK(wc.wr_id == 1 && wc.byte_len == 32 && be32toh(wc.imm_data) == 7 && !strcmp(target->addr, "inline"));
	CHECK(completion(recv_cq).wr_id == 2);
}

static void a_failed_qp_flushes_late_receives_and_can_be_reset(void)
{
	struct ibv_qp_attr error = { .qp_state = IBV_QPS_ERR }, reset = { .qp_state = IBV_QPS_RESET };

	CHECK(!post_recv(1) && !ibv_modify_qp(receiver, &error, IBV_QP_STATE));
	CHECK(completion(recv_cq).wr_id == 1 && !post_recv(2));
	CHECK(completion(recv_cq).status == IBV_WC_WR_FLUSH_ERR);
	CHECK(!ibv_modify_qp(sender, &reset, IBV_QP_STATE) && !ibv_modify_qp(receiver, &reset, IBV_QP_STATE));
	connect_qp(sender, receiver);
	connect_qp(receiver, sender);
	CHECK(!post_recv(3) && !transfer(IBV_WR_SEND, 0) && completion(recv_cq).wr_id == 3);
}

static void an_unread_event_goes_with_its_cq(void)
{
	CHECK(is_readable(channel->fd) && ibv_destroy_cq(recv_cq) == EBUSY);
	CHECK(!ibv_destroy_qp(sender) && !ibv_destroy_qp(receiver) && !ibv_destroy_cq(recv_cq));
	CHECK(!is_readable(channel->fd));
}

static void an_srq_reaches_its_limit_and_a_cq_overruns(void)
{
	struct ibv_srq *srq = ibv_create_srq(pd, &(struct ibv_srq_init_attr){ .attr = { 3, 1 } });
	struct ibv_srq_attr larger = { .max_wr = 20, .srq_limit = 4 };

	create_pair(1, srq);
	CHECK(!post_recv(1) && !post_recv(2) && !post_recv(3) && post_recv(4) == ENOMEM);
	CHECK(!ibv_modify_srq(srq, &larger, IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT) && !post_recv(4));
	CHECK(!transfer(IBV_WR_SEND, 0) && event() == IBV_EVENT_SRQ_LIMIT_REACHED);
	CHECK(!post_send(2, IBV_WR_SEND, 0) && event() == IBV_EVENT_CQ_ERR && event() == IBV_EVENT_QP_FATAL);
	CHECK(completion(recv_cq).wr_id == 1);
}

static void a_child_registers_its_own_memory_through_a_copied_descriptor(void)
{
	int status;

	create_pair(64, NULL);
	if (!fork()) {
		context->cmd_fd = dup(context->cmd_fd);
		source = region();
		strcpy(source->addr, "child");
		_exit(transfer(IBV_WR_RDMA_WRITE, 0));
	}
	CHECK(wait(&status) > 0 && status == 0 && !strcmp(target->addr, "child"));
}

static void a_cm_channel_is_readable_only_while_it_has_events(void)
{
	struct sockaddr_in here = { AF_INET, htobe16(7007), { htobe32(INADDR_LOOPBACK) } };
	struct rdma_event_channel *events = rdma_create_event_channel();
	struct rdma_cm_event *event;
	struct rdma_cm_id *id;

	CHECK(events && !fcntl(events->fd, F_SETFL, O_NONBLOCK));
	CHECK(rdma_get_cm_event(events, &event) && errno == EAGAIN);
	CHECK(!rdma_create_id(events, &id, NULL, RDMA_PS_TCP));
	CHECK(!rdma_resolve_addr(id, NULL, (struct sockaddr *)&here, 1000) && is_readable(events->fd));
	CHECK(!rdma_destroy_id(id) && !is_readable(events->fd));
}

static struct rdma_cm_id *expect_event(struct rdma_event_channel *events, enum rdma_cm_event_type type, int status)
{
	struct rdma_cm_event *event;
	struct rdma_cm_id *id;

	CHECK(!rdma_get_cm_event(events, &event) && event->event == type && event->status == status);
	id = event->id;
	rdma_ack_cm_event(event);
	return id;
}

static void request(struct rdma_event_channel *events, struct sockaddr *to, int qp_num)
{
	struct rdma_cm_id *id;

	CHECK(!rdma_create_id(events, &id, NULL, RDMA_PS_TCP) && !rdma_resolve_addr(id, NULL, to, 1000));
	CHECK(!rdma_resolve_route(expect_event(events, RDMA_CM_EVENT_ADDR_RESOLVED, 0), 1000));
	expect_event(events, RDMA_CM_EVENT_ROUTE_RESOLVED, 0);
	CHECK(!rdma_connect(id, &(struct rdma_conn_param){ .qp_num = qp_num }));
}

static void a_request_waits_a_moment_for_a_server_to_listen_again(void)
{
	struct sockaddr_in here = { AF_INET, htobe16(7007), { htobe32(INADDR_LOOPBACK) } };
	struct rdma_event_channel *events = rdma_create_event_channel();
	struct sockaddr *address = (struct sockaddr *)&here;
	struct rdma_cm_id *first, *second;

	CHECK(!rdma_create_id(events, &first, NULL, RDMA_PS_TCP) && !rdma_create_id(events, &second, NULL, RDMA_PS_TCP));
	CHECK(!rdma_bind_addr(first, address) && !rdma_listen(first, 1));
	request(events, address, 101);
	expect_event(events, RDMA_CM_EVENT_CONNECT_REQUEST, 0);
	CHECK(!rdma_destroy_id(first) && !rdma_bind_addr(second, address));
	request(events, address, 102);
	CHECK(!rdma_listen(second, 1));
	expect_event(events, RDMA_CM_EVENT_CONNECT_REQUEST, 0);
	CHECK(!rdma_destroy_id(second));
	request(events, address, 103);
	expect_event(events, RDMA_CM_EVENT_REJECTED, 8);
}

/* Leaves 40 completions unread, so that most of the last doorbells go unanswered. */
static void stream(void)
{
	uint32_t streaming;

	create_pair(64, NULL);
	for (int n = 0; n < 40; n++)
		while ((errno = post_send(n, IBV_WR_RDMA_WRITE, IBV_SEND_SIGNALED)))
			CHECK(errno == ENOMEM);
	CHECK(pread(context->cmd_fd, &streaming, 4, 0) == 4 && streaming == sender->handle);
}

static void all_of_the_stream_completes(void)
{
	struct ibv_wc wc;

	for (uint64_t n = 0; n < 40; n++)
		CHECK((wc = completion(send_cq)).wr_id == n && wc.status == IBV_WC_SUCCESS);
	CHECK(!ibv_poll_cq(send_cq, 1, &wc));
}

static void a_stream_loses_no_request_and_hides_no_failure(void)
{
	struct ibv_qp_attr reset = { .qp_state = IBV_QPS_RESET };

	stream();
	all_of_the_stream_completes();
	stream();
	CHECK(!ibv_modify_qp(sender, &reset, IBV_QP_STATE) && post_send(40, IBV_WR_RDMA_WRITE, 0) == EINVAL);
	stream();
	CHECK(!system("rockfall ctl add 'fail verb.post-send errno=EIO'"));
	CHECK(post_send(40, IBV_WR_RDMA_WRITE, IBV_SEND_SIGNALED) == EIO);
	all_of_the_stream_completes();
}

static void ring_doorbell(struct ibv_qp *qp)
{
	struct { struct ib_uverbs_cmd_hdr header; uint64_t response; uint32_t qp, rest[3]; } command = {
		{ IB_USER_VERBS_CMD_POST_SEND, sizeof(command) / 4 }, .qp = qp->handle,
	};

	CHECK(write(context->cmd_fd, &command, sizeof(command)) == sizeof(command));
}

/* Mostly small numbers, which are plausible as opcodes, counts and handles. */
static uint32_t noise(void)
{
	return random() % 4 ? random() % 3 * (random() % 9) : (uint32_t)mrand48();
}

static void corrupt_rings(void)
{
	for (int round = 0; round < 40; round++) {
		FILE *map = fopen("/proc/self/maps", "r");
		uint32_t *from, *to;
		char line[512];

		create_pair(64, NULL);
		CHECK(!post_send(1, IBV_WR_SEND, 0));
		while (fgets(line, sizeof(line), map))
			if (strstr(line, "rockfall-uverbs") && sscanf(line, "%p-%p", (void **)&from, (void **)&to) == 2)
				while (from < to)
					*from++ = noise();
		fclose(map);
		ring_doorbell(sender);
		ring_doorbell(receiver);
		ibv_resize_cq(send_cq, 100);
		CHECK(!ibv_destroy_qp(sender) && !ibv_destroy_qp(receiver));
	}
	CHECK(ftruncate(context->cmd_fd, 0) && errno == EPERM);
}

static void send_bad_commands(void)
{
	struct { struct ib_uverbs_cmd_hdr header; uint64_t response; } query = {
		{ IB_USER_VERBS_CMD_QUERY_DEVICE, sizeof(query) / 4, 100 }, 8,
	};
	void *constant = mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct rdma_event_channel *events = rdma_create_event_channel();
	void *volatile nowhere = (void *)8;

	CHECK(write(context->cmd_fd, &query, sizeof(query)) < 0 && errno == EFAULT);
	CHECK(write(context->cmd_fd, nowhere, 16) < 0 && errno == EFAULT);
	CHECK(!ibv_reg_mr(pd, nowhere, PAGE, 0) && errno == EFAULT);
	CHECK(!ibv_reg_mr(pd, constant, -1, 0) && errno == EINVAL);
	CHECK(!ibv_reg_mr(pd, constant, PAGE, WRITABLE) && errno == EFAULT);
	CHECK(ibv_reg_mr(pd, constant, PAGE, IBV_ACCESS_REMOTE_READ));

	CHECK(events && !fcntl(events->fd, F_SETFL, O_NONBLOCK));
	for (int round = 0; round < 4000; round++) {
		uint32_t command[100];

		for (int word = 0; word < 100; word++)
			command[word] = noise();
		command[0] = random() % 42;
		command[1] = 400 << 16;
		/* A response is written either to the target, or nowhere. */
		*(uint64_t *)&command[2] = random() % 2 ? (uintptr_t)target->addr : noise();
		if (write(round % 2 ? context->cmd_fd : events->fd, command, random() % 2 ? 400 : random() % 40) < 0)
			CHECK(errno != EIO);
	}
}

static void unmap(void)
{
	int file;

	CHECK(!munmap(target->addr, PAGE) && !munmap(source->addr, PAGE) && !transfer(IBV_WR_RDMA_WRITE, 0));
	/* Pages that are taken from under a mapping are lost. */
	file = memfd_create("short", 0);
	CHECK(!ftruncate(file, PAGE));
	CHECK(source = ibv_reg_mr(pd, mmap(NULL, PAGE, PROT_READ, MAP_SHARED, file, 0), PAGE, 0));
	CHECK(!ftruncate(file, 0) && transfer(IBV_WR_SEND, 0) == IBV_WC_LOC_PROT_ERR);
}

static void stop_self(void)
{
	FILE *pid = fopen("pid", "w");

	CHECK(pid && fprintf(pid, "%d\n", getpid()) && !fclose(pid));
	CHECK(!post_recv(1) && !post_send(1, IBV_WR_SEND, 0));
	puts("stopping");
	raise(SIGSTOP);
	CHECK(ibv_poll_cq(recv_cq, 1, &(struct ibv_wc){}) == 1);
}

int main(int argc, char **argv)
{
	setlinebuf(stdout);
	set_up();
	if (!strcmp(argv[1], "send")) {
		send_and_report(atoi(argv[2]));
	} else if (!strcmp(argv[1], "watch")) {
		puts("watching");
		while (event() != IBV_EVENT_DEVICE_FATAL)
			continue;
	} else if (!strcmp(argv[1], "features")) {
		unsignalled_sends_free_their_slots();
		only_a_solicited_receive_wakes();
		a_failed_qp_flushes_late_receives_and_can_be_reset();
		an_unread_event_goes_with_its_cq();
		an_srq_reaches_its_limit_and_a_cq_overruns();
		a_child_registers_its_own_memory_through_a_copied_descriptor();
		a_cm_channel_is_readable_only_while_it_has_events();
	} else if (!strcmp(argv[1], "relisten")) {
		a_request_waits_a_moment_for_a_server_to_listen_again();
	} else if (!strcmp(argv[1], "stream")) {
		a_stream_loses_no_request_and_hides_no_failure();
	} else if (!strcmp(argv[1], "scribble")) {
		corrupt_rings();
	} else if (!strcmp(argv[1], "wild")) {
		send_bad_commands();
	} else if (!strcmp(argv[1], "unmap")) {
		unmap();
	} else {
		stop_self();
	}
	printf("%s done\n", argv[1]);
	return 0;
}
