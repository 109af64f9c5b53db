#include "world.h"
#include "../harness/raw.h"

#include <sys/select.h>

int world_socket(const struct world *world)
{
	/* The shim leaves alone a socket that it did not see made. */
	return world->raw ? must(RAW(socket, AF_INET, SOCK_STREAM, 0)) : tested_socket(0);
}

void world_open(struct world *world, bool raw)
{
	world->raw = raw;
	world->set = must(raw ? RAW(epoll_create1, 0, 0, 0) : epoll_create1(0));
	world->listener.fd = world_socket(world);
	/* Nagle's algorithm would make what has arrived depend on a timer. */
	set_int_option(world->listener.fd, IPPROTO_TCP, TCP_NODELAY, 1);
	must(bind_to(world->listener.fd, local_endpoint(0)));
	must(listen(world->listener.fd, BACKLOG));
	world->listener.address = own_name(world->listener.fd);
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

	return (struct view){
		.poll_mask = poll_mask(fd),
		.select_mask = select_mask(fd),
		.unread = unread_bytes(fd),
		.has_peer =
			!getpeername(fd, (struct sockaddr *)&name, &(socklen_t){ sizeof(name) }),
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
