#include "world.h"
#include "../harness/raw.h"

#include <sys/select.h>

struct pair world_pair(const struct world *world)
{
	struct listener listener = world->listener;
	int client, server;

	if (world->raw) {
		client = kernel_connect(listener.address);
		server = kernel_accept(listener.fd);
	} else if (placement.tested_connects) {
		client = tested_connect(listener.address);
		server = peer_accept(listener.fd);
	} else {
		client = peer_connect(listener.address);
		server = tested_accept(listener.fd);
	}
	return (struct pair){ client, server };
}

void world_open(struct world *world, bool raw)
{
	world->raw = raw;
	world->set = must(raw ? RAW(epoll_create1, 0, 0, 0) : epoll_create1(0));
	if (raw)
		world->listener = kernel_listener();
	else
		world->listener =
			placement.tested_connects ? peer_listener() : tested_listener(BACKLOG);
	for (int i = 0; i < SLOTS; i++)
		world->slots[i] = (struct slot){ .fd = -1 };
}

void world_close(struct world *world)
{
	for (int i = 0; i < SLOTS; i++)
		if (world->slots[i].fd >= 0)
			abort_connection(world->slots[i].fd);
	must(close(world->listener.fd));
	must(close(world->set));
}

static int select_mask(int fd)
{
	fd_set sets[3];
	int mask = 0;

	for (size_t i = 0; i < COUNT(sets); i++) {
		FD_ZERO(&sets[i]);
		FD_SET(fd, &sets[i]);
	}
	must(select(fd + 1, &sets[0], &sets[1], &sets[2], &(struct timeval){ 0, 0 }));
	for (size_t i = 0; i < COUNT(sets); i++)
		mask |= !!FD_ISSET(fd, &sets[i]) << i;
	return mask;
}

static struct view view_of(int fd)
{
	struct sockaddr_in name;
	int state = tcp_info_of(fd).tcpi_state;

	return (struct view){
		.poll_mask = poll_mask(fd),
		.select_mask = select_mask(fd),
		.unread = unread_bytes(fd),
		.has_peer =
			!getpeername(fd, (struct sockaddr *)&name, &(socklen_t){ sizeof(name) }),
		/* After SHUT_RD, nothing else shows whether a FIN is still on its way. */
		.peer_has_finished = state != TCP_ESTABLISHED && state != TCP_FIN_WAIT1 &&
				     state != TCP_FIN_WAIT2,
		.flags = must(fcntl(fd, F_GETFL)),
	};
}

void world_view(const struct world *world, struct view views[SLOTS])
{
	struct epoll_event events[SLOTS];
	int count = must(epoll_wait(world->set, events, SLOTS, 0));

	for (int i = 0; i < SLOTS; i++)
		views[i] =
			world->slots[i].fd < 0 ? (struct view){ 0 } : view_of(world->slots[i].fd);
	for (int i = 0; i < count; i++) {
		assert_in_range(events[i].data.u32, 0, SLOTS - 1);
		views[events[i].data.u32].epoll_mask = (int)events[i].events;
	}
}
