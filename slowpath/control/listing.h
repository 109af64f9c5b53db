/* Fills the pages of common/abi/listing.h. Root sees every program, and other users their own. */
#ifndef ACCEL_CONTROL_LISTING_H
#define ACCEL_CONTROL_LISTING_H

#include <sys/uio.h>

#include "slowpath/control/registry.h"

/*
 * For CONTROL_PROGRAMS and CONTROL_SOCKETS. Returns the next cursor, 0 at the end, or a negative
 * errno. @page is good until the next call.
 */
int listing_fill(struct stack *stack, const struct client *asker,
		 const struct control_message *request, struct iovec *page);

#endif
