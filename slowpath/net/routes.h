/*
 * The kernel's routes as a netdev sees them, and the neighbours of its interfaces. Both are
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
	/* Some rule selects by more than addresses, which are all that the cache goes by. */
	bool has_fine_rules;
	struct cached_route {
		bool valid;
		struct address source, destination;
		struct route route;
	} cache[ROUTE_CACHE_SLOTS];
	struct cached_neighbour {
		struct address address;
		uint8_t interface;
		uint16_t state;
		struct mac mac;
	} neighbours[ROUTE_CACHE_SLOTS];
};

/* Returns false with errno set. */
bool routes_init(struct netdev *netdev);
/* Applies the notifications that the event loop has not read yet. */
void routes_catch_up(struct netdev *netdev);
/* Reads the interfaces again, as interfaces_refresh() does, and has every connection follow. */
void routes_review(struct netdev *netdev, bool filters);

/* For struct stack_io. */
void routes_find(struct netdev *netdev, const struct route_query *query, struct route *route);
bool routes_neighbour(struct netdev *netdev, uint32_t interface, const struct address *address,
		      struct mac *mac);

#endif
