/* A tracked connection's entry in an epoll set, and epoll_ctl() on it. */
#include "shim/socket/direct/poll_list.h"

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

void entry_note_kernel_read(struct tracked *conn)
{
	struct poll_list *list = conn->entry.list;

	if (!list || !atomic_load(&list->sleepers) || !lock_list_of(conn))
		return;
	poll_list_disturb_sleep(list);
	list_unlock(list);
}

void entry_unlist(struct tracked *conn, bool is_open)
{
	struct poll_list *list = lock_list_of(conn);

	if (!list)
		return;
	poll_list_disturb_sleep(list);
	if (is_open)
		entry_lower(list, &conn->entry);
	if (load_relaxed(&conn->entry.is_listed)) {
		ring_end_lease(conn->direct->rings);
		poll_list_remove(list, &conn->entry);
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
	return conn->entry.list ? load_relaxed(&conn->entry.list->is_waited_for)
				: conn->was_in_waited_set;
}

struct epoll_set *entry_set(struct tracked *conn)
{
	struct poll_list *list = lock_list_of(conn);

	if (!list)
		return NULL;
	list_unlock(list);
	return set_of(list);
}

int entry_set_fd(struct tracked *conn)
{
	struct epoll_set *set = entry_set(conn);

	return set ? file_kernel_fd(&set->file) : -1;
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
		poll_list_add(list, entry, now);
		if (!atomic_load(&list->sleepers))
			ring_take_lease(conn->direct->rings, lease_end(list));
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
	if (!is_hidden && entry_has_ring_event(&conn->entry)) {
		poll_list_add(list, &conn->entry, now);
		is_hidden = atomic_load(&list->sleepers) &&
			    !offers_wake_sleeper(file_kernel_fd(&set_of(list)->file));
	}
	if (is_hidden && ring_has_unread(conn->direct->rings))
		ring_ask_for_flush(conn->direct->rings);
	list_unlock(list);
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
		poll_list_remove(list, &conn->entry);
	conn->was_in_waited_set = load_relaxed(&list->is_waited_for);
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
		entry_lower(list, entry);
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
		poll_list_add(list, entry, load_relaxed(&set_of(list)->kernel_asked_at));
	else if (load_relaxed(&entry->is_listed))
		poll_list_remove(list, entry);
	/* A thread may have gone to sleep since may_lift(), without seeing the entry. */
	if (!may_list(entry) || atomic_load(&list->sleepers)) {
		ring_end_lease(conn->direct->rings);
		if (load_relaxed(&entry->is_listed))
			entry_retire(list, entry);
	}
	if (!lifts)
		note_kernel_activity();
	return 0;
}

/* It is called with the connection's lock, and lets go of that. */
static int control(struct tracked *conn, int set_fd, int op, int fd, struct epoll_event *event)
{
	/* We take no reference. If another thread closes the set, its list's serial says so. */
	struct epoll_set *set = as_set(file_peek(set_fd, FILE_EPOLL));
	struct poll_list *list = set ? &set->poll_list : NULL, *old;
	bool must_leave;
	int result;

	/* This forgets an entry whose set has been closed. */
	if (conn->entry.list && (conn->entry.list != list || conn->entry.serial != list->serial) &&
	    (old = lock_list_of(conn)))
		list_unlock(old);
	if (list) {
		list_lock(list);
		if (load_relaxed(&conn->entry.is_listed))
			poll_list_disturb_sleep(list);
		result = list->serial ? change_entry(conn, list, set_fd, op, fd, event) : -EBADF;
		if (!result && list->is_forked && custody_record(&conn->custody))
			atomic_store(&custody_record(&conn->custody)->entry_editor, table_owner);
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
		if (!entry_keeps_lease(conn))
			lease_renew(conn, load_relaxed(&set->kernel_asked_at));
	}
	conn_unlock(conn);
	if (must_leave) {
		direct_await_hand_back(conn, fd, REASON_call);
		process_lock();
		direct_hand_back(conn, fd, REASON_call);
		process_unlock();
	}
	if (!has_rings(conn))
		note_kernel_activity();
	return result;
}

static bool takes_over_first(int set_fd, int fd, const struct epoll_event *event)
{
	struct tracked *conn = as_tracked(file_peek(fd, FILE_TRACKED));
	bool is_taken;

	if (likely(!conn || load_relaxed(&conn->stage) != STAGE_ELIGIBLE) ||
	    !(conn = as_tracked(file_enter(fd, FILE_TRACKED))))
		return false;
	is_taken = takeover_before_rearming(conn, set_fd, fd, event);
	file_leave(&conn->file);
	return is_taken;
}

int tracked_epoll_control(int set_fd, int op, int fd, struct epoll_event *event)
{
	struct tracked *conn;
	int result;

	if (op != EPOLL_CTL_DEL && !event)
		return USE_KERNEL;
	if (op == EPOLL_CTL_MOD && takes_over_first(set_fd, fd, event))
		return 0;
	conn = conn_enter_locked(fd);
	if (!conn)
		return USE_KERNEL;
	result = control(conn, set_fd, op, fd, event);
	file_leave(&conn->file);
	return result;
}
