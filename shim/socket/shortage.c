/*
 * What becomes of a connection when there is no send chunk, or when the process has no address
 * space left to map what the connection needs (shim/daemon/mapping.h). It goes to the kernel, which
 * needs neither. If the kernel has no memory for it either, it stays in accel.
 */
#include <fcntl.h>

#include "shim/daemon/mapping.h"
#include "shim/runtime/report.h"
#include "shim/socket/sock.h"

/*
 * How far to map beyond the endpoints and accept queues in use. Other sockets may take this many
 * between our look at the tables and acceld's reply.
 */
#define ENDPOINTS_AHEAD (2 * MAX_SPARES)
#define QUEUES_AHEAD 2u

bool sock_hand_back_for_shortage(struct sock *sock)
{
	int fd;

	process_lock();
	/* While the call waited, another thread may have closed the descriptor that it named. */
	fd = load_relaxed(&sock->file.fd);
	if (fd >= 0)
		sock_escape(sock, fd, REASON_resources);
	process_unlock();
	return sock_status(sock) & STATUS_KERNEL;
}

bool fd_escape_or_fail(int fd, enum reason reason)
{
	struct file *file;
	bool stayed = false;

	fd_escape(fd, reason);
	if (!file_peek(fd, FILE_CONNECTION) || fd_is_forgotten(fd))
		return true;
	call_enter();
	file = file_get(fd, FILE_CONNECTION);
	if (file) {
		/*
		 * With acceld gone, a later attempt could do no better, so the call does not fail.
		 */
		stayed = !(sock_status(as_sock(file)) & STATUS_KERNEL) && !session.lost;
		file_put(file);
	}
	call_leave();
	if (stayed)
		errno = ENOMEM;
	return !stayed;
}

static bool reach_accept_queue(uint32_t queue)
{
	return arena_reach(&session.arena->accept_queues[min_of(queue, MAX_LISTENERS - 1)],
			   sizeof(struct accept_queue));
}

bool next_endpoint_is_in_reach(void)
{
	uint32_t endpoint = load_relaxed(&session.arena->highest_endpoint) + ENDPOINTS_AHEAD;

	return arena_reach_endpoint(min_of(endpoint, MAX_ENDPOINTS - 1)) &&
	       reach_accept_queue(load_relaxed(&session.arena->highest_queue) + QUEUES_AHEAD);
}

/* Releases an endpoint that we cannot map. Closing it means writing to it, so acceld does that. */
static void drop_unmapped(uint32_t id)
{
	atomic_fetch_and(&session.holder->endpoints[id / 64], ~bit_of(id));
	session_tell(CONTROL_REVIEW, id, 0);
}

int endpoint_reach_or_drop(int id)
{
	if (id <= 0 || (arena_reach_endpoint((uint32_t)id) &&
			(!(load_acquire(&endpoint_at((uint32_t)id)->status) & STATUS_LISTENER) ||
			 reach_accept_queue(endpoint_at((uint32_t)id)->accept_queue))))
		return id;
	drop_unmapped((uint32_t)id);
	session_tell(CONTROL_LEFT, 0, REASON_resources);
	session_sync();
	return USE_KERNEL;
}

int accept_into_kernel(uint32_t id, int fd, int flags, struct options *options)
{
	struct control_message request = { .op = CONTROL_HAND_BACK, .id = id };
	int result, socket;

	assert_holds(RANK_PROCESS);
	request.reason = REASON_resources;
	result = session_request(&request, -1, NULL);
	socket = result < 0 ? -1 : collect_replacement(id);
	if (socket >= 0) {
		sys(SYS_dup3, socket, fd, flags & SOCK_CLOEXEC ? O_CLOEXEC : 0);
		sys(SYS_close, socket);
		sys(SYS_fcntl, fd, F_SETFL, flags & SOCK_NONBLOCK ? O_NONBLOCK : 0);
	}
	session_keep_reserve();
	drop_unmapped(id);
	if (result < 0)
		return -ECONNABORTED;
	tally(connections_handed_back, 1);
	options_restore(options, fd);
	return 0;
}
