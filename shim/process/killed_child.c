/*
 * A vfork child runs in its parent's memory, as the thread that called vfork(). If it is killed
 * inside a hook, that thread must release what the child had taken.
 */
#include <sys/single_threaded.h>

#include "shim/files/limit.h"
#include "shim/process/internal.h"
#include "shim/socket/sock.h"

/* A live thread holds a socket's lock for this long only if it also has the process lock. */
#define LONGEST_HOLD SECOND

/*
 * Releases @lock if the dead child holds it. The lock names only the holder's process, so the
 * holder may instead be another of our threads. Waiting tells the two apart. The caller has the
 * process lock.
 */
static void release_socket_lock(struct shared_lock *lock)
{
	const struct timespec nap = to_timespec(MILLISECOND);
	const uint64_t deadline = __libc_single_threaded ? 0 : clock_now() + LONGEST_HOLD;

	while ((atomic_load(&lock->word) & ~LOCK_CONTENDED) == session.signature) {
		if (clock_now() >= deadline) {
			note_locked(lock, RANK_SOCKET);
			shared_unlock(lock);
			return;
		}
		sys(SYS_nanosleep, &nap, NULL);
	}
}

void clean_up_after_killed_child(const struct thread *before)
{
	struct file *held = self.held != before->held ? self.held : NULL;

	self = *before;
	process_lock_inherit();
	limit_after_killed_child();
	if (held && load_acquire(&held->kind) & FILE_ACCELERATED)
		release_socket_lock(&sock_state(as_sock(held))->lock);
	/* This withdraws any request that the child has left, and drops its reply. */
	session_sync();
	process_unlock();
	if (held) {
		call_enter();
		file_put(held);
		call_leave();
	}
}
