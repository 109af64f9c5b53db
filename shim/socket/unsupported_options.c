/*
 * setsockopt() for an option that accel does not honour. The socket goes to the kernel, but only if
 * the call succeeds and changes the option. Trying the call on the placeholder socket shows that.
 */
#include <linux/net_tstamp.h>

#include "shim/socket/readiness.h"

/* Longer values are compared only in part. All such options are empty until they are set. */
#define LONGEST_VALUE 64

/* From Linux 6.7. */
#define TCP_AUTHENTICATION_ADD_KEY 38
#define TCP_AUTHENTICATION_INFO 40

/* From Linux 6.15. */
#define TCP_LONGEST_RTO 44
#define TCP_SHORTEST_RTO 45
#define TCP_LONGEST_ACK_DELAY 46

/*
 * The options that change a connection's segments or results, and that it may have got unseen, as
 * from an inherited listener. shim/socket/direct/inspect.c has those that rule out rings too.
 * IPV6_UNICAST_HOPS is left to acceld, since its default depends on the route.
 */
static const struct {
	int level, name;
} kernels_own[] = {
	{ SOL_SOCKET, SO_DONTROUTE },
	{ SOL_SOCKET, SO_ZEROCOPY },
	{ SOL_SOCKET, SO_TXTIME },
	{ SOL_SOCKET, SO_LOCK_FILTER },
	{ IPPROTO_IP, IP_OPTIONS },
	{ IPPROTO_IP, IP_MINTTL },
	{ IPPROTO_IP, IP_TRANSPARENT },
	{ IPPROTO_IP, IP_RECVERR },
	{ IPPROTO_IP, IP_MTU_DISCOVER },
	{ IPPROTO_IPV6, IPV6_MINHOPCOUNT },
	{ IPPROTO_IPV6, IPV6_RECVERR },
	{ IPPROTO_IPV6, IPV6_MTU_DISCOVER },
	{ IPPROTO_IPV6, IPV6_HOPOPTS },
	{ IPPROTO_IPV6, IPV6_DSTOPTS },
	{ IPPROTO_IPV6, IPV6_RTHDR },
	{ IPPROTO_TCP, TCP_LINGER2 },
	{ IPPROTO_TCP, TCP_THIN_LINEAR_TIMEOUTS },
	{ IPPROTO_TCP, TCP_LONGEST_RTO },
	{ IPPROTO_TCP, TCP_SHORTEST_RTO },
	{ IPPROTO_TCP, TCP_LONGEST_ACK_DELAY },
};

/* The outcome of a getsockopt(). */
struct reading {
	int result;
	socklen_t length;
	uint8_t bytes[LONGEST_VALUE];
};

static int set_in_kernel(const struct option_call *call)
{
	return (int)sys(SYS_setsockopt, call->fd, call->level, call->name, call->value,
			call->length);
}

static struct reading read_from_kernel(int fd, int level, int name)
{
	struct reading reading = { -ENOPROTOOPT, LONGEST_VALUE };

	/* SO_GET_FILTER counts its length in instructions, and would overrun the buffer. */
	if (level != SOL_SOCKET || name != SO_GET_FILTER)
		reading.result =
			(int)sys(SYS_getsockopt, fd, level, name, reading.bytes, &reading.length);
	return reading;
}

static bool is_changed(int fd, int blank, int level, int name)
{
	const struct reading now = read_from_kernel(fd, level, name);
	const struct reading usual = read_from_kernel(blank, level, name);

	return memcmp(&now, &usual, sizeof(now)) != 0;
}

bool socket_has_unsupported_option(int fd, int blank, const struct options *options)
{
	const struct reading algorithm = read_from_kernel(fd, IPPROTO_TCP, TCP_CONGESTION);

	for (size_t i = 0; i < ARRAY_SIZE(kernels_own); i++) {
		if (is_changed(fd, blank, kernels_own[i].level, kernels_own[i].name))
			return true;
	}
	/* IP_TOS sets the priority too. */
	if (!option_is_set(options, OPT_TOS) && is_changed(fd, blank, SOL_SOCKET, SO_PRIORITY))
		return true;
	return !congestion_named((const char *)algorithm.bytes, algorithm.length) &&
	       is_changed(fd, blank, IPPROTO_TCP, TCP_CONGESTION);
}

/*
 * Whether a call that succeeded on the placeholder socket has left the option as the program saw
 * it.
 */
static bool changed_nothing(struct sock *sock, const struct option_call *call,
			    const struct reading *before)
{
	struct reading now = { 0, LONGEST_VALUE };

	/* The placeholder socket's default is not an algorithm that accel would use. */
	if (call->level == IPPROTO_TCP && call->name == TCP_CONGESTION)
		return false;
	/* If the shim answers for this option, compare with that and not the placeholder. */
	now.result =
		sock_get_option(sock, call->fd, call->level, call->name, now.bytes, &now.length);
	if (now.result != USE_KERNEL)
		return !now.result && call->value && call->length >= now.length &&
		       !memcmp(now.bytes, call->value, now.length);
	now = read_from_kernel(call->fd, call->level, call->name);
	/*
	 * If a value was set and the reading is empty, the reading says nothing about that value.
	 */
	return !now.result && (now.length || !call->length) && !memcmp(&now, before, sizeof(now));
}

static int int_value(const struct option_call *call)
{
	int number;

	memcpy(&number, call->value, sizeof(number));
	return number;
}

/* The error that an open connection gives for a call that its placeholder would accept, or 0. */
static int refusal_when_open(const struct option_call *call)
{
	struct option_call off = { call->fd, call->level, call->name, &(int){ 0 }, sizeof(int) };

	/* The filter on a muted socket is acceld's. */
	if (call->level == SOL_SOCKET && call->name == SO_DETACH_FILTER)
		return -ENOENT;
	if (call->level != IPPROTO_TCP)
		return 0;
	switch (call->name) {
	case TCP_FASTOPEN:
	case TCP_FASTOPEN_CONNECT:
	case TCP_FASTOPEN_NO_COOKIE:
		return set_in_kernel(&off) ?: -EINVAL;
	case TCP_WINDOW_CLAMP:
		return int_value(call) ? 0 : -EINVAL;
	case TCP_QUEUE_SEQ:
		return -EPERM;
	case TCP_AUTHENTICATION_ADD_KEY:
		/* Only a connection that has had keys from its start may get more. */
		return read_from_kernel(call->fd, IPPROTO_TCP, TCP_AUTHENTICATION_INFO).result ==
				       -ENOPROTOOPT
			       ? -ENOPROTOOPT
			       : -EINVAL;
	default:
		return 0;
	}
}

/*
 * Whether the call can be tried only on a connected socket, so that the hand-back must come first.
 */
static bool needs_connected_socket(struct sock *sock, const struct option_call *call)
{
	static const char ipsec[] = "espintcp";

	if (call->level == SOL_TLS)
		return option_is_set(&sock_state(sock)->options, OPT_TLS);
	/* Linux numbers timestamps by sequence number only on a connection. */
	if (call->level == SOL_SOCKET)
		return (call->name == SO_TIMESTAMPING_OLD || call->name == SO_TIMESTAMPING_NEW) &&
		       int_value(call) > 0 && int_value(call) & SOF_TIMESTAMPING_OPT_ID;
	/* On the placeholder socket this protocol would frame the bytes that a hand-back writes. */
	return call->level == IPPROTO_TCP && call->name == TCP_ULP &&
	       call->length >= strlen(ipsec) && !memcmp(call->value, ipsec, strlen(ipsec));
}

/* Whether acceld reads the option from the socket itself, when that listens or connects. */
static bool is_read_at_opening(int level, int name)
{
	return level == SOL_SOCKET && (name == SO_BINDTODEVICE || name == SO_BINDTOIFINDEX);
}

/* Whether the option changes how bytes that have already arrived are read. */
static bool affects_reading(const struct option_call *call)
{
	return (call->level == SOL_SOCKET && call->name == SO_PEEK_OFF) ||
	       (call->level == IPPROTO_TCP && (call->name == TCP_INQ || call->name == TCP_ULP));
}

/*
 * Whether the connection has timed out, and the option can no longer matter. It then stays in
 * accel, since a hand-back could give the kernel only a reset to report.
 */
static bool comes_after_a_time_out(struct sock *sock, const struct option_call *call)
{
	const uint32_t ended = STATUS_CONNECTED | STATUS_ENDED;
	uint32_t status = sock_status(sock), error = load_relaxed(&sock->endpoint->error);

	return (status & ended) == ended && error && error != ECONNRESET && error != EPIPE &&
	       !(endpoint_unread(sock->endpoint) && affects_reading(call));
}

int sock_set_unsupported_option(struct sock *sock, const struct option_call *call)
{
	bool connection = sock_kind(sock) == FILE_CONNECTION;
	bool open = connection && !(sock_status(sock) & STATUS_ENDED);
	struct reading before;
	int result;

	if (sock_kind(sock) == FILE_FRESH && is_read_at_opening(call->level, call->name)) {
		sock->names_device = true;
		return USE_KERNEL;
	}
	if (open && call->value && (int)call->length >= (int)sizeof(int)) {
		if (needs_connected_socket(sock, call))
			return sock_escape(sock, call->fd, REASON_option);
		result = refusal_when_open(call);
		if (result)
			return result;
	}
	before = read_from_kernel(call->fd, call->level, call->name);
	result = set_in_kernel(call);
	/* IPV6_ADDRFORM needs a connection whose peer has an IPv4 address. */
	if (open && result == -ENOTCONN && call->level == IPPROTO_IPV6)
		return address_is_v4(&sock->endpoint->tuple.remote)
			       ? sock_escape(sock, call->fd, REASON_option)
			       : -EADDRNOTAVAIL;
	if (result || changed_nothing(sock, call, &before))
		return result;
	if (connection && comes_after_a_time_out(sock, call))
		return 0;
	sock_escape(sock, call->fd, REASON_option);
	/* The connection may be in a new socket now, and rebuilding it resets some TCP options. */
	if (connection && (sock_status(sock) & STATUS_REPLACED || call->level == IPPROTO_TCP))
		return USE_KERNEL;
	return 0;
}
