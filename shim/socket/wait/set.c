/* The life of an epoll set, and sets that are themselves waited on. */
#include "shim/runtime/memory.h"
#include "shim/socket/readiness.h"
#include "shim/socket/wait/epoll.h"
#include "shim/socket/wait/idle.h"
#include "shim/socket/wait/ready_set.h"

_Atomic uint32_t kernel_activity;

static struct slab slab = { .size = sizeof(struct epoll_set) };
static struct epoll_set *_Atomic by_channel[MAX_CHANNELS] SPARSE;
static _Atomic bool any_members;
static bool any_lacks_doorbell; /* under the process lock */

static void release(struct file *file)
{
	struct epoll_set *set = as_set(file);
	uint32_t channel = load_relaxed(&set->channel);

	process_lock();
	if (channel) {
		by_channel[channel] = NULL;
		channel_destroy(channel);
	}
	set->serial = 0;
	slab_return(&slab, set);
	process_unlock();
}

struct epoll_set *epoll_set_for(int fd)
{
	static uint32_t serials;
	struct epoll_set *set = as_set(file_peek(fd, FILE_EPOLL));

	if (set || fd >= MAX_FDS || in_vfork_child() || !(set = slab_take(&slab)))
		return set;
	memset(&set->channel, 0, sizeof(*set) - offsetof(struct epoll_set, channel));
	set->kernel_reason = REASON_passed;
	set->serial = ++serials ?: ++serials;
	table_add(fd, &set->file, FILE_EPOLL, release);
	return set;
}

static bool fit_doorbell(struct epoll_set *set, uint32_t channel)
{
	struct epoll_event event = { EPOLLIN, { .u64 = make_tag(0, 0) } };
	long result;

	if (load_relaxed(&channel_state(channel)->escaped))
		return true;
	result = sys(SYS_epoll_ctl, file_kernel_fd(&set->file), EPOLL_CTL_ADD,
		     channel_fetch_doorbell(channel), &event);

	return !result || result == -EEXIST;
}

static void remove_doorbell(struct epoll_set *set, int doorbell)
{
	sys(SYS_epoll_ctl, file_kernel_fd(&set->file), EPOLL_CTL_DEL, doorbell);
}

void epoll_follow_doorbells(void)
{
	for_each_fd(fd, file, FILE_OWN) {
		uint32_t channel = channel_of_doorbell(file);
		struct epoll_set *set = by_channel[channel];

		if (set && fd != channel_doorbell(channel) && fit_doorbell(set, channel))
			remove_doorbell(set, fd);
	}
}

static bool has_item_in(struct sock *sock, uint32_t channel)
{
	bool found = false;

	shared_lock(&sock_state(sock)->lock);
	for_each_item(item, sock->endpoint)
		found |= item_is_in(item, channel);
	shared_unlock(&sock_state(sock)->lock);
	return found;
}

static void move_members_to_kernel(uint32_t channel, enum reason reason)
{
	for_each_fd(fd, file, FILE_ACCELERATED) {
		struct sock *sock = as_sock(file);
		const bool is_listener = sock_kind(sock) == FILE_LISTENER;

		if (!has_item_in(sock, channel))
			continue;
		/* The listener stays in this process, so its queue need not empty first. */
		fd_escape(fd, is_listener ? REASON_call : reason);
		if (is_listener) {
			shared_lock(&sock_state(sock)->lock);
			registrations_restore(sock, false);
			shared_unlock(&sock_state(sock)->lock);
		}
	}
}

void epoll_escape(int fd, enum reason reason)
{
	struct epoll_set *set;
	uint32_t channel;

	if (!file_peek(fd, FILE_EPOLL) || fd_is_forgotten(fd))
		return;
	process_lock();
	set = as_set(file_peek(fd, FILE_EPOLL));
	channel = set ? load_relaxed(&set->channel) : 0;
	if (channel && load_relaxed(&set->kernel_reason) == NO_REASON) {
		/* The other processes that share the set see this at their next wait. */
		atomic_store(&channel_state(channel)->escaped, true);
		move_members_to_kernel(channel, reason);
		idle_evict();
		remove_doorbell(set, channel_doorbell(channel));
	}
	/* The parent of a vfork child has yet to move its own entries. */
	if (set && !(channel && in_vfork_child()))
		store_relaxed(&set->kernel_reason, reason);
	process_unlock();
}

void epoll_fit_doorbells(void)
{
	if (!any_lacks_doorbell || in_vfork_child())
		return;
	any_lacks_doorbell = false;
	for_each_fd(fd, file, FILE_EPOLL) {
		uint32_t channel = load_relaxed(&as_set(file)->channel);

		if (channel && !fit_doorbell(as_set(file), channel)) {
			any_lacks_doorbell = true;
		} else if (channel) {
			/* A ring that could not be heard has left the channel as awake. */
			epoll_pass_on(channel);
		}
	}
}

uint32_t epoll_promote(struct epoll_set *set)
{
	uint32_t channel = load_relaxed(&set->channel);

	if (load_relaxed(&set->kernel_reason) != NO_REASON ||
	    (channel && load_relaxed(&channel_state(channel)->escaped)))
		return 0;
	if (channel || !(channel = channel_create()))
		return channel;
	if (!fit_doorbell(set, channel)) {
		/* With no acceld it can wait. Failing would retire a listener for all its holders.
		 */
		if (!session.lost) {
			channel_destroy(channel);
			return 0;
		}
		any_lacks_doorbell = true;
	}
	store_relaxed(&channel_state(channel)->nested, set->nested);
	by_channel[channel] = set;
	/* A thread may be asleep in the kernel's half already. The first item will ring for it. */
	channel_arm(channel, CHANNEL_ON_DOORBELL);
	atomic_store(&set->channel, channel);
	return channel;
}

struct epoll_set *epoll_set_of(const struct item *item)
{
	struct epoll_set *set = by_channel[item->channel % MAX_CHANNELS];

	return set && set->file.fd_count && item_is_in(item, item->channel) ? set : NULL;
}

bool epoll_has_kernel_sleepers(uint32_t channel)
{
	struct epoll_set *set = load_relaxed(&by_channel[channel]);

	return set && atomic_load(&set->kernel_sleepers);
}

bool epoll_nest(int fd)
{
	struct epoll_set *set;
	uint32_t channel = 0;

	process_lock();
	set = as_set(file_peek(fd, FILE_EPOLL));
	if (set) {
		set->nested = true;
		channel = load_relaxed(&set->channel);
	}
	if (channel && !atomic_exchange(&channel_state(channel)->nested, true))
		epoll_pass_on(channel);
	process_unlock();
	return channel;
}

void epoll_note_member(int fd, int member)
{
	struct epoll_set *set;

	store_relaxed(&any_members, true);
	epoll_nest(member);
	process_lock();
	set = as_set(file_peek(fd, FILE_EPOLL));
	if (set)
		set->has_member_sets = true;
	process_unlock();
}

/*
 * A member's doorbell rings for any change of its sockets, of interest or not. A wait in both
 * halves refreshes the members before it asks the kernel, and so reports none without cause.
 */
bool epoll_promote_for_members(int fd)
{
	struct epoll_set *set;
	bool promoted = false;

	if (likely(!load_relaxed(&any_members)) || !session.arena || session.lost)
		return false;
	process_lock();
	set = as_set(file_peek(fd, FILE_EPOLL));
	if (set && set->has_member_sets && !in_vfork_child()) {
		set->has_member_sets = false;
		promoted = epoll_promote(set);
	}
	process_unlock();
	return promoted;
}

static void refresh(uint32_t channel)
{
	struct scan_notes notes;

	channel_drain(channel);
	epoll_scan(channel, NULL, INT_MAX, &notes);
	epoll_pass_on(channel);
}

void epoll_refresh(int fd)
{
	struct epoll_set *set = as_set(file_get(fd, FILE_EPOLL));

	if (!set)
		return;
	if (load_acquire(&set->channel))
		refresh(load_relaxed(&set->channel));
	file_put(&set->file);
}

void epoll_refresh_members(void)
{
	if (likely(!load_relaxed(&any_members)) || !session.arena)
		return;
	process_lock();
	if (load_relaxed(&last_to_act))
		settle_last_action();
	for (uint32_t word = 0; word < MAX_CHANNELS / 64; word++) {
		for_each_bit(bit, load_relaxed(&session.holder->channels[word])) {
			if (load_relaxed(&channel_state(word * 64 + bit)->nested))
				refresh(word * 64 + bit);
		}
	}
	process_unlock();
}
