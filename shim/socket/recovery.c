/* What becomes of a process's sockets when acceld goes, and when another comes. */
#include <fcntl.h>
#include <sys/single_threaded.h>

#include "shim/runtime/report.h"
#include "shim/socket/direct/tracked.h"
#include "shim/socket/fd_handoff.h"
#include "shim/socket/readiness.h"
#include "shim/socket/wait/epoll.h"
#include "shim/socket/wait/ready_set.h"

static void orphan(uint32_t id)
{
	struct sock *sock = sock_of_endpoint(id);

	endpoint_orphan(endpoint_at(id));
	/* A muted socket would keep its tuple, and swallow the segments that should draw a reset.
	 */
	if (sock && sock->taken_over_at && !(sock_status(sock) & STATUS_KERNEL))
		socket_reset(load_relaxed(&sock->file.fd));
}

void sockets_orphan_all(void)
{
	assert_holds(RANK_PROCESS);
	for (uint32_t word = 0; word < MAX_ENDPOINTS / 64; word++) {
		for_each_bit(bit, load_relaxed(&session.holder->endpoints[word])) {
			uint32_t id = word * 64 + (uint32_t)bit;

			/* Only a spare that this process has never used can be unmapped. */
			if (!arena_reach_endpoint(id))
				continue;
			/* A listener is not reset: it still gets clients through the kernel. */
			if (!(load_relaxed(&endpoint_at(id)->status) & STATUS_LISTENER))
				orphan(id);
			ready_sets_notify(id);
		}
	}
}

void sockets_follow_all(void)
{
	assert_may_lock(RANK_READY_SET);
	assert_holds(RANK_PROCESS);
	for_each_fd(fd, file, FILE_CONNECTION) {
		struct file *held = file_get(fd, FILE_CONNECTION);

		sock_has_left(as_sock(held));
		file_put(held);
	}
}

void listeners_retire_all(void)
{
	assert_holds(RANK_PROCESS);
	for_each_fd(fd, file, FILE_LISTENER) {
		atomic_fetch_or(&as_sock(file)->endpoint->requests, REQUEST_RETIRE);
		session_post(as_sock(file)->id);
	}
}

void listeners_show_all(int *next)
{
	assert_holds(RANK_PROCESS);
	for_each_fd(fd, file, FILE_LISTENER) {
		struct sock *sock = as_sock(file);

		fd_handoff_drop_clients(sock, true);
		if (fd >= *next && !session.is_behind &&
		    !(load_relaxed(&sock->endpoint->requests) &
		      (REQUEST_RETIRE | REQUEST_SHUT_READ))) {
			*next = fd;
			listener_show(sock, fd, &sock_state(sock)->options);
		}
		/* Clients may have come while this process could not take them. */
		ready_sets_notify(sock->id);
	}
	if (!session.is_behind)
		*next = MAX_FDS;
}

/*
 * A thread that already waits for the listener in the kernel would miss accel's clients. So this is
 * done only if the listener is in an epoll set, or the process has one thread.
 */
void listener_promote(int fd)
{
	struct sock *sock;

	process_lock();
	sock = as_sock(file_peek(fd, FILE_FRESH));
	if (sock && sock->awaits_daemon && sock->kernel_reason == NO_REASON &&
	    (sock->registrations || __libc_single_threaded) && session_may_try() &&
	    !in_vfork_child() && session_reaches_port()) {
		sock->nonblocking = sys(SYS_fcntl, fd, F_GETFL) & O_NONBLOCK;
		listener_begin(sock, fd);
	}
	process_unlock();
}

void sockets_check_session_now(uint64_t now)
{
	assert_may_lock(RANK_READY_SET);
	store_relaxed(&session.next_check, now + SESSION_CHECK_INTERVAL / 2);
	process_lock();
	session_poll();
	if (!session_attach()) {
		epoll_fit_doorbells();
		arena_shrink();
	}
	if (!in_vfork_child()) {
		fd_handoff_recount_clients();
		if (!session.lost)
			ready_sets_trim();
		session_keep_reserve();
	}
	process_unlock();
}
