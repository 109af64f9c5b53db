/*
 * The shim's part in hand-back. acceld rebuilds the connection in a new kernel socket, which each
 * process fetches and puts in place of the placeholder. A connection whose handshake was unfinished
 * starts again in the placeholder itself.
 */
#include <fcntl.h>
#include <sys/ioctl.h>

#include "shim/persist/persist.h"
#include "shim/runtime/report.h"
#include "shim/socket/direct/tracked.h"
#include "shim/socket/fd_handoff.h"
#include "shim/socket/readiness.h"
#include "shim/socket/wait/epoll.h"
#include "shim/socket/wait/ready_set.h"
#include "shim/socket/wait/sleep.h"

/* We stop waiting for a retired listener's queue to empty once it has not changed for this long. */
#define RETIRED_QUEUE_TIMEOUT (100 * MILLISECOND)

/* How long a hand-back waits for kernel memory. */
#define MEMORY_WAIT (2 * SECOND)
/* The longest pause between its attempts. */
#define LONGEST_MEMORY_PAUSE (64 * MILLISECOND)
/* After waiting in vain, a process does not wait again for this long. It may have many sockets. */
#define MEMORY_WAIT_HOLD_OFF (10 * SECOND)

/*
 * Has the kernel start again a handshake that acceld has dropped. It does not wait for the result.
 */
static void connect_in_kernel(struct sock *sock, int fd)
{
	const struct tuple *tuple = &sock->endpoint->tuple;
	long flags = sys(SYS_fcntl, fd, F_GETFL);
	union socket_name name;
	socklen_t length = name_join(&name, sock->family, &tuple->remote, tuple->remote_port);

	sys(SYS_fcntl, fd, F_SETFL, flags | O_NONBLOCK);
	sys(SYS_connect, fd, &name, length);
	sys(SYS_fcntl, fd, F_SETFL, flags);
}

/*
 * Sends some of a chunk's @bytes. If another process queued them, this one may have no address
 * space to map them, and then reads them from the arena's file.
 */
static long send_chunk(int fd, const uint8_t *bytes, uint32_t length)
{
	uint8_t copy[KIB];

	if (!arena_reach_byte(bytes)) {
		length = min_of(length, KIB);
		if (sys(SYS_pread64, own_fd(&session.arena_fd), copy, length,
			bytes - (const uint8_t *)session.arena) != length)
			return -EIO;
		bytes = copy;
	}
	return sys(SYS_sendto, fd, bytes, length, MSG_DONTWAIT | MSG_NOSIGNAL);
}

/* Resets the connection after a failed resend, since later bytes must not follow a gap. */
static void abort_after_gap(int fd, long error)
{
	const struct sockaddr nowhere = { .sa_family = AF_UNSPEC };

	/*
	 * After these errors it can send no more anyway, and its received bytes are still of use.
	 */
	if (error != -EPIPE && error != -ECONNRESET)
		sys(SYS_connect, fd, &nowhere, sizeof(nowhere));
}

/* Writes the send stream from @position to its end into the kernel's socket @fd. */
static void resend(struct sock *sock, int fd, uint32_t position)
{
	uint32_t end = load_relaxed(&sock->endpoint->tx.written),
		 cursor = load_relaxed(&sock->endpoint->tx_head);
	struct pollfd entry = { .fd = fd, .events = POLLOUT };

	while (seq_before(position, end)) {
		uint32_t length = end - position;
		const uint8_t *bytes =
			stream_seek(&session.arena->store, &cursor, position, &length);
		long sent = bytes ? send_chunk(fd, bytes, length) : -EIO;

		/* This is rare, since acceld leaves room in the send buffer. */
		if (sent == -EAGAIN) {
			sys(SYS_ppoll, &entry, 1, NULL);
		} else if (sent < 0) {
			abort_after_gap(fd, sent);
			return;
		}
		position += (uint32_t)max_of(sent, 0);
	}
}

void options_restore(struct options *options, int fd)
{
	sys(SYS_setsockopt, fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &(int){ 0 }, sizeof(int));
	/* Set them all again: acceld changes some as it rebuilds, and a new socket has none. */
	options->pending = options->set & ~(1u << OPT_QUICKACK);
	options_flush(options, fd, true);
}

/*
 * Repeats on the kernel's socket the reads, writes and shutdowns that the program made after acceld
 * took its copy of the connection. Only the first process to follow does this.
 */
static void catch_up(struct sock *sock, int fd)
{
	struct endpoint *endpoint = sock->endpoint;
	struct sock_state *state = sock_state(sock);
	uint32_t requests = load_relaxed(&endpoint->requests);
	uint32_t read_since = load_relaxed(&endpoint->rx_consumed) - endpoint->moved_rx;

	if (state->caught_up)
		return;
	state->caught_up = true;
	if (sock_status(sock) & STATUS_REPLACED)
		sys(SYS_ioctl, fd, FIONBIO, &(int){ load_relaxed(&state->nonblocking) });
	if (sock_status(sock) & STATUS_CONNECTED) {
		if (read_since)
			sys(SYS_recvfrom, fd, NULL, read_since, MSG_TRUNC | MSG_DONTWAIT);
		resend(sock, fd, endpoint->moved_tx);
	} else if (!(sock_status(sock) & STATUS_ENDED) || load_relaxed(&endpoint->error)) {
		/*
		 * If the handshake has failed and the program has not yet read the error,
		 * connecting again gives the kernel's socket that error too.
		 */
		connect_in_kernel(sock, fd);
	}
	options_restore(&state->options, fd);
	if (requests & REQUEST_SHUT_WRITE)
		sys(SYS_shutdown, fd, SHUT_WR);
	if (requests & REQUEST_SHUT_READ)
		sys(SYS_shutdown, fd, SHUT_RD);
}

/* Makes @fd a copy of @socket, and keeps its close-on-exec flag. */
static void copy_over(int socket, int fd)
{
	if (!fd_is_forgotten(fd))
		own_dup_beyond_limit(socket, fd,
				     sys(SYS_fcntl, fd, F_GETFD) & FD_CLOEXEC ? O_CLOEXEC : 0);
}

void sock_keep(struct sock *sock, int socket)
{
	assert_holds(RANK_PROCESS);
	if (own_fd(&sock->kept) >= 0 || in_vfork_child())
		return;
	sock->kept.closed_at_fork = true;
	own_copy(&sock->kept, socket);
}

/*
 * On Linux a call that is waiting goes on when another thread closes its descriptor. Such a call
 * needs some descriptor of the kernel's @socket, so one is kept until the last call has ended.
 */
static void keep_for_waiting_calls(struct sock *sock, int socket)
{
	if (sock->file.closed_in_use && !sock->followed)
		sock_keep(sock, socket);
}

void sock_replace(struct sock *sock, int socket)
{
	assert_holds(RANK_PROCESS);
	/* What has been kept so far is the placeholder socket. */
	if (!sock->followed && !in_vfork_child())
		own_close(&sock->kept);
	keep_for_waiting_calls(sock, socket);
	if (sock->file.fd_count == 1) {
		copy_over(socket, load_relaxed(&sock->file.fd));
		return;
	}
	for_each_fd(fd, file, FILE_CONNECTION) {
		if (file == &sock->file)
			copy_over(socket, fd);
	}
}

int collect_replacement(uint32_t id)
{
	struct control_message request = { .op = CONTROL_COLLECT, .id = id };
	struct fd_list received = { 0 };
	int socket = -1;

	own_spend_reserve();
	if (session_request(&request, -1, &received) >= 0 && received.count)
		socket = received.fds[--received.count];
	fd_list_close(&received);
	return socket;
}

static bool fetch_replacement(struct sock *sock)
{
	int socket = collect_replacement(sock->id);

	if (socket >= 0) {
		sock_replace(sock, socket);
		sys(SYS_close, socket);
	}
	session_keep_reserve();
	return socket >= 0;
}

static bool put_in_place(struct sock *sock)
{
	/*
	 * If acceld is draining, the request fails but reads the handoffs, which sets `replaced`.
	 */
	if (!sock->replaced && fetch_replacement(sock))
		return true;
	if (sock->replaced || (in_vfork_child() && fd_handoff_peek(own_fd(&session.control), sock)))
		return true;
	log_at(LOG_ERROR, "descriptor %d is lost: its kernel socket could not be fetched",
	       load_relaxed(&sock->file.fd));
	return false;
}

bool sock_is_at_fd(struct sock *sock, int fd)
{
	return sock_endpoint_is_reused(sock) || (sock->cookie && sock->cookie == socket_cookie(fd));
}

int sock_kernel_fd(struct sock *sock, int fd)
{
	int kept = sock_endpoint_is_reused(sock) ? -1 : own_fd(&sock->kept);

	/* Prefer the copy: a wait on @fd would never end if another file took that number. */
	return kept >= 0 ? kept : sock_is_at_fd(sock, fd) ? fd : -1;
}

/* The work of sock_follow(). @fd is a descriptor of the socket, or -1 to use the table's. */
static bool follow(struct sock *sock, int fd)
{
	struct options *options = &sock_state(sock)->options;
	bool ours = !in_vfork_child(), in_place = true, may_return, wants_tls;

	if ((sock_status(sock) & (STATUS_MOVING | STATUS_KERNEL)) == STATUS_MOVING)
		session_await_hand_back();
	if (!(sock_status(sock) & STATUS_KERNEL))
		return false;
	/* Another thread of this process has followed the hand-back already. */
	if (!sock->file.fd_count && sock->followed)
		return true;
	if (sock_status(sock) & STATUS_REPLACED)
		in_place = put_in_place(sock);
	if (!sock->file.fd_count)
		fd = own_fd(&sock->kept);
	else if (fd < 0)
		fd = load_relaxed(&sock->file.fd);
	if (fd < 0)
		return true;
	keep_for_waiting_calls(sock, fd);
	sock->cookie = socket_cookie(fd);
	shared_lock(&sock_state(sock)->lock, RANK_SOCKET);
	may_return = ours && in_place && !sock_state(sock)->caught_up && placement_may_return(sock);
	wants_tls = may_return && option_is_set(options, OPT_TLS);
	options->set &= ~((uint32_t)wants_tls << OPT_TLS);
	if (in_place)
		catch_up(sock, fd);
	if (ours && sock->file.fd_count)
		registrations_restore(sock, false);
	shared_unlock(&sock_state(sock)->lock);
	if (ours) {
		sock->followed = true;
		tally(connections_handed_back, 1);
		if (may_return)
			tracked_handed_back(sock, wants_tls);
		else
			table_replace(&sock->file, NULL);
	}
	return true;
}

bool sock_follow(struct sock *sock)
{
	bool gone;

	assert_lacks(RANK_SOCKET);
	process_lock();
	gone = follow(sock, -1);
	process_unlock();
	return gone;
}

static int request_hand_back(struct sock *sock, int fd, enum reason reason)
{
	struct control_message request = { .op = CONTROL_HAND_BACK, .id = sock->id };
	int result = 0;

	request.reason = reason;
	sock->has_chosen_to_leave = reason != REASON_resources;
	shared_lock(&sock_state(sock)->lock, RANK_SOCKET);
	sock_state(sock)->stays_in_kernel |= !reason_may_pass(reason);
	if (!(sock_status(sock) & STATUS_MOVING)) {
		options_flush(&sock_state(sock)->options, fd, false);
		result = session_request(&request, -1, NULL);
		if (result >= 0)
			log_at(LOG_INFO, "descriptor %d is handed back to the kernel: %s", fd,
			       reason_text(reason));
	}
	shared_unlock(&sock_state(sock)->lock);
	return result;
}

/*
 * Retries a hand-back for which the kernel had no memory. The connection goes on in accel, but that
 * is of no use to stdio, another program or a sandbox. So the call waits a little for the shortage
 * to pass.
 */
static void retry_hand_back(struct sock *sock, int fd, enum reason reason)
{
	static uint64_t no_wait_before;
	uint64_t start = clock_now(), pause = MILLISECOND;

	if ((reason_may_pass(reason) && reason != REASON_shared) || reason == REASON_option ||
	    start < no_wait_before)
		return;
	for (; clock_now() - start < MEMORY_WAIT; pause = min_of(2 * pause, LONGEST_MEMORY_PAUSE)) {
		struct timespec time = to_timespec(pause);

		sys(SYS_nanosleep, &time, NULL);
		if (request_hand_back(sock, fd, reason) != -ENOBUFS)
			return;
	}
	no_wait_before = clock_now() + MEMORY_WAIT_HOLD_OFF;
}

static void hand_back(struct sock *sock, int fd, enum reason reason)
{
	if (request_hand_back(sock, fd, reason) == -ENOBUFS)
		retry_hand_back(sock, fd, reason);
	if (!follow(sock, fd) && !reason_is_for_speed(reason))
		log_at(LOG_ERROR, "descriptor %d could not be handed back to the kernel (%s)", fd,
		       reason_text(reason));
}

/*
 * Leaves all of a listener's new clients to the kernel, since a program that is given the listener
 * sees only the kernel's queue. Returns false if it was retired already.
 */
static bool retire(struct sock *sock, int fd, enum reason reason)
{
	if (atomic_fetch_or(&sock->endpoint->requests, REQUEST_RETIRE) & REQUEST_RETIRE)
		return false;
	log_at(LOG_INFO, "listener %d is left to the kernel: %s", fd, reason_text(reason));
	session_tell(CONTROL_LEFT, 0, reason);
	session_post(sock->id);
	session_sync();
	return true;
}

/*
 * Clients that are in accel's queue or in the handshake cannot follow a listener to the kernel, and
 * its old holders often close it as soon as the new one is up. So other threads and processes get
 * time to accept them first.
 */
void listener_await_empty_queue(struct sock *sock)
{
	uint64_t deadline = 0;
	uint32_t before = UINT32_MAX;

	assert_may_lock(RANK_WAL_CLAIM);
	for (;;) {
		/* Read the status first: the last client joins the queue before acceld sets it. */
		bool no_more = sock_status(sock) & (STATUS_RETIRED | STATUS_ENDED);
		uint32_t waiting = listener_waiting(sock->endpoint);

		if (no_more && !waiting)
			return;
		if (waiting != before)
			deadline = clock_now() + RETIRED_QUEUE_TIMEOUT;
		before = waiting;
		if (!no_more)
			session_post(sock->id);
		if (!nap_before(deadline))
			return;
	}
}

int sock_escape(struct sock *sock, int fd, enum reason reason)
{
	bool retired = false;

	process_lock();
	if (sock_kind(sock) == FILE_CONNECTION)
		hand_back(sock, fd, reason);
	else if (sock_kind(sock) == FILE_LISTENER)
		retired = retire(sock, fd, reason);
	else if (sock->kernel_reason == NO_REASON || sock->kernel_reason == REASON_option)
		sock->kernel_reason = reason;
	process_unlock();
	if (retired && reason == REASON_passed)
		listener_await_empty_queue(sock);
	return USE_KERNEL;
}

static void escape_socket(int fd, uint32_t kinds, enum reason reason)
{
	struct file *file;

	if (!file_peek(fd, kinds) || fd_is_forgotten(fd))
		return;
	call_enter();
	file = file_get(fd, kinds);
	if (file) {
		struct file *outer = self.held;

		/* If this is a vfork child that gets killed, its parent puts the reference. */
		self.held = file;
		sock_escape(as_sock(file), fd, reason);
		self.held = outer;
		file_put(file);
	}
	call_leave();
}

void connection_escape(int fd, enum reason reason)
{
	if (!file_peek(fd, FILE_TRACKED | FILE_CONNECTION))
		return;
	/* Another thread may move the connection either way meanwhile. */
	tracked_escape(fd, reason);
	escape_socket(fd, FILE_CONNECTION, reason);
	if (!in_vfork_child())
		tracked_escape(fd, reason);
}

void fd_escape(int fd, enum reason reason)
{
	persist_escape(fd);
	if (reason == REASON_exec || reason == REASON_passed)
		epoll_escape(fd, reason);
	escape_socket(fd, FILE_FRESH | FILE_LISTENER, reason);
	connection_escape(fd, reason);
}
