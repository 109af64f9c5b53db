/* The life of an epoll set, and sets that are themselves waited on. */
#include "shim/runtime/memory.h"
#include "shim/socket/readiness.h"
#include "shim/wait/channel.h"
#include "shim/wait/epoll.h"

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
	set->serial = ++serials ?: ++serials;
	table_add(fd, &set->file, FILE_EPOLL, release);
	return set;
}

static bool fit_doorbell(struct epoll_set *set, uint32_t channel)
{
	struct epoll_event event = { EPOLLIN, { .u64 = make_tag(0, 0) } };
	long result = sys(SYS_epoll_ctl, load_relaxed(&set->file.fd), EPOLL_CTL_ADD,
			  channel_doorbell(channel), &event);

	return !result || result == -EEXIST;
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

void epoll_note_member(int fd)
{
	store_relaxed(&any_members, true);
	epoll_nest(fd);
}

static void refresh(uint32_t channel)
{
	bool followed;

	channel_drain(channel);
	epoll_scan(channel, NULL, INT_MAX, &followed);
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
