/* Changing a socket: setsockopt() and O_NONBLOCK. */
#include "shim/socket/readiness.h"
#include "shim/socket/wait/ready_set.h"

/*
 * Applies the new value of option @id to a connection's send queue. Returns whether to kick the
 * fast path.
 */
static bool apply_to_send_queue(struct sock *sock, enum option_id id)
{
	struct endpoint *endpoint = sock->endpoint;
	const int *values = sock_state(sock)->options.values;
	uint32_t requests = load_relaxed(&endpoint->requests);

	assert_locked(&sock_state(sock)->lock);
	/* Both push out what a cork or MSG_MORE has held back. TCP_NODELAY leaves the cork in. */
	if ((id == OPT_CORK && !values[id]) || (id == OPT_NODELAY && values[id])) {
		store_relaxed(&endpoint->tx_pushed, load_relaxed(&endpoint->tx.written));
		sock_set_cork(sock, false);
		return requests & REQUEST_CORK;
	}
	/*
	 * A waiting writer has asked for space by the old limit. Have that request granted at once,
	 * so that the writer asks again.
	 */
	if ((id == OPT_SNDBUF || id == OPT_NOTSENT_LOWAT) && requests & REQUEST_SPACE) {
		store_relaxed(&endpoint->sent_at, load_relaxed(&endpoint->tx_consumed));
		store_relaxed(&endpoint->space_at, load_relaxed(&endpoint->tx_consumed));
		return true;
	}
	return false;
}

/*
 * Copies the options that the daemons act on into the endpoint. Returns whether acceld must be
 * told.
 */
static bool publish(struct sock *sock, enum option_id id)
{
	struct tcp_settings wanted;

	assert_locked(&sock_state(sock)->lock);
	if (!(option_traits(id) & SETTING))
		return false;
	wanted = options_settings(&sock_state(sock)->options);
	if (!memcmp(&wanted, &sock->endpoint->settings, sizeof(wanted)))
		return false;
	sock->endpoint->settings = wanted;
	/* acceld reads the linger setting at close in any case. */
	return id != OPT_LINGER || sock_kind(sock) == FILE_LISTENER;
}

static int set_on_endpoint(struct sock *sock, int fd, enum option_id id, int name,
			   const void *value, socklen_t length)
{
	bool connection = sock_kind(sock) == FILE_CONNECTION, changed, kick;
	int result;

	/* A bound socket refuses IPV6_V6ONLY, but a placeholder socket may be unbound. */
	if (id == OPT_V6ONLY && sock->family == AF_INET6)
		return -EINVAL;
	if (!sock_lock(sock))
		return USE_KERNEL;
	result = option_set(&sock_state(sock)->options, fd, id, name, value, length, connection);
	changed = !result && publish(sock, id);
	kick = !result && connection && apply_to_send_queue(sock, id);
	sock_unlock(sock);
	if (changed)
		session_post(sock->id);
	/* A listener's new setting must apply to the very next client. */
	if (changed && !connection)
		session_sync();
	if (kick)
		session_kick(sock->id);
	if (id == OPT_RCVLOWAT || id == OPT_SNDBUF || id == OPT_NOTSENT_LOWAT)
		ready_sets_notify(sock->id);
	return result;
}

int sock_set_option(struct sock *sock, int fd, int level, int name, const void *value,
		    socklen_t length)
{
	enum option_id id = option_find(level, name, value, length);
	int result = 0;
	bool fresh = sock_kind(sock) == FILE_FRESH;

	if (!fresh && sock_has_left(sock))
		return USE_KERNEL;
	if (id == OPTION_COUNT)
		return sock_set_unsupported_option(
			sock, &(struct option_call){ fd, level, name, value, length });
	if (fresh) {
		process_lock();
		fresh = sock_kind(sock) == FILE_FRESH;
		if (fresh)
			result = option_set(&sock->options, fd, id, name, value, length, false);
		process_unlock();
	}
	return fresh ? result : set_on_endpoint(sock, fd, id, name, value, length);
}

void sock_set_nonblocking(struct sock *sock, bool on)
{
	process_lock();
	if (sock->endpoint)
		store_relaxed(&sock_state(sock)->nonblocking, on);
	else
		sock->nonblocking = on;
	process_unlock();
}
