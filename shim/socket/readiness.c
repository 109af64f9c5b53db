#include "shim/socket/readiness.h"

static uint32_t endpoint_id(const struct endpoint *endpoint)
{
	return (uint32_t)(endpoint - session.arena->endpoints);
}

struct accept_queue *listener_queue(struct endpoint *endpoint)
{
	struct accept_queue *queue = &session.arena->accept_queues[endpoint->accept_queue];

	/* Queue 0 is never used, and so is always empty. */
	return arena_reach(queue, sizeof(*queue)) ? queue : session.arena->accept_queues;
}

bool endpoint_has_space(struct endpoint *endpoint)
{
	uint32_t most_queued = sendq_limit(endpoint) / 3 * 2;
	uint32_t lowat = sendq_notsent_lowat(endpoint);
	uint32_t most_unsent = lowat ? min_of((lowat - 1) / 2, STREAM_MAX) : STREAM_MAX;

	if ((likely(!lowat) || sendq_unsent(endpoint) <= most_unsent) &&
	    endpoint_unacknowledged(endpoint) <= most_queued)
		return true;
	/* A pending request is for an earlier position. Once it is granted, we ask again. */
	if (!(atomic_load(&endpoint->requests) & REQUEST_SPACE)) {
		uint32_t written = load_relaxed(&endpoint->tx.written);

		store_relaxed(&endpoint->space_at, written - most_queued);
		store_relaxed(&endpoint->sent_at, written - most_unsent);
		atomic_fetch_or(&endpoint->requests, REQUEST_SPACE);
		session_kick(endpoint_id(endpoint));
	}
	return false;
}

uint32_t endpoint_unusual_events(struct endpoint *endpoint, uint32_t interest, uint32_t status,
				 uint32_t requests)
{
	bool no_more_in = status & (STATUS_PEER_FIN | STATUS_ENDED) || requests & REQUEST_SHUT_READ;
	bool no_more_out = status & STATUS_ENDED || requests & REQUEST_SHUT_WRITE;
	uint32_t events = no_more_out ? WRITABLE : 0;

	if (status & STATUS_MOVING)
		return EVENT_MOVING;
	if (status & STATUS_LISTENER)
		return listener_waiting(endpoint) ? READABLE & interest : 0;
	if (!(status & (STATUS_CONNECTED | STATUS_ENDED)))
		return 0;
	if (no_more_in)
		events |= READABLE | POLLRDHUP | (no_more_out ? POLLHUP : 0) |
			  (load_relaxed(&endpoint->error) ? POLLERR : 0);
	events |= stream_events(endpoint, interest & ~(no_more_out ? WRITABLE : 0));
	return events & (interest | ALWAYS_REPORTED);
}
