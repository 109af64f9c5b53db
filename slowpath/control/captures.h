/*
 * Grants packet captures (common/abi/capture.h). A capture ends when its reader's control
 * connection does.
 */
#ifndef ACCEL_CAPTURES_H
#define ACCEL_CAPTURES_H

#include "slowpath/control/registry.h"

struct capture_slot {
	const struct client *reader; /* NULL while the slot is free */
	int fd;
	/*
	 * After a capture ends, `ending` is set until the fast path has read the message with this
	 * ticket. The slot is not reused before then, which bounds the messages to the fast path.
	 */
	uint32_t end_ticket;
	bool ending;
};

/* Returns the descriptor of the capture's area, which the caller must not close, or -errno. */
int captures_begin(const struct client *reader);

/* Ends the capture of @reader, if it has one. */
void captures_end(const struct client *reader);

/* Tells a new fast path of each capture that is running. */
void captures_resend(struct server *server);

#endif
