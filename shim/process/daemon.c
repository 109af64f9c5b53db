/*
 * The process loses its acceld, and rejoins the next one. daemon/session.c detects the loss in the
 * middle of any feature's request, so it reaches these functions through pointers. They run under
 * the process lock, and never in a vfork child.
 */
#include "shim/elide/elide.h"
#include "shim/process/internal.h"
#include "shim/socket/fd_handoff.h"
#include "shim/socket/wait/epoll.h"
#include "shim/socket/wait/ready_set.h"

/* Whether hand-backs by the lost acceld are yet to be finished. */
static bool has_sockets_to_follow;

/* Listeners must go to the kernel, or their clients would join queues that we cannot take from. */
static void on_shut_out(void)
{
	listeners_retire_all();
}

/* The caller may hold locks in the arena. */
static void on_lost(int error, bool is_draining)
{
	/* Sockets: a draining acceld sends each connection's kernel socket before it hangs up. */
	own_spend_reserve();
	fd_handoff_collect(own_fd(&session.control), is_draining);
	session_keep_reserve();
	session_hang_up(error);
	/* Elision: the next acceld may reuse the receive chunks that lazy pages rest on. */
	elide_return_chunks();
	/* Sockets: connections that were not handed back are reset. */
	sockets_orphan_all();
	if (session.shut_out)
		on_shut_out();
	has_sockets_to_follow = true;
}

/* From where on the doorbells and the listeners are yet to be shown to a new acceld. */
static uint32_t next_doorbell = MAX_READY_SETS;
static int next_listener = MAX_FDS;

/*
 * Only sockets need anything. The write log offers its pool file again when chunks are next
 * borrowed, and a pinned thread asks for a CPU again at its next review. If a request times out,
 * the next call goes on from there.
 */
static void catch_up(void)
{
	/* This drops late replies, with their descriptors. */
	if (!session_sync() || !ready_sets_show_doorbells(&next_doorbell))
		return;
	listeners_show_all(&next_listener);
	/* Either of those may have lost acceld. */
	if (!session.lost)
		epoll_fit_doorbells();
}

static void on_rejoined(void)
{
	next_doorbell = 0;
	next_listener = 0;
	catch_up();
}

/* The caller holds no lock in the arena, so this also does what on_lost() had to leave. */
static void recover(void)
{
	if (has_sockets_to_follow) {
		has_sockets_to_follow = false;
		sockets_follow_all();
	}
	if (session.shut_out)
		return;
	if (!session_find_daemon())
		on_rejoined();
	else if (session.shut_out)
		on_shut_out();
}

void watch_daemon(void)
{
	session.on_lost = on_lost;
	session.recover = recover;
	session.catch_up = catch_up;
}
