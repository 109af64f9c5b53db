/* Tells the kernel's connection tracking of a connection whose handshake it has not seen. */
#ifndef ACCEL_CONNTRACK_H
#define ACCEL_CONNTRACK_H

#include "slowpath/net/netns.h"

/* The entry expires in a few seconds unless a packet confirms it, so the caller sends one. */
void conntrack_add_entry(struct netns *netns, struct stack *stack, const struct snapshot *end);

#endif
