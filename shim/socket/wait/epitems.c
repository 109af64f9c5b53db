/* epoll_ctl() on accel's sockets. For a connection it makes no system call. */
#include "shim/socket/readiness.h"
#include "shim/socket/wait/epoll.h"
#include "shim/socket/wait/ready_list.h"

#define EXCLUSIVE_ALLOWS \
	(EPOLLIN | EPOLLOUT | EPOLLERR | EPOLLHUP | EPOLLWAKEUP | EPOLLET | EPOLLEXCLUSIVE)

struct item *item_find(struct endpoint *endpoint, uint32_t channel, int fd)
{
	for_each_item(item, endpoint) {
		if (item->fd == fd && item_is_in(item, channel))
			return item;
	}
	return NULL;
}

/* An item stays with its socket once it is removed, to be used again. */
static struct item *spare_item(struct endpoint *endpoint)
{
	struct item *first = &endpoint_state(endpoint)->item;
	uint32_t id;

	for_each_item(item, endpoint) {
		if (!item_is_in(item, item->channel))
			return item;
	}
	shared_lock(&shared()->pool_lock);
	id = shared()->free_item;
	if (id)
		shared()->free_item = load_relaxed(&shared()->items[id].next);
	else if (shared()->items_touched < MAX_ITEMS - 1)
		id = ++shared()->items_touched;
	shared_unlock(&shared()->pool_lock);
	if (!id)
		return NULL;
	store_relaxed(&endpoint->has_more_items, true);
	shared()->items[id].state = ITEM_UNUSED;
	store_relaxed(&shared()->items[id].next, load_relaxed(&first->next));
	store_release(&first->next, id);
	return &shared()->items[id];
}

/* Copies of a descriptor are separate entries of a set, but share a place on its ready list. */
static bool is_armed_in(struct endpoint *endpoint, uint32_t channel)
{
	for_each_item(item, endpoint) {
		if (item->state == ITEM_ARMED && item_is_in(item, channel))
			return true;
	}
	return false;
}

static void arm_item(struct sock *sock, struct item *item, const struct epoll_event *event)
{
	/* On Linux, an entry that is new or has been spent has no place on the list yet. */
	if (!is_armed_in(sock->endpoint, item->channel))
		ready_list_withdraw(item->channel, sock->id);
	item->data = event->data.u64;
	item->state = ITEM_ARMED;
	item->untried = true;
	item->kernel_events = 0;
	store_relaxed(&item->events, event->events);
	channel_watch(item->channel, sock->id);
	if (endpoint_events(sock->endpoint, event->events))
		channel_mark(item->channel, sock->id);
}

static int add_item(struct sock *sock, uint32_t channel, int fd, const struct epoll_event *event)
{
	struct item *item = spare_item(sock->endpoint);

	if (!item)
		return -ENOSPC;
	item->state = ITEM_UNUSED;
	item->fd = fd;
	item->channel = (uint16_t)channel;
	item->set_generation = load_relaxed(&channel_state(channel)->generation);
	arm_item(sock, item, event);
	return 0;
}

int item_put(struct sock *sock, uint32_t channel, int fd, const struct epoll_event *event)
{
	struct item *item = item_find(sock->endpoint, channel, fd);

	if (!item)
		return add_item(sock, channel, fd, event);
	arm_item(sock, item, event);
	return 0;
}

/* The channel goes on watching until a scan finds it needless, as many are added again at once. */
void item_remove(struct item *item)
{
	item->state = ITEM_UNUSED;
	store_relaxed(&item->events, 0);
}

void items_drop_all(struct endpoint *endpoint)
{
	struct item *first = &endpoint_state(endpoint)->item;
	uint32_t id;

	for_each_item(item, endpoint) {
		if (item->state != ITEM_UNUSED)
			channel_unwatch(item->channel,
					(uint32_t)(endpoint - session.arena->endpoints));
		item_remove(item);
	}
	while ((id = load_relaxed(&first->next))) {
		store_relaxed(&first->next, load_relaxed(&shared()->items[id].next));
		shared_lock(&shared()->pool_lock);
		store_relaxed(&shared()->items[id].next, shared()->free_item);
		shared()->free_item = id;
		shared_unlock(&shared()->pool_lock);
	}
	store_relaxed(&endpoint->has_more_items, false);
}

static int change_items(struct sock *sock, uint32_t channel, int op, int fd,
			const struct epoll_event *event)
{
	struct item *item = item_find(sock->endpoint, channel, fd);

	if (op == EPOLL_CTL_ADD)
		return item ? -EEXIST : add_item(sock, channel, fd, event);
	if (!item)
		return -ENOENT;
	if (op == EPOLL_CTL_DEL)
		item_remove(item);
	else if (load_relaxed(&item->events) & EPOLLEXCLUSIVE)
		return -EINVAL;
	else
		arm_item(sock, item, event);
	return 0;
}

/* Returns the set's channel, 0 if it can have none, or the kernel's error for a bad @set_fd. */
static int promote(struct sock *sock, int set_fd, int fd)
{
	struct epoll_set *set;
	int result = 0;

	process_lock();
	/* A set that we have not seen made. Removing what is not in it shows whether it is one. */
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

static int control_connection(struct sock *sock, uint32_t channel, int op, int fd,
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
	result = change_items(sock, channel, op, fd, event);
	sock_unlock(sock);
	return result == -ENOSPC ? sock_escape(sock, fd, REASON_resources) : result;
}

/* The kernel judges the call, and the item follows. */
static int control_listener(struct sock *sock, uint32_t channel, int set_fd, int op, int fd,
			    const struct epoll_event *event)
{
	struct epoll_event tagged = { op == EPOLL_CTL_DEL ? 0 : event->events,
				      { .u64 = make_tag(sock->id, fd) } };
	struct item *item;
	int result;

	shared_lock(&sock_state(sock)->lock);
	result = (int)sys(SYS_epoll_ctl, set_fd, op, fd, &tagged);
	if (!result && op != EPOLL_CTL_DEL && (result = item_put(sock, channel, fd, event)))
		sys(SYS_epoll_ctl, set_fd, EPOLL_CTL_DEL, fd);
	if (!result && op == EPOLL_CTL_DEL && (item = item_find(sock->endpoint, channel, fd)))
		item_remove(item);
	shared_unlock(&sock_state(sock)->lock);
	note_kernel_activity();
	return result;
}

/* The set can have no second half, or has lost it. */
static int leave_to_kernel(struct sock *sock, int set_fd, int op, int fd)
{
	struct epoll_set *set = as_set(file_peek(set_fd, FILE_EPOLL));
	uint32_t channel = set ? load_acquire(&set->channel) : 0;
	enum reason reason;
	struct item *item;

	if (channel)
		epoll_escape(set_fd, REASON_passed);
	reason = set ? load_relaxed(&set->kernel_reason) : NO_REASON;
	/* A listener has kept its item, for the clients that were left in accel's queue. */
	if (channel && op == EPOLL_CTL_DEL && sock_kind(sock) == FILE_LISTENER) {
		shared_lock(&sock_state(sock)->lock);
		item = item_find(sock->endpoint, channel, fd);
		if (item)
			item_remove(item);
		shared_unlock(&sock_state(sock)->lock);
	}
	return sock_escape(sock, fd, reason == NO_REASON ? REASON_resources : reason);
}

int epoll_control(struct sock *sock, int set_fd, int op, int fd, struct epoll_event *event)
{
	struct epoll_set *set;
	int channel, result;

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
	/* With no reference: if another thread closes the set, this call may count for nothing. */
	set = as_set(file_peek(set_fd, FILE_EPOLL));
	channel = set ? (int)load_acquire(&set->channel) : 0;
	if (unlikely(!channel || load_relaxed(&channel_state((uint32_t)channel)->escaped))) {
		if (sock_has_left(sock))
			return USE_KERNEL;
		channel = promote(sock, set_fd, fd);
		if (channel <= 0)
			return channel ?: leave_to_kernel(sock, set_fd, op, fd);
	}
	if (sock_kind(sock) == FILE_LISTENER)
		return control_listener(sock, (uint32_t)channel, set_fd, op, fd, event);
	return control_connection(sock, (uint32_t)channel, op, fd, event);
}
