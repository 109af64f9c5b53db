/* Questions about a socket that its stand-in would answer wrongly. */
#include <linux/sockios.h>
#include <sys/ioctl.h>

#include "shim/socket/readiness.h"

static int put_value(void *to, socklen_t *room, const void *value, size_t length)
{
	if (!room)
		return -EFAULT;
	if ((int)*room < 0)
		return -EINVAL;
	length = min_of(length, *room);
	if (length && !to)
		return -EFAULT;
	if (length)
		memcpy(to, value, length);
	*room = (socklen_t)length;
	return 0;
}

static int put_int(void *to, socklen_t *room, int value)
{
	return put_value(to, room, &value, sizeof(value));
}

int put_name(int family, const struct address *host, uint16_t port, struct sockaddr *address,
	     socklen_t *length)
{
	union socket_name name;
	socklen_t size = name_join(&name, family, host, port);
	int result = put_value(address, length, &name, size);

	/* Unlike an option, a name that is cut short reports its whole length. */
	if (!result)
		*length = size;
	return result;
}

int sock_put_name(struct sock *sock, bool peer, struct sockaddr *address, socklen_t *length)
{
	const struct tuple *tuple = &sock->endpoint->tuple;

	return put_name(sock->family, peer ? &tuple->remote : &tuple->local,
			peer ? tuple->remote_port : tuple->local_port, address, length);
}

int sock_get_name(struct sock *sock, bool peer, struct sockaddr *address, socklen_t *length)
{
	if (peer)
		endpoint_settle(sock->endpoint);
	if (sock_has_left(sock))
		return USE_KERNEL;
	if (peer && (sock_status(sock) & (STATUS_CONNECTED | STATUS_ENDED)) != STATUS_CONNECTED)
		return -ENOTCONN;
	return sock_put_name(sock, peer, address, length);
}

static int ask_info(struct sock *sock, struct tcp_info *info)
{
	struct control_message request = { .op = CONTROL_INFO, .id = sock->id };

	if (session_request(&request, -1, NULL) < 0)
		return USE_KERNEL;
	*info = request.info;
	return sock_has_left(sock) ? USE_KERNEL : 0;
}

int sock_count_bytes(struct sock *sock, unsigned long request, int *count)
{
	struct endpoint *endpoint = sock->endpoint;
	struct tcp_info info;
	uint32_t status, value = 0;

	endpoint_settle(endpoint);
	if (sock_has_left(sock))
		return USE_KERNEL;
	status = sock_status(sock);
	if (request == FIONREAD && status & STATUS_CONNECTED)
		value = endpoint_unread(endpoint);
	if (request == SIOCOUTQ && status & STATUS_CONNECTED)
		value = endpoint_unacknowledged(endpoint) +
			(load_relaxed(&endpoint->requests) & REQUEST_SHUT_WRITE &&
			 !(status & STATUS_FIN_ACKED));
	if (request == SIOCOUTQNSD) {
		if (ask_info(sock, &info))
			return USE_KERNEL;
		value = info.tcpi_notsent_bytes;
	}
	if (!count)
		return -EFAULT;
	*count = (int)value;
	return 0;
}

static int get_from_info(struct sock *sock, int name, void *value, socklen_t *length)
{
	struct tcp_info info;

	endpoint_settle(sock->endpoint);
	if (ask_info(sock, &info))
		return USE_KERNEL;
	if (name == TCP_INFO)
		return put_value(value, length, &info, sizeof(info));
	return put_int(value, length,
		       (int)(name == TCP_MAXSEG ? info.tcpi_snd_mss : info.tcpi_pmtu));
}

/* For a listener, tcpi_unacked is the length of the accept queue. */
static int get_listener_info(struct sock *sock, int fd, void *value, socklen_t *length)
{
	struct tcp_info info = { 0 };
	socklen_t size = sizeof(info);
	int result = (int)sys(SYS_getsockopt, fd, IPPROTO_TCP, TCP_INFO, &info, &size);

	info.tcpi_unacked += listener_waiting(sock->endpoint);
	return result ?: put_value(value, length, &info, size);
}

static bool needs_kernels_connection(int level, int name)
{
	if (level == SOL_SOCKET)
		return name == SO_PEERNAME || name == SO_MEMINFO;
	if (level == IPPROTO_TCP)
		return name == TCP_CC_INFO || name == TCP_ZEROCOPY_RECEIVE;
	return level == SOL_TLS;
}

/* The one in use, or before that the one that was asked for. */
static int get_congestion(struct sock *sock, void *value, socklen_t *length)
{
	uint32_t id =
		sock->endpoint ? sock_state(sock)->options.congestion : sock->options.congestion;

	if (sock_kind(sock) == FILE_CONNECTION) {
		session_sync();
		if (sock_has_left(sock))
			return USE_KERNEL;
		if (sock_status(sock) & STATUS_CONNECTED)
			id = load_relaxed(&sock->endpoint->congestion);
	}
	return id ? put_value(value, length, congestion_name(id), CONGESTION_NAME_BYTES)
		  : USE_KERNEL;
}

int sock_get_option(struct sock *sock, int fd, int level, int name, void *value, socklen_t *length)
{
	bool tcp = level == IPPROTO_TCP;

	if (tcp && name == TCP_CONGESTION)
		return get_congestion(sock, value, length);
	if (sock_kind(sock) == FILE_FRESH)
		return USE_KERNEL;
	if (sock_kind(sock) == FILE_LISTENER)
		return tcp && name == TCP_INFO ? get_listener_info(sock, fd, value, length)
					       : USE_KERNEL;
	if (needs_kernels_connection(level, name))
		return sock_escape(sock, fd, REASON_option);
	if ((tcp && (name == TCP_INFO || name == TCP_MAXSEG)) ||
	    (level == IPPROTO_IP && name == IP_MTU) || (level == IPPROTO_IPV6 && name == IPV6_MTU))
		return get_from_info(sock, name, value, length);
	if (level == SOL_SOCKET && name == SO_ERROR) {
		endpoint_settle(sock->endpoint);
		if (sock_has_left(sock))
			return USE_KERNEL;
		return put_int(value, length, 0)
			       ?: put_int(value, length,
					  sock_status(sock) & STATUS_ENDED ? -sock_take_error(sock)
									   : 0);
	}
	if (!sock_lock(sock))
		return USE_KERNEL;
	options_flush(&sock_state(sock)->options, fd, false);
	sock_unlock(sock);
	return USE_KERNEL;
}
