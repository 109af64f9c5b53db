/*
 * Moves a process's listeners from the arena that it gives up to its new one. In between they are
 * fresh sockets. acceld then serves each from both arenas (slowpath/tcp/siblings.c).
 */
#include "shim/daemon/dial.h"
#include "shim/socket/fd_handoff.h"
#include "shim/socket/wait/epoll.h"

static void make_fresh(struct sock *sock)
{
	struct sock_state *state = sock_state(sock);

	shared_lock(&state->lock, RANK_SOCKET);
	registrations_restore(sock, true);
	sock->options = state->options;
	sock->nonblocking = load_relaxed(&state->nonblocking);
	shared_unlock(&state->lock);
	sock->listens_in_kernel = true;
	if (load_relaxed(&sock->endpoint->requests) & (REQUEST_RETIRE | REQUEST_SHUT_READ))
		sock->kernel_reason = REASON_confined;
	sock->is_moving = sock->kernel_reason == NO_REASON;
	sock_forget_endpoint(sock);
}

void listeners_make_fresh(void)
{
	assert_holds(RANK_PROCESS);
	for_each_fd(fd, file, FILE_LISTENER)
		make_fresh(as_sock(file));
}

static void reopen(struct sock *sock, int fd, int former_control)
{
	struct control_message retire = { .op = CONTROL_RETIRE, .id = sock->id };

	sock->is_moving = false;
	sock->id = 0;
	listener_begin(sock, fd);
	if (sock_kind(sock) == FILE_LISTENER) {
		sock->listens_in_kernel = false;
		return;
	}
	/* This process sees only the kernel's queue, so all clients must go there. */
	sock->awaits_daemon = false;
	sock->kernel_reason = REASON_confined;
	dial_exchange(former_control, &retire, -1, NULL);
}

void listeners_reopen(int former_control)
{
	assert_holds(RANK_PROCESS);
	for_each_fd(fd, file, FILE_FRESH) {
		if (as_sock(file)->is_moving)
			reopen(as_sock(file), fd, former_control);
	}
	if (session.arena)
		fd_handoff_recount_clients();
	/* From now on a relative's close() may be the listener's last in the old arena. */
	dial_hang_up(former_control);
}
