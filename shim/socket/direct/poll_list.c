/* An epoll set's poll list: scanning it, sleeping, and its life. */
#include "shim/socket/direct/poll_list.h"

/* An entry comes off the list when it has had no event for this long. */
#define QUIET_TIME (20 * MILLISECOND)

/* The same after this many sleeps of its set, each of which costs it two stores. */
#define QUIET_SLEEPS 32

#define EVENT_FLAGS (EPOLLET | EPOLLONESHOT | EPOLLEXCLUSIVE | EPOLLWAKEUP)

void poll_list_add(struct poll_list *list, struct epoll_entry *entry, uint64_t now)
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

void entry_lower(struct poll_list *list, struct epoll_entry *entry)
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

void poll_list_remove(struct poll_list *list, struct epoll_entry *entry)
{
	entry->previous->next = entry->next;
	entry->next->previous = entry->previous;
	if (list->first == entry)
		list->first = entry->next == entry ? NULL : entry->next;
	store_relaxed(&entry->is_listed, false);
	atomic_fetch_sub(&list->length, 1);
}

bool entry_has_ring_event(struct epoll_entry *entry)
{
	struct tracked *conn = conn_of(entry);

	if (!(entry->event.events & READABLE) || entry->state == ENTRY_SPENT ||
	    !direct_has_bytes(conn))
		return false;
	return !(entry->event.events & EPOLLET) || entry->is_untried ||
	       load_relaxed(&ring_theirs(conn->direct->rings)->written) != entry->seen_written;
}

void entry_retire(struct poll_list *list, struct epoll_entry *entry)
{
	ring_end_lease(conn_of(entry)->direct->rings);
	if (entry_has_ring_event(entry))
		return;
	entry_lower(list, entry);
	poll_list_remove(list, entry);
}

static void retire_all(struct poll_list *list)
{
	struct epoll_entry *entry = list->first;

	for (uint32_t left = load_relaxed(&list->length); left; left--) {
		struct epoll_entry *next = entry->next;

		entry_retire(list, entry);
		entry = next;
	}
}

void poll_list_disturb_sleep(struct poll_list *list)
{
	if (!list->sleep || !atomic_load(&list->sleepers))
		return;
	list->sleep = 0;
	retire_all(list);
	if (list->first)
		offers_wake_sleeper(file_kernel_fd(&set_of(list)->file));
}

void poll_list_note_kernel_events(struct poll_list *list)
{
	if (likely(!atomic_load(&list->sleepers)) || poll_list_is_empty(list))
		return;
	list_lock(list);
	poll_list_disturb_sleep(list);
	list_unlock(list);
}

/* Returns the events of a listed entry, or 0 if it has none or the kernel's set reports them. */
static uint32_t entry_events(struct poll_list *list, struct epoll_entry *entry, uint64_t now,
			     bool *ask_kernel)
{
	struct tracked *conn = conn_of(entry);
	struct direct *direct = conn->direct;
	uint32_t interest = entry->event.events, kernels = WRITABLE;
	/* Read before the events, so that later bytes are an edge of their own. */
	uint64_t written = load_acquire(&ring_theirs(direct->rings)->written);
	bool readable = entry_has_ring_event(entry), has_news = direct_has_kernel_news(conn);

	if (entry->state == ENTRY_SPENT)
		return 0;
	if (entry->state == ENTRY_IN_KERNEL && !readable) {
		*ask_kernel |= has_news;
		return 0;
	}
	/*
	 * A lifted entry that always has an event stays listed, and must still show a death. A
	 * program that reads finds that out by itself, unless it relies on EPOLLRDHUP.
	 */
	if (has_news || (interest & WRITABLE && !load_relaxed(&direct->writable)) ||
	    (entry->state == ENTRY_LIFTED && interest & (readable ? EPOLLRDHUP : WRITABLE) &&
	     now - load_relaxed(&direct->kernel_quiet_at) >=
		     crowding_lease_time(&list->crowding))) {
		kernels = socket_events(entry->fd) & ~POLLNVAL;
		direct_note_kernel(conn, READABLE | WRITABLE, kernels, now);
		/* The kernel's set has an edge for this too, which must be taken now. */
		*ask_kernel |= entry->state == ENTRY_IN_KERNEL && has_news;
	}
	if (readable) {
		ring_prefetch(direct->rings);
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
			entry_retire(list, entry);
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
			entry_retire(list, entry);
		else
			entry_lower(list, entry);
	}
	list_unlock(list);
	return any;
}

/*
 * Keeps the entry listed during the sleep @name, or else retires it. Returns whether it has an
 * event.
 */
static bool prepare_for_sleep(struct poll_list *list, struct epoll_entry *entry, uint32_t name)
{
	struct tracked *conn = conn_of(entry);

	/* Any byte in the kernel's socket must end the sleep. */
	if (name && entry->quiet_sleeps++ < QUIET_SLEEPS && entry->event.events & READABLE &&
	    !(entry->event.events & EPOLLONESHOT) && ring_name_sleep(conn->direct->rings, name)) {
		if (entry_has_ring_event(entry))
			return true;
		entry_lower(list, entry);
		return false;
	}
	entry_retire(list, entry);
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
	/* The loop below may stop early, and so leave another sleeper's name in some rings. */
	if (!is_alone)
		poll_list_disturb_sleep(list);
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
		ring_end_sleep(conn_of(entry)->direct->rings, list->sleep, lease_end(list));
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
		ring_end_lease(conn_of(list->first)->direct->rings);
		entry_lower(list, list->first);
		poll_list_remove(list, list->first);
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
		entry_lower(list, entry);
		if (!may_list(entry)) {
			ring_ask_for_flush(conn_of(entry)->direct->rings);
			poll_list_remove(list, entry);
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
