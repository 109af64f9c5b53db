#include "shim/socket/wait/ready_set.h"

#include <limits.h>
#include <linux/futex.h>
#include <sys/mman.h>

#include "shim/socket/wait/idle.h"
#include "shim/socket/wait/ready_list.h"

#define WORDS (MAX_READY_SETS / 64)

static struct own_fd doorbells[MAX_READY_SETS] SPARSE;
/* The ready sets that have been given back, for the next borrower. */
static _Atomic uint64_t unused[WORDS];
static _Atomic bool used_lately[MAX_READY_SETS] SPARSE; /* since the last trim */
/*
 * Doorbells have been closed here, and the daemons still have their copies. Under the process lock.
 */
static bool doorbells_closed;

static bool ready_set_reach(uint32_t ready_set)
{
	return arena_reach(ready_set_at(ready_set), sizeof(struct ready_set));
}

uint32_t ready_set_create(void)
{
	/*
	 * With no acceld this process may count as holder slot 0, which never releases what it
	 * holds (UNKNOWN_TOKEN). So it may use only a quarter of the ready sets.
	 */
	uint32_t words = session.lost ? WORDS / 4 : WORDS, ready_set = 0, slots;

	assert_holds(RANK_PROCESS);
	if (session.lost && session.shut_out)
		return 0;
	shared_lock(&shared()->pool_lock, RANK_EPOLL_ALLOCATOR);
	slots = arena_reach_holders();
	for (uint32_t word = 0; slots && word < words && !ready_set; word++) {
		uint64_t taken = arena_held_word_below(session.arena, slots,
						       offsetof(struct holder, ready_sets[word]));

		taken |= !word;
		if (~taken)
			ready_set = word * 64 + (uint32_t)__builtin_ctzll(~taken);
	}
	if (!ready_set_reach(ready_set) ||
	    !arena_reach(ready_list_of(ready_set), sizeof(struct ready_list)))
		ready_set = 0;
	if (ready_set) {
		struct shared_ready_set *state = ready_set_state(ready_set);

		atomic_fetch_or(&session.holder->ready_sets[ready_set / 64], bit_of(ready_set));
		if (session.token == UNKNOWN_TOKEN)
			atomic_fetch_or(&session.arena->holders[0].ready_sets[ready_set / 64],
					bit_of(ready_set));
		atomic_fetch_add(&state->generation, 1);
		store_relaxed(&state->sleepers, 0);
		store_relaxed(&state->nested, false);
		store_relaxed(&state->escaped, false);
		store_relaxed(&ready_set_at(ready_set)->sleep, READY_SET_AWAKE);
	}
	shared_unlock(&shared()->pool_lock);
	return ready_set;
}

void ready_set_destroy(uint32_t ready_set)
{
	assert_holds(RANK_PROCESS);
	doorbells_closed |= ready_set >= KEPT_READY_SETS && ready_set_doorbell(ready_set) >= 0;
	own_close(&doorbells[ready_set]);
	atomic_fetch_and(&session.holder->ready_sets[ready_set / 64], ~bit_of(ready_set));
}

static bool take_unused(uint32_t ready_set)
{
	return atomic_fetch_and(&unused[ready_set / 64], ~bit_of(ready_set)) & bit_of(ready_set);
}

uint32_t ready_set_borrow(void)
{
	uint32_t ready_set;

	for (uint32_t word = 0; word < WORDS; word++) {
		for_each_bit(bit, load_relaxed(&unused[word])) {
			if (take_unused(word * 64 + (uint32_t)bit))
				return word * 64 + (uint32_t)bit;
		}
	}
	process_lock();
	ready_set = session.lost ? 0 : ready_set_create();
	process_unlock();
	return ready_set;
}

void ready_set_give_back(uint32_t ready_set)
{
	store_relaxed(&ready_set_at(ready_set)->sleep, READY_SET_AWAKE);
	store_relaxed(&used_lately[ready_set], true);
	atomic_fetch_or(&unused[ready_set / 64], bit_of(ready_set));
}

void ready_sets_trim(void)
{
	assert_holds(RANK_PROCESS);
	for (uint32_t word = KEPT_READY_SETS / 64; word < WORDS; word++) {
		for_each_bit(bit, load_relaxed(&unused[word])) {
			uint32_t ready_set = word * 64 + (uint32_t)bit;

			if (atomic_exchange(&used_lately[ready_set], false) ||
			    !take_unused(ready_set))
				continue;
			sys(SYS_madvise, ready_set_at(ready_set), sizeof(struct ready_set),
			    MADV_REMOVE);
			ready_set_destroy(ready_set);
		}
	}
	doorbells_closed = doorbells_closed && !session_reap();
}

bool ready_set_is_shared(uint32_t ready_set)
{
	uint32_t slots = arena_reach_holders();

	for (uint32_t slot = 0; slot < slots; slot++) {
		struct holder *holder = &session.arena->holders[slot];

		if (holder != session.holder &&
		    load_relaxed(&holder->ready_sets[ready_set / 64]) & bit_of(ready_set))
			return true;
	}
	return !slots;
}

int ready_set_doorbell(uint32_t ready_set)
{
	return own_fd(&doorbells[ready_set]);
}

uint32_t ready_set_of_doorbell(struct file *file)
{
	size_t index = ((uintptr_t)file - (uintptr_t)doorbells) / sizeof(doorbells[0]);

	return index < MAX_READY_SETS ? (uint32_t)index : 0;
}

int ready_set_fetch_doorbell(uint32_t ready_set)
{
	struct control_message request = { .op = CONTROL_DOORBELL, .id = ready_set };
	struct fd_list received = { 0 };

	if (likely(ready_set_doorbell(ready_set) >= 0))
		return ready_set_doorbell(ready_set);
	process_lock();
	if (!session.lost && !in_vfork_child() && own_has_room()) {
		doorbells[ready_set].movable = true;
		own_spend_reserve();
		if (session_request(&request, -1, &received) >= 0 && received.count)
			own_adopt(&doorbells[ready_set], received.fds[0]);
		session_keep_reserve();
	}
	process_unlock();
	return ready_set_doorbell(ready_set);
}

void ready_set_drain(uint32_t ready_set)
{
	char rings[256];

	own_transfer(SYS_read, &doorbells[ready_set], rings, sizeof(rings));
	idle_keep_monitor();
}

void ready_set_wake(uint32_t ready_set, enum ready_set_sleep how)
{
	if (how != READY_SET_ON_DOORBELL)
		sys(SYS_futex, sleepers_futex(session.arena, ready_set, how), FUTEX_WAKE, INT_MAX);
	else if (own_transfer(SYS_write, &doorbells[ready_set], "", 1) == -EBADF)
		session_tell(CONTROL_RING, ready_set, 0);
}

static void wake(void *context UNUSED, uint32_t ready_set, enum ready_set_sleep how)
{
	ready_set_wake(ready_set, how);
}

void ready_set_ring(uint32_t ready_set)
{
	uint32_t how = atomic_exchange(&ready_set_at(ready_set)->sleep, READY_SET_AWAKE);

	if (how)
		ready_set_wake(ready_set, how);
}

void ready_set_watch(uint32_t ready_set, uint32_t endpoint)
{
	_Atomic uint64_t *word = watcher_word(session.arena, endpoint, ready_set / 64);

	if (load_relaxed(word) & bit_of(ready_set))
		return;
	if (ready_set >= 64)
		atomic_fetch_or(&session.arena->endpoints[endpoint].watcher_words,
				bit_of(ready_set / 64));
	atomic_fetch_or(word, bit_of(ready_set));
	/* Pairs with the fence in endpoint_notify(). */
	full_fence();
}

void ready_set_unwatch(uint32_t ready_set, uint32_t endpoint)
{
	atomic_fetch_and(watcher_word(session.arena, endpoint, ready_set / 64), ~bit_of(ready_set));
}

void ready_set_add_change(uint32_t ready_set, uint32_t endpoint)
{
	ready_set_notify(session.arena, ready_set, endpoint, wake, NULL);
}

void ready_sets_notify(uint32_t endpoint)
{
	/*
	 * The fence is as in endpoint_notify(). A watcher may be another process's ready set, and
	 * if we cannot map that, acceld notifies it.
	 */
	full_fence();
	if (endpoint_disarm(&session.arena->endpoints[endpoint]))
		ready_set_wake(endpoint, READY_SET_ON_ENDPOINT);
	for_each_watcher(ready_set, session.arena, endpoint) {
		if (ready_set_reach(ready_set))
			ready_set_add_change(ready_set, endpoint);
		else
			session_tell(CONTROL_REVIEW, endpoint, 0);
	}
}

bool ready_sets_show_doorbells(uint32_t *next)
{
	for (; *next < MAX_READY_SETS; ++*next) {
		struct control_message request = { .op = CONTROL_DOORBELL, .id = *next };

		if (!(load_relaxed(&session.holder->ready_sets[*next / 64]) & bit_of(*next)) ||
		    ready_set_doorbell(*next) < 0)
			continue;
		session_request(&request, ready_set_doorbell(*next), NULL);
		if (ready_list_is_pending(*next))
			ready_set_wake(*next, READY_SET_ON_DOORBELL);
		if (request.result == -ETIMEDOUT)
			return false;
	}
	return true;
}

void ready_sets_inherit(void)
{
	for (uint32_t ready_set = 0; ready_set < MAX_READY_SETS; ready_set++) {
		if (!(load_relaxed(&session.holder->ready_sets[ready_set / 64]) &
		      bit_of(ready_set)))
			own_close(&doorbells[ready_set]);
	}
	for (uint32_t word = 0; word < WORDS; word++)
		store_relaxed(&unused[word], 0);
	idle_after_fork_in_child();
}
