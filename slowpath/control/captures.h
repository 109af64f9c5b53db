/* Grants captures (common/abi/capture.h), and ends each with its reader's control connection. */
#ifndef ACCEL_CAPTURES_H
#define ACCEL_CAPTURES_H

#include "slowpath/control/registry.h"

struct capture_slot {
	const struct client *reader; /* NULL while the slot is free */
	int fd;
	/* A slot is reused only once the fast path has let go, which bounds the messages to it. */
	uint32_t end_ticket;
	bool ending;
};

/* Returns the area's descriptor, which stays ours, or a negative errno. */
int captures_begin(const struct client *reader);

/* Does nothing if it has none. */
void captures_end(const struct client *reader);

/* Tells a new fast path of each. */
void captures_resend(struct server *server);

#endif
