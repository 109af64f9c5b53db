/* Opens tap devices, for tap_ops and for inject.c. */
#ifndef ACCEL_TAP_H
#define ACCEL_TAP_H

#include <net/if.h>

#include "slowpath/util/netlink.h"

/*
 * Opens the tap @name, and makes it if need be. The kernel replaces a "%d" in the name.
 * Returns its descriptor, or -1 after logging why.
 */
int tap_attach(struct netlink *rtnetlink, char name[IFNAMSIZ], struct link_info *link);

#endif
