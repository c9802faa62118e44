/*
 * Connects, sends one message and disconnects. It has a bug, for `rockfall hunt` to find.
 *
 *     cc -o greeter greeter.c -lrdmacm -libverbs
 *     rockfall hunt greeter.toml --on exec
 *
 * await() knows the events that its author had seen fail. REJECTED is not among them, so a
 * refused connect leaves it waiting for ever. Compile with -DFIXED for the version without it.
 */
#include <netdb.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#include <rdma/rdma_cma.h>
#include <rdma/rdma_verbs.h>

enum { RESOLVE_TIMEOUT_MS = 2000 };

static void check(bool failed, const char *call)
{
    if (failed) {
        perror(call);
        exit(EXIT_FAILURE);
    }
}

static bool is_failure(enum rdma_cm_event_type type)
{
    switch (type) {
    case RDMA_CM_EVENT_ADDR_ERROR:
    case RDMA_CM_EVENT_ROUTE_ERROR:
    case RDMA_CM_EVENT_CONNECT_ERROR:
    case RDMA_CM_EVENT_UNREACHABLE:
    case RDMA_CM_EVENT_DISCONNECTED:
#ifdef FIXED
    case RDMA_CM_EVENT_REJECTED:
#endif
        return true;
    default:
        return false;
    }
}

static void await(struct rdma_event_channel *channel, enum rdma_cm_event_type wanted)
{
    for (;;) {
        struct rdma_cm_event *event;
        check(rdma_get_cm_event(channel, &event), "rdma_get_cm_event");
        enum rdma_cm_event_type type = event->event;
        rdma_ack_cm_event(event);
        puts(rdma_event_str(type));
        if (type == wanted)
            return;
        if (is_failure(type))
            exit(EXIT_FAILURE);
    }
}

static void connect_to(struct rdma_cm_id *id, const char *host, const char *port)
{
    struct addrinfo *address;
    int error = getaddrinfo(host, port, NULL, &address);
    if (error) {
        fprintf(stderr, "%s port %s: %s\n", host, port, gai_strerror(error));
        exit(EXIT_FAILURE);
    }
    check(rdma_resolve_addr(id, NULL, address->ai_addr, RESOLVE_TIMEOUT_MS), "rdma_resolve_addr");
    freeaddrinfo(address);
    await(id->channel, RDMA_CM_EVENT_ADDR_RESOLVED);
    check(rdma_resolve_route(id, RESOLVE_TIMEOUT_MS), "rdma_resolve_route");
    await(id->channel, RDMA_CM_EVENT_ROUTE_RESOLVED);

    struct ibv_qp_init_attr qp = {
        .qp_type = IBV_QPT_RC,
        .cap = { .max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1 },
    };
    check(rdma_create_qp(id, NULL, &qp), "rdma_create_qp");
    struct rdma_conn_param param = { .retry_count = 6, .rnr_retry_count = 7 };
    check(rdma_connect(id, &param), "rdma_connect");
    await(id->channel, RDMA_CM_EVENT_ESTABLISHED);
}

static void greet(struct rdma_cm_id *id)
{
    static char message[] = "hello";
    struct ibv_mr *mr = rdma_reg_msgs(id, message, sizeof message);
    check(!mr, "rdma_reg_msgs");
    check(rdma_post_send(id, NULL, message, sizeof message, mr, IBV_SEND_SIGNALED), "rdma_post_send");
    struct ibv_wc completion;
    check(rdma_get_send_comp(id, &completion) < 0, "rdma_get_send_comp");
    if (completion.status != IBV_WC_SUCCESS) {
        fprintf(stderr, "the send failed: %s\n", ibv_wc_status_str(completion.status));
        exit(EXIT_FAILURE);
    }
    rdma_dereg_mr(mr);
}

int main(int argc, char **argv)
{
    if (argc != 3) {
        fprintf(stderr, "usage: %s HOST PORT\n", argv[0]);
        return EXIT_FAILURE;
    }
    struct rdma_event_channel *channel = rdma_create_event_channel();
    check(!channel, "rdma_create_event_channel");
    struct rdma_cm_id *id;
    check(rdma_create_id(channel, &id, NULL, RDMA_PS_TCP), "rdma_create_id");

    connect_to(id, argv[1], argv[2]);
    greet(id);
    check(rdma_disconnect(id), "rdma_disconnect");
    await(channel, RDMA_CM_EVENT_DISCONNECTED);

    rdma_destroy_qp(id);
    rdma_destroy_id(id);
    rdma_destroy_event_channel(channel);
    return EXIT_SUCCESS;
}
