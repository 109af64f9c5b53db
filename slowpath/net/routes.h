/* The kernel's routes and neighbours, cached until it announces a change. */
#ifndef ACCEL_ROUTES_H
#define ACCEL_ROUTES_H

#include "slowpath/tcp/stack.h"

/* @interface is the kernel's name for our port, or NULL when there is none. */
bool routes_init(const char *interface);
/* Takes in changes that the event loop has not got to yet. */
void routes_catch_up(void);
int routes_port_index(void);

void routes_find(struct stack *stack, const struct address *source,
		 const struct address *destination, struct route *route);
bool routes_neighbour(struct stack *stack, const struct address *address, struct mac *mac);

#endif
