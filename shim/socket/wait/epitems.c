/* epoll_ctl() on accel's sockets. For a connection it makes no system call. */
#include "shim/socket/readiness.h"
#include "shim/socket/wait/epoll.h"
#include "shim/socket/wait/ready_list.h"

#define EXCLUSIVE_ALLOWS \
	(EPOLLIN | EPOLLOUT | EPOLLERR | EPOLLHUP | EPOLLWAKEUP | EPOLLET | EPOLLEXCLUSIVE)

struct epitem *epitem_find(struct endpoint *endpoint, uint32_t ready_set, int fd)
{
	assert_locked(&endpoint_state(endpoint)->lock);
	for_each_epitem(epitem, endpoint) {
		if (epitem->fd == fd && epitem_is_in(epitem, ready_set))
			return epitem;
	}
	return NULL;
}

/*
 * Returns an unused epitem of the socket, or NULL if none is left. A removed epitem stays with its
 * socket, to be used again.
 */
static struct epitem *unused_epitem(struct endpoint *endpoint)
{
	struct epitem *first = &endpoint_state(endpoint)->epitem;
	uint32_t id;

	for_each_epitem(epitem, endpoint) {
		if (!epitem_is_in(epitem, epitem->ready_set))
			return epitem;
	}
	shared_lock(&shared()->pool_lock, RANK_EPOLL_ALLOCATOR);
	id = shared()->free_epitem;
	if (id)
		shared()->free_epitem = load_relaxed(&shared()->epitems[id].next);
	else if (shared()->epitems_touched < MAX_EPITEMS - 1)
		id = ++shared()->epitems_touched;
	shared_unlock(&shared()->pool_lock);
	if (!id)
		return NULL;
	store_relaxed(&endpoint->has_more_epitems, true);
	shared()->epitems[id].state = EPITEM_UNUSED;
	store_relaxed(&shared()->epitems[id].next, load_relaxed(&first->next));
	store_release(&first->next, id);
	return &shared()->epitems[id];
}

/*
 * Whether the set has an armed epitem of this socket. Copies of a descriptor are separate entries
 * of a set, but share one place on its ready list.
 */
static bool is_armed_in(struct endpoint *endpoint, uint32_t ready_set)
{
	for_each_epitem(epitem, endpoint) {
		if (epitem->state == EPITEM_ARMED && epitem_is_in(epitem, ready_set))
			return true;
	}
	return false;
}

static void arm_epitem(struct sock *sock, struct epitem *epitem, const struct epoll_event *event)
{
	/* On Linux, a new entry or a one-shot that has fired is not on the ready list. */
	if (!is_armed_in(sock->endpoint, epitem->ready_set))
		ready_list_withdraw(epitem->ready_set, sock->id);
	epitem->data = event->data.u64;
	epitem->state = EPITEM_ARMED;
	epitem->untried = true;
	epitem->kernel_events = 0;
	store_relaxed(&epitem->events, event->events);
	ready_set_watch(epitem->ready_set, sock->id);
	if (endpoint_events(sock->endpoint, event->events))
		ready_set_add_change(epitem->ready_set, sock->id);
}

static int add_epitem(struct sock *sock, uint32_t ready_set, int fd,
		      const struct epoll_event *event)
{
	struct epitem *epitem = unused_epitem(sock->endpoint);

	if (!epitem)
		return -ENOSPC;
	epitem->state = EPITEM_UNUSED;
	epitem->fd = fd;
	epitem->ready_set = (uint16_t)ready_set;
	epitem->set_generation = load_relaxed(&ready_set_state(ready_set)->generation);
	arm_epitem(sock, epitem, event);
	return 0;
}

int epitem_put(struct sock *sock, uint32_t ready_set, int fd, const struct epoll_event *event)
{
	struct epitem *epitem = epitem_find(sock->endpoint, ready_set, fd);

	assert_locked(&sock_state(sock)->lock);
	if (!epitem)
		return add_epitem(sock, ready_set, fd, event);
	arm_epitem(sock, epitem, event);
	return 0;
}

/*
 * The ready set goes on watching the endpoint until a scan finds no epitem for it, since programs
 * often add the socket again at once.
 */
void epitem_remove(struct epitem *epitem)
{
	assert_holds(RANK_SOCKET);
	epitem->state = EPITEM_UNUSED;
	store_relaxed(&epitem->events, 0);
}

void epitems_drop_all(struct endpoint *endpoint)
{
	struct epitem *first = &endpoint_state(endpoint)->epitem;
	uint32_t id;

	assert_locked(&endpoint_state(endpoint)->lock);
	for_each_epitem(epitem, endpoint) {
		if (epitem->state != EPITEM_UNUSED)
			ready_set_unwatch(epitem->ready_set,
					  (uint32_t)(endpoint - session.arena->endpoints));
		epitem_remove(epitem);
	}
	while ((id = load_relaxed(&first->next))) {
		store_relaxed(&first->next, load_relaxed(&shared()->epitems[id].next));
		shared_lock(&shared()->pool_lock, RANK_EPOLL_ALLOCATOR);
		store_relaxed(&shared()->epitems[id].next, shared()->free_epitem);
		shared()->free_epitem = id;
		shared_unlock(&shared()->pool_lock);
	}
	store_relaxed(&endpoint->has_more_epitems, false);
}

static int change_epitems(struct sock *sock, uint32_t ready_set, int op, int fd,
			  const struct epoll_event *event)
{
	struct epitem *epitem = epitem_find(sock->endpoint, ready_set, fd);

	if (op == EPOLL_CTL_ADD)
		return epitem ? -EEXIST : add_epitem(sock, ready_set, fd, event);
	if (!epitem)
		return -ENOENT;
	if (op == EPOLL_CTL_DEL)
		epitem_remove(epitem);
	else if (load_relaxed(&epitem->events) & EPOLLEXCLUSIVE)
		return -EINVAL;
	else
		arm_epitem(sock, epitem, event);
	return 0;
}

/*
 * Promotes the set. Returns its ready set, 0 if it can have none, or the error for a bad @set_fd.
 */
static int promote(struct sock *sock, int set_fd, int fd)
{
	struct epoll_set *set;
	int result = 0;

	process_lock();
	/*
	 * If we did not see @set_fd made, find out whether it is an epoll set: removing a
	 * descriptor that is not a member then gives ENOENT.
	 */
	if (!file_peek(set_fd, FILE_EPOLL))
		result = (int)sys(SYS_epoll_ctl, set_fd, EPOLL_CTL_DEL,
				  sock_kind(sock) == FILE_LISTENER ? own_fd(&session.control) : fd);
	if (!result || result == -ENOENT) {
		set = epoll_set_for(set_fd);
		result = set ? (int)epoll_promote(set) : 0;
	}
	process_unlock();
	return result;
}

static int control_connection(struct sock *sock, uint32_t ready_set, int op, int fd,
			      const struct epoll_event *event)
{
	int result;

	if (op != EPOLL_CTL_ADD && op != EPOLL_CTL_MOD && op != EPOLL_CTL_DEL)
		return -EINVAL;
	if (op != EPOLL_CTL_DEL && event->events & EPOLLEXCLUSIVE &&
	    (op == EPOLL_CTL_MOD || event->events & ~EXCLUSIVE_ALLOWS))
		return -EINVAL;
	if (!sock_lock(sock))
		return USE_KERNEL;
	result = change_epitems(sock, ready_set, op, fd, event);
	sock_unlock(sock);
	return result == -ENOSPC ? sock_escape(sock, fd, REASON_resources) : result;
}

/* Makes the call on the kernel's half under a tag, and if that succeeds, on the epitem too. */
static int control_listener(struct sock *sock, uint32_t ready_set, int set_fd, int op, int fd,
			    const struct epoll_event *event)
{
	struct epoll_event tagged = { op == EPOLL_CTL_DEL ? 0 : event->events,
				      { .u64 = make_tag(sock->id, fd) } };
	struct epitem *epitem;
	int result;

	shared_lock(&sock_state(sock)->lock, RANK_SOCKET);
	result = (int)sys(SYS_epoll_ctl, set_fd, op, fd, &tagged);
	if (!result && op != EPOLL_CTL_DEL && (result = epitem_put(sock, ready_set, fd, event)))
		sys(SYS_epoll_ctl, set_fd, EPOLL_CTL_DEL, fd);
	if (!result && op == EPOLL_CTL_DEL && (epitem = epitem_find(sock->endpoint, ready_set, fd)))
		epitem_remove(epitem);
	shared_unlock(&sock_state(sock)->lock);
	note_kernel_activity();
	return result;
}

/*
 * Moves the socket to the kernel, because the set cannot be promoted or has gone to another
 * program.
 */
static int leave_to_kernel(struct sock *sock, int set_fd, int op, int fd)
{
	struct epoll_set *set = as_set(file_peek(set_fd, FILE_EPOLL));
	uint32_t ready_set = set ? load_acquire(&set->ready_set) : 0;
	enum reason reason;
	struct epitem *epitem;

	if (ready_set)
		epoll_escape(set_fd, REASON_passed);
	reason = set ? load_relaxed(&set->kernel_reason) : NO_REASON;
	/* A retired listener keeps its epitem, for the clients that are left in accel's queue. */
	if (ready_set && op == EPOLL_CTL_DEL && sock_kind(sock) == FILE_LISTENER) {
		shared_lock(&sock_state(sock)->lock, RANK_SOCKET);
		epitem = epitem_find(sock->endpoint, ready_set, fd);
		if (epitem)
			epitem_remove(epitem);
		shared_unlock(&sock_state(sock)->lock);
	}
	return sock_escape(sock, fd, reason == NO_REASON ? REASON_resources : reason);
}

int epoll_control(struct sock *sock, int set_fd, int op, int fd, struct epoll_event *event)
{
	struct epoll_set *set;
	int ready_set, result;

	if (op != EPOLL_CTL_DEL && !event)
		return -EFAULT;
	if (unlikely(sock_kind(sock) == FILE_FRESH)) {
		process_lock();
		result = sock_kind(sock) == FILE_FRESH
				 ? registrations_control(sock, set_fd, op, fd, event)
				 : RESTART_CALL;
		process_unlock();
		return result;
	}
	/* We take no reference. If another thread closes the set, this call may have no effect. */
	set = as_set(file_peek(set_fd, FILE_EPOLL));
	ready_set = set ? (int)load_acquire(&set->ready_set) : 0;
	if (unlikely(!ready_set || load_relaxed(&ready_set_state((uint32_t)ready_set)->escaped))) {
		if (sock_has_left(sock))
			return USE_KERNEL;
		ready_set = promote(sock, set_fd, fd);
		if (ready_set <= 0)
			return ready_set ?: leave_to_kernel(sock, set_fd, op, fd);
	}
	if (sock_kind(sock) == FILE_LISTENER)
		return control_listener(sock, (uint32_t)ready_set, set_fd, op, fd, event);
	return control_connection(sock, (uint32_t)ready_set, op, fd, event);
}
