/*
 * listen() and accept(). A listener has two queues: accel's, and the kernel's for the clients that
 * do not come through accel.
 */
#include <fcntl.h>
#include <unistd.h>

#include "shim/runtime/report.h"
#include "shim/socket/fd_handoff.h"
#include "shim/socket/readiness.h"
#include "shim/socket/wait/wait.h"

/* While accel's queue has clients, one accept in this many tries the kernel's queue first. */
#define KERNEL_QUEUE_EVERY 16

int listener_show(struct sock *sock, int fd, const struct options *options)
{
	struct control_message request = { .op = CONTROL_LISTEN, .id = sock->id };

	assert_holds(RANK_PROCESS);
	request.open.settings = options_settings(options);
	return session_request(&request, fd, NULL);
}

static bool is_bound_to_loopback(int fd)
{
	union socket_name name;
	socklen_t length = sizeof(name);
	struct address address;
	uint16_t port;

	if (sys(SYS_getsockname, fd, &name, &length))
		return false;
	name_split(&name, &address, &port);
	return address_is_loopback(&address);
}

void listener_begin(struct sock *sock, int fd)
{
	/* Clients of a loopback address are on this host, so they come through the kernel. */
	bool faces_network = !is_bound_to_loopback(fd);
	int id = faces_network && sock_may_open(sock, fd)
			 ? endpoint_reach_or_drop(listener_show(sock, fd, &sock->options))
			 : USE_KERNEL;

	assert_holds(RANK_PROCESS);
	if (sock->family == AF_INET6)
		options_note_v6only(&sock->options, fd);
	log_at(LOG_DEBUG, "descriptor %d listens %s", fd, id > 0 ? "under accel" : "in the kernel");
	/* Either way the listener stays in the table, so that its connections are counted. */
	if (id > 0)
		sock_open(sock, (uint32_t)id, FILE_LISTENER);
	else
		sock->listens_in_kernel = true;
	/* Its clients may become direct, and that needs a control connection. */
	if (id <= 0 && session_daemon_may_run() && !in_vfork_child())
		own_lengthen_table(fd);
	sock->awaits_daemon = faces_network && id <= 0 &&
			      (!session_takes_short_cut() || !session_has_port() || session.lost ||
			       load_relaxed(&session.is_behind));
}

int sock_listen(struct sock *sock, int fd, int backlog)
{
	int result;

	if (sock_kind(sock) == FILE_CONNECTION)
		return sock_has_left(sock) ? USE_KERNEL : -EINVAL;
	process_lock();
	result = (int)sys(SYS_listen, fd, backlog);
	if (!result && sock_kind(sock) == FILE_FRESH && !sock->listens_in_kernel) {
		listener_begin(sock, fd);
	} else if (!result && sock_kind(sock) == FILE_LISTENER) {
		atomic_fetch_and(&sock->endpoint->requests, ~REQUEST_SHUT_READ);
		if (!(load_relaxed(&sock->endpoint->requests) & REQUEST_RETIRE))
			listener_show(sock, fd, &sock_state(sock)->options);
	}
	process_unlock();
	return result;
}

/* Returns the endpoint at the head of the queue, now held by this process, or 0. */
static uint32_t pop(struct sock *listener, struct options *inherited)
{
	struct accept_queue *queue = listener_queue(listener->endpoint);
	uint32_t head, id = 0;

	shared_lock(&sock_state(listener)->lock, RANK_SOCKET);
	head = load_relaxed(&queue->consumed);
	/* Pairs with the release in acceld, which publishes the entry and its endpoint. */
	if (head != load_acquire(&queue->produced) && !session_is_stale()) {
		_Atomic uint64_t *word;
		uint64_t before;

		id = queue->entries[head % MAX_BACKLOG].endpoint % MAX_ENDPOINTS;
		/*
		 * Hold the endpoint before taking it, so that acceld closes it if we die. The
		 * exchange can fail, since acceld empties the queue when the listener stops.
		 */
		word = &session.holder->endpoints[id / 64];
		before = atomic_fetch_or(word, bit_of(id));
		if (!atomic_compare_exchange_strong(&queue->consumed, &head, head + 1)) {
			atomic_fetch_and(word, before | ~bit_of(id));
			id = 0;
		}
		options_inherit(inherited, &sock_state(listener)->options);
	}
	shared_unlock(&sock_state(listener)->lock);
	return id;
}

/* As pop(), for a client that waits in acceld. It is older than any in the arena's queue. */
static uint32_t fetch_pending(struct sock *listener, struct options *inherited)
{
	struct control_message request = { .op = CONTROL_ACCEPT, .id = listener->id };
	int id = session_request(&request, -1, NULL);

	shared_lock(&sock_state(listener)->lock, RANK_SOCKET);
	options_inherit(inherited, &sock_state(listener)->options);
	shared_unlock(&sock_state(listener)->lock);
	return (uint32_t)max_of(id, 0);
}

/*
 * Takes a listener's lock, and keeps out its holders in other arenas too. Those share only the
 * kernel's socket @fd, so that carries a record lock.
 */
static void lock_among_siblings(struct sock *listener, int fd)
{
	shared_lock(&sock_state(listener)->lock, RANK_SOCKET);
	if (unlikely(load_relaxed(&listener_queue(listener->endpoint)->has_siblings))) {
		while (sys(SYS_fcntl, fd, F_SETLKW, &(struct flock){ .l_type = F_WRLCK }) == -EINTR)
			continue;
	}
}

static void unlock_among_siblings(struct sock *listener, int fd)
{
	if (unlikely(load_relaxed(&listener_queue(listener->endpoint)->has_siblings)))
		sys(SYS_fcntl, fd, F_SETLK, &(struct flock){ .l_type = F_UNLCK });
	shared_unlock(&sock_state(listener)->lock);
}

/* Makes @fd the connection of endpoint @id. Returns 0 or a negative errno. */
static int open_accepted(struct sock *sock, int fd, uint32_t id, struct sockaddr *address,
			 socklen_t *length)
{
	int result;

	sock_open(sock, id, FILE_CONNECTION);
	tally(connections_accelerated, 1);
	result = address ? sock_put_name(sock, true, address, length) : 0;
	if (result)
		file_put(table_set(fd, NULL));
	else if (fd <= STDERR_FILENO || sock_status(sock) & STATUS_MOVING)
		fd_escape(fd, REASON_standard_stream);
	return result;
}

static int accept_from_accel(struct sock *listener, struct sockaddr *address, socklen_t *length,
			     int flags)
{
	/* Make the placeholder socket first, so that the client stays queued if that fails. */
	int fd = (int)sys(SYS_socket, listener->family, SOCK_STREAM | flags, 0), result = -EAGAIN;
	struct options options;
	struct sock *sock;
	uint32_t id;

	if (fd < 0)
		return fd;
	process_lock();
	id = (listener_pending(listener->endpoint) ? fetch_pending : pop)(listener, &options);
	if (id && arena_reach_endpoint(id) &&
	    (sock = sock_create(fd, listener->family, flags & SOCK_NONBLOCK))) {
		sock->options = options;
		result = open_accepted(sock, fd, id, address, length);
	} else if (id) {
		fd_forget(fd);
		result = accept_into_kernel(id, fd, flags, &options);
		if (!result && address)
			result = (int)sys(SYS_getpeername, fd, address, length);
		result = result == -ENOTCONN ? -ECONNABORTED : result;
	}
	if (result)
		sys(SYS_close, fd);
	process_unlock();
	return result ?: fd;
}

static int take_parked(struct sock *listener, struct handoff *client, struct options *inherited)
{
	struct accept_queue *queue = listener_queue(listener->endpoint);
	uint32_t parked = load_acquire(&queue->parked);
	int fd;

	/*
	 * acceld sends the clients before it counts them, so this reads any handoff that is
	 * counted.
	 */
	session_attach();
	lock_among_siblings(listener, file_kernel_fd(&listener->file));
	fd = fd_handoff_take_client(listener, client);
	if (seq_before(load_relaxed(&queue->unparked), parked) && fd != -EMFILE)
		store_release(&queue->unparked,
			      fd >= 0 ? load_relaxed(&queue->unparked) + 1 : parked);
	options_inherit(inherited, &sock_state(listener)->options);
	unlock_among_siblings(listener, file_kernel_fd(&listener->file));
	fd_handoff_drop_clients(listener, true);
	return fd;
}

/* Accepts a client that a draining acceld has handed off. */
static int accept_parked(struct sock *listener, struct sockaddr *address, socklen_t *length,
			 int flags)
{
	struct options options;
	struct handoff client;
	int fd, result;

	process_lock();
	fd = take_parked(listener, &client, &options);
	process_unlock();
	if (fd < 0)
		return fd;
	note_kernel_accept(fd);
	options_restore(&options, fd);
	sys(SYS_fcntl, fd, F_SETFD, flags & SOCK_CLOEXEC ? FD_CLOEXEC : 0);
	sys(SYS_fcntl, fd, F_SETFL, flags & SOCK_NONBLOCK ? O_NONBLOCK : 0);
	result = address ? put_name(listener->family, &client.address, client.port, address, length)
			 : 0;
	if (result)
		sys(SYS_close, fd);
	return result ?: fd;
}

static int accept_from_kernel(struct sock *listener, int fd, struct sockaddr *address,
			      socklen_t *length, int flags)
{
	struct pollfd entry = { .events = POLLIN };
	struct timespec no_wait = { 0, 0 };
	int result = -EAGAIN;

	/*
	 * If another thread has closed @fd, go on with the shim's copy, as the call would on Linux.
	 */
	if (file_peek(fd, FILE_LISTENER) != &listener->file)
		fd = file_kernel_fd(&listener->file);
	if (fd < 0)
		return -EAGAIN;
	entry.fd = fd;
	if (!sock_may_block(listener, 0))
		return (int)sys(SYS_accept4, fd, address, length, flags);
	/*
	 * The lock keeps other holders from taking the client after the poll, or accept4() would
	 * block.
	 */
	lock_among_siblings(listener, fd);
	if (sys(SYS_ppoll, &entry, 1, &no_wait) > 0)
		result = load_relaxed(&listener->endpoint->requests) & REQUEST_RETIRE
				 ? USE_KERNEL
				 : (int)sys(SYS_accept4, fd, address, length, flags);
	unlock_among_siblings(listener, fd);
	return result;
}

static bool accel_has_clients(struct sock *listener)
{
	return listener_queued(listener->endpoint) || listener_pending(listener->endpoint);
}

int sock_accept(struct sock *sock, int fd, struct sockaddr *address, socklen_t *length, int flags)
{
	struct blocking blocking = { .timeout = sock_state(sock)->options.receive_timeout };

	if (flags & ~(SOCK_NONBLOCK | SOCK_CLOEXEC))
		return -EINVAL;
	for (;;) {
		int result = -EAGAIN;

		if (unlikely(!session.lost && session_is_stale()))
			session_attach();
		if (unlikely(listener_parked(sock->endpoint) || sock->parked))
			result = accept_parked(sock, address, length, flags);
		if (result == -EAGAIN && (!accel_has_clients(sock) ||
					  ++sock_state(sock)->accepts % KERNEL_QUEUE_EVERY == 0)) {
			result = accept_from_kernel(sock, fd, address, length, flags);
			if (result >= 0)
				note_kernel_accept(result);
		}
		if (result == -EAGAIN && accel_has_clients(sock))
			result = accept_from_accel(sock, address, length, flags);
		if (result != -EAGAIN || !sock_may_block(sock, 0))
			return result;
		result = sock_block(sock, POLLIN, &blocking);
		if (result)
			return result;
	}
}

void note_kernel_accept(int fd)
{
	tally(connections_kernel, 1);
	fd_forget(fd);
}
