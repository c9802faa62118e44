/* Prints the asynchronous events of every device, and the events of an rdma_cm id on each. */

#include <arpa/inet.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>

#include <rdma/rdma_cma.h>

#define CHECK(claim) \
	((claim) ? (void)0 : (printf("line %d: %s (%m)\n", __LINE__, #claim), exit(1)))

int main(void)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct ibv_context *contexts[4];
	struct pollfd fds[5];
	int count;

	setlinebuf(stdout);
	CHECK(channel);
	for (count = 0; count < 4; count++) {
		struct sockaddr_in own = { AF_INET };
		char variable[] = "ROCKFALL_IP?";
		struct rdma_cm_id *id;

		variable[sizeof(variable) - 2] = '1' + count;
		if (!getenv(variable))
			break;
		CHECK(inet_aton(getenv(variable), &own.sin_addr));
		CHECK(!rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
		CHECK(!rdma_bind_addr(id, (struct sockaddr *)&own));
		contexts[count] = id->verbs;
		id->context = (void *)ibv_get_device_name(id->verbs->device);
		fds[count] = (struct pollfd){ id->verbs->async_fd, POLLIN };
	}
	fds[count] = (struct pollfd){ channel->fd, POLLIN };
	puts("watching");
	while (poll(fds, count + 1, -1) > 0) {
		struct ibv_async_event async;
		struct rdma_cm_event *event;

		for (int n = 0; n < count; n++) {
			if (!fds[n].revents)
				continue;
			CHECK(!ibv_get_async_event(contexts[n], &async));
			printf("%s: %s\n", ibv_get_device_name(contexts[n]->device), ibv_event_type_str(async.event_type));
			ibv_ack_async_event(&async);
		}
		if (fds[count].revents) {
			CHECK(!rdma_get_cm_event(channel, &event));
			printf("%s: %s\n", (char *)event->id->context, rdma_event_str(event->event));
			rdma_ack_cm_event(event);
		}
	}
	return 1;
}
