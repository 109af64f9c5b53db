/* The life of an epoll set, and sets that are themselves waited on. */
#include <sys/mman.h>

#include "shim/runtime/memory.h"
#include "shim/socket/readiness.h"
#include "shim/socket/wait/epoll.h"
#include "shim/socket/wait/idle.h"
#include "shim/socket/wait/ready_set.h"

_Atomic uint32_t kernel_activity;

static struct slab slab = { .size = sizeof(struct epoll_set) };
static struct epoll_set *_Atomic by_ready_set[MAX_READY_SETS] SPARSE;
static _Atomic bool any_members, any_left_behind;
static bool any_lacks_doorbell; /* under the process lock */

static void release(struct file *file)
{
	struct epoll_set *set = as_set(file);
	uint32_t ready_set = load_relaxed(&set->ready_set);

	process_lock();
	if (ready_set) {
		by_ready_set[ready_set] = NULL;
		ready_set_destroy(ready_set);
	}
	if (set->holders) {
		holders_leave(set->holders);
		sys(SYS_munmap, set->holders, sizeof(*set->holders));
	}
	poll_list_close(&set->poll_list);
	set->serial = 0;
	slab_return(&slab, set);
	process_unlock();
}

struct epoll_set *epoll_set_for(int fd)
{
	static uint32_t serials;
	struct epoll_set *set = as_set(file_peek(fd, FILE_EPOLL));

	assert_holds(RANK_PROCESS);
	if (set || fd >= MAX_FDS || in_vfork_child() || !(set = slab_take(&slab)))
		return set;
	memset(&set->ready_set, 0, sizeof(*set) - offsetof(struct epoll_set, ready_set));
	set->kernel_reason = REASON_passed;
	set->serial = ++serials ?: ++serials;
	poll_list_open(&set->poll_list, set->serial);
	table_add(fd, &set->file, FILE_EPOLL, release);
	return set;
}

static bool fit_doorbell(struct epoll_set *set, uint32_t ready_set)
{
	struct epoll_event event = { EPOLLIN, { .u64 = make_tag(0, 0) } };
	long result;

	if (load_relaxed(&ready_set_state(ready_set)->escaped))
		return true;
	result = sys(SYS_epoll_ctl, file_kernel_fd(&set->file), EPOLL_CTL_ADD,
		     ready_set_fetch_doorbell(ready_set), &event);

	return !result || result == -EEXIST;
}

static void remove_doorbell(struct epoll_set *set, int doorbell)
{
	sys(SYS_epoll_ctl, file_kernel_fd(&set->file), EPOLL_CTL_DEL, doorbell);
}

void epoll_follow_doorbells(void)
{
	for_each_fd(fd, file, FILE_OWN) {
		uint32_t ready_set = ready_set_of_doorbell(file);
		struct epoll_set *set = by_ready_set[ready_set];

		if (set && fd != ready_set_doorbell(ready_set) && fit_doorbell(set, ready_set))
			remove_doorbell(set, fd);
	}
}

static bool has_epitem_in(struct sock *sock, uint32_t ready_set)
{
	bool found = false;

	shared_lock(&sock_state(sock)->lock, RANK_SOCKET);
	for_each_epitem(epitem, sock->endpoint)
		found |= epitem_is_in(epitem, ready_set);
	shared_unlock(&sock_state(sock)->lock);
	return found;
}

static void move_members_to_kernel(uint32_t ready_set, enum reason reason)
{
	for_each_fd(fd, file, FILE_ACCELERATED) {
		struct sock *sock = as_sock(file);
		const bool is_listener = sock_kind(sock) == FILE_LISTENER;

		if (!has_epitem_in(sock, ready_set))
			continue;
		/*
		 * Not @reason: the listener stays in this process, so there is no need to wait for
		 * its queue to empty.
		 */
		fd_escape(fd, is_listener ? REASON_call : reason);
		if (is_listener) {
			shared_lock(&sock_state(sock)->lock, RANK_SOCKET);
			registrations_restore(sock, false);
			shared_unlock(&sock_state(sock)->lock);
		}
	}
}

/*
 * The process is about to use a set that was left behind, and sees only its kernel half. So the
 * listeners in it retire. That waits until now, since most children only close such a set, or exec.
 */
static void reclaim(struct epoll_set *set)
{
	if (!set || !set->is_left_behind || in_vfork_child())
		return;
	set->is_left_behind = false;
	for_each_fd(fd, file, FILE_SOCKET)
		registrations_reclaim(as_sock(file), set);
}

void epoll_escape(int fd, enum reason reason)
{
	struct epoll_set *set;
	uint32_t ready_set;

	if (!file_peek(fd, FILE_EPOLL) || fd_is_forgotten(fd))
		return;
	process_lock();
	set = as_set(file_peek(fd, FILE_EPOLL));
	reclaim(set);
	ready_set = set ? load_relaxed(&set->ready_set) : 0;
	if (set)
		poll_list_escape(&set->poll_list, reason);
	if (set && set->holders)
		holders_add(set->holders);
	if (ready_set && load_relaxed(&set->kernel_reason) == NO_REASON) {
		/* The other processes that share the set see this at their next wait. */
		atomic_store(&ready_set_state(ready_set)->escaped, true);
		move_members_to_kernel(ready_set, reason);
		idle_evict();
		remove_doorbell(set, ready_set_doorbell(ready_set));
	}
	/* The parent of a vfork child has yet to move its own entries. */
	if (set && !(ready_set && in_vfork_child()))
		store_relaxed(&set->kernel_reason, reason);
	process_unlock();
}

void epoll_fit_doorbells(void)
{
	assert_holds(RANK_PROCESS);
	if (!any_lacks_doorbell || in_vfork_child())
		return;
	any_lacks_doorbell = false;
	for_each_fd(fd, file, FILE_EPOLL) {
		uint32_t ready_set = load_relaxed(&as_set(file)->ready_set);

		if (ready_set && !fit_doorbell(as_set(file), ready_set)) {
			any_lacks_doorbell = true;
		} else if (ready_set) {
			/* A ring with no doorbell has left the ready set disarmed. */
			epoll_pass_on(ready_set);
		}
	}
}

void epoll_quiet_doorbell(struct epoll_set *set)
{
	struct epoll_event event = { EPOLLIN | EPOLLET, { .u64 = make_tag(0, 0) } };
	uint32_t ready_set = load_relaxed(&set->ready_set);

	if (ready_set)
		sys(SYS_epoll_ctl, load_relaxed(&set->file.fd), EPOLL_CTL_MOD,
		    ready_set_doorbell(ready_set), &event);
}

void epoll_mark_shared_sets(void)
{
	assert_holds(RANK_PROCESS);
	for_each_fd(fd, file, FILE_EPOLL) {
		uint32_t ready_set = load_relaxed(&as_set(file)->ready_set);

		if (!ready_set || !ready_set_is_shared(ready_set))
			continue;
		/* The other holder may have just ended, as the parent of a daemon does. */
		session_reap();
		as_set(file)->is_left_behind = ready_set_is_shared(ready_set);
	}
}

void epoll_demote_all(void)
{
	assert_holds(RANK_PROCESS);
	for_each_fd(fd, file, FILE_EPOLL) {
		struct epoll_set *set = as_set(file);
		uint32_t ready_set = load_relaxed(&set->ready_set);

		if (!ready_set)
			continue;
		if (set->is_left_behind) {
			epoll_quiet_doorbell(set);
			store_relaxed(&set->kernel_reason, REASON_confined);
			store_relaxed(&any_left_behind, true);
		} else {
			remove_doorbell(set, ready_set_doorbell(ready_set));
			set->has_member_sets = load_relaxed(&any_members);
		}
		if (load_relaxed(&ready_set_state(ready_set)->escaped))
			store_relaxed(&set->kernel_reason, REASON_passed);
		by_ready_set[ready_set] = NULL;
		store_relaxed(&set->ready_set, 0);
	}
}

/* Wakes a thread that sleeps on the kernel's half of a set with no doorbell, so that it polls. */
static void wake_kernel_sleeper(struct epoll_set *set)
{
	/* The fast path's doorbell is always writable. The wait drops events with this tag. */
	struct epoll_event event = { EPOLLOUT | EPOLLONESHOT, { .u64 = make_tag(0, 0) } };

	if (atomic_load(&set->kernel_sleepers))
		sys(SYS_epoll_ctl, file_kernel_fd(&set->file), EPOLL_CTL_ADD,
		    own_fd(&session.fast_doorbell), &event);
}

/* If one process gave such a set a ready set later, the other would not know. */
void epoll_before_fork(void)
{
	assert_holds(RANK_PROCESS);
	for_each_fd(fd, file, FILE_EPOLL) {
		struct epoll_set *set = as_set(file);
		long memory;

		if (load_relaxed(&set->ready_set) || load_relaxed(&set->kernel_reason) != NO_REASON)
			continue;
		store_relaxed(&set->kernel_reason, REASON_fork);
		if (set->holders)
			continue;
		memory = sys(SYS_mmap, NULL, sizeof(*set->holders), PROT_READ | PROT_WRITE,
			     MAP_SHARED | MAP_ANONYMOUS, -1, 0);
		/* NOLINTNEXTLINE(performance-no-int-to-ptr) */
		set->holders = memory >= 0 ? (struct holders *)memory : NULL;
		if (set->holders)
			holders_join(set->holders);
	}
}

bool epoll_may_promote(struct epoll_set *set)
{
	uint32_t ready_set = load_relaxed(&set->ready_set);

	assert_holds(RANK_PROCESS);
	if (load_relaxed(&set->kernel_reason) == REASON_fork && set->holders &&
	    holders_is_alone(set->holders))
		store_relaxed(&set->kernel_reason, NO_REASON);
	return load_relaxed(&set->kernel_reason) == NO_REASON &&
	       !(ready_set && load_relaxed(&ready_set_state(ready_set)->escaped));
}

uint32_t epoll_promote(struct epoll_set *set)
{
	uint32_t ready_set = load_relaxed(&set->ready_set);

	reclaim(set);
	if (!epoll_may_promote(set))
		return 0;
	if (ready_set || !session_has_device() || !(ready_set = ready_set_create()))
		return ready_set;
	if (!fit_doorbell(set, ready_set)) {
		/*
		 * With no acceld, add the doorbell later. Failing would retire a listener for all
		 * its holders. A nested set must be able to wake its outer one, unless acceld is
		 * gone and so makes no events.
		 */
		if (!session.lost && (!session.is_behind || set->nested)) {
			ready_set_destroy(ready_set);
			return 0;
		}
		any_lacks_doorbell = true;
	}
	store_relaxed(&ready_set_state(ready_set)->nested, set->nested);
	by_ready_set[ready_set] = set;
	/*
	 * A thread may be asleep on the kernel's half already, so the first event must ring the
	 * doorbell.
	 */
	ready_set_arm(ready_set, READY_SET_ON_DOORBELL);
	atomic_store(&set->ready_set, ready_set);
	if (!session.lost && ready_set_doorbell(ready_set) < 0)
		wake_kernel_sleeper(set);
	return ready_set;
}

struct epoll_set *epoll_set_of(const struct epitem *epitem)
{
	struct epoll_set *set = by_ready_set[epitem->ready_set % MAX_READY_SETS];

	assert_holds(RANK_PROCESS);
	return set && set->file.fd_count && epitem_is_in(epitem, epitem->ready_set) ? set : NULL;
}

bool epoll_has_kernel_sleepers(uint32_t ready_set)
{
	struct epoll_set *set = load_relaxed(&by_ready_set[ready_set]);

	return set && atomic_load(&set->kernel_sleepers);
}

bool epoll_nest(int fd)
{
	struct epoll_set *set;
	uint32_t ready_set = 0;

	process_lock();
	set = as_set(file_peek(fd, FILE_EPOLL));
	if (set && !set->nested)
		poll_list_escape(&set->poll_list, REASON_call);
	reclaim(set);
	if (set) {
		set->nested = true;
		ready_set = load_relaxed(&set->ready_set);
	}
	if (ready_set && !atomic_exchange(&ready_set_state(ready_set)->nested, true))
		epoll_pass_on(ready_set);
	process_unlock();
	return ready_set;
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
 * A member set's doorbell rings for any change of its sockets, of interest or not, so the kernel
 * alone would report members that have no event. A wait in both halves refreshes the members before
 * it asks the kernel.
 */
bool epoll_promote_for_members(int fd)
{
	struct epoll_set *set;
	bool promoted = false;

	if (unlikely(load_relaxed(&any_left_behind))) {
		process_lock();
		reclaim(as_set(file_peek(fd, FILE_EPOLL)));
		process_unlock();
	}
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

static void refresh(uint32_t ready_set)
{
	struct scan_notes notes;

	ready_set_drain(ready_set);
	epoll_scan(ready_set, NULL, INT_MAX, &notes);
	epoll_pass_on(ready_set);
}

void epoll_refresh(int fd)
{
	struct epoll_set *set = as_set(file_get(fd, FILE_EPOLL));

	if (!set)
		return;
	if (load_acquire(&set->ready_set))
		refresh(load_relaxed(&set->ready_set));
	file_put(&set->file);
}

void epoll_refresh_members(void)
{
	if (likely(!load_relaxed(&any_members)) || !session.arena)
		return;
	process_lock();
	for (uint32_t word = 0; word < MAX_READY_SETS / 64; word++) {
		for_each_bit(bit, load_relaxed(&session.holder->ready_sets[word])) {
			if (load_relaxed(&ready_set_state(word * 64 + bit)->nested))
				refresh(word * 64 + bit);
		}
	}
	process_unlock();
}
