/*
 * getsockopt(), getsockname(), getpeername() and the ioctls that count bytes, where the placeholder
 * socket would answer wrongly.
 */
#include <linux/sock_diag.h>
#include <linux/sockios.h>
#include <linux/tls.h>
#include <sched.h>
#include <sys/ioctl.h>

#include "common/wire/kernel_states.h"
#include "shim/socket/readiness.h"

/* Room for any kernel's struct tcp_info, which has 280 bytes in Linux 7.3. */
#define LONGEST_INFO 512

/* The part of struct tcp_info that Linux 6.1 has. tcpi_rcv_wnd follows it. */
#define INFO_OF_6_1 (offsetof(struct tcp_info, tcpi_snd_wnd) + sizeof(uint32_t))

/* What is reported while acceld does not answer: IPv6's smallest MTU, and an MSS that fits it. */
#define ASSUMED_MTU 1280
#define ASSUMED_MSS 1208

/* IP_PROTOCOL, which older headers lack. For TCP it gives the local port. */
#define IP_LOCAL_NUMBER 52

/* struct ip6_mtuinfo, which glibc and the kernel's headers cannot both declare. */
struct path_mtu {
	struct sockaddr_in6 address;
	uint32_t mtu;
};

#define OPTION(level, name) ((uint64_t)(uint32_t)(level) << 32 | (uint32_t)(name))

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
	if (sock_has_left(sock))
		return USE_KERNEL;
	if (peer && (sock_status(sock) & (STATUS_CONNECTED | STATUS_ENDED)) != STATUS_CONNECTED)
		return -ENOTCONN;
	return sock_put_name(sock, peer, address, length);
}

/* The state of a connection, as far as its endpoint shows that. */
static uint8_t estimate_state(struct sock *sock)
{
	uint32_t status = sock_status(sock);
	bool has_shut_down = load_relaxed(&sock->endpoint->requests) & REQUEST_SHUT_WRITE;

	if (status & STATUS_ENDED)
		return KERNEL_STATE_CLOSE;
	if (!(status & STATUS_CONNECTED))
		return KERNEL_STATE_SYN_SENT;
	if (status & STATUS_PEER_FIN)
		return has_shut_down ? KERNEL_STATE_LAST_ACK : KERNEL_STATE_CLOSE_WAIT;
	if (!has_shut_down)
		return KERNEL_STATE_ESTABLISHED;
	return status & STATUS_FIN_ACKED ? KERNEL_STATE_FIN_WAIT2 : KERNEL_STATE_FIN_WAIT1;
}

static int ask_info(struct sock *sock, struct conn_info *info)
{
	struct control_message request = { .op = CONTROL_INFO, .id = sock->id };

	if (session_request(&request, -1, NULL) >= 0) {
		*info = request.info;
	} else if (request.result == -ETIMEDOUT) {
		/* The placeholder socket would call a live connection closed, or a dead one open.
		 */
		*info = (struct conn_info){ .room = { 0 } };
		info->tcp.tcpi_state = estimate_state(sock);
		info->tcp.tcpi_notsent_bytes = endpoint_unacknowledged(sock->endpoint);
		info->tcp.tcpi_snd_mss = info->tcp.tcpi_rcv_mss = ASSUMED_MSS;
		info->tcp.tcpi_pmtu = ASSUMED_MTU;
	} else {
		return USE_KERNEL;
	}
	return sock_has_left(sock) ? USE_KERNEL : 0;
}

int sock_count_bytes(struct sock *sock, unsigned long request, int *count)
{
	struct endpoint *endpoint = sock->endpoint;
	struct conn_info info;
	uint32_t status, value = 0;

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
		value = info.tcp.tcpi_notsent_bytes;
	}
	if (!count)
		return -EFAULT;
	*count = (int)value;
	return 0;
}

/* The placeholder socket's TCP_INFO, which has this kernel's length. */
struct kernel_info {
	socklen_t length;
	union {
		struct tcp_info tcp;
		uint8_t bytes[LONGEST_INFO];
	};
};

static int read_kernel_info(int fd, struct kernel_info *info)
{
	*info = (struct kernel_info){ .length = sizeof(info->bytes), .bytes = { 0 } };
	return (int)sys(SYS_getsockopt, fd, IPPROTO_TCP, TCP_INFO, info->bytes, &info->length);
}

static int put_info(int fd, const struct conn_info *info, void *value, socklen_t *length)
{
	struct kernel_info whole;
	int result = read_kernel_info(fd, &whole);

	memcpy(whole.bytes, &info->tcp, INFO_OF_6_1);
	memcpy(whole.bytes + INFO_OF_6_1, &info->receive_window, sizeof(info->receive_window));
	return result ?: put_value(value, length, whole.bytes, whole.length);
}

static int put_path_mtu(uint32_t mtu, void *value, socklen_t *length)
{
	const struct path_mtu path = { .mtu = mtu };

	if (length && *length < sizeof(path))
		return -EINVAL;
	return put_value(value, length, &path, sizeof(path));
}

/* Answers the options for which acceld must be asked. */
static int get_from_info(struct sock *sock, int fd, uint64_t option, void *value, socklen_t *length)
{
	struct conn_info info;

	if (ask_info(sock, &info))
		return USE_KERNEL;
	switch (option) {
	case OPTION(IPPROTO_TCP, TCP_INFO):
		return put_info(fd, &info, value, length);
	case OPTION(IPPROTO_TCP, TCP_MAXSEG):
		return put_int(value, length, (int)info.tcp.tcpi_snd_mss);
	case OPTION(IPPROTO_TCP, TCP_TIMESTAMP):
		return put_int(value, length, (int)info.timestamp);
	case OPTION(IPPROTO_IPV6, IPV6_PATHMTU):
		return put_path_mtu(info.tcp.tcpi_pmtu, value, length);
	default:
		return put_int(value, length, (int)info.tcp.tcpi_pmtu);
	}
}

/* For a listener, tcpi_unacked is the length of the accept queue. */
static int get_listener_info(struct sock *sock, int fd, void *value, socklen_t *length)
{
	struct kernel_info info;
	int result = read_kernel_info(fd, &info);

	info.tcp.tcpi_unacked += listener_waiting(sock->endpoint);
	return result ?: put_value(value, length, info.bytes, info.length);
}

/* TCP_CONGESTION: the algorithm in use or, until the socket is connected, the one that was set. */
static int get_congestion(struct sock *sock, void *value, socklen_t *length)
{
	uint32_t id = sock_options(sock)->congestion;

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

/* @id is OPT_SNDBUF or OPT_RCVBUF. Returns 0 for a default that is not yet known. */
static uint32_t buffer_size(struct sock *sock, enum option_id id)
{
	struct endpoint *endpoint = sock->endpoint;

	if (sock_state(sock)->options.values[id] || !(sock_status(sock) & STATUS_CONNECTED))
		return (uint32_t)sock_state(sock)->options.values[id];
	return load_relaxed(id == OPT_SNDBUF ? &endpoint->send_buffer : &endpoint->receive_buffer);
}

static int get_buffer_size(struct sock *sock, enum option_id id, void *value, socklen_t *length)
{
	uint32_t size = buffer_size(sock, id);

	return size ? put_int(value, length, (int)size) : USE_KERNEL;
}

/* SO_MEMINFO. accel's queues count only payload, where Linux adds its own overhead. */
static int get_memory_info(struct sock *sock, int fd, void *value, socklen_t *length)
{
	uint32_t figures[2 * SK_MEMINFO_VARS] = { 0 };
	socklen_t size = sizeof(figures);
	int result = (int)sys(SYS_getsockopt, fd, SOL_SOCKET, SO_MEMINFO, figures, &size);
	uint32_t status;

	status = sock_status(sock);
	if (status & STATUS_CONNECTED)
		figures[SK_MEMINFO_RMEM_ALLOC] = endpoint_unread(sock->endpoint);
	if ((status & (STATUS_CONNECTED | STATUS_ENDED)) == STATUS_CONNECTED)
		figures[SK_MEMINFO_WMEM_QUEUED] = endpoint_unacknowledged(sock->endpoint);
	figures[SK_MEMINFO_RCVBUF] = buffer_size(sock, OPT_RCVBUF) ?: figures[SK_MEMINFO_RCVBUF];
	figures[SK_MEMINFO_SNDBUF] = buffer_size(sock, OPT_SNDBUF) ?: figures[SK_MEMINFO_SNDBUF];
	return result ?: put_value(value, length, figures, size);
}

static int get_error(struct sock *sock, void *value, socklen_t *length)
{
	if (sock_has_left(sock))
		return USE_KERNEL;
	return put_int(value, length, 0)
		       ?: put_int(value, length,
				  sock_status(sock) & STATUS_ENDED ? -sock_take_error(sock) : 0);
}

/*
 * SO_PEERNAME. Unlike getpeername(), it works during the handshake and after the connection has
 * ended, and refuses a buffer that is longer than the address.
 */
static int get_peer_name(struct sock *sock, void *value, socklen_t *length)
{
	const struct tuple *tuple = &sock->endpoint->tuple;
	union socket_name name;
	socklen_t size = name_join(&name, sock->family, &tuple->remote, tuple->remote_port);

	return length && *length > size ? -EINVAL : put_value(value, length, &name, size);
}

/*
 * TCP_ZEROCOPY_RECEIVE. Answers that no byte can be mapped and that recv() must fetch them all, as
 * Linux is always free to.
 */
static int get_zerocopy_receive(struct sock *sock, int fd, void *value, socklen_t *length)
{
	int result = (int)sys(SYS_getsockopt, fd, IPPROTO_TCP, TCP_ZEROCOPY_RECEIVE, value, length);
	struct tcp_zerocopy_receive answer = { 0 };
	uint32_t status;

	if (result)
		return result;
	status = sock_status(sock);
	memcpy(&answer, value, min_of(*length, sizeof(answer)));
	answer.recv_skip_hint = answer.inq =
		status & STATUS_CONNECTED ? endpoint_unread(sock->endpoint) : 0;
	memcpy(value, &answer, min_of(*length, sizeof(answer)));
	return !answer.inq && status & STATUS_PEER_FIN ? -EIO : 0;
}

/* Returns USE_KERNEL if the placeholder socket can answer, or the connection has left accel. */
static int get_from_connection(struct sock *sock, int fd, uint64_t option, void *value,
			       socklen_t *length)
{
	bool tls = option_is_set(&sock_state(sock)->options, OPT_TLS);
	bool connected = sock_status(sock) & STATUS_CONNECTED;

	switch (option) {
	case OPTION(SOL_SOCKET, SO_ERROR):
		return get_error(sock, value, length);
	/* acceld changes these two on a socket that it mutes. */
	case OPTION(SOL_SOCKET, SO_KEEPALIVE):
		return put_int(value, length, sock_state(sock)->options.values[OPT_KEEPALIVE]);
	case OPTION(IPPROTO_TCP, TCP_USER_TIMEOUT):
		return put_int(value, length, sock_state(sock)->options.values[OPT_USER_TIMEOUT]);
	case OPTION(SOL_SOCKET, SO_GET_FILTER):
		/* The filter on a muted socket is acceld's. */
		return put_value(value, length, "", 0);
	case OPTION(SOL_SOCKET, SO_SNDBUF):
		return get_buffer_size(sock, OPT_SNDBUF, value, length);
	case OPTION(SOL_SOCKET, SO_RCVBUF):
	case OPTION(IPPROTO_TCP, TCP_WINDOW_CLAMP): /* the window can offer the whole buffer */
		return get_buffer_size(sock, OPT_RCVBUF, value, length);
	case OPTION(SOL_SOCKET, SO_MEMINFO):
		return get_memory_info(sock, fd, value, length);
	case OPTION(SOL_SOCKET, SO_PEERNAME):
		return get_peer_name(sock, value, length);
	case OPTION(SOL_SOCKET, SO_INCOMING_CPU):
		/* Report the caller's CPU, as under RFS, where packets follow their reader. */
		return connected ? put_int(value, length, sched_getcpu()) : USE_KERNEL;
	case OPTION(IPPROTO_TCP, TCP_CC_INFO):
		/* Linux's CUBIC has nothing to report either. */
		return put_value(value, length, "", 0);
	case OPTION(IPPROTO_TCP, TCP_ZEROCOPY_RECEIVE):
		return get_zerocopy_receive(sock, fd, value, length);
	case OPTION(IPPROTO_TCP, TCP_ULP):
		return tls ? put_value(value, length, (char[16]){ "tls" }, 16) : USE_KERNEL;
	case OPTION(SOL_TLS, TLS_TX):
	case OPTION(SOL_TLS, TLS_RX):
		/* No keys are set, since setting them causes a hand-back. */
		return tls ? -EBUSY : USE_KERNEL;
	case OPTION(IPPROTO_IP, IP_LOCAL_NUMBER):
		/* The placeholder socket says whether this kernel has the option. */
		return (int)sys(SYS_getsockopt, fd, IPPROTO_IP, IP_LOCAL_NUMBER, value, length)
			       ?: put_int(value, length, ntohs(sock->endpoint->tuple.local_port));
	case OPTION(IPPROTO_IPV6, IPV6_MTU):
	case OPTION(IPPROTO_IPV6, IPV6_PATHMTU):
		return sock->family == AF_INET6 ? get_from_info(sock, fd, option, value, length)
						: USE_KERNEL;
	case OPTION(IPPROTO_IP, IP_MTU):
	case OPTION(IPPROTO_TCP, TCP_INFO):
	case OPTION(IPPROTO_TCP, TCP_MAXSEG):
	case OPTION(IPPROTO_TCP, TCP_TIMESTAMP):
		return get_from_info(sock, fd, option, value, length);
	default:
		return USE_KERNEL;
	}
}

int sock_get_option(struct sock *sock, int fd, int level, int name, void *value, socklen_t *length)
{
	uint64_t option = OPTION(level, name);
	int result;

	if (option == OPTION(IPPROTO_TCP, TCP_CONGESTION))
		return get_congestion(sock, value, length);
	if (sock_kind(sock) == FILE_LISTENER && option == OPTION(IPPROTO_TCP, TCP_INFO))
		return get_listener_info(sock, fd, value, length);
	if (sock_kind(sock) != FILE_CONNECTION || sock_has_left(sock))
		return USE_KERNEL;
	result = get_from_connection(sock, fd, option, value, length);
	if (result == USE_KERNEL && sock_lock(sock)) {
		options_flush(&sock_state(sock)->options, fd, false);
		sock_unlock(sock);
	}
	return result;
}
