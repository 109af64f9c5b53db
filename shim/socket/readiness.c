#include "shim/socket/readiness.h"

/* The longest wait in endpoint_await_peer(). It takes microseconds unless a daemon is stuck. */
#define SETTLE_LIMIT (200 * MILLISECOND)
/* The same under a bandwidth limit, where bytes may rightly be as late as those on a wire. */
#define SETTLE_LIMIT_IF_RATE_LIMITED MILLISECOND
/* Microseconds between two looks, once the busy-polling is over. */
#define SETTLE_NAP 50

_Atomic uint32_t last_active_endpoint;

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

/*
 * Whether bytes, a FIN or a reset are on their way from @peer to @endpoint. @sent is the peer's
 * tx.written when the wait began.
 */
static bool is_in_transit(struct endpoint *endpoint, struct endpoint *peer, uint32_t sent)
{
	uint32_t status = load_acquire(&endpoint->status), theirs = load_acquire(&peer->requests);
	uint32_t buffer = load_relaxed(&endpoint->receive_buffer);
	uint32_t arrived = load_acquire(&endpoint->rx.written);
	bool closing = theirs & (REQUEST_SHUT_WRITE | REQUEST_CLOSE);
	bool sending = endpoint_unacknowledged(endpoint);

	if (status & (STATUS_ENDED | STATUS_MOVING) || !load_relaxed(&endpoint->peer))
		return false;
	/* The peer has closed, and a reset is coming unless our cork holds our bytes back. */
	if (theirs & REQUEST_CLOSE && (sending || peer->settings.reset_on_close))
		return !(load_relaxed(&endpoint->requests) & REQUEST_CORK);
	if (status & STATUS_PEER_FIN)
		return load_relaxed(&endpoint->requests) & REQUEST_SHUT_WRITE && !sending;
	if (endpoint_unread(endpoint) >= within_buffer_cap(buffer))
		return false;
	return closing || (seq_before(arrived, sent) &&
			   (!(theirs & REQUEST_CORK) || endpoint_has_pushed(peer, arrived, sent)));
}

void endpoint_await_peer(struct endpoint *endpoint)
{
	static const struct timespec nap = { 0, SETTLE_NAP * 1000 };
	struct endpoint *peer = endpoint_at(load_relaxed(&endpoint->peer) % MAX_ENDPOINTS);
	uint32_t sent;
	bool rationed = load_relaxed(&session.arena->advice.rationed);
	uint64_t start = 0, now;

	if (!arena_reach_endpoint(endpoint_id(peer)))
		return;
	sent = load_acquire(&peer->tx.written);
	while (is_in_transit(endpoint, peer, sent) && !session.lost) {
		now = clock_now();
		if (!start) {
			start = now;
			/*
			 * Reads may have opened the window by too little to have kicked the fast
			 * path.
			 */
			session_kick(endpoint_id(endpoint));
		}
		if (now - start > (rationed ? SETTLE_LIMIT_IF_RATE_LIMITED : SETTLE_LIMIT))
			return;
		if (now - start < BUSY_POLL_TIME && now >= self.busy_poll.resume_at) {
			sys(SYS_sched_yield);
			busy_poll_yielded(&self.busy_poll, now, clock_now());
		} else {
			sys(SYS_nanosleep, &nap, NULL);
		}
	}
}

void settle_last_action(void)
{
	uint32_t id = load_relaxed(&last_active_endpoint);
	struct endpoint *actor = endpoint_at(id);
	uint32_t peer = load_relaxed(&actor->peer);

	if (peer && arena_reach_endpoint(peer % MAX_ENDPOINTS)) {
		endpoint_settle(endpoint_at(peer % MAX_ENDPOINTS));
		if (!(load_relaxed(&actor->requests) & REQUEST_CLOSE))
			endpoint_settle(actor);
	}
	atomic_compare_exchange_strong(&last_active_endpoint, &id, 0);
}
