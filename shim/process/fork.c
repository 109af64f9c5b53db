/*
 * A child shares the arena, and holds every socket and epoll set that it has a descriptor for. The
 * parent marks them as the child's beforehand, so that it may close its own at once.
 */
#include <sys/single_threaded.h>

#include "shim/daemon/pin.h"
#include "shim/elide/elide.h"
#include "shim/files/limit.h"
#include "shim/persist/persist.h"
#include "shim/process/descriptors.h"
#include "shim/process/process.h"
#include "shim/runtime/report.h"
#include "shim/socket/wait/epoll.h"
#include "shim/socket/wait/ready_set.h"

/* glibc's recursive lock on its list of streams. */
void _IO_list_lock(void);
void _IO_list_unlock(void);
void _IO_list_resetlock(void);

/* Under the process lock, which is held across the fork. */
static int childs_control;
static uint32_t childs_token;

static struct holder *childs_holder(void)
{
	return &session.arena->holders[childs_token % MAX_PROCESSES];
}

static void hold_all(struct holder *child)
{
	for_each_fd(fd, file, FILE_ACCELERATED)
		atomic_fetch_or(&child->endpoints[as_sock(file)->id / 64],
				bit_of(as_sock(file)->id));

	/* Either process may later add a socket to a set that both wait on. */
	for_each_fd(fd, file, FILE_EPOLL) {
		uint32_t ready_set =
			load_relaxed(&as_set(file)->ready_set) ?: epoll_promote(as_set(file));

		if (ready_set)
			atomic_fetch_or(&child->ready_sets[ready_set / 64], bit_of(ready_set));
	}
}

static void share_sockets(void)
{
	struct control_message request = { .op = CONTROL_FORK };
	struct fd_list received = { 0 };
	int token;

	childs_control = -1;
	childs_token = 0;
	if (load_relaxed(&shim_is_disabled))
		return;
	/* If one process opened it through accel, the other would not know. */
	for_each_fd(fd, file, FILE_FRESH)
		fd_escape(fd, REASON_fork);
	/* The two must then have one arena. */
	for_each_fd(fd, file, session.arena ? 0 : FILE_EPOLL)
		session_attach();
	if (!session.arena)
		return;
	session_attach();
	token = session_request(&request, -1, &received);
	if (token > 0 && !arena_reach_holder((uint32_t)token))
		fd_list_close(&received);
	if (token > 0 && received.count) {
		childs_control = received.fds[0];
		childs_token = (uint32_t)token;
		hold_all(childs_holder());
		/* A departing acceld may have missed that. So the child gets our sockets, not its
		 * mail. */
		if (session_is_stale())
			session_sync();
	} else if (session.lost) {
		childs_token = UNKNOWN_TOKEN;
		atomic_store(&session.arena->tokens[0], UNKNOWN_TOKEN);
		hold_all(childs_holder());
	} else {
		for_each_fd(fd, file, FILE_ACCELERATED)
			fd_escape(fd, REASON_resources);
	}
}

void process_before_fork(void)
{
	process_lock();
	persist_show_all();
	share_sockets();
	/* If one process gave a shared set its second half later, the other would not know. */
	for_each_fd(fd, file, FILE_EPOLL) {
		if (!load_relaxed(&as_set(file)->ready_set))
			store_relaxed(&as_set(file)->kernel_reason, REASON_fork);
	}
	/* A child that acceld does not know can hold no chunk. */
	if (childs_control < 0 && session.arena && !session.lost)
		elide_return_chunks();
	elide_before_fork();
	/* Only now, when no thread can borrow another. */
	for (size_t word = 0; childs_control >= 0 && word < ARRAY_SIZE(session.holder->chunks);
	     word++) {
		uint64_t chunks = atomic_load(&session.holder->chunks[word]);

		if (chunks)
			atomic_store(&childs_holder()->chunks[word], chunks);
	}
}

void process_after_fork_in_parent(void)
{
	elide_after_fork_in_parent();
	if (childs_control >= 0)
		sys(SYS_close, childs_control);
	process_unlock();
}

void process_after_fork_in_child(void)
{
	arena_mapping_after_fork();
	table_owner = (pid_t)sys(SYS_getpid);
	memset(&counters, 0, sizeof(counters));
	/* The threads that had references are gone. */
	for_each_fd(fd, file, ~0u)
		store_relaxed(&file->refs, 1);
	for_each_fd(fd, file, FILE_EPOLL)
		store_relaxed(&as_set(file)->kernel_sleepers, 0);
	limit_after_fork_in_child();
	fds_after_fork_in_child();
	for_each_fd(fd, file, FILE_OWN) {
		if (container_of(file, struct own_fd, file)->closed_at_fork)
			own_close(container_of(file, struct own_fd, file));
	}
	if (session.arena)
		session_inherit(childs_control, childs_token);
	/* A record of its own, for when it rejoins. */
	if (session.arena && childs_token == UNKNOWN_TOKEN)
		hold_all(session.holder);
	pin_after_fork_in_child();
	persist_after_fork_in_child();
	/* With the child's own holder, since it may release chunks. */
	elide_after_fork_in_child();
	if (session.arena)
		ready_sets_inherit();
	process_unlock();
}

/*
 * With threads, fork() goes on to lock the list of streams. Its holder may be waiting for a stream
 * whose own holder is in a hook, so that lock must come before ours, as it does before malloc's.
 */
static void prepare_handler(void)
{
	if (!__libc_single_threaded)
		_IO_list_lock();
	process_before_fork();
}

static void parent_handler(void)
{
	if (!__libc_single_threaded)
		_IO_list_unlock();
	process_after_fork_in_parent();
}

static void child_handler(void)
{
	if (!__libc_single_threaded)
		_IO_list_resetlock();
	process_after_fork_in_child();
}

void process_watch_forks(void)
{
	static atomic_flag done;

	if (atomic_flag_test_and_set(&done))
		return;
	table_owner = (pid_t)sys(SYS_getpid);
	REAL(__register_atfork)(prepare_handler, parent_handler, child_handler, NULL);
}
