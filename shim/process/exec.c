/*
 * The process starts a new program: by exec, by posix_spawn(), or by vfork() and then exec. That
 * program inherits descriptors, CPU affinity and resource limits, but none of the shim's state.
 */
#include <fcntl.h>

#include "shim/daemon/pin.h"
#include "shim/files/limit.h"
#include "shim/persist/persist.h"
#include "shim/process/internal.h"
#include "shim/socket/direct/tracked.h"
#include "shim/socket/sock.h"

static void prepare_inheritance(void)
{
	/* Pinning: the new program must get the affinity that this one was started with. */
	pin_lift();
	/* Write log: it must find all writes in the files, and may write to those it inherits. */
	persist_before_spawn();
	/* Sockets: it can use only the kernel's, so hand back all that are not close-on-exec. */
	for_each_fd(fd, file, FILE_SOCKET | FILE_TRACKED | FILE_EPOLL) {
		if (!sys(SYS_fcntl, fd, F_GETFD))
			fd_escape(fd, REASON_exec);
	}
}

struct paused process_before_spawn(void)
{
	prepare_inheritance();
	return (struct paused){ .limit_pinned = limit_pin() };
}

struct paused process_before_exec(void)
{
	/* Write log: exec ends the thread that writes it back, so empty it and give it up. */
	struct paused paused = { .log_withdrawn = persist_withdraw() };

	prepare_inheritance();
	/* Direct connections: exec unmaps the rings of those that it closes. */
	tracked_before_end(false);
	/* Sockets: relatives may take over the connections that exec closes here. */
	paused.holds_nothing = !in_vfork_child();
	if (paused.holds_nothing)
		for_each_holders(holders_leave);
	/* In a vfork child, this lets the parent's other threads go on. */
	process_lock_unreserve();
	/* If exec closed the write log's descriptors, the program would lose its record locks. */
	paused.locks_bequeathed = paused.log_withdrawn;
	if (paused.locks_bequeathed)
		persist_bequeath_locks(true);
	paused.limit_pinned = limit_pin();
	return paused;
}

/*
 * A vfork child has a copy of our descriptors but shares our table of them. If another thread
 * finished a hand-back meanwhile, the child would keep the placeholder socket with no entry to say
 * so, and pass that dead socket to its program. So the process lock is reserved from vfork() until
 * the child's first exec, or its end. That also keeps the child from inheriting a raised descriptor
 * limit (files/limit.h).
 */

/* The child runs with the parent's thread-local storage, so the two share this. */
static _Thread_local struct {
	uint64_t signal_mask;
	struct thread thread;
} at_vfork;

bool process_before_vfork(void)
{
	const uint64_t all = UINT64_MAX;

	if (load_relaxed(&shim_is_disabled) || in_vfork_child())
		return false;
	/*
	 * A signal handler that called vfork() would overwrite what is saved here. The child's
	 * signals are its own, so they must be blocked, and cannot be deferred in the usual way.
	 */
	sys(SYS_rt_sigprocmask, SIG_SETMASK, &all, &at_vfork.signal_mask, SIGNAL_BYTES);
	process_lock_reserve();
	at_vfork.thread = self;
	return true;
}

void process_after_vfork(pid_t child)
{
	if (child) {
		if (self.depth != at_vfork.thread.depth)
			clean_up_after_killed_child(&at_vfork.thread);
		process_lock_unreserve();
	}
	sys(SYS_rt_sigprocmask, SIG_SETMASK, &at_vfork.signal_mask, NULL, SIGNAL_BYTES);
}

void cut_off_vfork_child(void)
{
	prepare_inheritance();
	self.cut_off = (pid_t)sys(SYS_getpid);
}
