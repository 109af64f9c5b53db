/*
 * The checks run in signal handlers, in vfork children and on the shim's helper threads, so they
 * make only raw system calls. A handler may interrupt any function here. It releases the locks that
 * it takes, and so leaves the record as it found it.
 */
#include "common/base/lock_order.h"

#include <signal.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/base/message.h"

_Thread_local struct held_locks held_locks;

static const char *const rank_names[] = {
#define X(name) "RANK_" #name,
	LOCK_RANKS(X)
#undef X
};

static void print(const char *text)
{
	sys(SYS_write, STDERR_FILENO, text, strlen(text));
}

/* Ends the process with SIGABRT, past any handler and signal mask. */
COLD _Noreturn static void fail(const char *function, const char *problem, const char *subject)
{
	static const uint64_t default_action[4], abort_signal = UINT64_C(1) << (SIGABRT - 1);

	print("accel: lock check failed: ");
	print(function);
	print(problem);
	print(subject);
	print("; held:");
	for_each_bit(index, held_locks.used) {
		print(" ");
		print(rank_names[held_locks.entries[index].rank]);
	}
	print(held_locks.used ? "\n" : " none\n");
	sys(SYS_rt_sigaction, SIGABRT, default_action, NULL, sizeof(abort_signal));
	sys(SYS_rt_sigprocmask, SIG_UNBLOCK, &abort_signal, NULL, sizeof(abort_signal));
	sys(SYS_tgkill, sys(SYS_getpid), sys(SYS_gettid), SIGABRT);
	/* A seccomp filter forbids those calls. */
	__builtin_trap();
}

/* Returns a bit for each rank of which this thread holds a lock. */
static uint64_t held_ranks(void)
{
	uint64_t ranks = 0;

	for_each_bit(index, held_locks.used) {
		if (held_locks.entries[index].lock)
			ranks |= bit_of(held_locks.entries[index].rank);
	}
	return ranks;
}

static struct held_lock *find(const void *lock)
{
	for_each_bit(index, held_locks.used) {
		if (held_locks.entries[index].lock == lock)
			return &held_locks.entries[index];
	}
	return NULL;
}

void lock_order_check(enum lock_rank rank, const char *function)
{
	uint64_t ranks = held_ranks();

	if (rank == RANK_PROCESS && ranks & bit_of(RANK_PROCESS))
		return;
	if (rank == RANK_WORKER && ranks & bit_of(RANK_WORKERS_PAUSE))
		ranks &= ~bit_of(RANK_WORKER);
	if (ranks >> rank)
		fail(function, "() is out of order in waiting for ", rank_names[rank]);
}

void lock_order_add(const void *lock, enum lock_rank rank)
{
	int index;

	if (held_locks.used == UINT32_MAX)
		fail(__func__, "() has no room for ", rank_names[rank]);
	index = __builtin_ctz(~held_locks.used);
	held_locks.used |= 1u << index;
	atomic_signal_fence(memory_order_seq_cst);
	held_locks.entries[index].rank = rank;
	atomic_signal_fence(memory_order_seq_cst);
	held_locks.entries[index].lock = lock;
}

void lock_order_remove(const void *lock)
{
	struct held_lock *entry = find(lock);

	if (!entry)
		fail(__func__, "() sees the release of ", "a lock that is not held");
	entry->lock = NULL;
	atomic_signal_fence(memory_order_seq_cst);
	held_locks.used &= ~(1u << (entry - held_locks.entries));
}

void lock_order_require(const void *lock, const char *function)
{
	if (!find(lock))
		fail(function, "() needs ", "a lock that is not held");
}

void lock_order_require_rank(enum lock_rank rank, bool held, const char *function)
{
	if (!!(held_ranks() & bit_of(rank)) != held)
		fail(function, held ? "() needs " : "() must not hold ", rank_names[rank]);
}
