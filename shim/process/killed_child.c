/*
 * A vfork child runs in its parent's memory, as the thread that called vfork(). If it is killed
 * inside a hook, that thread must release what the child had taken.
 */
#include <sys/single_threaded.h>

#include "shim/files/limit.h"
#include "shim/process/process.h"
#include "shim/socket/sock.h"

/* No thread that lives holds a socket's lock for this long, bar one that has the process lock. */
#define LONGEST_HOLD SECOND

/* The lock names only the process that holds it, so it may be another thread's. */
static void release_socket_lock(struct shared_lock *lock)
{
	const struct timespec nap = to_timespec(MILLISECOND);
	const uint64_t deadline = __libc_single_threaded ? 0 : clock_now() + LONGEST_HOLD;

	while ((atomic_load(&lock->word) & ~LOCK_CONTENDED) == session.signature) {
		if (clock_now() >= deadline) {
			shared_unlock(lock);
			return;
		}
		sys(SYS_nanosleep, &nap, NULL);
	}
}

void process_after_killed_child(const struct thread *before)
{
	struct file *held = self.held != before->held ? self.held : NULL;

	self = *before;
	process_lock_inherit();
	limit_after_killed_child();
	if (held && load_acquire(&held->kind) & FILE_ACCELERATED)
		release_socket_lock(&sock_state(as_sock(held))->lock);
	session_discard_replies();
	process_unlock();
	if (held) {
		call_enter();
		file_put(held);
		call_leave();
	}
}
