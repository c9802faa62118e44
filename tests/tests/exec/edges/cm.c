/* rdma_cm: each call in each state, binding, the handshake's ends, and teardown in every order. */

#include "edges.h"

#include <arpa/inet.h>

enum { TIMEOUT_MS = 8000, QUIET_MS = 150 };

static struct rdma_event_channel *servers, *clients;
static struct rdma_cm_id *listener, *client, *server;
/* The ACK timeout also sets the length of timewait, which then lasts longer than a case. */
static uint8_t ack_timeout = 24;
static struct rdma_conn_param offer = { "hello", 6, 2, 3, 1, 5, 6 };

static struct sockaddr *ipv4(uint32_t host, uint16_t port)
{
	struct sockaddr_in *address = calloc(1, sizeof(struct sockaddr_storage));

	*address = (struct sockaddr_in){ AF_INET, port, { host } };
	return (struct sockaddr *)address;
}

static uint32_t here(void)
{
	return ((uint32_t *)gid.raw)[3];
}

static struct rdma_cm_id *new_id(struct rdma_event_channel **channel, enum rdma_port_space space)
{
	struct rdma_cm_id *id;

	NEED(*channel = *channel ?: rdma_create_event_channel());
	NEED(!fcntl((*channel)->fd, F_SETFL, O_NONBLOCK) && !rdma_create_id(*channel, &id, NULL, space));
	return id;
}

/* Takes an event, and records it if the caller gives a name for the side. */
static int next_event(struct rdma_event_channel *channel, int milliseconds, const char *who)
{
	struct rdma_cm_event *event;
	struct rdma_conn_param *it;

	if (!is_readable(channel->fd, milliseconds) || rdma_get_cm_event(channel, &event))
		return 0;
	if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST)
		server = event->id;
	it = &event->param.conn;
	if (who)
		note("%s:%s(%d)", who, rdma_event_str(event->event) + strlen("RDMA_CM_EVENT_"), event->status);
	if (who && it->private_data_len)
		note("data=%d'%.8s'", it->private_data_len, (const char *)it->private_data);
	if (who && it->private_data_len && event->id->ps == RDMA_PS_TCP)
		note("%d/%d/%d/%d/%d/%d", it->responder_resources, it->initiator_depth, it->flow_control, it->retry_count,
		     it->rnr_retry_count, it->srq);
	return !rdma_ack_cm_event(event);
}

/* Waits for the given number of events on each side, and records them and any that follow at once. */
static void events(int of_server, int of_client)
{
	while (next_event(servers, of_server-- > 0 ? TIMEOUT_MS : QUIET_MS, "server"))
		continue;
	while (next_event(clients, of_client-- > 0 ? TIMEOUT_MS : 0, "client"))
		continue;
}

static void add_qp(struct rdma_cm_id *id)
{
	NEED(!rdma_create_qp(id, NULL, &(struct ibv_qp_init_attr){ .cap = { 1, 1, 1, 1 }, .qp_type = id->qp_type }));
}

enum stage { IDLE, BOUND, LISTENING, ADDRESSED, ROUTED, REQUESTED, ACCEPTED, CONNECTED, DISCONNECTING, DISCONNECTED };

/* Makes a new listener and client, and brings the client to the given stage. */
static void set_up_stage(enum stage stage, enum rdma_port_space space)
{
	listener = new_id(&servers, space);
	client = new_id(&clients, space);
	NEED(!rdma_bind_addr(listener, ipv4(here(), 0)) && !rdma_listen(listener, 4));
	if (stage == BOUND || stage == LISTENING)
		NEED(!rdma_bind_addr(client, ipv4(here(), 0)) && (stage == BOUND || !rdma_listen(client, 1)));
	if (stage >= ADDRESSED)
		NEED(!rdma_resolve_addr(client, NULL, rdma_get_local_addr(listener), 2000) && next_event(clients, TIMEOUT_MS, NULL));
	if (stage >= ROUTED) {
		rdma_set_option(client, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &ack_timeout, 1);
		NEED(!rdma_resolve_route(client, 2000) && next_event(clients, TIMEOUT_MS, NULL));
		add_qp(client);
	}
	if (stage >= REQUESTED) {
		NEED(!rdma_connect(client, &offer) && next_event(servers, TIMEOUT_MS, NULL));
		add_qp(server);
	}
	if (stage >= ACCEPTED)
		NEED(!rdma_accept(server, NULL) && is_readable(clients->fd, TIMEOUT_MS));
	if (stage >= CONNECTED)
		NEED(next_event(clients, TIMEOUT_MS, NULL) && next_event(servers, TIMEOUT_MS, NULL));
	if (stage >= DISCONNECTING)
		NEED(!rdma_disconnect(client) && next_event(servers, TIMEOUT_MS, NULL));
	if (stage >= DISCONNECTED)
		NEED(!rdma_disconnect(server) && next_event(clients, TIMEOUT_MS, NULL));
}

static void destroy(struct rdma_cm_id *id)
{
	if (id->qp)
		rdma_destroy_qp(id);
	SETS(rdma_destroy_id(id));
}

static const char *const STAGES[] = {
	"idle", "bound", "listening", "addressed", "routed", "requested", "accepted", "connected", "disconnecting", "disconnected",
};
enum call { BIND, LISTEN, RESOLVE, ROUTE, CONNECT, ACCEPT, REJECT, NOTIFY, DISCONNECT, DESTROY, OPTIONS, ATTRIBUTES };
static const char *const CALLS[] = {
	"bind", "listen", "resolve", "route", "connect", "accept", "reject", "notify", "disconnect", "destroy", "options", "attributes",
};

static void note_attributes(struct rdma_cm_id *id, enum ibv_qp_state state)
{
	struct ibv_qp_attr it = { .qp_state = state };
	int mask;

	if (rdma_init_qp_attr(id, &it, &mask))
		return note("%s", name_of(errno));
	note("mask=%x", mask);
	if (mask & IBV_QP_ACCESS_FLAGS)
		note("access=%x", it.qp_access_flags);
	if (mask & IBV_QP_PATH_MTU)
		note("mtu=%d depth=%d rnr=%d hops=%d", it.path_mtu, it.max_dest_rd_atomic, it.min_rnr_timer, it.ah_attr.grh.hop_limit);
	if (mask & IBV_QP_TIMEOUT)
		note("timeout=%d retries=%d/%d depth=%d", it.timeout, it.retry_cnt, it.rnr_retry, it.max_rd_atomic);
}

static void call_in_stage(int row)
{
	enum call call = row / 2 % 16;
	struct rdma_cm_id *id;

	set_up_stage(row / 32, RDMA_PS_TCP);
	id = row % 2 ? server : client;
	switch (call) {
	case BIND: SETS(rdma_bind_addr(id, ipv4(here(), 0))); break;
	case LISTEN: SETS(rdma_listen(id, 1)); break;
	case RESOLVE: SETS(rdma_resolve_addr(id, NULL, rdma_get_local_addr(listener), 2000)); break;
	case ROUTE: SETS(rdma_resolve_route(id, 2000)); break;
	case CONNECT: SETS(rdma_connect(id, &offer)); break;
	case ACCEPT: SETS(rdma_accept(id, &offer)); break;
	case REJECT: SETS(rdma_reject(id, "no", 3)); break;
	case NOTIFY: SETS(rdma_notify(id, IBV_EVENT_COMM_EST)); break;
	case DISCONNECT: SETS(rdma_disconnect(id)); break;
	case DESTROY: destroy(id); break;
	case OPTIONS:
		for (int option = 0; option < 5; option++)
			SETS(rdma_set_option(id, RDMA_OPTION_ID, option, &(int){ 1 }, option == 1 || option == 2 ? 4 : 1));
		return;
	case ATTRIBUTES:
		for (int state = IBV_QPS_RESET; state <= IBV_QPS_SQD; state++)
			note_attributes(id, state);
		return;
	}
	events(0, 0);
}

__attribute__((constructor)) static void add_calls(void)
{
	for (int stage = 0; stage < COUNT(STAGES); stage++)
		for (int call = 0; call < COUNT(CALLS); call++)
			for (int side = 0; side <= (stage >= REQUESTED); side++)
				/* librdmacm dereferences a null pointer if these calls come before the id has a device. */
				if (stage > IDLE || (call != CONNECT && call != ACCEPT && call != DISCONNECT))
					add_case(call_in_stage, stage * 32 + call * 2 + side, "cm/%s/%s/%s", STAGES[stage],
						 side ? "server" : "client", CALLS[call]);
}

enum { ANY, LOOPBACK, HERE, ANY6 };
static const struct { const char *name; int first, second, reuses, listens; } BINDS[] = {
	{ "any-any", ANY, ANY }, { "any-here", ANY, HERE }, { "here-any", HERE, ANY }, { "here-here", HERE, HERE },
	{ "loopback-loopback", LOOPBACK, LOOPBACK }, { "loopback-here", LOOPBACK, HERE }, { "here-loopback", HERE, LOOPBACK },
	{ "any6-here", ANY6, HERE }, { "any-any6", ANY, ANY6 }, { "reused", HERE, HERE, 1 }, { "reused-listening", HERE, HERE, 1, 1 },
};

static struct sockaddr *place(int which, uint16_t port)
{
	struct sockaddr *address = ipv4(which == HERE ? here() : which == LOOPBACK ? htonl(INADDR_LOOPBACK) : 0, port);

	address->sa_family = which == ANY6 ? AF_INET6 : AF_INET;
	return address;
}

CASES(cm_bind, BINDS)
{
	struct rdma_cm_id *first = new_id(&servers, RDMA_PS_TCP), *second = new_id(&servers, RDMA_PS_TCP);
	int reuses = BINDS[row].reuses;

	rdma_set_option(first, RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR, &reuses, sizeof(reuses));
	rdma_set_option(second, RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR, &reuses, sizeof(reuses));
	NEED(!rdma_bind_addr(first, place(BINDS[row].first, 0)) && !(BINDS[row].listens && rdma_listen(first, 1)));
	note("device=%d", !!first->verbs);
	SETS(rdma_bind_addr(second, place(BINDS[row].second, rdma_get_src_port(first))));
	SETS(rdma_listen(second, 1));
}

CASE(cm_bad_arguments)
{
	struct rdma_cm_id *id = new_id(&servers, RDMA_PS_TCP);

	SETS(rdma_create_id(servers, &client, NULL, 0x999));
	SETS(rdma_bind_addr(id, &(struct sockaddr){ AF_UNIX }));
	SETS(rdma_bind_addr(id, ipv4(inet_addr("203.0.113.9"), 0)));
	SETS(rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &(int){ 1 }, 4));
	SETS(rdma_set_option(id, 7, 0, &(int){ 1 }, 4));
	SETS(rdma_resolve_addr(id, ipv4(here(), 0), place(ANY6, 1), 100));
	SETS(rdma_leave_multicast(id, ipv4(inet_addr("239.1.1.1"), 0)));
}

CASE(cm_privileged_port)
{
	int error = rdma_bind_addr(new_id(&servers, RDMA_PS_TCP), ipv4(here(), htons(7))) ? errno : 0;

	note("only_for_root=%d", error == (geteuid() ? EACCES : 0));
}

CASE(cm_ib_address)
{
	struct sockaddr_storage address = { AF_IB };

	SETS(rdma_bind_addr(new_id(&servers, RDMA_PS_IB), (struct sockaddr *)&address));
}

static const struct { const char *name; enum rdma_port_space space; } SPACES[] = { { "tcp", RDMA_PS_TCP }, { "udp", RDMA_PS_UDP } };

CASES(cm_handshake, SPACES)
{
	set_up_stage(ROUTED, SPACES[row].space);
	SETS(rdma_connect(client, &offer));
	events(1, 0);
	add_qp(server);
	SETS(rdma_accept(server, &(struct rdma_conn_param){ "welcome", 8, 1, 1, 0, 2, 3 }));
	next_event(clients, TIMEOUT_MS, "client");
	events(!row, 0);
	SETS(rdma_disconnect(client));
}

CASES(cm_nobody_listens, SPACES)
{
	set_up_stage(ROUTED, SPACES[row].space);
	destroy(listener);
	SETS(rdma_connect(client, &offer));
	events(0, 1);
	SETS(rdma_connect(client, &offer));
	SETS(rdma_disconnect(client));
}

CASES(cm_rejected, SPACES)
{
	set_up_stage(REQUESTED, SPACES[row].space);
	SETS(rdma_reject(server, "no", 3));
	events(0, 1);
	SETS(rdma_reject(server, "no", 3));
	SETS(rdma_disconnect(server));
}

CASES(cm_listener_ends_with_a_request_unread, SPACES)
{
	set_up_stage(ROUTED, SPACES[row].space);
	NEED(!rdma_connect(client, &offer) && is_readable(servers->fd, TIMEOUT_MS));
	destroy(listener);
	events(0, 1);
}

CASES(cm_too_much_private_data, SPACES)
{
	struct rdma_conn_param wordy = { memset(map(PAGE), 'x', PAGE), row ? 181 : 57 };

	set_up_stage(ROUTED, SPACES[row].space);
	SETS(rdma_connect(client, &wordy));
	set_up_stage(REQUESTED, SPACES[row].space);
	SETS(rdma_reject(server, wordy.private_data, row ? 137 : 149));
	set_up_stage(REQUESTED, SPACES[row].space);
	wordy.private_data_len = row ? 137 : 197;
	SETS(rdma_accept(server, &wordy));
	events(0, 0);
}

CASE(cm_client_gives_up_before_the_accept)
{
	set_up_stage(REQUESTED, RDMA_PS_TCP);
	destroy(client);
	events(0, 0);
	SETS(rdma_accept(server, NULL));
}

CASE(cm_timewait)
{
	ack_timeout = 14;
	set_up_stage(CONNECTED, RDMA_PS_TCP);
	NEED(!rdma_disconnect(server) && next_event(clients, TIMEOUT_MS, "client") && !rdma_disconnect(client));
	events(2, 1);
}

CASE(cm_listens_again)
{
	struct sockaddr *address;

	set_up_stage(CONNECTED, RDMA_PS_TCP);
	address = ipv4(here(), rdma_get_src_port(listener));
	destroy(listener);
	SETS(rdma_bind_addr(new_id(&servers, RDMA_PS_TCP), address));
}

CASE(cm_multicast)
{
	struct sockaddr *group = ipv4(inet_addr("239.1.1.1"), 0);

	set_up_stage(BOUND, RDMA_PS_UDP);
	SETS(rdma_join_multicast(new_id(&clients, RDMA_PS_UDP), group, NULL));
	SETS(rdma_join_multicast(client, group, NULL));
	events(0, 1);
	SETS(rdma_leave_multicast(client, group));
	set_up_stage(BOUND, RDMA_PS_TCP);
	SETS(rdma_join_multicast(client, group, NULL));
}
