#include "slowpath/net/established.h"

#include <errno.h>
#include <linux/sock_diag.h>
#include <sys/stat.h>

#include "slowpath/util/sockets.h"

/* From kernels after 6.1: TCP_AO_INFO, TCPI_OPT_USEC_TS, and Accurate ECN in `ecn_flags`. */
#define TCP_AUTHENTICATION_INFO 40
#define OPTION_MICROSECONDS 64u
#define ECN_ACCURATE 16u

/* struct tcp_info as far as tcpi_rcv_wnd, which came with Linux 6.2. */
union longer_info {
	struct tcp_info tcp;
	struct {
		uint8_t before[offsetof(struct tcp_info, tcpi_snd_wnd) + sizeof(uint32_t)];
		uint32_t rcv_wnd;
	};
};

/*
 * The options that would change the packets, each with the value that changes nothing. Those that
 * change only what a call does are the shim's concern.
 */
static const struct {
	int level, name, harmless;
} packet_options[] = {
	{ SOL_SOCKET, SO_MAX_PACING_RATE, -1 }, { SOL_SOCKET, SO_LOCK_FILTER, 0 },
	{ IPPROTO_TCP, TCP_REPAIR, 0 },		{ IPPROTO_TCP, TCP_TX_DELAY, 0 },
	{ IPPROTO_IP, IP_MINTTL, 0 },		{ IPPROTO_IPV6, IPV6_MINHOPCOUNT, 0 },
};

/* Options of that kind which read as empty, or fail, until they are set. */
static const struct {
	int level, name;
} packet_extensions[] = {
	{ IPPROTO_TCP, TCP_ULP },	{ IPPROTO_TCP, TCP_AUTHENTICATION_INFO },
	{ IPPROTO_IP, IP_OPTIONS },	{ IPPROTO_IPV6, IPV6_HOPOPTS },
	{ IPPROTO_IPV6, IPV6_DSTOPTS }, { IPPROTO_IPV6, IPV6_RTHDR },
};

/* Unlike getpeername(), SO_PEERNAME also answers during the handshake, and after a reset. */
static bool read_tuple(int fd, int family, struct tuple *tuple)
{
	union socket_name local = { .v6 = { 0 } }, remote = { .v6 = { 0 } };

	if (getsockname(fd, &local.any, &(socklen_t){ sizeof(local) }) ||
	    !socket_get(fd, SOL_SOCKET, SO_PEERNAME, &remote,
			family == AF_INET ? sizeof(remote.v4) : sizeof(remote.v6)))
		return false;
	name_split(&local, &tuple->local, &tuple->local_port);
	name_split(&remote, &tuple->remote, &tuple->remote_port);
	return true;
}

bool established_read_origin(int fd, struct socket_origin *origin, struct stat *status)
{
	if (fstat(fd, status))
		return false;
	*origin = (struct socket_origin){ .family = socket_option(fd, SO_DOMAIN),
					  .owner = status->st_uid,
					  .group = status->st_gid,
					  .device = socket_option(fd, SO_BINDTOIFINDEX),
					  .mark = (uint32_t)socket_option(fd, SO_MARK) };
	return true;
}

bool established_identify(const struct netns *netns, int fd, struct established *socket)
{
	struct socket_origin *origin = &socket->origin;
	struct socket_id *id = &socket->id;
	struct stat status;
	int tos = 0;

	memset(socket, 0, sizeof(*socket));
	/* Only a socket gets as far as fstat(), which could wait for another file's file system. */
	if (socket_option(fd, SO_PROTOCOL) != IPPROTO_TCP || !netns_has_socket(netns, fd) ||
	    !established_read_origin(fd, origin, &status) ||
	    (origin->family != AF_INET && origin->family != AF_INET6) ||
	    !read_tuple(fd, origin->family, &id->tuple) ||
	    !socket_get(fd, SOL_SOCKET, SO_COOKIE, &id->cookie, sizeof(id->cookie)))
		return false;
	id->device = origin->device;
	if (address_is_v4(&id->tuple.remote))
		socket_get(fd, IPPROTO_IP, IP_TOS, &tos, sizeof(tos));
	else
		socket_get(fd, IPPROTO_IPV6, IPV6_TCLASS, &tos, sizeof(tos));
	socket->tos = (uint8_t)(tos & ~ECN_MASK);
	socket->history = history_read(&netns->history_key, id->cookie, &status);
	return true;
}

static bool has_filter(int fd)
{
	socklen_t instructions = 0;

	/* This fails for an eBPF filter. */
	return getsockopt(fd, SOL_SOCKET, SO_GET_FILTER, NULL, &instructions) || instructions;
}

static bool has_plain_packets(int fd)
{
	for (size_t i = 0; i < ARRAY_SIZE(packet_options); i++) {
		int value;

		if (socket_get(fd, packet_options[i].level, packet_options[i].name, &value,
			       sizeof(value)) &&
		    value != packet_options[i].harmless)
			return false;
	}
	for (size_t i = 0; i < ARRAY_SIZE(packet_extensions); i++) {
		uint8_t value[64] = { 0 };
		socklen_t length = sizeof(value);

		if (!getsockopt(fd, packet_extensions[i].level, packet_extensions[i].name, value,
				&length) &&
		    length)
			return false;
	}
	return !has_filter(fd);
}

/*
 * Memory in the receive queue with no unread byte is out-of-order data. Behind unread bytes such
 * data goes unnoticed and is dropped, which a receiver may do even after a SACK (RFC 2018).
 */
static bool is_idle(int fd, const struct diag_socket *listed)
{
	uint32_t memory[SK_MEMINFO_VARS];

	if (listed->send_queue || listed->receive_queue > MOST_UNREAD)
		return false;
	return listed->receive_queue ||
	       (socket_get(fd, SOL_SOCKET, SO_MEMINFO, memory, sizeof(memory)) &&
		!memory[SK_MEMINFO_RMEM_ALLOC]);
}

enum fitness established_examine(struct netns *netns, int fd, struct established *socket)
{
	struct diag_socket listed;
	struct tcp_info info;
	enum role role;

	if (!socket_get(fd, IPPROTO_TCP, TCP_INFO, &info, sizeof(info)))
		return UNFIT;
	if (info.tcpi_state == KERNEL_STATE_SYN_SENT || info.tcpi_state == KERNEL_STATE_SYN_RECV)
		return UNFIT_YET;
	if (!netns->diag.netlink.socket)
		return UNFIT;
	if (!diag_read_established(&netns->diag, &socket->id, &listed) || listed.is_shut_down)
		return UNFIT_ENDED;
	if (listed.has_md5 || info.tcpi_options & OPTION_MICROSECONDS || !has_plain_packets(fd))
		return UNFIT;
	role = history_role(socket->history, fd, info);
	socket->role_is_guessed = role == ROLE_UNKNOWN;
	socket->origin.outgoing = role == ROLE_UNKNOWN
					  ? !diag_has_listener(&netns->diag, &socket->id)
					  : role == ROLE_CONNECTED;
	socket->origin.cgroup = listed.cgroup;
	socket->is_idle = is_idle(fd, &listed);
	return FIT;
}

/* The window that the peer has been offered. Before Linux 6.2 this is only an upper bound. */
static uint32_t offered_window(int fd, const union longer_info *info, socklen_t size,
			       uint32_t unread)
{
	uint32_t space;

	if (size >= offsetof(union longer_info, rcv_wnd) + sizeof(info->rcv_wnd))
		return info->rcv_wnd;
	space = (uint32_t)socket_option(fd, SO_RCVBUF) / 2;
	return max_of(info->tcp.tcpi_rcv_ssthresh, space - min_of(space, unread));
}

static void convert_info(const struct tcp_info *info, const struct established *socket,
			 const struct sysctls *sysctls, struct kernel_tcp *state)
{
	const bool stamped = info->tcpi_options & TCPI_OPT_TIMESTAMPS;
	const bool rebuilt = socket->history & HISTORY_REBUILT;

	state->options = OPTION_MSS | (stamped ? OPTION_TIMESTAMP : 0) |
			 (info->tcpi_options & TCPI_OPT_SACK ? OPTION_SACK : 0) |
			 (info->tcpi_options & TCPI_OPT_WSCALE ? OPTION_SCALE : 0);
	state->ecn = info->tcpi_options & TCPI_OPT_ECN || socket->history & HISTORY_ECN;
	state->snd_scale = info->tcpi_snd_wscale;
	state->rcv_scale = info->tcpi_rcv_wscale;
	state->snd_wnd = info->tcpi_snd_wnd;
	/* A rebuilt socket deducts room for timestamps if the sysctl is on, used or not. */
	state->mss = (uint16_t)min_of(
		info->tcpi_snd_mss +
			((rebuilt ? sysctls->tcp_timestamps : stamped) ? TIMESTAMP_BYTES : 0),
		(uint32_t)UINT16_MAX);
	state->srtt = info->tcpi_rtt;
	state->rttvar = info->tcpi_rttvar;
	state->min_rtt = min_of(info->tcpi_min_rtt, info->tcpi_rtt);
	state->cwnd = info->tcpi_snd_cwnd;
	state->ssthresh = info->tcpi_snd_ssthresh;
	state->retransmits = info->tcpi_total_retrans;
	/* Linux counts the SYN of an outgoing connection. */
	state->bytes_acked = info->tcpi_bytes_acked - (socket->origin.outgoing && !rebuilt);
	state->bytes_received = info->tcpi_bytes_received;
}

int established_read(struct netns *netns, int fd, const struct established *socket,
		     const struct sysctls *sysctls, struct kernel_tcp *state)
{
	static uint8_t unread[MOST_UNREAD];
	struct sequence_numbers numbers;
	struct diag_socket listed;
	union longer_info info;
	socklen_t size = sizeof(info);

	*state = (struct kernel_tcp){ .unread = unread, .timestamp_at = clock_now() };
	if (!socket_get(fd, IPPROTO_TCP, TCP_TIMESTAMP, &state->timestamp, sizeof(uint32_t)) ||
	    getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &size) ||
	    !diag_read_established(&netns->diag, &socket->id, &listed))
		return CONTROL_USE_KERNEL;
	state->unread_length = listed.receive_queue;
	/* A peek stops short at urgent data. */
	if (!is_idle(fd, &listed) ||
	    (state->unread_length && recv(fd, unread, state->unread_length,
					  MSG_PEEK | MSG_DONTWAIT) != state->unread_length))
		return -EBUSY;
	if (!mute_read_numbers(&netns->muter, fd, &numbers) || numbers.ecn_flags & ECN_ACCURATE)
		return CONTROL_USE_KERNEL;
	/*
	 * A segment that had passed the filter's place when that was attached may be taken in at
	 * any time. From here on that does no harm: the socket cannot acknowledge it.
	 */
	if (numbers.bytes_received != info.tcp.tcpi_bytes_received ||
	    numbers.snd_una != numbers.snd_nxt)
		return -EBUSY;
	state->snd_nxt = numbers.snd_nxt;
	state->rcv_nxt = numbers.rcv_nxt;
	state->rcv_wnd = offered_window(fd, &info, size, state->unread_length);
	convert_info(&info.tcp, socket, sysctls, state);
	return 0;
}

/* Some kernels refuse to disconnect a socket on which a thread is waiting. */
void established_disconnect(struct netns *netns, int fd)
{
	struct established socket;

	mute_unwatch(&netns->muter, fd);
	if (!socket_disconnect(fd) && established_identify(netns, fd, &socket))
		diag_destroy(&netns->diag, &socket.id);
}
