/* Turns the endpoints on a set's ready list into events. */
#include "shim/socket/readiness.h"
#include "shim/socket/wait/epoll.h"
#include "shim/socket/wait/ready_list.h"

/* The most hand-backs that one scan follows. Further ones stay listed for the next. */
#define MOST_MOVING 16
#define PREFETCH_DISTANCE 16u

/* The changes of state that wake every kind of waiter on Linux. */
#define STATE_BITS (STATUS_CONNECTED | STATUS_PEER_FIN | STATUS_ENDED)
#define SHUTDOWN_BITS (REQUEST_SHUT_READ | REQUEST_SHUT_WRITE)

struct scan {
	uint32_t ready_set;
	struct epoll_event *events;
	int count, room;
	struct scan_notes *notes;
	/* Following a hand-back needs the process lock, so it waits until the scan is over. */
	int moving_count;
	struct moving {
		uint32_t endpoint;
		int fd;
	} moving[MOST_MOVING];
};

/*
 * What an edge-triggered epitem compares to find an edge: the bytes or clients that have arrived,
 * the grants of send space, and the connection's state.
 */
struct progress {
	uint32_t rx, grants;
	uint16_t state;
};

/* Call this before reading the events, so that a later change is an edge of its own. */
static struct progress progress_of(struct endpoint *endpoint)
{
	uint32_t status = load_acquire(&endpoint->status);

	if (status & STATUS_LISTENER)
		return (struct progress){ load_acquire(&listener_queue(endpoint)->produced) +
					  load_acquire(&listener_queue(endpoint)->pending_edges) +
					  load_acquire(&listener_queue(endpoint)->parked) };
	return (struct progress){
		load_acquire(&endpoint->rx.written),
		load_acquire(&endpoint->space_grants),
		(uint16_t)((status & STATE_BITS) |
			   (load_relaxed(&endpoint->requests) & SHUTDOWN_BITS) << 8),
	};
}

static bool has_edge(const struct epitem *epitem, uint32_t interest, struct progress now)
{
	return epitem->untried || epitem->kernel_events || now.state != epitem->seen_state ||
	       (interest & READABLE && now.rx != epitem->seen_rx) ||
	       (interest & WRITABLE && now.grants != epitem->seen_grants);
}

/* Reports the epitem's events, if it has any. Returns whether it must stay on the ready list. */
static bool scan_epitem(struct scan *scan, struct endpoint *endpoint, struct epitem *epitem)
{
	uint32_t interest = load_relaxed(&epitem->events), events;
	struct progress now = interest & EPOLLET ? progress_of(endpoint) : (struct progress){ 0 };

	events = endpoint_events(endpoint, interest) | epitem->kernel_events;
	if (unlikely(events & EVENT_MOVING))
		return true;
	if (!events || (interest & EPOLLET && !has_edge(epitem, interest, now)))
		return false;
	if (unlikely(!scan->events || scan->count == scan->room))
		return true;
	/* The program's next call will probably look this descriptor up. */
	__builtin_prefetch(load_relaxed(&file_table[(unsigned)epitem->fd % MAX_FDS]), 1);
	scan->events[scan->count++] = (struct epoll_event){ events, { .u64 = epitem->data } };
	epitem->seen_rx = now.rx;
	epitem->seen_grants = now.grants;
	epitem->seen_state = now.state;
	epitem->untried = false;
	epitem->kernel_events = 0;
	if (interest & EPOLLONESHOT)
		epitem->state = EPITEM_SPENT;
	return !(interest & (EPOLLET | EPOLLONESHOT));
}

/*
 * A test without the lock for the usual case, a listed socket that has been read since and has no
 * event. It can miss nothing, since epoll_ctl() lists again whatever it changes.
 */
static bool is_plainly_idle(struct endpoint *endpoint)
{
	struct epitem *epitem = &endpoint_state(endpoint)->epitem;
	/* While the lock is held, a change of interest may not be visible yet. */
	bool settled = !load_acquire(&endpoint_state(endpoint)->lock.word);
	uint32_t interest = load_relaxed(&epitem->events);

	return !endpoint_unread(endpoint) && settled && interest && !load_relaxed(&epitem->next) &&
	       !(load_relaxed(&endpoint->status) & STATUS_LISTENER) &&
	       !endpoint_events(endpoint, interest);
}

/* Reports endpoint @id's epitems in this set. Returns whether it must stay on the ready list. */
static bool scan_endpoint(struct scan *scan, uint32_t id)
{
	struct endpoint *endpoint = endpoint_at(id);
	struct sock_state *state = endpoint_state(endpoint);
	bool again = false, watched = false;

	/*
	 * An endpoint that we cannot map is another process's. If that shares the set, the endpoint
	 * stays listed for it. Otherwise the entry is left from an earlier use of the ready set.
	 */
	if (unlikely(!arena_reach_endpoint(id))) {
		again = another_process_holds(offsetof(struct holder, ready_sets), scan->ready_set);
		scan->notes->unmapped |= again;
		return again;
	}
	if (load_acquire(&state->generation) != load_relaxed(&endpoint->generation) ||
	    load_relaxed(&endpoint->requests) & REQUEST_CLOSE || is_plainly_idle(endpoint))
		return false;
	shared_lock(&state->lock, RANK_SOCKET);
	for_each_epitem(epitem, endpoint) {
		if (!epitem_is_in(epitem, scan->ready_set))
			continue;
		watched = true;
		if (likely(!(load_acquire(&endpoint->status) & STATUS_MOVING)))
			again |= epitem->state == EPITEM_ARMED &&
				 scan_epitem(scan, endpoint, epitem);
		else if (scan->moving_count < MOST_MOVING)
			scan->moving[scan->moving_count++] = (struct moving){ id, epitem->fd };
		else
			again = true;
	}
	if (!watched)
		ready_set_unwatch(scan->ready_set, id);
	shared_unlock(&state->lock);
	return again;
}

/* Prefetches the shim's part of an endpoint. The fast path has touched only the lines before it. */
static void prefetch_state(uint32_t id)
{
	const uint8_t *state = endpoint_at(id)->program;

	__builtin_prefetch(state, 1);
	__builtin_prefetch(state + CACHE_LINE, 1);
}

/* Scans the endpoints that are in the queue now, for as long as there is room for events. */
FLATTEN NOINLINE static void scan_queue(struct scan *scan, struct ready_list *list)
{
	uint32_t end = list->tail, fetched = list->head;

	while (list->head != end && scan->count < scan->room) {
		uint32_t id;

		for (; fetched != end && fetched - list->head < PREFETCH_DISTANCE; fetched++)
			prefetch_state(ready_at(list, fetched));
		id = ready_list_pop(list);
		if (id && scan_endpoint(scan, id))
			ready_list_requeue(scan->ready_set, id);
	}
}

static bool follow_if_at(int fd, uint32_t id)
{
	struct sock *sock = as_sock(file_get(fd, FILE_CONNECTION));
	bool found = sock && sock->id == id;

	if (found)
		sock_follow(sock);
	if (sock)
		file_put(&sock->file);
	return found;
}

static void follow(const struct moving *moving)
{
	if (follow_if_at(moving->fd, moving->endpoint))
		return;
	for_each_fd(fd, file, FILE_CONNECTION) {
		if (follow_if_at(fd, moving->endpoint))
			return;
	}
}

int epoll_scan(uint32_t ready_set, struct epoll_event *events, int room, struct scan_notes *notes)
{
	struct scan scan;

	scan.ready_set = ready_set;
	scan.events = events;
	scan.room = room;
	scan.count = scan.moving_count = 0;
	scan.notes = notes;
	*notes = (struct scan_notes){ 0 };
	if (!ready_list_is_pending(ready_set))
		return 0;
	ready_list_begin(ready_set);
	do
		scan_queue(&scan, ready_list_of(ready_set));
	while (scan.count < room && ready_list_refill(ready_list_of(ready_set)));
	ready_list_end(ready_set);
	for (int i = 0; i < scan.moving_count; i++)
		follow(&scan.moving[i]);
	notes->followed_hand_back = scan.moving_count;
	return scan.count;
}

/* Passes the events of a listener's kernel queue to its epitem, for the scan to report. */
static void note_kernel_client(uint32_t ready_set, uint32_t id, int fd, uint32_t events)
{
	struct endpoint *endpoint = endpoint_at(id);
	struct epitem *epitem;

	if (!arena_reach_endpoint(id))
		return;
	shared_lock(&endpoint_state(endpoint)->lock, RANK_SOCKET);
	epitem = epitem_find(endpoint, ready_set, fd);
	if (epitem)
		epitem->kernel_events = (uint16_t)events;
	shared_unlock(&endpoint_state(endpoint)->lock);
	arrivals_add(&ready_set_at(ready_set)->order, &ready_set_at(ready_set)->changed, id);
}

int epoll_absorb_tags(uint32_t ready_set, struct epoll_event *events, int count, int *older)
{
	int kept = 0;

	for (int i = 0; i < count; i++) {
		uint64_t data = events[i].data.u64;
		uint32_t id = (uint32_t)(data >> TAG_FD_BITS) % MAX_ENDPOINTS;

		if (!is_tag(data)) {
			events[kept++] = events[i];
			continue;
		}
		*older = min_of(*older, kept);
		if (ready_set && id)
			note_kernel_client(ready_set, id, (int)(data % MAX_FDS), events[i].events);
		else if (ready_set)
			ready_set_drain(ready_set);
	}
	return kept;
}

void epoll_pass_on(uint32_t ready_set)
{
	struct shared_ready_set *state = ready_set_state(ready_set);

	if (likely(!atomic_load(&state->sleepers) && !load_relaxed(&state->nested) &&
		   !epoll_has_kernel_sleepers(ready_set)))
		return;
	ready_set_arm(ready_set, READY_SET_ON_DOORBELL);
	if (ready_list_is_pending(ready_set))
		ready_set_ring(ready_set);
}
