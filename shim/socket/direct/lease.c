/* When a reader holds the lease that lets its peer write to the ring (shim/ring/ring.h). */
#include <sys/single_threaded.h>

#include "shim/socket/direct/conn.h"

bool lease_extend(struct ring_pair rings, uint64_t now, uint64_t until, uint64_t length)
{
	uint64_t before = load_relaxed(&ring_ours(rings)->polls_until);

	/* Each store costs the peer a cache miss. */
	if (before >= min_of(now + length / 2, until) && (before != NEVER || until == NEVER))
		return before;
	return ring_extend_lease(rings, until);
}

static bool may_take(struct tracked *conn)
{
	const struct direct *direct = &conn->direct;

	/* A thread may have gone to sleep in poll() before the takeover, and is not counted. */
	if (!direct->met_by_poll && load_relaxed(&conn->was_polled) && !__libc_single_threaded)
		return false;
	return is_direct(conn) && direct->knows_read && !conn->pollers &&
	       !custody_has_calls(&conn->custody, ONE_READER);
}

void lease_renew(struct tracked *conn, uint64_t now)
{
	struct ring_pair rings = conn->direct.rings;
	/* Tests want every byte in the ring that can be. Only an epoll set keeps events in order.
	 */
	uint64_t until = settings.takeover == TAKEOVER_AUTO ? now + LEASE_TIME : NEVER;

	assert_locked(&conn->lock);
	if (!may_take(conn) || (conn->entry.list && entry_renew_lease(conn, now)))
		return;
	if (!lease_extend(rings, now, until, LEASE_TIME))
		ring_take_lease(rings, until);
}
