/* Tells the kernel's connection tracking of a connection whose handshake it has not seen. */
#ifndef ACCEL_CONNTRACK_H
#define ACCEL_CONNTRACK_H

#include "slowpath/net/netns.h"

/*
 * Returns whether it has made an entry. The entry expires in a few seconds unless a packet confirms
 * it, so the caller sends one. For a connection inside this host, one end stands for both.
 */
bool conntrack_add_entry(struct netns *netns, struct stack *stack, const struct snapshot *end);

#endif
