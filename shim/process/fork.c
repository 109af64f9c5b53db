/*
 * The process forks, clones, or starts a thread.
 *
 * A forked child shares the arena, and holds every socket and epoll set that it has a descriptor
 * for. The parent records them as the child's before the fork, so that it may close its own
 * descriptors at once. A child that inherits none of those gives the arena up (separation.c).
 */
#include <sched.h>
#include <sys/single_threaded.h>

#include "shim/daemon/pin.h"
#include "shim/elide/elide.h"
#include "shim/files/held.h"
#include "shim/files/limit.h"
#include "shim/persist/persist.h"
#include "shim/persist/store.h"
#include "shim/process/internal.h"
#include "shim/runtime/report.h"
#include "shim/socket/wait/epoll.h"
#include "shim/socket/wait/ready_set.h"

/* glibc's recursive lock on its list of streams. */
void _IO_list_lock(void);
void _IO_list_unlock(void);
void _IO_list_resetlock(void);

/* These three are under the process lock, which is held across the fork. */
static int childs_control;    /* the child's connection to acceld, or -1 */
static uint32_t childs_token; /* UNKNOWN_TOKEN if no acceld runs; 0 if the child gets none */
/* The child will leave the arena at once. Its connection is then an entry (session.h), if any. */
static bool child_separates;

static struct holder *childs_holder(void)
{
	return &session.arena->holders[childs_token % MAX_PROCESSES];
}

/* Records every accelerated socket and every epoll set as held by @child. */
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

static bool has_anything_to_share(void)
{
	for_each_fd(fd, file, FILE_ACCELERATED | FILE_EPOLL)
		return true;
	return false;
}

static void share_sockets(void)
{
	childs_control = -1;
	childs_token = 0;
	child_separates = false;
	if (load_relaxed(&shim_is_disabled))
		return;
	/* Fresh sockets go to the kernel: if one process opened one, the other would not know. */
	for_each_fd(fd, file, FILE_FRESH)
		fd_escape(fd, REASON_fork);
	/* If the process wants an arena at all, attach now if an epoll set exists, so that parent
	 * and child share one arena. */
	for_each_fd(fd, file, session.arena ? 0 : FILE_EPOLL)
		session_attach();
	/* An entry serves only one process. With an arena, the parent can get the child another. */
	if (own_fd(&session.entry) >= 0)
		session_attach();
	if (!session.arena)
		return;
	child_separates = !has_anything_to_share();
	if (child_separates && !session.is_confined)
		return;
	/* Rejoin first, if acceld has been replaced. */
	session_attach();
	if (child_separates) {
		childs_control = session_fetch_entry();
		return;
	}
	store_relaxed(&session.was_shared, true);
	childs_control = session_prepare_child(&childs_token);
	if (childs_control >= 0) {
		hold_all(childs_holder());
		/*
		 * A draining acceld may have missed those bits, and send the child no handoff.
		 * Collect ours now, so that the child inherits the kernel sockets.
		 */
		if (session_is_stale())
			session_await_hand_back();
	} else if (session.lost) {
		/* Slot 0 holds the sockets of all children that no acceld has seen yet. */
		childs_token = UNKNOWN_TOKEN;
		atomic_store(&session.arena->tokens[0], UNKNOWN_TOKEN);
		hold_all(childs_holder());
	} else {
		for_each_fd(fd, file, FILE_ACCELERATED)
			fd_escape(fd, REASON_resources);
	}
}

void for_each_holders(void (*act)(struct holders *holders))
{
	process_lock();
	for_each_fd(fd, file, FILE_TRACKED | FILE_EPOLL) {
		struct holders *holders = load_relaxed(&file->kind) == FILE_EPOLL
						  ? as_set(file)->holders
						  : tracked_holders(file);

		if (holders)
			act(holders);
	}
	process_unlock();
}

/* The child inherits the lazy pages, so it must also hold the receive chunks that they rest on. */
static void share_chunks(void)
{
	for (size_t word = 0; word < ARRAY_SIZE(session.holder->chunks); word++) {
		uint64_t chunks = atomic_load(&session.holder->chunks[word]);

		if (chunks)
			atomic_store(&childs_holder()->chunks[word], chunks);
	}
}

void process_before_fork(void)
{
	process_lock();
	/* Write log: the child does not see the log, so pending bytes must be in the files. */
	persist_show_all();
	/* Sockets. */
	share_sockets();
	epoll_before_fork();
	tracked_before_fork();
	for_each_holders(holders_add);
	/* Elision: a child that acceld does not know cannot hold receive chunks. */
	if (!childs_token && session.arena && !session.lost)
		elide_return_chunks();
	/* Elision and the log's pool file: lock them, so that the child gets a consistent copy. */
	elide_lock_layout();
	store_before_fork();
	elide_before_fork();
	/* This comes last, when no thread can borrow another chunk. */
	if (childs_control >= 0 && !child_separates)
		share_chunks();
}

static void after_fork_in_parent(void)
{
	elide_after_fork_in_parent();
	store_after_fork(false);
	elide_unlock_layout();
	if (childs_control >= 0)
		sys(SYS_close, childs_control);
	process_unlock();
}

/* The child has none of the parent's other threads, so it drops what their calls held. */
static void inherit_descriptors(void)
{
	for_each_fd(fd, file, ~0u)
		store_relaxed(&file->refs, 1);
	for_each_fd(fd, file, FILE_EPOLL)
		store_relaxed(&as_set(file)->kernel_sleepers, 0);
	limit_after_fork_in_child();
	held_after_fork_in_child();
	for_each_fd(fd, file, FILE_OWN) {
		if (container_of(file, struct own_fd, file)->closed_at_fork)
			own_close(container_of(file, struct own_fd, file));
	}
}

static void after_fork_in_child(void)
{
	arena_mapping_after_fork();
	table_owner = (pid_t)sys(SYS_getpid);
	memset(&counters, 0, sizeof(counters));
	inherit_descriptors();
	/* Direct connections: the rings stay the parent's, and are not mapped here. */
	tracked_after_fork_in_child();
	holders_after_fork_in_child();
	for_each_holders(holders_name_self);
	/* Sockets: switch to the child's own control connection and holder. */
	if (session.arena)
		session_inherit(child_separates ? -1 : childs_control, childs_token);
	if (child_separates && childs_control >= 0)
		own_adopt(&session.entry, childs_control);
	/* A child with no slot keeps a private record of what it holds, for when it rejoins. */
	if (session.arena && childs_token == UNKNOWN_TOKEN)
		hold_all(session.holder);
	/* Pinning: the CPU is the parent's. The child asks for its own at its first wait. */
	pin_after_fork_in_child();
	/* Write log: it stays the parent's. */
	persist_after_fork_in_child();
	/* Elision: it may release chunks, so it must come after the switch of holders. */
	elide_after_fork_in_child();
	store_after_fork(true);
	elide_unlock_layout();
	if (session.arena)
		ready_sets_inherit();
	separate_after_fork(child_separates);
	process_unlock();
}

void process_after_fork(pid_t child)
{
	if (child)
		after_fork_in_parent();
	else
		after_fork_in_child();
}

/*
 * In a process with threads, fork() locks stdio's list of streams after the handlers have run. The
 * thread that holds that lock may be waiting for a stream, whose own holder is in a hook. So take
 * the list's lock before the shim's locks, as glibc takes it before malloc's.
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
	after_fork_in_parent();
}

static void child_handler(void)
{
	if (!__libc_single_threaded)
		_IO_list_resetlock();
	after_fork_in_child();
}

void process_watch_forks(void)
{
	static atomic_flag done;

	if (atomic_flag_test_and_set(&done))
		return;
	table_owner = (pid_t)sys(SYS_getpid);
	REAL(__register_atfork)(prepare_handler, parent_handler, child_handler, NULL);
}

/* No fork handler runs in the child, so sockets get no new holder. */
struct paused process_before_clone(int flags)
{
	struct paused paused = { 0 };

	process_before_thread();
	if (!(flags & CLONE_VM)) {
		/* Elision: the child gets no fault thread, so its memory must have no lazy page. */
		pause_log_and_elision(&paused);
		/* Direct connections: the child would take the parent's rings for its own. */
		tracked_escape_all(REASON_fork, false);
	} else if (!(flags & CLONE_VFORK)) {
		/* Elision: the child runs beside us, perhaps with our thread-local storage. */
		elide_forbid(REFUSED_confined);
	}
	paused.limit_pinned = limit_pin();
	return paused;
}

void process_before_raw_clone(void)
{
	process_before_thread();
	/* Elision: as above, but for good, since the child may also return through the hook. */
	elide_forbid(REFUSED_confined);
	/* Direct connections: the child may have a copy of our memory, but not of the rings. */
	tracked_escape_all(REASON_fork, false);
}

void process_before_thread(void)
{
	separation_note_thread();
	/* Pinning: the new thread inherits this one's affinity. */
	pin_lift();
}
