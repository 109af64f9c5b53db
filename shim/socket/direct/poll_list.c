/*
 * Direct connections in an epoll set.
 *
 * The kernel's set keeps the program's entry, and reports what comes through the kernel's socket. A
 * connection that holds a lease is also on the set's poll list, and each wait looks at its ring.
 *
 * Some programs call epoll_ctl() several times for each request. Such a call lifts a listed entry
 * out of the kernel's set, and further ones only change our copy. The kernel gets the entry back
 * when it comes off the list. Edge-triggered entries are never lifted, since putting one back makes
 * an edge.
 */
#include "shim/socket/direct/conn.h"
#include "shim/socket/wait/epoll.h"

/* An entry comes off the list when it has had no event for this long. */
#define QUIET_TIME (20 * MILLISECOND)

/* The same after this many sleeps of its set, each of which costs it two stores. */
#define QUIET_SLEEPS 32

#define EVENT_FLAGS (EPOLLET | EPOLLONESHOT | EPOLLEXCLUSIVE | EPOLLWAKEUP)

static struct epoll_set *set_of(struct poll_list *list)
{
	return container_of(list, struct epoll_set, poll_list);
}

static struct tracked *conn_of(struct epoll_entry *entry)
{
	return container_of(entry, struct tracked, entry);
}

static void list_lock(struct poll_list *list)
{
	mutex_lock(&list->lock, RANK_POLL_LIST);
}

static void list_unlock(struct poll_list *list)
{
	mutex_unlock(&list->lock);
}

/* Locks the list of the connection's entry. Returns NULL if there is none, or its set is closed. */
static struct poll_list *lock_list_of(struct tracked *conn)
{
	struct poll_list *list = conn->entry.list;

	assert_locked(&conn->lock);
	if (!list)
		return NULL;
	list_lock(list);
	if (list->serial == conn->entry.serial)
		return list;
	list_unlock(list);
	conn->entry.list = NULL;
	conn->entry.state = ENTRY_IN_KERNEL;
	conn->entry.kernel_events = 0;
	conn->entry_count--;
	return NULL;
}

/* The list is a circle, and a new entry comes last. */
static void add(struct poll_list *list, struct epoll_entry *entry, uint64_t now)
{
	struct epoll_entry *first = list->first ?: entry;

	entry->active_at = now;
	entry->quiet_sleeps = 0;
	if (load_relaxed(&entry->is_listed))
		return;
	entry->previous = list->first ? first->previous : entry;
	entry->next = first;
	entry->previous->next = first->previous = entry;
	list->first = first;
	store_relaxed(&entry->is_listed, true);
	/* We add and then look for sleepers. poll_list_begin_sleep() does the reverse. */
	atomic_fetch_add(&list->length, 1);
}

static long control_in_kernel(struct poll_list *list, int op, int fd, struct epoll_event event)
{
	return sys(SYS_epoll_ctl, file_kernel_fd(&set_of(list)->file), op, fd, &event);
}

/* Puts a lifted entry back in the kernel's set. */
static void lower(struct poll_list *list, struct epoll_entry *entry)
{
	struct epoll_event event = entry->event;

	/* The kernel would report an error for a spent entry. With this tag the wait drops that. */
	if (entry->state == ENTRY_SPENT)
		event = (struct epoll_event){ event.events & EVENT_FLAGS,
					      { .u64 = make_tag(0, 0) } };
	if (entry->state != ENTRY_IN_KERNEL && entry->kernel_events != (event.events | EPOLLERR))
		control_in_kernel(list, entry->kernel_events ? EPOLL_CTL_MOD : EPOLL_CTL_ADD,
				  entry->fd, event);
	entry->kernel_events = 0;
	entry->state = ENTRY_IN_KERNEL;
}

static void take_off(struct poll_list *list, struct epoll_entry *entry)
{
	entry->previous->next = entry->next;
	entry->next->previous = entry->previous;
	if (list->first == entry)
		list->first = entry->next == entry ? NULL : entry->next;
	store_relaxed(&entry->is_listed, false);
	atomic_fetch_sub(&list->length, 1);
}

/* Whether the ring has bytes that the entry is yet to report. */
static bool ring_has_event(struct epoll_entry *entry)
{
	struct tracked *conn = conn_of(entry);

	if (!(entry->event.events & READABLE) || entry->state == ENTRY_SPENT ||
	    !direct_has_bytes(conn))
		return false;
	return !(entry->event.events & EPOLLET) || entry->is_untried ||
	       load_relaxed(&ring_theirs(conn->direct.rings)->written) != entry->seen_written;
}

/* Ends the lease, and leaves the entry to the kernel, unless the ring has an event. */
static void retire(struct poll_list *list, struct epoll_entry *entry)
{
	ring_end_lease(conn_of(entry)->direct.rings);
	if (ring_has_event(entry))
		return;
	lower(list, entry);
	take_off(list, entry);
}

static void retire_all(struct poll_list *list)
{
	struct epoll_entry *entry = list->first;

	for (uint32_t left = load_relaxed(&list->length); left; left--) {
		struct epoll_entry *next = entry->next;

		retire(list, entry);
		entry = next;
	}
}

/*
 * A thread is using a listed connection while another sleeps on the set. It may take the very bytes
 * that were to end that sleep for all the rings, so each must have its own wake-up from now on.
 */
static void disturb_sleep(struct poll_list *list)
{
	if (!list->sleep || !atomic_load(&list->sleepers))
		return;
	list->sleep = 0;
	retire_all(list);
	if (list->first)
		offers_wake_sleeper(file_kernel_fd(&set_of(list)->file));
}

void entry_note_kernel_read(struct tracked *conn)
{
	struct poll_list *list = conn->entry.list;

	if (!list || !atomic_load(&list->sleepers) || !lock_list_of(conn))
		return;
	disturb_sleep(list);
	list_unlock(list);
}

void entry_unlist(struct tracked *conn, bool is_open)
{
	struct poll_list *list = lock_list_of(conn);

	if (!list)
		return;
	disturb_sleep(list);
	if (is_open)
		lower(list, &conn->entry);
	if (load_relaxed(&conn->entry.is_listed)) {
		ring_end_lease(conn->direct.rings);
		take_off(list, &conn->entry);
	}
	/* The positions in the next takeover's ring start again. */
	conn->entry.seen_written = 0;
	list_unlock(list);
}

bool entry_suits_rings(struct tracked *conn)
{
	struct poll_list *list = lock_list_of(conn);
	bool suits = list ? conn->entry_count == 1 && !list->has_escaped : !conn->entry_count;

	if (list)
		list_unlock(list);
	return suits;
}

bool entry_is_waited_for(struct tracked *conn)
{
	return conn->entry.list && load_relaxed(&conn->entry.list->is_waited_for);
}

int entry_set_fd(struct tracked *conn)
{
	struct poll_list *list = lock_list_of(conn);
	int fd = list ? file_kernel_fd(&set_of(list)->file) : -1;

	if (list)
		list_unlock(list);
	return fd;
}

/*
 * A lease runs from when the kernel's set was last asked. So an event in a ring is never much later
 * than one that waits in the kernel, and can be reported first.
 */
static uint64_t lease_end(struct poll_list *list)
{
	return load_relaxed(&set_of(list)->kernel_asked_at) + crowding_lease_time(&list->crowding);
}

static bool extend_lease(struct poll_list *list, struct tracked *conn, uint64_t now)
{
	return lease_extend(conn->direct.rings, now, lease_end(list),
			    crowding_lease_time(&list->crowding));
}

/* Whether a one-shot entry has fired is known only while it is lifted. */
static bool may_list(const struct epoll_entry *entry)
{
	return !(entry->event.events & EPOLLONESHOT) || entry->state != ENTRY_IN_KERNEL;
}

bool entry_renew_lease(struct tracked *conn, uint64_t now)
{
	struct epoll_entry *entry = &conn->entry;
	struct poll_list *list = entry->list;

	if (likely(load_relaxed(&entry->is_listed)) && extend_lease(list, conn, now))
		return true;
	list = lock_list_of(conn);
	if (!list)
		return false;
	if (may_list(entry) && !atomic_load(&list->sleepers)) {
		add(list, entry, now);
		if (!atomic_load(&list->sleepers))
			ring_take_lease(conn->direct.rings, lease_end(list));
	}
	list_unlock(list);
	return true;
}

void entry_show_bytes(struct tracked *conn, uint64_t now)
{
	struct poll_list *list = lock_list_of(conn);
	bool is_hidden;

	if (!list)
		return;
	is_hidden = !may_list(&conn->entry);
	if (!is_hidden && ring_has_event(&conn->entry)) {
		add(list, &conn->entry, now);
		is_hidden = atomic_load(&list->sleepers) &&
			    !offers_wake_sleeper(file_kernel_fd(&set_of(list)->file));
	}
	if (is_hidden && ring_has_unread(conn->direct.rings))
		ring_ask_for_flush(conn->direct.rings);
	list_unlock(list);
}

/* Returns the events of a listed entry, or 0 if it has none or the kernel's set reports them. */
static uint32_t entry_events(struct poll_list *list, struct epoll_entry *entry, uint64_t now,
			     bool *ask_kernel)
{
	struct tracked *conn = conn_of(entry);
	struct direct *direct = &conn->direct;
	uint32_t interest = entry->event.events, kernels = WRITABLE;
	/* Read before the events, so that later bytes are an edge of their own. */
	uint64_t written = load_acquire(&ring_theirs(direct->rings)->written);
	bool readable = ring_has_event(entry), has_news = direct_has_kernel_news(conn);

	if (entry->state == ENTRY_SPENT)
		return 0;
	if (entry->state == ENTRY_IN_KERNEL && !readable) {
		*ask_kernel |= has_news;
		return 0;
	}
	/* A lifted entry that is always writable stays listed, and must still show a death. */
	if (has_news || (interest & WRITABLE &&
			 (!load_relaxed(&direct->writable) ||
			  (!readable && now - load_relaxed(&direct->kernel_quiet_at) >=
						crowding_lease_time(&list->crowding))))) {
		kernels = socket_events(entry->fd) & ~POLLNVAL;
		direct_note_kernel(conn, READABLE | WRITABLE, kernels, now);
		/* The kernel's set has an edge for this too, which must be taken now. */
		*ask_kernel |= entry->state == ENTRY_IN_KERNEL && has_news;
	}
	if (readable) {
		entry->seen_written = written;
		entry->is_untried = false;
	}
	return (kernels | (readable ? READABLE : 0)) & (interest | ALWAYS_REPORTED);
}

int poll_list_scan(struct poll_list *list, struct epoll_event *events, int room, uint64_t now,
		   bool *ask_kernel)
{
	struct epoll_entry *entry, *next;
	uint32_t left;
	int count = 0;

	list_lock(list);
	left = load_relaxed(&list->length);
	for (entry = list->first; left && count < room; left--, entry = next) {
		uint32_t found = entry_events(list, entry, now, ask_kernel);

		next = entry->next;
		if (found) {
			events[count++] = (struct epoll_event){ found, entry->event.data };
			entry->active_at = now;
			entry->quiet_sleeps = 0;
			if (entry->event.events & EPOLLONESHOT)
				entry->state = ENTRY_SPENT;
		}
		if (unlikely(entry->active_at + QUIET_TIME < now)) {
			*ask_kernel |= entry->state == ENTRY_LIFTED;
			retire(list, entry);
		} else {
			extend_lease(list, conn_of(entry), now);
		}
	}
	/* The entries that found no room come first next time. */
	if (left)
		list->first = entry;
	list_unlock(list);
	return count;
}

int poll_list_merge(struct epoll_event *events, int count, int more)
{
	/* A Bloom filter of the first events' data, which spares most searches. */
	uint64_t filter[64] = { 0 };
	const uint64_t golden_ratio = UINT64_C(0x9e3779b97f4a7c15);
	int kept = count;

	for (int i = 0; i < count; i++) {
		uint32_t hash = (uint32_t)(events[i].data.u64 * golden_ratio >> 52);

		filter[hash / 64] |= bit_of(hash);
	}
	for (int i = count; i < count + more; i++) {
		uint32_t hash = (uint32_t)(events[i].data.u64 * golden_ratio >> 52);
		int same = filter[hash / 64] & bit_of(hash) ? 0 : count;

		while (same < count && events[same].data.u64 != events[i].data.u64)
			same++;
		if (same < count)
			events[same].events |= events[i].events;
		else
			events[kept++] = events[i];
	}
	return kept;
}

bool poll_list_lower_entries(struct poll_list *list)
{
	struct epoll_entry *entry, *next;
	bool any = false;

	if (poll_list_is_empty(list))
		return false;
	list_lock(list);
	entry = list->first;
	for (uint32_t left = load_relaxed(&list->length); left; left--, entry = next) {
		next = entry->next;
		if (entry->state != ENTRY_LIFTED)
			continue;
		any = true;
		if (entry->event.events & EPOLLONESHOT)
			retire(list, entry);
		else
			lower(list, entry);
	}
	list_unlock(list);
	return any;
}

/* Keeps the entry listed during the sleep @name, or else retires it. Returns whether it has an
 * event. */
static bool prepare_for_sleep(struct poll_list *list, struct epoll_entry *entry, uint32_t name)
{
	struct tracked *conn = conn_of(entry);

	/* Any byte in the kernel's socket must end the sleep. */
	if (name && entry->quiet_sleeps++ < QUIET_SLEEPS && entry->event.events & READABLE &&
	    !(entry->event.events & EPOLLONESHOT) && ring_name_sleep(conn->direct.rings, name)) {
		if (ring_has_event(entry))
			return true;
		lower(list, entry);
		return false;
	}
	retire(list, entry);
	return load_relaxed(&entry->is_listed);
}

bool poll_list_begin_sleep(struct poll_list *list)
{
	bool is_alone = !atomic_fetch_add(&list->sleepers, 1), has_event = false;
	struct epoll_entry *entry, *next;

	if (likely(poll_list_is_empty(list)))
		return true;
	call_enter();
	list_lock(list);
	list->sleep = is_alone && load_relaxed(&list->crowding.is_crowded) ? sleep_name() : 0;
	entry = list->first;
	for (uint32_t left = load_relaxed(&list->length); left && !has_event;
	     left--, entry = next) {
		next = entry->next;
		has_event = prepare_for_sleep(list, entry, list->sleep);
	}
	list_unlock(list);
	if (has_event)
		poll_list_end_sleep(list);
	call_leave();
	return !has_event;
}

void poll_list_end_sleep(struct poll_list *list)
{
	struct epoll_entry *entry;

	if (atomic_fetch_sub(&list->sleepers, 1) > 1 || poll_list_is_empty(list))
		return;
	call_enter();
	list_lock(list);
	entry = list->first;
	for (uint32_t left = load_relaxed(&list->length);
	     left && list->sleep && !atomic_load(&list->sleepers); left--, entry = entry->next)
		ring_extend_lease(conn_of(entry)->direct.rings, lease_end(list));
	list_unlock(list);
	call_leave();
}

void poll_list_note_result(struct poll_list *list, int events, uint64_t now)
{
	crowding_note(&list->crowding, (uint32_t)events, load_relaxed(&list->length), now);
}

void poll_list_open(struct poll_list *list, uint32_t serial)
{
	list_lock(list);
	memset(&list->serial, 0, sizeof(*list) - offsetof(struct poll_list, serial));
	list->serial = serial;
	list->has_escaped = true;
	list_unlock(list);
}

void poll_list_close(struct poll_list *list)
{
	list_lock(list);
	/* Another thread may go on waiting on the kernel's set. */
	while (list->first) {
		ring_end_lease(conn_of(list->first)->direct.rings);
		lower(list, list->first);
		take_off(list, list->first);
	}
	list->serial = 0;
	list_unlock(list);
}

void poll_list_before_fork(struct poll_list *list)
{
	struct epoll_entry *entry;

	list_lock(list);
	list->is_forked = true;
	retire_all(list);
	/* Those that are left have bytes in their rings. */
	for (uint32_t left = load_relaxed(&list->length); left; left--) {
		entry = list->first;
		list->first = entry->next;
		lower(list, entry);
		if (!may_list(entry)) {
			ring_ask_for_flush(conn_of(entry)->direct.rings);
			take_off(list, entry);
		}
	}
	list_unlock(list);
}

void poll_list_after_fork_in_child(struct poll_list *list)
{
	store_relaxed(&list->lock.state, MUTEX_FREE);
	list->first = NULL;
	store_relaxed(&list->length, 0);
	store_relaxed(&list->sleepers, 0);
	store_relaxed(&list->is_inherited, true);
}

void poll_list_escape(struct poll_list *list, enum reason reason)
{
	process_lock();
	list_lock(list);
	list->has_escaped = true;
	list_unlock(list);
	for_each_fd(fd, file, FILE_TRACKED) {
		if (as_tracked(file)->entry.list == list &&
		    as_tracked(file)->entry.serial == list->serial)
			tracked_escape(fd, reason);
	}
	process_unlock();
}

void poll_list_note_wait(struct poll_list *list)
{
	if (unlikely(!load_relaxed(&list->is_waited_for)))
		store_relaxed(&list->is_waited_for, true);
	if (likely(!load_relaxed(&list->is_inherited)))
		return;
	store_relaxed(&list->is_inherited, false);
	for_each_fd(fd, file, FILE_TRACKED) {
		if (as_tracked(file)->entry.list == list)
			tracked_await_custody(fd);
	}
}

static void record(struct tracked *conn, struct poll_list *list, int fd,
		   const struct epoll_event *event)
{
	struct epoll_entry *entry = &conn->entry;

	entry->list = list;
	entry->serial = list->serial;
	entry->fd = fd;
	entry->event = *event;
	entry->is_untried = true;
}

void entry_inherit(void *conn, struct epoll_set *set, int fd, const struct epoll_event *event)
{
	if (!as_tracked(conn)->entry_count++)
		record(conn, &set->poll_list, fd, event);
}

static void forget(struct tracked *conn, struct poll_list *list)
{
	/* The lease goes on, since the program often adds the connection again at once. */
	if (load_relaxed(&conn->entry.is_listed))
		take_off(list, &conn->entry);
	conn->entry.list = NULL;
	conn->entry.state = ENTRY_IN_KERNEL;
}

/* Whether the call can be served by lifting the entry. Under the list's lock. */
static bool may_lift(struct tracked *conn, struct poll_list *list, int op, bool is_known,
		     const struct epoll_event *event)
{
	const uint32_t unusual = EPOLLET | EPOLLEXCLUSIVE | EPOLLWAKEUP;

	if (!is_direct(conn) || list->is_forked || atomic_load(&list->sleepers))
		return false;
	if (op == EPOLL_CTL_ADD)
		return !conn->entry_count && !(event->events & unusual) && !list->has_escaped;
	if (op == EPOLL_CTL_MOD)
		return is_known && !((event->events | conn->entry.event.events) & unusual);
	return op == EPOLL_CTL_DEL && is_known && conn->entry.state != ENTRY_IN_KERNEL;
}

/*
 * Deletes the kernel's entry, unless all that it reports is still right for @event, which is NULL
 * for none. So a program that only turns EPOLLOUT on and off makes no system call at all.
 */
static int lift(struct epoll_entry *entry, int set_fd, const struct epoll_event *event)
{
	/* Every entry has EPOLLERR, so that only a missing one is 0. */
	uint32_t kernels = entry->state == ENTRY_IN_KERNEL ? entry->event.events | EPOLLERR
							   : entry->kernel_events;
	bool stays = event && !(kernels & ~(event->events | EPOLLERR)) &&
		     !(event->events & EPOLLONESHOT) && event->data.u64 == entry->event.data.u64;

	entry->kernel_events = stays ? kernels : 0;
	return kernels && !stays ? (int)sys(SYS_epoll_ctl, set_fd, EPOLL_CTL_DEL, entry->fd) : 0;
}

/* Makes the call on our copy of the entry, and on the kernel's set unless the entry is lifted. */
static int change_entry(struct tracked *conn, struct poll_list *list, int set_fd, int op, int fd,
			struct epoll_event *event)
{
	struct epoll_entry *entry = &conn->entry;
	bool is_known = entry->list == list && entry->serial == list->serial && entry->fd == fd;
	bool lifts = may_lift(conn, list, op, is_known, event);
	int result = 0;

	if (!lifts && is_known)
		lower(list, entry);
	if (!lifts)
		result = (int)sys(SYS_epoll_ctl, set_fd, op, fd, event);
	else if (op != EPOLL_CTL_ADD)
		result = lift(entry, set_fd, op == EPOLL_CTL_MOD ? event : NULL);
	if (result)
		return result;
	if (op == EPOLL_CTL_ADD)
		conn->entry_count++;
	if (op == EPOLL_CTL_DEL && conn->entry_count)
		conn->entry_count--;
	if (op == EPOLL_CTL_DEL && is_known)
		forget(conn, list);
	if (op != EPOLL_CTL_DEL && (is_known || !entry->list))
		record(conn, list, fd, event);
	/* An entry that was made past the hooks becomes known by its first change. */
	conn->entry_count = max_of(conn->entry_count, (uint32_t)(entry->list != NULL));
	if (op == EPOLL_CTL_DEL || !has_rings(conn) || entry->list != list)
		return 0;
	if (lifts)
		entry->state = ENTRY_LIFTED;
	if (may_list(entry))
		add(list, entry, load_relaxed(&set_of(list)->kernel_asked_at));
	else if (load_relaxed(&entry->is_listed))
		take_off(list, entry);
	/* A thread may have gone to sleep since may_lift(), without seeing the entry. */
	if (!may_list(entry) || atomic_load(&list->sleepers)) {
		ring_end_lease(conn->direct.rings);
		if (load_relaxed(&entry->is_listed))
			retire(list, entry);
	}
	if (!lifts)
		note_kernel_activity();
	return 0;
}

static int control(struct tracked *conn, int set_fd, int op, int fd, struct epoll_event *event)
{
	/* We take no reference. If another thread closes the set, its list's serial says so. */
	struct epoll_set *set = as_set(file_peek(set_fd, FILE_EPOLL));
	struct poll_list *list = set ? &set->poll_list : NULL, *old;
	bool must_leave;
	int result;

	conn_lock(conn);
	/* This forgets an entry whose set has been closed. */
	if (conn->entry.list && (conn->entry.list != list || conn->entry.serial != list->serial) &&
	    (old = lock_list_of(conn)))
		list_unlock(old);
	if (list) {
		list_lock(list);
		if (load_relaxed(&conn->entry.is_listed))
			disturb_sleep(list);
		result = list->serial ? change_entry(conn, list, set_fd, op, fd, event) : -EBADF;
		list_unlock(list);
	} else {
		result = (int)sys(SYS_epoll_ctl, set_fd, op, fd, event);
		conn->entry_count += !result && op == EPOLL_CTL_ADD;
	}
	must_leave = has_rings(conn) && op == EPOLL_CTL_ADD && !result &&
		     (conn->entry_count > 1 || !list || list->has_escaped);
	if (has_rings(conn) && list && !must_leave && op != EPOLL_CTL_DEL && !result) {
		if (conn->entry.state != ENTRY_LIFTED || atomic_load(&list->sleepers))
			entry_show_bytes(conn, clock_now());
		lease_renew(conn, load_relaxed(&set->kernel_asked_at));
	}
	conn_unlock(conn);
	if (must_leave) {
		process_lock();
		direct_hand_back(conn, fd, REASON_call);
		process_unlock();
	}
	if (!has_rings(conn))
		note_kernel_activity();
	return result;
}

int tracked_epoll_control(int set_fd, int op, int fd, struct epoll_event *event)
{
	struct tracked *conn = as_tracked(file_enter(fd, FILE_TRACKED));
	int result;

	if (!conn)
		return USE_KERNEL;
	if (!has_rings(conn) && custody_is_elsewhere(&conn->custody))
		custody_await(conn, fd);
	result = op != EPOLL_CTL_DEL && !event ? -EFAULT : control(conn, set_fd, op, fd, event);
	file_leave(&conn->file);
	return result;
}
