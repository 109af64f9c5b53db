/*
 * Peers on the wire. They track what the host sends, and so know which sequence and acknowledgement
 * numbers it will accept.
 */
#ifndef FUZZ_REMOTE_H
#define FUZZ_REMOTE_H

#include "tests/fuzz/harness/world.h"

#define FIRST_STATION 2
#define HEARD_KEPT 32u

enum offer {
	OFFER_MSS = 1,
	OFFER_SCALE = 2,
	OFFER_TIMESTAMP = 4,
	OFFER_SACK = 8,
	OFFER_ECN = 16,
	OFFER_ALL = 31,
};

struct remote {
	struct tuple tuple; /* as the host sees it */
	uint8_t offers, scale;
	uint16_t mss, window;
	uint32_t next, acked; /* its own sequence and acknowledgement numbers */

	uint32_t host_isn, host_ack, host_edge, host_stamp;
	uint32_t host_next,
		received; /* the end of all that it has heard, and of what is in order */
	uint32_t heard_count;
	struct interval heard[HEARD_KEPT]; /* the latest segments that took sequence numbers */

	uint8_t host_scale;
	bool stamps;
	bool auto_ack; /* it acknowledges without an action of the input */
	bool ack_pending;
};

void remotes_forget_all(void);
/* Ports are in host byte order. */
struct remote *remote_create(uint8_t station, bool v6, uint16_t port, uint16_t host_port);
void remotes_hear(const struct segment *sent);
/* Queues the pending ACKs of the peers with `auto_ack`. Returns whether there were any. */
bool remotes_answer(void);

/* What a well-behaved peer would send. The timestamp is wrong by @stamp_error. */
struct draft remote_draft(const struct remote *remote, uint8_t flags, uint32_t stamp_error);
/* Queues @draft. The peer's own numbers advance if the draft's follow on from them. */
void remote_queue(struct remote *remote, const struct draft *draft);
/* Sends the next segment, which acknowledges all that has come in order, and settles. */
void remote_send(struct remote *remote, uint8_t flags, uint32_t length);
/* Writes the bytes that a peer on @port sends at @seq. */
void remote_fill(uint8_t *to, uint16_t port, uint32_t seq, uint32_t length);

/* The segment that the peer received @age segments before the latest. */
static inline struct interval remote_heard(const struct remote *remote, uint32_t age)
{
	return remote->heard[(remote->heard_count - 1 - age) % HEARD_KEPT];
}

#endif
