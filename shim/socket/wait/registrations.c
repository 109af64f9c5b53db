/* Moves a socket's epoll entries between the kernel's half of a set and accel's. */
#include "shim/runtime/memory.h"
#include "shim/socket/wait/epoll.h"

#define EVENT_FLAGS (EPOLLET | EPOLLONESHOT | EPOLLEXCLUSIVE | EPOLLWAKEUP)

struct registration {
	/* No reference is held: the set is gone once its serial differs. */
	struct epoll_set *set;
	struct registration *next;
	uint32_t serial;
	int fd;
	struct epoll_event event;
};

static struct slab slab = { .size = sizeof(struct registration) };

static bool is_current(const struct registration *entry)
{
	return entry->set->serial == entry->serial && entry->set->file.fd_count;
}

static void remove_entry(struct registration **link)
{
	struct registration *entry = *link;

	*link = entry->next;
	slab_return(&slab, entry);
}

void registrations_add(struct sock *sock, struct epoll_set *set, int fd,
		       const struct epoll_event *event)
{
	struct registration *entry = set ? slab_take(&slab) : NULL;

	if (!entry) {
		sock->kernel_reason = REASON_resources;
		return;
	}
	*entry = (struct registration){ set, sock->registrations, set->serial, fd, *event };
	sock->registrations = entry;
}

int registrations_control(struct sock *sock, int set_fd, int op, int fd, struct epoll_event *event)
{
	int result = (int)sys(SYS_epoll_ctl, set_fd, op, fd, event);
	struct registration **link = &sock->registrations;
	struct epoll_set *set;

	assert_holds(RANK_PROCESS);
	if (result)
		return result;
	note_kernel_activity();
	set = epoll_set_for(set_fd);
	while (*link) {
		if (!is_current(*link) || ((*link)->set == set && (*link)->fd == fd))
			remove_entry(link);
		else
			link = &(*link)->next;
	}
	if (op != EPOLL_CTL_DEL)
		registrations_add(sock, set, fd, event);
	return 0;
}

bool registrations_can_move(struct sock *sock)
{
	assert_holds(RANK_PROCESS);
	for (struct registration *entry = sock->registrations; entry; entry = entry->next) {
		/* epoll_ctl() cannot remove an entry whose own descriptor has been closed. */
		if (is_current(entry) && !entry->set->is_left_behind &&
		    (file_peek(entry->fd, FILE_SOCKET) != &sock->file ||
		     !epoll_promote(entry->set)))
			return false;
	}
	return true;
}

static void move(struct sock *sock, struct registration *entry)
{
	struct epoll_event tagged = { entry->event.events,
				      { .u64 = make_tag(sock->id, entry->fd) } };
	int set_fd = load_relaxed(&entry->set->file.fd), result;

	shared_lock(&sock_state(sock)->lock, RANK_SOCKET);
	result = epitem_put(sock, load_relaxed(&entry->set->ready_set), entry->fd, &entry->event);
	if (!result)
		sys(SYS_epoll_ctl, set_fd, EPOLL_CTL_DEL, entry->fd);
	if (!result && sock_kind(sock) == FILE_LISTENER)
		sys(SYS_epoll_ctl, set_fd, EPOLL_CTL_ADD, entry->fd, &tagged);
	shared_unlock(&sock_state(sock)->lock);
	if (result)
		sock->kernel_reason = REASON_resources;
}

void registrations_move(struct sock *sock)
{
	assert_holds(RANK_PROCESS);
	for (struct registration **link = &sock->registrations; *link;) {
		if (is_current(*link) && (*link)->set->is_left_behind) {
			link = &(*link)->next;
			continue;
		}
		if (is_current(*link))
			move(sock, *link);
		remove_entry(link);
	}
	if (sock->kernel_reason != NO_REASON && sock->file.fd_count)
		sock_escape(sock, load_relaxed(&sock->file.fd), sock->kernel_reason);
}

void registrations_restore(struct sock *sock, bool fresh)
{
	const bool is_listener = sock_kind(sock) == FILE_LISTENER;

	assert_locked(&sock_state(sock)->lock);
	assert_holds(RANK_PROCESS);
	for_each_epitem(epitem, sock->endpoint) {
		struct epoll_set *set = epoll_set_of(epitem);
		struct epoll_event event = { load_relaxed(&epitem->events),
					     { .u64 = epitem->data } };
		int fd = epitem->fd;

		/* The set is another process's, which will move this entry itself. */
		if (!set)
			continue;
		if (file_peek(fd, FILE_SOCKET) != &sock->file)
			fd = load_relaxed(&sock->file.fd);
		if (epitem->state == EPITEM_SPENT)
			event.events &= EVENT_FLAGS;
		/*
		 * The kernel would report an error even for a one-shot entry that has fired. Give
		 * it the doorbell's tag, so that such an event is dropped.
		 */
		if (epitem->state == EPITEM_SPENT && !fresh)
			event.data.u64 = make_tag(0, 0);
		/* The relatives that use a set which is left behind still need the tagged entry. */
		if (is_listener && !set->is_left_behind)
			sys(SYS_epoll_ctl, load_relaxed(&set->file.fd), EPOLL_CTL_DEL, fd);
		if (!set->is_left_behind)
			sys(SYS_epoll_ctl, load_relaxed(&set->file.fd), EPOLL_CTL_ADD, fd, &event);
		if (fresh || !is_listener)
			registrations_add(sock, set, fd, &event);
		/* Other processes that share the set still take clients from accel's queue. */
		if (!is_listener)
			epitem_remove(epitem);
	}
	note_kernel_activity();
}

void registrations_reclaim(struct sock *sock, struct epoll_set *set)
{
	assert_holds(RANK_PROCESS);
	for (struct registration *entry = sock->registrations; entry; entry = entry->next) {
		int set_fd = load_relaxed(&set->file.fd);

		if (entry->set != set || !is_current(entry))
			continue;
		sock_escape(sock, entry->fd, REASON_confined);
		if (!sys(SYS_epoll_ctl, set_fd, EPOLL_CTL_DEL, entry->fd))
			sys(SYS_epoll_ctl, set_fd, EPOLL_CTL_ADD, entry->fd, &entry->event);
	}
}

void registrations_drop(struct sock *sock)
{
	assert_holds(RANK_PROCESS);
	while (sock->registrations)
		remove_entry(&sock->registrations);
}

void registrations_list(struct sock *sock, registration_fn *each, void *context)
{
	assert_holds(RANK_PROCESS);
	for (struct registration *entry = sock->registrations; entry; entry = entry->next) {
		if (is_current(entry))
			each(context, entry->set, entry->fd, &entry->event);
	}
}
