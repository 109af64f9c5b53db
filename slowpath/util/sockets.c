#include "slowpath/util/sockets.h"

#include <errno.h>
#include <linux/sockios.h>
#include <netinet/in.h>
#include <sys/ioctl.h>
#include <unistd.h>

void remove_stale_socket(const struct sockaddr_un *address)
{
	/* A live socket of another type refuses with EPROTOTYPE, and never hears of this one. */
	int probe = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	struct stat status;

	if (probe < 0)
		return;
	if (!lstat(address->sun_path, &status) && S_ISSOCK(status.st_mode) &&
	    connect(probe, (const struct sockaddr *)address, sizeof(*address)) &&
	    errno == ECONNREFUSED)
		unlink(address->sun_path);
	close(probe);
}

bool socket_get(int fd, int level, int name, void *value, socklen_t size)
{
	return !getsockopt(fd, level, name, value, &size);
}

bool socket_set(int fd, int level, int name, int value)
{
	return !setsockopt(fd, level, name, &value, sizeof(value));
}

bool socket_disconnect(int fd)
{
	const struct sockaddr nowhere = { .sa_family = AF_UNSPEC };

	return !connect(fd, &nowhere, sizeof(nowhere));
}

int socket_option(int fd, int name)
{
	int value;

	return socket_get(fd, SOL_SOCKET, name, &value, sizeof(value)) ? value : -1;
}

bool socket_read_tcp_info(int fd, struct tcp_info *info)
{
	int family = socket_option(fd, SO_DOMAIN);

	/* A raw socket can have this protocol too, but it has no TCP_INFO. */
	return (family == AF_INET || family == AF_INET6) &&
	       socket_option(fd, SO_PROTOCOL) == IPPROTO_TCP &&
	       socket_get(fd, IPPROTO_TCP, TCP_INFO, info, sizeof(*info));
}

bool socket_note_history(int fd, uint32_t history)
{
	const struct timespec times[2] = { { .tv_sec = history }, { .tv_nsec = UTIME_OMIT } };

	return !futimens(fd, times);
}

uint32_t socket_history(const struct stat *status)
{
	uint64_t seconds = (uint64_t)status->st_atim.tv_sec;

	return seconds <= HISTORY_ALL && seconds & HISTORY_REBUILT ? (uint32_t)seconds : 0;
}

/* How often socket_role() tries to see a busy socket's send queue at rest. */
#define ROLE_TRIES 3

static uint64_t bytes_written(const struct tcp_info *info)
{
	return info->tcpi_bytes_sent - info->tcpi_bytes_retrans + info->tcpi_notsent_bytes;
}

/*
 * Linux counts the SYN in tcpi_bytes_acked only on the side that connected. So that count exceeds
 * the acknowledged payload by 1 there, and by 0 on the side that accepted. Looking for a listener
 * would not do: it may have been closed, and a client can open one on its own port.
 */
enum role socket_role(int fd, uint32_t history, struct tcp_info info)
{
	if (history)
		return history & HISTORY_OUTGOING ? ROLE_CONNECTED : ROLE_ACCEPTED;
	for (int try = 0; try < ROLE_TRIES; try++) {
		struct tcp_info after;
		int unacknowledged;
		uint64_t excess;

		if (ioctl(fd, SIOCOUTQ, &unacknowledged) ||
		    !socket_get(fd, IPPROTO_TCP, TCP_INFO, &after, sizeof(after)))
			break;
		excess = after.tcpi_bytes_acked + (uint64_t)unacknowledged - bytes_written(&after);
		if (after.tcpi_bytes_acked == info.tcpi_bytes_acked &&
		    bytes_written(&after) == bytes_written(&info))
			return excess == 1 ? ROLE_CONNECTED
			       : !excess   ? ROLE_ACCEPTED
					   : ROLE_UNKNOWN;
		info = after;
	}
	return ROLE_UNKNOWN;
}

void socket_force_send_buffer(int fd, int bytes)
{
	if (setsockopt(fd, SOL_SOCKET, SO_SNDBUFFORCE, &bytes, sizeof(bytes)))
		setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &bytes, sizeof(bytes));
}
