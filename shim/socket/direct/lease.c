/* When a reader holds the lease that lets its peer write to the ring (shim/ring/ring.h). */
#include <sys/single_threaded.h>

#include "shim/socket/direct/conn.h"

/* A reader is crowded if it has this many events and active connections in each period. */
#define CROWDING_PERIOD (10 * MILLISECOND)
#define CROWDED_EVENTS 25
#define CROWDED_CONNECTIONS 8

/*
 * For each process that this one writes to, the last sleep that it has ended. Processes whose names
 * collide here only cost each other wake-ups.
 */
static _Atomic uint64_t woken[256];

void crowding_note(struct crowding *crowding, uint32_t events, uint32_t connections, uint64_t now)
{
	uint64_t elapsed = now - min_of(now, load_relaxed(&crowding->since));

	events += load_relaxed(&crowding->events);
	connections = max_of(connections, load_relaxed(&crowding->most_connections));
	if (unlikely(elapsed >= CROWDING_PERIOD)) {
		store_relaxed(&crowding->is_crowded,
			      connections >= CROWDED_CONNECTIONS &&
				      events * CROWDING_PERIOD >= CROWDED_EVENTS * elapsed);
		store_relaxed(&crowding->since, now);
		events = connections = 0;
	}
	store_relaxed(&crowding->events, events);
	store_relaxed(&crowding->most_connections, connections);
}

uint32_t sleep_name(void)
{
	static _Atomic uint32_t last;

	return atomic_fetch_add(&last, 2) | 1;
}

static _Atomic uint64_t *woken_of(struct tracked *conn)
{
	return &woken[conn->direct->peer % ARRAY_SIZE(woken)];
}

uint32_t peer_sleep(struct tracked *conn)
{
	struct direct *direct = conn->direct;
	uint32_t sleep = sleep_in_lease(load_relaxed(&ring_theirs(direct->rings)->polls_until));

	direct->rings.woken =
		sleep && load_relaxed(woken_of(conn)) == ((uint64_t)direct->peer << 32 | sleep)
			? sleep
			: 0;
	return sleep;
}

bool peer_is_crowded(struct tracked *conn, uint64_t now)
{
	uint64_t lease = load_relaxed(&ring_theirs(conn->direct->rings)->polls_until);

	return lease > now + 2 * (uint64_t)LEASE_TIME && lease != NEVER;
}

void peer_note_woken(struct tracked *conn, int fd, uint32_t sleep)
{
	/*
	 * A thread that is to read these bytes past the sleeper takes the name away first. Bytes
	 * that wait behind a closed window have woken nobody.
	 */
	if (sleep_in_lease(atomic_load(&ring_theirs(conn->direct->rings)->polls_until)) == sleep &&
	    !socket_unsent(fd))
		store_relaxed(woken_of(conn), (uint64_t)conn->direct->peer << 32 | sleep);
}

bool lease_extend(struct ring_pair rings, uint64_t now, uint64_t until, uint64_t length)
{
	uint64_t before = load_relaxed(&ring_ours(rings)->polls_until);

	if (unlikely(sleep_in_lease(before)))
		return false;
	/* Each store costs the peer a cache miss. */
	if (before >= min_of(now + length / 2, until) && (before != NEVER || until == NEVER))
		return before;
	return ring_extend_lease(rings, until);
}

static bool may_take(struct tracked *conn)
{
	const struct direct *direct = conn->direct;

	/* A thread may have gone to sleep in poll() before the takeover, and is not counted. */
	if (!direct->met_by_poll && load_relaxed(&conn->was_polled) && !__libc_single_threaded)
		return false;
	return is_direct(conn) && direct->knows_read && !conn->pollers &&
	       !custody_has_calls(&conn->custody, ONE_READER);
}

void lease_renew(struct tracked *conn, uint64_t now)
{
	struct ring_pair rings = conn->direct->rings;
	/*
	 * Tests want every byte in the ring that can be. Only an epoll set keeps events in order.
	 */
	uint64_t until =
		settings.takeover == TAKEOVER_AUTO ? now + conn->direct->lease_time : NEVER;

	assert_locked(&conn->lock);
	if (!may_take(conn) || (conn->entry.list && entry_renew_lease(conn, now)))
		return;
	if (!lease_extend(rings, now, until, conn->direct->lease_time))
		ring_take_lease(rings, until);
}
