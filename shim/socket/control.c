/* Changing a socket: setsockopt() and O_NONBLOCK. */
#include "shim/socket/readiness.h"
#include "shim/wait/channel.h"

/* No option that can be read back is longer. */
#define LONGEST_VALUE 64

static bool changes_nothing(int fd, int level, int name, const void *value, socklen_t length)
{
	uint8_t present[LONGEST_VALUE];
	socklen_t size = sizeof(present);

	return value && !sys(SYS_getsockopt, fd, level, name, present, &size) && size &&
	       size == length && !memcmp(present, value, size);
}

/* acceld reads these from the socket when it listens or connects. */
static bool is_read_at_opening(int level, int name)
{
	return level == SOL_SOCKET && (name == SO_BINDTODEVICE || name == SO_BINDTOIFINDEX);
}

static int set_unknown(struct sock *sock, int fd, int level, int name, const void *value,
		       socklen_t length)
{
	bool connection = sock_kind(sock) == FILE_CONNECTION;
	int result;

	if (changes_nothing(fd, level, name, value, length))
		return USE_KERNEL;
	if (sock_kind(sock) == FILE_FRESH && is_read_at_opening(level, name)) {
		sock->names_device = true;
		return USE_KERNEL;
	}
	/* A connection may accept what its stand-in would refuse, so it goes first. */
	if (connection && (level == IPPROTO_TCP || level == SOL_TLS))
		return sock_escape(sock, fd, REASON_option);
	result = (int)sys(SYS_setsockopt, fd, level, name, value, length);
	if (!result)
		sock_escape(sock, fd, REASON_option);
	/* The connection may be in a new socket now. */
	if (!result && connection && sock_status(sock) & STATUS_REPLACED)
		return USE_KERNEL;
	return result;
}

/* The socket is locked. Returns whether acceld has something new to read. */
static bool publish(struct sock *sock, int fd, enum option_id id)
{
	struct tcp_settings wanted;

	if (id == OPT_CORK)
		sock_set_cork(sock, false);
	/* Setting this pushes out what MSG_MORE held back. */
	if (id == OPT_NODELAY && sock_state(sock)->options.values[id])
		sock_set_cork(sock, false);
	if (!(option_traits(id) & SETTING))
		return false;
	wanted = options_settings(&sock_state(sock)->options, fd);
	if (!memcmp(&wanted, &sock->endpoint->settings, sizeof(wanted)))
		return false;
	sock->endpoint->settings = wanted;
	/* acceld reads the linger setting at close in any case. */
	return id != OPT_LINGER || sock_kind(sock) == FILE_LISTENER;
}

static int set_on_endpoint(struct sock *sock, int fd, enum option_id id, int name,
			   const void *value, socklen_t length)
{
	bool connection = sock_kind(sock) == FILE_CONNECTION, news;
	uint32_t requests = load_relaxed(&sock->endpoint->requests);
	int result;

	/* A bound socket refuses it, but an accepted one's stand-in is not bound. */
	if (id == OPT_V6ONLY && sock->family == AF_INET6)
		return -EINVAL;
	if (!sock_lock(sock))
		return USE_KERNEL;
	result = option_set(&sock_state(sock)->options, fd, id, name, value, length, connection);
	news = !result && publish(sock, fd, id);
	sock_unlock(sock);
	if (news)
		session_post(sock->id);
	/* The next client must not overtake it. */
	if (news && !connection)
		session_sync();
	if (connection && requests & ~load_relaxed(&sock->endpoint->requests) & REQUEST_CORK) {
		sock_note_action(sock);
		session_kick(sock->id);
	}
	if (id == OPT_RCVLOWAT || id == OPT_SNDBUF)
		channels_notify(sock->id);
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
		return set_unknown(sock, fd, level, name, value, length);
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
