/* connect(), deciding in the order of Linux's inet_stream_connect(). */
#include "shim/runtime/report.h"
#include "shim/socket/readiness.h"
#include "shim/socket/wait/epoll.h"
#include "shim/socket/wait/wait.h"

/* An IPv6 address may come without its last field, the scope. */
#define SHORTEST_V6_NAME offsetof(struct sockaddr_in6, sin6_scope_id)

/*
 * Copies the destination into @request. Returns false for anything but a well-formed address of the
 * socket's family, which is left to the kernel to judge.
 */
static bool read_destination(const struct sock *sock, const struct sockaddr *address,
			     socklen_t length, struct control_message *request)
{
	union socket_name name = { .v6 = { 0 } };
	struct address *to = &request->open.address;

	if (!address || length > sizeof(struct sockaddr_storage) ||
	    length < (sock->family == AF_INET ? sizeof(name.v4) : SHORTEST_V6_NAME))
		return false;
	memcpy(&name, address, min_of(length, sizeof(name)));
	if (name.any.sa_family != sock->family)
		return false;
	name_split(&name, to, &request->open.port);
	return true;
}

/* For how long acceld's word that an address is this host's own is trusted. */
#define OWN_ADDRESS_LIFE SECOND

/* The last such address, which saves asking acceld at each connect(). Under the process lock. */
static struct {
	struct address address;
	uint64_t until;
} own_address;

/* Whether @to is known to be on this host, as a wildcard always is. */
static bool is_on_this_host(const struct address *to)
{
	return address_is_loopback(to) || address_is_any(to) ||
	       (address_equal(to, &own_address.address) && clock_now() < own_address.until);
}

/* Has acceld start the handshake. Returns 0, a negative errno or USE_KERNEL. */
static int begin(struct sock *sock, int fd, const struct sockaddr *address, socklen_t length)
{
	struct control_message request = { .op = CONTROL_CONNECT };
	struct address destination;
	bool claimed = false;
	int id = USE_KERNEL;

	if (!read_destination(sock, address, length, &request) ||
	    is_on_this_host(&request.open.address))
		return USE_KERNEL;
	/* The reply overwrites the request. */
	destination = request.open.address;
	if (sock_may_open(sock, fd)) {
		request.open.settings = options_settings(&sock->options);
		id = endpoint_reach_or_drop(spares_connect(sock, fd, &request, &claimed));
	}
	if (id == CONTROL_ON_THIS_HOST) {
		own_address.address = destination;
		own_address.until = clock_now() + OWN_ADDRESS_LIFE;
		return USE_KERNEL;
	}
	if (id < 0)
		return id;
	log_at(LOG_DEBUG, "descriptor %d connects through accel", fd);
	tally(connections_accelerated, 1);
	sock_open(sock, (uint32_t)id, FILE_CONNECTION);
	sock_state(sock)->connecting = true;
	if (claimed)
		session_post((uint32_t)id);
	return 0;
}

void note_kernel_connect(int fd, int error)
{
	struct file *file;

	/*
	 * After any other error the socket is still fresh, and accel may serve the next connect().
	 */
	if (error && error != EINPROGRESS && error != EINTR)
		return;
	process_lock();
	file = file_get(fd, FILE_FRESH);
	if (file && !in_hooked_vfork_child()) {
		log_at(LOG_DEBUG, "descriptor %d connects through the kernel", fd);
		tally(connections_kernel, 1);
		tracked_connecting(as_sock(file));
	}
	if (file)
		file_put(file);
	process_unlock();
	tracked_opened(fd);
}

/*
 * Makes a socket fresh again after a failed connect(), so that it can be reused. Its descriptors
 * get a new object, since other threads may still use the old one.
 */
static void make_fresh(struct sock *sock)
{
	struct sock_state *state = sock_state(sock);
	struct sock *heir = NULL;
	int fd;

	process_lock();
	fd = load_relaxed(&sock->file.fd);
	if (fd >= 0 && !in_vfork_child()) {
		shared_lock(&state->lock, RANK_SOCKET);
		options_flush(&state->options, fd, false);
		registrations_restore(sock, true);
		shared_unlock(&state->lock);
		heir = sock_create(fd, sock->family, load_relaxed(&state->nonblocking));
		table_replace(&sock->file, heir ? &heir->file : NULL);
	}
	if (heir) {
		heir->options = state->options;
		heir->names_device = sock->names_device;
		heir->registrations = sock->registrations;
		sock->registrations = NULL;
	}
	process_unlock();
}

/*
 * Finishes a connect() whose connection was handed back, and whose descriptor was closed, as it
 * waited.
 */
COLD static int conclude_in_kernel(struct sock *sock, struct blocking *blocking, int pending)
{
	const struct tuple *tuple = &sock->endpoint->tuple;
	union socket_name name;
	socklen_t length = name_join(&name, sock->family, &tuple->remote, tuple->remote_port);
	int socket = own_fd(&sock->kept), result;

	if (socket < 0)
		return -EBADF;
	result = wait_for_fd(socket, POLLOUT,
			     sock_may_block(sock, 0) ? blocking_deadline(blocking) : 0);
	if (result <= 0)
		return result ? call_interruption(blocking->timeout) : pending;
	/* This collects the outcome of the handshake. */
	result = (int)sys(SYS_connect, socket, &name, length);
	return result == -EISCONN ? 0 : result;
}

/* Waits for the handshake if the socket may block, and returns what connect() should. */
static int conclude(struct sock *sock, int fd, bool just_begun)
{
	struct blocking blocking = { .timeout = sock_state(sock)->options.send_timeout };
	int pending = just_begun ? -EINPROGRESS : -EALREADY, result;

	/* Linux returns EINPROGRESS even if the handshake has finished by then. */
	if (just_begun && !sock_may_block(sock, 0))
		return pending;
	while (!(sock_status(sock) & (STATUS_CONNECTED | STATUS_ENDED))) {
		if (sock_has_left(sock))
			return sock_is_at_fd(sock, fd)
				       ? USE_KERNEL
				       : conclude_in_kernel(sock, &blocking, pending);
		result = sock_may_block(sock, 0) ? sock_block(sock, POLLOUT, &blocking) : -EAGAIN;
		if (result)
			return result == -EAGAIN ? pending : result;
	}
	sock_state(sock)->connecting = false;
	/*
	 * A server may accept and reset before this thread runs again. connect() has then
	 * succeeded.
	 */
	if (!(sock_status(sock) & STATUS_ENDED) ||
	    (just_begun && sock_status(sock) & STATUS_CONNECTED))
		return 0;
	result = sock_take_error(sock) ?: -ECONNABORTED;
	make_fresh(sock);
	return result;
}

int sock_connect(struct sock *sock, int fd, const struct sockaddr *address, socklen_t length)
{
	bool fresh;
	int result;

	process_lock();
	fresh = sock_kind(sock) == FILE_FRESH;
	result = !fresh ? 0 : sock->file.fd_count ? begin(sock, fd, address, length) : USE_KERNEL;
	process_unlock();
	if (result || fresh)
		return result ?: conclude(sock, fd, true);

	if (!address || length < sizeof(sa_family_t) || length > sizeof(struct sockaddr_storage))
		return address ? -EINVAL : -EFAULT;
	/*
	 * A listener refuses connect(), unless the family is AF_UNSPEC or it has been shut down.
	 * Those two cases change its state, so it goes to the kernel.
	 */
	if (address->sa_family == AF_UNSPEC ||
	    (sock_kind(sock) == FILE_LISTENER && sock_status(sock) & STATUS_ENDED))
		return sock_escape(sock, fd, REASON_call);
	if (sock_kind(sock) == FILE_LISTENER || sock_has_left(sock))
		return USE_KERNEL;
	/* A muted socket knows whether a connect() has reported the end of its handshake yet. */
	if (sock->taken_over_at && sock_status(sock) == STATUS_CONNECTED)
		return USE_KERNEL;
	return sock_state(sock)->connecting ? conclude(sock, fd, false) : -EISCONN;
}
