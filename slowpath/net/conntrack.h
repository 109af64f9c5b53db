/* Tells the kernel's connection tracking of a connection whose handshake it has not seen. */
#ifndef ACCEL_CONNTRACK_H
#define ACCEL_CONNTRACK_H

#include "slowpath/net/netns.h"

/* The entry expires in a few seconds unless a packet confirms it, so the caller sends one. */
void conntrack_add_entry(struct netns *netns, struct stack *stack, const struct snapshot *end);

/* Whether NAT gives the connection's packets other addresses, ports or numbers on the wire. */
bool conntrack_translates(struct netns *netns, const struct tuple *tuple);
/* Lets a connection's entry accept segments of any sequence number, as it will miss most. */
void conntrack_relax_entry(struct netns *netns, const struct tuple *tuple);
/* For a connection that has ended in accel. Its entry would let a new one past the firewall. */
void conntrack_remove_entry(struct netns *netns, const struct tuple *tuple);

#endif
