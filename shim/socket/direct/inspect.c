/* Questions to a tracked connection's kernel socket. */
#include <fcntl.h>
#include <linux/sockios.h>
#include <sys/ioctl.h>

#include "common/wire/kernel_states.h"
#include "shim/socket/direct/conn.h"

/* Only the loopback device has a path MTU this large. */
#define LOOPBACK_MTU 65535

#define COUNT_ATTEMPTS 4

/* The options that change what a read or write does, each with the value that changes nothing. */
static const struct {
	int level, name, harmless;
} ruling_options[] = {
	{ SOL_SOCKET, SO_RCVLOWAT, 1 },
	{ SOL_SOCKET, SO_PEEK_OFF, -1 },
	{ SOL_SOCKET, SO_TIMESTAMP_OLD, 0 },
	{ SOL_SOCKET, SO_TIMESTAMPNS_OLD, 0 },
	{ SOL_SOCKET, SO_TIMESTAMP_NEW, 0 },
	{ SOL_SOCKET, SO_TIMESTAMPNS_NEW, 0 },
	{ SOL_SOCKET, SO_TIMESTAMPING_OLD, 0 },
	{ SOL_SOCKET, SO_TIMESTAMPING_NEW, 0 },
	{ SOL_SOCKET, SO_MAX_PACING_RATE, -1 },
	{ IPPROTO_TCP, TCP_INQ, 0 },
	{ IPPROTO_TCP, TCP_ULP, 0 },
	{ IPPROTO_TCP, TCP_REPAIR, 0 },
	{ IPPROTO_TCP, TCP_TX_DELAY, 0 },
};

static int read_info(int fd, struct tcp_info *info)
{
	socklen_t size = sizeof(*info);

	*info = (struct tcp_info){ 0 };
	return (int)sys(SYS_getsockopt, fd, IPPROTO_TCP, TCP_INFO, info, &size);
}

bool socket_is_established(int fd)
{
	struct tcp_info info;

	return !read_info(fd, &info) && info.tcpi_state == KERNEL_STATE_ESTABLISHED;
}

static uint32_t queue_length(int fd, int request)
{
	int length = 0;

	sys(SYS_ioctl, fd, request, &length);
	return (uint32_t)length;
}

uint32_t socket_unread(int fd)
{
	return queue_length(fd, SIOCINQ);
}

uint32_t socket_unacknowledged(int fd)
{
	return queue_length(fd, SIOCOUTQ);
}

uint32_t socket_unsent(int fd)
{
	return queue_length(fd, SIOCOUTQNSD);
}

static bool read_counts(int fd, struct byte_counts *counts, bool may_be_rough)
{
	struct tcp_info before, after;

	if (read_info(fd, &after))
		return false;
	for (int attempt = 0; attempt < COUNT_ATTEMPTS; attempt++) {
		uint32_t unread = socket_unread(fd), unacknowledged = socket_unacknowledged(fd);
		bool has_fin;

		before = after;
		if (read_info(fd, &after))
			return false;
		has_fin = may_be_rough && after.tcpi_state == KERNEL_STATE_CLOSE_WAIT;
		if (after.tcpi_state != KERNEL_STATE_ESTABLISHED && !has_fin)
			return false;
		if (before.tcpi_bytes_received != after.tcpi_bytes_received ||
		    before.tcpi_bytes_acked != after.tcpi_bytes_acked)
			continue;
		counts->read = after.tcpi_bytes_received - has_fin - unread;
		counts->written =
			after.tcpi_bytes_sent - after.tcpi_bytes_retrans + after.tcpi_notsent_bytes;
		/*
		 * A segment that failed to go out, or was sent before a hand-back, makes that sum
		 * wrong. This second sum is always right, but for the SYN, which it counts at some
		 * ends.
		 */
		if (after.tcpi_bytes_acked + unacknowledged - counts->written <= 1)
			return true;
		counts->written = after.tcpi_bytes_acked + unacknowledged;
		return may_be_rough;
	}
	return false;
}

bool socket_read_counts(int fd, struct byte_counts *counts)
{
	return read_counts(fd, counts, false);
}

bool socket_read_rough_counts(int fd, struct byte_counts *counts)
{
	return read_counts(fd, counts, true);
}

int socket_has_received(int fd, uint64_t bytes)
{
	struct tcp_info info;
	bool has_ended;

	if (read_info(fd, &info))
		return -EPIPE;
	has_ended = info.tcpi_state != KERNEL_STATE_ESTABLISHED &&
		    info.tcpi_state != KERNEL_STATE_FIN_WAIT1 &&
		    info.tcpi_state != KERNEL_STATE_FIN_WAIT2;
	/* A FIN counts as a byte. After a reset the program gets an error in any case. */
	if (has_ended && !(socket_events(fd) & POLLERR))
		return info.tcpi_bytes_received > bytes ? true : -EPIPE;
	return has_ended || info.tcpi_bytes_received >= bytes;
}

uint64_t socket_cookie(int fd)
{
	socklen_t size = sizeof(uint64_t);
	uint64_t cookie = 0;

	sys(SYS_getsockopt, fd, SOL_SOCKET, SO_COOKIE, &cookie, &size);
	return cookie;
}

static int int_option_or(int fd, int level, int name, int value)
{
	socklen_t size = sizeof(value);

	sys(SYS_getsockopt, fd, level, name, &value, &size);
	return value;
}

int socket_int_option(int fd, int level, int name)
{
	return int_option_or(fd, level, name, 0);
}

uint32_t socket_events(int fd)
{
	struct pollfd entry = { fd, READABLE | WRITABLE | POLLRDHUP | POLLPRI };
	struct timespec no_wait = { 0, 0 };

	while (sys(SYS_ppoll, &entry, 1, &no_wait) == -EINTR)
		continue;
	return (uint16_t)entry.revents;
}

static bool read_address(long number, int fd, struct address *address)
{
	union socket_name name;
	socklen_t size = sizeof(name);
	uint16_t port;

	if (sys(number, fd, &name, &size))
		return false;
	name_split(&name, address, &port);
	return true;
}

bool socket_seems_local(int fd)
{
	struct address own, peer;
	struct tcp_info info;

	return read_info(fd, &info) || info.tcpi_pmtu >= LOOPBACK_MTU ||
	       (read_address(SYS_getsockname, fd, &own) &&
		read_address(SYS_getpeername, fd, &peer) &&
		(address_is_loopback(&peer) || !memcmp(&own, &peer, sizeof(own))));
}

bool socket_has_filter(int fd)
{
	socklen_t instructions = 0;

	/* A filter in eBPF cannot be read, and gives an error. */
	return sys(SYS_getsockopt, fd, SOL_SOCKET, SO_GET_FILTER, NULL, &instructions) ||
	       instructions;
}

int socket_suits_takeover(int fd)
{
	struct tcp_info info;

	if (socket_int_option(fd, SOL_SOCKET, SO_PROTOCOL) != IPPROTO_TCP || read_info(fd, &info))
		return USE_KERNEL;
	if (info.tcpi_state != KERNEL_STATE_ESTABLISHED)
		return -EAGAIN;
	if (socket_has_filter(fd) || sys(SYS_fcntl, fd, F_GETFL) & O_ASYNC)
		return USE_KERNEL;
	for (size_t i = 0; i < ARRAY_SIZE(ruling_options); i++) {
		if (int_option_or(fd, ruling_options[i].level, ruling_options[i].name,
				  ruling_options[i].harmless) != ruling_options[i].harmless)
			return USE_KERNEL;
	}
	return 0;
}

bool option_rules_out_rings(int level, int name)
{
	for (size_t i = 0; i < ARRAY_SIZE(ruling_options); i++) {
		if (ruling_options[i].level == level && ruling_options[i].name == name)
			return true;
	}
	return level == SOL_TLS ||
	       (level == SOL_SOCKET && (name == SO_ATTACH_FILTER || name == SO_ATTACH_BPF));
}

void socket_reset(int fd)
{
	const struct sockaddr nowhere = { .sa_family = AF_UNSPEC };

	sys(SYS_connect, fd, &nowhere, sizeof(nowhere));
	/* This fails, but has reads after the error return 0, as they do after a reset. */
	sys(SYS_shutdown, fd, SHUT_RDWR);
}
