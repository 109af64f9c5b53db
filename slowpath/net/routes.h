/*
 * The kernel's routes as one network device sees them, and that device's neighbours. Both are
 * cached until the kernel notifies of a change.
 */
#ifndef ACCEL_ROUTES_H
#define ACCEL_ROUTES_H

#include "slowpath/tcp/stack.h"
#include "slowpath/util/loop.h"

#define ROUTE_CACHE_SLOTS 1024u

struct netdev;

struct routes {
	struct mnl_socket *events; /* receives the kernel's notifications */
	struct watch watch;
	struct cached_route {
		bool valid;
		struct address source, destination;
		struct route route;
	} cache[ROUTE_CACHE_SLOTS];
	struct cached_neighbour {
		struct address address;
		uint16_t state;
		struct mac mac;
	} neighbours[ROUTE_CACHE_SLOTS];
};

/* Returns false with errno set. If the device goes away later, the daemon stops. */
bool routes_init(struct netdev *netdev);
/* Applies the notifications that the event loop has not read yet. */
void routes_catch_up(struct netdev *netdev);

/* For struct stack_io. */
void routes_find(struct netdev *netdev, const struct address *source,
		 const struct address *destination, struct route *route);
bool routes_neighbour(struct netdev *netdev, const struct address *address, struct mac *mac);

#endif
